"""scans.csv: the user's metadata and overrides for each scan."""

import difflib
import re
import unicodedata
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from foodscan.dataset.records import Decision, FlatBase, Kind, Split
from foodscan.errors import UsageError
from foodscan.identifiers import normalise_id
from foodscan.io.tables import MISSING_VALUES, CsvTable, normalise_column_name, read_table
from foodscan.settings import format_validation_error
from foodscan.units import Units

_UNIT_PATTERNS = {"width_mm": "mm", "mass_g": "g", "reference_volume_cm3": "cm3|ml"}
_SYNONYMS = {
    "kind": {"plates": "plate", "dishes": "dish", "foods": "food"},
    "split": {"training": "train", "validation": "val", "valid": "val", "testing": "test"},
    "decision": {"accept": "accepted", "exclude": "excluded"},
    "up": {axis: f"+{axis}" for axis in "xyz"},
    "units": {
        "metres": "m",
        "meters": "m",
        "millimetres": "mm",
        "millimeters": "mm",
        "inches": "in",
        "0.1 mm": "0.1mm",
    },
}
_MIN_MISSPELLING_SIMILARITY = 0.8
# Words that labs add to a built-in column's name, as in `group_id` and `food_category`.
_GENERIC_WORDS = {"id", "name", "no", "nr", "number", "type", "label", "food", "meal", "scan", "data", "axis", "file"}
# Other names of built-in columns, without generic words.
_COLUMN_ALIASES = {
    **dict.fromkeys(("mass", "weight", "weight_g", "grams"), "mass_g"),
    **dict.fromkeys(("volume", "volume_cm3", "volume_ml", "reference_volume", "true_volume"), "reference_volume_cm3"),
    **dict.fromkeys(("subset", "partition", "train_test"), "split"),
    **dict.fromkeys(("exclude", "excluded", "accepted"), "decision"),
    "class": "category",
    "width": "width_mm",
}
# The fields that describe a scan without affecting its geometry. A record has fields of the same names.
METADATA_FIELDS = ("category", "group", "decision", "mass_g", "reference_volume_cm3", "columns")


class ManifestRow(BaseModel):
    """One row of scans.csv. None selects the default, or automatic detection."""

    kind: Kind | None = None
    plate: str | None = None
    category: str | None = None
    group: str | None = None
    split: Split | None = None
    units: Units | None = None
    width_mm: float | None = Field(None, gt=0, allow_inf_nan=False)
    up: Literal["+x", "-x", "+y", "-y", "+z", "-z"] | None = None
    flat_base: FlatBase | None = None
    calibration: str | None = None
    mass_g: float | None = Field(None, gt=0, allow_inf_nan=False)
    reference_volume_cm3: float | None = Field(None, gt=0, allow_inf_nan=False)
    decision: Decision | None = None
    columns: dict[str, str] = {}
    """The cells of the user-defined columns."""


_BUILTIN_COLUMNS = ("id", *(name for name in ManifestRow.model_fields if name != "columns"))


def find_manifest(directory: Path) -> Path | None:
    """Return the path of the scans.csv in `directory`, in any letter case."""
    return next((path for path in directory.iterdir() if path.name.lower() == "scans.csv"), None)


def read_manifest_table(path: Path) -> CsvTable:
    """Return the cells of scans.csv, unvalidated. The header is the first row with a column named `id`."""
    return read_table(
        path, lambda column_names: "id" in column_names, "column named id. Add a header, such as: id,plate,category"
    )


def read_manifest(path: Path) -> tuple[dict[str, ManifestRow], list[str]]:
    """Return the validated rows of scans.csv by normalised id, and warnings about misspelt columns and missing ids."""
    table = read_manifest_table(path)
    # User-defined columns keep their spelling.
    column_names = [
        name if (name := normalise_column_name(heading)) in _BUILTIN_COLUMNS else heading for heading in table.header
    ]
    rows: dict[str, ManifestRow] = {}
    skipped_locations = []
    for location, cells in table.iterate_rows(column_names):
        if scan_id := normalise_id(cells.pop("id", "")):
            row = _parse_row(cells, table, location)
            if rows.setdefault(scan_id, row) != row:
                raise UsageError(f"{location} conflicts with an earlier row for id {scan_id}. Delete one of the rows.")
        elif cells.keys() & _BUILTIN_COLUMNS:
            skipped_locations.append(location)
    warnings = _check_column_spelling(column_names, path)
    if skipped_locations:
        warnings.append(
            f"{skipped_locations[0]} has values but no id, and was skipped (such rows: {len(skipped_locations)}). "
            "Enter the scan's id."
        )
    return rows, warnings


def _check_column_spelling(column_names: list[str], path: Path) -> list[str]:
    """Return a warning for each user-defined column whose name resembles a built-in one that the table lacks."""
    missing_names = [name for name in _BUILTIN_COLUMNS if name not in column_names]
    return [
        f"{path}: “{name}” is read as a user-defined column. Did you mean {suggestion}?"
        for name in dict.fromkeys(column_names)
        if name not in _BUILTIN_COLUMNS
        for suggestion in difflib.get_close_matches(
            _simplify_column_name(name), missing_names, 1, _MIN_MISSPELLING_SIMILARITY
        )
    ]


def _simplify_column_name(heading: str) -> str:
    words = normalise_column_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", heading)).split("_")
    name = "_".join(word for word in words if word not in _GENERIC_WORDS)
    return _COLUMN_ALIASES.get(name, name)


def _parse_row(cells: dict[str, str], table: CsvTable, location: str) -> ManifestRow:
    fields: dict[str, Any] = {"columns": {name: cell for name, cell in cells.items() if name not in _BUILTIN_COLUMNS}}
    for name, cell in cells.items():
        if name not in _BUILTIN_COLUMNS or cell.lower() in MISSING_VALUES:
            continue
        if name in _SYNONYMS:
            keyword = unicodedata.normalize("NFKC", cell).lower().replace("−", "-")
            fields[name] = _SYNONYMS[name].get(keyword, keyword)
        elif name in _UNIT_PATTERNS:
            fields[name] = table.parse_number(cell, f"{location}: {name}", _UNIT_PATTERNS[name])
        elif name in ("category", "group"):
            # A no-break space would create a second category or group that looks identical to the first.
            fields[name] = cell.replace("\xa0", " ")
        else:
            fields[name] = cell
    try:
        return ManifestRow(**fields)
    except ValidationError as error:
        raise UsageError(f"{location}: {format_validation_error(error)}.") from error
