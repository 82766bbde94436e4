"""Bounds on the volume in unobserved regions: holes in either scan, and a plate that is entirely covered."""

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products
from foodscan.geometry.mesh import Mesh
from foodscan.measurement.dish_top_view import HOLE_MARGIN_M, DishTopView
from foodscan.measurement.food_segmentation import RIM_WIDTH_M
from foodscan.measurement.plate_model import PlateModel
from foodscan.segmentation.table import TABLE_CUT_M

# Scans of rims are often incomplete, and food seldom lies only there.
RIM_MARGIN_M = 0.012
# A cone of this slope has the volume of a cylinder that is as tall as its radius.
HIDDEN_FOOD_SLOPE = 3.0
# A scan includes views from at least this elevation.
VIEW_ELEVATION_RAD = np.radians(50)
VIEW_COUNT = 8
# The plate returns no depth where more than this fraction of those views is blocked.
MAX_BLOCKED_FRACTION = 0.5
OCCLUDER_DISTANCES_M = np.arange(0.004, 0.07, 0.004)
LOWEST_SURFACE_QUANTILE = 0.01
# The lowest observed surface of a dish is within this height of the plate's floor, unless the floor was removed.
CUT_TOLERANCE_M = 0.0003
# The scanned shape of a lip depends on the viewpoints, and on the food next to it.
LIP_HEIGHT_ERROR_M = 0.001
# This much uncovered top side locates a plate without its lip.
MIN_UNCOVERED_AREA_M2 = 0.002


def compute_plate_hole_term_m3(food: Mesh, plate: PlateModel) -> float:
    """Return the volume by which the interpolated part of `plate` can differ under the watertight `food`."""
    columns = plate.sdf.find_nearest_nodes(food.centroids)[:2]
    projected_areas_m2 = np.maximum(-food.area_vectors[:, 2], 0)
    if not (plate.interpolated_mask[columns] & (projected_areas_m2 > 0)).any():
        return 0.0
    # Food that is clear of the plate, such as the side of an apple, does not depend on the plate's height.
    top_m = ndimage.grey_dilation(plate.top_m, 3)[columns]
    gaps_m = np.maximum(food.centroids[:, 2] - top_m, 0)
    return float(projected_areas_m2 @ np.maximum(plate.top_errors_m[columns] - gaps_m, 0))


def compute_covered_plate_term_m3(view: DishTopView) -> float:
    """Return the error of the volume if the plate is covered by a layer, so that mainly its lip locates it."""
    cell_area_m2, is_observed = view.plate.sdf.cell_m**2, view.distances_m <= HOLE_MARGIN_M
    uncovered_area_m2 = (is_observed & ~view.is_food & (view.plate.inset_m > RIM_WIDTH_M)).sum() * cell_area_m2
    error_m = LIP_HEIGHT_ERROR_M * max(1 - uncovered_area_m2 / MIN_UNCOVERED_AREA_M2, 0)
    return float(error_m * (view.is_food & view.plate.footprint_mask).sum() * cell_area_m2)


def compute_missing_depth_term_m3(view: DishTopView) -> float:
    """Return the volume of the food that could occupy the columns in which the dish's scan has no surface.

    Transparent, glossy or dark food returns no depth, and neither does a top that is too close to the camera.
    """
    plate, cell_m = view.plate, view.plate.sdf.cell_m
    hole_mask = (view.distances_m > HOLE_MARGIN_M) & (plate.inset_m > RIM_MARGIN_M)
    if not hole_mask.any():
        return 0.0
    is_on_food = ndimage.binary_fill_holes(view.is_food & (view.distances_m <= HOLE_MARGIN_M))
    hole_mask &= is_on_food | ~_find_undetectable_plate(view)
    hole_mask[hole_mask] = ~_find_occluded_columns(view, hole_mask, is_on_food)
    depths_m = np.minimum(view.distances_m - HOLE_MARGIN_M, ndimage.distance_transform_edt(hole_mask) * cell_m)
    heights_m = np.maximum(HIDDEN_FOOD_SLOPE * depths_m[hole_mask], _extend_food_sides_m(view, hole_mask))
    return float(heights_m.sum()) * cell_m**2


def _find_undetectable_plate(view: DishTopView) -> BoolArray:
    """Mark the columns that are missing from the empty plate's scan too, or that were removed with the table."""
    plate = view.plate
    lowest_m = np.quantile(view.surfels.points[:, 2], LOWEST_SURFACE_QUANTILE)
    floor_m = np.quantile(plate.top_m[plate.footprint_mask], LOWEST_SURFACE_QUANTILE)
    is_floor_cut = CUT_TOLERANCE_M < lowest_m - floor_m < TABLE_CUT_M
    return plate.interpolated_mask | (is_floor_cut & (plate.top_m < lowest_m + 2 * CUT_TOLERANCE_M))


def _find_occluded_columns(view: DishTopView, hole_mask: BoolArray, is_on_food: BoolArray) -> BoolArray:
    """Return the (N,) mask of the columns in `hole_mask` that the observed food and the plate hide from most views."""
    plate = view.plate
    observed_m = np.maximum(view.surfels.points[view.surfel_indices, 2], plate.top_m)
    occluders_m = np.where(view.distances_m > HOLE_MARGIN_M, plate.top_m, observed_m)
    # A hole that is enclosed by food is at the height of that food. Any other hole reaches down to the plate.
    origins_m = np.where(is_on_food, observed_m, plate.top_m)[hole_mask]
    ray_heights_m = origins_m + np.tan(VIEW_ELEVATION_RAD) * OCCLUDER_DISTANCES_M[:, None]
    columns = np.array(np.nonzero(hole_mask))[:, None]
    blocked_counts = np.zeros(len(origins_m), int)
    for angle_rad in 2 * np.pi * np.arange(VIEW_COUNT) / VIEW_COUNT:
        offsets_cells = np.outer([np.cos(angle_rad), np.sin(angle_rad)], OCCLUDER_DISTANCES_M / plate.sdf.cell_m)
        heights_m = ndimage.map_coordinates(occluders_m, columns + offsets_cells[..., None], order=0)
        blocked_counts += (heights_m > ray_heights_m).any(axis=0)
    return blocked_counts > MAX_BLOCKED_FRACTION * VIEW_COUNT


def _extend_food_sides_m(view: DishTopView, hole_mask: BoolArray) -> FloatArray:
    """Return the (N,) rise of the tangents at the edge of the holes, up to the observed height of the food."""
    sdf, edge = view.plate.sdf, view.surfels[view.surfel_indices[hole_mask]]
    offsets_m = (np.argwhere(hole_mask) + sdf.start[:2] + 0.5) * sdf.cell_m - edge.points[:, :2]
    rises_m = -compute_dot_products(offsets_m, edge.normals[:, :2]) / np.maximum(edge.normals[:, 2], 1e-3)
    return np.minimum(rises_m, view.thicknesses_m[hole_mask])
