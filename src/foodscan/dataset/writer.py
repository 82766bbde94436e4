"""Writes a dataset so that a run can be interrupted at any point and resumed by the next."""

import csv
import io
import json
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import RootModel

from foodscan.dataset import layout
from foodscan.dataset.backups import format_backup_warning, save_backup
from foodscan.dataset.reader import Item, View, read_header
from foodscan.dataset.records import Header, Kind, Record, StageRecord
from foodscan.errors import DatasetError
from foodscan.geometry.mesh import Meal, Mesh
from foodscan.io.files import (
    check_directory_is_empty,
    encode_model,
    encode_png,
    get_partial_path,
    get_size_bytes,
    hash_bytes,
    lock_directory,
    read_model,
    write_bytes,
    write_model,
)
from foodscan.io.tables import escape_formula
from foodscan.version import __version__

ITEMS_CSV_COLUMNS = (
    *("id", "kind", "plate", "category", "split", "status", "food_volume_cm3", "uncertainty_cm3"),
    *("alpha_volume_cm3", "dish_volume_cm3", "plate_volume_cm3", "fit_rms_mm", "note"),
)
# Written only if at least one item has a value.
OPTIONAL_ITEMS_CSV_COLUMNS = ("group", "mass_g", "reference_volume_cm3")
# The first key of a stored record: the hash of the file without that line.
_CHECKSUM_LINE = re.compile(rb'\s*"checksum": ?"(\w*)",')

_WarningHandler = Callable[[str], object]


