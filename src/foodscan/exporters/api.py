"""`foodscan.export`: validates the request and the dataset, and writes the export atomically."""

import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

from foodscan.dataset.layout import ITEMS_CSV_FILE, OCCUPANCY_FILE
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Dataset, Item
from foodscan.dataset.writer import encode_items_csv
from foodscan.errors import DatasetError, UsageError
from foodscan.execution.executor import ThreadExecutor, run_jobs
from foodscan.exporters.base import RGB_IMAGES, SPLITS, Exporter
from foodscan.exporters.bop import BOPExporter
from foodscan.exporters.coco import COCOExporter
from foodscan.exporters.nerfstudio import NerfstudioExporter
from foodscan.exporters.onet import ONetExporter
from foodscan.exporters.pcn import PCNExporter
from foodscan.exporters.release import ReleaseExporter
from foodscan.io.files import check_directory_is_empty, get_size_bytes, hash_bytes
from foodscan.paths import AnyPath

EXPORTERS: dict[str, type[Exporter]] = {
    "onet": ONetExporter,
    "pcn": PCNExporter,
    "bop": BOPExporter,
    "coco": COCOExporter,
    "nerfstudio": NerfstudioExporter,
    "release": ReleaseExporter,
}
# The pipeline option that enables an optional file.
ENABLING_OPTIONS = {RGB_IMAGES: "render.rgb", OCCUPANCY_FILE: "sample.occupancy"}


@dataclass(frozen=True)
class ExportResult:
    """The outcome of `export`."""

    directory: Path
    ids: list[str]
    notes: list[str]
    """Warnings for the user, such as the number of omitted items."""


def export(
    dataset: AnyPath,
    out: AnyPath,
    format: str,
    *,
    sensor_noise: bool = False,
    licence: str | None = None,
    credits: str | Sequence[str] = (),
    on_progress: Callable[[int, int], object] = lambda completed, total: None,
) -> ExportResult:
    """Export the `ok` and `accepted` items of a dataset in another tool's format.

    Args:
        dataset: The dataset directory.
        out: A new or empty directory outside the dataset.
        format: "onet", "pcn", "bop", "coco", "nerfstudio" or "release".
        sensor_noise: Whether to add simulated RealSense noise to the depth of "pcn", "bop" and "nerfstudio".
        licence: The licence on a release's data card.
        credits: One or more lines of credits on that card.
        on_progress: Called after every item, with the number of completed items and the total.

    Raises:
        FoodscanError: An argument is invalid, or an item lacks a file that `format` requires. Nothing is written.
    """
    exporter_type = _get_exporter_type(format, sensor_noise, has_card_fields=bool(licence or credits))
    credits = [credits] if isinstance(credits, str) else credits
    source, output_directory = Dataset(dataset), Path(out).resolve()
    check_output_path(output_directory, source_datasets=[source])
    check_directory_is_empty(output_directory, include_hidden=True)
    items = source.usable()
    if not items:
        raise UsageError(
            f"{source.directory} has no item with status ok or accepted to export. See the notes in {ITEMS_CSV_FILE}."
        )
    for item in items:
        _check_item_is_intact(item)
        _check_required_files(source, item, format)
    notes = _describe_selection(source, items)

    output_directory.parent.mkdir(parents=True, exist_ok=True)
    prefix = f".partial.{output_directory.name}."
    with tempfile.TemporaryDirectory(prefix=prefix, dir=output_directory.parent) as temporary_directory:
        staging_directory = Path(temporary_directory, "export")
        exporter = exporter_type(source, items, staging_directory, sensor_noise, licence, credits)
        exporter.prepare_path(ITEMS_CSV_FILE).write_bytes(encode_items_csv([item.record for item in items]))
        notes += exporter.write_index(_write_items(exporter, on_progress))
        if output_directory.exists():  # It may be a shell's working directory, so it is not replaced.
            for path in list(staging_directory.iterdir()):
                shutil.move(path, output_directory)
        else:
            staging_directory.rename(output_directory)
    return ExportResult(Path(out), [item.record.id for item in items], notes)


def _get_exporter_type(format: str, sensor_noise: bool, has_card_fields: bool) -> type[Exporter]:
    if format not in EXPORTERS:
        raise UsageError(f"Unknown format “{format}”. Choose one of {', '.join(EXPORTERS)}.")
    if sensor_noise and not EXPORTERS[format].exports_depth:
        depth_formats = ", ".join(name for name, exporter_type in EXPORTERS.items() if exporter_type.exports_depth)
        raise UsageError(f"Sensor noise applies only to {depth_formats}, not to {format}. Omit `sensor_noise=`.")
    if has_card_fields and format != "release":
        raise UsageError(f'Format {format} has no data card for a licence or credits. Use `format="release"`.')
    return EXPORTERS[format]


def _check_item_is_intact(item: Item) -> None:
    for stage in item.record.stages.values():
        for file_name, expected_size in stage.files.items():
            if get_size_bytes(item.directory / file_name) != expected_size:
                raise _make_corrupt_item_error(item, f"{file_name} is missing or modified")
        for file_name, expected_hash in stage.hashes.items():
            path = item.directory / file_name
            if not path.is_file() or hash_bytes(path.read_bytes()) != expected_hash:
                raise _make_corrupt_item_error(item, f"{file_name} is missing or modified")


def _check_required_files(dataset: Dataset, item: Item, format: str) -> None:
    for name in EXPORTERS[format].required_files:
        exists = item.get_image_path(next(iter(item.cameras)), "rgb").exists() if name == RGB_IMAGES else item.has(name)
        if not exists:
            override = f", with {ENABLING_OPTIONS[name]}=true in `options=`" if name in ENABLING_OPTIONS else ""
            raise UsageError(
                f"Format {format} requires {name}, which item {item.record.id} lacks. "
                f"Run `render` on {dataset.directory}{override}."
            )


def _describe_selection(dataset: Dataset, items: Sequence[Item]) -> list[str]:
    """Return notes on the items that `items` omits, and on empty splits."""
    notes = []
    if omitted_count := len(dataset) - len(items):
        notes.append(f"Omitted {omitted_count} of {len(dataset)} items, whose status is neither ok nor accepted.")
    if empty_splits := [split for split in SPLITS if all(item.record.split != split for item in items)]:
        notes.append(f"No item is in the {' or '.join(empty_splits)} split. Add items, or assign splits in scans.csv.")
    return notes


def _write_items(exporter: Exporter, on_progress: Callable[[int, int], object]) -> list[object]:
    """Write all items in parallel threads, and return their index entries in item order."""
    jobs, entries = list(enumerate(exporter.items)), []
    with closing(run_jobs(ThreadExecutor(), lambda job: exporter.write_item(*job), jobs)) as results:
        for (_, item), result in results:
            if isinstance(result, BadZipFile | SyntaxError | ValueError):  # Corrupt NPZ, PNG and JSON files.
                raise _make_corrupt_item_error(item, str(result)) from result
            if isinstance(result, Exception):
                raise result
            entries.append(result)
            on_progress(len(entries), len(jobs))
    return entries


def _make_corrupt_item_error(item: Item, cause: str) -> DatasetError:
    return DatasetError(
        f"{item.directory} is corrupt: {cause}. Rerun the command that created the dataset, which regenerates it."
    )
