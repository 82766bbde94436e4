"""Matches the scans of one directory to a dataset's records, so that no other directory's item is replaced."""

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path

from foodscan.dataset.layout import ITEMS_DIRECTORY, get_plate_name, get_versioned_plate_id
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import UsageError
from foodscan.identifiers import format_names, normalise_id
from foodscan.ingest.discovery import ScanDirectory, ScanEntry, find_scans
from foodscan.ingest.manifest import find_manifest
from foodscan.pipeline.cache import SCAN_HASHES_FILE, hash_file_sets

# Earlier releases stored one scan directory for the dataset, in this file of its cache.
_LEGACY_DIRECTORY_FILE = "scans-folder"

# Whether a scan is a plate, and its normalised name. A plate and an item may have the same id.
_ScanKey = tuple[bool, str]


@dataclass(frozen=True)
class Batch:
    """The scans that one run processes."""

    scans: ScanDirectory
    """The entries have the ids of their records. Copies of other directories' scans are omitted."""
    directory: str
    """The `Origin.directory` of these scans."""
    previous_directories: frozenset[str | None] = frozenset()
    """The recorded directories that were moved or copied here. None stands for records that have no directory."""

    def owns_record(self, record: Record) -> bool:
        """Return whether the scan of `record` is, or was, in this directory."""
        if record.origin.directory is None and record.scan_gone:  # An earlier release marked all other directories so.
            return False
        return record.origin.kind == "scan" and record.origin.directory in {self.directory, *self.previous_directories}

    def create_origin(self, entry: ScanEntry, sha256: str | None = None) -> Origin:
        """Return the origin of the record for `entry`."""
        return Origin(kind="scan", source=_get_source(entry, self.scans), directory=self.directory, sha256=sha256)


def resolve_batch(scans: ScanDirectory, writer: DatasetWriter) -> Batch:
    """Return the batch that `scans` adds to the dataset. Nothing is written.

    Raises:
        UsageError: A scan would replace a generated item, or a different scan from another directory.
    """
    return _BatchResolver(scans, writer, _read_records(writer)).resolve_batch()


def update_source_directories(writer: DatasetWriter, batch: Batch) -> None:
    """Store the directory of the records that `batch` has moved, and of those that an earlier release wrote."""
    legacy_path = writer.get_cache_path(_LEGACY_DIRECTORY_FILE)
    if batch.previous_directories or legacy_path.exists():
        for record in _read_records(writer):
            writer.save_record(_replace_directory(record, batch.directory) if batch.owns_record(record) else record)
        legacy_path.unlink(missing_ok=True)


def create_plate_id(plate_name: str, used_ids: Iterable[str]) -> str:
    """Return an id for a new version of a plate that the dataset already has."""
    used_keys = set(map(normalise_id, used_ids))
    plate_ids = (get_versioned_plate_id(plate_name, version) for version in count(2))
    return next(plate_id for plate_id in plate_ids if normalise_id(plate_id) not in used_keys)


def get_scan_directory_path(writer: DatasetWriter, directory: str) -> Path:
    """Return the absolute path of an `Origin.directory`."""
    return Path(os.path.normpath(writer.directory / directory))


def find_recorded_scans(writer: DatasetWriter, directory: str | None) -> ScanDirectory | None:
    """Return the scans of an `Origin.directory`, or None if it is unknown, missing or unreadable."""
    try:
        return None if directory is None else find_scans(get_scan_directory_path(writer, directory))
    except UsageError, OSError:
        return None


