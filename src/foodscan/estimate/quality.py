"""The checks that decide whether an estimate has status `ok` or `review`, and their thresholds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.estimate.dish_detection import MIN_OBJECT_AREA_M2, DetectedDish, fit_plate
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.estimate.results import Interval
from foodscan.geometry.image_ops import compute_inset_px, dilate_mask, fill_holes, get_border_pixels, label_components
from foodscan.segmentation.tableware import MIN_HANDLE_HEIGHT_M, has_handle, has_pot_rim
from foodscan.units import MM_PER_M

CM2_PER_M2 = 1e4
# In an oblique view, pixels are further apart on the table than `pixel_size_m`.
POT_RIM_CELL_PX = 1.5


@dataclass(frozen=True)
class ReviewThresholds:
    """The limits within which an estimate is `ok`. They are not user options."""

    max_relative_half_width: float = 0.2
    """Half the width of the 90 % interval, as a fraction of the volume."""
    min_elevation_deg: float = 30
    max_pixel_size_m: float = 0.002
    min_valid_depth_fraction: float = 0.5
    """Of the food's pixels."""
    max_depth_hole_width_m: float = 0.022
    """A stereo camera's occlusion shadows are narrower."""
    max_adjacent_area_m2: float = 0.006
    """A larger object next to the meal could be another plate."""
    max_floor_height_m: float = 0.0105
    """Of an inferred plate, above the table."""
    min_second_dish_area_m2: float = 0.002
    """Smaller food components are not tested for a plate's shape."""
    min_second_dish_solidity: float = 0.98
    """The fraction of its outline that a dish fills. A donut also has a rim, but the plate is visible through it."""


DEFAULT_THRESHOLDS = ReviewThresholds()


def check_dish(
    dish: DetectedDish, plates: Sequence[ReferencePlate] | None, thresholds: ReviewThresholds = DEFAULT_THRESHOLDS
) -> list[Diagnostic]:
    """Return the diagnostics of the view, the plate and the food.

    Args:
        dish: The segmented observation.
        plates: The reference plates that were tested, or None if the food is declared to have no plate.
        thresholds: The limits to apply.
    """
    return [
        *_check_depth_coverage(dish, thresholds),
        *_check_viewpoint(dish, thresholds),
        *_check_adjacent_objects(dish, thresholds),
        *_check_plate(dish, plates, thresholds),
        *_check_tableware(dish, thresholds),
    ]


def check_interval(
    volume_cm3: float, interval_cm3: Interval, thresholds: ReviewThresholds = DEFAULT_THRESHOLDS
) -> Iterator[Diagnostic]:
    """Yield a diagnostic if `interval_cm3` is too wide relative to `volume_cm3`."""
    relative_half_width = (interval_cm3[1] - interval_cm3[0]) / 2 / volume_cm3
    if relative_half_width > thresholds.max_relative_half_width:
        yield Diagnostic(
            EstimateReason.WIDE_INTERVAL,
            relative_half_width=float(relative_half_width),
            max_relative_half_width=thresholds.max_relative_half_width,
        )


def _check_depth_coverage(dish: DetectedDish, thresholds: ReviewThresholds) -> Iterator[Diagnostic]:
    observation = dish.observation
    hole_mask = dish.dish_mask & (observation.raw_depth_m == 0)
    hole_width_m = 2 * observation.pixel_size_m * compute_inset_px(hole_mask).max()
    valid_fraction = observation.valid_mask[dish.food_mask].mean() if dish.food_mask.any() else 1.0
    if hole_width_m > thresholds.max_depth_hole_width_m:
        yield Diagnostic(
            EstimateReason.MISSING_DEPTH,
            width_mm=float(hole_width_m) * MM_PER_M,
            max_width_mm=thresholds.max_depth_hole_width_m * MM_PER_M,
        )
    elif valid_fraction < thresholds.min_valid_depth_fraction:
        yield Diagnostic(
            EstimateReason.LOW_VALID_DEPTH_FRACTION,
            fraction=float(valid_fraction),
            min_fraction=thresholds.min_valid_depth_fraction,
        )


