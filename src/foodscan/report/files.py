"""The paths of the report's files. They are outside the item directories, which exports copy."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from foodscan.dataset import layout
from foodscan.dataset.reader import Item
from foodscan.io.files import write_bytes

_PREVIEW_FILE_PATTERN = re.compile(r"(?P<partial>\.partial\.)?(?P<key>[0-9a-f]{16})\.(js|jpg)")
# The last bytes of a complete script and of a complete JPEG.
_TRAILERS_BY_SUFFIX = {"js": b");\n", "jpg": b"\xff\xd9"}


@dataclass(frozen=True)
class ReportFiles:
    """report.html and the files that it loads. A preview's `key` is a hash of the inputs that determine it."""

    dataset_directory: Path

    @property
    def page_path(self) -> Path:
        """The path of report.html."""
        return self.dataset_directory / layout.REPORT_FILE

    @property
    def report_directory(self) -> Path:
        """The directory of the previews and of the manifest copies."""
        return self.dataset_directory / layout.REPORT_DIRECTORY

    def get_manifest_copy_path(self, source_index: int) -> Path:
        """Return the path of the copy of the scans.csv in the dataset's scan directory number `source_index`."""
        return self.report_directory / (f"scans.{source_index}.json" if source_index else "scans.json")

    def get_preview_path(self, key: str, suffix: str) -> Path:
        """Return the path of a preview's meshes (`suffix="js"`) or of its thumbnail (`suffix="jpg"`)."""
        return self.report_directory / f"{key}.{suffix}"

    def get_url(self, path: Path) -> str:
        """Return the URL of a dataset file, relative to the page."""
        return quote(path.relative_to(self.dataset_directory).as_posix())

    def has_preview(self, key: str) -> bool:
        """Return whether both files of a preview exist and are not truncated."""
        return all(
            _has_trailer(self.get_preview_path(key, suffix), trailer) for suffix, trailer in _TRAILERS_BY_SUFFIX.items()
        )

    def write_preview(self, key: str, script: bytes, thumbnail: bytes) -> None:
        """Write both files of a preview."""
        write_bytes(self.get_preview_path(key, "js"), script)
        write_bytes(self.get_preview_path(key, "jpg"), thumbnail)

    def remove_stale_previews(self, current_keys: Collection[str]) -> None:
        """Delete partially written previews, and those not in `current_keys`. Other files are not deleted."""
        for path in self.report_directory.glob("*"):
            match = _PREVIEW_FILE_PATTERN.fullmatch(path.name)
            if match and (match["partial"] or match["key"] not in current_keys):
                path.unlink()


def get_preview_mesh_paths(item: Item) -> dict[str, Path]:
    """Return the existing mesh files that the preview of an item or a plate displays, by layer name."""
    if item.record.kind == "plate":
        file_names = {"plate": layout.get_plate_mesh_name(item.record.id)}
    else:
        support = {"plate": layout.PLATE_FILE} if item.has(layout.PLATE_FILE) else {"dish": layout.DISH_FILE}
        file_names = {"scan": layout.SCAN_FILE, **support, "food": layout.FOOD_FILE}
    return {layer: item.path(name) for layer, name in file_names.items() if item.has(name)}


def _has_trailer(path: Path, trailer: bytes) -> bool:
    with suppress(OSError), path.open("rb") as file:
        file.seek(-len(trailer), os.SEEK_END)
        return file.read() == trailer
    return False