@dataclass(frozen=True)
class _BatchResolver:
    scans: ScanDirectory
    writer: DatasetWriter
    records: Sequence[Record]

    def resolve_batch(self) -> Batch:
        records_by_directory = defaultdict(list)
        for record in self.records:
            if record.origin.source and record.origin.directory != self.directory and not record.scan_gone:
                records_by_directory[record.origin.directory].append(record)
        previous_directories = [name for name, records in records_by_directory.items() if self._is_successor(records)]
        batch = Batch(self.scans, self.directory, frozenset(previous_directories))

        entries, copies, conflicts = [], [], []
        for entry in self.scans.entries:
            records = [] if entry.role == "calibration" else self.records_by_key.get(_get_entry_key(entry), [])
            own_record = next(filter(batch.owns_record, records), None)
            identical_record = next((record for record in records if self._is_identical(entry, record)), None)
            if own_record is not None:
                entries.append(replace(entry, id=own_record.id))
            elif conflict := self._find_conflict(entry, records, batch):
                conflicts.append((entry, conflict))
            elif identical_record is None:
                entries.append(replace(entry, id=self._create_plate_id(entry)) if records else entry)
            elif self._needs_new_scan(identical_record, records_by_directory):
                entries.append(replace(entry, id=identical_record.id))
            elif entry.role != "plate":  # Scan directories often share copies of their plates.
                copies.append(identical_record)
        if conflicts:
            raise UsageError(self._format_conflicts(conflicts))
        warnings = [*self.scans.warnings, *([self._format_copies(copies)] if copies else [])]
        return replace(batch, scans=replace(self.scans, entries=entries, warnings=warnings))

    @cached_property
    def directory(self) -> str:
        """The scan directory relative to the dataset, so that the two can be moved together."""
        path = self.scans.path.resolve()
        if path.drive != self.writer.directory.drive:  # Windows has no relative path between two drives.
            return _format_path(path)
        return _format_path(path.relative_to(self.writer.directory, walk_up=True))

    @cached_property
    def records_by_key(self) -> dict[_ScanKey, list[Record]]:
        records_by_key = defaultdict(list)
        for record in self.records:
            if not (record.kind == "plate" and record.origin.parents):  # A recalibrated plate has no scan of its own.
                records_by_key[_get_record_key(record)].append(record)
        return records_by_key

    @cached_property
    def entries_by_key(self) -> dict[_ScanKey, ScanEntry]:
        return {_get_entry_key(entry): entry for entry in self.scans.select_entries("plate", "dish", "food")}

    @cached_property
    def hashes_by_path(self) -> dict[Path, str]:
        """The hashes of the scans that have the name of another directory's scan."""
        names = {_get_record_key(record)[1] for record in self.records if record.origin.directory != self.directory}
        entries = [entry for (_, name), entry in self.entries_by_key.items() if name in names]
        cache_path = self.writer.get_cache_path(SCAN_HASHES_FILE) if entries else None
        hashes = hash_file_sets([entry.list_files() for entry in entries], cache_path, update_cache=False)
        return {entry.path: sha256 for entry, sha256 in zip(entries, hashes, strict=True)}

    def _is_identical(self, entry: ScanEntry, record: Record) -> bool:
        return record.origin.sha256 is not None and self.hashes_by_path.get(entry.path) == record.origin.sha256

    def _is_unchanged(self, record: Record) -> bool:
        """Return whether this directory has the scan of `record`, at the same relative path."""
        entry = self.entries_by_key.get(_get_record_key(record))
        if entry is None or _get_source(entry, self.scans) != record.origin.source:
            return False
        return self._is_identical(entry, record)

    def _has_original_scan(self, record: Record) -> bool:
        directory, source = record.origin.directory, record.origin.source
        return directory is not None and Path(get_scan_directory_path(self.writer, directory), str(source)).exists()

    def _is_successor(self, records: Sequence[Record]) -> bool:
        """Return whether this directory is the moved or copied version of the one that `records` came from.

        A few copied scans do not suffice: the other items would be excluded, or replaced by scans with their ids.
        """
        unchanged_records = list(filter(self._is_unchanged, records))
        if not unchanged_records:
            return False
        if any(map(self._has_original_scan, records)):
            return len(unchanged_records) == len(records) and self._has_metadata_of(records[0].origin.directory)
        meal_count, unchanged_meal_count = (
            sum(record.kind != "plate" for record in group) for group in (records, unchanged_records)
        )
        if 2 * len(unchanged_records) > len(records) and (2 * unchanged_meal_count > meal_count or not meal_count):
            return True
        return unchanged_meal_count > 0 and len(unchanged_records) == len(self.entries_by_key)

    def _has_metadata_of(self, directory: str | None) -> bool:
        """Return whether this directory has the calibrations of `directory`, and a scans.csv if that has one."""
        original = find_recorded_scans(self.writer, directory)
        if original is None or (find_manifest(original.path) and not find_manifest(self.scans.path)):
            return False
        calibration_ids = {entry.id for entry in self.scans.select_entries("calibration")}
        return all(entry.id in calibration_ids for entry in original.select_entries("calibration"))

    def _find_conflict(self, entry: ScanEntry, records: Sequence[Record], batch: Batch) -> Record | None:
        """Return the record that prevents adding `entry`. `records` have its name, and other origins."""
        for record in records:
            is_compatible = record.kind == "plate" or self._is_identical(entry, record)
            if record.origin.kind != "scan" or not is_compatible or self._is_nested(record):
                return record
        # Passing plates/ as the scan directory would reclassify its plates as dishes.
        plates = self.records_by_key.get((True, normalise_id(entry.id)), []) if entry.role != "plate" else []
        return next(
            (plate for plate in plates if not batch.owns_record(plate) and self._is_identical(entry, plate)), None
        )

    def _is_nested(self, record: Record) -> bool:
        """Return whether this directory contains the scan file of `record` itself, as `scans/dishes` does."""
        if not self._has_original_scan(record):
            return False
        path = get_scan_directory_path(self.writer, str(record.origin.directory)) / str(record.origin.source)
        return path.is_relative_to(self.scans.path.resolve())

    def _needs_new_scan(self, record: Record, records_by_directory: Mapping[str | None, Sequence[Record]]) -> bool:
        """Return whether an identical scan takes over `record`, because its own scan has left or is unusable."""
        if record.scan_gone:
            return True
        if record.kind == "plate":
            is_stored = self.writer.get_plate_scan_path(record.id).exists()
            return record.failure is not None or not (is_stored or self._has_original_scan(record))
        if self._has_original_scan(record):
            return False
        # If all scans of its directory are missing, the directory may only be unmounted.
        return any(map(self._has_original_scan, records_by_directory[record.origin.directory]))

    def _create_plate_id(self, entry: ScanEntry) -> str:
        plate_ids = [record.id for record in self.records if record.kind == "plate"]
        return create_plate_id(entry.id, [*plate_ids, *(plate.id for plate in self.scans.select_entries("plate"))])

    def _describe_directory(self, record: Record) -> str:
        if record.origin.directory is None:
            return "a scan directory that an earlier release did not record"
        return f"another scan directory, {get_scan_directory_path(self.writer, record.origin.directory)}"

    def _format_conflicts(self, conflicts: Sequence[tuple[ScanEntry, Record]]) -> str:
        entry, record = conflicts[0]
        subject = f"The scan {entry.path} would replace `{record.id}` in {self.writer.directory}"
        if record.origin.kind != "scan":
            return f"{subject}, which is {record.origin.kind}. Rename the scan, or set `out=` to another directory."
        cause = f"{subject}, which came from {self._describe_directory(record)}."
        if record.kind == "plate" or self._is_nested(record):
            return (
                f"{cause} Specify the directory that contains plates/, dishes/ and foods/, and keep plates in plates/."
            )
        paths = format_names([f"{ITEMS_DIRECTORY}/{record.id}" for _, record in conflicts])
        return f"{cause} To add both, rename the new scan. To replace it, first delete {paths} from the dataset."

    def _format_copies(self, copies: Sequence[Record]) -> str:
        return (
            f"Skipped {format_names([record.id for record in copies])} in {self.scans.path}: the dataset has identical "
            f"scans with those ids from {self._describe_directory(copies[0])}, whose scans.csv still applies. To take "
            f"a scan from here instead, delete its directory in {self.writer.directory / ITEMS_DIRECTORY}."
        )


