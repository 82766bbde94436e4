"""Provides the calibrations and plates of a dataset's other scan directories to a run."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from foodscan.calibration.selection import CalibrationSet, ScaleCorrection
from foodscan.dataset.layout import StageName, get_plate_name
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.status import derive_status
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import diagnose_error
from foodscan.ingest.discovery import ScanDirectory, ScanEntry
from foodscan.io.files import write_bytes
from foodscan.pipeline.cache import (
    CALIBRATION_REVISION,
    SCAN_HASHES_FILE,
    compute_stage_fingerprint,
    hash_file_sets,
    read_checkpoint_fingerprint,
)
from foodscan.pipeline.jobs import CalibrationJob, MeasureJob, run_calibration_job
from foodscan.pipeline.provenance import create_plate_id, find_recorded_scans
from foodscan.pipeline.runner import Runner
from foodscan.pipeline.sources import Source, SourceIndex

_UNAVAILABLE = "The scan directory of the calibration was not found."


def hash_entries(runner: Runner, entries: Sequence[ScanEntry]) -> dict[Path, str]:
    """Return the content hash of every scan, by path."""
    cache_path = runner.context.writer.get_cache_path(SCAN_HASHES_FILE)
    hashes = hash_file_sets([entry.list_files() for entry in entries], cache_path)
    return {entry.path: sha256 for entry, sha256 in zip(entries, hashes, strict=True)}


def index_source(runner: Runner, source: Source, scans: ScanDirectory, hashes: Mapping[Path, str]) -> None:
    """Update the plate rows and calibrations of `source`. Only new and failed calibrations are computed."""
    options = runner.context.options.calibration
    fingerprints, corrections, jobs = {}, {}, []
    for entry in scans.select_entries("calibration"):
        # A cube is ingested and oriented by the same code as an item, so those revisions apply too.
        fingerprints[entry.id] = fingerprint = compute_stage_fingerprint(
            StageName.CENTRE, CALIBRATION_REVISION, entry.id, hashes[entry.path], entry.row.units, options
        )
        stored_correction = source.calibrations.get(fingerprint)
        if entry.error_message:
            corrections[entry.id] = ScaleCorrection(entry.id, failure=entry.error_message)
        elif stored_correction is not None and not stored_correction.failure:
            corrections[entry.id] = stored_correction
        else:
            jobs.append(CalibrationJob(entry.id, entry.path.absolute(), options.cube_edge_mm, entry.row.units))
    for job, result in runner.run_jobs("Cubes", run_calibration_job, jobs):
        if isinstance(result, Exception):
            result = ScaleCorrection(job.id, failure=str(diagnose_error(result)))
        corrections[job.id] = result
    source.calibrations = {fingerprints[name]: corrections[name] for name in sorted(corrections)}
    source.plate_rows = {entry.id: entry.row for entry in scans.select_entries("plate")}
    source.is_indexed = True


def index_legacy_source(runner: Runner, source: Source, records: Sequence[Record]) -> None:
    """Index a directory that only an earlier release has processed.

    If it is not accessible, its calibrations count as failed, so that no uncorrected scan gets status `ok`.
    """
    scans = find_recorded_scans(runner.context.writer, source.directory)
    if scans is not None:
        index_source(runner, source, scans, hash_entries(runner, scans.select_entries("calibration")))
        return
    calibration_ids = {
        record.calibration
        for record in records
        if record.calibration and record.origin.directory == source.directory and not record.scan_gone
    }
    source.calibrations = {name: ScaleCorrection(name, failure=_UNAVAILABLE) for name in sorted(calibration_ids)}


def warn_of_unavailable_calibrations(runner: Runner, calibrations: CalibrationSet) -> None:
    """Print a warning for each of `calibrations` that `index_legacy_source` could not read."""
    for correction in calibrations.corrections:
        if correction.failure == _UNAVAILABLE:
            runner.print_warning(_format_unavailable_input(f"Calibration {correction.id}", "calibration/"))


def create_shared_plate_jobs(runner: Runner, source_index: SourceIndex, records: Sequence[Record]) -> list[MeasureJob]:
    """Return a job for each usable plate among `records`, which come from other scan directories.

    The jobs read the plates' stored scans, so a plate's model can be rebuilt without the cache and with new options.
    """
    context = replace(runner.context, until=StageName.MEASURE)
    jobs = []
    for record in records:
        if record.origin.kind != "scan" or record.status in ("failed", "excluded"):
            continue
        source = source_index.get_source(record.origin.directory)
        path, row = context.writer.get_plate_scan_path(record.id), source_index.get_plate_row(record)
        stored_fingerprint = read_checkpoint_fingerprint(path) if source.is_indexed else None
        if stored_fingerprint is None:
            if (entry := _find_original_scan(runner, record)) is None:
                runner.print_warning(_format_unavailable_input(f"Plate {record.id}", "plates/"))
                continue
            path, row = entry.path, entry.row
        calibrations = source_index.select_calibrations(source.directory, row.calibration)
        jobs.append(MeasureJob(context, record, path, row, calibrations, stored_fingerprint=stored_fingerprint))
    return jobs


def derive_recalibrated_plates(
    writer: DatasetWriter, directory: str, source_index: SourceIndex, records: Sequence[Record]
) -> list[Record]:
    """Return a version, for `directory`, of each plate that has been measured only without a calibration.

    A calibrated dish on an uncalibrated plate would count the difference in scale as food. The original plate is
    unchanged, as are its dishes. Each version receives a copy of the stored scan, for `create_shared_plate_jobs`.

    Args:
        writer: The dataset.
        directory: The `Origin.directory` of the run. Without a calibration of its own, it needs no versions.
        source_index: The dataset's scan directories.
        records: All plates of the dataset, with the versions from earlier runs marked as gone.
    """
    if all(correction.failure for correction in source_index.get_source(directory).calibrations.values()):
        return []
    records_by_id = {record.id: record for record in records}
    saved_versions = {
        tuple(record.origin.parents): record for record in records if record.origin.directory == directory
    }
    versions = []
    for plate in source_index.select_plates(directory, records):
        parent, scan_path = records_by_id[plate.id], writer.get_plate_scan_path(plate.id)
        is_settled = parent.calibration or source_index.get_plate_row(parent).calibration
        if is_settled or parent.origin.directory == directory or parent.origin.parents or not scan_path.exists():
            continue
        origin = Origin(kind="scan", directory=directory, sha256=parent.origin.sha256, parents=[parent.id])
        version = saved_versions.get((parent.id,)) or Record(
            id=create_plate_id(get_plate_name(parent.id), records_by_id), kind="plate", origin=origin
        )
        version = derive_status(version.model_copy(update={"origin": origin, "scan_gone": False}).replace_failure(None))
        write_bytes(writer.get_plate_scan_path(version.id), scan_path.read_bytes())
        records_by_id[version.id] = version
        versions.append(version)
    return versions


def _find_original_scan(runner: Runner, record: Record) -> ScanEntry | None:
    scans = find_recorded_scans(runner.context.writer, record.origin.directory)
    entries = scans.select_entries("plate") if scans else []
    hashes = hash_entries(runner, entries)
    return next((entry for entry in entries if hashes[entry.path] == record.origin.sha256), None)


def _format_unavailable_input(subject: str, subdirectory: str) -> str:
    return (
        f"{subject} cannot be used for new scans: the dataset has no copy of its input, and its scan directory was not "
        f"found. Run `foodscan process` once on that directory, or copy the file to this directory's {subdirectory}."
    )
