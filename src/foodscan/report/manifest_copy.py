"""A lossless copy of scans.csv, to which the page adds the user's decisions for download."""

import re
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Self

from pydantic import BaseModel

from foodscan.dataset.records import Record
from foodscan.identifiers import normalise_id
from foodscan.ingest.manifest import find_manifest, read_manifest_table
from foodscan.io.tables import escape_formula, normalise_column_name

_SIGNED_NUMBER = re.compile(r"[-+][\d.,]*")


class ManifestCopy(BaseModel):
    """The content of report/scans.json: a table with a `decision` column and escaped formulas. Empty by default."""

    delimiter: str = ","
    rows: list[list[str]] = [["id", "decision"]]
    """Every row, including titles and empty rows."""
    width: int = 2
    """The number of columns."""
    id_column: int = 0
    decision_column: int = 1
    rows_by_id: dict[str, list[int]] = {}
    """Indices into `rows`, by normalised id. A decision must be written to every duplicate of a row."""

    @classmethod
    def from_scan_directory(cls, scan_directory: Path) -> Self:
        """Copy the scans.csv in `scan_directory`, or return an empty table if there is none."""
        path = find_manifest(scan_directory)
        if path is None:
            return cls()
        table = read_manifest_table(path)
        column_names = list(map(normalise_column_name, table.header))
        added_columns = [] if "decision" in column_names else ["decision"]
        column_names += added_columns
        id_column = column_names.index("id")

        rows: list[list[str]] = []
        rows_by_id = defaultdict(list)
        for line_number, raw_cells in table.raw_rows_by_line.items():
            row = list(map(escape_cell, raw_cells))
            if (cells := table.rows_by_line.get(line_number)) is not None:
                scan_id = cells[id_column] if id_column < len(cells) else ""
                rows_by_id[normalise_id(scan_id)].append(len(rows))
            elif "id" in map(normalise_column_name, raw_cells):  # The header, or a repetition of it.
                row += added_columns
            rows.append(row)
        return cls(
            delimiter=table.delimiter,
            rows=rows,
            width=len(column_names),
            id_column=id_column,
            decision_column=column_names.index("decision"),
            rows_by_id=rows_by_id,
        )

    def find_row_indices(self, record: Record) -> list[int]:
        """Return the indices of the rows that refer to the scan of `record`: by its id, or else by its file name."""
        names = record.id, PurePosixPath(record.origin.source or record.id).name
        return next((self.rows_by_id[key] for key in map(normalise_id, names) if key in self.rows_by_id), [])


def escape_cell(cell: str) -> str:
    """Escape a formula in `cell`, without changing how foodscan parses the cell. `-1,5` remains a number."""
    cell = cell.strip()
    return cell if _SIGNED_NUMBER.fullmatch(cell) else str(escape_formula(cell))
