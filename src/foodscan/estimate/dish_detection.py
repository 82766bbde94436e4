"""Detects the dish in an observation: the object on the table, its support surface and its food mask."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from foodscan.errors import GeometryError
from foodscan.estimate.food_mask import segment_food
from foodscan.estimate.frame_observation import NO_MEAL_DIAGNOSTIC
from foodscan.estimate.observation import MIN_NOISE_M, DepthObservation
from foodscan.estimate.plate_colour import match_plate_colour
from foodscan.estimate.plate_inference import infer_plate
from foodscan.estimate.plate_recognition import ReferencePlate, recognise_plate
from foodscan.estimate.support_surface import SupportSurface
from foodscan.geometry.arrays import UP, BoolArray, subsample_indices
from foodscan.geometry.image_ops import dilate_mask, fill_holes, get_border_pixels, label_components
from foodscan.geometry.planes import Plane, refine_plane
from foodscan.segmentation.meal_region import MAX_NEIGHBOUR_DISTANCE_M, compute_min_height_m
from foodscan.segmentation.plate_outline import fit_outline

MIN_OBJECT_AREA_M2 = 1e-4
PLATE_SURFEL_COUNT = 5000
# The width of the band of invalid depth inside a silhouette.
SILHOUETTE_BAND_PX = 2
# An object counts as adjacent only beyond this distance from the rim.
MIN_ADJACENT_DISTANCE_M = 0.015
MIN_PLATE_TOP_NORMAL_Z = 0.15

# A platform is a horizontal surface between table and plate: a board, a kitchen scale or a turntable.
MAX_PLATFORM_COUNT = 3
PLATFORM_SURFEL_COUNT = 4000
PLATFORM_HYPOTHESIS_COUNT = 100
PLATFORM_REFIT_COUNT = 3
PLATFORM_TOLERANCE_M = 0.003
MIN_PLATFORM_NORMAL_Z = 0.97
MIN_PLATFORM_SURFEL_FRACTION = 0.04
# If the detected plate encloses more of the platform than this, the platform is a pizza's cheese and the rim its crust.
MAX_ENCLOSED_PLATFORM_FRACTION = 0.5


@dataclass(frozen=True)
class DetectedDish:
    """The segmentation of an observation. Masks are (height, width)."""

    observation: DepthObservation
    """In coordinates where z = 0 is the table or platform under the plate."""
    support: SupportSurface
    food_mask: BoolArray
    dish_mask: BoolArray
    """The large, central object on the table: plate and food together."""
    adjacent_mask: BoolArray
    """Objects near the plate, which are excluded from the volume."""


def detect_dish(observation: DepthObservation, plates: Sequence[ReferencePlate] | None = ()) -> DetectedDish:
    """Find the plate, on the table or on a platform, and segment the food above it.

    Args:
        observation: The meal, in table coordinates.
        plates: The reference plates. If none matches, the plate's shape is inferred. None means that the food has no
            plate. Without a plate, the support is the table.
    """
    dish_mask, other_objects_mask = _segment_objects(observation)
    if plates is not None:
        if dish := _detect_dish_on_plate(observation, dish_mask, other_objects_mask, plates):
            return dish
        if dish := _detect_dish_on_platform(observation, dish_mask, plates):
            return dish
    # An object that touches the image border is a wall, or belongs to another meal.
    labels = label_components(other_objects_mask)
    adjacent_mask = np.isin(labels, get_border_pixels(labels)) & other_objects_mask
    table = SupportSurface()
    food_mask = segment_food(observation, table, dish_mask | (other_objects_mask & ~adjacent_mask))
    return DetectedDish(observation, table, food_mask, dish_mask, adjacent_mask)


def fit_plate(
    observation: DepthObservation, object_mask: BoolArray, plates: Sequence[ReferencePlate] = ()
) -> SupportSurface | None:
    """Return the recognised or inferred plate in the pixels of `object_mask`, or None if the object has no plate."""
    outline_mask = object_mask & dilate_mask(object_mask & observation.valid_mask, SILHOUETTE_BAND_PX)
    outline = fit_outline(observation.points[outline_mask], observation.noise_m)
    if outline is None:
        return None
    # A thin plate's floor is as low as the table, so it is a hole in the mask that the rim encloses.
    surfels = observation.sample_surfels(fill_holes(object_mask), PLATE_SURFEL_COUNT)
    is_inside = outline.compute_normalised_radius(surfels.points) < 1
    top_surfels = surfels[(surfels.normals[:, 2] > MIN_PLATE_TOP_NORMAL_Z) & is_inside]
    has_plate_colour = match_plate_colour(top_surfels, outline)
    recognised_plate = recognise_plate(
        top_surfels, has_plate_colour & (observation.colour is not None), outline, plates, observation
    )
    return recognised_plate or infer_plate(top_surfels, has_plate_colour, outline, observation)


def _segment_objects(observation: DepthObservation) -> tuple[BoolArray, BoolArray]:
    """Return the mask of the large, central object on the table, and the mask of all other objects."""
    x, y, z = np.moveaxis(observation.points, 2, 0)
    labels = label_components(z > compute_min_height_m(observation.noise_m))
    valid_counts = np.bincount(labels[observation.valid_mask & (labels > 0)], minlength=labels.max() + 1)
    areas_m2 = valid_counts * observation.pixel_size_m**2
    coordinate_sums_m = np.array([np.bincount(labels.ravel(), coordinates.ravel()) for coordinates in (x, y)])
    centroids_m = coordinate_sums_m / np.bincount(labels.ravel()).clip(1)
    centrality = np.exp(-(centroids_m**2).sum(axis=0) / MAX_NEIGHBOUR_DISTANCE_M**2)
    dish_label = (areas_m2 * centrality).argmax()
    if areas_m2[dish_label] < MIN_OBJECT_AREA_M2:
        raise GeometryError(NO_MEAL_DIAGNOSTIC)
    return labels == dish_label, (areas_m2 > MIN_OBJECT_AREA_M2)[labels] & (labels != dish_label)


def _detect_dish_on_plate(
    observation: DepthObservation, dish_mask: BoolArray, other_objects_mask: BoolArray, plates: Sequence[ReferencePlate]
) -> DetectedDish | None:
    support = fit_plate(observation, dish_mask, plates)
    if support is None:
        return None
    dish_mask = fill_holes(dish_mask)
    inset_m = support.compute_clearance(observation.points).inset_m
    food_mask = segment_food(observation, support, dish_mask | (inset_m > 0))
    is_outside_plate = inset_m < -MIN_ADJACENT_DISTANCE_M
    adjacent_mask = (dish_mask | other_objects_mask) & ~food_mask & is_outside_plate & observation.valid_mask
    return DetectedDish(observation, support, food_mask, dish_mask, adjacent_mask)


def _detect_dish_on_platform(
    observation: DepthObservation, dish_mask: BoolArray, plates: Sequence[ReferencePlate]
) -> DetectedDish | None:
    for aligned in _align_to_platforms(observation, dish_mask):
        with suppress(GeometryError):  # No object stands on this platform.
            dish = _detect_dish_on_plate(aligned, *_segment_objects(aligned), plates)
            platform_mask = np.abs(aligned.points[..., 2]) < PLATFORM_TOLERANCE_M
            if dish and dish.dish_mask[platform_mask].mean() < MAX_ENCLOSED_PLATFORM_FRACTION:
                return dish
    return None


def _align_to_platforms(observation: DepthObservation, dish_mask: BoolArray) -> Iterator[DepthObservation]:
    """Yield `observation` aligned to each large horizontal surface within `dish_mask`, lowest first."""
    surfels = observation.sample_surfels(dish_mask, PLATFORM_SURFEL_COUNT)
    horizontal_points = surfels.points[surfels.normals[:, 2] > MIN_PLATFORM_NORMAL_Z]
    # Sequential RANSAC on the heights, with evenly spaced hypotheses.
    remaining_heights_m = horizontal_points[:, 2]
    platform_heights_m: list[float] = []
    while len(platform_heights_m) < MAX_PLATFORM_COUNT and len(remaining_heights_m):
        hypotheses_m = remaining_heights_m[subsample_indices(len(remaining_heights_m), PLATFORM_HYPOTHESIS_COUNT), None]
        inlier_masks = np.abs(remaining_heights_m - hypotheses_m) < PLATFORM_TOLERANCE_M
        is_inlier = inlier_masks[inlier_masks.sum(axis=1).argmax()]
        if is_inlier.sum() < MIN_PLATFORM_SURFEL_FRACTION * len(surfels):
            break
        platform_heights_m.append(np.median(remaining_heights_m[is_inlier]))
        is_remaining = np.abs(remaining_heights_m - platform_heights_m[-1]) > 2 * PLATFORM_TOLERANCE_M
        remaining_heights_m = remaining_heights_m[is_remaining]

    for height_m in sorted(platform_heights_m):
        # A platform may be tilted relative to the table, or appear so, so its plane is refitted from that height.
        platform = refine_plane(
            Plane(height_m * UP, UP, PLATFORM_TOLERANCE_M),
            horizontal_points,
            iteration_count=PLATFORM_REFIT_COUNT,
            min_tolerance_m=3 * MIN_NOISE_M,
            max_tolerance_m=PLATFORM_TOLERANCE_M,
        )
        noise_m = max(platform.noise_m, MIN_NOISE_M)
        yield replace(observation.align_to_plane(platform.origin, platform.normal), noise_m=noise_m)
