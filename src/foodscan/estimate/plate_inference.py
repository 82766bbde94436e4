"""Infers the top side of a plate that has no scan from its uncovered parts.

The model is a radial profile swept along the outline, plus a low-order Fourier warp, fitted by iteratively reweighted
least squares. If food covers the complete floor, the wall is extrapolated down to a typical floor height.
"""

import numpy as np

from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.radial_profile import MIN_FLOOR_RING_COUNT, RadialProfile
from foodscan.estimate.support_surface import PlateHeightMap, SupportSurface
from foodscan.geometry.arrays import BoolArray, FloatArray, compute_norms
from foodscan.geometry.image_ops import sample_bilinear
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_translation
from foodscan.segmentation.plate_outline import PlateOutline

# The prior on the floor's height above the table: the plate's foot plus its thickness.
FLOOR_HEIGHT_M = 0.006
FLOOR_HEIGHT_STD_M = 0.0025
# A scan without a table has z = 0 at the lowest observed point of its outside, which is about as low as its floor.
NO_TABLE_FLOOR_HEIGHT_M = 0.0
NO_TABLE_FLOOR_HEIGHT_STD_M = 0.006
OBSERVED_FLOOR_HEIGHT_STD_M = 0.0002
# The standard deviation of an occluded wall's height, as a fraction of its drop.
WALL_RELATIVE_STD = 0.1
# The range of the ratio of an occluded wall's horizontal run to its drop.
WALL_RUN_RATIO_RANGE = (0.8, 3.5)
# The wall covers at most this fraction of the remaining radius, so that the plate has a floor.
MAX_WALL_RUN_FRACTION = 0.85

WARP_KNOTS = np.linspace(0, 1, 6)
WARP_HARMONICS = np.array([1, 2, 3, 4])
# The warp is smooth, so it is evaluated at this stride and interpolated.
WARP_STRIDE = 5
# Regularisation weights, in units of observed points.
WARP_REGULARISATION = 6.0
CURVATURE_REGULARISATION = 1.0
FLOOR_SLOPE_REGULARISATION = 1e4
TUKEY_SCALES_M = (0.004, 0.003, 0.002, 0.0015, 0.0012)


def infer_plate(
    top_surfels: Surfels, has_plate_colour: BoolArray, outline: PlateOutline, observation: DepthObservation
) -> SupportSurface | None:
    """Return the inferred plate as a support surface, or None if the radial profile is not that of a plate.

    Args:
        top_surfels: N upward-facing surfels of the dish, a few thousand, including its food.
        has_plate_colour: (N,) mask of the surfels that have the plate's colour.
        outline: The outline of the dish's rim.
        observation: Provides the depth noise, and whether heights above the table are reliable.
    """
    surfel_radii = outline.compute_normalised_radius(top_surfels.points)
    profile = RadialProfile.from_points(
        top_surfels.points[:, 2], surfel_radii, has_plate_colour, outline, observation.noise_m
    )
    if not profile.is_plate:
        return None
    is_on_wall = surfel_radii >= profile.normalised_radii[profile.wall_start_index]
    is_uncovered = is_on_wall | (profile.is_floor_observed & has_plate_colour)
    initial_heights_m = np.interp(surfel_radii[is_uncovered], profile.normalised_radii, profile.monotonic_heights_m)
    ring_heights_m, warp_coefficients_m = _fit_profile_and_warp(
        top_surfels[is_uncovered], profile, initial_heights_m, observation.noise_m
    )
    height_std_m = OBSERVED_FLOOR_HEIGHT_STD_M
    if not profile.is_floor_observed:
        ring_heights_m[: profile.wall_start_index], height_std_m = _extrapolate_wall(
            profile, ring_heights_m, observation.is_table_observed
        )
    return SupportSurface(
        _rasterise_plate(profile, ring_heights_m, warp_coefficients_m),
        make_translation([*-outline.centre_m, 0]),
        height_std_m=height_std_m,
        is_floor_occluded=not profile.is_floor_observed,
    )


def _compute_hat_basis(radii: FloatArray, knots: FloatArray) -> FloatArray:
    """Return the (N, K) linear interpolation weights of N `radii` on K evenly spaced `knots`."""
    return np.maximum(1 - np.abs(radii.clip(knots[0], knots[-1])[:, None] - knots) / (knots[1] - knots[0]), 0)


def _compute_warp_basis(points: FloatArray, outline: PlateOutline) -> FloatArray:
    """Return the (N, W) products of radial hat functions and angular harmonics. All vanish at the centre."""
    local_points = outline.to_local_coordinates(points)
    phases = np.arctan2(local_points[:, 1], local_points[:, 0])[:, None] * WARP_HARMONICS
    harmonics = np.hstack([np.cos(phases), np.sin(phases)])
    hat_basis = _compute_hat_basis(outline.compute_normalised_radius(points), WARP_KNOTS)
    return (hat_basis[:, 1:, None] * harmonics[:, None]).reshape(len(points), -1)


