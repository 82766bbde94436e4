"""Pose estimates, and properties of a trajectory: angular coverage and the turntable axis."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.transforms import make_rotation, make_transform_from_twist, make_translation
from foodscan.geometry.twists import compute_twists

# A typical distance from the scene origin, which makes rotations and translations comparable.
ROTATION_SCALE_M = 0.1
# (6,) metres of displacement for each unit of a twist (rotation vector, translation).
TWIST_SCALES_M = np.repeat([ROTATION_SCALE_M, 1], 3)
# A hand-held camera deviates more than this from a circle, and a turntable deviates less.
MAX_TURNTABLE_WOBBLE_M = 0.002
# A smaller deviation is tracking noise, so the fitted axis is more accurate than the individual poses.
TRACKING_NOISE_M = 0.0003
# Over a smaller angle, an axis fits any motion.
MIN_TURNTABLE_COVERAGE_DEG = 30
# The adjacent keyframes observe all the surface in an azimuth gap up to this size.
MAX_COVERED_GAP_DEG = 35


@dataclass(frozen=True, eq=False)
class PoseEstimate:
    """The result of aligning a frame to a keyframe."""

    pose: FloatArray
    """(4, 4) scene to camera."""
    information: FloatArray
    """(6, 6) information matrix of a twist in the scene frame."""
    score: float = 0.0
    """Geometric inlier fraction plus photometric correlation."""

    @property
    def principal_twists(self) -> FloatArray:
        """(6, 6) eigenvectors of `information` as rows, least constrained first, for each metre of displacement."""
        return np.linalg.eigh(self.information / np.outer(TWIST_SCALES_M, TWIST_SCALES_M))[1].T / TWIST_SCALES_M

    @property
    def max_std_m(self) -> float:
        """The standard error in the least constrained direction."""
        twist = self.principal_twists[0]
        return float(twist @ self.information @ twist) ** -0.5


@dataclass(frozen=True, eq=False)
class Turntable:
    """The fixed rotation axis of a recording."""

    up: FloatArray
    """(3,) axis direction in the scene frame."""
    centre_m: FloatArray
    """(2,) intersection of the axis with z = 0."""
    poses: FloatArray
    """(N, 4, 4) exact rotations about the axis, or the input poses if the wobble exceeds `TRACKING_NOISE_M`."""


def compute_camera_centres(poses: FloatArray) -> FloatArray:
    """Return the (..., 3) camera centres of (..., 4, 4) `poses`, in the scene frame."""
    return -np.einsum("...ji,...j->...i", poses[..., :3, :3], poses[..., :3, 3])


def compute_azimuths_rad(poses: FloatArray) -> FloatArray:
    """Return the (...) azimuths about the Z axis of the camera centres of (..., 4, 4) `poses`."""
    camera_centres = compute_camera_centres(poses)
    return np.arctan2(camera_centres[..., 1], camera_centres[..., 0])


def compute_coverage_deg(poses: FloatArray, max_gap_deg: float = MAX_COVERED_GAP_DEG) -> float:
    """Return the azimuth range that (N, 4, 4) `poses` cover, excluding gaps larger than `max_gap_deg`."""
    azimuths_deg = np.sort(np.degrees(compute_azimuths_rad(poses)))
    gaps_deg = np.diff(azimuths_deg, append=azimuths_deg[:1] + 360)
    return float(gaps_deg[gaps_deg <= max_gap_deg].sum())


def fit_turntable(poses: FloatArray) -> Turntable | None:
    """Fit a near-vertical rotation axis that is fixed in the camera frame, by linear least squares.

    Args:
        poses: (N, 4, 4) scene-to-camera transforms.

    Returns:
        None if the poses cover less than `MIN_TURNTABLE_COVERAGE_DEG`, or deviate from rotations about the axis by
        more than `MAX_TURNTABLE_WOBBLE_M`.
    """
    if compute_coverage_deg(poses) < MIN_TURNTABLE_COVERAGE_DEG:
        return None
    # Every pose maps the axis to the same line, so its direction and its points are null vectors of the deviations.
    deviations = (poses - poses.mean(axis=0))[:, :3].reshape(-1, 4)
    up = np.append(np.linalg.lstsq(deviations[:, :2], -deviations[:, 2], rcond=None)[0], 1)
    up /= np.linalg.norm(up)
    centre_m = np.linalg.lstsq(deviations[:, :2], -deviations[:, 3], rcond=None)[0]

    relative_poses = np.linalg.inv(poses[0]) @ poses
    angles_rad = compute_twists(relative_poses)[:, :3] @ up
    scene_to_axis = make_translation([*-centre_m, 0])
    rotations = np.array([make_rotation(up * angle_rad) for angle_rad in angles_rad])
    rotations = np.linalg.inv(scene_to_axis) @ rotations @ scene_to_axis
    # With its rotation removed, each pose is another measurement of the stationary camera's pose.
    residual_twists = compute_twists(relative_poses @ np.linalg.inv(rotations))
    wobble_m = np.linalg.norm(residual_twists.std(axis=0) * TWIST_SCALES_M)
    if wobble_m > MAX_TURNTABLE_WOBBLE_M:
        return None
    constrained_poses = poses[0] @ make_transform_from_twist(residual_twists.mean(axis=0)) @ rotations
    return Turntable(up, centre_m, constrained_poses if wobble_m < TRACKING_NOISE_M else poses)


def is_camera_stationary(poses: FloatArray) -> bool:
    """Return whether height and tilt are constant between most consecutive (N, 4, 4) `poses`, as on a tripod."""
    table_planes_m = np.column_stack([poses[:, :3, 2] * ROTATION_SCALE_M, compute_camera_centres(poses)[:, 2]])
    changes_m = np.linalg.norm(np.diff(table_planes_m, axis=0), axis=1)
    return bool(np.quantile(changes_m, 0.75) < TRACKING_NOISE_M)
