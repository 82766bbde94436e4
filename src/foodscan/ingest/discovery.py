"""Finds and classifies the scans in a directory, which is never modified."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from foodscan.dataset.layout import HEADER_FILE
from foodscan.errors import UsageError
from foodscan.identifiers import normalise_id
from foodscan.ingest.assets import MESH_SUFFIXES, UNSUPPORTED_SUFFIXES, find_assets, is_system_file, list_user_files
from foodscan.ingest.manifest import ManifestRow, find_manifest, read_manifest
from foodscan.ingest.rgbd_files import find_frame_sidecars, find_snapshot_sidecars, is_intrinsics_file, is_rgbd

ScanRole = Literal["plate", "dish", "food", "calibration"]
_ROLES_BY_DIRECTORY: dict[str, ScanRole] = {
    **{"plates": "plate", "dishes": "dish", "foods": "food", "calibrations": "calibration"},
    **{"plate": "plate", "dish": "dish", "food": "food", "calibration": "calibration"},
}
_SCAN_SUFFIXES = (*MESH_SUFFIXES, ".zip", *UNSUPPORTED_SUFFIXES)
# The names that a spreadsheet, Notepad or a browser's second download gives to scans.csv.
_MISNAMED_MANIFEST = re.compile(r"(?!scans\.csv$)scans\b.*\.(csv|tsv|txt|xlsx?|ods|numbers)", re.IGNORECASE)


@dataclass(frozen=True)
class ScanEntry:
    """One scan: a file, a zip archive or a directory."""

    id: str
    role: ScanRole
    path: Path
    row: ManifestRow = field(default_factory=ManifestRow)
    error_message: str | None = None
    """Why the scan cannot be processed, if the file names alone show that."""
    intrinsics_path: Path | None = None
    """Overrides the intrinsics file of a scan that consists of depth images."""

    def list_files(self) -> list[Path]:
        """Return every file that the scan is read from."""
        if self.path.is_dir():
            return [*list_user_files(self.path), *_find_sidecars(self.path)]
        return [self.path, *_find_sidecars(self.path)]


@dataclass(frozen=True)
class ScanDirectory:
    """The contents of a directory of scans."""

    path: Path
    entries: list[ScanEntry]
    """Sorted by id."""
    warnings: list[str]

    def select_entries(self, *roles: ScanRole) -> list[ScanEntry]:
        """Return the entries that have one of `roles`."""
        return [entry for entry in self.entries if entry.role in roles]


def find_scans(directory: Path) -> ScanDirectory:
    """Return the scans in `directory`, with their rows of scans.csv.

    Args:
        directory: Contains plates/, dishes/, foods/ and calibration/. A scan outside those is a dish, unless its row
            specifies another `kind`.
    """
    if not directory.is_dir():
        raise UsageError(
            f"{directory} is not a directory. Specify the directory that contains plates/, dishes/ and foods/."
        )
    if (directory / HEADER_FILE).exists():
        raise UsageError(f"{directory} is a dataset. Specify the directory of raw scans, or use `foodscan render`.")
    manifest_path = find_manifest(directory)
    rows, warnings = read_manifest(manifest_path) if manifest_path else ({}, [])
    entries = list(_iterate_entries(directory, None, warnings))
    entries, unmatched_ids = _attach_rows(entries, rows)
    if unmatched_ids:
        warnings.append(f"{manifest_path} has rows that match no scan: {', '.join(unmatched_ids[:10])}.")
    entries = sorted(_merge_duplicate_ids(entries, directory), key=lambda entry: entry.id)
    if all(entry.role == "calibration" for entry in entries):
        raise UsageError(f"{directory} contains no scans. Add them to its plates/, dishes/ and foods/ directories.")
    return ScanDirectory(directory, entries, warnings)


def _iterate_entries(directory: Path, role: ScanRole | None, warnings: list[str]) -> Iterator[ScanEntry]:
    """Yield the scans in `directory`, and report skipped files in `warnings`. `role` is None at the top level."""
    paths = sorted(path for path in directory.iterdir() if not is_system_file(path.name))
    sidecars = {sidecar for path in paths if path.is_file() for sidecar in _find_sidecars(path)}
    sidecar_directories = {parent for sidecar in sidecars for parent in sidecar.parents}
    has_role_directories = any(path.name.lower() in _ROLES_BY_DIRECTORY for path in paths)
    for path in paths:
        if role is None and path.is_dir() and path.name.lower() in _ROLES_BY_DIRECTORY:
            yield from _iterate_entries(path, _ROLES_BY_DIRECTORY[path.name.lower()], warnings)
        elif path in sidecars or (path / HEADER_FILE).exists() or is_intrinsics_file(path):
            continue
        elif _is_scan(path) or (role == "calibration" and path.suffix.lower() == ".json"):
            yield ScanEntry(_derive_id(path), role or "dish", path)
        elif not role and not has_role_directories and path.is_dir() and any(map(is_rgbd, path.iterdir())):
            # Public RGB-D datasets keep their frame directories one level down, beside the intrinsics.
            yield from _iterate_entries(path, "dish", warnings)
        elif role and path not in sidecar_directories and path.suffix.lower() != ".jpg":
            warnings.append(f"{path} is not a scan, and was skipped.")
        elif not role and _MISNAMED_MANIFEST.fullmatch(path.name):
            warnings.append(f"{path} is not read. To use it, save it as scans.csv, in the format “CSV UTF-8”.")


def _derive_id(path: Path) -> str:
    name = path.name if path.is_dir() else path.stem
    valid_unicode_name = name.encode(errors="surrogateescape").decode(errors="replace")
    return unicodedata.normalize("NFC", valid_unicode_name)


def _is_scan(path: Path) -> bool:
    if is_rgbd(path):
        return True
    file_paths = list_user_files(path) if path.is_dir() else [path]
    return any(file_path.suffix.lower() in _SCAN_SUFFIXES for file_path in file_paths)


def _find_sidecars(path: Path) -> list[Path]:
    try:
        if path.is_dir():
            return find_frame_sidecars(path)
        return [*find_snapshot_sidecars(path), *find_frame_sidecars(path), *find_assets(path)]
    except OSError:  # Reading the scan reports the error.
        return []


def _attach_rows(entries: list[ScanEntry], rows: dict[str, ManifestRow]) -> tuple[list[ScanEntry], list[str]]:
    """Return `entries` with their rows, matched by id or else by file name, and the ids of the unmatched rows."""
    item_ids = {normalise_id(entry.id) for entry in entries if entry.role in ("dish", "food")}
    updated_entries, matched_ids = [], set()
    for entry in entries:
        row_id = next((key for key in map(normalise_id, (entry.id, entry.path.name)) if key in rows), None)
        if row_id is not None:
            matched_ids.add(row_id)
            row = rows[row_id]
            if entry.role == "plate" and normalise_id(entry.id) in item_ids:
                # The row describes the item with the same id. Only its scanner settings apply to the plate.
                entry = replace(entry, row=ManifestRow(units=row.units, calibration=row.calibration))
            else:
                role = entry.role if entry.role == "calibration" else row.kind or entry.role
                entry = replace(entry, role=role, row=row)
        updated_entries.append(entry)
    return updated_entries, [row_id for row_id in rows if row_id not in matched_ids]


def _merge_duplicate_ids(entries: list[ScanEntry], directory: Path) -> Iterator[ScanEntry]:
    """Yield one entry for each id, with an `error_message` if several scans have that id."""
    entries_by_key = defaultdict(list)
    for entry in entries:
        namespace = entry.role if entry.role in ("plate", "calibration") else "item"
        entries_by_key[namespace, normalise_id(entry.id)].append(entry)
    for duplicates in entries_by_key.values():
        if len(duplicates) == 1:
            yield duplicates[0]
        else:
            names = " and ".join(str(entry.path.relative_to(directory)) for entry in duplicates)
            yield replace(duplicates[0], error_message=f"{names} have the same id. Rename or remove all but one.")
