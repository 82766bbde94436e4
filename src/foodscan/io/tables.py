"""CSV as spreadsheets save it: any common delimiter, title rows, localised numbers and formula escaping."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path

from foodscan.errors import UsageError

MAX_TABLE_BYTES = 20 * 10**6
MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "-", "–", "—")

_DELIMITERS = ",;\t|"
_MAX_TITLE_LINES = 20
# Matches the apostrophe that `escape_formula` and spreadsheets put before text that would be evaluated as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=[-+=@−])")
# Appended as a last line, to detect an unterminated quote, which silently consumes all later rows. The reader's strict
# mode is no substitute: it also rejects a space after a closing quote.
_END_SENTINEL = "\ue000"


@dataclass(frozen=True)
class CsvTable:
    """A parsed CSV file. Line numbers start at 1."""

    path: Path
    delimiter: str
    header: list[str]
    rows_by_line: dict[int, list[str]]
    """The data rows, with cells stripped and unescaped."""
    raw_rows_by_line: dict[int, list[str]]
    """Every row as parsed, including titles and headers."""

    def iterate_rows(self, column_names: list[str]) -> Iterator[tuple[str, dict[str, str]]]:
        """Yield the location of each data row, for messages, and its non-empty cells by column name.

        Args:
            column_names: One name for each column. A column named "" is omitted.
        """
        if duplicate := next((name for name in column_names if name and column_names.count(name) > 1), None):
            raise UsageError(f"{self.path} has two columns named {duplicate}. Rename or delete one.")
        for line_number, cells in self.rows_by_line.items():
            location = f"{self.path}, line {line_number}"
            if any(cells[len(column_names) :]):
                raise UsageError(
                    f"{location} has more cells than the header ({len(cells)} against {len(column_names)}). "
                    f"Put quotes around every cell that contains the delimiter {self.delimiter!r}."
                )
            yield location, {name: cell for name, cell in zip(column_names, cells, strict=False) if name and cell}

    def parse_number(self, cell: str, location: str, unit_pattern: str) -> float:
        """Parse a non-negative number with either decimal mark and optional digit grouping.

        Args:
            cell: The text to parse.
            location: The file, line and column, for messages.
            unit_pattern: A regular expression for the unit that may follow the number.
        """
        text = re.sub(rf"[\s'\u2019]|(?:{unit_pattern})$", "", unicodedata.normalize("NFKC", cell).lower())
        # Locales that delimit with semicolons also group thousands with a point.
        grouping_pattern = "[,.]" if self.delimiter == ";" else ","
        if re.fullmatch(rf"[1-9]\d{{0,2}}{grouping_pattern}\d{{3}}", text):
            raise UsageError(
                f"{location} is {text}, which is ambiguous: the separator may be a decimal mark or a thousands "
                "separator. Write the number with 0, 1 or 2 decimals."
            )
        if (number := parse_decimal(text)) is None or text.startswith(("-", "−")):
            raise UsageError(f"{location} is “{cell}”, but must be a positive number or empty.")
        return number


def read_table(path: Path, is_header: Callable[[list[str]], bool], missing_header_message: str) -> CsvTable:
    """Read a UTF-8 CSV file, and detect its delimiter and header row.

    Args:
        path: The file to read.
        is_header: Receives a row's cells after `normalise_column_name`. The first row that it accepts is the header.
        missing_header_message: Completes the error "<path> has no ..." if no row is accepted.
    """
    if (size_bytes := path.stat().st_size) > MAX_TABLE_BYTES:
        raise UsageError(
            f"{path} is {size_bytes / 10**6:.1f} MB, over the limit of {MAX_TABLE_BYTES // 10**6} MB. "
            "Reduce the table to one row for each scan."
        )
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in sorted(_DELIMITERS, key=text.count, reverse=True):
            raw_rows = dict(_parse_rows(text, delimiter, path))
            rows = ((line_number, list(map(_unescape_cell, cells))) for line_number, cells in raw_rows.items())
            if header := next((cells for _, cells in rows if is_header(list(map(normalise_column_name, cells)))), None):
                # The search has consumed `rows` up to the header, so title rows are omitted.
                data_rows = {line_number: cells for line_number, cells in rows if cells != header}
                return CsvTable(path, delimiter, header, data_rows, raw_rows)
    except (UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"{path} is not a UTF-8 table ({error}). Save the file as “CSV UTF-8”.") from error
    raise UsageError(f"{path} has no {missing_header_message}")


def stream_columns(
    lines: Iterator[str], columns: Sequence[str], file_name: str, is_selected: Callable[[str], bool] | None = None
) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield the line number and the raw cells of each row, for a table that is too large for `read_table`.

    Args:
        lines: The lines of a CSV file, with any common delimiter, title rows and empty rows.
        columns: Two or more column names, as `normalise_column_name` spells them.
        file_name: For messages.
        is_selected: Receives the cell of the first of `columns`. The rows that it rejects are skipped, which is fast.
    """
    first_lines = list(islice(lines, _MAX_TITLE_LINES))
    header_index, delimiter, header = _find_header(first_lines, columns, file_name)
    column_indices = list(map(list(map(normalise_column_name, header)).index, columns))
    select_cells, key_index = itemgetter(*column_indices), column_indices[0]
    reader = csv.reader(chain(first_lines[header_index + 1 :], lines), delimiter=delimiter, skipinitialspace=True)
    column_count, line_offset = len(header), header_index + 1
    for cells in filter(any, reader):
        if len(cells) == column_count:
            if (is_selected is None or is_selected(cells[key_index])) and cells != header:
                yield line_offset + reader.line_num, select_cells(cells)
        elif "".join(cells).strip():
            line_number = line_offset + reader.line_num
            if len(cells) < len(header) or any(cells[len(header) :]):
                raise UsageError(
                    f"{file_name}, line {line_number} has {len(cells)} cells, but the header has {len(header)}. The "
                    f"file is truncated, or a cell with the delimiter {delimiter!r} lacks its quotes. Copy it again."
                )
            if is_selected is None or is_selected(cells[key_index]):
                yield line_number, select_cells(cells)


