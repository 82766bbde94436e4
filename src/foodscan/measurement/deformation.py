"""Non-rigid correction between two scans of one plate, by Gaussian-process regression.

Tracking drift warps each scan by a few tenths of a millimetre, which is several per cent of a pancake's volume. The
warp is smooth, so the uncovered plate around the food predicts it under the food. The posterior covariance gives the
registration term of the volume's uncertainty.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax

from foodscan.geometry.arrays import MAD_TO_STD, UP, FloatArray
from foodscan.geometry.registration import ROTATION_SCALE_M, compute_rigid_jacobian, find_correspondences
from foodscan.geometry.surfels import Surfels

DEFAULT_WARP_STD_M = 0.0003
# A careful scan is warped less. Where the evidence favours the smaller prior, a shallow soup can be `ok`.
WARP_STD_HYPOTHESES_M = np.array([DEFAULT_WARP_STD_M / 2, DEFAULT_WARP_STD_M])
KERNEL_WIDTH_M = 0.045
# Most scans are not bowed, but heavy drift bends an entire dish by a millimetre or more.
BOW_STD_HYPOTHESES_PER_M = np.array([1e-6, 0.2])
BOW_PROBABILITIES = np.array([0.98, 0.02])
RIGID_PRIOR_STD_M = 0.002
# Priors on the relative difference in width and depth: for the same plate, and for a plate that only resembles it.
SAME_PLATE_STRETCH_STDS = (1e-6, 1e-6)
SIMILAR_PLATE_STRETCH_STDS = (0.03, 0.2)
# Scan noise is correlated over about this area, so denser points add no information.
NOISE_CORRELATION_AREA_M2 = 0.008**2
MIN_NOISE_M = 3e-5
MAX_CORRESPONDENCE_DISTANCE_M = 0.002
REWEIGHTING_ITERATIONS = 3


@dataclass(frozen=True)
class Deformation:
    """A smooth displacement field from a dish's scan to its plate's scan."""

    knots: FloatArray
    """(K, 2) centres of the Gaussian basis functions, in metres."""
    coefficients: FloatArray
    """(11 + 3 K,): rotation, translation, stretch in width and depth, bow, and a displacement for each knot."""
    covariance: FloatArray
    noise_m: float
    """The standard deviation of the residuals on the uncovered plate."""

    @property
    def stretch(self) -> FloatArray:
        """(2,) the fraction by which the plate is wider, and deeper, than it appears in the dish."""
        return self.coefficients[6:8]

    @property
    def stretch_std(self) -> FloatArray:
        """(2,) the standard deviations of `stretch`."""
        return np.sqrt(np.diag(self.covariance)[6:8])

    def displace_points(self, points: FloatArray) -> FloatArray:
        """Return (N, 3) `points` of the dish, displaced onto the plate's scan."""
        rotation, translation, stretch, bow, knot_displacements = np.split(self.coefficients, [3, 6, 8, 11])
        linear = np.cross(rotation / ROTATION_SCALE_M, np.eye(3)) + np.diag(1 + stretch[[0, 0, 1]])
        warp = evaluate_basis(points, self.knots) @ knot_displacements.reshape(-1, 3).astype(np.float32)
        return points @ linear + translation + warp + np.outer(_evaluate_bow_basis(points) @ bow, UP)

    def compute_swept_volume_m3(self, surface: Surfels) -> tuple[float, float]:
        """Return the volume that `surface` sweeps outwards when it is displaced, and its standard deviation."""
        sensitivity = surface.areas_m2 @ _compute_jacobian(surface.points, surface.normals, self.knots)
        return float(sensitivity @ self.coefficients), float(np.sqrt(sensitivity @ self.covariance @ sensitivity))


