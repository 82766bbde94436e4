"""Keeps the output of every command out of releases, other datasets and scan directories."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from foodscan.dataset import layout
from foodscan.dataset.reader import Dataset
from foodscan.dataset.records import Header
from foodscan.errors import DatasetError, UsageError
from foodscan.io.files import read_model

_FIX = "Choose an output path outside it."
_MEAL_MARKERS = {"dishes", "dish", "foods", "food", "scans.csv"}
_REFERENCE_MARKERS = {"plates", "plate", "calibration", "calibrations"}


def check_output_path(
    path: Path,
    *,
    writes_dataset: bool = False,
    writes_scan: bool = False,
    scan_directories: Iterable[Path] = (),
    source_datasets: Iterable[Dataset] = (),
) -> None:
    """Raise `UsageError` if `path` is, or is inside, a release, a dataset or a scan directory.

    Args:
        path: The output file or directory. It need not exist, and links are resolved.
        writes_dataset: Whether the caller updates datasets, so that `path` itself may be one.
        writes_scan: Whether the output is an input of `process`, which belongs in a scan directory.
        scan_directories: Directories that are known to hold scans. Others are recognised by their layout.
        source_datasets: The datasets that the caller reads. Their scan directories are known too.
    """
    resolved_path = path.resolve()
    known_directories = {directory.resolve() for directory in scan_directories}
    for dataset in source_datasets:
        recorded_directories = {item.record.origin.directory for item in dataset}
        known_directories |= {(dataset.directory / name).resolve() for name in recorded_directories if name}
    # An existing dataset remains usable, whatever has since been put around it.
    is_update = writes_dataset and _is_dataset(resolved_path)
    for directory in (resolved_path, *resolved_path.parents):
        subject = f"{path} is" if directory == resolved_path else f"{path} is inside {directory}, which is"
        if _is_dataset(directory):
            if (directory / layout.CHECKSUMS_FILE).exists():
                raise UsageError(
                    f"{subject} a release, and changing it would invalidate its {layout.CHECKSUMS_FILE}. Use the "
                    "original dataset, another output path, or a copy of the release without that file."
                )
            if not is_update:
                raise UsageError(f"{subject} a dataset, whose files this command must not change. {_FIX}")
        elif not writes_scan and (directory in known_directories or (not is_update and _has_scan_layout(directory))):
            raise UsageError(
                f"{subject} a scan directory, which foodscan never modifies. Set `out=` to a path outside it."
            )


def _is_dataset(directory: Path) -> bool:
    """Return whether `directory` has foodscan's dataset.json. Other programs use that name too."""
    with suppress(OSError, DatasetError):
        return bool(read_model(directory / layout.HEADER_FILE, Header))
    return (directory / layout.DERIVED_HASHES_FILE).exists()


def _has_scan_layout(directory: Path) -> bool:
    """Return whether `directory` has two marks of a scan directory. One, such as foods/, may be a coincidence."""
    with suppress(OSError):
        names = {path.name.lower() for path in directory.iterdir()}
        meal_marker_count = len(names & _MEAL_MARKERS) + (directory.name.lower() == "scans")
        return meal_marker_count >= 1 and meal_marker_count + len(names & _REFERENCE_MARKERS) >= 2
    return False
