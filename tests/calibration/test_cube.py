"""Measurement of cubes of known size, and rejection of other solids."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.calibration.cube import measure_cube
from foodscan.diagnostics.calibration import CalibrationReason
from foodscan.errors import GeometryError, diagnose_error
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, concatenate_meshes
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.transforms import make_rotation, make_translation
from foodscan.simulate.mesh_scanner import SCANNER_PROFILES, scan_mesh
from support.rgbd_scenes import GREY, make_ball, make_box, make_cylinder, make_plate, make_rubiks_cube


def make_open_box(size_m):
    """Return a box without its bottom face."""
    box = make_box(size_m, GREY)
    return box.select_faces(box.area_vectors[:, 2] > -1e-12)


def make_table(side_m):
    slab = make_box((side_m, side_m, 0.01), GREY, (0.03, 0, -0.01))
    return slab.select_faces(slab.area_vectors[:, 2] > 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("scan_kind", ["closed", "open", "with_table"])
def test_noisy_grooved_cube_is_measured_in_any_pose(scan_kind, seed):
    rng = np.random.default_rng(seed)
    edge_m = rng.uniform(0.05, 0.08)
    scan = subdivide_mesh(make_rubiks_cube(edge_m), 0.004)
    # A scan contains only the outer surface, not the core beneath the stickers.
    scan = scan.select_faces(np.abs(scan.centroids - [0, 0, edge_m / 2]).max(axis=1) > 0.485 * edge_m)
    scan = replace(scan, vertices=scan.vertices + rng.normal(0, 1e-4, scan.vertices.shape))
    if scan_kind != "closed":
        scan = scan.select_faces(scan.centroids[:, 2] > 0.003)
    if scan_kind == "with_table":
        scan = concatenate_meshes([scan, make_table(0.6)])
    pose = make_translation(rng.normal(0, 1, 3)) @ make_rotation(rng.normal(0, 2, 3))

    measurement = measure_cube(scan.apply_transform(pose))

    assert measurement.edge_m == pytest.approx(edge_m, rel=0.0005)
    assert 0 < measurement.uncertainty_m < 5e-5


def test_uncertainty_includes_difference_between_widths():
    measurement = measure_cube(make_open_box((0.0695, 0.0705, 0.07)))

    assert (measurement.edge_m, measurement.uncertainty_m) == pytest.approx((0.07, 0.0005), abs=1e-6)


@pytest.mark.parametrize(
    ("solid", "expected_reason"),
    [
        (make_ball(0.035, GREY, (0, 0, 0)), CalibrationReason.CUBE_HEIGHT_DIFFERS),
        (make_cylinder(0.035, 0.07, GREY), CalibrationReason.CUBE_FACES_MISSING),
        (make_plate(), CalibrationReason.CUBE_FACES_MISSING),
        (make_table(0.3), CalibrationReason.CUBE_FACES_MISSING),
        (make_box((0.07, 0.064, 0.07), GREY), CalibrationReason.CUBE_WIDTHS_DIFFER),
        (make_box((0.07, 0.07, 0.064), GREY), CalibrationReason.CUBE_WIDTHS_DIFFER),
        (make_open_box((0.07, 0.07, 0.05)), CalibrationReason.CUBE_HEIGHT_DIFFERS),
        (make_open_box((0.07, 0.07, 0.08)), CalibrationReason.CUBE_HEIGHT_DIFFERS),
        (
            concatenate_meshes([make_open_box((0.07, 0.07, 0.063)), make_table(0.3)]),
            CalibrationReason.CUBE_HEIGHT_DIFFERS,
        ),
    ],
)
def test_other_solids_are_rejected(solid, expected_reason):
    with pytest.raises(GeometryError, match="does not show a cube") as error:
        measure_cube(solid.apply_transform(make_rotation([0.3, 0.5, 0.7])))

    assert diagnose_error(error.value).code is expected_reason


@pytest.mark.parametrize(("scanner", "tolerance"), [("clean", 0.002), ("rough", 0.005), ("coarse", 0.005)])
@pytest.mark.parametrize("include_table", [False, True])
def test_cube_from_simulated_scanner_is_measured(scanner, tolerance, include_table):
    cube = subdivide_mesh(make_rubiks_cube(0.0672), 0.004).assign_label(FIRST_FOOD_LABEL)
    rng = np.random.default_rng(2 * include_table)
    scan = scan_mesh(cube, SCANNER_PROFILES[scanner], rng, include_table=include_table)

    assert measure_cube(scan).edge_m == pytest.approx(0.0672, rel=tolerance)
