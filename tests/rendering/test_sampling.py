"""Occupancy points, point clouds, cloud preparation and simulated sensor noise."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.errors import GeometryError
from foodscan.geometry.camera import Camera
from foodscan.geometry.cloud_preparation import compute_voxel_means, prepare_cloud
from foodscan.geometry.mesh import Meal
from foodscan.geometry.sensor_noise import D415, add_sensor_noise
from foodscan.rendering.options import SampleOptions
from foodscan.rendering.sampling import sample_clouds, sample_occupancy
from support.analytic_meals import (
    BALL_CENTRE,
    assemble_meal,
    compute_ball_sdf_m,
    compute_slab_sdf_m,
    make_ball,
    make_ball_on_slab,
    make_slab,
    render_small_views,
)

DEPTH_CAMERA = Camera(320, 240, np.array([[930, 0, 159.5], [0, 930, 119.5], [0, 0, 1]]), np.eye(4))


def test_occupancy_matches_analytic_solids_and_volume():
    meal = make_ball_on_slab()
    occupancy = sample_occupancy(meal, SampleOptions(surface_points=20_001), (0,))
    assert len(occupancy.points) == 120_001
    ball_sdf_m, slab_sdf_m = compute_ball_sdf_m(occupancy.points), compute_slab_sdf_m(occupancy.points)
    is_unambiguous = (np.abs(ball_sdf_m) > 5e-5) & (np.abs(slab_sdf_m) > 1e-6)
    assert (occupancy.plate == (slab_sdf_m < 0))[is_unambiguous].all()
    assert (occupancy.dish == (np.minimum(ball_sdf_m, slab_sdf_m) < 0))[is_unambiguous].all()
    cube_m3, uniform_count = np.ptp(occupancy.bounds, axis=0).prod(), occupancy.uniform_count
    assert occupancy.dish[:uniform_count].mean() * cube_m3 == pytest.approx(meal.dish.volume_m3, rel=0.06)
    assert occupancy.plate[uniform_count:].mean() > 20 * occupancy.plate[:uniform_count].mean()


def test_intersection_of_overlapping_solids_is_occupied():
    occupancy = sample_occupancy(assemble_meal(make_slab(BALL_CENTRE), make_ball()), SampleOptions(), (0,))
    in_intersection = occupancy.plate & (compute_ball_sdf_m(occupancy.points) < -1e-4)
    assert in_intersection.sum() > 100
    assert occupancy.dish[in_intersection].all()


def test_food_without_plate_has_no_plate_occupancy():
    options = SampleOptions(uniform_points=2000, surface_points=0)
    occupancy = sample_occupancy(Meal(make_ball(), None, make_ball()), options, (0,))
    assert occupancy.dish.mean() == pytest.approx(np.pi / 6 / 1.1**3, abs=0.04)
    assert not occupancy.plate.any()


def test_partial_clouds_contain_only_visible_food():
    meal = make_ball_on_slab()
    views = render_small_views(meal, views=4, rgb=False)
    views[3] = replace(views[3], mask=np.minimum(views[3].mask, 1))
    clouds = sample_clouds(meal.food, views, SampleOptions(), (0,))
    assert clouds.partial.shape == (4, 2048, 3)
    assert np.abs(compute_ball_sdf_m(clouds.complete)).max() < 5e-5
    assert clouds.complete.mean(axis=0) == pytest.approx(BALL_CENTRE, abs=2e-4)
    for view, cloud in zip(views[:3], clouds.partial, strict=False):
        assert np.abs(compute_ball_sdf_m(cloud)).max() < 5e-5
        assert ((cloud - BALL_CENTRE) @ (view.camera.camera_to_world[:3, 3] - BALL_CENTRE) > 0).all()
        assert len(np.unique(cloud, axis=0)) == (view.mask == 2).sum()
    assert np.isnan(clouds.partial[3]).all()


def test_prepare_cloud_removes_outliers_centres_and_preserves_scale():
    rng = np.random.default_rng(0)
    outliers = BALL_CENTRE + 0.3 + rng.normal(0, 0.05, (12, 3))
    prepared = prepare_cloud(np.vstack([make_ball().vertices, outliers]), 2048, rng)
    assert prepared.points.shape == (2048, 3)
    assert prepared.centroid == pytest.approx(BALL_CENTRE, abs=5e-4)
    assert np.abs(compute_ball_sdf_m(prepared.points + prepared.centroid)).max() < 1e-4


def test_prepare_cloud_accepts_one_point_and_rejects_none():
    points = np.array([[0, 0, 0], [0.001, 0, 0], [0.01, 0, 0]])
    assert compute_voxel_means(points, 0.002)[:, 0] == pytest.approx([0.0005, 0.01])
    assert (prepare_cloud(points[:1], 8, np.random.default_rng(0)).points == 0).all()
    with pytest.raises(GeometryError):
        prepare_cloud(points[:0], 8, np.random.default_rng(0))


@pytest.mark.parametrize("range_m", [1.0, 2.0])
def test_sensor_noise_is_quadratic_in_range_and_quantised_to_millimetres(range_m):
    noisy_depth_m = add_sensor_noise(np.full((240, 320), range_m), DEPTH_CAMERA, np.random.default_rng(0))
    expected_std_m = range_m**2 * D415.disparity_noise_px / (D415.focal_px * D415.baseline_m)
    assert noisy_depth_m.std() == pytest.approx(expected_std_m, rel=0.08)
    assert noisy_depth_m.mean() == pytest.approx(range_m, abs=expected_std_m / 10)
    assert np.abs(noisy_depth_m * 1000 - np.rint(noisy_depth_m * 1000)).max() < 1e-3


def test_foreground_object_causes_stereo_occlusion_on_its_left():
    depth_m = np.full((240, 320), 0.8)
    depth_m[:, 150:200], depth_m[:, 300:] = 0.6, 0
    is_column_invalid = (add_sensor_noise(depth_m, DEPTH_CAMERA, np.random.default_rng(0)) == 0).all(axis=0)
    occlusion_px = round(930 * D415.baseline_m * (1 / 0.6 - 1 / 0.8))
    assert is_column_invalid[150 - occlusion_px : 150].all()
    assert not is_column_invalid[: 149 - occlusion_px].any()
    assert not is_column_invalid[151:198].any()
    assert is_column_invalid[300:].all()


@pytest.mark.parametrize(("tilt_deg", "expected_invalid_fraction"), [(55, 0), (77.5, 0.5), (87, 1)])
def test_depth_is_invalid_at_grazing_angles(tilt_deg, expected_invalid_fraction):
    depth_m = (0.8 / (DEPTH_CAMERA.compute_pixel_rays() @ [0, np.tan(np.radians(tilt_deg)), 1])).clip(0, 5)
    noisy_depth_m = add_sensor_noise(depth_m, DEPTH_CAMERA, np.random.default_rng(0))
    assert (noisy_depth_m[115:125] == 0).mean() == pytest.approx(expected_invalid_fraction, abs=0.05)
