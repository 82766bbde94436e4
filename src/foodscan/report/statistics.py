"""Dataset statistics for the report. Only usable (`ok` and `accepted`) items count, because only they are exported."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev, variance
from typing import Literal, Self

from foodscan.dataset.records import Record
from foodscan.dataset.splits import get_group_key

# The two-sided 95 % quantile of the standard normal distribution.
Z_SCORE_95 = 1.96
MAX_BIN_COUNT = 24


@dataclass(frozen=True)
class AgreementLimits:
    """The Bland–Altman bias and 95 % limits of agreement. The limits are None for a single difference."""

    bias: float
    lower: float | None
    upper: float | None

    @classmethod
    def from_differences(cls, differences: Sequence[float]) -> Self:
        """Compute the bias and the limits from at least one difference."""
        bias = fmean(differences)
        if len(differences) < 2:
            return cls(bias, None, None)
        half_width = Z_SCORE_95 * stdev(differences)
        return cls(bias, bias - half_width, bias + half_width)


@dataclass(frozen=True)
class VolumeDifference:
    """An item's measured volume minus its reference volume."""

    id: str
    mean_cm3: float
    """The mean of the two volumes."""
    cm3: float
    percent: float
    """Relative to the reference volume."""
    is_included: bool
    """Whether the item contributes to the bias and the limits."""


@dataclass(frozen=True)
class Agreement:
    """The agreement between measured and reference volumes. The limits are None if no item is included."""

    differences: list[VolumeDifference]
    scan_count: int
    meal_count: int
    cm3: AgreementLimits | None
    percent: AgreementLimits | None


@dataclass(frozen=True)
class RepeatedScans:
    """The scans of one meal, and the mean and standard deviation of their volumes."""

    group: str
    ids: list[str]
    mean_cm3: float
    std_cm3: float


@dataclass(frozen=True)
class Repeatability:
    """The variation between repeated scans of the same meal."""

    meals: list[RepeatedScans]
    """Sorted by decreasing coefficient of variation."""
    std_cm3: float
    """The pooled within-meal standard deviation."""
    std_percent: float
    """The pooled within-meal coefficient of variation."""
    coefficient_cm3: float
    """The repeatability coefficient: two scans of one meal differ by less than this with 95 % probability."""
    coefficient_percent: float


@dataclass(frozen=True)
class Histogram:
    """The number of volumes in each bin, by split. Bin k starts at k × `bin_cm3`."""

    bin_cm3: float
    bins: list[dict[str, int]]


def compute_agreement(records: Iterable[Record]) -> Agreement | None:
    """Run a Bland–Altman analysis against `reference_volume_cm3`. Return None if no item has both volumes.

    An item under review is listed in `differences`, but excluded from the bias and the limits.
    """
    differences, group_keys = [], set()
    for record in records:
        measured_cm3, reference_cm3 = record.food_volume_cm3, record.reference_volume_cm3
        if measured_cm3 is None or reference_cm3 is None or not (record.usable or record.status == "review"):
            continue
        difference_cm3 = measured_cm3 - reference_cm3
        mean_cm3 = (measured_cm3 + reference_cm3) / 2
        percent = 100 * difference_cm3 / reference_cm3
        differences.append(VolumeDifference(record.id, mean_cm3, difference_cm3, percent, record.usable))
        if record.usable:
            group_keys.add(get_group_key(record))

    included = [difference for difference in differences if difference.is_included]
    if not included:
        return Agreement(differences, 0, 0, None, None) if differences else None
    limits_cm3 = AgreementLimits.from_differences([difference.cm3 for difference in included])
    limits_percent = AgreementLimits.from_differences([difference.percent for difference in included])
    return Agreement(differences, len(included), len(group_keys), limits_cm3, limits_percent)


def compute_repeatability(records: Iterable[Record]) -> Repeatability | None:
    """Pool the within-group variances by their degrees of freedom. Return None if no group has two scans."""
    volumes_by_group: dict[str, list[tuple[Record, float]]] = defaultdict(list)
    for record, volume_cm3 in _select_usable_volumes(records):
        volumes_by_group[get_group_key(record)].append((record, volume_cm3))
    meals = []
    for group_volumes in volumes_by_group.values():
        if len(group_volumes) > 1:
            group_records, volumes_cm3 = zip(*group_volumes, strict=True)
            ids = [record.id for record in group_records]
            group = group_records[0].group or ids[0]
            meals.append(RepeatedScans(group, ids, fmean(volumes_cm3), math.sqrt(variance(volumes_cm3))))
    if not meals:
        return None

    meals.sort(key=lambda meal: -meal.std_cm3 / meal.mean_cm3)
    degrees_of_freedom = [len(meal.ids) - 1 for meal in meals]
    std_cm3 = math.sqrt(fmean([meal.std_cm3**2 for meal in meals], degrees_of_freedom))
    std_percent = 100 * math.sqrt(fmean([(meal.std_cm3 / meal.mean_cm3) ** 2 for meal in meals], degrees_of_freedom))
    # The difference of two independent scans has twice the variance of one.
    coverage_factor = Z_SCORE_95 * math.sqrt(2)
    return Repeatability(meals, std_cm3, std_percent, coverage_factor * std_cm3, coverage_factor * std_percent)


def compute_histogram(records: Iterable[Record]) -> Histogram | None:
    """Bin the volumes, with a bin width of 1, 2 or 5 times a power of ten. Return None if there is no volume."""
    usable_volumes = _select_usable_volumes(records)
    if not usable_volumes:
        return None
    max_volume_cm3 = max(volume_cm3 for _, volume_cm3 in usable_volumes)
    decade = 10.0 ** math.floor(math.log10(max_volume_cm3 / MAX_BIN_COUNT))
    candidate_widths_cm3 = (decade * factor for factor in (1, 2, 5, 10, 20))
    bin_cm3 = next(width_cm3 for width_cm3 in candidate_widths_cm3 if max_volume_cm3 / width_cm3 < MAX_BIN_COUNT)
    bins: list[Counter[str]] = [Counter() for _ in range(int(max_volume_cm3 / bin_cm3) + 1)]
    for record, volume_cm3 in usable_volumes:
        bins[int(volume_cm3 / bin_cm3)][record.split] += 1
    return Histogram(bin_cm3, [dict(split_counts) for split_counts in bins])


def count_splits_by(
    field_name: Literal["category", "plate"], records: Iterable[Record]
) -> list[tuple[str | None, dict[str, int]]]:
    """Count the items in each split for each value of `field_name`, in order of decreasing frequency."""
    counts_by_value: dict[str | None, Counter[str]] = defaultdict(Counter)
    for record in records:
        if record.usable:
            counts_by_value[getattr(record, field_name)][record.split] += 1
    values = sorted(counts_by_value, key=lambda value: -counts_by_value[value].total())
    return [(value, dict(counts_by_value[value])) for value in values]


def _select_usable_volumes(records: Iterable[Record]) -> list[tuple[Record, float]]:
    return [(record, record.food_volume_cm3) for record in records if record.usable and record.food_volume_cm3]
