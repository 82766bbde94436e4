"""Separates food from a plate that has no scan, by alternately fitting the plate's shape and colour and relabelling."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import MAD_TO_STD, BoolArray, FloatArray, IntArray
from foodscan.geometry.image_ops import dilate_mask, label_components
from foodscan.measurement.colour_model import bin_colours, fit_colour_log_odds
from foodscan.measurement.dish_map import DishMap
from foodscan.measurement.plate_surface import (
    LEVEL_TOLERANCE_M,
    MIN_CELLS_PER_RING,
    MIN_FLOOR_RING_COUNT,
    RIM_RING_COUNT,
    PlateSurface,
    PlateSurfaceFitter,
)

# Food may cover most of a ring, and its true minimum is noise.
ENVELOPE_QUANTILE = 0.125
# Food without a plate rises by more than this across the rings inside its edge.
MAX_RIM_RISE_M = 0.003
INITIAL_TOLERANCE_M = 0.003
# A wall descends by at least this slope, in a ring that is at least half bare.
MIN_WALL_SLOPE = 0.1
MAX_BARE_RING_SPREAD_M = 0.002
# A perforation lies at the table's height, covers little of the plate, and has a step along most of its edge.
MAX_TABLE_HEIGHT_M = 0.004
MAX_PERFORATION_FRACTION = 0.05
MIN_PERFORATION_DEPTH_M = 0.006
MIN_STEP_FRACTION = 0.7
# A higher level surface that meets the wall at a crease is a liquid, whatever its colour.
MAX_FLOOR_HEIGHT_M = 0.015
MIN_CREASE_SLOPE = 0.35

# One entry for each iteration. A stiff surface cannot follow the food while the labels are still wrong.
STIFFNESS_SCHEDULE = (100, 30, 10, 3, 1, 1, 1)
MIN_NOISE_M = 0.0002
# The height above the plate at which shape alone gives even odds: an offset plus a multiple of the noise.
EVEN_ODDS_OFFSET_M = 0.0005
EVEN_ODDS_STDS = 2.5
# The limits of the log odds of food from shape. Colour outweighs zero height, and great height outweighs colour.
SHAPE_LOG_ODDS_RANGE = (-2.0, 8.0)
SMOOTHING_CELLS = 0.8
# A colour with lower log odds is the plate's.
PLATE_COLOUR_LOG_ODDS = -1.5

# A piece of food is this high over this area, away from the rim. Anything else is a pattern or a fitting error.
MIN_PIECE_HEIGHT_M = 0.002
MIN_PIECE_AREA_M2 = 3e-5
# A component is an error of the fit if these fractions of it are smooth and plate-coloured, and over the wall.
MIN_SMOOTH_FRACTION = 0.85
MIN_ON_WALL_FRACTION = 0.6
# A smaller patch that food encloses may be food in the plate's colour.
MIN_ISLAND_AREA_M2 = 3e-4


@dataclass(frozen=True)
class PlateLabelling:
    """The food and the plate's surface, on the grid of a `DishMap`."""

    food_mask: BoolArray
    perforation_mask: BoolArray
    surface: PlateSurface
    noise_m: float
    """The standard deviation of the bare plate about `surface`."""
    colour_log_odds: FloatArray
    """The log odds of food for each colour bin."""

    def match_plate_colour(self, colours: np.ndarray) -> BoolArray:
        """Return which of the (N, 3) sRGB `colours` are common on the plate and rare in the food."""
        return self.colour_log_odds[bin_colours(colours.astype(float))] < PLATE_COLOUR_LOG_ODDS


