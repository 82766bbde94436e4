"""The foods that are available without a USDA table. built_in.csv cites the source of every value."""

import csv
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from foodscan.estimate.nutrition.records import NUTRIENT_NAMES, Density, TableEntry


@dataclass(frozen=True)
class BuiltInFood:
    """A common food, and the USDA Standard Reference entry that its names resolve to."""

    names: tuple[str, ...]
    search_queries: tuple[str, ...]
    """Find the same food in a table that uses other ids, in order of preference."""
    is_loose: bool
    """Whether the food is served in bulk, as it would fill a cup, and not in one piece."""
    entry: TableEntry
    density: Density


@cache
def load_built_in_foods() -> tuple[BuiltInFood, ...]:
    """Return the rows of built_in.csv."""
    with Path(__file__).with_suffix(".csv").open(encoding="utf-8", newline="") as file:
        return tuple(map(_parse_row, csv.DictReader(file)))


def _parse_row(row: dict[str, str]) -> BuiltInFood:
    entry = TableEntry(
        description=row["description"],
        source=f"built-in table, from USDA {row['release']}, NDB {row['ndb']}",
        nutrients_per_100_g={name: float(row[name]) for name in NUTRIENT_NAMES},
        usda_ids=(int(row["ndb"]),),
    )
    return BuiltInFood(
        names=tuple(row["names"].split("|")),
        search_queries=tuple(row["meaning"].split("|")),
        is_loose=row["served"] == "loose",
        entry=entry,
        density=Density(float(row["density_g_cm3"]), row["density_source"]),
    )
