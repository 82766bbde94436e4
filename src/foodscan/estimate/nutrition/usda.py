"""Reads USDA's tables: the CSV downloads of FoodData Central, and the text files of the Standard Reference (SR)."""

import csv
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from foodscan.errors import UsageError
from foodscan.estimate.nutrition.records import NUTRIENT_NAMES, HouseholdMeasure, TableEntry
from foodscan.ingest.assets import is_system_file
from foodscan.io.tables import MISSING_VALUES, parse_decimal, stream_columns

# The largest file of SR Legacy is 36 MB. Downloads that include branded foods have files of several gigabytes.
MAX_FILE_BYTES = 200 * 10**6
_EXPECTED_DOWNLOAD = (
    "Use the CSV download of SR Legacy, FNDDS or Foundation Foods from fdc.nal.usda.gov, or SR's ABBREV.txt."
)
# Other data types are skipped: the Foundation download also lists each laboratory sample as a food.
_DATA_TYPE_NAMES = {"sr_legacy_food": "SR Legacy", "survey_fndds_food": "FNDDS", "foundation_food": "Foundation"}
_SECONDARY_ID_COLUMNS = {
    "sr_legacy_food": "ndb_number",
    "foundation_food": "ndb_number",
    "survey_fndds_food": "food_code",
}
# The ids for each of NUTRIENT_NAMES, in order of preference. FNDDS uses the three-digit ids, and Foundation often has
# only the later ones.
_NUTRIENT_IDS = ((1008, 208, 2048, 2047), (1003, 203), (1004, 204, 1085), (1005, 205, 1050))
_UNDETERMINED_UNIT_ID = 9999
# Per 100 g. Pure fat has 902 kcal, and a nutrient that is computed by difference can be slightly out of range.
_MAX_AMOUNTS = (950, 105, 105, 105)
_MIN_AMOUNT = -5
# Spreadsheets and pandas add digit grouping or a zero fraction to ids.
_ID = re.compile(r"'?(\d{1,3}(?:[,.'\u2019\s]\d{3})+|\d+)(?:[.,]0{1,2})?")
# Field indices in ABBREV.txt: one for each of NUTRIENT_NAMES, and (text, mass) for each household measure.
_SR_NUTRIENT_FIELDS = (3, 4, 5, 7)
_SR_MEASURE_FIELDS = ((49, 48), (51, 50))
# Ids, units and amounts repeat in many rows.
_CELL_CACHE_SIZE = 1 << 14

TablePath = Path | zipfile.Path


def read_usda_table(path: Path) -> list[TableEntry]:
    """Return the foods in a USDA download. `path` is its zip archive, its directory or one of its files."""
    if not path.exists():
        raise UsageError(f"{path} does not exist. {_EXPECTED_DOWNLOAD}")
    try:
        if path.is_dir():
            return _read_download(path, [*path.glob("*"), *path.glob("*/*")])
        if path.suffix.lower() == ".zip":
            with zipfile.ZipFile(path) as archive:
                return _read_download(path, [zipfile.Path(archive, name) for name in archive.namelist()])
        food_file_name = re.sub(r"^food_\w+\.csv$", "food.csv", path.name.lower())
        food_file_name = re.sub(r"weight\.txt$", "abbrev.txt", food_file_name)
        return _read_download(path, [*path.parent.iterdir()], food_file_name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, csv.Error, IndexError, ValueError) as error:
        raise UsageError(f"{path} is truncated, corrupt or modified ({error}). Download it again.") from error


def _read_download(path: Path, files: list[TablePath], food_file_name: str | None = None) -> list[TableEntry]:
    """Read the only food list among `files`, or the one named `food_file_name`, with its sibling files."""
    food_files = [
        file
        for file in files
        if re.fullmatch(r"food\.csv|.*abbrev\.txt", file.name.lower())
        and food_file_name in (None, file.name.lower())
        and not is_system_file(file.name)
    ]
    if len(food_files) > 1:
        raise UsageError(
            f"{path} contains several tables, such as {food_files[0]} and {food_files[1]}. Specify one of them."
        )
    entries = _read_food_list(food_files[0], files) if food_files else []
    if not entries:
        raise UsageError(f"{path} contains no USDA nutrient table. {_EXPECTED_DOWNLOAD}")
    return entries


