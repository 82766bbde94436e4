"""What a `process` run has changed in a dataset, and why.

Each record stores the state that the last summary reported, so an interrupted run's changes are reported by the next.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from foodscan.dataset.layout import StageName
from foodscan.dataset.records import Baseline, Record
from foodscan.identifiers import format_names
from foodscan.ingest.manifest import METADATA_FIELDS, ManifestRow
from foodscan.pipeline.cache import compute_fingerprint, compute_stage_fingerprint
from foodscan.pipeline.context import RunContext
from foodscan.pipeline.provenance import Batch, get_scan_directory_path
from foodscan.pipeline.sources import read_source_index

# The description of a change in each key of `Baseline.inputs`.
CAUSE_DESCRIPTIONS = {
    "scan": "the scan was replaced",
    "calibration": "the calibration changed",
    "plate": "the plates changed",
    "manifest": "its row in scans.csv changed",
    "options": "the options changed",
    "revision": "foodscan has a new algorithm revision",
}


@dataclass(frozen=True)
class VolumeChange:
    """An existing item whose food volume has changed. None is an unknown volume."""

    id: str
    previous_volume_cm3: float | None
    volume_cm3: float | None
    causes: list[str]
    """Keys of `CAUSE_DESCRIPTIONS`."""

    def __str__(self) -> str:
        previous_cm3, current_cm3 = self.previous_volume_cm3, self.volume_cm3
        percentage = f" ({current_cm3 / previous_cm3 - 1:+.1%})" if previous_cm3 and current_cm3 else ""
        volumes = f"from {_format_volume(previous_cm3)} to {_format_volume(current_cm3)}{percentage}"
        return f"{self.id} changed {volumes}: {_format_causes(self.causes)}."


@dataclass
class RunChanges:
    """The differences between a dataset before and after a `process` run."""

    item_ids: list[str] = field(default_factory=list)
    """All items of the run's scan directory."""
    plate_ids: list[str] = field(default_factory=list)
    """All plates of the run's scan directory."""
    added_item_ids: list[str] = field(default_factory=list)
    added_plate_ids: list[str] = field(default_factory=list)
    removed_ids: list[str] = field(default_factory=list)
    """The items and plates that were excluded, because their scans have gone."""
    restored_ids: list[str] = field(default_factory=list)
    """The items and plates whose scans have returned."""
    volume_changes: list[VolumeChange] = field(default_factory=list)
    shared_inputs: list[str] = field(default_factory=list)
    """The plates and calibrations of other directories with which the added items were measured."""
    outdated_directories: dict[Path | None, list[str]] = field(default_factory=dict)
    """The other scan directories whose items a rerun may change, with keys of `CAUSE_DESCRIPTIONS`."""

    def format_lines(self) -> Iterator[str]:
        """Yield the closing summary of the run."""
        for noun, ids in (("plate", self.added_plate_ids), ("item", self.added_item_ids)):
            if ids:
                yield f"Added {len(ids)} {noun}{'s' * (len(ids) != 1)}: {format_names(ids)}."
        if self.shared_inputs:
            yield f"Used from other scan directories: {format_names(self.shared_inputs)}."
        if self.removed_ids:
            yield f"Excluded, because the scan has gone: {format_names(self.removed_ids)}."
        if self.restored_ids:
            yield f"Restored, because the scan has returned: {format_names(self.restored_ids)}."
        yield from map(str, self.volume_changes)
        if not self.volume_changes:
            yield "No existing volume changed."
        for directory, causes in self.outdated_directories.items():
            yield (
                f"The items from {directory or 'an earlier scan directory'} were left as they are, although "
                f"{_format_causes(causes)}. To update them, run `foodscan process` on that directory."
            )


def add_missing_baseline(record: Record, plates_by_id: Mapping[str, Record]) -> Record:
    """Return `record` with a baseline, which a new record and one from an earlier release lack."""
    if record.baseline is not None:
        return record
    inputs = _hash_recorded_inputs(record, plates_by_id) | {"revision": ""} if record.stages or record.failure else {}
    baseline = Baseline(food_volume_cm3=record.food_volume_cm3, scan_gone=record.scan_gone, inputs=inputs)
    return record.model_copy(update={"baseline": baseline})


