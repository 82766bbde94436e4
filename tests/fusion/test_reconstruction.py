"""Fusion of synthetic recordings, compared with their ground-truth solids."""

import tracemalloc
from dataclasses import replace
from itertools import chain, repeat

import numpy as np
import pytest

from foodscan.diagnostics.fusion import FusionReason
from foodscan.fusion.options import FusionOptions
from foodscan.fusion.poses import fit_turntable
from foodscan.fusion.reconstruction import fuse_frames
from foodscan.fusion.tracker import Tracker
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.sensor_noise import StereoSensor
from foodscan.geometry.transforms import make_translation
from support.rgbd_scenes import (
    BROWN,
    GREY,
    ORANGE,
    REVOLUTION_ANGLES_DEG,
    WHITE,
    Scene,
    make_ball,
    make_box,
    make_meal,
    make_plate,
)

OFF_CENTRE = make_translation([0.02, 0.01, 0])
ROOM = [make_box((0.06, 0.06, 0.12), GREY, (-0.05, 0.23, -0.025)), make_box((0.02, 1, 0.5), BROWN, (-0.3, 0, -0.025))]
SCENES = {
    "orbit": Scene(make_meal(), turntable=False),
    "circular white plate on turntable": Scene(make_plate(), turntable=True),
    "circular white plate in orbit": Scene(make_plate(), turntable=False),
    "white meal on untextured turntable": Scene(make_meal(WHITE), turntable=True, patterned=False),
    "off centre with static clutter": Scene(
        make_meal().apply_transform(OFF_CENTRE), turntable=True, patterned=False, room=ROOM
    ),
    "turntable wider than image": Scene(make_meal(), turntable=True, disc_radius_m=0.28),
    "white meal on untextured table": Scene(make_meal(WHITE), turntable=False, patterned=False),
    "planar sides": Scene(make_box((0.16, 0.03, 0.03), ORANGE), turntable=False),
    "separated foods": Scene(
        concatenate_meshes([make_ball(0.02, ORANGE, (x, 0, 0)) for x in (-0.06, 0.06)]), turntable=True
    ),
}
# The codes whose fix is a patterned mat.
MISSING_TEXTURE_CODES = {
    FusionReason.INCOMPLETE_COVERAGE,
    FusionReason.UNOBSERVABLE_ROTATION,
    FusionReason.INCONSISTENT_FRAMES,
}
# Coverage is measured about the meal's centre, which is accurate to a few millimetres.
COVERAGE_TOLERANCE_DEG = 2


def get_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics]


def assert_matches_subject(scene, result, max_std_mm=0.12):
    errors_mm = scene.compute_errors_mm(result.mesh)
    # Over the 100 cm² of a small food, 0.05 mm is 0.5 % of its volume.
    assert abs(errors_mm.mean()) < 0.05
    assert errors_mm.std() < max_std_mm
    assert np.ptp(result.mesh.bounds[:, 2]) == pytest.approx(np.ptp(scene.subject.bounds[:, 2]), abs=0.002)


@pytest.mark.parametrize("scene_name", SCENES)
def test_fused_surface_matches_subject(scene_name):
    result = fuse_frames(SCENES[scene_name].render_frames(REVOLUTION_ANGLES_DEG))
    assert result.diagnostics == ()
    assert_matches_subject(SCENES[scene_name], result)


def test_integration_averages_d435_noise():
    scene = Scene(make_meal(), turntable=True, sensor=StereoSensor(0.05, 425, 0.12))
    result = fuse_frames(scene.render_frames(REVOLUTION_ANGLES_DEG))
    assert result.diagnostics == ()
    assert_matches_subject(scene, result, max_std_mm=0.3)


def test_mesh_is_coloured_outward_deterministic_and_cropped_to_turntable(turntable_scene, revolution_frames):
    result = fuse_frames(revolution_frames)
    mesh = result.mesh
    assert_matches_subject(turntable_scene, result)
    assert result.up == pytest.approx([0, 0, 1], abs=0.002)
    assert mesh.bounds[0, 2] == pytest.approx(0.025, abs=0.002)
    assert np.ptp(mesh.bounds[:, :2], axis=0) == pytest.approx([0.27, 0.27], abs=0.015)
    assert mesh.area_vectors.sum(axis=0)[2] > 0.05
    red, _, blue = mesh.colours[mesh.vertices[:, 2] > 0.055].mean(axis=0)
    assert red > 3 * blue
    assert np.array_equal(fuse_frames(revolution_frames).mesh.vertices, mesh.vertices)