def label_dish(dish_map: DishMap, *, is_table_observed: bool, is_base_real: bool) -> PlateLabelling | None:
    """Return the food and the plate beneath it, or None if `dish_map` shows no plate.

    Args:
        dish_map: The dish from above.
        is_table_observed: Whether z = 0 is a measured table, as opposed to the scan's lowest point.
        is_base_real: False for a mesh that another program closed, whose base may lie far below its plate.
    """
    colour_bins = bin_colours(dish_map.colours)
    perforation_mask = _find_perforations(dish_map) & is_table_observed
    dish_map = replace(dish_map, observed_mask=dish_map.observed_mask & ~perforation_mask)
    plate_mask = _find_initial_plate(dish_map, colour_bins, is_base_real)
    if plate_mask is None:
        return None
    fitter, labelling = PlateSurfaceFitter(dish_map, is_table_observed), None
    normal_z = dish_map.normals[..., 2].clip(0.1)
    weights, deformation_m = normal_z**2, np.zeros_like(normal_z)
    for stiffness in STIFFNESS_SCHEDULE:
        surface = fitter.fit_surface(plate_mask, weights, deformation_m, stiffness)
        if surface is None:
            break
        deformation_m = surface.deformation_m
        distances_m = (dish_map.heights_m - surface.heights_m) * compute_slope_cosines(
            surface.heights_m, dish_map.cell_m
        )
        noise_m = max(MIN_NOISE_M, MAD_TO_STD * float(np.median(np.abs(distances_m[plate_mask]))))
        scores = distances_m / (EVEN_ODDS_OFFSET_M + EVEN_ODDS_STDS * noise_m)
        raised_mask = dish_map.observed_mask & (scores > 2) & ~plate_mask
        colour_log_odds = fit_colour_log_odds(colour_bins[plate_mask], colour_bins[raised_mask])
        log_odds = np.clip(2 * (scores - 1), *SHAPE_LOG_ODDS_RANGE) + colour_log_odds[colour_bins]
        log_odds = ndimage.gaussian_filter(log_odds * dish_map.observed_mask, SMOOTHING_CELLS)
        food_mask = _select_pieces(dish_map, dish_map.observed_mask & (log_odds > 0), distances_m, noise_m)
        food_mask = _remove_wall_errors(dish_map, food_mask, surface, colour_bins, plate_mask)
        labelling = PlateLabelling(food_mask, perforation_mask, surface, noise_m, colour_log_odds)
        # A scanner rounds the crease around the food.
        plate_mask = _remove_islands(dish_map, dish_map.inside_mask & ~dilate_mask(food_mask, 1))
        plate_mask &= dish_map.ring_indices >= surface.occluded_ring_count - 1
        weights = normal_z**2 / (1 + (scores / 1.5) ** 2) ** 2
    return labelling


def compute_slope_cosines(heights_m: FloatArray, cell_m: float) -> FloatArray:
    """Return the Z component of the unit normals of a height map."""
    x_slopes, y_slopes = np.gradient(heights_m, cell_m)
    return np.asarray(1 / np.sqrt(1 + x_slopes**2 + y_slopes**2))


def _find_perforations(dish_map: DishMap) -> BoolArray:
    """Return the cells in which the table shows through a hole in the plate, as it does where a glaze reflects.

    Unlike the floor of a thin plate, such a region is small, and a step surrounds it.
    """
    heights_m = dish_map.heights_m
    labels = label_components((heights_m < MAX_TABLE_HEIGHT_M) & (dish_map.radii < 1))
    is_edge = (labels > 0) & dilate_mask(labels == 0, 1)
    is_step = is_edge & (ndimage.maximum_filter(heights_m, 5) > heights_m + MIN_PERFORATION_DEPTH_M)
    cell_counts, edge_counts, step_counts = (
        np.bincount(labels[mask], minlength=labels.max() + 1) for mask in (labels > 0, is_edge, is_step)
    )
    is_small = cell_counts < MAX_PERFORATION_FRACTION * dish_map.inside_mask.sum()
    return dilate_mask((is_small & (step_counts > MIN_STEP_FRACTION * edge_counts))[labels], 1)


