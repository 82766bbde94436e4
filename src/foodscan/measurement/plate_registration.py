"""Rigid registration of a dish to one plate, and the metrics of the fit."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    compute_dot_products,
    compute_norms,
    find_argmin_by_group,
    normalise_vectors,
)
from foodscan.geometry.registration import MAX_TANGENTIAL_DISTANCE_M, find_correspondences, register_point_to_plane
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.measurement.layers import (
    MIN_COLOUR_DIFFERENCE,
    compute_colour_differences,
    find_colour_outliers,
    has_colour,
)
from foodscan.measurement.plate_model import PlateModel
from foodscan.segmentation.plate_fit import (
    BIN_COUNT,
    SCAN_TOLERANCES,
    PlateFit,
    compute_angular_bins,
    compute_angular_coverage,
)
from foodscan.segmentation.plate_outline import SECTOR_COUNT, Rim, compute_sectors

# Rims whose outlines differ by more than this, on average, belong to different plates.
MAX_RIM_MISMATCH_M = 0.008
MAX_INITIAL_ROTATIONS = 4
RIM_BAND_M = 0.015
COARSE_TUKEY_SCALES_M = (0.010, 0.006, 0.004, 0.003, 0.002)
FINE_TUKEY_SCALES_M = (0.002, 0.0015, 0.001, 0.001)
# Initial thicknesses of a layer that covers the plate.
LAYER_LIFTS_M = (0.001, 0.003, 0.005)
LAYER_TUKEY_SCALES_M = (0.008, 0.003, 0.002, 0.002, 0.0015, 0.0012, 0.001, 0.001, 0.001)
# A scanner blends a layer into the plate over this distance.
LAYER_MARGIN_M = 0.004
MIN_LAYER_LIFT_M = 0.0003
MIN_LAYER_SCORE_RATIO = 1.02
MIN_REFERENCE_AREA_M2 = 3e-4
MAX_UNDERSIDE_NORMAL_Z = -0.3
# The largest colour difference that the lighting of two scans explains.
MAX_COLOUR_CAST = 0.1


@dataclass(frozen=True)
class RegistrationResult(PlateFit):
    """The fit of a scanned dish. Its conflict area is the dish's surface beneath the plate's top side."""

    rms_m: float
    """Over the surfels that are near the plate and have a compatible normal."""
    parallel_coverage: float
    """The fraction of the circumference where the dish is parallel to the plate's wall, but above it."""


@dataclass(frozen=True)
class ColourMatch:
    """How the colours of a registered dish compare with those of the plate."""

    cast: FloatArray
    """(4,) the result of `compute_colour_differences` on the uncovered plate."""
    is_covered: bool = False
    """Whether a layer of another colour covers most of the visible plate, and was excluded from the registration."""
    is_explained: bool = True
    """If False, the matched surface may be such a layer, but too little else is visible to locate the plate."""


def is_rim_similar(dish_rim: Rim, plate_rim: Rim) -> bool:
    """Return whether the two outlines agree, at the best rotation, well enough to try registration."""
    return bool(_compute_rim_mismatches_m(dish_rim, plate_rim).min() < MAX_RIM_MISMATCH_M)


