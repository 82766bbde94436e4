"""Plane fits: RANSAC selects an initial plane, and trimmed least squares refines it."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import MAD_TO_STD, BoolArray, FloatArray, compute_dot_products, normalise_vectors
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation_to_z, make_translation

MIN_NOISE_M = 1e-4


@dataclass(frozen=True, eq=False)
class Plane:
    """A plane, and the spread of the points that lie on it."""

    origin: FloatArray
    """(3,) point on the plane; after refinement, the centroid of the inliers."""
    normal: FloatArray
    """(3,) unit normal."""
    tolerance_m: float
    """The distance below which a point is an inlier."""
    noise_m: float = MIN_NOISE_M
    """After refinement, a robust estimate of the standard deviation of the inliers' distances."""

    @property
    def to_plane(self) -> FloatArray:
        """(4, 4) to a frame in which the plane is z = 0, with its normal along +Z."""
        return make_rotation_to_z(self.normal) @ make_translation(-self.origin)

    def find_inliers(self, points: FloatArray) -> BoolArray:
        """Return the (N,) mask of the (N, 3) `points` within `tolerance_m` of the plane."""
        return np.abs((points - self.origin) @ self.normal) < self.tolerance_m


def fit_plane(points: FloatArray, normal_hint: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Fit a plane by total least squares.

    Args:
        points: (N, 3) points.
        normal_hint: (3,) direction that selects the sign of the normal.

    Returns:
        The (3,) centroid, and the (3,) unit normal on the side of `normal_hint`.
    """
    centroid = points.mean(axis=0)
    normal = np.linalg.eigh((points - centroid).T @ (points - centroid))[1][:, 0]
    return centroid, normal * np.copysign(1, normal @ normal_hint)


def refine_plane(
    plane: Plane,
    points: FloatArray,
    *,
    normals: FloatArray | None = None,
    min_normal_cosine: float = 0.0,
    iteration_count: int = 4,
    tolerance_stds: float = 3.0,
    min_tolerance_m: float = 0.0,
    max_tolerance_m: float = np.inf,
) -> Plane:
    """Refine a plane by trimmed least squares, adapting the inlier tolerance to the noise after each fit.

    Args:
        plane: The initial plane. Its tolerance selects the first inliers, and its normal keeps its sign.
        points: (N, 3) points, including outliers.
        normals: (N, 3) unit normals of `points`, if inliers must also face the same way as the plane.
        min_normal_cosine: Minimum cosine between the normals of an inlier and the plane.
        iteration_count: Number of fits. Refinement stops early if fewer than three inliers remain.
        tolerance_stds: The tolerance, in standard deviations of the inliers' distances.
        min_tolerance_m: Lower bound on the tolerance.
        max_tolerance_m: Upper bound on the tolerance.
    """
    for _ in range(iteration_count):
        is_inlier = plane.find_inliers(points)
        if normals is not None:
            is_inlier &= normals @ plane.normal > min_normal_cosine
        inliers = points[is_inlier]
        if len(inliers) < 3:
            break
        centroid, normal = fit_plane(inliers, plane.normal)
        noise_m = max(MAD_TO_STD * float(np.median(np.abs((inliers - centroid) @ normal))), MIN_NOISE_M)
        plane = Plane(centroid, normal, min(max(tolerance_stds * noise_m, min_tolerance_m), max_tolerance_m), noise_m)
    return plane


def find_plane_ransac(
    points: FloatArray, weights: FloatArray, rng: np.random.Generator, *, hypothesis_count: int, threshold_m: float
) -> Plane:
    """Find the plane with the largest inlier weight by three-point RANSAC.

    Args:
        points: (N, 3) points.
        weights: (N,) contribution of each inlier to the score of a hypothesis.
        rng: Source of the minimal samples.
        hypothesis_count: Number of minimal samples.
        threshold_m: Maximum distance of an inlier from a hypothesis.

    Returns:
        The unrefined plane, with tolerance `threshold_m` and a normal of arbitrary sign.
    """
    first, second, third = points[rng.integers(len(points), size=(3, hypothesis_count))]
    normals = normalise_vectors(np.cross(second - first, third - first))
    offsets_m = compute_dot_products(normals, first)
    # A collinear sample has a zero normal, for which every point would be an inlier.
    inlier_masks = (np.abs(normals @ points.T - offsets_m[:, None]) < threshold_m) & normals.any(axis=1)[:, None]
    best_index = (inlier_masks @ weights).argmax()
    return Plane(first[best_index], normals[best_index], threshold_m)


def find_dominant_plane(
    surfels: Surfels, *, hypothesis_count: int, threshold_m: float, min_normal_cosine: float, tolerance_m: float
) -> Plane:
    """Find the plane with the largest inlier area by deterministic one-point RANSAC on oriented points.

    Args:
        surfels: The surface. The tangent planes of evenly spaced surfels are the hypotheses.
        hypothesis_count: Number of hypotheses.
        threshold_m: Maximum distance of an inlier from a hypothesis.
        min_normal_cosine: Minimum cosine between the normals of an inlier and a hypothesis.
        tolerance_m: Width of the window in which the mode of the inliers' offsets is found.

    Returns:
        The unrefined plane, with tolerance `tolerance_m`.
    """
    hypotheses = surfels[np.linspace(0, len(surfels) - 1, hypothesis_count).astype(int)]
    offsets_m = compute_dot_products(hypotheses.normals, hypotheses.points)
    distances_m = np.abs(hypotheses.normals @ surfels.points.T - offsets_m[:, None])
    inlier_masks = (distances_m < threshold_m) & (hypotheses.normals @ surfels.normals.T > min_normal_cosine)
    inliers = surfels[inlier_masks[(inlier_masks @ surfels.areas_m2).argmax()]]
    # A least-squares fit could tilt across two close parallel planes. The mean normal is correct for both.
    normal = normalise_vectors(inliers.areas_m2 @ inliers.normals)
    candidate_points = inliers.points[:: len(inliers) // hypothesis_count + 1]
    is_coplanar = np.abs((candidate_points @ normal)[:, None] - inliers.points @ normal) < tolerance_m / 2
    return Plane(candidate_points[(is_coplanar @ inliers.areas_m2).argmax()], normal, tolerance_m)
