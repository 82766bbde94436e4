"""Brings the geometry of one batch up to date: its calibrations, then the plates, then its meals."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from foodscan.dataset.records import Record
from foodscan.dataset.splits import apply_splits, link_duplicates
from foodscan.dataset.status import derive_status, pin_acceptance
from foodscan.errors import ScanError, diagnose_error
from foodscan.ingest.discovery import ScanEntry
from foodscan.ingest.manifest import METADATA_FIELDS, ManifestRow
from foodscan.pipeline.changes import add_missing_baseline
from foodscan.pipeline.jobs import MeasureJob, PlateSummary, run_measure_job
from foodscan.pipeline.provenance import Batch, update_source_directories
from foodscan.pipeline.reporting import save_manifest_copy
from foodscan.pipeline.runner import Runner
from foodscan.pipeline.shared_inputs import (
    create_shared_plate_jobs,
    derive_recalibrated_plates,
    hash_entries,
    index_legacy_source,
    index_source,
    warn_of_unavailable_calibrations,
)
from foodscan.pipeline.sources import SourceIndex, read_source_index, save_source_index


def measure_batch(runner: Runner, batch: Batch) -> list[Record]:
    """Measure the scans of `batch` that are not up to date. Return the records of all the dataset's items."""
    writer, options = runner.context.writer, runner.context.options
    source_index = read_source_index(writer)
    if batch.previous_directories and source_index.sources:
        # The index is saved first: once the records are updated, the move can no longer be detected.
        source_index.register_batch(batch, [])
        save_source_index(writer, source_index)
    update_source_directories(writer, batch)
    saved_plates, saved_items = writer.read_plate_records(), writer.read_item_records()
    source_index.register_batch(batch, [*saved_plates, *saved_items])
    save_source_index(writer, source_index)
    save_manifest_copy(writer, batch.scans.path, source_index.find_index(batch.directory) or 0)

    hashes = hash_entries(runner, batch.scans.entries)
    plate_entries, meal_entries = batch.scans.select_entries("plate"), batch.scans.select_entries("dish", "food")
    plate_records = merge_records(batch, saved_plates, plate_entries, hashes, saved_plates)
    item_records = link_duplicates(merge_records(batch, saved_items, meal_entries, hashes, saved_plates), saved_items)
    # An interrupted run also writes items.csv, which must not list a test item under the default split.
    item_records = apply_splits(item_records, options.split, options.seed)
    runner.check_disk_space([*plate_records, *item_records])
    if any(not (record.stages or record.failure or record.scan_gone) for record in item_records):
        runner.check_renderer()

    _update_calibrations(runner, batch, source_index, hashes, [*plate_records, *item_records])
    plates = _update_plates(runner, batch, source_index, plate_records)
    return _measure_entries(runner, "Meals", item_records, meal_entries, source_index, plates)


def merge_records(
    batch: Batch,
    saved_records: Sequence[Record],
    entries: Sequence[ScanEntry],
    hashes: Mapping[Path, str],
    saved_plates: Sequence[Record],
) -> list[Record]:
    """Return a record for each of `entries`, and the other `saved_records`, sorted by id.

    Args:
        batch: Its records that have no entry are marked as gone. Other directories' records are unchanged.
        saved_records: The dataset's plates, or its items.
        entries: The batch's scans of the same kind.
        hashes: The content hashes of the scans, by path.
        saved_plates: The plates with which `saved_records` were measured.
    """
    plates_by_id = {plate.id: plate for plate in saved_plates}
    saved_records_by_id = {record.id: record for record in saved_records}
    records = saved_records_by_id | {
        record.id: add_missing_baseline(record, plates_by_id).model_copy(update={"scan_gone": True})
        for record in saved_records
        if batch.owns_record(record)
    }
    for entry in entries:
        fields: dict[str, Any] = {"kind": entry.role, "origin": batch.create_origin(entry, hashes.get(entry.path))}
        record = add_missing_baseline(saved_records_by_id.get(entry.id) or Record(id=entry.id, **fields), plates_by_id)
        records[entry.id] = pin_acceptance(apply_manifest_row(record, entry.row)).model_copy(update=fields)
    return [records[record_id] for record_id in sorted(records)]


def apply_manifest_row(record: Record, row: ManifestRow) -> Record:
    """Return `record` with the values of its row in scans.csv."""
    update = {name: getattr(row, name) for name in METADATA_FIELDS}
    pieces = [piece.model_copy(update={"category": row.category}) for piece in record.pieces]
    return record.model_copy(update={**update, "pieces": pieces, "chosen_split": row.split, "scan_gone": False})