def register_coarse(dish: Surfels, dish_rim: Rim, plate: PlateModel) -> RegistrationResult:
    """Run ICP from several rim-on-rim initial rotations, and return the best result.

    Args:
        dish: About a thousand surfels of the upright dish.
        dish_rim: The dish's rim. Food occludes a plate's floor, but seldom much of its rim.
        plate: The candidate plate.
    """
    rim_frame_points = transform_points(dish_rim.to_rim, dish.points)
    # Food could bias ICP at large Tukey scales, so the first iterations use only surfels near the rim.
    rim_surfels = dish[_find_rim_band(dish_rim, rim_frame_points) & (rim_frame_points[:, 2] < RIM_BAND_M / 2)]
    mismatches_m = _compute_rim_mismatches_m(dish_rim, plate.rim)
    max_mismatch_m = mismatches_m.min() + MAX_RIM_MISMATCH_M / 4
    suppression_window = np.arange(-SECTOR_COUNT // 10, SECTOR_COUNT // 10 + 1)
    results: list[RegistrationResult] = []
    while len(results) < MAX_INITIAL_ROTATIONS and mismatches_m.min() <= max_mismatch_m:
        sector_offset = int(mismatches_m.argmin())
        mismatches_m[(sector_offset + suppression_window) % SECTOR_COUNT] = np.inf
        rotation = make_rotation([0, 0, 2 * np.pi * sector_offset / SECTOR_COUNT])
        transform = np.linalg.inv(plate.rim.to_rim) @ rotation @ dish_rim.to_rim
        transform = register_point_to_plane(rim_surfels, plate.coarse_surface, transform, COARSE_TUKEY_SCALES_M)
        transform = register_point_to_plane(dish, plate.coarse_surface, transform, FINE_TUKEY_SCALES_M[:2])
        results.append(_evaluate_fit(dish, plate, plate.coarse_surface, transform))
    return max(results, key=lambda result: result.score_m2)


def register_fine(dish: Surfels, plate: PlateModel, coarse: RegistrationResult) -> RegistrationResult:
    """Refine the `coarse` result, with several thousand surfels of `dish` against the full-resolution `plate`."""
    transform = register_point_to_plane(dish, plate.observed, coarse.dish_to_plate, FINE_TUKEY_SCALES_M)
    return _evaluate_fit(dish, plate, plate.observed, transform)


def register_by_colour(
    dish: Surfels, plate: PlateModel, fit: RegistrationResult
) -> tuple[RegistrationResult, ColourMatch, BoolArray]:
    """Compare the colours of the surfaces that `fit` matched, and repeat it if it matched a layer of food.

    A layer that covers most of the plate is parallel to it, so only the surfels with the plate's colour locate it.

    Returns:
        The final fit, the comparison, and the (N,) mask of the surfels of `dish` that the fit is based on.
    """
    registered = dish.apply_transform(fit.dish_to_plate)
    offsets = plate.coarse_surface.compute_offsets(registered.points, LAYER_TUKEY_SCALES_M[0])
    differences = compute_colour_differences(dish.colours, plate.coarse_surface.colours[offsets.nearest_indices])
    is_matched = np.abs(offsets.normal_distance_m) < SCAN_TOLERANCES.inlier_distance_m
    is_matched_top = is_matched & (registered.normals[:, 2] > 0)
    colour_cast = np.median(differences[is_matched_top], axis=0) if is_matched_top.any() else np.zeros(4)
    cast_size, distances = float(np.linalg.norm(colour_cast)), compute_norms(differences)
    if cast_size < MIN_COLOUR_DIFFERENCE / 2 or not (plate.has_colour and has_colour(dish)):
        return fit, ColourMatch(colour_cast), np.ones(len(dish), bool)

    is_plate_coloured = np.isfinite(offsets.normal_distance_m) & (distances < cast_size / 2)
    layer = dish[~is_plate_coloured & (registered.normals[:, 2] > 0)]
    is_plate_coloured &= ~layer.has_neighbour_within(dish.points, LAYER_MARGIN_M)
    reference = dish[is_plate_coloured]
    if reference.area_m2 > MIN_REFERENCE_AREA_M2:
        lifts = (make_translation([0, 0, lift_m]) @ fit.dish_to_plate for lift_m in LAYER_LIFTS_M)
        transforms = (register_point_to_plane(reference, plate.observed, lift, LAYER_TUKEY_SCALES_M) for lift in lifts)
        fits = (_evaluate_fit(reference, plate, plate.observed, transform) for transform in transforms)
        layer_fit = max(fits, key=lambda result: result.score_m2)
        layer_points = transform_points(layer_fit.dish_to_plate, dish.points[is_matched_top])
        lift_m = np.median(layer_points[:, 2] - registered.points[is_matched_top, 2])
        previous_score_m2 = _evaluate_fit(reference, plate, plate.observed, fit.dish_to_plate).score_m2
        if lift_m > MIN_LAYER_LIFT_M and layer_fit.score_m2 > MIN_LAYER_SCORE_RATIO * previous_score_m2:
            reference_cast = np.median(differences[is_plate_coloured], axis=0)
            return layer_fit, ColourMatch(reference_cast, is_covered=True), is_plate_coloured

    # Food does not reach the underside. If that has the same cast and is in position, the lighting or glaze differs.
    is_underside = is_matched & (registered.normals[:, 2] < MAX_UNDERSIDE_NORMAL_Z)
    is_confirmed = dish[is_underside & ~find_colour_outliers(differences, colour_cast)].area_m2 > MIN_REFERENCE_AREA_M2
    is_explained = is_confirmed or cast_size < MAX_COLOUR_CAST
    return fit, ColourMatch(colour_cast, is_explained=is_explained), np.ones(len(dish), bool)


def compute_outline_distance_m(dish: Surfels, plate: PlateModel) -> float:
    """Return the median distance between the outer edges of a registered `dish` and of `plate`."""
    local = dish.apply_transform(plate.rim.to_rim)
    is_outward = compute_dot_products(local.normals[:, :2], normalise_vectors(local.points[:, :2])) > 0.6
    is_edge = is_outward & _find_rim_band(plate.rim, local.points) & (np.abs(local.points[:, 2]) < RIM_BAND_M / 2)
    residuals_m = find_correspondences(dish[is_edge], plate.observed, MAX_RIM_MISMATCH_M).residuals_m
    return float(np.median(np.abs(residuals_m))) if len(residuals_m) > SECTOR_COUNT // 2 else 0.0


def compute_rim_drop_m(dish: Surfels, plate: PlateModel) -> float:
    """Return the median height of the rim of `plate` above the rim of a registered `dish`."""
    points = transform_points(plate.rim.to_rim, dish.points)
    points = points[_find_rim_band(plate.rim, points)]
    crest_indices = find_argmin_by_group(compute_angular_bins(points), -points[:, 2], BIN_COUNT)
    return float(-np.median(points[crest_indices[crest_indices >= 0], 2])) if len(points) else np.inf


def _compute_rim_mismatches_m(dish_rim: Rim, plate_rim: Rim) -> FloatArray:
    """Return the (SECTOR_COUNT,) mean differences between two outlines, one for each rotation of the dish."""
    sector_indices = np.arange(SECTOR_COUNT)
    rotated_radii_m = plate_rim.radii_m[(sector_indices + sector_indices[:, None]) % SECTOR_COUNT]
    differences_m = np.minimum(np.abs(rotated_radii_m - dish_rim.radii_m), 2 * MAX_RIM_MISMATCH_M)
    return (np.nansum(differences_m, axis=1) + MAX_RIM_MISMATCH_M) / (np.isfinite(differences_m).sum(axis=1) + 1)


def _find_rim_band(rim: Rim, rim_frame_points: FloatArray) -> BoolArray:
    """Mark the points that lie outside the outline, or less than `RIM_BAND_M` inside it."""
    sector_indices, radii_m = compute_sectors(rim_frame_points)
    observed_sectors = np.flatnonzero(np.isfinite(rim.radii_m))
    if not len(observed_sectors):
        return radii_m > 0
    outline_m = np.interp(sector_indices, observed_sectors, rim.radii_m[observed_sectors], period=SECTOR_COUNT)
    return radii_m > outline_m - RIM_BAND_M


def _evaluate_fit(dish: Surfels, plate: PlateModel, target: Surfels, dish_to_plate: FloatArray) -> RegistrationResult:
    registered = dish.apply_transform(dish_to_plate)
    matches = find_correspondences(registered, target, SCAN_TOLERANCES.max_parallel_distance_m)
    residuals_m, areas_m2 = matches.residuals_m, matches.areas_m2
    is_inlier = SCAN_TOLERANCES.find_inliers(matches)
    is_near = np.abs(residuals_m) < 2 * SCAN_TOLERANCES.inlier_distance_m
    rms_m = np.sqrt(np.average(residuals_m[is_near] ** 2, weights=areas_m2[is_near])) if is_near.any() else np.inf
    rim_frame_points = transform_points(plate.rim.to_rim, matches.points)
    is_at_rim = _find_rim_band(plate.rim, rim_frame_points)

    # Soup is horizontal and a heap slopes outwards. A surface parallel to the wall, above it, is another plate.
    normal_z = registered.normals[matches.source_indices, 2]
    is_wall = (normal_z > 0.3) & (normal_z < SCAN_TOLERANCES.min_parallel_cosine)
    is_parallel = is_wall & SCAN_TOLERANCES.find_parallel_offsets(matches, registered)
    is_parallel &= areas_m2[is_parallel].sum() > areas_m2[is_inlier].sum() / 10

    is_outlier = np.ones(len(registered), bool)
    is_outlier[matches.source_indices[is_inlier]] = False
    return RegistrationResult(
        dish_to_plate,
        inlier_area_m2=SCAN_TOLERANCES.compute_inlier_area_m2(matches),
        conflict_area_m2=_compute_below_surface_area_m2(registered[is_outlier], plate, target),
        rim_coverage=compute_angular_coverage(rim_frame_points[is_inlier & is_at_rim]),
        rms_m=float(rms_m),
        parallel_coverage=compute_angular_coverage(rim_frame_points[is_parallel]),
    )


def _compute_below_surface_area_m2(dish: Surfels, plate: PlateModel, target: Surfels) -> float:
    """Return the upward-facing area of `dish` that lies inside `plate` or beneath it, excluding the table."""
    nodes = plate.sdf.find_nearest_nodes(dish.points)
    candidates = dish[(plate.beneath_mask[nodes] | (plate.sdf.values[nodes] < 0)) & (dish.normals[:, 2] > 0.3)]
    offsets = target.compute_offsets(candidates.points)
    normal_m, tangential_m = offsets.normal_distance_m, offsets.tangential_distance_m
    inlier_distance_m = SCAN_TOLERANCES.inlier_distance_m
    is_below_top = (tangential_m < MAX_TANGENTIAL_DISTANCE_M) & (normal_m < -inlier_distance_m)
    # A surfel on the plate's underside is a fold in the dish's scan of that same underside.
    is_below_underside = (candidates.points[:, 2] > 0) & (np.hypot(normal_m, tangential_m) > 2 * inlier_distance_m)
    is_nearest_top = target.normals[offsets.nearest_indices, 2] > 0
    return float(candidates.areas_m2[np.where(is_nearest_top, is_below_top, is_below_underside)].sum())
