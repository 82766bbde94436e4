"""The virtual scanners are unbiased, and reproduce the artefacts of real ones."""

import numpy as np
import open3d
import pytest

from foodscan.geometry.arrays import normalise_vectors
from foodscan.geometry.mesh import PLATE_LABEL
from foodscan.geometry.topology import find_boundary_vertices, label_mesh_components
from foodscan.seeding import create_rng
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.mesh_scanner import SCANNER_PROFILES, fuse_depth_views, scan_mesh
from foodscan.simulate.options import MealOptions
from foodscan.simulate.rgbd_camera import record_frames


@pytest.fixture(scope="module")
def plated_orange():
    return generate_meal(MealOptions(categories=("orange",), plates=1, alone=0), 0).meal


@pytest.mark.parametrize("profile_name", SCANNER_PROFILES)
def test_fused_food_surface_is_unbiased(plated_orange, profile_name):
    dish, food = plated_orange.dish, plated_orange.food
    fused = fuse_depth_views(dish, SCANNER_PROFILES[profile_name], create_rng(profile_name), include_table=False)
    scene = open3d.t.geometry.RaycastingScene()
    scene.add_triangles(dish.vertices.astype(np.float32), dish.faces.astype(np.uint32))
    query_points = fused.centroids.astype(np.float32)
    signed_distances_m = scene.compute_signed_distance(query_points).numpy()
    is_food = dish.labels[scene.compute_closest_points(query_points)["primitive_ids"].numpy()] > PLATE_LABEL
    assert fused.areas_m2[is_food].sum() > 0.6 * food.areas_m2.sum()
    assert abs(signed_distances_m[is_food] @ fused.areas_m2[is_food]) < 0.01 * food.volume_m3
    assert 0.03e-3 < signed_distances_m[is_food].std() < 0.5e-3
    red, _, blue = np.median(fused.colours[fused.faces[is_food, 0]], axis=0)
    assert red > 200 and blue < 60


def test_scan_is_open_with_negative_y_up_and_outliers(plated_orange):
    scan = scan_mesh(plated_orange.dish, SCANNER_PROFILES["rough"], create_rng("pose"))
    assert find_boundary_vertices(scan).any()
    assert normalise_vectors(scan.area_vectors.sum(axis=0)) @ [0, -1, 0] > np.cos(np.radians(5))
    assert len(np.unique(label_mesh_components(scan))) > SCANNER_PROFILES["rough"].outlier_count


def test_table_and_clutter_increase_scan_area(plated_orange):
    dish_area_m2, table_scan_area_m2, cluttered_scan_area_m2 = (
        scan_mesh(plated_orange.dish, SCANNER_PROFILES["coarse"], create_rng("table"), **options).areas_m2.sum()
        for options in ({}, {"include_table": True}, {"include_table": True, "include_clutter": True})
    )
    assert 1.5 * dish_area_m2 < table_scan_area_m2 < cluttered_scan_area_m2


@pytest.mark.parametrize("on_turntable", [True, False])
def test_background_is_static_only_with_turntable(plated_orange, on_turntable):
    first, second = record_frames(plated_orange.dish, create_rng("turn"), on_turntable=on_turntable, frame_count=2)
    assert np.array_equal(first.colour[:40], second.colour[:40]) == on_turntable
    assert not np.array_equal(first.colour, second.colour)
    assert 0.4 < np.median(first.depth_m[200:280, 280:360]) < 0.65
