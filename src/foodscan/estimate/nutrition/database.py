"""Food lookup by name in a USDA table, the built-in table and a dataset of weighed scans."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from foodscan.dataset.layout import ITEMS_CSV_FILE
from foodscan.dataset.reader import Dataset
from foodscan.dataset.records import PLAUSIBLE_DENSITY_G_CM3
from foodscan.errors import UsageError
from foodscan.estimate.nutrition.built_in import BuiltInFood, load_built_in_foods
from foodscan.estimate.nutrition.density import MeasureKind, derive_density, derive_served_density
from foodscan.estimate.nutrition.name_matching import find_similar_entries, is_staple_name, match_entry, tokenise_name
from foodscan.estimate.nutrition.records import Density, Food, TableEntry
from foodscan.estimate.nutrition.usda import read_usda_table
from foodscan.paths import AnyPath

_CUT_KEYWORD = re.compile(r"\b(?:cut|chopped|cubed|diced|sliced)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Pantry:
    """A database of foods, with their nutrients and densities."""

    table: list[TableEntry]
    """The entries of the user's USDA table, or empty."""
    measured_densities_g_cm3: dict[str, list[float]]
    """The densities of the weighed scans, by category."""

    @classmethod
    def open(cls, nutrients: AnyPath | None = None, weighed: AnyPath | None = None) -> Pantry:
        """Return a database of the built-in foods and the specified sources.

        Args:
            nutrients: A USDA download: its zip archive, its directory or one of its files.
            weighed: A dataset, or its items.csv, whose items have a `category` and a `mass_g`.
        """
        table = [] if nutrients is None else read_usda_table(Path(nutrients))
        return cls(table, {} if weighed is None else _read_measured_densities(Path(weighed)))

    def find(self, name: str) -> Food:
        """Return the food with this name, USDA id or description. A measured density overrides any table's."""
        food = self._find_in_tables(name) or self._find_cut_food(name)
        categories = [
            category
            for category in self.measured_densities_g_cm3
            if tokenise_name(category) == tokenise_name(name) or (food and self._find_in_tables(category) == food)
        ]
        if not categories:
            if food is None:
                raise UsageError(self._format_lookup_error(name))
            return food
        unlisted_entry = TableEntry(categories[0], "no table has this name, so its nutrients are unknown", {})
        densities_g_cm3 = [density for category in categories for density in self.measured_densities_g_cm3[category]]
        return Food(food.entry if food else unlisted_entry, _compute_median_density(categories[0], densities_g_cm3))

    def _find_in_tables(self, name: str) -> Food | None:
        """Try the built-in names, then the user's table, then the built-in ids and descriptions."""
        id_match = re.fullmatch(r"(?:ndb|fdc)? ?(\d{1,10})", name.strip().lower())
        query_tokens = tokenise_name(name)
        built_in_foods = load_built_in_foods()

        def is_exact_match(entry: TableEntry) -> bool:
            return int(id_match[1]) in entry.usda_ids if id_match else tokenise_name(entry.description) == query_tokens

        for built_in in built_in_foods:
            if query_tokens in map(tokenise_name, built_in.names):
                return _merge_with_built_in(built_in, self._find_equivalent_entry(built_in))
        # Two descriptions may have the same tokens in a different order.
        exact_matches = sorted(
            filter(is_exact_match, self.table), key=lambda entry: entry.description.lower() != name.lower()
        )
        # A bare `Buckwheat` in a table is the dry grain, but a food on a plate is cooked.
        if len(query_tokens) == 1 and is_staple_name(name):
            exact_matches = []
        if entry := exact_matches[0] if exact_matches else match_entry(name, self.table):
            for built_in in built_in_foods:
                if _is_same_food(built_in.entry, entry):
                    return _merge_with_built_in(built_in, entry)
            return Food(entry, derive_served_density(entry))
        for built_in in built_in_foods:
            if is_exact_match(built_in.entry) or query_tokens in map(tokenise_name, built_in.search_queries):
                return _merge_with_built_in(built_in, None)
        return None

    def _find_equivalent_entry(self, built_in: BuiltInFood) -> TableEntry | None:
        identical_entries = (entry for entry in self.table if _is_same_food(built_in.entry, entry))
        matched_entries = (match_entry(query, self.table) for query in built_in.search_queries)
        return next(identical_entries, None) or next(filter(None, matched_entries), None)

    def _find_cut_food(self, name: str) -> Food | None:
        """Return a food such as `sliced pear`, with the density of a pile of its pieces, if the table has that."""
        food = self._find_in_tables(_CUT_KEYWORD.sub("", name)) if _CUT_KEYWORD.search(name) else None
        if food is None:
            return None
        density = derive_density(food.entry, (MeasureKind.CUT,))
        return Food(food.entry, density) if density.g_cm3 else None

    def _format_lookup_error(self, name: str) -> str:
        built_in_foods = load_built_in_foods()
        built_in_entries = [TableEntry(alias, "", {}) for built_in in built_in_foods for alias in built_in.names]
        suggestions = [entry.description for entry in find_similar_entries(name, built_in_entries, 3)]
        suggestions += [
            f"{entry.usda_ids[0]:05}  {entry.description}" for entry in find_similar_entries(name, self.table, 6)
        ]
        if is_staple_name(name) and match_entry(f"dry {name}", self.table):
            fix = (
                f"The table has it dry, at about three times the energy of cooked food: specify “dry {name}” for that."
            )
        elif self.table:
            fix = "Specify more of the description, or the USDA number."
        else:
            fix = "Use one of the built-in foods, or specify a USDA table (`nutrients=`)."
        if suggestions:
            choices = "\n  ".join(["The most similar foods are:", *suggestions])
        else:
            choices = f"The built-in foods are: {', '.join(sorted(built_in.names[0] for built_in in built_in_foods))}."
        return f"The food name “{name}” is unknown or ambiguous. {fix} {choices}"


