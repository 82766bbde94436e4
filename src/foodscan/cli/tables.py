"""The table of volumes that ends a run, and the corresponding exit status."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import typer

if TYPE_CHECKING:
    from rich.table import Table

    from foodscan.dataset.reader import Dataset
    from foodscan.dataset.records import Record
    from foodscan.pipeline.changes import RunChanges

STATUS_COLOURS = {"ok": "green", "accepted": "green", "review": "yellow", "failed": "red", "excluded": "dim"}
MAX_ROW_COUNT = 300


class _StatusLine(NamedTuple):
    subject: str
    status: str
    note: str


def print_volume_table(dataset: Dataset, changes: RunChanges | None = None) -> None:
    """Print the items' volumes and all notes. Exit with status 1 if an item, a plate or a calibration failed.

    Args:
        dataset: The output of the run.
        changes: The summary of a `process` run, which limits the table and the exit status to its scan directory.
    """
    from rich.text import Text

    from foodscan.console import create_console
    from foodscan.dataset.layout import ITEMS_CSV_FILE, REPORT_FILE

    console = create_console()
    all_records = [item.record for item in dataset]
    records = [dataset[item_id].record for item_id in changes.item_ids] if changes else all_records
    plate_records = [dataset.plates[name] for name in changes.plate_ids] if changes else dataset.plates.values()
    if records:
        console.print(_build_volume_table(records[:MAX_ROW_COUNT]))
    if len(records) > MAX_ROW_COUNT:
        console.print(f" and {len(records) - MAX_ROW_COUNT} more")

    status_lines = _list_status_lines(dataset, plate_records, records)
    for subject, status, note in status_lines:
        if note:
            prefix = f"{subject} ({status}): ", STATUS_COLOURS[status]
            console.print(Text.assemble("\n", prefix, note), soft_wrap=True)
    console.print()
    for line in changes.format_lines() if changes else ():
        console.print(line, soft_wrap=True)
    counts = _format_status_counts(records)
    if len(all_records) > len(records):
        counts += f" from this directory; {_format_status_counts(all_records)} in the dataset"
    console.print(f"{counts}. Table: {dataset.directory / ITEMS_CSV_FILE}", soft_wrap=True)
    console.print(f"To inspect the items, open {dataset.directory / REPORT_FILE}", soft_wrap=True)
    if any(line.status == "failed" for line in status_lines):
        raise typer.Exit(1)


def _build_volume_table(records: Sequence[Record]) -> Table:
    from rich.table import Column, Table
    from rich.text import Text

    table = Table(
        Column("id", overflow="fold"),
        Column("plate", overflow="fold"),
        Column("food cm³", justify="right"),
        Column("±", justify="right"),
        "status",
        box=None,
    )
    for record in records:
        volumes_cm3 = record.food_volume_cm3, record.uncertainty_cm3
        volume_cells = ["" if volume_cm3 is None else f"{volume_cm3:.1f}" for volume_cm3 in volumes_cm3]
        table.add_row(record.id, record.plate or "", *volume_cells, Text(record.status, STATUS_COLOURS[record.status]))
    return table


def _list_status_lines(
    dataset: Dataset, plate_records: Iterable[Record], item_records: Sequence[Record]
) -> list[_StatusLine]:
    failed_calibrations = dataset.header.failed_calibrations
    return [
        *(_StatusLine(f"calibration {name}", "failed", note) for name, note in failed_calibrations.items()),
        *(
            _StatusLine(f"plate {record.id}", record.status, record.note)
            for record in plate_records
            if not record.scan_gone
        ),
        *(_StatusLine(record.id, record.status, record.note) for record in item_records),
    ]


def _format_status_counts(records: Sequence[Record]) -> str:
    counts: Counter[str] = Counter(record.status for record in records)
    summary = ", ".join(f"{counts[status]} {status}" for status in STATUS_COLOURS if counts[status])
    return summary or "No dishes or foods yet"