def test_meal_is_tracked_without_colour(turntable_scene, revolution_frames):
    result = fuse_frames(replace(frame, colour=None) for frame in revolution_frames)
    assert result.diagnostics == ()
    assert_matches_subject(turntable_scene, result)


def test_fit_turntable_recovers_axis_and_rejects_orbit(turntable_scene):
    turntable_poses = np.array([turntable_scene.compute_pose(angle) for angle in REVOLUTION_ANGLES_DEG]) @ OFF_CENTRE
    orbit_poses = np.array([SCENES["orbit"].compute_pose(angle) for angle in REVOLUTION_ANGLES_DEG])
    assert fit_turntable(turntable_poses).centre_m == pytest.approx([-0.02, -0.01], abs=1e-6)
    assert fit_turntable(orbit_poses) is None


def test_partial_revolution_reports_coverage(revolution_frames):
    (diagnostic,) = fuse_frames(revolution_frames[:19]).diagnostics
    assert diagnostic.code is FusionReason.INCOMPLETE_COVERAGE
    assert diagnostic.values["coverage_deg"] == pytest.approx(180, abs=COVERAGE_TOLERANCE_DEG)


def test_stationary_turntable_has_zero_coverage(turntable_scene):
    (diagnostic,) = fuse_frames(turntable_scene.render_frames([0] * 5)).diagnostics
    assert diagnostic.code is FusionReason.INCOMPLETE_COVERAGE
    assert diagnostic.values["coverage_deg"] == 0


def test_slow_rotation_is_tracked_despite_static_background(turntable_scene):
    (diagnostic,) = fuse_frames(turntable_scene.render_frames(np.arange(0, 21.1, 0.7))).diagnostics
    assert 16 <= diagnostic.values["coverage_deg"] <= 21


def test_lost_tracking_is_reported_and_relocalised(turntable_scene, revolution_frames):
    occluded_frame = replace(revolution_frames[0], depth=np.full_like(revolution_frames[0].depth, 200))
    result = fuse_frames([*revolution_frames[:10], *[occluded_frame] * 8, *revolution_frames[18:]])
    assert result.diagnostics[0].code is FusionReason.TRACKING_LOST
    assert result.diagnostics[0].values == {
        "lost_frame_count": 8,
        "frame_count": 36,
        "coverage_deg": pytest.approx(270, abs=COVERAGE_TOLERANCE_DEG),
    }
    assert_matches_subject(turntable_scene, result)


def test_leading_empty_frames_and_one_lost_frame_are_ignored(revolution_frames):
    empty_frame = replace(revolution_frames[0], depth=np.zeros_like(revolution_frames[0].depth))
    frames = [*[empty_frame] * 20, *revolution_frames[:10], empty_frame, *revolution_frames[11:]]
    assert fuse_frames(frames).diagnostics == ()
    assert fuse_frames([empty_frame]) is None


def test_displaced_meal_is_flagged(turntable_scene, revolution_frames):
    displaced_meal = turntable_scene.subject.apply_transform(make_translation([0.006, 0, 0]))
    later_frames = replace(turntable_scene, subject=displaced_meal).render_frames(REVOLUTION_ANGLES_DEG[18:])
    result = fuse_frames([*revolution_frames[:18], *later_frames])
    assert any(diagnostic.requires_review for diagnostic in result.diagnostics)


def test_displaced_food_is_flagged(turntable_scene, revolution_frames):
    box = make_box((0.05, 0.035, 0.03), ORANGE, (0.025, 0.015, 0.005))
    displaced_ball = make_ball(0.02, ORANGE, (-0.03, 0.02, 0.005))
    later_scene = replace(turntable_scene, subject=concatenate_meshes([make_plate(), box, displaced_ball]))
    result = fuse_frames([*revolution_frames[:18], *later_scene.render_frames(REVOLUTION_ANGLES_DEG[18:])])
    assert any(diagnostic.requires_review for diagnostic in result.diagnostics)


