"""Volumes and diagnostics from single frames of solids with known volumes."""

from dataclasses import replace

import numpy as np
import pytest
import trimesh

from foodscan.diagnostics.estimate import EstimateReason
from foodscan.estimate.dish_detection import detect_dish
from foodscan.estimate.food_volumes import measure_observation
from foodscan.estimate.frame_observation import observe_frame
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.estimate.quality import ReviewThresholds, check_dish, check_interval
from foodscan.estimate.uncertainty import compute_interval_cm3
from foodscan.geometry.transforms import make_rotation, make_scaling
from support.analytic_meshes import (
    DOME_CM3,
    FLOOR_MM,
    PLATE_EDGE,
    RED,
    make_arc,
    make_dome_on_plate,
    make_plate,
    make_pot_of_dip,
    revolve_profile,
)
from support.rgbd_frames import (
    BOWL_PROFILE_MM,
    BOWL_SOUP_CM3,
    make_bowl_of_soup,
    make_sphere,
    place_solid,
    render_frame,
    translate_mesh,
)


def measure_frame(frame, plates=()):
    return measure_observation(observe_frame(frame), plates)[0]


def measure_scene(*meshes, plates=(), **view_options):
    return measure_frame(render_frame(*meshes, **view_options), plates)


def get_review_codes(result):
    return [diagnostic.code for diagnostic in result.diagnostics if diagnostic.requires_review]


def assert_interval_contains(result, true_cm3):
    lower_cm3, upper_cm3 = compute_interval_cm3(result.volume_cm3, result.std_cm3)
    assert lower_cm3 <= true_cm3 <= upper_cm3


@pytest.mark.parametrize(
    "shape",
    [
        trimesh.creation.icosphere(4, 30),
        trimesh.creation.torus(27, 13, 64, 48),
        trimesh.creation.capsule(40, 14, [48, 48], make_rotation([0, np.pi / 2, 0])),
        trimesh.creation.box((50, 40, 35)),
        trimesh.creation.cylinder(30, 8, 96),
    ],
    ids=["sphere", "donut", "sausage", "cake", "pancake"],
)
@pytest.mark.parametrize("elevation_deg", [45, 65])
def test_occluded_side_is_completed_on_inferred_plate(shape, elevation_deg):
    food, true_cm3 = place_solid(shape)
    result = measure_scene(make_plate(), food, elevation_deg=elevation_deg)
    assert result.volume_cm3 == pytest.approx(true_cm3, rel=0.06)
    assert_interval_contains(result, true_cm3)
    assert result.uncompleted_volume_cm3 < result.volume_cm3
    assert not get_review_codes(result)


@pytest.mark.parametrize("seed", range(4))
def test_volume_is_invariant_to_camera_pose_and_depth_unit(seed):
    rng = np.random.default_rng(seed)
    pose = {"azimuth_deg": rng.uniform(0, 360), "roll_deg": rng.uniform(0, 360), "elevation_deg": rng.uniform(45, 90)}
    frame = render_frame(make_dome_on_plate(), seed=seed, **pose)
    coarse, fine = (
        measure_frame(replace(frame, depth=frame.depth * units_per_mm, metres_per_unit=0.001 / units_per_mm))
        for units_per_mm in (1, 10)
    )
    assert coarse.volume_cm3 == pytest.approx(DOME_CM3, rel=0.03)
    assert fine.volume_cm3 == pytest.approx(coarse.volume_cm3, rel=0.003)


def test_centred_white_heap_is_not_fitted_as_plate():
    heap = revolve_profile(make_arc(80, FLOOR_MM - 72, np.degrees(np.arccos(72 / 80))))
    true_cm3 = np.pi * 8**2 * (3 * 80 - 8) / 3 / 1e3
    assert measure_scene(make_plate(), heap).volume_cm3 == pytest.approx(true_cm3, rel=0.05)


def test_floor_is_inferred_from_narrow_strip_around_pancake():
    pancake, true_cm3 = place_solid(trimesh.creation.cylinder(40, 8, 96))
    assert measure_scene(make_plate(), pancake).volume_cm3 == pytest.approx(true_cm3, rel=0.06)