def fit_deformations(uncovered: Surfels, plate: Surfels) -> tuple[Deformation, Deformation]:
    """Fit the deformation by iteratively reweighted least squares, under two hypotheses.

    Args:
        uncovered: The plate's surface where no food covers it in the dish's scan, rigidly registered to `plate`.
        plate: The observed surface of the empty plate.

    Returns:
        The deformation if both scans show the same plate, and if they show plates of different width and depth.
    """
    knots = place_knots(plate.points)
    matches = find_correspondences(uncovered, plate, MAX_CORRESPONDENCE_DISTANCE_M)
    jacobian = _compute_jacobian(matches.points, matches.normals, knots)
    # Edges and steep walls are measured less accurately than the floor, and undersides only at grazing angles.
    weights = np.minimum(matches.areas_m2 / NOISE_CORRELATION_AREA_M2, 1) * np.clip(matches.normals[:, 2], 0.3, 1) ** 2

    def make_prior_precision(stretch_stds: tuple[float, float], warp_std_m: float, bow_std: float) -> FloatArray:
        bow_stds = [bow_std, bow_std / 2, bow_std / 2]
        stds = np.concatenate([[RIGID_PRIOR_STD_M] * 6, stretch_stds, bow_stds, [warp_std_m] * 3 * len(knots)])
        return np.diag(stds**-2.0)

    def fit_posterior(
        stretch_stds: tuple[float, float], warp_std_m: float, bow_std: float
    ) -> tuple[Deformation, FloatArray, FloatArray]:
        residuals_m, noise_m = matches.residuals_m, warp_std_m
        for _ in range(REWEIGHTING_ITERATIONS):
            if len(residuals_m):
                noise_m = max(MAD_TO_STD * float(np.median(np.abs(residuals_m))), MIN_NOISE_M)
            root_weights = np.sqrt(weights / (noise_m**2 + residuals_m**2 / 4))
            weighted_jacobian = jacobian * root_weights[:, None]
            information = weighted_jacobian.T @ weighted_jacobian
            information_vector = -(matches.residuals_m * root_weights) @ weighted_jacobian
            precision = information + make_prior_precision(stretch_stds, warp_std_m, bow_std)
            coefficients = np.linalg.solve(precision, information_vector)
            residuals_m = matches.residuals_m + jacobian @ coefficients
        return Deformation(knots, coefficients, np.linalg.inv(precision), noise_m), information, information_vector

    no_bow = BOW_STD_HYPOTHESES_PER_M[0]
    similar_plate, information, information_vector = fit_posterior(
        SIMILAR_PLATE_STRETCH_STDS, DEFAULT_WARP_STD_M, no_bow
    )
    priors = [
        make_prior_precision(SIMILAR_PLATE_STRETCH_STDS, warp_std_m, no_bow) for warp_std_m in WARP_STD_HYPOTHESES_M
    ]
    probabilities = softmax([_compute_log_evidence(information, information_vector, prior) for prior in priors])
    warp_std_m = np.sqrt(probabilities @ WARP_STD_HYPOTHESES_M**2)
    priors = [make_prior_precision(SAME_PLATE_STRETCH_STDS, warp_std_m, std) for std in BOW_STD_HYPOTHESES_PER_M]
    log_evidence = [_compute_log_evidence(information, information_vector, prior) for prior in priors]
    bow_std = np.sqrt(softmax(log_evidence + np.log(BOW_PROBABILITIES)) @ BOW_STD_HYPOTHESES_PER_M**2)
    same_plate, _, _ = fit_posterior(SAME_PLATE_STRETCH_STDS, warp_std_m, bow_std)
    return same_plate, similar_plate


def place_knots(points: FloatArray) -> FloatArray:
    """Return a (K, 2) grid with a spacing of `KERNEL_WIDTH_M` that covers `points` in X and Y."""
    axes = [
        np.arange(lower - KERNEL_WIDTH_M / 2, upper + KERNEL_WIDTH_M, KERNEL_WIDTH_M)
        for lower, upper in zip(points[:, :2].min(axis=0), points[:, :2].max(axis=0), strict=True)
    ]
    return np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)


def _compute_log_evidence(information: FloatArray, information_vector: FloatArray, prior: FloatArray) -> float:
    """Return the log marginal likelihood under the diagonal `prior` precision, up to a constant."""
    cholesky = np.linalg.cholesky(information + prior)
    whitened = solve_triangular(cholesky, information_vector, lower=True)
    return float(whitened @ whitened / 2 - np.log(np.diag(cholesky)).sum() + np.log(np.diag(prior)).sum() / 2)


def evaluate_basis(points: FloatArray, knots: FloatArray) -> FloatArray:
    """Return (N, K) Gaussians, scaled so that independent unit-variance coefficients give a unit-variance field."""
    scaled_points, scaled_knots = ((array[:, :2] / KERNEL_WIDTH_M).astype(np.float32) for array in (points, knots))
    dx, dy = (np.subtract.outer(scaled_points[:, axis], scaled_knots[:, axis]) for axis in (0, 1))
    return np.exp(-np.minimum(dx**2 + dy**2, 30)) * np.float32(np.sqrt(2 / np.pi))


def _evaluate_bow_basis(points: FloatArray) -> FloatArray:
    """Return the (N, 3) heights of a paraboloid and of two saddles, each of unit curvature."""
    x, y = points[:, 0], points[:, 1]
    return np.column_stack([(x**2 + y**2) / 2, (x**2 - y**2) / 2, x * y])


def _compute_jacobian(points: FloatArray, normals: FloatArray, knots: FloatArray) -> FloatArray:
    """Return the (N, 11 + 3 K) derivatives of each point's displacement along its normal."""
    stretch = (points * normals) @ np.array([[1, 0], [1, 0], [0, 1]])
    warp = (evaluate_basis(points, knots)[:, :, None] * normals[:, None, :]).reshape(len(points), 3 * len(knots))
    bow = _evaluate_bow_basis(points) * normals[:, 2:]
    return np.hstack([compute_rigid_jacobian(points, normals), stretch, bow, warp])
