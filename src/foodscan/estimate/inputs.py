"""Lists the meals in the input paths, and reads a frame, a clip, a scan or a photo."""

import unicodedata
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from foodscan.calibration.scale import Calibration
from foodscan.calibration.selection import select_specified_calibration
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.errors import GeometryError, UsageError
from foodscan.estimate.frame_observation import NO_MEAL_DIAGNOSTIC, observe_frame
from foodscan.estimate.mesh_observation import observe_clip, observe_from_above, observe_single_view_mesh
from foodscan.estimate.observation import DepthObservation
from foodscan.fusion.options import FusionOptions
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.geometry.transforms import make_scaling
from foodscan.ingest.discovery import ScanEntry, find_scans
from foodscan.ingest.frame_reader import read_frames
from foodscan.ingest.manifest import ManifestRow
from foodscan.ingest.reader import build_fused_scan, is_mesh_file, open_scan_source, read_mesh_scan
from foodscan.ingest.rgbd_files import (
    find_frame_sidecars,
    find_snapshot_sidecars,
    is_colour_image,
    is_frame_directory,
    list_directory,
)
from foodscan.ingest.scan import Scan
from foodscan.ingest.unit_inference import select_size_range_m
from foodscan.segmentation.orientation import OrientedScan, orient_scan
from foodscan.segmentation.plate_outline import compute_max_width_m, measure_plate_width_m
from foodscan.units import METRES_PER_UNIT, MM_PER_M, UP_AXES

VALID_INPUTS_HINT = "Pass frames, recordings or scans of dishes, or a directory that contains them."


def list_meals(paths: Iterable[Path], *, include_photos: bool) -> tuple[list[ScanEntry], list[str]]:
    """Return the meals in `paths`, and any warnings.

    Args:
        paths: Files and directories. A directory is either the frames of one meal or a collection of meals.
        include_photos: Whether the photos in a directory are meals.
    """
    meals, warnings = [], []
    for path in paths:
        if not path.exists():
            raise UsageError(f"The input {path} does not exist. Check the path.")
        if (path.resolve().parent if path.is_file() else path.resolve()).name.lower() == "depth":
            raise UsageError(
                f"{path} is only part of a scan. Pass the directory that contains depth/ and the camera intrinsics."
            )
        if path.is_file() or is_frame_directory(path):
            meals.append(_create_entry(path))
        elif include_photos and (photo_paths := list(filter(is_colour_image, list_directory(path)))):
            meals += map(_create_entry, photo_paths)
        else:
            directory_meals, directory_warnings = _list_scan_directory(path)
            meals += directory_meals
            warnings += directory_warnings
    # A shell wildcard also matches sidecar files, such as colour images and intrinsics.
    sidecar_paths = {
        path for meal in meals for path in (*find_snapshot_sidecars(meal.path), *find_frame_sidecars(meal.path))
    }
    meals = [meal for meal in meals if meal.path not in sidecar_paths]
    if not meals:
        raise UsageError(f"The inputs contain no meals. {VALID_INPUTS_HINT}")
    return meals, warnings


