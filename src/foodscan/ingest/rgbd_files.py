"""Classifies RGB-D input by file name, and finds its sidecar files. `--help` imports this, so it needs no NumPy."""

import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path

RECORDING_SUFFIXES = (".bag", ".db3")
# Both are in order of preference, for a frame that is saved in several formats.
COLOUR_SUFFIXES = (".png", ".tiff", ".tif", ".bmp", ".jpg", ".jpeg", ".webp", ".heic", ".heif")
# A JPEG contains no distances. It is listed so that it gets an error that says so.
DEPTH_SUFFIXES = (".npy", ".exr", ".tiff", ".tif", ".png", ".jpg", ".jpeg")
INTRINSIC_MATRIX_KEYS = ("intrinsic_matrix", "intrinsicMatrix", "camera_matrix", "intrinsics", "K")
MAX_INTRINSICS_BYTES = 1 << 24
_INTRINSICS_FILE = "camera_intrinsic.json"
_INTRINSICS_KEY = re.compile(rf'"(?:(?:{"|".join(INTRINSIC_MATRIX_KEYS)})"\s*:\s*\[|fx"\s*:)'.encode())
_COLOUR_KEYWORD = re.compile("rgb|colou?r", re.IGNORECASE)
# The parts of a file name that identify a stream, and not a frame.
_STREAM_KEYWORD = re.compile(
    r"depth(?:map)?|rgbd?|colou?r(?:i[sz]ed|map)?|(?<![a-z])(?:raw|image|img|aligned|vis|preview)(?![a-z])"
)
_VISUALISATION_KEYWORD = re.compile(r"(?<!to.)colou?r|(?<![a-z])(?:vis|preview)(?![a-z])|\.jpe?g$", re.IGNORECASE)
# The RealSense Viewer appends the stream, and `_metadata` for its CSV file, to the name that the user enters.
_SNAPSHOT_FILE = re.compile(
    r"(?P<name>.*?)(?:_(?P<stream>depth|color|infrared[ _]?\d?))?(?P<metadata>_metadata)?\.(?P<extension>raw|png|csv)",
    re.IGNORECASE,
)


def is_rgbd(path: Path) -> bool:
    """Return whether `path` is named like a recording, a snapshot or a directory of frames. It may be invalid."""
    if path.is_dir():
        return find_subdirectory(path, "depth") is not None or any(map(_is_rgbd_file, list_directory(path)))
    return _is_rgbd_file(path)


def is_frame_directory(directory: Path) -> bool:
    """Return whether `directory` contains one scan's frames: in depth/, or as one depth image without a snapshot."""
    paths = list_directory(directory)
    return find_subdirectory(directory, "depth") is not None or (
        len(select_depth_images(paths)) == 1 and not any(map(is_snapshot, paths))
    )


def is_recording(path: Path) -> bool:
    """Return whether `path` has the suffix of a RealSense recording."""
    return path.suffix.lower() in RECORDING_SUFFIXES


def is_snapshot(path: Path) -> bool:
    """Return whether `path` is the raw depth file of a Viewer snapshot, and not its colour or infrared file."""
    match = _SNAPSHOT_FILE.fullmatch(path.name)
    return match is not None and match["extension"].lower() == "raw" and (match["stream"] or "depth").lower() == "depth"


def is_depth_image(path: Path) -> bool:
    """Return whether `path` is an image with `depth` in its name."""
    return path.suffix.lower() in DEPTH_SUFFIXES and "depth" in path.stem.lower()


def is_colour_image(path: Path) -> bool:
    """Return whether `path` is an image without `depth` in its name."""
    return path.suffix.lower() in COLOUR_SUFFIXES and "depth" not in path.stem.lower()


def is_intrinsics_file(path: Path) -> bool:
    """Return whether `path` is a JSON file whose name or keys indicate camera intrinsics. It may be invalid."""
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    if "intrinsic" in path.name.lower():
        return True
    with suppress(OSError):
        return path.stat().st_size <= MAX_INTRINSICS_BYTES and bool(_INTRINSICS_KEY.search(path.read_bytes()))
    return False


def select_images(paths: Iterable[Path], suffixes: Sequence[str]) -> list[Path]:
    """Return those `paths` that have one of `suffixes`. Of files with the same stem, the earliest suffix is used."""
    paths_by_stem: dict[str, list[Path]] = {}
    for path in paths:
        if path.suffix.lower() in suffixes:
            paths_by_stem.setdefault(path.stem, []).append(path)
    return [min(group, key=lambda path: suffixes.index(path.suffix.lower())) for group in paths_by_stem.values()]


def select_depth_images(paths: Iterable[Path]) -> list[Path]:
    """Return the depth images among `paths`, without the false-colour visualisations that are saved beside them."""
    depth_paths = select_images(filter(is_depth_image, paths), DEPTH_SUFFIXES)
    metric_keys = {derive_frame_key(path.stem) for path in depth_paths if not _VISUALISATION_KEYWORD.search(path.name)}
    return [
        path
        for path in depth_paths
        if not _VISUALISATION_KEYWORD.search(path.name) or derive_frame_key(path.stem) not in metric_keys
    ]


@lru_cache(maxsize=1 << 16)
def derive_frame_key(stem: str) -> tuple[str, ...]:
    """Return the words and numbers that the file names of one frame share: ("lunch", "7") for `Lunch_007_rgb`."""
    tokens = re.findall(r"\d+|[^\W\d_]+", _STREAM_KEYWORD.sub(" ", stem.lower()))
    return tuple(token.lstrip("0") or "0" for token in tokens)


