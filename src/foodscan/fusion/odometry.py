"""Direct RGB-D odometry: joint point-to-plane and photometric alignment of a frame to a keyframe's landmarks."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from foodscan.fusion.landmarks import LandmarkModel, Landmarks
from foodscan.fusion.poses import ROTATION_SCALE_M, TWIST_SCALES_M, PoseEstimate, compute_camera_centres
from foodscan.geometry.arrays import MAD_TO_STD, FloatArray
from foodscan.geometry.image_ops import sample_homogeneous
from foodscan.geometry.rgbd import DownsampledFrame
from foodscan.geometry.transforms import (
    make_rotation,
    make_transform_from_twist,
    make_translation,
    transform_column_points,
)

# The first iterations are plain Gauss-Newton, which has the wider basin of convergence.
GAUSS_NEWTON_ITERATION_COUNT = 3
MAX_ITERATION_COUNT = 11
# Scale of the geometric loss in the first iteration. It halves with each iteration, down to the sensor noise.
INITIAL_LOSS_SCALE_M = 0.008
CONVERGENCE_THRESHOLD_M = 3e-5
FINITE_DIFFERENCE_STEP_M = 0.0007
# Fewer landmarks neither confirm nor reject a pose.
MIN_LANDMARK_COUNT = 40
MIN_VIEW_COSINE = 0.15
MIN_INLIER_THRESHOLD_M = 0.0015
MIN_INLIER_FRACTION = 0.7
MIN_CORRELATION = 0.55
SEARCH_ANGLES_RAD = np.radians(np.arange(-180, 180, 1.5))
SEARCH_OFFSETS_M = np.arange(-0.024, 0.025, 0.002)
SEARCH_LANDMARK_COUNT = 300

_SEARCH_ROTATIONS = np.array([make_rotation([0, 0, angle_rad]) for angle_rad in SEARCH_ANGLES_RAD])
# (2, 6, 4, 4) forward and backward steps along each component of a twist.
_FINITE_DIFFERENCE_TRANSFORMS = np.array(
    [
        [make_transform_from_twist(sign * twist) for twist in np.diag(FINITE_DIFFERENCE_STEP_M / TWIST_SCALES_M)]
        for sign in (1, -1)
    ]
)
# Constrains the directions that the residuals leave unobservable.
_DAMPING = np.diag(np.square(TWIST_SCALES_M / 0.003))


class DirectAligner:
    """Estimates the pose of one frame from one keyframe's landmarks, by projective data association.

    Args:
        model: The keyframe's landmarks.
        frame: The frame whose pose is estimated.
        noise_m: Standard deviation of the depth noise.
    """

    def __init__(self, model: LandmarkModel, frame: DownsampledFrame, noise_m: float) -> None:
        self._frame, self._noise_m = frame, noise_m
        self._photometric = model.select_moving_photometric(frame)
        # A pose is validated only on landmarks that moved, since all others would support zero motion.
        self._geometric, self._moved_geometric = model.select_moving_geometric(frame, noise_m)
        valid_depth_count = np.isfinite(frame.depth_m[tuple(model.geometric.pixels)]).sum()
        self._is_scene_visible = bool(valid_depth_count > len(model.geometric) / 2)

    @property
    def is_static(self) -> bool:
        """Whether the frame shows the scene unchanged from the keyframe."""
        return self._is_scene_visible and max(len(self._moved_geometric), len(self._photometric)) < MIN_LANDMARK_COUNT

    def copy_without_texture(self) -> Self:
        """Return an aligner that uses only the geometric residuals."""
        aligner = copy(self)
        aligner._photometric = self._photometric.subsample_to_count(0)
        return aligner

    def refine_pose(self, initial_pose: FloatArray, *, is_pose_trusted: bool = False) -> PoseEstimate | None:
        """Return the local optimum of the geometric and photometric residuals, or None if it fails validation.

        Args:
            initial_pose: (4, 4) scene to camera.
            is_pose_trusted: Whether `initial_pose` is known to be nearly correct, so that little overlap is acceptable.
        """
        estimate = self._optimise_pose(initial_pose)
        return estimate and self._validate_estimate(estimate, is_pose_trusted)

    def search_weak_directions(self, initial_pose: FloatArray) -> PoseEstimate | None:
        """Align the geometry, grid-search its two least constrained directions for the texture, and refine.

        A sudden camera motion moves fine texture out of the basin of `refine_pose`, and a planar side does not
        constrain translation along itself.

        Args:
            initial_pose: (4, 4) scene to camera.
        """
        if len(self._photometric) < MIN_LANDMARK_COUNT:
            return None
        estimate = self.copy_without_texture()._optimise_pose(initial_pose)
        if estimate is None:
            return None
        first_transforms, second_transforms = (
            np.array([make_transform_from_twist(twist * offset_m) for offset_m in SEARCH_OFFSETS_M])
            for twist in estimate.principal_twists[:2]
        )
        poses = (estimate.pose @ first_transforms[:, None] @ second_transforms).reshape(-1, 4, 4)
        scores = self._compute_correlation(self._photometric.subsample_to_count(SEARCH_LANDMARK_COUNT), poses)
        # A periodic texture also matches one period away, so prefer the smallest offset among similar scores.
        scores -= 3 * np.hypot(SEARCH_OFFSETS_M[:, None], SEARCH_OFFSETS_M).ravel()
        return self.refine_pose(poses[scores.argmax()])

    def search_rotations(self, initial_pose: FloatArray, pivot_m: ArrayLike = (0, 0)) -> PoseEstimate | None:
        """Search all rotations about a vertical axis, and return the first of the two best peaks that refines.

        Among similar scores, the smallest rotation is preferred.

        Args:
            initial_pose: (4, 4) scene to camera.
            pivot_m: (2,) position of the axis in the scene frame.
        """
        pivot_to_scene = make_translation(np.append(pivot_m, 0))
        poses = initial_pose @ pivot_to_scene @ _SEARCH_ROTATIONS @ np.linalg.inv(pivot_to_scene)
        geometric = self._moved_geometric.subsample_to_count(SEARCH_LANDMARK_COUNT)
        photometric = self._photometric.subsample_to_count(SEARCH_LANDMARK_COUNT)
        scores = (
            self._compute_inlier_fraction(geometric, poses, INITIAL_LOSS_SCALE_M / 2, prior=0)
            + self._compute_correlation(photometric, poses)
            - 0.05 * np.abs(SEARCH_ANGLES_RAD)
        )
        peak_indices = np.flatnonzero((scores >= np.roll(scores, 1)) & (scores >= np.roll(scores, -1)))
        best_indices = peak_indices[np.argsort(-scores[peak_indices])[:2]]
        return next(filter(None, (self.refine_pose(poses[index]) for index in best_indices)), None)

    def _optimise_pose(self, pose: FloatArray) -> PoseEstimate | None:
        """Return the unvalidated local optimum near `pose`, or None if too few landmarks are visible.

        Noise in the keyframe's gradients makes a circular plate appear to constrain yaw, so Gauss-Newton converges
        slowly and overstates the information. Later iterations therefore pair the keyframe's Jacobian with the
        frame's, whose noise is independent, as in instrumental-variable estimation.
        """
        keyframe_jacobian = np.hstack([self._geometric.jacobian, self._photometric.jacobian])
        frame_jacobian = keyframe_jacobian
        geometric_count = len(self._geometric)
        for iteration in range(MAX_ITERATION_COUNT):
            residuals = self._compute_residuals(pose)
            if np.isfinite(residuals[:geometric_count]).sum() < max(MIN_LANDMARK_COUNT, geometric_count / 6):
                return None
            if iteration % 4 == GAUSS_NEWTON_ITERATION_COUNT:
                frame_jacobian = self._compute_numerical_jacobian(pose)
            # Multiplying by 0 propagates NaN, so a landmark without a Jacobian gets zero weight.
            valid_residuals = residuals + 0 * frame_jacobian.sum(axis=0)
            weights = self._compute_weights(valid_residuals, INITIAL_LOSS_SCALE_M / 2**iteration)
            weighted_jacobian = keyframe_jacobian * weights
            cross_hessian = (weighted_jacobian @ np.nan_to_num(frame_jacobian).T).astype(float)
            gain = np.linalg.solve(weighted_jacobian @ keyframe_jacobian.T + _DAMPING, cross_hessian).T
            information = gain @ cross_hessian
            gradient = gain @ (weighted_jacobian @ np.nan_to_num(residuals))
            twist = -np.linalg.solve(information + _DAMPING, gradient)
            pose = pose @ make_transform_from_twist(twist)
            step_m = np.abs(twist * TWIST_SCALES_M).max()
            if iteration >= GAUSS_NEWTON_ITERATION_COUNT and step_m < CONVERGENCE_THRESHOLD_M:
                break
        return PoseEstimate(pose, information + _DAMPING / 1000)

    def _compute_numerical_jacobian(self, pose: FloatArray) -> FloatArray:
        """Return the (6, N) Jacobian of the residuals at `pose`, by central differences."""
        poses = (pose @ _FINITE_DIFFERENCE_TRANSFORMS).reshape(-1, 4, 4)
        forward, backward = self._compute_residuals(poses).reshape(2, 6, -1)
        return (forward - backward) * (TWIST_SCALES_M / (2 * FINITE_DIFFERENCE_STEP_M)).astype(np.float32)[:, None]

    def _compute_residuals(self, poses: FloatArray) -> FloatArray:
        """Return the (..., N) geometric residuals, followed by the photometric ones, at (..., 4, 4) `poses`."""
        photometric_residuals = self._sample_texture(self._photometric, poses) - self._photometric.patches[0]
        return np.concatenate([self._compute_plane_distances_m(self._geometric, poses), photometric_residuals], axis=-1)

    def _compute_weights(self, residuals: FloatArray, loss_scale_m: float) -> FloatArray:
        """Return the robust weight of each residual, divided by its variance."""
        distances_m, differences = residuals[: len(self._geometric)], residuals[len(self._geometric) :]
        magnitudes = np.abs(differences[np.isfinite(differences)])
        texture_std = 0.2
        if len(magnitudes) >= MIN_LANDMARK_COUNT:
            texture_std = max(MAD_TO_STD * float(np.median(magnitudes)), 0.02)
        geometric_weights = _compute_geman_mcclure_weights(distances_m, max(loss_scale_m, 2 * self._noise_m))
        photometric_weights = _compute_geman_mcclure_weights(differences, 2 * texture_std)
        return np.concatenate([geometric_weights / self._noise_m**2, photometric_weights / texture_std**2])

    def _validate_estimate(self, estimate: PoseEstimate, is_pose_trusted: bool) -> PoseEstimate | None:
        """Return `estimate` with its score, or None if its inlier fraction or its correlation is too low."""
        pose = estimate.pose
        is_textured = bool(np.isfinite(self._sample_texture(self._photometric, pose)).sum() >= MIN_LANDMARK_COUNT)
        inlier_fraction = 1.0
        if len(self._moved_geometric) >= MIN_LANDMARK_COUNT:
            threshold_m = max(MIN_INLIER_THRESHOLD_M, 4 * self._noise_m)
            # A pose that rotates the food out of view must be rejected, unless other evidence supports it.
            prior = is_pose_trusted or is_textured
            inlier_fraction = float(
                self._compute_inlier_fraction(self._moved_geometric, pose, threshold_m, prior=prior)
            )
        correlation = self._compute_correlation(self._photometric, pose)
        if inlier_fraction < MIN_INLIER_FRACTION or (is_textured and correlation < MIN_CORRELATION):
            return None
        return replace(estimate, score=float(inlier_fraction + correlation))

    def _project_landmarks(self, landmarks: Landmarks, poses: FloatArray) -> FloatArray:
        return transform_column_points(self._frame.camera.K @ poses[..., :3, :], landmarks.points)

    def _sample_texture(self, landmarks: Landmarks, poses: FloatArray) -> FloatArray:
        return sample_homogeneous(self._frame.texture, self._project_landmarks(landmarks, poses))

    def _compute_plane_distances_m(self, landmarks: Landmarks, poses: FloatArray) -> FloatArray:
        """Return (..., N) point-to-plane distances: positive in front of the frame's surface, NaN if not visible."""
        projected = self._project_landmarks(landmarks, poses)
        plane_offsets_m = (landmarks.points * landmarks.gradients).sum(axis=0)
        camera_distances_m = compute_camera_centres(poses).astype(np.float32) @ landmarks.gradients - plane_offsets_m
        depths_m = np.maximum(projected[..., 2, :], np.float32(1e-3))
        distances_m = (sample_homogeneous(self._frame.depth_m, projected) / depths_m - 1) * camera_distances_m
        distances_m[camera_distances_m < MIN_VIEW_COSINE * depths_m] = np.nan
        return distances_m

    def _compute_inlier_fraction(
        self, landmarks: Landmarks, poses: FloatArray, threshold_m: float, *, prior: float
    ) -> FloatArray:
        """Return the smaller of two inlier fractions, weighted by sensitivity to yaw and to horizontal translation.

        The result tends to `prior` as the number of visible landmarks tends to 0.
        """
        distances_m, jacobian = self._compute_plane_distances_m(landmarks, poses), landmarks.jacobian
        sensitivities = np.array([np.abs(jacobian[2]) / ROTATION_SCALE_M, np.hypot(*jacobian[3:5])]).T
        sensitivities = sensitivities + np.float32(0.002)
        inlier_weight = (np.abs(distances_m) < threshold_m) @ sensitivities
        free_space_weight = (distances_m >= threshold_m) @ sensitivities
        # A landmark behind the surface may only be occluded, so it counts less than one in free space.
        occluded_weight = (distances_m <= -threshold_m) @ sensitivities
        prior_weight = 0.05 * sensitivities.sum(axis=0) + 1e-9
        total_weight = inlier_weight + free_space_weight + occluded_weight / 4 + prior_weight
        return ((inlier_weight + prior * prior_weight) / total_weight).min(axis=-1)

    def _compute_correlation(self, landmarks: Landmarks, poses: FloatArray) -> FloatArray:
        """Return the normalised cross-correlation of the keyframe's and the frame's texture at visible landmarks."""
        observed, expected = self._sample_texture(landmarks, poses), landmarks.patches[0]
        expected_energy = np.isfinite(observed) @ np.square(expected)
        observed = np.nan_to_num(observed)
        return (observed @ expected) / (np.sqrt(expected_energy * np.square(observed).sum(axis=-1)) + 0.1)


def _compute_geman_mcclure_weights(residuals: FloatArray, scale: float) -> FloatArray:
    """Return weights that are negligible for `residuals` of several times `scale`, and 0 for NaN."""
    return np.fmax(np.square(1 / (1 + np.square(residuals / np.float32(1.5 * scale)))), 0)