def _read_records(writer: DatasetWriter) -> list[Record]:
    """Return all records, with the directory that an earlier release stored in the cache."""
    records = [*writer.read_plate_records(), *writer.read_item_records()]
    legacy_path = writer.get_cache_path(_LEGACY_DIRECTORY_FILE)
    if not legacy_path.is_file():
        return records
    directory = _format_path(Path(os.fsdecode(legacy_path.read_bytes())))
    # That release marked the items of all other directories as gone, so the directory of those is unknown.
    return [
        _replace_directory(record, directory)
        if record.origin.kind == "scan" and record.origin.directory is None and not record.scan_gone
        else record
        for record in records
    ]


def _replace_directory(record: Record, directory: str) -> Record:
    return record.model_copy(update={"origin": record.origin.model_copy(update={"directory": directory})})


def _get_entry_key(entry: ScanEntry) -> _ScanKey:
    return entry.role == "plate", normalise_id(entry.id)


def _get_record_key(record: Record) -> _ScanKey:
    # The file's own name may end like a version suffix.
    is_versioned = record.kind == "plate" and not Path(record.origin.source or record.id).name.startswith(record.id)
    return record.kind == "plate", normalise_id(get_plate_name(record.id) if is_versioned else record.id)


def _get_source(entry: ScanEntry, scans: ScanDirectory) -> str:
    return _format_path(entry.path.relative_to(scans.path))


def _format_path(path: Path) -> str:
    """Return `path` with forward slashes and as valid UTF-8, which JSON requires."""
    return path.as_posix().encode(errors="replace").decode()
