"""New food shapes by linear interpolation in an autoencoder's latent space (Point2Volume, equation 1)."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from foodscan.dataset.reader import Item
from foodscan.geometry.arrays import FloatArray
from foodscan.learn.cloud_samples import AutoencoderSamples
from foodscan.learn.items import get_category
from foodscan.learn.models.point2volume import CompletionNetwork
from foodscan.seeding import create_rng
from foodscan.units import CM3_PER_M3

# With a smaller weight for either parent, the result is nearly a copy of the other.
MIN_PARENT_WEIGHT = 0.15


@dataclass(frozen=True)
class Interpolation:
    """The definition of one new item."""

    id: str
    parents: tuple[Item, Item]
    weight: float
    """The weight of the second parent, in [0, 1]."""


def group_parent_candidates(items: Sequence[Item]) -> dict[str, list[Item]]:
    """Return the single-piece items of each category that has at least two."""
    items_by_category = defaultdict(list)
    for item in items:
        if item.record.category and len(item.record.pieces) == 1:
            items_by_category[get_category(item)].append(item)
    return {category: group for category, group in sorted(items_by_category.items()) if len(group) > 1}


def sample_interpolations(
    items_by_category: Mapping[str, Sequence[Item]], count_per_category: int, seed: int
) -> list[Interpolation]:
    """Return random parent pairs and weights. A larger `count_per_category` only appends to the list."""
    interpolations: list[Interpolation] = []
    for index in range(count_per_category):
        for category, items in items_by_category.items():
            rng = create_rng(seed, "blend", category, index)
            first_index, second_index = rng.choice(len(items), 2, replace=False).tolist()
            weight = rng.uniform(MIN_PARENT_WEIGHT, 1 - MIN_PARENT_WEIGHT)
            parents = items[first_index], items[second_index]
            interpolations.append(Interpolation(f"blend_{len(interpolations):05d}", parents, weight))
    return interpolations


@torch.no_grad()
def decode_interpolation(autoencoder: CompletionNetwork, interpolation: Interpolation) -> FloatArray:
    """Return the (M, 3) cloud in metres, centred and resting on z = 0. Its log scale is interpolated."""
    samples = AutoencoderSamples(interpolation.parents, autoencoder.options)
    parents = samples[0], samples[1]
    # The paper's equation moves away from the second shape, but its figure moves towards it. This follows the figure.
    weights = torch.tensor([1 - interpolation.weight, interpolation.weight])
    latent = weights @ autoencoder.encoder(torch.stack([parent["partial"] for parent in parents]))[-1]
    m3_per_unit = (weights @ torch.stack([parent["cm3_per_unit"] for parent in parents]).log()).exp() / CM3_PER_M3
    points = autoencoder.decode([latent[None]])[0].numpy().astype(float) * np.cbrt(float(m3_per_unit))
    centre_xy = (points.min(axis=0) + points.max(axis=0))[:2] / 2
    return points - [*centre_xy, points[:, 2].min()]
