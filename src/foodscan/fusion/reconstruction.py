"""The fusion pipeline: track the frames, optimise the poses, integrate the keyframes and check the result."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.fusion import FusionReason
from foodscan.errors import GeometryError
from foodscan.fusion.integration import integrate_keyframes
from foodscan.fusion.options import MAX_MARGIN_MM, FusionOptions
from foodscan.fusion.poses import compute_coverage_deg, fit_turntable
from foodscan.fusion.quality import check_consistency, check_coverage, check_turntable
from foodscan.fusion.region import find_integration_region
from foodscan.fusion.tracker import Tracker
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.units import MM_PER_M

# This many keyframes suffice to locate the surface approximately.
MAX_SAMPLED_KEYFRAMES = 12
# A recording that covers less also reports its middle frame, for single-view estimation.
MIN_FULL_COVERAGE_DEG = 270
# With less coverage the plate occludes a narrow margin behind it, and too little remains to detect the table.
MIN_NARROW_MARGIN_COVERAGE_DEG = 180
_DEFAULT_OPTIONS = FusionOptions()


@dataclass(frozen=True, eq=False)
class FusionResult:
    """The fused surface of a recording, in the scene frame."""

    mesh: Mesh
    """The meal and a margin of its support, in metres."""
    serial: str | None
    """The camera's serial number, if the frames have one."""
    metres_per_unit: float
    """The depth unit of the frames."""
    up: FloatArray
    """(3,) the turntable's axis, or the table's normal if there is no turntable."""
    middle_frame: tuple[int, list[list[float]]] | None
    """Index and (4, 4) pose of the middle tracked frame. None if coverage reaches `MIN_FULL_COVERAGE_DEG`."""
    diagnostics: tuple[Diagnostic, ...]


def fuse_frames(frames: Iterable[RGBDFrame], options: FusionOptions = _DEFAULT_OPTIONS) -> FusionResult | None:
    """Return the fused surface of the meal in `frames`, or None if they contain no meal.

    Args:
        frames: The frames of one camera, in recording order. They are iterated once, and only keyframes are stored.
        options: Voxel size, keyframe limit, margin and required coverage.

    Raises:
        GeometryError: A meal was tracked, but its keyframes have no surface in common.
    """
    tracker = Tracker(options.max_views)
    tracked_frames = []
    for frame_index, frame in enumerate(frames):
        if tracker.track_frame(frame):
            tracked_frames.append((frame_index, tracker.pose, tracker.meal_region))
    if tracker.meal_region is None:
        return None
    noise_m = tracker.meal_region.noise_m

    keyframes = tracker.optimise_keyframes()
    poses = np.array([keyframe.pose for keyframe in keyframes])
    coverage_deg = compute_coverage_deg(poses)
    turntable = fit_turntable(poses)
    if turntable is not None:
        keyframes = [replace(keyframe, pose=pose) for keyframe, pose in zip(keyframes, turntable.poses, strict=True)]

    sampled_keyframes = keyframes[:: len(keyframes) // MAX_SAMPLED_KEYFRAMES + 1]
    clouds = [keyframe.compute_points() for keyframe in sampled_keyframes]
    margin_mm = options.margin_mm if coverage_deg >= MIN_NARROW_MARGIN_COVERAGE_DEG else MAX_MARGIN_MM
    region = find_integration_region(sampled_keyframes, clouds, noise_m, margin_mm / MM_PER_M, turntable)
    voxel_m = options.voxel_mm / MM_PER_M
    mesh = None if region is None else integrate_keyframes(keyframes, clouds, region, voxel_m, noise_m)
    if region is None or mesh is None:
        if len(keyframes) > 1:
            raise GeometryError(Diagnostic(FusionReason.NO_CONSISTENT_SURFACE))
        return None

    # Frames from before a reinitialisation have poses in another scene frame.
    frame_poses = [(index, pose) for index, pose, meal_region in tracked_frames if meal_region is tracker.meal_region]
    middle_index, middle_pose = frame_poses[len(frame_poses) // 2]
    return FusionResult(
        mesh=mesh,
        serial=frame.serial,
        metres_per_unit=frame.metres_per_unit,
        up=np.array([0.0, 0.0, 1.0]) if turntable is None else turntable.up,
        middle_frame=(middle_index, middle_pose.tolist()) if coverage_deg < MIN_FULL_COVERAGE_DEG else None,
        diagnostics=(
            *check_coverage(tracker, options.min_turn_deg),
            *check_turntable(poses, turntable, region),
            *check_consistency(mesh, sampled_keyframes, clouds, noise_m),
        ),
    )