def _find_initial_plate(dish_map: DishMap, colour_bins: IntArray, is_base_real: bool) -> BoolArray | None:
    """Return the cells that are near the lower envelope of their ring, and have the colour of the rim or the wall."""
    inside_mask, heights_m, rings = dish_map.inside_mask, dish_map.heights_m, dish_map.ring_indices
    envelope_m = dish_map.compute_ring_quantiles(heights_m, inside_mask, ENVELOPE_QUANTILE)
    medians_m = dish_map.compute_ring_quantiles(heights_m, inside_mask, 0.5)
    envelope_m[dish_map.count_by_ring(inside_mask) < MIN_CELLS_PER_RING] = np.inf
    rim_envelope_m = np.nan_to_num(envelope_m[-RIM_RING_COUNT:], posinf=-1)
    rim_ring = dish_map.ring_count - RIM_RING_COUNT + int(rim_envelope_m.argmax())
    if envelope_m[-RIM_RING_COUNT - 2 : -RIM_RING_COUNT + 1].min() > rim_envelope_m[1:].max() + MAX_RIM_RISE_M:
        return None
    # A plate descends from its rim to its floor.
    is_bare = np.isfinite(envelope_m) & (
        np.nan_to_num(medians_m, posinf=1) - np.nan_to_num(envelope_m, posinf=0) < MAX_BARE_RING_SPREAD_M
    )
    profile_m = np.where(np.isfinite(envelope_m), envelope_m, rim_envelope_m.max())
    profile_m[rim_ring::-1] = np.minimum.accumulate(profile_m[rim_ring::-1])
    slopes = np.append(np.diff(profile_m), 0) / dish_map.ring_width_m
    ring_indices = np.arange(dish_map.ring_count)
    first_wall_ring = int(
        ring_indices[is_bare & (slopes > MIN_WALL_SLOPE) & (np.roll(slopes, 1) > MIN_WALL_SLOPE)].min(initial=rim_ring)
    )
    is_certain = (ring_indices >= rim_ring) | (is_bare & (ring_indices >= first_wall_ring))

    offsets_m = heights_m - np.interp(dish_map.radii * dish_map.ring_count - 0.5, ring_indices, profile_m)
    distances_m = offsets_m * dish_map.normals[..., 2].clip(0.5)
    certain_mask = inside_mask & np.append(is_certain, False)[rings]
    if not certain_mask.any():
        return None
    tolerance_m = max(INITIAL_TOLERANCE_M, 3 * float(np.median(np.abs(distances_m[certain_mask]))))
    low_mask = inside_mask & (np.abs(distances_m) < tolerance_m)
    raised_mask = inside_mask & (distances_m > 2 * tolerance_m)
    log_odds = fit_colour_log_odds(colour_bins[certain_mask & low_mask], colour_bins[raised_mask])[colour_bins]
    plate_mask = low_mask & (certain_mask | (ndimage.gaussian_filter(log_odds, SMOOTHING_CELLS) < 1))

    level_ring_count = int(np.count_nonzero(profile_m[:rim_ring] < profile_m[0] + LEVEL_TOLERANCE_M))
    is_creased = slopes[level_ring_count : level_ring_count + 2].max() > MIN_CREASE_SLOPE
    is_high = profile_m[0] > MAX_FLOOR_HEIGHT_M and (is_base_real or not raised_mask.any())
    if is_high and is_creased and level_ring_count >= MIN_FLOOR_RING_COUNT:
        plate_mask &= rings >= level_ring_count
    return _remove_islands(dish_map, plate_mask)


def _select_pieces(dish_map: DishMap, food_mask: BoolArray, distances_m: FloatArray, noise_m: float) -> BoolArray:
    """Return the components of `food_mask` that rise above the plate away from its rim."""
    labels = label_components(food_mask)
    core_mask = food_mask & (distances_m > max(MIN_PIECE_HEIGHT_M, 4 * noise_m))
    core_mask &= dish_map.ring_indices < dish_map.ring_count - RIM_RING_COUNT
    core_areas_m2 = np.bincount(labels[core_mask], minlength=labels.max() + 1) * dish_map.cell_m**2
    return (core_areas_m2 > MIN_PIECE_AREA_M2)[labels] & food_mask


def _remove_wall_errors(
    dish_map: DishMap, food_mask: BoolArray, surface: PlateSurface, colour_bins: IntArray, plate_mask: BoolArray
) -> BoolArray:
    """Remove the components of `food_mask` in which a wall that is not concentric rises smoothly above `surface`."""
    labels = label_components(food_mask)
    cell_counts = np.maximum(np.bincount(labels.ravel()), 1)

    def compute_fractions(mask: BoolArray) -> FloatArray:
        return np.bincount(labels[mask], minlength=len(cell_counts)) / cell_counts

    has_plate_colour = fit_colour_log_odds(colour_bins[plate_mask])[colour_bins] < PLATE_COLOUR_LOG_ODDS
    slopes = np.hypot(*np.gradient(dish_map.heights_m - surface.heights_m, dish_map.cell_m))
    is_on_wall = surface.heights_m > surface.heights_m[dish_map.inside_mask].min() + LEVEL_TOLERANCE_M
    is_error = compute_fractions(has_plate_colour & (slopes < MIN_CREASE_SLOPE)) > MIN_SMOOTH_FRACTION
    # A liquid in the plate's colour is smooth too, but it covers the floor.
    is_error &= compute_fractions(dish_map.ring_indices < surface.occluded_ring_count) == 0
    return food_mask & ~(is_error & (compute_fractions(is_on_wall) > MIN_ON_WALL_FRACTION))[labels]


def _remove_islands(dish_map: DishMap, plate_mask: BoolArray) -> BoolArray:
    labels = label_components(plate_mask)
    is_large = np.bincount(labels.ravel()) * dish_map.cell_m**2 > MIN_ISLAND_AREA_M2
    return plate_mask & (is_large[labels] | (dish_map.ring_indices >= dish_map.ring_count - RIM_RING_COUNT))