def test_displaced_food_is_flagged_when_tracking_succeeds(turntable_scene):
    before, after = (
        replace(turntable_scene, subject=concatenate_meshes([make_meal(), make_ball(0.011, ORANGE, (x, y, 0.005))]))
        for x, y in [(0.03, -0.04), (-0.03, 0.04)]
    )
    frames = [*before.render_frames(REVOLUTION_ANGLES_DEG[:18]), *after.render_frames(REVOLUTION_ANGLES_DEG[18:])]
    (diagnostic,) = fuse_frames(frames).diagnostics
    assert diagnostic.code is FusionReason.INCONSISTENT_FRAMES
    assert diagnostic.values["fraction"] > diagnostic.values["max_fraction"]


def test_unobservable_translation_is_flagged():
    scene = Scene(make_box((0.07,) * 3, ORANGE), turntable=False, patterned=False)
    assert MISSING_TEXTURE_CODES.intersection(get_codes(fuse_frames(scene.render_frames(REVOLUTION_ANGLES_DEG))))


@pytest.mark.parametrize("start_index", [0, 15])
def test_transient_hand_is_ignored(turntable_scene, revolution_frames, start_index):
    hand = make_box((0.3, 0.07, 0.025), ORANGE, (0.2, 0, 0.07))
    scene_with_hand = replace(turntable_scene, subject=concatenate_meshes([make_meal(), hand]))
    frames, interval = list(revolution_frames), slice(start_index, start_index + 2)
    frames[interval] = scene_with_hand.render_frames(REVOLUTION_ANGLES_DEG[interval])
    result = fuse_frames([*frames, *revolution_frames[:3]])
    assert result.diagnostics == ()
    assert np.ptp(result.mesh.bounds[:, 2]) == pytest.approx(0.045, abs=0.002)


def test_empty_table_returns_none():
    assert fuse_frames(Scene(make_box((0.001,) * 3, WHITE), turntable=False).render_frames([0, 10])) is None


def test_tracker_memory_is_independent_of_recording_length(revolution_frames):
    def measure_peak_bytes(revolution_count):
        tracemalloc.start()
        tracker = Tracker(FusionOptions().max_views)
        assert all(map(tracker.track_frame, chain.from_iterable(repeat(revolution_frames[::2], revolution_count))))
        _, peak_bytes = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return peak_bytes

    assert measure_peak_bytes(10) < 1.2 * measure_peak_bytes(1)


def test_keyframes_are_bounded_and_cover_all_azimuths():
    # The second revolution is at a higher elevation, so every frame has a new viewpoint.
    scenes = [replace(SCENES["orbit"], elevation_deg=min(30 + index, 62)) for index in range(45)]
    tracker = Tracker(max_keyframes=24)
    for index, scene in enumerate(scenes):
        assert tracker.track_frame(next(scene.render_frames([17 * index], seed=index)))
    camera_centres = np.linalg.inv([keyframe.pose for keyframe in tracker.optimise_keyframes()])[:, :3, 3]
    azimuths_deg = np.sort(np.degrees(np.arctan2(camera_centres[:, 1], camera_centres[:, 0])))
    assert len(camera_centres) <= 24 < len(tracker.odometry_poses)
    assert np.diff(azimuths_deg, append=azimuths_deg[0] + 360).max() < 40


@pytest.mark.parametrize("has_turntable", [True, False])
def test_circular_plate_on_untextured_support_is_flagged(has_turntable):
    scene = Scene(make_plate(), turntable=has_turntable, patterned=False)
    assert MISSING_TEXTURE_CODES.intersection(get_codes(fuse_frames(scene.render_frames(REVOLUTION_ANGLES_DEG))))


def test_unobservable_rotation_is_flagged_regardless_of_coverage():
    frames = Scene(make_plate(), turntable=False, patterned=False).render_frames(REVOLUTION_ANGLES_DEG, seed=1)
    assert get_codes(fuse_frames(frames, FusionOptions(min_turn_deg=0))) == [FusionReason.UNOBSERVABLE_ROTATION]
