"""Reads RGB-D frames from frame directories in Open3D's layout, RealSense Viewer snapshots and recordings."""

from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np

from foodscan.errors import ScanError
from foodscan.geometry.arrays import IntArray, UInt8Array
from foodscan.geometry.rgbd import DEFAULT_METRES_PER_UNIT, RGBDFrame
from foodscan.ingest.assets import is_system_file
from foodscan.ingest.frame_pairing import pair_frame_files
from foodscan.ingest.images import read_colour_image, read_depth_image
from foodscan.ingest.intrinsics import EXPECTED_INTRINSICS, ImageSize, Intrinsics, select_intrinsics
from foodscan.ingest.limits import check_frame_count
from foodscan.ingest.realsense.playback import read_recording
from foodscan.ingest.realsense.snapshot import read_snapshot
from foodscan.ingest.rgbd_files import (
    COLOUR_SUFFIXES,
    DEPTH_SUFFIXES,
    find_colour_image,
    find_intrinsics_files,
    find_subdirectory,
    is_recording,
    is_snapshot,
    list_directory,
    select_depth_images,
    select_images,
)

_EXPECTED_LAYOUT = "A frame directory has depth images in depth/, and their colour images in color/."
_COLOUR_DIRECTORIES = ("color", "colour", "rgb", "image", "images")
# Other depth types are converted to uint16 in this unit, which covers 6.5 m.
_QUANTISED_METRES_PER_UNIT = 0.0001
# The distance to a meal is in this range. Its ends differ by a factor of 1000, so only one of m and mm can fit.
_MIN_TYPICAL_DEPTH_M = 0.02
_MAX_TYPICAL_DEPTH_M = 20.0
_MAX_INTEGER_METRES_PER_UNIT = 0.01
_SAMPLE_STRIDE_PX = 8


def read_frames(
    path: Path,
    metres_per_unit: float | None = None,
    *,
    intrinsics_path: Path | None = None,
    archive_path: Path | None = None,
) -> Generator[RGBDFrame]:
    """Yield the frames of one scan lazily. There is at least one.

    Args:
        path: A recording, a snapshot, a depth image, a directory with one of these, or a frame directory.
        metres_per_unit: Overrides the depth unit that the input records.
        intrinsics_path: The intrinsics of depth images. The default is the file in the nearest directory that has one.
            Recordings and snapshots have their own.
        archive_path: The zip archive that `path` was extracted from, if any. Its ancestors are searched for intrinsics.
    """
    file_pairs: Sequence[tuple[Path, Path | None]]
    if path.is_dir() and (depth_directory := find_subdirectory(path, "depth")):
        depth_paths = _list_stream_images(depth_directory, DEPTH_SUFFIXES)
        if not depth_paths:
            raise ScanError(f"{path} has no images in depth/. {_EXPECTED_LAYOUT}")
        check_frame_count(len(depth_paths))
        colour_paths = _list_stream_images(find_subdirectory(path, *_COLOUR_DIRECTORIES), COLOUR_SUFFIXES)
        file_pairs = pair_frame_files(depth_paths, colour_paths)
    else:
        file_path = _find_single_scan(path) if path.is_dir() else path
        if is_recording(file_path):
            yield from read_recording(file_path, metres_per_unit)
            return
        if is_snapshot(file_path):
            yield read_snapshot(file_path, metres_per_unit)
            return
        file_pairs = [(file_path, find_colour_image(file_path))]
    intrinsics_paths = [intrinsics_path] if intrinsics_path else find_intrinsics_files(path, archive_path)
    yield from _read_file_pairs(path, file_pairs, intrinsics_paths, metres_per_unit)


def _find_single_scan(directory: Path) -> Path:
    """Return the only recording or snapshot in `directory`, or else its only depth image."""
    paths = list_directory(directory)
    scan_paths = [path for path in paths if is_recording(path) or is_snapshot(path)]
    if len(scan_paths) > 1:
        raise ScanError(
            f"{directory} contains {len(scan_paths)} recordings or snapshots, such as {scan_paths[0].name} and "
            f"{scan_paths[1].name}, but a directory is read as one scan. Move them to the parent directory, or each "
            "to its own directory."
        )
    if scan_paths:
        return scan_paths[0]
    metric_paths = select_depth_images(paths)
    if len(metric_paths) > 1:
        raise ScanError(
            f"{directory} contains {len(metric_paths)} depth images outside depth/, but a directory is read as one "
            f"scan. {_EXPECTED_LAYOUT}"
        )
    if not metric_paths:
        raise ScanError(f"{directory} contains no recording, snapshot or frames. {_EXPECTED_LAYOUT}")
    return metric_paths[0]


