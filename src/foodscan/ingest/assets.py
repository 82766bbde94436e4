"""Resolution of the materials, textures and buffers that a mesh file references."""

import json
import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from foodscan.identifiers import normalise_id

USD_LAYER_SUFFIXES = (".usd", ".usdc", ".usda")
CLOUD_FORMATS_BY_SUFFIX = {".pcd": "pcd", **dict.fromkeys((".xyz", ".xyzrgb", ".xyzn", ".pts"), "xyz")}
# The values are modules of `formats`. In order of preference: the earlier formats store more of a scan's appearance.
FORMATS_BY_SUFFIX = {
    **{".obj": "obj", ".glb": "gltf", ".gltf": "gltf", ".ply": "ply"},
    **dict.fromkeys((".usdz", *USD_LAYER_SUFFIXES), "usd"),
    ".stl": "stl",
    **CLOUD_FORMATS_BY_SUFFIX,
}
MESH_SUFFIXES = tuple(FORMATS_BY_SUFFIX)
# Files of these types are intended as scans, so they are listed and then fail with an error that names the type.
UNSUPPORTED_SUFFIXES = (
    *(".occ", ".fbx", ".dae", ".3mf", ".3ds", ".off", ".drc", ".blend", ".wrl", ".x3d"),
    *(".e57", ".las", ".laz", ".ptx", ".splat", ".spz", ".7z", ".rar"),
)
HEADER_BYTES = 1 << 16
# An option of an MTL texture statement, with its arguments. Only -mm, -o, -s and -t have more than one.
_TEXTURE_OPTION = re.compile(
    r"-(?:(mm|o|s|t)((?: [-+]?[\d.]+(?:e[-+]?\d+)?){1,3})"
    r"|(blendu|blendv|bm|boost|cc|clamp|colorspace|imfchan|texres|type)( \S+)) ",
    re.IGNORECASE,
)


def is_system_file(name: str) -> bool:
    """Return whether a file or directory with this `name` is hidden, or was created by the operating system."""
    return name.startswith((".", "~$")) or name.lower() in ("__macosx", "thumbs.db", "desktop.ini")


def list_user_files(directory: Path) -> list[Path]:
    """Return the sorted paths of the files under `directory`, recursively and without system files."""
    paths = (path for path in directory.rglob("*") if not any(map(is_system_file, path.relative_to(directory).parts)))
    return sorted(path for path in paths if path.is_file())


def resolve_asset(directory: Path, reference: str) -> Path | None:
    """Return the file that `reference` names, or None. The result is never outside `directory`.

    Args:
        directory: The directory of the referencing file.
        reference: A path with either separator, in any letter case, optionally quoted or percent-encoded. If the
            complete path does not exist, its last component is tried.
    """
    components = posixpath.normpath(unquote(_remove_quotes(reference)).replace("\\", "/")).lstrip("/").split("/")
    for candidate_components in (components, components[-1:]):
        path: Path | None = directory
        for component in candidate_components:
            path = path and _find_child(path, component)
        if path is not None and path.is_file():
            return path
    return None


def resolve_material_texture(directory: Path, library_path: Path, reference: str) -> Path | None:
    """Resolve `reference` relative to the MTL file at `library_path`, or else to the OBJ file's `directory`."""
    library_reference = f"{library_path.parent.relative_to(directory)}/{reference}"
    return (
        resolve_asset(library_path.parent, reference)
        or resolve_asset(directory, library_reference)
        or resolve_asset(directory, reference)
    )


def read_text_asset(path: Path, max_length: int = -1) -> str:
    """Return the text of an OBJ, MTL or glTF file. Bytes that are not UTF-8, as in comments, are replaced."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(max_length)


def find_material_libraries(obj_text: str) -> list[str]:
    """Return the file names in the `mtllib` statements. A statement may have several, and a name may have spaces."""
    statements = dict.fromkeys(re.findall(r"\nmtllib[ \t]+(.+)", "\n" + obj_text))
    names = (name for statement in statements for name in re.split(r"(?i)(?:(?<=\.mtl)|(?<=\.mtl\"))\s+", statement))
    return [_remove_quotes(name) for name in names if name.strip()]


def parse_texture_statement(arguments: str) -> tuple[str, dict[str, list[str]]]:
    """Return the file name in the `arguments` of an MTL `map_Kd` statement, and the arguments of each option."""
    arguments, options = " ".join(arguments.split()), {}
    while match := _TEXTURE_OPTION.match(arguments):
        name, values = filter(None, match.groups())
        options[name.lower()] = values.lower().split()
        arguments = arguments[match.end() :]
    return _remove_quotes(arguments), options


def find_ply_textures(header: bytes) -> list[str]:
    """Return the file names in the `TextureFile` comments of a PLY header."""
    names = re.findall(rb"(?mi)^comment[ \t]+TextureFile[ \t]+(.+)", header)
    return [_remove_quotes(name.decode(errors="replace")) for name in names]


def find_assets(path: Path) -> list[Path]:
    """Return the existing files that a mesh references, directly or through its materials."""
    suffix, directory = path.suffix.lower(), path.parent
    if suffix == ".ply":
        with path.open("rb") as file:
            references = find_ply_textures(file.read(HEADER_BYTES))
    elif suffix == ".obj":
        references = find_material_libraries(read_text_asset(path, HEADER_BYTES))
    elif suffix in (".gltf", ".glb"):
        text = read_text_asset(path, -1 if suffix == ".gltf" else HEADER_BYTES)
        references = [_decode_json_string(uri) for uri in re.findall(r'"uri"\s*:\s*("(?!data:)[^"]+")', text)]
    elif suffix in USD_LAYER_SUFFIXES:
        references = _find_usd_references(path)
    else:
        return []
    asset_paths = [resolve_asset(directory, reference) for reference in references]
    for library_path in list(filter(None, asset_paths)) if suffix == ".obj" else ():
        statements = re.findall(r"(?mi)^[ \t]*map_Kd[ \t]+(.+)", read_text_asset(library_path))
        names = (parse_texture_statement(statement)[0] for statement in statements)
        asset_paths += [resolve_material_texture(directory, library_path, name) for name in names]
    return list(dict.fromkeys(filter(None, asset_paths)))


def _find_usd_references(path: Path) -> list[str]:
    from pxr import Tf, UsdUtils  # Slow to import.

    try:
        return [reference for group in UsdUtils.ExtractExternalReferences(str(path)) for reference in group]
    except Tf.ErrorException:  # Reading the scan reports the error.
        return []


def _decode_json_string(literal: str) -> str:
    try:
        return json.loads(literal)
    except ValueError:  # Reading the scan reports the error.
        return literal


def _remove_quotes(name: str) -> str:
    name = name.strip()
    return name[1:-1] if name[:1] == name[-1:] and name.startswith(('"', "'")) else name


def _find_child(directory: Path, name: str) -> Path | None:
    # Listing a directory of a thousand scans once for each scan takes seconds, so the exact name is tried first.
    if name != ".." and ":" not in name and os.path.lexists(directory / name):
        return directory / name
    child_names = os.listdir(directory) if directory.is_dir() else ()  # noqa: PTH208
    normalised_name = normalise_id(name)
    return next((directory / child for child in child_names if normalise_id(child) == normalised_name), None)
