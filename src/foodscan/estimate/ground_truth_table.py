"""Reads a CSV table of true volumes, and detects its id and volume columns from their names."""

import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

from foodscan.dataset.layout import ITEMS_CSV_FILE
from foodscan.errors import UsageError
from foodscan.identifiers import normalise_id
from foodscan.io.tables import MISSING_VALUES, CsvTable, normalise_column_name, read_table

# In order of priority, since a table may have both an id and a food name.
_ID_COLUMN_PATTERNS = (
    "id",
    r"(scan|capture|item|food|meal|dish|sample)_?id",
    r"scan|capture|file|file_?name",
    r"((food|item|meal|dish|sample)_?)?name|sample|item",
    r"food|food_item|food_object_item|meal|dish|object|label",
    "category",
)
_UNIT_PATTERN = "cm_?3|ml|ccm?|millilit(?:re|er)s?"
_TRUTH_PATTERN = "true|truth|ground|gt|real|actual|reference|ref|known|water|displacement|displaced"
_VOLUME_COLUMN_PATTERN = re.compile(
    rf"(?=.*(vol|truth|{_UNIT_PATTERN}))(({_TRUTH_PATTERN}|{_UNIT_PATTERN}|volume|vol|food|measured|total|by|in)_?)+"
)
_UNUSABLE_STATUSES = ("review", "failed", "excluded")
# The largest ratio between two volumes that are both within 5 % of one true volume.
MAX_GROUP_VOLUME_RATIO = 1.05 / 0.95


@dataclass(frozen=True)
class ReferenceFood:
    """One row of the table, or the merged rows of one group."""

    name: str
    volume_cm3: float | None
    note: str = ""
    """Printed if a capture matches this food: for example, why it has no volume."""


def read_reference_foods(path: Path) -> tuple[str, dict[str, ReferenceFood]]:
    """Return a description of the volume column, and the foods by the normalised id of each row and group.

    Args:
        path: A CSV file, or a directory that contains items.csv or truth.csv.
    """
    if path.is_dir():
        path = next((path / name for name in (ITEMS_CSV_FILE, "truth.csv") if (path / name).is_file()), path)
    if not path.is_file():
        raise UsageError(f"{path} is not a table. Pass a dataset, its items.csv, or a CSV file of ids and volumes.")
    table = read_table(
        path, _is_header, "id column together with a volume column in cm³ or ml. Add a header, such as: id,volume_cm3"
    )
    column_names = list(map(normalise_column_name, table.header))
    volume_index = _find_volume_column(column_names, table)
    volume_heading = table.header[volume_index]
    field_names = [name if name in ("group", "status") else "" for name in column_names]
    field_names[_find_id_column(column_names) or 0] = "id"
    field_names[volume_index] = "volume"

    foods: dict[str, ReferenceFood] = {}
    group_names: dict[str, str] = {}
    row_ids_by_group = defaultdict(list)
    for location, cells in table.iterate_rows(field_names):
        if "id" not in cells:
            continue
        food = _parse_food(cells, table, f"{location}: {volume_heading}")
        row_id = normalise_id(food.name)
        if foods.setdefault(row_id, food).volume_cm3 != food.volume_cm3:
            raise UsageError(f"{location} has a second volume for {food.name}. Remove one, or use a group column.")
        if cells.get("group", "").lower() not in MISSING_VALUES:
            group_id = normalise_id(cells["group"])
            group_names.setdefault(group_id, cells["group"])
            row_ids_by_group[group_id].append(row_id)
    if not any(food.volume_cm3 for food in foods.values()):
        raise UsageError(
            f"{path} has no volume in column {volume_heading}. In a dataset, only ok and accepted items are used."
        )

    # As in a dataset, a row without a group forms a group with its own id, which its rescans may refer to.
    ungrouped_ids = foods.keys() - {row_id for row_ids in row_ids_by_group.values() for row_id in row_ids}
    for group_id, row_ids in row_ids_by_group.items():
        member_ids = [group_id, *row_ids] if group_id in ungrouped_ids else row_ids
        foods |= _merge_group(group_names[group_id], member_ids, foods)
    return f"{volume_heading} in {path}", foods


def _is_header(column_names: list[str]) -> bool:
    return _find_id_column(column_names) is not None and any(map(_VOLUME_COLUMN_PATTERN.fullmatch, column_names))


def _find_id_column(column_names: list[str]) -> int | None:
    for pattern in _ID_COLUMN_PATTERNS:
        for index, name in enumerate(column_names):
            if re.fullmatch(pattern, name):
                return index
    return None


def _find_volume_column(column_names: list[str], table: CsvTable) -> int:
    if {"food_volume_cm3", "status"} <= set(column_names):
        return column_names.index("food_volume_cm3")
    indices = [index for index, name in enumerate(column_names) if _VOLUME_COLUMN_PATTERN.fullmatch(name)]
    indices = [index for index in indices if re.search(_TRUTH_PATTERN, column_names[index])] or indices
    if len(indices) > 1:
        headings = " and ".join(table.header[index] for index in indices)
        raise UsageError(f"{table.path} has several volume columns: {headings}. Remove or rename all but one.")
    return indices[0]


def _parse_food(cells: dict[str, str], table: CsvTable, location: str) -> ReferenceFood:
    name, volume_cell, status = cells["id"], cells.get("volume", ""), cells.get("status", "").lower()
    if status in _UNUSABLE_STATUSES:
        return ReferenceFood(name, None, f"Item {name} has status {status}, so its volume is not used as ground truth.")
    is_missing = volume_cell.lower() in MISSING_VALUES
    if is_missing or not (volume_cm3 := table.parse_number(volume_cell, location, _UNIT_PATTERN + r"|cm\^3")):
        return ReferenceFood(name, None, f"The table has no volume for {name}.")
    return ReferenceFood(name, volume_cm3)


def _merge_group(group_name: str, row_ids: list[str], foods: dict[str, ReferenceFood]) -> dict[str, ReferenceFood]:
    """Return the updates to `foods` that merge a group into one food with its mean volume, if its volumes agree."""
    volumes_cm3 = [volume_cm3 for row_id in row_ids if (volume_cm3 := foods[row_id].volume_cm3)]
    if not volumes_cm3:
        return {}
    if max(volumes_cm3) > MAX_GROUP_VOLUME_RATIO * min(volumes_cm3):
        note = (
            f"The volumes of group {group_name} range from {min(volumes_cm3):g} to {max(volumes_cm3):g} cm³ (limit "
            f"{MAX_GROUP_VOLUME_RATIO - 1:.1%} apart), so its rows are compared separately."
        )
        return {row_id: replace(foods[row_id], note=foods[row_id].note or note) for row_id in row_ids}
    group_id = normalise_id(group_name)
    food_ids = row_ids if group_id in foods else [*row_ids, group_id]
    return dict.fromkeys(food_ids, ReferenceFood(group_name, fmean(volumes_cm3)))
