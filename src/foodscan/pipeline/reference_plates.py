"""Loads the reference plates of `estimate_meals` from a dataset, or reconstructs them from raw scans."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from foodscan.console import print_warning
from foodscan.dataset.layout import HEADER_FILE, StageName
from foodscan.dataset.reader import Dataset
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import DatasetError, GeometryError, UsageError
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.ingest.discovery import ScanDirectory, ScanEntry, find_scans
from foodscan.ingest.rgbd_files import find_intrinsics_files, is_rgbd
from foodscan.pipeline.measuring import measure_batch
from foodscan.pipeline.options import PipelineOptions
from foodscan.pipeline.provenance import resolve_batch
from foodscan.pipeline.runner import open_run


def load_reference_plates(
    directory: Path, workers: int | None, console: Console, intrinsics_path: Path | None = None
) -> list[ReferencePlate]:
    """Return the usable plates in `directory`, or raise `UsageError` if there are none.

    Args:
        directory: A dataset, a directory of scans, or the plates/ subdirectory of either.
        workers: The number of processes that reconstruct raw scans; None uses every core.
        console: Receives the progress bar, and a warning for each unusable plate.
        intrinsics_path: For depth images that have no intrinsics file. Plates may be from another camera than meals.
    """
    if not directory.is_dir():
        raise UsageError(
            f"`plates=` is {directory}, which is not a directory. Pass a dataset, or a directory of plate scans."
        )
    is_subdirectory = directory.resolve().name.lower() in ("plates", "plate")
    root_directory = directory.resolve().parent if is_subdirectory else directory
    if (root_directory / HEADER_FILE).exists():
        return _read_dataset_plates(Dataset(root_directory), directory, console)
    with TemporaryDirectory(prefix="foodscan-") as temporary_directory:
        writer = DatasetWriter(Path(temporary_directory).resolve())
        with open_run(writer, PipelineOptions(), StageName.MEASURE, workers, progress=not console.quiet) as runner:
            # If the parent is a scan directory, it has the plates' units and calibration.
            has_scan_metadata = any(
                path.name.lower() in ("scans.csv", "calibration", "calibrations") for path in root_directory.iterdir()
            )
            scans = _select_plate_scans(find_scans(root_directory if has_scan_metadata else directory))
            entries = [_add_missing_intrinsics(entry, intrinsics_path) for entry in scans.entries]
            measure_batch(runner, resolve_batch(replace(scans, entries=entries), writer))
        return _read_dataset_plates(Dataset(temporary_directory), directory, console)


def _select_plate_scans(scans: ScanDirectory) -> ScanDirectory:
    """Return only the plates and calibrations. If `scans` has no plates, its top-level scans are the plates."""
    plates = scans.select_entries("plate") or [
        replace(entry, role="plate") for entry in scans.select_entries("dish") if entry.path.parent == scans.path
    ]
    return replace(scans, entries=[*plates, *scans.select_entries("calibration")])


def _add_missing_intrinsics(entry: ScanEntry, intrinsics_path: Path | None) -> ScanEntry:
    if is_rgbd(entry.path) and not find_intrinsics_files(entry.path):
        return replace(entry, intrinsics_path=intrinsics_path)
    return entry


def _read_dataset_plates(dataset: Dataset, source_directory: Path, console: Console) -> list[ReferencePlate]:
    plates = []
    for record in dataset.plates.values():
        try:
            if not record.usable:
                raise GeometryError(record.note)
            plates.append(ReferencePlate.from_mesh(record.id, dataset.plate(record.id)))
        except (GeometryError, DatasetError, OSError) as error:
            print_warning(console, f"Plate {record.id} is skipped. {error}")
    if not plates:
        raise UsageError(
            f"{source_directory} contains no usable plate. Add a scan of each empty plate to it, or pass a dataset."
        )
    return plates