def parse_decimal(text: str) -> float | None:
    """Return a finite number with either decimal mark, or None. With both marks, the first groups the digits."""
    if text.replace(".", "", 1).isdecimal():  # The common case needs no regular expression.
        return float(text)
    text = re.sub(r"[\s'\u2019]", "", text.lower().replace("−", "-"))
    if "," in text and "." in text:
        text = text.replace(min(",.", key=text.index), "")
    is_number = re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d{1,2})?", text)
    return float(text.replace(",", ".")) if is_number else None


def normalise_column_name(cell: str) -> str:
    """Return a column heading in snake case: `Volume (cm³)` becomes `volume_cm3`."""
    return re.sub(r"[\W_]+", "_", unicodedata.normalize("NFKC", cell).lower()).strip("_")


def escape_formula(value: str | float | None) -> str | float | None:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    if not isinstance(value, str) or not value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return value
    is_signed_number = value[0] in "+-" and value[1:].replace(".", "", 1).isdigit()
    return value if is_signed_number else f"'{value}"


def _find_header(lines: Iterable[str], columns: Sequence[str], file_name: str) -> tuple[int, str, list[str]]:
    """Return the index, the delimiter and the cells of the first line that names all `columns`."""
    missing_columns = list(columns)
    for line_index, line in enumerate(lines):
        for delimiter in _DELIMITERS:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = set(map(normalise_column_name, cells))
            missing_columns = min(missing_columns, [column for column in columns if column not in names], key=len)
            if not missing_columns:
                return line_index, delimiter, cells
    raise UsageError(
        f"{file_name} has no column {missing_columns[0]}. Use the original file, or save it as “CSV UTF-8” with its "
        "header."
    )


def _unescape_cell(cell: str) -> str:
    return _FORMULA_ESCAPE.sub("", cell.strip())


def _parse_rows(text: str, delimiter: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the first line number and the cells of each row. A quoted cell may span several lines."""
    terminated_text = text.removesuffix("\n") + "\n" + _END_SENTINEL
    reader = csv.reader(io.StringIO(terminated_text), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    for cells in reader:
        if cells == [_END_SENTINEL]:
            return
        if cells and cells[-1].endswith(_END_SENTINEL):
            raise UsageError(f"{path}, line {line_number} has an unterminated quote. Close or delete the quote.")
        yield line_number, cells
        line_number = reader.line_num + 1