def _update_calibrations(
    runner: Runner, batch: Batch, source_index: SourceIndex, hashes: Mapping[Path, str], records: Sequence[Record]
) -> None:
    own_source = source_index.get_source(batch.directory)
    index_source(runner, own_source, batch.scans, hashes)
    for source in source_index.sources:
        if not source.is_indexed:
            index_legacy_source(runner, source, records)
    warn_of_unavailable_calibrations(runner, source_index.select_calibrations(batch.directory))
    own_source.calibration_fingerprint = source_index.compute_calibration_fingerprint(batch.directory)
    save_source_index(runner.context.writer, source_index)
    runner.context.writer.save_failed_calibrations(
        {
            str(correction.id): correction.failure
            for correction in own_source.calibrations.values()
            if correction.failure
        }
    )


def _update_plates(
    runner: Runner, batch: Batch, source_index: SourceIndex, records: Sequence[Record]
) -> tuple[PlateSummary, ...]:
    """Update the models of the dataset's plates. Return the plates that the dishes of `batch` may be matched to."""
    own_records = [record for record in records if batch.owns_record(record)]
    records_by_id = {
        record.id: record
        for record in _measure_entries(runner, "Plates", own_records, batch.scans.select_entries("plate"), source_index)
    }
    other_records = [record for record in records if not batch.owns_record(record)]
    records_by_id |= _update_shared_plates(runner, source_index, other_records)
    # The unusable plates of other directories are included, because their ids are in use.
    all_records = {record.id: record for record in other_records} | records_by_id
    versions = derive_recalibrated_plates(runner.context.writer, batch.directory, source_index, [*all_records.values()])
    records_by_id |= _update_shared_plates(runner, source_index, versions)
    for record in records_by_id.values():
        runner.context.writer.save_record(record)
    return source_index.select_plates(batch.directory, records_by_id.values())


def _update_shared_plates(runner: Runner, source_index: SourceIndex, records: Sequence[Record]) -> dict[str, Record]:
    """Rebuild outdated plates from their stored scans. Return the records of those that are available, by id."""
    jobs = create_shared_plate_jobs(runner, source_index, records)
    records_by_id = {job.record.id: job.record for job in jobs}
    for job, result in _run_pending_jobs(runner, "Plates", jobs):
        if isinstance(result, Exception):
            # A stored failure would last until the plate's own directory is processed, so the next run retries instead.
            runner.print_warning(
                f"Plate {job.record.id} could not be rebuilt, and is not used. {diagnose_error(result)}"
            )
            del records_by_id[job.record.id]
        else:
            records_by_id[job.record.id] = result
    return records_by_id


def _measure_entries(
    runner: Runner,
    title: str,
    records: Sequence[Record],
    entries: Sequence[ScanEntry],
    source_index: SourceIndex,
    plates: tuple[PlateSummary, ...] = (),
) -> list[Record]:
    """Run the geometry stages for those `entries` that are not up to date. Return all `records`, updated."""
    records_by_id = {record.id: record for record in records}
    jobs = []
    for entry in entries:
        record = records_by_id[entry.id]
        if entry.error_message:
            records_by_id[entry.id] = runner.record_failure(record, ScanError(entry.error_message))
        else:
            calibrations = source_index.select_calibrations(record.origin.directory, entry.row.calibration)
            path = entry.path.absolute()
            jobs.append(
                MeasureJob(runner.context, record, path, entry.row, calibrations, plates, entry.intrinsics_path)
            )
    for job, result in _run_pending_jobs(runner, title, jobs):
        if isinstance(result, Exception):
            records_by_id[job.record.id] = runner.record_failure(job.record, result, file_name=job.path.name)
        else:
            records_by_id[job.record.id] = apply_manifest_row(result, job.row)
    return [derive_status(record) for record in records_by_id.values()]


def _run_pending_jobs(
    runner: Runner, title: str, jobs: Sequence[MeasureJob]
) -> Iterator[tuple[MeasureJob, Record | Exception]]:
    """Run those `jobs` that are not up to date, and yield each with its result."""
    pending_jobs = [job for job in jobs if not job.is_up_to_date]
    # The largest scans start first, so that the workers finish together. Frame directories take longest of all.
    pending_jobs.sort(key=lambda job: -job.path.stat().st_size if job.path.is_file() else -math.inf)
    return runner.run_jobs(title, run_measure_job, pending_jobs)
