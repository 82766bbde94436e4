"""Compares repeated captures of each food with its true volume, as in table IV of the Point2Volume paper."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from statistics import fmean, stdev

from pydantic import BaseModel

from foodscan.estimate.ground_truth_table import ReferenceFood, read_reference_foods
from foodscan.identifiers import normalise_id

# Matches `apple_1`, `apple-02`, `apple (3)`, `apple4` and `apple take 5` after `_normalise_name`. The suffix includes
# every trailing digit, so meal_01 is not a repeat of meal_0.
_REPEAT_PATTERN = re.compile(r"(?P<stem>.*?)(?: (?:take|trial|rep|repeat|capture) ?| |(?<=[^\W\d]))\d+")
_FILE_SUFFIX_PATTERN = re.compile(r"\.(?:bag|db3|raw|png|jpe?g|obj|ply|stl|glb|gltf|zip)$")


@dataclass(frozen=True)
class Capture:
    """The volumes of one estimate; None where a volume is unavailable."""

    id: str
    volume_cm3: float | None
    uncompleted_volume_cm3: float | None
    """From the observed surface alone."""


class VolumeStatistics(BaseModel):
    """The statistics of one method's estimates of one food."""

    capture_count: int
    mean_cm3: float
    std_cm3: float | None
    """The sample standard deviation; None for a single capture."""
    accuracy_pct: float
    """The paper's metric: 100 minus the absolute percentage error of the mean."""
    error_pct: float
    """The mean absolute percentage error of single captures, in which errors of opposite sign do not cancel."""


class FoodComparison(BaseModel):
    """The statistics of one food, with and without shape completion."""

    food: str
    true_volume_cm3: float
    capture_ids: list[str]
    completed: VolumeStatistics | None
    uncompleted: VolumeStatistics | None


class GroundTruthComparison(BaseModel):
    """Table IV. Each food has equal weight in the overall means."""

    source: str
    """The column and the file that contain the true volumes."""
    rows: list[FoodComparison]
    accuracy_pct: float | None
    error_pct: float | None
    uncompleted_accuracy_pct: float | None
    uncompleted_error_pct: float | None
    unmatched_ids: list[str]
    """The captures that have no true volume."""
    unmeasured_ids: list[str]
    """The captures that have a true volume but no estimate."""
    notes: list[str]


@dataclass(frozen=True)
class GroundTruth:
    """A table of true volumes."""

    source: str
    foods: dict[str, ReferenceFood]
    """By the normalised id of each row and of each group."""

    def find_volume_cm3(self, capture_id: str) -> float | None:
        """Return the true volume of the food in a capture, or None if the table has none."""
        food = self._find_food(capture_id)
        return food.volume_cm3 if food else None

    def compare_captures(self, captures: Sequence[Capture]) -> GroundTruthComparison:
        """Return the statistics of each captured food, in order of first occurrence in `captures`."""
        captures_by_food: dict[ReferenceFood | None, list[Capture]] = defaultdict(list)
        for capture in captures:
            captures_by_food[self._find_food(capture.id)].append(capture)
        rows = [
            FoodComparison(
                food=food.name,
                true_volume_cm3=food.volume_cm3,
                capture_ids=[capture.id for capture in repeats],
                completed=_compute_statistics([capture.volume_cm3 for capture in repeats], food.volume_cm3),
                uncompleted=_compute_statistics(
                    [capture.uncompleted_volume_cm3 for capture in repeats], food.volume_cm3
                ),
            )
            for food, repeats in captures_by_food.items()
            if food and food.volume_cm3
        ]
        completed = [row.completed for row in rows if row.completed]
        uncompleted = [row.uncompleted for row in rows if row.uncompleted]
        matched_ids = {capture_id for row in rows for capture_id in row.capture_ids}
        return GroundTruthComparison(
            source=self.source,
            rows=rows,
            accuracy_pct=_compute_mean([statistics.accuracy_pct for statistics in completed]),
            error_pct=_compute_mean([statistics.error_pct for statistics in completed]),
            uncompleted_accuracy_pct=_compute_mean([statistics.accuracy_pct for statistics in uncompleted]),
            uncompleted_error_pct=_compute_mean([statistics.error_pct for statistics in uncompleted]),
            unmatched_ids=[capture.id for capture in captures if capture.id not in matched_ids],
            unmeasured_ids=[
                capture.id for capture in captures if capture.id in matched_ids and capture.volume_cm3 is None
            ],
            notes=list(dict.fromkeys(food.note for food in captures_by_food if food and food.note)),
        )

    def _find_food(self, capture_id: str) -> ReferenceFood | None:
        """Match by id, then by normalised name, then without a repeat suffix. An ambiguous match is None."""
        if exact_match := self.foods.get(normalise_id(capture_id)):
            return exact_match
        name = _normalise_name(capture_id)
        candidates = self._foods_by_name.get(name, set())
        if not candidates and (match := _REPEAT_PATTERN.fullmatch(name)) and match["stem"] in self._foods_by_name:
            # If the table has meal and meal_1 as different foods, meal_2 is a third food that it lacks.
            candidates = self._foods_by_name[match["stem"]] | self._numbered_foods_by_stem.get(match["stem"], set())
        return next(iter(candidates)) if len(candidates) == 1 else None

    @cached_property
    def _foods_by_name(self) -> dict[str, set[ReferenceFood]]:
        foods_by_name = defaultdict(set)
        for food_id, food in self.foods.items():
            foods_by_name[_normalise_name(food_id)].add(food)
        return dict(foods_by_name)

    @cached_property
    def _numbered_foods_by_stem(self) -> dict[str, set[ReferenceFood]]:
        """The foods whose name ends in a number, by the text before that number."""
        foods_by_stem: dict[str, set[ReferenceFood]] = defaultdict(set)
        for name, foods in self._foods_by_name.items():
            if match := _REPEAT_PATTERN.fullmatch(name):
                foods_by_stem[match["stem"]] |= foods
        return dict(foods_by_stem)


def read_ground_truth(path: Path) -> GroundTruth:
    """Read a dataset, its items.csv, a truth.csv, or any table with a name column and a volume column."""
    return GroundTruth(*read_reference_foods(path))


def _normalise_name(name: str) -> str:
    """Return `name` in a form in which `White bread` in a table equals the file name `white_bread.ply`."""
    return re.sub(r"[\s_()-]+", " ", _FILE_SUFFIX_PATTERN.sub("", normalise_id(name))).strip()


def _compute_statistics(estimates_cm3: list[float | None], true_volume_cm3: float) -> VolumeStatistics | None:
    volumes_cm3 = [volume_cm3 for volume_cm3 in estimates_cm3 if volume_cm3 is not None]
    if not volumes_cm3:
        return None
    return VolumeStatistics(
        capture_count=len(volumes_cm3),
        mean_cm3=fmean(volumes_cm3),
        std_cm3=stdev(volumes_cm3) if len(volumes_cm3) > 1 else None,
        accuracy_pct=100 - 100 * abs(fmean(volumes_cm3) / true_volume_cm3 - 1),
        error_pct=100 * fmean(abs(volume_cm3 / true_volume_cm3 - 1) for volume_cm3 in volumes_cm3),
    )


def _compute_mean(values: list[float]) -> float | None:
    return fmean(values) if values else None
