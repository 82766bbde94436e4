"""A release for publication: the usable items, a data card and checksums, without local paths."""

import hashlib
import re
import shutil
from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from foodscan.dataset.layout import (
    CHECKSUMS_FILE,
    HEADER_FILE,
    ITEMS_CSV_FILE,
    ITEMS_DIRECTORY,
    PLATES_DIRECTORY,
    RECORD_FILE,
    get_plate_mesh_name,
    get_plate_record_name,
)
from foodscan.dataset.reader import Item
from foodscan.dataset.records import Record
from foodscan.dataset.writer import encode_items_csv
from foodscan.exporters.base import Exporter
from foodscan.exporters.data_card import format_data_card
from foodscan.io.files import write_model

# The directory part of an absolute path. It extends to the line's last separator, because names may contain spaces.
ABSOLUTE_DIRECTORY_PATTERN = re.compile(r"(?<![\w./\\:])(?:[A-Za-z]:[/\\]|~?/(?=\S)|\\\\)(?:.*[/\\])")


class ReleaseExporter(Exporter):
    """Writes the native dataset layout, so that `foodscan.Dataset` and all other exporters can read a release."""

    def write_item(self, index: int, item: Item) -> None:
        """Copy the files that the item's record lists. Other files in its directory are not released."""
        item_path = ITEMS_DIRECTORY, item.directory.name
        for name in (name for stage in item.record.stages.values() for name in stage.files):
            source = item.directory / name
            for path in sorted(source.glob("[!.]*")) if source.is_dir() else [source]:
                shutil.copyfile(path, self.prepare_path(*item_path, *path.relative_to(item.directory).parts))
        write_model(self.prepare_path(*item_path, RECORD_FILE), redact_record(item.record))

    def write_index(self, entries: Sequence[None]) -> list[str]:
        """Write the plates, the header, the data card and, last, the checksums of all other files."""
        self._write_plates()
        write_model(self.prepare_path(HEADER_FILE), strip_absolute_paths(self.dataset.header))
        records = [redact_record(item.record) for item in self.dataset]
        self.prepare_path(ITEMS_CSV_FILE).write_bytes(encode_items_csv([record for record in records if record.usable]))
        data_card = format_data_card(self.dataset.header, records, self.licence, self.credits)
        self.prepare_path("README.md").write_bytes(data_card.encode())
        self._write_checksums()
        if self.licence:
            return []
        return ["The data card grants no licence. To let others use the data, specify `licence=`."]

    def _write_plates(self) -> None:
        used_plate_ids = {plate_id for item in self.items for plate_id in item.record.plate_ids}
        for plate_id, record in self.dataset.plates.items():
            if plate_id in used_plate_ids:
                mesh_path = PLATES_DIRECTORY, get_plate_mesh_name(plate_id)
                shutil.copyfile(self.dataset.directory.joinpath(*mesh_path), self.prepare_path(*mesh_path))
                write_model(self.prepare_path(PLATES_DIRECTORY, get_plate_record_name(plate_id)), redact_record(record))

    def _write_checksums(self) -> None:
        lines = []
        for path in sorted(path for path in self.output_directory.rglob("*") if path.is_file()):
            checksum = hashlib.sha256(path.read_bytes()).hexdigest()
            lines.append(f"{checksum}  {path.relative_to(self.output_directory).as_posix()}\n")
        self.prepare_path(CHECKSUMS_FILE).write_bytes("".join(lines).encode())


def redact_record(record: Record) -> Record:
    """Return `record` without local paths. `origin.directory` may be relative, so it is removed explicitly."""
    return strip_absolute_paths(record.remove_source_directory())


def strip_absolute_paths[Model: BaseModel](model: Model) -> Model:
    """Return a copy of `model` in which every absolute path is reduced to its last component."""

    def strip_value(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: strip_value(element) for key, element in value.items()}
        if isinstance(value, list):
            return [strip_value(element) for element in value]
        return ABSOLUTE_DIRECTORY_PATTERN.sub("", value) if isinstance(value, str) else value

    return model.model_validate(strip_value(model.model_dump(mode="json")))
