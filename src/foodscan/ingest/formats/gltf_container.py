"""A glTF document and its buffers, with the size limits applied and meshopt compression removed."""

import json
import struct
from base64 import b64decode
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foodscan.errors import ScanError
from foodscan.ingest.assets import resolve_asset
from foodscan.ingest.formats import draco, make_truncation_error
from foodscan.ingest.limits import check_byte_count, check_element_count

JsonObject = dict[str, Any]

DRACO_EXTENSION = "KHR_draco_mesh_compression"
_TRIANGLES_MODE = 4
_MESHOPT_EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_GEOMETRY_EXTENSIONS = (DRACO_EXTENSION, *_MESHOPT_EXTENSIONS, "KHR_mesh_quantization")
# These cannot change the geometry. A texture that cannot be decoded is reported when it is loaded.
_APPEARANCE_EXTENSION_PREFIXES = ("KHR_materials_", "KHR_texture_", "EXT_texture_", "MSFT_texture_", "KHR_lights_")
# A file may declare this as optional, but ignoring it would omit geometry.
_INSTANCING_EXTENSION = "EXT_mesh_gpu_instancing"
# Magic number, version, file length, and the length and type of the JSON chunk.
_GLB_HEADER = struct.Struct("<4sIII4s")
_CHUNK_HEADER_BYTES = 8
_COMPONENT_COUNTS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT2": 4, "MAT3": 9, "MAT4": 16}
_MAX_COMPONENT_BYTES = 4


@dataclass(frozen=True)
class GltfContainer:
    """A glTF asset in memory."""

    document: JsonObject
    views: list[bytes]
    """The contents of each buffer view. Draco data is still compressed."""
    directory: Path
    """The base of relative URIs."""


def read_container(path: Path) -> GltfContainer:
    """Return the contents of a .gltf or .glb file. Every limit is checked before anything is decompressed."""
    document, binary_chunk = _split_chunks(path.read_bytes())
    _check_features(document)
    accessors = document.get("accessors", [])
    view_definitions = [_get_meshopt_definition(view) or view for view in document.get("bufferViews", [])]
    accessor_sizes = (accessor["count"] * _COMPONENT_COUNTS[accessor["type"]] for accessor in accessors)
    check_byte_count(sum(map(abs, accessor_sizes)) * _MAX_COMPONENT_BYTES)
    check_byte_count(
        sum(
            abs(view["count"] * view["byteStride"] if "mode" in view else view["byteLength"])
            for view in view_definitions
        )
    )
    buffers = {
        index: _read_buffer(document["buffers"][index], binary_chunk, path.parent)
        for index in {view["buffer"] for view in view_definitions}
    }
    views = []
    for view in view_definitions:
        views.append(bytes(buffers[view["buffer"]][view.get("byteOffset", 0) :][: view["byteLength"]]))
        if len(views[-1]) < view["byteLength"]:
            raise make_truncation_error(f"buffer {view['buffer']} is shorter than the document declares")
    _check_scene_size(document, views)
    views = [
        _decode_meshopt(view, content) if "mode" in view else content
        for view, content in zip(view_definitions, views, strict=True)
    ]
    return GltfContainer(document, views, path.parent)


def decode_data_uri(uri: str) -> bytes | None:
    """Return the content of a data URI, or None if `uri` references a file."""
    return b64decode(uri.partition(",")[2]) if uri.startswith("data:") else None


def _split_chunks(content: bytes) -> tuple[JsonObject, memoryview]:
    """Return the JSON document and the binary chunk, which is empty unless `content` is GLB."""
    if not content.startswith(b"glTF"):
        return json.loads(content), memoryview(b"")
    _, version, size_bytes, json_bytes, _ = _GLB_HEADER.unpack_from(content)
    _check_version(str(version))
    json_end = _GLB_HEADER.size + json_bytes
    if len(content) < json_end:
        raise make_truncation_error(f"it has {len(content):,} of {size_bytes:,} bytes")
    return json.loads(content[_GLB_HEADER.size : json_end]), memoryview(content)[json_end + _CHUNK_HEADER_BYTES :]


def _check_version(version: str) -> None:
    if not version.startswith("2"):
        raise ScanError(f"The file is glTF version {version}, which is not supported. Export it as glTF 2.0.")


def _check_features(document: JsonObject) -> None:
    _check_version(str(document.get("asset", {}).get("version", "2.0")))
    unsupported_names = {
        name
        for name in document.get("extensionsRequired", [])
        if name not in _GEOMETRY_EXTENSIONS and not name.startswith(_APPEARANCE_EXTENSION_PREFIXES)
    } | {_INSTANCING_EXTENSION}.intersection(document.get("extensionsUsed", []))
    if unsupported_names:
        raise ScanError(
            f"The file requires the glTF extension {', '.join(sorted(unsupported_names))}, which is not supported. "
            "Export it without that extension, or as OBJ or PLY."
        )


def _check_scene_size(document: JsonObject, views: list[bytes]) -> None:
    """Apply the element limit to the sum over all meshes, and to the sum over the nodes that instantiate them."""
    mesh_counts = [
        sum(_count_elements(primitive, document["accessors"], views) for primitive in mesh["primitives"])
        for mesh in document.get("meshes", [])
    ]
    instanced_count = sum(mesh_counts[node["mesh"]] for node in document.get("nodes", []) if "mesh" in node)
    check_element_count(max(sum(mesh_counts), instanced_count))


def _count_elements(primitive: JsonObject, accessors: list[JsonObject], views: list[bytes]) -> int:
    index_count = accessors[primitive.get("indices", primitive["attributes"]["POSITION"])]["count"]
    count = index_count // 3 if primitive.get("mode", _TRIANGLES_MODE) == _TRIANGLES_MODE else index_count
    # The Draco decoder follows its own header, whatever the accessors declare.
    if extension := primitive.get("extensions", {}).get(DRACO_EXTENSION):
        return max(count, draco.read_element_count(views[extension["bufferView"]]))
    return count


def _read_buffer(buffer: JsonObject, binary_chunk: memoryview, directory: Path) -> memoryview:
    if "uri" not in buffer:
        return binary_chunk
    if (content := decode_data_uri(buffer["uri"])) is not None:
        return memoryview(content)
    if (path := resolve_asset(directory, buffer["uri"])) is None:
        raise ScanError(
            f"The geometry file {buffer['uri']} is missing. Copy it next to the glTF file, or export as GLB."
        )
    check_byte_count(path.stat().st_size)
    return memoryview(path.read_bytes())


def _get_meshopt_definition(view: JsonObject) -> JsonObject | None:
    extensions = view.get("extensions", {})
    return next((extensions[name] for name in _MESHOPT_EXTENSIONS if name in extensions), None)


def _decode_meshopt(view: JsonObject, content: bytes) -> bytes:
    import meshopt

    filter_name = view.get("filter", "NONE")
    return meshopt.decode_gltf_buffer(content, view["count"], view["byteStride"], view["mode"], filter_name).tobytes()
