"""Detection of a wrapper or a napkin under a food. Unlike a board, it is crumpled, so it has no level surface."""

import numpy as np

from foodscan.geometry.arrays import FloatArray, subsample_indices
from foodscan.geometry.mesh import Mesh
from foodscan.measurement.inferred_plate import InferredPlate, infer_plate
from foodscan.measurement.layers import CHROMATICITY_OFFSET, MIN_COLOUR_DIFFERENCE

COLOUR_SAMPLE_COUNT = 4000
# The outer and the inner part of the top side, by the fraction of its area that is nearer to the centre.
OUTER_QUANTILE, INNER_QUANTILE = 0.75, 0.2
MIN_WRAPPER_WIDTH_M = 0.1
# A wrapper is visible around its food, which is more than a topping.
MIN_BARE_FRACTION = 0.25
MIN_FOOD_HEIGHT_M = 0.015
MIN_FOOD_TO_BASE_RATIO = 0.25
MIN_CRUMPLED_STD_M = 0.001


def infer_wrapper(food: Mesh, *, is_table_observed: bool) -> InferredPlate | None:
    """Return the upright scan `food` divided into a wrapper and what lies on it, or None if it has no wrapper."""
    if np.ptp(food.bounds, axis=0)[:2].min() < MIN_WRAPPER_WIDTH_M or not _has_distinct_border(food):
        return None
    inferred = infer_plate(food, is_table_observed=is_table_observed)
    if inferred is None:
        return None
    dish_map, food_mask = inferred.dish_map, inferred.labelling.food_mask
    base_heights_m = inferred.labelling.surface.heights_m
    food_heights_m = (dish_map.heights_m - base_heights_m)[food_mask]
    is_wrapper = (
        np.mean(~food_mask[dish_map.observed_mask]) > MIN_BARE_FRACTION
        and food_heights_m.max() > MIN_FOOD_HEIGHT_M
        and food_heights_m.sum() > MIN_FOOD_TO_BASE_RATIO * base_heights_m[dish_map.observed_mask].sum()
    )
    return inferred if is_wrapper else None


def has_crumpled_wrapper(food: Mesh, *, is_table_observed: bool) -> bool:
    """Return whether the upright scan `food` has a wrapper that is too uneven to be removed as a level surface."""
    wrapper = infer_wrapper(food, is_table_observed=is_table_observed)
    if wrapper is None:
        return False
    bare_mask = wrapper.dish_map.inside_mask & ~wrapper.labelling.food_mask
    return bool(wrapper.labelling.surface.deformation_m[bare_mask].std() > MIN_CRUMPLED_STD_M)


def _has_distinct_border(food: Mesh) -> bool:
    """Return whether the outer part of the top side differs in colour from the centre, and is not a warm colour.

    A bread, a crust or a pancake under other food is a warm colour, whereas paper and foil seldom are.
    """
    upward_indices = np.flatnonzero(food.area_vectors[:, 2] > 0.5 * food.areas_m2)
    if not len(upward_indices):
        return False
    face_indices = upward_indices[subsample_indices(len(upward_indices), COLOUR_SAMPLE_COUNT)]
    radii_m = np.hypot(*(food.centroids[face_indices] - food.bounds.mean(axis=0))[:, :2].T)
    inner_m, outer_m = np.quantile(
        radii_m, [INNER_QUANTILE, OUTER_QUANTILE], weights=food.areas_m2[face_indices], method="inverted_cdf"
    )
    colours = food.colours[food.faces[face_indices, 0]]
    outer, inner = (_compute_median_chromaticity(colours[mask]) for mask in (radii_m >= outer_m, radii_m <= inner_m))
    is_warm = outer[0] - outer[2] > MIN_COLOUR_DIFFERENCE
    return bool(np.linalg.norm(outer - inner) > MIN_COLOUR_DIFFERENCE / 2 and not is_warm)


def _compute_median_chromaticity(colours: np.ndarray) -> FloatArray:
    colour = np.median(colours, axis=0) + CHROMATICITY_OFFSET
    return colour / colour.sum()
