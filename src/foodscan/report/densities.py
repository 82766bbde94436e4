"""Plausibility checks on density, which detect a wrong mass or volume without a reference volume."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

from foodscan.dataset.records import PLAUSIBLE_DENSITY_G_CM3, Record
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.item import ItemReason
from foodscan.identifiers import normalise_id

MIN_DENSITY_G_CM3, MAX_DENSITY_G_CM3 = PLAUSIBLE_DENSITY_G_CM3
# The median of a smaller category is too unreliable to identify an outlier.
MIN_CATEGORY_SIZE = 4
MAX_RATIO_TO_MEDIAN = 2.0


@dataclass(frozen=True)
class DensityCheck:
    """The density of one weighed item."""

    id: str
    density_g_cm3: float
    diagnostic: Diagnostic | None
    """Why the density is implausible, or None."""


def check_densities(records: Iterable[Record]) -> list[DensityCheck]:
    """Check every item that has a mass and a volume, and is neither excluded nor failed."""
    weighed_items = [
        (record, record.mass_g / record.food_volume_cm3, (record.uncertainty_cm3 or 0) / record.food_volume_cm3)
        for record in records
        if record.mass_g and record.food_volume_cm3 and record.status not in ("excluded", "failed")
    ]
    densities_by_category = defaultdict(list)
    for record, density_g_cm3, _ in weighed_items:
        if record.category and MIN_DENSITY_G_CM3 <= density_g_cm3 <= MAX_DENSITY_G_CM3:
            densities_by_category[normalise_id(record.category)].append(density_g_cm3)
    median_by_category = {
        category: median(densities)
        for category, densities in densities_by_category.items()
        if len(densities) >= MIN_CATEGORY_SIZE
    }

    checks = []
    for record, density_g_cm3, relative_uncertainty in weighed_items:
        median_g_cm3 = median_by_category.get(normalise_id(record.category or ""))
        diagnostic = _diagnose_density(density_g_cm3, relative_uncertainty, median_g_cm3)
        checks.append(DensityCheck(record.id, density_g_cm3, diagnostic))
    return checks


def _diagnose_density(
    density_g_cm3: float, relative_uncertainty: float, median_g_cm3: float | None
) -> Diagnostic | None:
    """Flag a density only if it is implausible for every volume within the item's uncertainty."""

    def is_within(min_g_cm3: float, max_g_cm3: float) -> bool:
        return min_g_cm3 * (1 - relative_uncertainty) <= density_g_cm3 <= max_g_cm3 * (1 + relative_uncertainty)

    if not is_within(MIN_DENSITY_G_CM3, MAX_DENSITY_G_CM3):
        if density_g_cm3 > MAX_DENSITY_G_CM3:
            return Diagnostic(ItemReason.DENSITY_TOO_HIGH, density_g_cm3=density_g_cm3, limit_g_cm3=MAX_DENSITY_G_CM3)
        return Diagnostic(ItemReason.DENSITY_TOO_LOW, density_g_cm3=density_g_cm3, limit_g_cm3=MIN_DENSITY_G_CM3)
    if median_g_cm3 and not is_within(median_g_cm3 / MAX_RATIO_TO_MEDIAN, median_g_cm3 * MAX_RATIO_TO_MEDIAN):
        return Diagnostic(
            ItemReason.DENSITY_OUTLIER,
            density_g_cm3=density_g_cm3,
            median_g_cm3=median_g_cm3,
            max_ratio=MAX_RATIO_TO_MEDIAN,
        )
    return None
