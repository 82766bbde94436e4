"""Estimation of a scan's canonical pose."""

import numpy as np
import pytest

from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.topology import weld_vertices
from foodscan.segmentation.orientation import orient_scan
from support.analytic_meshes import apply_random_pose, make_dome_on_plate, make_table


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("has_table", [False, True])
def test_open_scan_is_levelled_centred_and_separated_from_table(seed, has_table):
    meshes = [make_dome_on_plate(), make_table()] if has_table else [make_dome_on_plate()]
    scan = apply_random_pose(weld_vertices(concatenate_meshes(meshes), 1e-6), np.random.default_rng(seed))

    oriented_scan = orient_scan(scan, has_plate=True)

    assert oriented_scan.is_table_observed == has_table
    min_height_m = 0.005 if has_table else 0
    expected_bounds = np.array([[-0.07, -0.07, min_height_m], [0.07, 0.07, min_height_m + 0.02]])
    assert oriented_scan.mesh.bounds == pytest.approx(expected_bounds, abs=5e-4)