def _read_food_list(food_file: TablePath, files: list[TablePath]) -> list[TableEntry]:
    name = food_file.name.lower()
    siblings_by_name = {file.name.lower(): file for file in files if str(file.parent) == str(food_file.parent)}
    if name == "food.csv":
        return _read_food_data_central(siblings_by_name)
    return _read_standard_reference(food_file, siblings_by_name.get(name.replace("abbrev.txt", "weight.txt")))


def _read_standard_reference(abbrev_file: TablePath, weight_file: TablePath | None) -> list[TableEntry]:
    measures_by_food = defaultdict(list)
    for row in _read_sr_rows(weight_file) if weight_file else ():
        ndb_number, unit_count, unit, mass_g = row[0], row[2], row[3], row[4]
        measures_by_food[ndb_number].append(HouseholdMeasure(f"{float(unit_count):g} {unit}", float(mass_g)))
    entries = []
    for row in _read_sr_rows(abbrev_file):
        ndb_number, description = row[:2]
        nutrients = {
            name: amount
            for name, index in zip(NUTRIENT_NAMES, _SR_NUTRIENT_FIELDS, strict=True)
            if (amount := _parse_amount(row[index], f"{abbrev_file.name}, NDB {ndb_number}")) is not None
        }
        # ABBREV.txt repeats a food's first two measures, so WEIGHT.txt is optional.
        measures = measures_by_food[ndb_number] or [
            HouseholdMeasure(row[text_index], float(row[mass_index]))
            for text_index, mass_index in _SR_MEASURE_FIELDS
            if row[mass_index]
        ]
        source = f"{abbrev_file.name}, NDB {ndb_number}"
        entries.append(TableEntry(description, source, nutrients, (int(ndb_number),), tuple(measures)))
    return entries


def _read_food_data_central(files: dict[str, TablePath]) -> list[TableEntry]:
    if "food_nutrient.csv" not in files:
        raise UsageError(f"{files['food.csv']} has no food_nutrient.csv in its directory. Use the complete download.")
    amounts = _read_nutrient_amounts(files["food_nutrient.csv"])
    secondary_ids = {
        _require_id(fdc_id, location): (parsed_id,)
        for data_type, column in _SECONDARY_ID_COLUMNS.items()
        for location, fdc_id, secondary_id in _read_cells(files.get(f"{data_type}.csv"), "fdc_id", column)
        if (parsed_id := _parse_id(secondary_id))
    }
    measures_by_food, entries = _read_household_measures(files), []
    for location, id_cell, data_type, description in _read_cells(
        files["food.csv"], "fdc_id", "data_type", "description"
    ):
        if data_type.lower() not in _DATA_TYPE_NAMES:
            continue
        fdc_id, nutrients = _require_id(id_cell, location), {}
        for name, nutrient_ids in zip(NUTRIENT_NAMES, _NUTRIENT_IDS, strict=True):
            if available_ids := [nutrient_id for nutrient_id in nutrient_ids if (fdc_id, nutrient_id) in amounts]:
                nutrients[name] = amounts[fdc_id, available_ids[0]]
        source = f"FoodData Central {_DATA_TYPE_NAMES[data_type.lower()]}, FDC {fdc_id}"
        usda_ids = (fdc_id, *secondary_ids.get(fdc_id, ()))
        entries.append(TableEntry(description, source, nutrients, usda_ids, tuple(measures_by_food[fdc_id])))
    # Foundation retains the earlier versions of a food under lower ids, so the latest must come first.
    return sorted(entries, key=lambda entry: entry.usda_ids, reverse=True)


def _read_nutrient_amounts(file: TablePath) -> dict[tuple[int, int], float]:
    """Return the amounts per 100 g in food_nutrient.csv, by FDC id and nutrient id. Missing amounts are omitted."""
    max_amounts = {key: limit for keys, limit in zip(_NUTRIENT_IDS, _MAX_AMOUNTS, strict=True) for key in keys}
    amounts, file_name = {}, str(file)

    @cache
    def is_used_or_invalid(id_cell: str) -> bool:
        return _parse_id(id_cell) in (None, *max_amounts)

    with _open_text(file, "utf-8-sig") as stream:
        rows = stream_columns(stream, ("nutrient_id", "fdc_id", "amount"), file_name, is_used_or_invalid)
        for line_number, (id_cell, fdc_id, amount_cell) in rows:
            location = f"{file_name}, line {line_number}"
            if (amount := _parse_amount(amount_cell, location)) is None:
                continue
            nutrient_id = _require_id(id_cell, location)
            if not _MIN_AMOUNT <= amount <= max_amounts[nutrient_id]:
                raise UsageError(
                    f"{location} has the amount {amount_cell} for nutrient {nutrient_id}, which is impossible in "
                    "100 g. A spreadsheet may have dropped the decimal mark. Use the original download."
                )
            amounts[_require_id(fdc_id, location), nutrient_id] = max(0.0, amount)
    return amounts