def read_observation(
    path: Path, row: ManifestRow, calibration: Calibration | None, intrinsics_path: Path | None = None
) -> tuple[DepthObservation, tuple[Diagnostic, ...]]:
    """Return the observation of a frame, a clip or a scan, and the diagnostics from reading it.

    Args:
        path: A mesh file, a recording, a snapshot, a frame directory or an archive of one of these.
        row: The declared units, up axis and kind.
        calibration: Corrects the scale if it is from the same scanner.
        intrinsics_path: Overrides the intrinsics file of depth images.
    """
    metres_per_unit = METRES_PER_UNIT[row.units] if row.units else None
    with open_scan_source(path) as source:
        if is_mesh_file(source):
            width_m = row.width_mm and row.width_mm / MM_PER_M
            size_range_m = select_size_range_m(width_m, is_unit_declared=False) if width_m else None
            scan = read_mesh_scan(source, metres_per_unit, size_range_m)
            if width_m:
                return _observe_scan(_scale_to_width(scan, row, width_m), row, None)
            return _observe_scan(scan, row, calibration)
        open_frames = partial(read_frames, source, metres_per_unit, intrinsics_path=intrinsics_path, archive_path=path)
        with closing(open_frames()) as frames:
            first_frame, *next_frames = islice(frames, 2)
            selection = select_specified_calibration(calibration, "realsense", first_frame.serial)
            scale_factor = selection.correction.factor
            if not next_frames:
                return observe_frame(_scale_depth(first_frame, scale_factor)), selection.diagnostics
            # Imported here because a single frame needs none of the fusion's libraries.
            from foodscan.fusion.reconstruction import fuse_frames

            fusion_result = fuse_frames(chain([first_frame], next_frames, frames), FusionOptions(min_turn_deg=0))
        if fusion_result is None:
            raise GeometryError(NO_MEAL_DIAGNOSTIC)
        scan = build_fused_scan(fusion_result)
        if scan.middle_frame is None:
            return _observe_scan(scan, row, calibration)
        frame_index, scan_to_camera = scan.middle_frame
        with closing(open_frames()) as frames:
            middle_frame = _scale_depth(next(islice(frames, frame_index, None)), scale_factor)
    fused_mesh = scan.mesh.apply_transform(make_scaling(scale_factor) @ scan_to_camera)
    return observe_clip(middle_frame, fused_mesh), (*selection.diagnostics, *_get_review_diagnostics(scan))


def _list_scan_directory(directory: Path) -> tuple[list[ScanEntry], list[str]]:
    scans = find_scans(directory)
    meals = [
        replace(entry, row=entry.row.model_copy(update={"kind": entry.role}))
        for entry in scans.select_entries("dish", "food")
    ]
    # The Structure apps export every scan as "Model", in a directory that has the scan's name.
    if len(meals) == 1 and meals[0].id.lower() == "model":
        meals = [replace(meals[0], id=_create_entry(directory).id)]
    warnings = list(scans.warnings)
    if scans.select_entries("calibration"):
        warnings.append(f"The calibrations in {directory} are not applied unless one is passed with `calibration=`.")
    return meals, warnings


def _create_entry(path: Path) -> ScanEntry:
    name = path.resolve().name if path.is_dir() else path.stem
    return ScanEntry(unicodedata.normalize("NFC", name), "dish", path)


def _scale_depth(frame: RGBDFrame, scale_factor: float) -> RGBDFrame:
    return replace(frame, metres_per_unit=frame.metres_per_unit * scale_factor)


def _observe_scan(
    scan: Scan, row: ManifestRow, calibration: Calibration | None
) -> tuple[DepthObservation, tuple[Diagnostic, ...]]:
    selection = select_specified_calibration(calibration, scan.device, scan.serial)
    mesh = scan.mesh.apply_transform(make_scaling(selection.correction.factor))
    if any(diagnostic.code is ScanReason.SINGLE_VIEW for diagnostic in scan.diagnostics):
        return observe_single_view_mesh(mesh), selection.diagnostics
    oriented = _orient_scan(replace(scan, mesh=mesh), row)
    observation = observe_from_above(oriented.mesh, is_table_observed=oriented.is_table_observed)
    return observation, (*selection.diagnostics, *_get_review_diagnostics(scan))


def _orient_scan(scan: Scan, row: ManifestRow) -> OrientedScan:
    up = np.array(UP_AXES[row.up]) if row.up else scan.up
    return orient_scan(scan.mesh, has_plate=row.kind != "food", up=up, up_hint=scan.up_hint)


def _scale_to_width(scan: Scan, row: ManifestRow, width_m: float) -> Scan:
    """Return `scan` at the scale at which its plate, or its food if it has no plate, is `width_m` wide."""
    measure_width_m = compute_max_width_m if row.kind == "food" else measure_plate_width_m
    # The tolerances that remove the table are metric, so the first pass is only approximate.
    for _ in range(2):
        factor = width_m / measure_width_m(_orient_scan(scan, row).mesh.vertices)
        scan = replace(scan, mesh=scan.mesh.apply_transform(make_scaling(factor)))
    diagnostics = tuple(finding for finding in scan.diagnostics if finding.code is not ScanReason.UNIT_GUESSED)
    return replace(scan, diagnostics=diagnostics)


def _get_review_diagnostics(scan: Scan) -> list[Diagnostic]:
    return [diagnostic for diagnostic in scan.diagnostics if diagnostic.requires_review]
