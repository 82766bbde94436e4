"""Reads a depth snapshot of the RealSense Viewer: `NAME_Depth.raw` and its metadata."""

import csv
from pathlib import Path

import numpy as np

from foodscan.errors import ScanError
from foodscan.geometry.camera import Camera, make_pinhole_camera
from foodscan.geometry.rgbd import DEFAULT_METRES_PER_UNIT, RGBDFrame
from foodscan.ingest.limits import check_frame_size
from foodscan.ingest.rgbd_files import find_snapshot_sidecars

_SNAPSHOT_INTRINSIC_KEYS = ("Resolution x", "Resolution y", "Fx", "Fy", "PPx", "PPy")
_SNAPSHOT_DTYPE = np.dtype("<u2")


def read_snapshot(path: Path, metres_per_unit: float | None) -> RGBDFrame:
    """Return the frame in `NAME_Depth.raw`. Colour is omitted, because a snapshot has no extrinsics."""
    camera = _read_snapshot_camera(path)
    check_frame_size(camera.width, camera.height, path)
    size_bytes, expected_bytes = path.stat().st_size, camera.width * camera.height * _SNAPSHOT_DTYPE.itemsize
    if size_bytes != expected_bytes:
        raise ScanError(
            f"{path} has {size_bytes} bytes, but a {camera.width} × {camera.height} depth image has {expected_bytes}. "
            "The file is truncated, or does not match its metadata. Save the snapshot again."
        )
    depth = np.fromfile(path, _SNAPSHOT_DTYPE).reshape(camera.height, camera.width)
    return RGBDFrame(depth, metres_per_unit or DEFAULT_METRES_PER_UNIT, camera)


def _read_snapshot_camera(depth_path: Path) -> Camera:
    """Return the camera described by `NAME_Depth_metadata.csv`."""
    metadata_name = f"{depth_path.stem}_metadata.csv"
    sidecars = find_snapshot_sidecars(depth_path)
    metadata_path = next((path for path in sidecars if path.name.lower() == metadata_name.lower()), None)
    if metadata_path is None:
        raise ScanError(
            f"{depth_path} has no intrinsics. Copy {metadata_name}, which the RealSense Viewer saved with it, to the "
            "same directory."
        )
    rows = csv.reader(metadata_path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
    metadata = {row[0].strip().lower(): row[1].strip() for row in rows if len(row) > 1}
    if metadata.get("format", "Z16").upper() != "Z16":
        raise ScanError(
            f"{depth_path} has pixel format {metadata['format']}, not Z16 depth. Save a snapshot of the depth stream."
        )
    try:
        values = [float(metadata[key.lower()]) for key in _SNAPSHOT_INTRINSIC_KEYS]
    except KeyError, ValueError:
        values = []
    if not values or not all(0 < value < np.inf for value in values):
        raise ScanError(
            f"{metadata_path} has missing or invalid intrinsics: {', '.join(_SNAPSHOT_INTRINSIC_KEYS)} must be "
            "positive numbers. Use the unmodified file from the RealSense Viewer."
        )
    width, height, fx, fy, cx, cy = values
    return make_pinhole_camera(int(width), int(height), fx, fy, cx, cy)