def _check_viewpoint(dish: DetectedDish, thresholds: ReviewThresholds) -> Iterator[Diagnostic]:
    # A recognised plate may be partly outside the image; an inferred plate needs its complete rim.
    if get_border_pixels(dish.food_mask if dish.support.plate_id else dish.dish_mask).any():
        yield Diagnostic(EstimateReason.MEAL_AT_IMAGE_BORDER)
    camera_centre = dish.observation.camera_centre
    elevation_deg = np.degrees(np.arctan2(camera_centre[2], np.hypot(*camera_centre[:2])))
    if elevation_deg < thresholds.min_elevation_deg:
        yield Diagnostic(
            EstimateReason.LOW_CAMERA_ELEVATION,
            elevation_deg=float(elevation_deg),
            min_elevation_deg=thresholds.min_elevation_deg,
        )
    if dish.observation.pixel_size_m > thresholds.max_pixel_size_m:
        yield Diagnostic(
            EstimateReason.COARSE_PIXELS,
            pixel_size_mm=dish.observation.pixel_size_m * MM_PER_M,
            max_pixel_size_mm=thresholds.max_pixel_size_m * MM_PER_M,
        )


def _check_adjacent_objects(dish: DetectedDish, thresholds: ReviewThresholds) -> Iterator[Diagnostic]:
    area_m2 = float(np.count_nonzero(dish.adjacent_mask) * dish.observation.pixel_size_m**2)
    if area_m2 > thresholds.max_adjacent_area_m2:
        yield Diagnostic(
            EstimateReason.LARGE_ADJACENT_OBJECT,
            area_cm2=area_m2 * CM2_PER_M2,
            max_area_cm2=thresholds.max_adjacent_area_m2 * CM2_PER_M2,
        )
    elif area_m2 > MIN_OBJECT_AREA_M2:
        yield Diagnostic(EstimateReason.SMALL_ADJACENT_OBJECT, area_cm2=area_m2 * CM2_PER_M2)


def _check_plate(
    dish: DetectedDish, plates: Sequence[ReferencePlate] | None, thresholds: ReviewThresholds
) -> Iterator[Diagnostic]:
    support = dish.support
    if plates is None or support.plate_id is not None:
        return
    floor_height_m = support.height_range_m[0]
    if not support.has_plate:
        # A heaped bowl has the same shape as a muffin.
        yield Diagnostic(EstimateReason.NO_PLATE_IN_VIEW)
    elif support.is_floor_occluded:
        yield Diagnostic(EstimateReason.DISH_FLOOR_OCCLUDED)
    elif dish.observation.is_table_observed and floor_height_m > thresholds.max_floor_height_m:
        yield Diagnostic(
            EstimateReason.HIGH_PLATE_FLOOR,
            height_mm=floor_height_m * MM_PER_M,
            max_height_mm=thresholds.max_floor_height_m * MM_PER_M,
        )
    elif plates:
        yield Diagnostic(EstimateReason.PLATE_NOT_RECOGNISED, plate_count=len(plates))


def _check_tableware(dish: DetectedDish, thresholds: ReviewThresholds) -> Iterator[Diagnostic]:
    if _has_pot(dish) or (dish.support.has_plate and _has_plate_shaped_food(dish, thresholds)):
        yield Diagnostic(EstimateReason.SECOND_DISH_IN_VIEW)
    clearance_m = dish.support.compute_clearance(dish.observation.points).distance_m
    raised_mask = dish.food_mask & (clearance_m > MIN_HANDLE_HEIGHT_M)
    if has_handle(dish.food_mask, raised_mask, dish.observation.pixel_size_m):
        yield Diagnostic(EstimateReason.CUTLERY_IN_VIEW)


def _has_plate_shaped_food(dish: DetectedDish, thresholds: ReviewThresholds) -> bool:
    labels = label_components(dish.food_mask)
    areas_m2 = np.bincount(labels.ravel())[1:] * dish.observation.pixel_size_m**2
    for label in np.flatnonzero(areas_m2 > thresholds.min_second_dish_area_m2) + 1:
        component_mask = labels == label
        solidity = component_mask[fill_holes(component_mask)].mean()
        if solidity > thresholds.min_second_dish_solidity and fit_plate(dish.observation, component_mask):
            return True
    return False


def _has_pot(dish: DetectedDish) -> bool:
    observation = dish.observation
    # A thin rim consists of depth edges, which `valid_mask` excludes, so the raw depth is used.
    mask = dilate_mask(dish.food_mask, 2) & (observation.raw_depth_m > 0)
    points = observation.camera_centre + observation.rays[mask] * observation.raw_depth_m[mask, None]
    clearance_m = dish.support.compute_clearance(points).distance_m
    return has_pot_rim(points, clearance_m, POT_RIM_CELL_PX * observation.pixel_size_m, observation.noise_m)