@dataclass(frozen=True)
class DatasetWriter:
    """Write access to a dataset directory. Workers receive copies, and each writes only the files of its own item."""

    directory: Path

    @contextmanager
    def open_dataset(self, pipeline: dict[str, Any], print_warning: _WarningHandler = print) -> Iterator[None]:
        """Create or reopen the dataset with the options `pipeline`, and lock it. On exit, update items.csv."""
        if self._read_existing_header() is None:
            self._check_directory_is_reusable()
        with lock_directory(self.directory):
            header = self._read_existing_header() or Header(foodscan_version=__version__, pipeline={})
            self._write_header(header, foodscan_version=__version__, pipeline=pipeline)
            self._adopt_items_csv()
            try:
                yield
            finally:
                # If the disk is full, a second error must not replace the one that is being raised.
                with suppress(OSError) if sys.exception() else nullcontext():
                    self._write_summary(print_warning)

    def read_pipeline(self) -> dict[str, Any] | None:
        """Return the options saved in dataset.json, or None if the dataset does not exist yet."""
        header = self._read_existing_header()
        return header.pipeline if header else None

    def save_failed_calibrations(self, failures: dict[str, str]) -> None:
        """Record the error message of each rejected calibration, by id."""
        self._write_header(read_header(self.directory), failed_calibrations=failures)

    def get_cache_path(self, name: str) -> Path:
        """Return the path of a cache entry. Users may delete the cache, so it must contain only recomputable data."""
        return self.directory / layout.CACHE_DIRECTORY / name

    def get_plate_path(self, plate_id: str) -> Path:
        """Return the path of a plate's watertight mesh."""
        return self.directory / layout.PLATES_DIRECTORY / layout.get_plate_mesh_name(plate_id)

    def get_plate_scan_path(self, plate_id: str) -> Path:
        """Return the path of a plate's ingested scan, from which its model can be rebuilt."""
        return self.directory / layout.PLATES_DIRECTORY / f"{plate_id}.npz"

    def get_record_directory(self, record: Record) -> Path:
        """Return the directory that contains the files of `record`."""
        if record.kind == "plate":
            return self.directory / layout.PLATES_DIRECTORY
        return self.directory / layout.ITEMS_DIRECTORY / record.id

    def get_record_path(self, record: Record) -> Path:
        """Return the path of the JSON file of `record`."""
        name = layout.get_plate_record_name(record.id) if record.kind == "plate" else layout.RECORD_FILE
        return self.get_record_directory(record) / name

    def list_record_paths(self) -> list[Path]:
        """Return the paths of the JSON files of all plates and items."""
        return sorted([*self.directory.glob(layout.PLATE_RECORD_GLOB), *self.directory.glob(layout.ITEM_RECORD_GLOB)])

    def get_item(self, record: Record) -> Item:
        """Return a reader for the files of `record`."""
        return Item(self.get_record_directory(record), record)

    def read_item_records(self) -> list[Record]:
        """Return the records of the dishes and foods. A corrupt record is skipped, so its item is processed again."""
        return self._read_records(layout.ITEM_RECORD_GLOB)

    def read_plate_records(self) -> list[Record]:
        """Return the records of the plates. A corrupt record is skipped, so its plate is processed again."""
        return self._read_records(layout.PLATE_RECORD_GLOB)

    def save_record(self, record: Record) -> None:
        """Write `record` atomically, with the checksum that `is_record_edited` verifies."""
        content = encode_model(record)
        write_bytes(self.get_record_path(record), f'{{\n "checksum": "{hash_bytes(content)}",'.encode() + content[1:])

    def reload_record(self, record: Record) -> Record:
        """Return the stored version of `record`, or `record` itself if it has not been saved."""
        path = self.get_record_path(record)
        return read_model(path, Record) if path.exists() else record

    def has_intact_files(self, record: Record, file_sizes: Mapping[str, int]) -> bool:
        """Return whether every file of `record` in `file_sizes` exists with that size in bytes."""
        record_directory = self.get_record_directory(record)
        return all(get_size_bytes(record_directory / name) == size for name, size in file_sizes.items())

    def remove_stale_files(self, record: Record) -> None:
        """Delete the output of interrupted or outdated stages of an item. The user's files are not deleted."""
        if record.kind == "plate":
            return
        current_names = {name for stage in record.stages.values() for name in stage.files}
        for name in sorted(set(layout.ITEM_FILES) - current_names):
            path = self.get_record_directory(record) / name
            for stale_path in (path, get_partial_path(path)):
                if stale_path.is_dir():
                    shutil.rmtree(stale_path)
                else:
                    stale_path.unlink(missing_ok=True)

    def write_files(self, record: Record, stage: StageRecord, contents: Mapping[str, bytes]) -> StageRecord:
        """Write `contents`, by file name, to the directory of `record`. Return `stage` with those files added."""
        for name, content in contents.items():
            write_bytes(self.get_record_directory(record) / name, content)
        sizes = {name: len(content) for name, content in contents.items()}
        hashes = {name: hash_bytes(content) for name, content in contents.items()}
        return stage.model_copy(update={"files": stage.files | sizes, "hashes": stage.hashes | hashes})

    def write_views(
        self, record: Record, stage: StageRecord, views: Iterable[View]
    ) -> tuple[StageRecord, Sequence[View]]:
        """Write an item's views directory atomically.

        Args:
            record: The item. `remove_stale_files` must have deleted its previous views.
            stage: The record of the `render` stage, without files.
            views: The rendered views, consumed one at a time.

        Returns:
            `stage` with the files, and the views without RGB and with depth quantised as stored.
        """
        views_directory = self.get_record_directory(record) / layout.VIEWS_DIRECTORY
        partial_directory = get_partial_path(views_directory)
        partial_directory.mkdir(parents=True)
        stored_views, hashes = [], {}

        def write_view_file(name: str, content: bytes) -> None:
            (partial_directory / name).write_bytes(content)
            hashes[f"{layout.VIEWS_DIRECTORY}/{name}"] = hash_bytes(content)

        for view in views:
            depth_steps = np.rint(view.depth_m * layout.DEPTH_STEPS_PER_M).astype(np.uint16)
            for layer, image in (("rgb", view.rgb), ("depth", depth_steps), ("mask", view.mask)):
                if image is not None:
                    write_view_file(layout.get_image_name(view.name, layer), encode_png(image))
            stored_depth_m = depth_steps.astype(np.float32) / layout.DEPTH_STEPS_PER_M
            stored_views.append(replace(view, rgb=None, depth_m=stored_depth_m))
        cameras = [_serialise_camera(view) for view in stored_views]
        write_view_file(layout.CAMERAS_FILE, json.dumps({"views": cameras}).encode())
        partial_directory.rename(views_directory)
        sizes = {layout.VIEWS_DIRECTORY: get_size_bytes(views_directory)}
        return stage.model_copy(update={"files": sizes, "hashes": hashes}), stored_views

    def write_derived_file(self, name: str, content: bytes, print_warning: _WarningHandler) -> None:
        """Write a file that is derived from all records, such as items.csv. An edited version is backed up first."""
        path, content_hash = self.directory / name, hash_bytes(content)
        # Earlier releases stored no hashes, so their files cannot be checked.
        known_hashes = self._read_derived_hashes().get(name)
        stored_content = path.read_bytes() if path.is_file() else b""
        if stored_content != content:
            stored_hash = hash_bytes(stored_content)
            if stored_content and known_hashes is not None and stored_hash not in known_hashes:
                print_warning(format_backup_warning(path, save_backup(self.directory, path)))
            # If the run is killed before it stores the final hash, either version may be on disk.
            self._save_derived_hashes(name, [stored_hash, content_hash])
            write_bytes(path, content)
        self._save_derived_hashes(name, [content_hash])

    def _read_derived_hashes(self) -> dict[str, list[str]]:
        with suppress(FileNotFoundError, DatasetError):
            return read_model(self.directory / layout.DERIVED_HASHES_FILE, RootModel[dict[str, list[str]]]).root
        return {}

    def _save_derived_hashes(self, name: str, hashes: list[str]) -> None:
        hashes_by_name = dict(sorted((self._read_derived_hashes() | {name: hashes}).items()))
        write_model(self.directory / layout.DERIVED_HASHES_FILE, RootModel(hashes_by_name))

    def _adopt_items_csv(self) -> None:
        """Store the hash of an earlier release's items.csv if its cells agree with the records, or else no hash."""
        path = self.directory / layout.ITEMS_CSV_FILE
        if path.is_file() and path.name not in self._read_derived_hashes():
            content = path.read_bytes()
            is_unedited = _parse_cells(content) <= _parse_cells(encode_items_csv(self.read_item_records()))
            self._save_derived_hashes(path.name, [hash_bytes(content)] if is_unedited else [])

    def _read_existing_header(self) -> Header | None:
        """Read dataset.json if it exists. Another program's file of that name is not reported as corrupt."""
        try:
            return read_header(self.directory) if (self.directory / layout.HEADER_FILE).exists() else None
        except DatasetError:
            self._check_directory_is_reusable()
            raise

    def _check_directory_is_reusable(self) -> None:
        """Reject a directory without a valid dataset.json, unless it is empty or contains foodscan's records."""
        if not (self.read_plate_records() or self.read_item_records()):
            check_directory_is_empty(self.directory, expected_content="a dataset")

    def _write_header(self, header: Header, **changes: object) -> None:
        write_model(self.directory / layout.HEADER_FILE, header.model_copy(update=changes))

    def _write_summary(self, print_warning: _WarningHandler) -> None:
        """Update items.csv and the header's file list from the stored records."""
        records = self.read_item_records()
        self.write_derived_file(layout.ITEMS_CSV_FILE, encode_items_csv(records), print_warning)
        file_names = {name for record in records for stage in record.stages.values() for name in stage.files}
        self._write_header(read_header(self.directory), files=sorted(file_names))

    def _read_records(self, pattern: str) -> list[Record]:
        records = []
        for path in sorted(self.directory.glob(pattern)):
            with suppress(DatasetError):
                records.append(read_model(path, Record))
        return records