def _fit_profile_and_warp(
    plate_surfels: Surfels, profile: RadialProfile, initial_heights_m: FloatArray, noise_m: float
) -> tuple[FloatArray, FloatArray]:
    """Return the (R,) ring heights and the (W,) warp coefficients, fitted by IRLS with asymmetric Tukey weights."""
    outline, ring_count = profile.outline, len(profile.normalised_radii)
    hat_basis = _compute_hat_basis(outline.compute_normalised_radius(plate_surfels.points), profile.normalised_radii)
    design_matrix = np.hstack([hat_basis, _compute_warp_basis(plate_surfels.points, outline)])

    regulariser = WARP_REGULARISATION * np.eye(design_matrix.shape[1])
    second_differences = np.diff(np.eye(ring_count), 2, axis=0)
    curvature_penalty = CURVATURE_REGULARISATION * second_differences.T @ second_differences
    regulariser[:ring_count, :ring_count] = curvature_penalty + 1e-6 * np.eye(ring_count)
    # Without a slope penalty, the floor would follow a circular heap of white food.
    floor_ring_count = np.flatnonzero(profile.lowest_ring_mask)[-2:][0] if profile.is_floor_observed else 0
    floor_differences = np.diff(np.eye(ring_count), axis=0)[:floor_ring_count]
    regulariser[:ring_count, :ring_count] += FLOOR_SLOPE_REGULARISATION * floor_differences.T @ floor_differences

    heights_m, normal_z = plate_surfels.points[:, 2], plate_surfels.normals[:, 2]
    fitted_heights_m = initial_heights_m
    for tukey_scale_m in TUKEY_SCALES_M:
        residuals = (heights_m - fitted_heights_m) * normal_z / max(tukey_scale_m, 3 * noise_m)
        # Food lies only above a plate, so the Tukey scale is doubled for points below the fit.
        weights = normal_z**2 * np.maximum(1 - np.where(residuals > 0, residuals, residuals / 2) ** 2, 0) ** 2
        weighted_transpose = design_matrix.T * weights
        solution = np.linalg.solve(weighted_transpose @ design_matrix + regulariser, weighted_transpose @ heights_m)
        fitted_heights_m = design_matrix @ solution
    return solution[:ring_count], solution[ring_count:]


def _extrapolate_wall(
    profile: RadialProfile, ring_heights_m: FloatArray, is_table_observed: bool
) -> tuple[FloatArray, float]:
    """Continue the wall as a parabola tangent to the floor. Return the occluded rings' heights and their std."""
    start_index = profile.wall_start_index
    radii_m = profile.normalised_radii * profile.outline.radius_m
    start_height_m, start_radius_m = ring_heights_m[start_index], radii_m[start_index]
    if is_table_observed:
        # Level food has some depth, but a narrow strip of plate around a wide heap may already be the floor.
        is_level_food = profile.lowest_ring_mask.sum() >= MIN_FLOOR_RING_COUNT
        floor_height_m = min(FLOOR_HEIGHT_M, profile.monotonic_heights_m[0] / (2 if is_level_food else 1))
        floor_std_m = min(FLOOR_HEIGHT_STD_M, start_height_m / 4)
    else:
        floor_height_m, floor_std_m = NO_TABLE_FLOOR_HEIGHT_M, NO_TABLE_FLOOR_HEIGHT_STD_M
    drop_m = max(start_height_m - floor_height_m, 1e-4)
    outer_index = min(start_index + 3, len(radii_m) - 1)
    slope = max((ring_heights_m[outer_index] - start_height_m) / (radii_m[outer_index] - start_radius_m), 1e-3)
    run_m = min(drop_m * np.clip(2 / slope, *WALL_RUN_RATIO_RANGE), MAX_WALL_RUN_FRACTION * start_radius_m)
    run_fractions = np.maximum(1 - (start_radius_m - radii_m[:start_index]) / run_m, 0)
    return floor_height_m + drop_m * run_fractions**2, float(np.hypot(floor_std_m, WALL_RELATIVE_STD * drop_m))


def _rasterise_plate(
    profile: RadialProfile, ring_heights_m: FloatArray, warp_coefficients_m: FloatArray
) -> PlateHeightMap:
    """Return the height map of the fitted model, centred on the outline."""
    outline = profile.outline
    max_radius_m = float(np.hypot(*outline.half_axes_m))
    cell_centres = PlateHeightMap.compute_cell_centres(max_radius_m) + outline.centre_m.astype(np.float32)
    cell_radii = outline.compute_normalised_radius(cell_centres)
    warp_m = _evaluate_warp(cell_centres, outline, warp_coefficients_m)
    heights_m = np.interp(cell_radii, profile.normalised_radii, ring_heights_m) + warp_m
    rim_radii_m = np.maximum(compute_norms(cell_centres - outline.centre_m) / cell_radii.clip(1e-3), outline.radius_m)
    inset_m = (1 - cell_radii) * rim_radii_m
    return PlateHeightMap(heights_m.astype(np.float32), inset_m.astype(np.float32))


def _evaluate_warp(cell_centres: FloatArray, outline: PlateOutline, coefficients_m: FloatArray) -> FloatArray:
    """Return the (N, N) height offsets at (N, N, 2) `cell_centres`."""
    coarse_centres = cell_centres[::WARP_STRIDE, ::WARP_STRIDE]
    coarse_warp_m = _compute_warp_basis(coarse_centres.reshape(-1, 2), outline) @ coefficients_m
    coarse_warp_m = coarse_warp_m.reshape(*coarse_centres.shape[:2], 1).astype(np.float32)
    coarse_pixels = np.moveaxis(np.indices(cell_centres.shape[:2])[::-1], 0, -1) / WARP_STRIDE
    return sample_bilinear(coarse_warp_m, coarse_pixels)[0]