def _is_same_food(built_in_entry: TableEntry, entry: TableEntry) -> bool:
    if built_in_entry.usda_ids[0] in entry.usda_ids:
        return True
    return tokenise_name(built_in_entry.description) == tokenise_name(entry.description)


def _merge_with_built_in(built_in: BuiltInFood, entry: TableEntry | None) -> Food:
    """Return `entry`, if there is one, with a density that suits the way `built_in` is served."""
    if entry is None:
        return Food(built_in.entry, built_in.density)
    # A table's cup of apple is cut, even if its text omits that, so cup measures apply to loose foods only.
    density = derive_density(entry, (MeasureKind.BULK_VOLUME,) if built_in.is_loose else (MeasureKind.CUBIC_INCH,))
    if not density.g_cm3:
        density = Density(built_in.density.g_cm3, f"from the built-in table: {built_in.density.source}")
    return Food(entry, density)


def _read_measured_densities(path: Path) -> dict[str, list[float]]:
    densities_by_category = defaultdict(list)
    for item in Dataset(path.parent if path.name.lower() == ITEMS_CSV_FILE else path).usable():
        record = item.record
        if record.category and record.mass_g and record.food_volume_cm3:
            densities_by_category[record.category].append(record.mass_g / record.food_volume_cm3)
    if not densities_by_category:
        raise UsageError(
            f"{path} has no ok or accepted item with both a category and a mass. "
            "Set `category` and `mass_g` in scans.csv, and run `foodscan process` again."
        )
    return densities_by_category


def _compute_median_density(category: str, densities_g_cm3: list[float]) -> Density:
    """Return the median of the plausible `densities_g_cm3`, or raise `UsageError` if there is none."""
    min_g_cm3, max_g_cm3 = PLAUSIBLE_DENSITY_G_CM3
    inliers = [density for density in densities_g_cm3 if min_g_cm3 < density < max_g_cm3]
    if not inliers:
        raise UsageError(
            f"The weighed scans of {category} have a density of {median(densities_g_cm3):.3g} g/cm³ (expected "
            f"{min_g_cm3} to {max_g_cm3}). Check that `mass_g` is in grams and excludes the plate."
        )
    source = f"1 weighed scan of {category}"
    if len(inliers) > 1:
        source = f"the median of {len(inliers)} weighed scans of {category} ({min(inliers):.2f} to {max(inliers):.2f})"
    if outlier_count := len(densities_g_cm3) - len(inliers):
        source += f", excluding {outlier_count} with an implausible density"
    return Density(median(inliers), source)
