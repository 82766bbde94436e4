"""Reads a scan of any supported type."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.errors import GeometryError, ScanError, diagnose_error, prefix_file_name
from foodscan.fusion.options import FusionOptions
from foodscan.ingest.archives import extract_archive, find_mesh_file
from foodscan.ingest.assets import MESH_SUFFIXES, UNSUPPORTED_SUFFIXES, list_user_files
from foodscan.ingest.mesh_cleanup import build_surface_mesh
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.ingest.rgbd_files import find_subdirectory, is_rgbd
from foodscan.ingest.scan import Scan
from foodscan.ingest.unit_inference import SizeRange, resolve_metres_per_unit
from foodscan.units import METRES_PER_UNIT

if TYPE_CHECKING:
    from foodscan.fusion.reconstruction import FusionResult

SUPPORTED_FORMATS = (
    "OBJ, PLY, STL, glTF, GLB, USDZ, PCD or XYZ, a zip archive or directory with one of these, or a RealSense recording"
)


def read_scan(
    path: Path,
    units: str | None = None,
    fusion_options: FusionOptions | None = None,
    intrinsics_path: Path | None = None,
    size_range_m: SizeRange | None = None,
) -> Scan:
    """Return the surface stored at `path`, or raise `ScanError`.

    Args:
        path: A mesh, point cloud, recording or snapshot, or a zip archive or directory with one scan.
        units: A key of `METRES_PER_UNIT`, or None to detect the unit.
        fusion_options: Used for RGB-D input only. None selects the defaults.
        intrinsics_path: Overrides the intrinsics file of depth images.
        size_range_m: Used for mesh files only. See `resolve_metres_per_unit`.
    """
    try:
        with open_scan_source(path) as source_path:
            metres_per_unit = METRES_PER_UNIT[units] if units else None
            if is_mesh_file(source_path):
                return read_mesh_scan(source_path, metres_per_unit, size_range_m)
            return read_rgbd_scan(
                source_path, metres_per_unit, fusion_options, intrinsics_path=intrinsics_path, archive_path=path
            )
    except (ScanError, GeometryError) as error:
        diagnostic = diagnose_error(error)
        if diagnostic.code is not error.default_code:  # Preserve a specific reason code.
            raise ScanError(diagnostic) from error
        raise ScanError(prefix_file_name(path.name, str(error))) from error


@contextmanager
def open_scan_source(path: Path) -> Iterator[Path]:
    """Yield the mesh file, or else the RGB-D input, at `path`. An archive stays extracted inside the context."""
    if not path.exists():
        raise ScanError("The file or directory does not exist. Check the path.")
    if path.is_file() and not path.stat().st_size:
        raise ScanError("The file is empty. Copy or export it again.")
    suffix = path.suffix.lower() if path.is_file() else ""
    if suffix == ".occ":
        raise ScanError(
            "The file is a raw Structure recording, which is not supported. "
            "Export the scan as OBJ (Model.zip) from the scanning app."
        )
    if suffix == ".zip":
        with extract_archive(path) as directory, open_scan_source(directory) as source_path:
            yield source_path
    # A mesh export may include a depth image, but never a depth/ directory.
    elif path.is_dir() and find_subdirectory(path, "depth") is None and (mesh_path := find_mesh_file(path)) is not None:
        with open_scan_source(mesh_path) as source_path:
            yield source_path
    elif is_mesh_file(path) or is_rgbd(path):
        yield path
    else:
        raise ScanError(
            f"The scan is not in a supported format{_describe_suffix(path)}. Export it as {SUPPORTED_FORMATS}."
        )


def _describe_suffix(path: Path) -> str:
    """Return the suffix of the file at `path`, or of the scan file in that directory, in parentheses."""
    if path.is_dir():
        path = next((child for child in list_user_files(path) if child.suffix.lower() in UNSUPPORTED_SUFFIXES), Path())
    return f" ({path.suffix.lower()})" if path.suffix else ""


def is_mesh_file(path: Path) -> bool:
    """Return whether `path` is a file with the suffix of a mesh or point cloud."""
    return path.is_file() and path.suffix.lower() in MESH_SUFFIXES


def read_mesh_scan(path: Path, declared_metres_per_unit: float | None, size_range_m: SizeRange | None = None) -> Scan:
    """Return the surface in a mesh or point cloud file.

    Args:
        path: A file with one of `MESH_SUFFIXES`.
        declared_metres_per_unit: The file's length unit, or None to use the one that the file records, or else
            to infer it from the scan's size.
        size_range_m: See `resolve_metres_per_unit`.
    """
    mesh_file = read_mesh_file(path)
    metres_per_unit, unit_diagnostics = resolve_metres_per_unit(
        mesh_file.parts, declared_metres_per_unit or mesh_file.metres_per_unit, size_range_m
    )
    diagnostics = (*mesh_file.diagnostics, *unit_diagnostics)
    mesh = build_surface_mesh(mesh_file.parts, metres_per_unit, is_camera_at_origin=mesh_file.is_single_view)
    scan = Scan(mesh, "mesh", metres_per_unit=metres_per_unit, diagnostics=diagnostics, up_hint=mesh_file.up_hint)
    scan = replace(scan, textured_parts=tuple(part for part in mesh_file.parts if part.corner_uvs is not None))
    if mesh_file.is_single_view:
        return replace(scan, device="realsense", diagnostics=(Diagnostic(ScanReason.SINGLE_VIEW), *unit_diagnostics))
    return scan


def read_rgbd_scan(
    path: Path,
    metres_per_unit: float | None = None,
    options: FusionOptions | None = None,
    *,
    intrinsics_path: Path | None = None,
    archive_path: Path | None = None,
) -> Scan:
    """Return the fused surface of the meal and a margin of its support, with Z approximately up.

    Args:
        path: A recording, a snapshot or a directory of frames.
        metres_per_unit: Overrides the depth unit that the input records.
        options: None selects the defaults.
        intrinsics_path: See `read_frames`.
        archive_path: See `read_frames`.
    """
    # These import slow libraries that meshes do not need.
    from foodscan.fusion.reconstruction import fuse_frames
    from foodscan.ingest.frame_reader import read_frames
    from foodscan.segmentation.meal_region import MAX_MEAL_DISTANCE_M

    frames = read_frames(path, metres_per_unit, intrinsics_path=intrinsics_path, archive_path=archive_path)
    with closing(frames):
        result = fuse_frames(frames, options or FusionOptions())
    if result is None:
        raise ScanError(
            f"{path} contains no meal: no object on a table was detected at the centre of the image, within "
            f"{MAX_MEAL_DISTANCE_M} m. Aim the camera down at the plate from about 0.5 m. If the aim was correct, the "
            "depth unit is wrong: set `units` in scans.csv (0.1mm for a D405)."
        )
    return build_fused_scan(result)


def build_fused_scan(result: FusionResult) -> Scan:
    """Return the output of `fuse_frames` as a RealSense scan."""
    return Scan(
        result.mesh,
        "realsense",
        serial=result.serial,
        metres_per_unit=result.metres_per_unit,
        up=result.up,
        middle_frame=result.middle_frame,
        diagnostics=result.diagnostics,
    )
