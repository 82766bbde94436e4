"""Robust point-to-plane ICP, with a pluggable correspondence search."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_dot_products
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation, make_translation

MIN_NORMAL_COSINE = 0.8
# Rejects source points that lie beyond the boundary of the target surface.
MAX_TANGENTIAL_DISTANCE_M = 0.004
MIN_INLIER_COUNT = 12
# Converts rotations to displacements at a typical object radius, so that all six parameters are in metres.
ROTATION_SCALE_M = 0.1
# Constrains motions that the residuals leave unobservable, such as rotation about the axis of a surface of revolution.
DAMPING = 2e-4


@dataclass(frozen=True)
class Correspondences:
    """N source surfels, each paired with a tangent plane of the target."""

    source_indices: IntArray
    """(N,) indices into the source surfels."""
    points: FloatArray
    """(N, 3) source points, in the target frame."""
    normals: FloatArray
    """(N, 3) target normals."""
    residuals_m: FloatArray
    """(N,) signed point-to-plane distances, positive outside the target."""
    areas_m2: FloatArray
    """(N,) source areas, which weight the residuals."""

    def compute_tukey_weights(self, scale_m: float) -> FloatArray:
        """Return the (N,) Tukey biweights multiplied by area. A residual beyond `scale_m` has zero weight."""
        return self.areas_m2 * np.maximum(1 - (self.residuals_m / scale_m) ** 2, 0) ** 2


type CorrespondenceSearch = Callable[[Surfels, float], Correspondences]
"""Maps the source surfels, in the target frame, and the current Tukey scale in metres to correspondences."""


def find_correspondences(source: Surfels, target: Surfels, max_distance_m: float) -> Correspondences:
    """Pair each source surfel with its nearest target surfel, and reject incompatible pairs.

    Args:
        source: Surfels in the target frame.
        target: The fixed surface.
        max_distance_m: Maximum absolute point-to-plane distance of a pair.
    """
    offsets = target.compute_offsets(source.points, max_distance_m + MAX_TANGENTIAL_DISTANCE_M)
    target_normals = target.normals[offsets.nearest_indices]
    indices = np.flatnonzero(
        (np.abs(offsets.normal_distance_m) < max_distance_m)
        & (offsets.tangential_distance_m < max(MAX_TANGENTIAL_DISTANCE_M, max_distance_m))
        & (compute_dot_products(source.normals, target_normals) > MIN_NORMAL_COSINE)
    )
    return Correspondences(
        source_indices=indices,
        points=source.points[indices],
        normals=target_normals[indices],
        residuals_m=offsets.normal_distance_m[indices],
        areas_m2=source.areas_m2[indices],
    )


def compute_rigid_jacobian(points: FloatArray, normals: FloatArray) -> FloatArray:
    """Return the (N, 6) Jacobian of the point-to-plane residuals of (N, 3) `points` and `normals`.

    The parameters are a rotation vector multiplied by `ROTATION_SCALE_M`, followed by a translation.
    """
    return np.hstack([np.cross(points, normals) / ROTATION_SCALE_M, normals])


def run_icp(
    source: Surfels,
    search: CorrespondenceSearch,
    initial_transform: FloatArray,
    tukey_scales_m: Sequence[float],
    *,
    pose_prior: FloatArray | None = None,
    min_inlier_count: int = MIN_INLIER_COUNT,
) -> FloatArray:
    """Minimise point-to-plane distances under a Tukey loss, by iteratively reweighted Gauss-Newton.

    Args:
        source: The surface to align, in its own frame.
        search: Finds the correspondences in each iteration, and so defines the target.
        initial_transform: (4, 4) initial source-to-target transform.
        tukey_scales_m: The Tukey scale of each iteration. The values should not increase.
        pose_prior: (6, 6) information matrix of a Gaussian prior centred on `initial_transform`, in the parameters of
            `compute_rigid_jacobian` and relative to residual weights that sum to 1. If None, each step is damped by
            `DAMPING` instead, which does not bias the solution.
        min_inlier_count: Iteration stops if fewer correspondences have a non-zero weight.

    Returns:
        The refined (4, 4) source-to-target transform.
    """
    regulariser = DAMPING * np.eye(6) if pose_prior is None else pose_prior
    transform = initial_transform
    accumulated_twist = np.zeros(6)
    for tukey_scale_m in tukey_scales_m:
        correspondences = search(source.apply_transform(transform), tukey_scale_m)
        weights = correspondences.compute_tukey_weights(tukey_scale_m)
        if np.count_nonzero(weights) < min_inlier_count:
            break
        jacobian = compute_rigid_jacobian(correspondences.points, correspondences.normals)
        weighted_transpose = jacobian.T * (weights / weights.sum())
        negative_gradient = -weighted_transpose @ correspondences.residuals_m
        if pose_prior is not None:
            negative_gradient -= pose_prior @ accumulated_twist
        twist = np.linalg.solve(weighted_transpose @ jacobian + regulariser, negative_gradient)
        accumulated_twist += twist
        transform = make_translation(twist[3:]) @ make_rotation(twist[:3] / ROTATION_SCALE_M) @ transform
    return transform


def register_point_to_plane(
    source: Surfels, target: Surfels, initial_transform: FloatArray, tukey_scales_m: Sequence[float]
) -> FloatArray:
    """Return the (4, 4) source-to-target transform, refined by `run_icp` with nearest-neighbour correspondences.

    Args:
        source: The surface to align, in its own frame.
        target: The fixed surface.
        initial_transform: (4, 4) initial source-to-target transform.
        tukey_scales_m: The Tukey scale, and maximum correspondence distance, of each iteration.
    """

    def search_nearest(transformed_source: Surfels, tukey_scale_m: float) -> Correspondences:
        return find_correspondences(transformed_source, target, tukey_scale_m)

    return run_icp(source, search_nearest, initial_transform, tukey_scales_m)