def test_sauce_in_front_of_cake_is_not_mirrored():
    sauce, sauce_cm3 = place_solid(trimesh.creation.box((50, 40, 1.5)), x=15)
    cake, cake_cm3 = place_solid(trimesh.creation.box((30, 40, 35)), x=-25)
    result = measure_scene(make_plate(), sauce, cake, azimuth_deg=0, elevation_deg=45)
    assert result.volume_cm3 == pytest.approx(sauce_cm3 + cake_cm3, rel=0.06)


def test_separate_foods_are_measured_and_adjacent_cup_is_excluded():
    (large, large_cm3), (small, small_cm3) = make_sphere(20, y=22), make_sphere(14, y=-25)
    cup, _ = place_solid(trimesh.creation.cylinder(25, 50), y=115, base_height_mm=0)
    result = measure_scene(make_plate(), large, small, cup, azimuth_deg=0)
    assert [piece.volume_cm3 for piece in result.pieces] == pytest.approx([large_cm3, small_cm3], rel=0.08)
    assert EstimateReason.SMALL_ADJACENT_OBJECT in [diagnostic.code for diagnostic in result.diagnostics]


def test_food_on_table_is_measured_without_colour():
    food, true_cm3 = make_sphere(35, base_height_mm=0)
    result = measure_frame(replace(render_frame(food), colour=None), plates=None)
    assert_interval_contains(result, true_cm3)
    assert not get_review_codes(result)


def test_plate_is_detected_on_kitchen_scale():
    kitchen_scale, _ = place_solid(trimesh.creation.box((200, 220, 25)), base_height_mm=0)
    result = measure_scene(kitchen_scale, translate_mesh(make_dome_on_plate(), z=25))
    assert result.volume_cm3 == pytest.approx(DOME_CM3, rel=0.04)


def test_depth_hole_next_to_food_is_not_counted():
    frame = render_frame(make_dome_on_plate(), elevation_deg=85)
    frame.depth[215:260, 358:375], frame.colour[215:260, 358:375] = 0, RED
    assert measure_frame(frame).volume_cm3 == pytest.approx(DOME_CM3, rel=0.06)


def test_soup_requires_matching_reference_bowl():
    bowl = revolve_profile(BOWL_PROFILE_MM)
    wider = ReferencePlate.from_mesh("wider", bowl.apply_transform(make_scaling(1.1)))
    recognised = measure_scene(make_bowl_of_soup(), plates=[wider, ReferencePlate.from_mesh("matching", bowl)])
    inferred = measure_scene(make_bowl_of_soup(), plates=[wider])
    assert (recognised.plate_id, get_review_codes(recognised)) == ("matching", [])
    assert recognised.volume_cm3 == pytest.approx(BOWL_SOUP_CM3, rel=0.02)
    assert inferred.plate_id is None
    assert get_review_codes(inferred)[0] is EstimateReason.DISH_FLOOR_OCCLUDED
    assert_interval_contains(inferred, BOWL_SOUP_CM3)
    assert inferred.std_cm3 > 5 * recognised.std_cm3


def test_similar_plate_with_deeper_floor_is_rejected():
    deeper = revolve_profile([(0, FLOOR_MM - 3), (40.5, FLOOR_MM - 3), *PLATE_EDGE[1:]])
    result = measure_scene(make_dome_on_plate(), plates=[ReferencePlate.from_mesh("deeper", deeper)])
    assert result.plate_id is None
    assert get_review_codes(result) == [EstimateReason.PLATE_NOT_RECOGNISED]
    assert result.volume_cm3 == pytest.approx(DOME_CM3, rel=0.03)


