"""The integration volume: the meal, and a margin of the table or turntable that supports it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from foodscan.fusion.keyframe import Keyframe
from foodscan.fusion.poses import Turntable
from foodscan.geometry.arrays import BoolArray, FloatArray, UInt8Array
from foodscan.geometry.image_ops import dilate_mask, fill_convex_hull
from foodscan.segmentation.meal_region import (
    CELL_M,
    CELLS_PER_SIDE,
    HeightMap,
    compute_cell_centres_m,
    compute_cell_indices,
    compute_enclosing_circle,
    compute_min_height_m,
)

MIN_TURNTABLE_RADIUS_M = 0.06
TOP_MARGIN_M = 0.015
# An object this near the meal is fused with it, since it may be a second plate or a food beside the first.
MAX_NEIGHBOUR_GAP_M = 0.1
MAX_GROUND_SAMPLE_COUNT = 3000


@dataclass(frozen=True, eq=False)
class IntegrationRegion:
    """A vertical prism in the scene frame."""

    footprint: BoolArray
    """Its cross-section, as a mask of `HeightMap` cells."""
    bottom_m: float
    top_m: float
    is_support_ambiguous: bool
    """Whether the surface classified as the turntable's top could be flat food."""

    @property
    def bounds(self) -> FloatArray:
        """(2, 3) minimum and maximum coordinates."""
        rows, columns = np.nonzero(self.footprint)
        lower, upper = compute_cell_centres_m(np.array([[columns.min(), rows.min()], [columns.max(), rows.max()]]))
        return np.array([[*lower - CELL_M / 2, self.bottom_m], [*upper + CELL_M / 2, self.top_m]])

    def is_in_footprint(self, x_m: FloatArray, y_m: FloatArray) -> BoolArray:
        """Return whether each position lies in the footprint. `x_m` and `y_m` broadcast."""
        rows = compute_cell_indices(y_m).clip(0, CELLS_PER_SIDE - 1)
        columns = compute_cell_indices(x_m).clip(0, CELLS_PER_SIDE - 1)
        return self.footprint[rows, columns]


def find_integration_region(
    keyframes: Sequence[Keyframe],
    clouds: Sequence[FloatArray],
    noise_m: float,
    margin_m: float,
    turntable: Turntable | None,
) -> IntegrationRegion | None:
    """Return the volume to integrate, or None if the keyframes have no meal in common.

    Args:
        keyframes: Keyframes distributed over the recording.
        clouds: (3, N) scene points of each keyframe.
        noise_m: Standard deviation of the depth noise.
        margin_m: Width of the support surface to include around the meal.
        turntable: The rotation axis, if any. The region then starts at the turntable's top, and stays within its edge.
    """
    height_map, min_height_m = HeightMap.from_clouds(clouds, noise_m), compute_min_height_m(noise_m)
    meal_mask = height_map.find_meal_mask()
    if not meal_mask.any():
        return None
    support_height_m, is_support_ambiguous = 0.0, False
    support_mask = np.ones((CELLS_PER_SIDE, CELLS_PER_SIDE), bool)
    # If there is a lower surface, or the plane z = 0 rotates, then that plane is already the turntable's top.
    if turntable is not None and np.mean(clouds[0][2] < -2 * min_height_m) < 0.05:
        turntable_top = _find_turntable_top(height_map, meal_mask, min_height_m)
        is_ground_rotating = _is_ground_rotating(keyframes, clouds[0], min_height_m)
        if turntable_top is not None and not is_ground_rotating:
            support_height_m, centre_m = turntable_top
            is_off_centre = bool(np.hypot(*centre_m - turntable.centre_m) > 1.5 * CELL_M)
            is_support_ambiguous = is_ground_rotating is None and is_off_centre
            support_mask = dilate_mask(fill_convex_hull(meal_mask), -2)
    meal_mask = height_map.find_meal_mask(support_height_m + min_height_m, MAX_NEIGHBOUR_GAP_M)
    hull_mask = fill_convex_hull(meal_mask)
    return IntegrationRegion(
        footprint=(dilate_mask(hull_mask, round(margin_m / CELL_M)) & support_mask) | dilate_mask(hull_mask, 2),
        bottom_m=support_height_m - 1.5 * min_height_m,
        top_m=float(height_map.heights_m[meal_mask].max()) + TOP_MARGIN_M,
        is_support_ambiguous=is_support_ambiguous,
    )


def _is_ground_rotating(keyframes: Sequence[Keyframe], first_cloud: FloatArray, min_height_m: float) -> bool | None:
    """Return whether the texture on the plane z = 0 rotates with the meal, or None if the plane is untextured."""
    first, second = keyframes[0], keyframes[min(1, len(keyframes) - 1)]
    ground_points = first_cloud[:, np.abs(first_cloud[2]) < min_height_m / 2]
    ground_points = ground_points[:, :: ground_points.shape[1] // MAX_GROUND_SAMPLE_COUNT + 1]
    if not ground_points.size:
        return None
    reference_colours = first.sample_colours(ground_points)
    # With the first keyframe's pose, the second one matches whatever is static in the image.
    rotating_error, static_error = (
        _compute_photometric_error(reference_colours, keyframe.sample_colours(ground_points))
        for keyframe in (second, replace(second, pose=first.pose))
    )
    is_decisive = max(rotating_error, static_error) > 2 * min(rotating_error, static_error) + 1
    return rotating_error < static_error if is_decisive else None


def _compute_photometric_error(reference_colours: UInt8Array, colours: UInt8Array) -> float:
    """Return the median absolute deviation of the difference of (N, 3) colours, which ignores an exposure offset."""
    differences = colours.mean(axis=1) - reference_colours.mean(axis=1)
    return float(np.median(np.abs(differences - np.median(differences))))


def _find_turntable_top(
    height_map: HeightMap, object_mask: BoolArray, min_height_m: float
) -> tuple[float, FloatArray] | None:
    """Return the height and (2,) centre of the lowest large level surface, if it extends beyond the meal on it."""
    _, radius_m = compute_enclosing_circle(object_mask)
    heights_m = np.sort(height_map.heights_m[object_mask])
    similar_height_counts = np.searchsorted(heights_m, heights_m + min_height_m / 2) - np.arange(len(heights_m))
    level_indices = np.flatnonzero(similar_height_counts > len(heights_m) / 15)
    if radius_m < MIN_TURNTABLE_RADIUS_M or not len(level_indices):
        return None
    level_offsets_m = height_map.heights_m - heights_m[level_indices[0]] - min_height_m / 2
    level_mask = object_mask & (np.abs(level_offsets_m) < min_height_m / 2)
    height_m = float(np.median(height_map.heights_m[level_mask]))
    meal_mask = height_map.find_meal_mask(height_m + min_height_m)
    if not meal_mask.any():
        return None
    # A plate's floor is also a low level surface, but it lies inside the convex hull of the rim.
    uncovered_mask = level_mask & ~fill_convex_hull(meal_mask)
    if uncovered_mask.sum() < len(heights_m) / 25:
        return None
    return height_m, compute_enclosing_circle(uncovered_mask)[0]
