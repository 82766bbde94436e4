"""A colour model of the plate, which separates level food from the plate's floor.

White food on a white plate matches the model, and is separated by geometry alone.
"""

import numpy as np
from scipy.spatial.distance import cdist

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_dot_products,
    normalise_vectors,
    subsample_indices,
)
from foodscan.geometry.surfels import Surfels
from foodscan.segmentation.plate_outline import PlateOutline

RIM_BAND_WIDTH_M = 0.012
RIM_HEIGHT_TOLERANCE_M = 0.005
COLOUR_SAMPLE_COUNT = 48
# A colour is a plate colour if it matches this fraction of the rim's samples, or of the wall's.
MIN_RIM_MATCH_FRACTION = 0.1
MIN_WALL_MATCH_FRACTION = 0.5
MIN_WALL_SLOPE_SINE = 0.2
# Matching tolerances in log colour space. Shading changes brightness far more than chromaticity.
CHROMATICITY_TOLERANCE = 0.1
BRIGHTNESS_TOLERANCE = 0.7
# Added before the logarithm, so that noise in dark pixels does not appear as chromaticity.
BLACK_LEVEL = 20


def match_plate_colour(top_surfels: Surfels, outline: PlateOutline) -> BoolArray:
    """Return the (N,) mask of the `top_surfels` that have the colour of the rim or the wall within `outline`."""
    red, green, blue = np.log(top_surfels.colours.astype(float) + BLACK_LEVEL).T
    features = np.column_stack(
        [(red - green) / CHROMATICITY_TOLERANCE, (blue - green) / CHROMATICITY_TOLERANCE, green / BRIGHTNESS_TOLERANCE]
    )
    heights_m = top_surfels.points[:, 2]
    inset_m = (1 - outline.compute_normalised_radius(top_surfels.points)) * outline.radius_m

    is_at_rim_height = np.abs(heights_m - outline.height_m) < RIM_HEIGHT_TOLERANCE_M
    rim_indices = np.flatnonzero((inset_m < RIM_BAND_WIDTH_M) & is_at_rim_height)
    # In a full bowl, the lowest third of the rim band may be food.
    rim_indices = rim_indices[np.argsort(heights_m[rim_indices])[len(rim_indices) // 3 :]]
    matches_rim = _match_samples(features, rim_indices, MIN_RIM_MATCH_FRACTION)

    # The rim may be painted differently, but the wall has the floor's colour.
    inward_directions = normalise_vectors(outline.centre_m - top_surfels.points[:, :2])
    is_sloped = compute_dot_products(top_surfels.normals[:, :2], inward_directions) > MIN_WALL_SLOPE_SINE
    wall_indices = np.flatnonzero(is_sloped & (inset_m < outline.radius_m / 2) & (heights_m < outline.height_m))
    if len(wall_indices) < COLOUR_SAMPLE_COUNT:
        return matches_rim
    return matches_rim | _match_samples(features, wall_indices, MIN_WALL_MATCH_FRACTION)


def _match_samples(features: FloatArray, reference_indices: IntArray, min_fraction: float) -> BoolArray:
    """Return which `features` are within unit distance of at least `min_fraction` of the reference samples."""
    samples = features[reference_indices[subsample_indices(len(reference_indices), COLOUR_SAMPLE_COUNT)]]
    return (cdist(features, samples) < 1).sum(axis=1) >= min_fraction * len(samples)