def _read_household_measures(files: dict[str, TablePath]) -> dict[int, list[HouseholdMeasure]]:
    """Return the measures in food_portion.csv, by FDC id.

    Foundation stores the unit in `measure_unit_id`, SR Legacy in `modifier`, and FNDDS in `portion_description`
    together with the amount.
    """
    unit_names = {_parse_id(key): name for _, key, name in _read_cells(files.get("measure_unit.csv"), "id", "name")}
    unit_names |= {None: "", _UNDETERMINED_UNIT_ID: ""}
    columns = "fdc_id", "amount", "measure_unit_id", "portion_description", "modifier", "gram_weight"
    rows = _read_cells(files.get("food_portion.csv"), *columns)
    measures_by_food = defaultdict(list)
    for location, fdc_id, amount_cell, unit_id, description, modifier, mass_cell in rows:
        if not (mass_g := _parse_amount(mass_cell, location)):
            continue
        # FNDDS stores a portion code in `modifier`.
        parts = unit_names.get(_parse_id(unit_id)), description, modifier if _parse_id(modifier) is None else ""
        text = ", ".join(filter(None, parts))
        if not text[:1].isdigit() and (amount := _parse_amount(amount_cell, location)):
            text = f"{amount:g} {text}"
        measures_by_food[_require_id(fdc_id, location)].append(HouseholdMeasure(text, mass_g))
    return measures_by_food


def _read_cells(file: TablePath | None, *columns: str) -> Iterator[tuple[str, ...]]:
    """Yield the location of each row, and its cells of `columns`, with "" for a missing value. `file` may be None."""
    if file is None:
        return
    file_name = str(file)
    with _open_text(file, "utf-8-sig") as stream:
        for line_number, cells in stream_columns(stream, columns, file_name):
            yield f"{file_name}, line {line_number}", *map(_clean_cell, cells)


@lru_cache(maxsize=_CELL_CACHE_SIZE)
def _clean_cell(cell: str) -> str:
    text = " ".join(cell.split())
    return "" if text.lower() in MISSING_VALUES else text


@lru_cache(maxsize=_CELL_CACHE_SIZE)
def _parse_id(cell: str) -> int | None:
    match = _ID.fullmatch(cell.strip())
    return int("".join(filter(str.isdecimal, match[1]))) if match else None


def _require_id(cell: str, location: str) -> int:
    if (parsed_id := _parse_id(cell)) is None:
        raise UsageError(f"{location} has the id “{cell}”, which is not an integer. Use the original download.")
    return parsed_id


def _parse_amount(cell: str, location: str) -> float | None:
    """Return the number in `cell`, or None if it is a missing value."""
    if (amount := parse_decimal(cell)) is None and _clean_cell(cell):
        raise UsageError(f"{location} has the amount “{cell}”, which is not a number. Use the original download.")
    return amount


def _read_sr_rows(file: TablePath) -> Iterator[list[str]]:
    with _open_text(file, "latin-1") as stream:
        yield from (row for row in csv.reader(stream, delimiter="^", quotechar="~") if len(row) > 1)


def _open_text(file: TablePath, encoding: str) -> io.TextIOWrapper:
    size_bytes = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
    if size_bytes > MAX_FILE_BYTES:
        raise UsageError(
            f"{file} is {size_bytes / 10**6:.0f} MB, which exceeds the limit of {MAX_FILE_BYTES // 10**6} MB. "
            f"Downloads with branded foods are not supported. {_EXPECTED_DOWNLOAD}"
        )
    return io.TextIOWrapper(file.open("rb"), encoding, "replace", newline="")
