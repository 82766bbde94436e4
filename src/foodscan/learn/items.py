"""Properties of dataset items that training and evaluation share."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from foodscan.dataset.layout import StageName
from foodscan.dataset.reader import Item
from foodscan.learn.options import UNNAMED_CATEGORY

# The key of the overall mean in `mean_volumes_cm3`.
ALL_CATEGORIES = ""


def get_category(item: Item) -> str:
    """Return the case-folded category of `item`, or `unnamed`."""
    return (item.record.category or UNNAMED_CATEGORY).casefold()


def get_piece_categories(item: Item) -> dict[int, str]:
    """Return the category of each piece of food, by mask value. Pieces of a scan inherit the item's category."""
    return {piece.mask_value: (piece.category or get_category(item)).casefold() for piece in item.record.pieces}


def get_content_id(item: Item) -> str:
    """Return a hash that is unchanged when `item` is copied, renamed, measured again or moved to another split."""
    return (item.record.origin.sha256 or item.record.stages[StageName.DENOISE].fingerprint)[:16]


def get_data_fingerprint(item: Item) -> str:
    """Return the fingerprint of the last stage that wrote training data. Segmentation needs no `sample` stage."""
    stages = item.record.stages
    return stages[StageName.SAMPLE if StageName.SAMPLE in stages else StageName.RENDER].fingerprint


def compute_mean_volumes_cm3(items: Sequence[Item]) -> dict[str, float]:
    """Return the predictions of the trivial baseline: the mean volume of each category, and of `ALL_CATEGORIES`."""
    volumes_by_category = defaultdict(list)
    for item in items:
        for category in (ALL_CATEGORIES, get_category(item)):
            volumes_by_category[category].append(item.record.food_volume_cm3 or 0.0)
    return {category: fmean(volumes_cm3) for category, volumes_cm3 in sorted(volumes_by_category.items())}


def select_view_indices(item: Item, max_count: int) -> list[int]:
    """Return the indices of up to `max_count` evenly spaced views of `item`."""
    return sorted({index * len(item.cameras) // max_count for index in range(max_count)})
