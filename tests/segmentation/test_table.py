"""The height and tilt of the table beneath a food."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.topology import weld_vertices
from foodscan.segmentation.orientation import orient_scan
from support.analytic_meshes import apply_random_pose, revolve_profile
from support.analytic_scenes import WOOD, make_bun_on, make_disc


def compute_volume_above_table_cm3(mesh):
    return float(mesh.area_vectors[:, 2] @ mesh.centroids[:, 2]) * 1e6


@pytest.mark.parametrize("curvatures_per_m", [(-0.2, -0.2), (0.4, 0.4), (0.5, 0), (0.3, -0.3)])
def test_bowed_table_is_removed_and_adds_no_volume(curvatures_per_m):
    flat = make_bun_on()
    displacements_m = flat.vertices[:, :2] ** 2 @ curvatures_per_m / 2
    bowed = replace(flat, vertices=flat.vertices + np.outer(displacements_m, [0, 0, 1]))

    scan = orient_scan(apply_random_pose(bowed, np.random.default_rng(0)), has_plate=False)

    assert scan.is_table_observed and not len(scan.surroundings.faces)
    expected_cm3 = compute_volume_above_table_cm3(orient_scan(flat, has_plate=False).mesh)
    assert compute_volume_above_table_cm3(scan.mesh) == pytest.approx(expected_cm3, rel=0.005)


def test_sheet_thinner_than_the_tolerance_sets_the_table_height():
    scan = orient_scan(make_bun_on(make_disc(65, 0.8, WOOD), height_mm=0.8), has_plate=False)

    assert scan.mesh.bounds[1, 2] == pytest.approx(0.03, abs=1e-4)


def test_holes_in_one_side_do_not_tilt_a_cropped_food():
    top, side = revolve_profile([(0, 45), (80, 45)]), revolve_profile([(80, 45), (80, 2)])
    is_hole = (side.centroids[:, 0] > 0.07) & (np.abs(side.centroids[:, 2] - 0.02) < 0.01)
    cake = weld_vertices(concatenate_meshes([top, side.select_faces(~is_hole)]), 1e-6)

    scan = orient_scan(apply_random_pose(cake, np.random.default_rng(0)), has_plate=False)

    assert np.ptp(scan.mesh.bounds[:, 2]) == pytest.approx(0.043, abs=1e-4)
