"""Detection, mask and classification metrics of the `segment` network."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from foodscan.dataset.reader import Item
from foodscan.errors import UsageError
from foodscan.geometry.arrays import BoolArray, UInt8Array
from foodscan.learn.devices import DeviceContext
from foodscan.learn.items import get_piece_categories, select_view_indices
from foodscan.learn.runs import RunMetadata
from foodscan.learn.segmenting import FoodDetection, find_foods

if TYPE_CHECKING:
    from foodscan.learn.models.mask_rcnn import FoodMaskRCNN

# Masks do not overlap, so matches above this threshold are one-to-one.
MATCH_IOU_THRESHOLD = 0.5


@dataclass(frozen=True)
class InstanceScore:
    """The result for one ground-truth instance in one view. A missed instance has IoU 0 and is misclassified."""

    category: str
    iou: float
    is_classified_correctly: bool


@dataclass(frozen=True)
class ViewScore:
    """The results for one view."""

    instances: list[InstanceScore]
    food_iou: float
    """IoU of the union of all detections with the union of all ground-truth instances."""
    false_positive_count: int


def evaluate_segmentation(
    model: FoodMaskRCNN, items: Iterable[Item], view_count: int, metadata: RunMetadata, context: DeviceContext
) -> dict[str, Any]:
    """Return the segmentation metrics over `view_count` views of each item."""
    scores = []
    for item in items:
        view_names = list(item.cameras)
        for index in select_view_indices(item, view_count):
            view = item.view(view_names[index])
            assert view.rgb is not None
            scores.append(score_view(find_foods(model, view.rgb), view.mask, get_piece_categories(item)))
    return summarise_view_scores(scores, model.options.categories)


def score_view(detections: Sequence[FoodDetection], mask: UInt8Array, categories: Mapping[int, str]) -> ViewScore:
    """Match `detections` to the ground-truth instances of one view.

    Args:
        detections: The network's non-overlapping detections.
        mask: (H, W) ground-truth mask values.
        categories: The category of each mask value that is food.
    """
    instances = [
        _score_instance(detections, true_mask, category)
        for mask_value, category in categories.items()
        if (true_mask := mask == mask_value).any()
    ]
    predicted_food = np.any([np.zeros(mask.shape, bool), *(detection.mask for detection in detections)], axis=0)
    false_positive_count = len(detections) - sum(instance.iou > 0 for instance in instances)
    return ViewScore(instances, _compute_iou(predicted_food, np.isin(mask, list(categories))), false_positive_count)


def _score_instance(detections: Sequence[FoodDetection], true_mask: BoolArray, category: str) -> InstanceScore:
    for detection in detections:
        if (iou := _compute_iou(detection.mask, true_mask)) > MATCH_IOU_THRESHOLD:
            return InstanceScore(category, iou, is_classified_correctly=detection.category == category)
    return InstanceScore(category, 0.0, is_classified_correctly=False)


def summarise_view_scores(scores: Sequence[ViewScore], training_categories: Collection[str]) -> dict[str, Any]:
    """Return the mean metrics with instances weighted equally, overall and by category."""
    instances = [instance for score in scores for instance in score.instances]
    if not instances:
        raise UsageError(
            f"No food is visible in any of the {len(scores)} evaluated views. "
            "Increase `views=`, or render with a higher `render.elevation_deg`."
        )
    return {
        "views": len(scores),
        **_average_instance_scores(instances),
        "food_iou": fmean(score.food_iou for score in scores),
        "false_finds": fmean(score.false_positive_count for score in scores),
        "categories": {
            category: _average_instance_scores([instance for instance in instances if instance.category == category])
            | {"seen": category in training_categories}
            for category in sorted({instance.category for instance in instances})
        },
    }


def _average_instance_scores(instances: Sequence[InstanceScore]) -> dict[str, float]:
    return {
        "pieces": len(instances),
        "mask_iou": fmean(instance.iou for instance in instances),
        "recall": 100 * fmean(instance.iou > 0 for instance in instances),
        "naming_accuracy": 100 * fmean(instance.is_classified_correctly for instance in instances),
    }


def _compute_iou(first: BoolArray, second: BoolArray) -> float:
    union_count = np.count_nonzero(first | second)
    return float(np.count_nonzero(first & second) / union_count) if union_count else 1.0
