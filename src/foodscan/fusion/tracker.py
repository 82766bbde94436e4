"""Frame-to-keyframe tracking with relocalisation, loop closure and a bounded set of keyframes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

import numpy as np

from foodscan.fusion.keyframe import Keyframe
from foodscan.fusion.landmarks import TABLE_MARGIN_M, LandmarkModel
from foodscan.fusion.odometry import DirectAligner
from foodscan.fusion.pose_graph import PoseGraphEdge, optimise_pose_graph
from foodscan.fusion.poses import (
    MAX_COVERED_GAP_DEG,
    PoseEstimate,
    compute_azimuths_rad,
    compute_camera_centres,
    compute_coverage_deg,
    fit_turntable,
)
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.rgbd import DownsampledFrame, RGBDFrame
from foodscan.geometry.transforms import make_rotation
from foodscan.segmentation.meal_region import MealRegion, find_meal_region

# A loop closure is attempted with a keyframe within this angle that is more than this many nodes older.
MAX_LOOP_CLOSURE_ANGLE_RAD = np.radians(30)
LOOP_CLOSURE_MIN_AGE = 15
# Successive keyframes cycle through these azimuth offsets for their wide-baseline edge.
WIDE_BASELINE_ANGLES_RAD = np.radians([25, 180, 70, 180])
# An estimate that scores within this of the previous frame's is accepted without trying other initial poses.
SCORE_TOLERANCE = 0.1
MAX_SCORE = 2.0
# A pose with a larger standard error in any direction is underconstrained.
MAX_POSE_STD_M = 5e-4
# Even noise-free samples of a curved surface differ by this much.
MIN_NOISE_M = 2.5e-4


@dataclass(frozen=True)
class _Node:
    """A pose-graph node whose images are still stored."""

    keyframe: Keyframe
    landmark_model: LandmarkModel


class Tracker:
    """Estimates the pose of each frame relative to the meal, whether the camera or the meal moves.

    Args:
        max_keyframes: Maximum number of stored keyframes, which bounds memory use.
    """

    def __init__(self, max_keyframes: int) -> None:
        self.meal_region: MealRegion | None = None
        """From the frame that initialised tracking. Defines the scene frame."""
        self.frame_count = 0
        """Counted from the first frame that contains a meal."""
        self.lost_frame_count = 0
        """Frames in which tracking failed."""
        self.pose: FloatArray = np.eye(4)
        """(4, 4) pose of the last tracked frame."""
        self._max_keyframes = max_keyframes
        self._keyframe_spacing_rad = 2 * np.pi / max_keyframes
        self._nodes: dict[int, _Node] = {}
        self._node_poses: list[FloatArray] = []
        self._edges: list[PoseGraphEdge] = []
        self._velocity = np.eye(4)
        self._consecutive_failure_count = 0
        self._previous_score = MAX_SCORE

    @property
    def odometry_poses(self) -> FloatArray:
        """(N, 4, 4) poses of all keyframes so far, including culled ones, before pose-graph optimisation."""
        return np.reshape(self._node_poses, (-1, 4, 4))

    @property
    def is_underconstrained(self) -> bool:
        """Whether the median keyframe's pose is unobservable. The poses then drift, and may appear to cover 360°."""
        stds_m: dict[int, float] = {}
        for edge in self._edges:
            stds_m[edge.target_index] = min(edge.estimate.max_std_m, stds_m.get(edge.target_index, np.inf))
        return bool(stds_m) and median(stds_m.values()) > MAX_POSE_STD_M

    def track_frame(self, frame: RGBDFrame) -> bool:
        """Estimate the next `frame`'s pose, and return whether that succeeded. A new viewpoint becomes a keyframe."""
        downsampled = DownsampledFrame.from_frame(frame)
        is_tracked = self.meal_region is not None and self._update_pose(frame, downsampled, self.meal_region)
        self.lost_frame_count += self.meal_region is not None and not is_tracked
        # Many recordings begin with a hand on the plate. Reinitialising this early discards little coverage.
        if not is_tracked and compute_coverage_deg(self.odometry_poses) < MAX_COVERED_GAP_DEG / 2:
            is_tracked = self._initialise_scene(frame, downsampled)
        self.frame_count += self.meal_region is not None
        self._consecutive_failure_count = 0 if is_tracked else self._consecutive_failure_count + 1
        return is_tracked

    def optimise_keyframes(self) -> list[Keyframe]:
        """Return the stored keyframes with their poses after pose-graph optimisation."""
        poses = optimise_pose_graph(self.odometry_poses, self._edges)
        return [replace(node.keyframe, pose=poses[index]) for index, node in self._nodes.items()]

    def _initialise_scene(self, frame: RGBDFrame, downsampled: DownsampledFrame) -> bool:
        """Restart tracking from `frame` if it contains a meal, and return whether it does."""
        meal_region = find_meal_region(downsampled)
        if meal_region is None:
            return False
        self.meal_region, self.pose = meal_region, meal_region.to_camera
        self._velocity, self._previous_score = np.eye(4), MAX_SCORE
        self._nodes, self._node_poses, self._edges = {}, [], []
        self._add_keyframe(frame, downsampled, meal_region)
        return True

    def _update_pose(self, frame: RGBDFrame, downsampled: DownsampledFrame, meal_region: MealRegion) -> bool:
        """Align `frame` to a keyframe from a constant-velocity prediction, and return whether that succeeded."""
        predicted_pose = self.pose @ self._velocity
        self._velocity = np.eye(4)
        nearest_index, _ = self._find_nearest_keyframe(predicted_pose)
        # The nearest keyframe may contain a hand that has since left, so each failure also tries an earlier one.
        earlier_index = list(self._nodes)[(-2 - 2 * self._consecutive_failure_count) % len(self._nodes)]
        for reference_index in dict.fromkeys([nearest_index, earlier_index]):
            if estimate := self._estimate_pose(reference_index, downsampled, predicted_pose, meal_region):
                break
        else:
            return False
        if not self._consecutive_failure_count:
            self._velocity = np.linalg.solve(self.pose, estimate.pose)
        self.pose, self._previous_score = estimate.pose, estimate.score
        _, nearest_angle_rad = self._find_nearest_keyframe(estimate.pose)
        if nearest_angle_rad > self._keyframe_spacing_rad:
            self._add_edges(reference_index, estimate, downsampled, meal_region)
            self._add_keyframe(frame, downsampled, meal_region)
        return True

    def _estimate_pose(
        self, reference_index: int, downsampled: DownsampledFrame, predicted_pose: FloatArray, meal_region: MealRegion
    ) -> PoseEstimate | None:
        """Return the best alignment to one keyframe, trying increasingly wide searches, or None if all fail."""
        aligner = self._create_aligner(reference_index, downsampled, meal_region)
        if aligner.is_static:
            return PoseEstimate(self._node_poses[reference_index], np.zeros((6, 6)), self._previous_score)

        def generate_candidates() -> Iterator[PoseEstimate | None]:
            yield aligner.refine_pose(predicted_pose)
            yield aligner.search_rotations(self.pose, self._estimate_pivot_m())
            yield aligner.search_weak_directions(predicted_pose)
            # The camera may have jumped, so relocalise by detecting the meal again.
            if new_region := find_meal_region(downsampled):
                azimuth_rad = float(compute_azimuths_rad(new_region.to_camera) - compute_azimuths_rad(self.pose))
                yield aligner.search_rotations(new_region.to_camera @ make_rotation([0, 0, azimuth_rad]))

        # Wood grain correlates with its own translations, so a score below the previous one may be a local optimum.
        best_estimate = None
        for estimate in filter(None, generate_candidates()):
            if best_estimate is None or estimate.score > best_estimate.score:
                best_estimate = estimate
            if best_estimate.score > self._previous_score - SCORE_TOLERANCE:
                break
        if best_estimate is not None:
            return best_estimate

        # The texture may be specular highlights or noise. Ignore it only if geometry constrains every direction.
        aligner = aligner.copy_without_texture()
        best_estimate = aligner.refine_pose(predicted_pose) or aligner.search_rotations(
            self.pose, self._estimate_pivot_m()
        )
        return best_estimate if best_estimate and best_estimate.max_std_m < MAX_POSE_STD_M else None

    def _estimate_pivot_m(self) -> FloatArray:
        """Return the (2,) centre of the turntable, or the origin if the poses so far fit none."""
        turntable = fit_turntable(self.odometry_poses)
        return np.zeros(2) if turntable is None else turntable.centre_m

    def _create_aligner(self, index: int, downsampled: DownsampledFrame, meal_region: MealRegion) -> DirectAligner:
        return DirectAligner(self._nodes[index].landmark_model, downsampled, max(meal_region.noise_m, MIN_NOISE_M))

    def _add_edges(
        self, reference_index: int, estimate: PoseEstimate, downsampled: DownsampledFrame, meal_region: MealRegion
    ) -> None:
        """Add the next keyframe's odometry edge, and the loop-closure and wide-baseline edges that limit drift."""
        new_index, pose = len(self._node_poses), estimate.pose
        estimates: dict[int, PoseEstimate | None] = {reference_index: estimate}

        loop_index, loop_angle_rad = self._find_nearest_keyframe(pose, end_index=new_index - LOOP_CLOSURE_MIN_AGE)
        if loop_angle_rad < MAX_LOOP_CLOSURE_ANGLE_RAD and loop_index not in estimates:
            aligner = self._create_aligner(loop_index, downsampled, meal_region)
            estimates[loop_index] = aligner.refine_pose(pose) or aligner.search_rotations(pose)

        # Adjacent keyframes constrain the axis poorly: an error of 0.01 mm over a 5° step moves it by 0.1 mm.
        angle_rad = WIDE_BASELINE_ANGLES_RAD[new_index % len(WIDE_BASELINE_ANGLES_RAD)]
        candidates = [self._find_nearest_keyframe(pose @ make_rotation([0, 0, sign * angle_rad])) for sign in (1, -1)]
        wide_baseline_index, _ = min(candidates, key=lambda candidate: candidate[1])
        if wide_baseline_index not in estimates:
            aligner = self._create_aligner(wide_baseline_index, downsampled, meal_region)
            estimates[wide_baseline_index] = aligner.refine_pose(pose, is_pose_trusted=True)

        for index, edge_estimate in estimates.items():
            if edge_estimate:
                self._edges.append(PoseGraphEdge(index, new_index, edge_estimate))

    def _add_keyframe(self, frame: RGBDFrame, downsampled: DownsampledFrame, meal_region: MealRegion) -> None:
        keyframe = Keyframe.from_frame(frame, self.pose, meal_region.radius_m + TABLE_MARGIN_M)
        landmark_model = LandmarkModel.from_frame(downsampled, self.pose, meal_region)
        self._nodes[len(self._node_poses)] = _Node(keyframe, landmark_model)
        self._node_poses.append(self.pose)
        if len(self._nodes) > self._max_keyframes:
            self._cull_keyframe()

    def _cull_keyframe(self) -> None:
        """Remove the most redundant keyframe, and increase the spacing required of later ones."""
        indices = list(self._nodes)
        angles_rad = [self._find_nearest_keyframe(self._node_poses[index], end_index=index)[1] for index in indices]
        del self._nodes[indices[np.argmin(angles_rad)]]
        self._keyframe_spacing_rad = max(self._keyframe_spacing_rad, 1.1 * min(angles_rad))

    def _find_nearest_keyframe(self, pose: FloatArray, end_index: float = np.inf) -> tuple[int, float]:
        """Return the index, below `end_index`, of the stored keyframe nearest to `pose`, and its angle in radians."""
        indices = [index for index in self._nodes if index < end_index]
        if not indices:
            return -1, np.inf
        poses = np.array([self._node_poses[index] for index in indices])
        rotation_cosines = ((poses[:, :3, :3] * pose[:3, :3]).sum(axis=(1, 2)) - 1) / 2
        baselines_m = np.linalg.norm(compute_camera_centres(poses) - compute_camera_centres(pose), axis=1)
        parallaxes_rad = baselines_m / np.linalg.norm(pose[:3, 3])
        angles_rad = np.maximum(np.arccos(np.clip(rotation_cosines, -1, 1)), parallaxes_rad)
        return indices[angles_rad.argmin()], float(angles_rad.min())