def find_colour_image(depth_path: Path) -> Path | None:
    """Return the colour image that is in the same directory as the depth image of a single frame."""
    colour_paths = select_images(filter(is_colour_image, _list_same_frame_files(depth_path)), COLOUR_SUFFIXES)
    if colour_paths:
        return min(colour_paths, key=lambda path: not _COLOUR_KEYWORD.search(path.stem))
    # The only frame in a directory may have names that differ, as timestamps do.
    names = _list_names(depth_path.parent)
    depth_names = (name for name in map(str.lower, names) if "depth" in name and name.endswith(DEPTH_SUFFIXES))
    if len({derive_frame_key(name.rpartition(".")[0]) for name in depth_names}) > 1:
        return None
    candidates = (depth_path.with_name(name) for name in names if _COLOUR_KEYWORD.search(name))
    colour_paths = select_images(filter(is_colour_image, candidates), COLOUR_SUFFIXES)
    return colour_paths[0] if len(colour_paths) == 1 else None


def find_intrinsics_files(path: Path, archive_path: Path | None = None) -> list[Path]:
    """Return the candidate intrinsics files for a scan, all from its own directory or the nearest ancestor with any.

    Args:
        path: A frame directory or a depth image.
        archive_path: The zip archive that `path` was extracted from, whose ancestors are searched instead.
    """
    location = Path(os.path.abspath(archive_path or path))  # noqa: PTH100 - `resolve` would follow links
    input_directory = path if path.is_dir() else path.parent
    frame_key = derive_frame_key(location.name if location.is_dir() else location.stem)

    def rank_name(name: str) -> tuple[bool, ...]:
        is_same_frame = bool(frame_key) and derive_frame_key(re.sub(r"(?i)intrinsics?|\.json$", "", name)) == frame_key
        return not is_same_frame, name.lower() != _INTRINSICS_FILE, "intrinsic" not in name.lower()

    for directory in (input_directory, *location.parents, *location.resolve().parents):
        names = sorted((name for name in _list_names(directory) if name.lower().endswith(".json")), key=rank_name)
        for _, equal_names in groupby(names, rank_name):
            if intrinsics_paths := list(filter(is_intrinsics_file, map(directory.joinpath, equal_names))):
                return intrinsics_paths
    return []


def find_frame_sidecars(path: Path) -> list[Path]:
    """Return the files outside `path` that belong to its frames. The list is empty for any other kind of scan."""
    if path.is_dir():
        has_frames = is_frame_directory(path)
        return [sidecar for sidecar in find_intrinsics_files(path) if sidecar.parent != path] if has_frames else []
    if path.suffix.lower() == ".zip":
        return find_intrinsics_files(path) if _has_frames_without_intrinsics(path) else []
    if not is_depth_image(path):
        return []
    frame_paths = _list_same_frame_files(path)
    depth_paths = select_depth_images(frame_paths)
    if path not in depth_paths:
        return []
    unused_depth_paths = [other for other in frame_paths if is_depth_image(other) and other not in depth_paths]
    return [*filter(None, [find_colour_image(path)]), *unused_depth_paths, *find_intrinsics_files(path)]


def find_snapshot_sidecars(path: Path) -> list[Path]:
    """Return the other files of the snapshot whose depth file is `path`. The list is empty for any other file."""
    if not is_snapshot(path):
        return []
    snapshot_name = _parse_snapshot_name(path.name)
    candidate_names = (name for name in _list_names(path.parent) if name.lower().startswith(snapshot_name or ""))
    return sorted(
        path.with_name(name)
        for name in candidate_names
        if name != path.name and _parse_snapshot_name(name) == snapshot_name
    )


def list_directory(directory: Path) -> list[Path]:
    """Return the non-hidden children of `directory` in natural order, with `2.png` before `10.png`."""
    return sorted((path for path in directory.iterdir() if not path.name.startswith(".")), key=_make_natural_sort_key)


def find_subdirectory(directory: Path, *names: str) -> Path | None:
    """Return the subdirectory of `directory` that has one of the lower-case `names`, in any letter case."""
    return next((path for path in list_directory(directory) if path.name.lower() in names and path.is_dir()), None)


def _list_names(directory: Path) -> list[str]:
    """Return the sorted non-hidden names in `directory`, or none if it is unreadable, as an ancestor may be."""
    with suppress(PermissionError):
        return sorted(name for name in os.listdir(directory) if name[0] != ".")  # noqa: PTH208 - faster than iterdir
    return []


def _list_same_frame_files(depth_path: Path) -> list[Path]:
    frame_key = derive_frame_key(depth_path.stem)
    names = _list_names(depth_path.parent)
    return [depth_path.with_name(name) for name in names if derive_frame_key(name.rpartition(".")[0]) == frame_key]


def _has_frames_without_intrinsics(archive_path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(archive_path) as archive:
        names = [name.lower() for name in archive.namelist()]
        has_depth = any("depth" in name and name.endswith(DEPTH_SUFFIXES) for name in names)
        return has_depth and not any(name.endswith(_INTRINSICS_FILE) for name in names)
    return False


def _make_natural_sort_key(path: Path) -> list[str | int]:
    tokens = re.split(r"(\d+)", path.name.lower())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _is_rgbd_file(path: Path) -> bool:
    return is_recording(path) or is_snapshot(path) or is_depth_image(path)


def _parse_snapshot_name(file_name: str) -> str | None:
    match = _SNAPSHOT_FILE.fullmatch(file_name)
    # `lunch_metadata.csv` is a sidecar of `lunch.raw`, but the user's own `lunch.csv` is not.
    if match is None or (match["extension"].lower() == "csv" and not match["metadata"]):
        return None
    return match["name"].lower()
