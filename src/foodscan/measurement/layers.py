"""Detection of food that is parallel to the plate, which registration would otherwise mistake for the plate.

A layer is recognised by its colour or, if it has the plate's colour, by the step at its edge.
"""

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import MAD_TO_STD, BoolArray, FloatArray, UInt8Array, compute_norms
from foodscan.geometry.mesh import DEFAULT_COLOUR
from foodscan.geometry.registration import compute_rigid_jacobian, find_correspondences
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.deformation import (
    DEFAULT_WARP_STD_M,
    MAX_CORRESPONDENCE_DISTANCE_M,
    NOISE_CORRELATION_AREA_M2,
    RIGID_PRIOR_STD_M,
    evaluate_basis,
    place_knots,
)

# In the units of `compute_colour_differences`. Gravy or ketchup on a white plate differs by about twice this.
MIN_COLOUR_DIFFERENCE = 0.08
# Added to each channel, because the chromaticity of a dark pixel is mostly noise.
CHROMATICITY_OFFSET = 30
# Shading changes the brightness by less than this factor.
MAX_SHADING_RATIO = 2.7

FILM_CELL_M = 0.003
FILM_NOISE_M = 0.00015
MIN_FILM_THICKNESS_M = 0.0003
# Thresholding pure noise gives a step of up to 1.6 standard deviations.
MIN_FILM_CONTRAST = 2.2
MIN_FILM_AREA_M2 = 5e-4
MIN_FILM_NORMAL_Z = 0.8
FILM_RANGE_QUANTILES = (0.03, 0.97)
FILM_ITERATIONS = 6


def has_colour(surfels: Surfels) -> bool:
    """Return whether the scan that `surfels` come from has colours."""
    return bool((surfels.colours != DEFAULT_COLOUR).any())


def compute_colour_differences(dish_colours: UInt8Array, plate_colours: UInt8Array) -> FloatArray:
    """Return the (N, 4) differences between N pairs of colours: RGB chromaticity, and scaled log brightness."""
    colours = np.array([dish_colours.T, plate_colours.T], np.float32, order="C") + CHROMATICITY_OFFSET
    brightness = colours.sum(axis=1, keepdims=True)
    log_brightness = np.log(brightness) * float(MIN_COLOUR_DIFFERENCE / np.log(MAX_SHADING_RATIO))
    return np.subtract(*np.concatenate([colours / brightness, log_brightness], axis=1)).T


def find_colour_outliers(differences: FloatArray, colour_cast: FloatArray) -> BoolArray:
    """Mark the (N, 4) `differences` that neither the (4,) `colour_cast` nor shading explains."""
    return compute_norms(differences - colour_cast) > MIN_COLOUR_DIFFERENCE


def find_film(dish: Surfels, plate: Surfels) -> BoolArray:
    """Mark the surfels of a registered `dish` that lie on a plateau too low to be segmented by its height.

    The residuals are modelled as a smooth warp plus a constant thickness inside a mask. The mask and the model are
    estimated in alternation. A warp has no steps, so without a film the thickness converges to the level of the noise.
    """
    is_film = np.zeros(len(dish), bool)
    top_indices = np.flatnonzero(dish.normals[:, 2] > MIN_FILM_NORMAL_Z)
    matches = find_correspondences(dish[top_indices], plate, MAX_CORRESPONDENCE_DISTANCE_M)
    if matches.areas_m2.sum() < 2 * MIN_FILM_AREA_M2:
        return is_film
    knots = place_knots(matches.points)
    basis = np.hstack([compute_rigid_jacobian(matches.points, matches.normals), evaluate_basis(matches.points, knots)])
    weights = np.minimum(matches.areas_m2 / NOISE_CORRELATION_AREA_M2, 1) / FILM_NOISE_M**2
    prior = np.diag(np.repeat([RIGID_PRIOR_STD_M, 2 * DEFAULT_WARP_STD_M], [6, len(knots)]) ** -2.0)
    weighted_transpose = basis.T * weights
    covariance = np.linalg.inv(weighted_transpose @ basis + prior)
    cells = ((matches.points[:, :2] - matches.points[:, :2].min(axis=0)) / FILM_CELL_M).astype(int)
    shape = tuple(cells.max(axis=0) + 1)
    cell_indices = np.ravel_multi_index(tuple(cells.T), shape)

    def remove_warp(values: FloatArray) -> FloatArray:
        return values - basis @ (covariance @ (weighted_transpose @ values))

    def blur_areas(values: FloatArray) -> FloatArray:
        sums = np.bincount(cell_indices, values * matches.areas_m2, shape[0] * shape[1])
        return ndimage.gaussian_filter(sums.reshape(shape), 1.0)

    blurred_areas_m2, unexplained_m = blur_areas(np.ones(len(cells))), remove_warp(matches.residuals_m)

    def select_regions(heights_m: FloatArray, min_height_m: float) -> BoolArray:
        labels = ndimage.label(blur_areas(heights_m) > min_height_m * blurred_areas_m2)[0].ravel()[cell_indices]
        return (labels > 0) & (np.bincount(labels, matches.areas_m2) > MIN_FILM_AREA_M2)[labels]

    def refine_mask(mask: BoolArray) -> tuple[float, BoolArray]:
        for _ in range(FILM_ITERATIONS):
            if mask.all() or not mask.any():
                return 0.0, mask
            step = remove_warp(mask.astype(float))
            projection = (weights * mask) @ unexplained_m
            thickness_m = projection / ((weights * mask) @ step)
            gain = thickness_m * projection
            mask = select_regions(unexplained_m + thickness_m * (mask - step), thickness_m / 2)
        noise_m = MAD_TO_STD * np.median(np.abs(unexplained_m - thickness_m * step))
        return gain * (thickness_m > max(MIN_FILM_THICKNESS_M, MIN_FILM_CONTRAST * noise_m)), mask

    # The rigid residuals show a wide film, and those without the warp show a film on a warped scan.
    initial_masks = (
        select_regions(matches.residuals_m, float(np.quantile(matches.residuals_m, FILM_RANGE_QUANTILES).mean())),
        select_regions(unexplained_m, MIN_FILM_THICKNESS_M / 3),
    )
    gain, mask = max(map(refine_mask, initial_masks), key=lambda result: result[0])
    is_film[top_indices[matches.source_indices]] = mask & (gain > 0)
    return is_film