def _list_stream_images(directory: Path | None, suffixes: Sequence[str]) -> list[Path]:
    """Return the images in `directory`, or raise `ScanError` if it has only files of other types."""
    paths = [path for path in list_directory(directory) if not is_system_file(path.name)] if directory else []
    image_paths = select_images(paths, suffixes)
    if paths and not image_paths:
        raise ScanError(
            f"{paths[0]} is not in a supported image format. Convert the images to one of {', '.join(suffixes)}, or "
            "remove the directory if it has colour."
        )
    return image_paths


def _read_file_pairs(
    scan_path: Path,
    file_pairs: Sequence[tuple[Path, Path | None]],
    intrinsics_paths: Sequence[Path],
    declared_metres_per_unit: float | None,
) -> Iterator[RGBDFrame]:
    """Yield a frame at the depth's resolution for each pair of a depth file and a colour file."""
    camera = None
    for depth_path, colour_path in file_pairs:
        depth = read_depth_image(depth_path)  # A false-colour image is reported before missing intrinsics are.
        depth_size = ImageSize.from_image(depth)
        if camera is not None and depth_size != (camera.width, camera.height):
            raise ScanError(
                f"{depth_path} is {depth_size}, but the earlier depth images are {camera.width} × {camera.height}. "
                "Keep only the frames of one recording in the directory."
            )
        colour = read_colour_image(colour_path, depth_size) if colour_path else None
        if camera is None:
            if not intrinsics_paths:
                raise ScanError(
                    f"{scan_path} has no camera intrinsics, in its directory or any ancestor. {EXPECTED_INTRINSICS} "
                    "`estimate` also accepts the file as `intrinsics=`."
                )
            intrinsics = select_intrinsics(intrinsics_paths, depth_size)
            camera = intrinsics.build_camera(depth_size, None if colour is None else ImageSize.from_image(colour))
        metres_per_unit = declared_metres_per_unit or _resolve_depth_unit(depth, intrinsics)
        if depth.dtype != np.uint16:
            depth, metres_per_unit = _quantise_depth(depth, metres_per_unit), _QUANTISED_METRES_PER_UNIT
        colour = None if colour is None else _resize_colour(colour, depth_size)
        yield RGBDFrame(depth, metres_per_unit, camera, colour, intrinsics.serial)


def _resolve_depth_unit(depth: np.ndarray, intrinsics: Intrinsics) -> float:
    """Return metres per unit: from the intrinsics, or else a metre or a millimetre, whichever is plausible."""
    declared_unit = intrinsics.metres_per_unit
    if depth.dtype.kind != "f":
        if declared_unit is not None and declared_unit > _MAX_INTEGER_METRES_PER_UNIT:
            raise ScanError(
                f"depth_scale in {intrinsics.path} gives integer depth a unit of {declared_unit:g} m. Set it to the "
                "number of units per metre: 1000 for millimetres."
            )
        return declared_unit or DEFAULT_METRES_PER_UNIT
    samples = depth[::_SAMPLE_STRIDE_PX, ::_SAMPLE_STRIDE_PX].astype(float)
    samples = samples[(samples > 0) & (samples < np.inf)]
    # The lower quartile ignores the far-plane value that renderers write where there is no surface.
    typical_value = np.quantile(samples, 0.25) if samples.size else 1.0
    # Depth that was converted to metres often keeps the `depth_scale` of the sensor's integers.
    if typical_value < _MAX_TYPICAL_DEPTH_M and typical_value * (declared_unit or 0) < _MIN_TYPICAL_DEPTH_M:
        return 1.0
    return declared_unit or DEFAULT_METRES_PER_UNIT


def _quantise_depth(depth: np.ndarray, metres_per_unit: float) -> IntArray:
    """Return `depth` as uint16 in `_QUANTISED_METRES_PER_UNIT`, with 0 for NaN and for values out of range."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled_depth = np.rint(depth.astype(np.float32) * np.float32(metres_per_unit / _QUANTISED_METRES_PER_UNIT))
    return np.where((scaled_depth > 0) & (scaled_depth <= np.iinfo(np.uint16).max), scaled_depth, 0).astype(np.uint16)


def _resize_colour(colour: UInt8Array, size: ImageSize) -> UInt8Array:
    if ImageSize.from_image(colour) == size:
        return colour
    interpolation = cv2.INTER_AREA if colour.shape[1] > size.width else cv2.INTER_LINEAR
    return np.asarray(cv2.resize(colour, size, interpolation=interpolation))