def collect_changes(context: RunContext, batch: Batch, item_records: Sequence[Record]) -> RunChanges:
    """Compare the records of `batch` with their baselines, and store their current state as the new baselines."""
    plates_by_id = {record.id: record for record in context.writer.read_plate_records()}
    rows = {(entry.role, entry.id): entry.row for entry in batch.scans.entries}
    run_inputs = _hash_run_inputs(context)
    changes = RunChanges()
    for record in filter(batch.owns_record, [*plates_by_id.values(), *item_records]):
        previous = record.baseline or Baseline()
        current = previous.model_copy(update={"scan_gone": record.scan_gone})
        if not record.scan_gone:
            inputs = _hash_recorded_inputs(record, plates_by_id)
            if StageName.MEASURE in record.stages or record.failure is not None:
                inputs |= run_inputs | {"manifest": _hash_overrides(rows.get((record.kind, record.id), ManifestRow()))}
                current = Baseline(food_volume_cm3=record.food_volume_cm3, inputs=inputs)
            elif not previous.inputs:
                current = Baseline(inputs=inputs)
        _add_record_changes(changes, record, previous, current)
        if current != previous:
            context.writer.save_record(context.writer.reload_record(record).model_copy(update={"baseline": current}))

    added_ids = set(changes.added_item_ids)
    added_records = [record for record in item_records if record.id in added_ids]
    own_calibration_ids = {entry.id for entry in batch.scans.select_entries("calibration")}
    plate_ids = {plate_id for record in added_records for plate_id in record.plate_ids} - set(changes.plate_ids)
    calibration_ids = {record.calibration for record in added_records if record.calibration} - own_calibration_ids
    changes.shared_inputs = [f"plate {name}" for name in sorted(plate_ids)]
    changes.shared_inputs += [f"calibration {name}" for name in sorted(calibration_ids)]
    other_records = [record for record in item_records if not batch.owns_record(record)]
    changes.outdated_directories = _find_outdated_directories(
        context, other_records, plates_by_id, has_new_plates=bool(changes.added_plate_ids)
    )
    return changes


def _add_record_changes(changes: RunChanges, record: Record, previous: Baseline, current: Baseline) -> None:
    is_plate = record.kind == "plate"
    (changes.plate_ids if is_plate else changes.item_ids).append(record.id)
    if current.inputs and not previous.inputs:
        (changes.added_plate_ids if is_plate else changes.added_item_ids).append(record.id)
    if current.scan_gone != previous.scan_gone:
        ids = changes.removed_ids if current.scan_gone else changes.restored_ids
        ids.append(f"plate {record.id}" if is_plate else record.id)
    was_measured = "revision" in previous.inputs
    if was_measured and _format_volume(previous.food_volume_cm3) != _format_volume(current.food_volume_cm3):
        causes = _compare_inputs(previous.inputs, current.inputs)
        # The only other inputs are the plates that were candidates, and their rows in scans.csv.
        if not causes and previous.food_volume_cm3 is not None and record.failure is None:
            causes = ["plate"]
        changes.volume_changes.append(VolumeChange(record.id, previous.food_volume_cm3, record.food_volume_cm3, causes))


def _find_outdated_directories(
    context: RunContext, records: Sequence[Record], plates_by_id: Mapping[str, Record], *, has_new_plates: bool
) -> dict[Path | None, list[str]]:
    run_inputs, source_index = _hash_run_inputs(context), read_source_index(context.writer)
    causes_by_directory: dict[str | None, set[str]] = defaultdict(set)
    for record in records:
        if record.origin.kind == "scan" and record.status != "excluded" and StageName.MEASURE in record.stages:
            baseline = add_missing_baseline(record, plates_by_id).baseline or Baseline()
            causes = causes_by_directory[record.origin.directory]
            causes.update(_compare_inputs(baseline.inputs, _hash_recorded_inputs(record, plates_by_id) | run_inputs))
            if has_new_plates and record.kind == "dish" and record.plate is None:
                causes.add("plate")
    for directory, causes in causes_by_directory.items():
        stored_fingerprint = source_index.get_source(directory).calibration_fingerprint
        if stored_fingerprint not in (None, source_index.compute_calibration_fingerprint(directory)):
            causes.add("calibration")
    return {
        None if directory is None else get_scan_directory_path(context.writer, directory): sorted(causes)
        for directory, causes in causes_by_directory.items()
        if causes
    }


def _hash_recorded_inputs(record: Record, plates_by_id: Mapping[str, Record]) -> dict[str, str]:
    plates = [plates_by_id[plate_id] for plate_id in record.plate_ids if plate_id in plates_by_id]
    plate_scale_factors = sorted({plate.scale_factor for plate in plates} - {record.scale_factor})
    inputs = {"scan": compute_fingerprint(record.origin.sha256)}
    if StageName.MEASURE in record.stages:  # A failed record has lost its plates and its scale factor.
        inputs["calibration"] = compute_fingerprint(record.scale_factor, plate_scale_factors)
        inputs["plate"] = compute_fingerprint([(plate.id, plate.origin.sha256, plate.scan_gone) for plate in plates])
    return inputs


def _hash_run_inputs(context: RunContext) -> dict[str, str]:
    # Without the defaults, an option that a new release adds does not count as a change.
    options = context.options.model_dump(include={"fusion", "geometry"}, exclude_defaults=True)
    return {"options": compute_fingerprint(options), "revision": compute_stage_fingerprint(StageName.MEASURE)}


def _hash_overrides(row: ManifestRow) -> str:
    return compute_fingerprint(row.model_dump(exclude={*METADATA_FIELDS, "split"}, exclude_none=True))


def _compare_inputs(previous: Mapping[str, str], current: Mapping[str, str]) -> list[str]:
    return [key for key in CAUSE_DESCRIPTIONS if key in previous and key in current and previous[key] != current[key]]


def _format_causes(causes: Sequence[str]) -> str:
    return " and ".join(CAUSE_DESCRIPTIONS[cause] for cause in causes) or "it was processed again"


def _format_volume(volume_cm3: float | None) -> str:
    return "no volume" if volume_cm3 is None else f"{volume_cm3:.1f} cm³"
