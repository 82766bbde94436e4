"""Quality checks of a fused recording: coverage, turntable stability and multi-view consistency."""

from collections.abc import Sequence

import cv2
import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.fusion import FusionReason
from foodscan.fusion.keyframe import Keyframe
from foodscan.fusion.poses import (
    MIN_TURNTABLE_COVERAGE_DEG,
    Turntable,
    compute_camera_centres,
    compute_coverage_deg,
    is_camera_stationary,
)
from foodscan.fusion.region import IntegrationRegion
from foodscan.fusion.tracker import Tracker
from foodscan.geometry.arrays import FloatArray, compute_dot_products, normalise_vectors
from foodscan.geometry.image_ops import sample_homogeneous
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import find_boundary_vertices
from foodscan.geometry.transforms import transform_column_points
from foodscan.segmentation.meal_region import compute_min_height_m

MAX_LOST_FRACTION = 0.1
MAX_OUTLIER_FRACTION = 0.03
MAX_FREE_SPACE_VIOLATION_FRACTION = 0.01
POINT_STRIDE = 9
# Points farther from the fused surface belong to another object, such as a hand.
OUTLIER_SEARCH_RADIUS_M = 0.012
MIN_OUTLIER_DISTANCE_M = 0.0015
# Depth at a more oblique angle is inaccurate even when the pose is correct.
MIN_VIEW_COSINE = 0.5


def check_coverage(tracker: Tracker, min_turn_deg: float) -> list[Diagnostic]:
    """Return at most one diagnostic: lost tracking, coverage below `min_turn_deg`, or an unobservable rotation."""
    coverage_deg = round(compute_coverage_deg(tracker.odometry_poses))
    lost_frame_count, frame_count = tracker.lost_frame_count, tracker.frame_count
    if lost_frame_count > MAX_LOST_FRACTION * frame_count or (lost_frame_count and coverage_deg < 360):
        return [
            Diagnostic(
                FusionReason.TRACKING_LOST,
                lost_frame_count=lost_frame_count,
                frame_count=frame_count,
                coverage_deg=coverage_deg,
            )
        ]
    if coverage_deg < min_turn_deg and frame_count == 1:
        return [Diagnostic(FusionReason.SINGLE_FRAME, min_turn_deg=min_turn_deg)]
    if coverage_deg < min_turn_deg:
        return [Diagnostic(FusionReason.INCOMPLETE_COVERAGE, coverage_deg=coverage_deg, min_turn_deg=min_turn_deg)]
    if tracker.is_underconstrained:
        return [Diagnostic(FusionReason.UNOBSERVABLE_ROTATION)]
    return []


def check_turntable(poses: FloatArray, turntable: Turntable | None, region: IntegrationRegion) -> list[Diagnostic]:
    """Return diagnostics if the turntable may have been classified as food, or food as the turntable.

    Args:
        poses: (N, 4, 4) optimised keyframe poses.
        turntable: The axis fitted to `poses`, if any.
        region: The integrated volume.
    """
    diagnostics = []
    if turntable is None and compute_coverage_deg(poses) > MIN_TURNTABLE_COVERAGE_DEG and is_camera_stationary(poses):
        diagnostics.append(Diagnostic(FusionReason.UNSTABLE_ROTATION_AXIS))
    if region.is_support_ambiguous:
        diagnostics.append(Diagnostic(FusionReason.AMBIGUOUS_TURNTABLE))
    return diagnostics


def check_consistency(
    mesh: Mesh, keyframes: Sequence[Keyframe], clouds: Sequence[FloatArray], noise_m: float
) -> list[Diagnostic]:
    """Return a diagnostic if the keyframes contradict the fused surface or one another.

    Args:
        mesh: The fused surface.
        keyframes: The keyframes to check.
        clouds: (3, N) scene points of each keyframe.
        noise_m: Standard deviation of the depth noise.
    """
    bound_offsets_m = np.array([[0, 0, 2 * compute_min_height_m(noise_m)], [0, 0, np.inf]])
    lower, upper = (mesh.bounds + bound_offsets_m)[..., None]
    sparse_clouds = [cloud[:, ::POINT_STRIDE] for cloud in clouds]
    meal_clouds = [cloud[:, ((cloud > lower) & (cloud < upper)).all(axis=0)] for cloud in sparse_clouds]
    fractions_and_limits = [
        (_compute_outlier_fraction(mesh, keyframes, meal_clouds, noise_m), MAX_OUTLIER_FRACTION),
        (_compute_free_space_violation_fraction(keyframes, meal_clouds, noise_m), MAX_FREE_SPACE_VIOLATION_FRACTION),
    ]
    exceeded = [(fraction, limit) for fraction, limit in fractions_and_limits if fraction > limit]
    if not exceeded:
        return []
    fraction, max_fraction = max(exceeded)
    return [Diagnostic(FusionReason.INCONSISTENT_FRAMES, fraction=fraction, max_fraction=max_fraction)]


def _compute_free_space_violation_fraction(
    keyframes: Sequence[Keyframe], clouds: Sequence[FloatArray], noise_m: float
) -> float:
    """Return the median fraction of a cloud that lies in another keyframe's free space, which integration erases."""
    min_distance_m = compute_min_height_m(noise_m)
    violation_masks = [np.zeros(points.shape[1], bool) for points in clouds]
    for keyframe in keyframes:
        # The minimum filter gives 0 next to a hole, and keeps silhouettes from counting as violations.
        min_depth_m = cv2.erode(keyframe.frame.depth_m, np.ones((5, 5), np.uint8))
        for points, violation_mask in zip(clouds, violation_masks, strict=True):
            projected = transform_column_points(keyframe.projection, points)
            free_distances_m = sample_homogeneous(min_depth_m, projected) - projected[2]
            violation_mask |= free_distances_m > min_distance_m
    return float(np.median([mask.sum() / (len(mask) + 1) for mask in violation_masks]))


def _compute_outlier_fraction(
    mesh: Mesh, keyframes: Sequence[Keyframe], clouds: Sequence[FloatArray], noise_m: float
) -> float:
    """Return the fraction of points off `mesh`, weighted by slope: horizontal drift does not affect level surfaces."""
    points = np.hstack(clouds).T
    camera_centres = compute_camera_centres(np.array([keyframe.pose for keyframe in keyframes]))
    camera_centres = camera_centres.repeat([cloud.shape[1] for cloud in clouds], axis=0)
    surfels = Surfels.from_mesh(mesh)
    offsets = surfels.compute_offsets(points, OUTLIER_SEARCH_RADIUS_M)
    normals = surfels.normals[offsets.nearest_indices]
    view_cosines = compute_dot_products(normals, normalise_vectors(camera_centres - points))
    is_valid = np.isfinite(offsets.normal_distance_m) & (view_cosines > MIN_VIEW_COSINE)
    # Beyond the mesh boundary there is no surface to compare with.
    is_valid &= ~find_boundary_vertices(mesh)[offsets.nearest_indices]
    weights = is_valid * compute_dot_products(normals[:, :2], normals[:, :2])
    is_outlier = np.abs(offsets.normal_distance_m) > max(MIN_OUTLIER_DISTANCE_M, 5 * noise_m)
    return float(weights @ is_outlier / (weights.sum() + 1))