def test_floor_is_detected_when_rim_has_another_colour():
    floor_and_wall = revolve_profile([(0, FLOOR_MM), *PLATE_EDGE[:1], (60, 15)])
    rim = revolve_profile([(60, 15), *PLATE_EDGE[1:]], (30, 50, 160))
    sphere, true_cm3 = make_sphere(22)
    result = measure_scene(floor_and_wall, rim, sphere)
    assert result.volume_cm3 == pytest.approx(true_cm3, rel=0.06)
    assert not get_review_codes(result)


@pytest.mark.parametrize(
    ("meshes", "expected_code"),
    [
        ([revolve_profile([*make_arc(50, 45, 90), (30, 0)])], EstimateReason.NO_PLATE_IN_VIEW),
        (
            [make_plate(), revolve_profile([(0, 13), (57, 13)]), make_sphere(15, base_height_mm=13)[0]],
            EstimateReason.HIGH_PLATE_FLOOR,
        ),
        (
            [make_plate(), revolve_profile([(0, 9), (30, 9), (34, 35), (37, 35), (34, 5)])],
            EstimateReason.SECOND_DISH_IN_VIEW,
        ),
        ([make_plate(), make_pot_of_dip(20)], EstimateReason.SECOND_DISH_IN_VIEW),
        ([make_plate(), make_pot_of_dip(24, y_mm=-16), make_sphere(19, y=24)[0]], EstimateReason.SECOND_DISH_IN_VIEW),
        (
            [make_plate(), place_solid(trimesh.creation.box((10, 110, 4)), base_height_mm=12)[0]],
            EstimateReason.CUTLERY_IN_VIEW,
        ),
        ([make_dome_on_plate(), translate_mesh(make_dome_on_plate(), y=150)], EstimateReason.LARGE_ADJACENT_OBJECT),
    ],
    ids=["heaped bowl", "berry in milk", "ramekin", "small pot", "pot touching food", "knife", "two plates"],
)
def test_ambiguous_scene_is_flagged_for_review(meshes, expected_code):
    assert expected_code in get_review_codes(measure_scene(*meshes))


def test_food_without_depth_is_flagged_for_review():
    frame = render_frame(make_plate(), make_sphere(20, y=22)[0], make_sphere(20, y=-22)[0], azimuth_deg=0)
    frame.depth[:, 321:][(frame.colour[:, 321:] == RED).all(axis=2)] = 0
    assert get_review_codes(measure_frame(frame))[0] is EstimateReason.MISSING_DEPTH


def test_donut_on_table_is_not_fitted_as_plate():
    donut, true_cm3 = place_solid(trimesh.creation.torus(32, 12, 64, 48), base_height_mm=0)
    assert measure_scene(donut, elevation_deg=70).volume_cm3 == pytest.approx(true_cm3, rel=0.06)


@pytest.mark.parametrize(
    ("threshold", "expected_code", "expected_limit"),
    [
        ({"min_elevation_deg": 60}, EstimateReason.LOW_CAMERA_ELEVATION, "minimum 60°"),
        ({"max_pixel_size_m": 0.0005}, EstimateReason.COARSE_PIXELS, "limit 0.5 mm"),
        ({"min_valid_depth_fraction": 1.01}, EstimateReason.LOW_VALID_DEPTH_FRACTION, "minimum 101%"),
        ({"max_depth_hole_width_m": -0.001}, EstimateReason.MISSING_DEPTH, "limit -1 mm"),
        ({"max_floor_height_m": 0.002}, EstimateReason.HIGH_PLATE_FLOOR, "limit 2.0 mm"),
    ],
)
def test_exceeded_threshold_is_reported_with_its_limit(threshold, expected_code, expected_limit):
    dish = detect_dish(observe_frame(render_frame(make_dome_on_plate())))
    (diagnostic,) = check_dish(dish, (), ReviewThresholds(**threshold))
    assert diagnostic.code is expected_code
    assert expected_limit in str(diagnostic)


def test_wide_interval_is_flagged_for_review():
    assert not list(check_interval(100, (80, 120)))
    (diagnostic,) = check_interval(100, (80, 130))
    assert diagnostic.code is EstimateReason.WIDE_INTERVAL
    assert "±25% of the volume (limit ±20%)" in str(diagnostic)
