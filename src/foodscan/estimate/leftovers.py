"""The amount eaten: a meal minus its leftovers."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import UsageError
from foodscan.estimate.results import Estimate, FoodEstimate, Interval
from foodscan.geometry.arrays import FloatArray
from foodscan.identifiers import normalise_id
from foodscan.ingest.discovery import ScanEntry


def pair_leftovers(meals: Sequence[ScanEntry], leftovers: Sequence[ScanEntry]) -> list[ScanEntry]:
    """Return `leftovers` in the order of `meals`, with ids `<meal>.after`. Pairs match by id, or else by position."""
    if not leftovers:
        return []
    leftovers_by_id = {normalise_id(entry.id): entry for entry in leftovers}
    has_id_match = [normalise_id(meal.id) in leftovers_by_id for meal in meals]
    if len(leftovers) != len(meals) or any(has_id_match) != all(has_id_match):
        raise UsageError(
            f"The number of meals is {len(meals)}, and the number of `after=` inputs is {len(leftovers)}, of which "
            f"{sum(has_id_match)} have a meal's name. Pass one for each meal, with the same names or in the same order."
        )
    ordered = [leftovers_by_id[normalise_id(meal.id)] for meal in meals] if all(has_id_match) else leftovers
    return [replace(entry, id=f"{meal.id}.after") for meal, entry in zip(meals, ordered, strict=True)]


def accept_empty_plate(leftovers: Estimate) -> Estimate:
    """Return `leftovers`, or a volume of zero with status `ok` if it failed because the plate is empty."""
    if EstimateReason.EMPTY_PLATE not in leftovers.reason_codes:
        return leftovers
    diagnostics = [Diagnostic(EstimateReason.NO_LEFTOVERS)]
    return Estimate.from_diagnostics(leftovers.id, diagnostics, food_volume_cm3=0, interval_cm3=(0, 0))


def compute_eaten(before: Estimate, after: Estimate) -> Estimate:
    """Return `before` minus `after`, in total and by food name. `after` is a result of `accept_empty_plate`."""
    statuses = (before.status, after.status)
    if "failed" in statuses:
        failure = Diagnostic(EstimateReason.EATEN_INPUT_FAILED)
        return Estimate.from_diagnostics(before.id, [failure], method=before.method)
    served_total, leftover_total = (_sum_volumes(meal.foods, by_name=False)[None] for meal in (before, after))
    total = _subtract_volumes(served_total, leftover_total, None)
    if total.interval_cm3[1] == 0:
        failure = Diagnostic(
            EstimateReason.LEFTOVERS_EXCEED_MEAL,
            leftover_cm3=float(leftover_total[0]),
            served_cm3=float(served_total[0]),
        )
        return Estimate.from_diagnostics(before.id, [failure], method=before.method)

    # A name that occurs only in the leftovers is a misclassification, so the foods cannot be paired by name.
    by_name = {food.name for food in after.foods} <= {food.name for food in before.foods}
    served, leftover = (_sum_volumes(meal.foods, by_name=by_name) for meal in (before, after))
    diagnostics = []
    if total.interval_cm3[0] == 0:
        diagnostics.append(Diagnostic(EstimateReason.EATEN_BELOW_UNCERTAINTY, volume_cm3=total.volume_cm3))
    if "review" in statuses:
        diagnostics.append(Diagnostic(EstimateReason.EATEN_INPUT_IN_REVIEW))
    return Estimate.from_diagnostics(
        before.id,
        diagnostics,
        food_volume_cm3=total.volume_cm3,
        interval_cm3=total.interval_cm3,
        foods=[_subtract_volumes(served[name], leftover[name], name) for name in served],
        method=before.method,
    )


def _sum_volumes(foods: list[FoodEstimate], *, by_name: bool) -> dict[str | None, FloatArray]:
    """Return the sums of (volume, lower bound, upper bound) by name, or under the key None. Missing keys are zero."""
    sums_cm3: dict[str | None, FloatArray] = defaultdict(lambda: np.zeros(3))
    for food in foods:
        sums_cm3[food.name if by_name else None] += [food.volume_cm3, *food.interval_cm3]
    return sums_cm3


def _subtract_volumes(served_cm3: FloatArray, leftover_cm3: FloatArray, name: str | None) -> FoodEstimate:
    """Subtract two (volume, lower bound, upper bound) triples. Opposite margins add in quadrature."""
    volume_cm3 = served_cm3[0] - leftover_cm3[0]
    lower_margin_cm3, upper_margin_cm3 = np.hypot(served_cm3[1:] - served_cm3[0], leftover_cm3[:0:-1] - leftover_cm3[0])
    interval_cm3: Interval = (
        round(max(volume_cm3 - lower_margin_cm3, 0), 1),
        round(max(volume_cm3 + upper_margin_cm3, 0), 1),
    )
    return FoodEstimate(name=name, volume_cm3=round(max(volume_cm3, 0), 1), interval_cm3=interval_cm3)