def is_record_edited(content: bytes) -> bool:
    """Return whether the content of a record's file contradicts its checksum. Earlier releases wrote no checksum."""
    match = _CHECKSUM_LINE.match(content, pos=1)
    return match is not None and match[1].decode() != hash_bytes(content[: match.start()] + content[match.end() :])


def get_meal_meshes_by_file_name(meal: Meal, kind: Kind) -> dict[str, Mesh]:
    """Return the watertight meshes to store for an item of `kind`."""
    meshes = {
        layout.DISH_FILE: meal.dish if kind == "dish" else None,
        layout.PLATE_FILE: meal.plate,
        layout.FOOD_FILE: meal.food,
    }
    return {name: mesh for name, mesh in meshes.items() if mesh is not None}


def encode_items_csv(records: Sequence[Record]) -> bytes:
    """Encode items.csv. User-defined columns follow the built-in ones, prefixed with `lab_` if their names collide."""
    builtin_columns = list(ITEMS_CSV_COLUMNS)
    builtin_columns += [
        name for name in OPTIONAL_ITEMS_CSV_COLUMNS if any(getattr(record, name) is not None for record in records)
    ]
    user_columns = list(dict.fromkeys(name for record in records for name in record.columns))
    user_headings = [escape_formula(f"lab_{name}" if name in builtin_columns else name) for name in user_columns]

    buffer = io.StringIO()
    csv_writer = csv.writer(buffer, lineterminator="\n")
    csv_writer.writerow([*builtin_columns, *user_headings])
    for record in records:
        cells = [getattr(record, name) for name in builtin_columns] + list(map(record.columns.get, user_columns))
        csv_writer.writerow(map(escape_formula, cells))
    return buffer.getvalue().encode()


def _parse_cells(content: bytes) -> set[tuple[int, str, str]]:
    """Return the row index, column name and value of every cell in a CSV file."""
    rows = csv.DictReader(io.StringIO(content.decode(errors="replace"), newline=""))
    return {(index, name, str(cell)) for index, row in enumerate(rows) for name, cell in row.items()}


def _serialise_camera(view: View) -> dict[str, Any]:
    camera = view.camera
    return {
        "name": view.name,
        "width": camera.width,
        "height": camera.height,
        "K": camera.K.tolist(),
        "world_to_camera": camera.world_to_camera.tolist(),
    }
