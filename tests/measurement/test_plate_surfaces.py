"""Holes, layers and sheets on a plate give the correct volume, or `review` with their cause."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.geometry.arrays import compute_norms
from foodscan.geometry.mesh import DEFAULT_COLOUR
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.measurement.plate_interpolation import interpolate_plate_top
from support import analytic_meshes
from support.analytic_meshes import DOME_CM3, FLOOR_MM, PLATE_EDGE, RED, SOUP_CM3, WHITE, revolve_profile

BROWN, BLUE = (190, 120, 60), (60, 90, 190)
LIPPED_PLATE = [(0, 5), (45, 5), (63, 17), (68, 17), (70, 15), (70, 14), (68, 12), (64, 12)]
HEAP_RADIUS_MM, HEAP_HEIGHT_MM = 18, 20
HEAP_CM3 = np.pi * HEAP_RADIUS_MM**2 * HEAP_HEIGHT_MM / 2 / 1e3


def get_codes(output):
    return [diagnostic.code for diagnostic in output.diagnostics]


def cut_hole(mesh, centre_mm, radius_mm):
    return mesh.select_faces(compute_norms(mesh.centroids[:, :2] * 1e3 - centre_mm) > radius_mm)


def add_layer(mesh, compute_thicknesses_mm, colour):
    """Raise the top side by a function of x and y in millimetres, which adds the integral of that function."""
    thicknesses_mm = compute_thicknesses_mm(*mesh.vertices[:, :2].T * 1e3) * (mesh.vertex_normals[:, 2] > 0.3)
    colours = np.where(thicknesses_mm[:, None] > 0, colour, mesh.colours).astype(np.uint8)
    return replace(mesh, vertices=mesh.vertices + np.outer(thicknesses_mm, [0, 0, 1e-3]), colours=colours)


def add_heap(mesh, colour=RED):
    return add_layer(mesh, lambda x, y: HEAP_HEIGHT_MM * (1 - (x**2 + y**2) / HEAP_RADIUS_MM**2).clip(0), colour)


def add_disc(mesh, radius_mm, thickness_mm, colour):
    return add_layer(mesh, lambda x, y: thickness_mm * (np.hypot(x, y) < radius_mm), colour)


@pytest.fixture(scope="module")
def empty_scan():
    return subdivide_mesh(revolve_profile(LIPPED_PLATE), 0.002)


@pytest.fixture(scope="module")
def measure_dish(measure_mesh, empty_scan):
    plates = {"plate": measure_mesh(empty_scan, "plate").plate}
    return lambda scan: measure_mesh(scan, "dish", plates)


def test_paraboloid_is_interpolated_within_its_bracket():
    x_m, y_m = np.mgrid[-40:41, -40:41] * 0.0015
    heights_m, radii_m = 0.01 + 5 * (x_m**2 + y_m**2), np.hypot(x_m, y_m)
    top = interpolate_plate_top(heights_m, (radii_m > 0.03) & (radii_m < 0.058), radii_m < 0.058, 0.0015, 0.0)
    assert top.heights_m[40, 40] == pytest.approx(0.01, abs=6e-4)
    assert (np.abs(top.heights_m - heights_m) <= top.errors_m)[radii_m < 0.025].all()


@pytest.mark.parametrize(("centre_mm", "radius_mm"), [((0, 0), 30), ((42, 0), 20), ((0, 62), 18)])
def test_hole_in_flat_or_symmetric_part_of_plate_is_interpolated(measure_mesh, centre_mm, radius_mm):
    plate = measure_mesh(cut_hole(analytic_meshes.make_plate(), centre_mm, radius_mm), "plate").plate
    output = measure_mesh(analytic_meshes.make_soup_in_plate(), "dish", {"plate": plate})
    assert output.measurement.food_volume_cm3 == pytest.approx(SOUP_CM3, rel=0.02)
    assert "uncertain_plate_floor" not in get_codes(output)


def test_missing_floor_of_bowl_is_bracketed(measure_mesh):
    wall = [(60, 45), (62, 46), (64, 44), (36, 3)]
    plate = measure_mesh(revolve_profile([(39, 20.5), *wall]), "plate").plate
    output = measure_mesh(revolve_profile([(0, 38), (54, 38), *wall]), "dish", {"bowl": plate})
    assert get_codes(output) == ["uncertain_plate_floor"]
    # The wall may continue to a flat floor of radius 30 mm, at z = 10 mm.
    expected_cm3 = np.pi * 28 * (30**2 + 30 * 54 + 54**2) / 3 / 1e3
    assert output.measurement.food_volume_cm3 == pytest.approx(expected_cm3, abs=output.measurement.uncertainty_cm3)


def test_hole_beside_food_requires_review(measure_dish, empty_scan):
    assert get_codes(measure_dish(cut_hole(add_heap(empty_scan), (36, 0), 15))) == ["uncertain_missing_depth"]


def test_small_hole_beside_food_is_ok(measure_mesh, plate):
    output = measure_mesh(cut_hole(analytic_meshes.make_dome_on_plate(), (42, 0), 6), "dish", {"plate": plate})
    assert get_codes(output) == []
    assert output.measurement.food_volume_cm3 == pytest.approx(DOME_CM3, rel=0.01)


def test_missing_top_of_narrow_food_requires_review(measure_mesh, plate):
    scan = revolve_profile([(11, 90), (12, 25), (35, 25), (35, FLOOR_MM), *PLATE_EDGE])
    output = measure_mesh(scan, "dish", {"plate": plate})
    assert get_codes(output) in (["uncertain_missing_depth"], ["uncertain_occluded_surface"])


@pytest.mark.parametrize(("thickness_mm", "colour"), [(2.5, BROWN), (4, (235, 210, 165))])
def test_layer_that_reaches_the_rim_is_measured(measure_dish, empty_scan, thickness_mm, colour):
    output = measure_dish(add_heap(add_disc(empty_scan, 68.1, thickness_mm, colour)))
    expected_cm3 = HEAP_CM3 + np.pi * 68.5**2 * thickness_mm / 1e3
    assert output.measurement.food_volume_cm3 == pytest.approx(expected_cm3, rel=0.05)
    assert get_codes(output) == ["uncertain_registration"]


def test_layer_that_hides_the_lip_requires_review(measure_dish, empty_scan):
    scan = add_heap(add_disc(empty_scan.select_faces(empty_scan.area_vectors[:, 2] > 0), 80, 2, BROWN))
    assert "plate_covered" in get_codes(measure_dish(scan))


@pytest.mark.parametrize(
    "recolour",
    [
        pytest.param(lambda scan: scan.colours * [1, 0.8, 0.5], id="warm_light"),
        pytest.param(lambda scan: scan.colours * (0.7 + 4 * scan.vertices[:, :1]), id="shading"),
        pytest.param(lambda scan: np.where(np.sin(scan.vertices[:, :1] / 0.004) > 0, BLUE, scan.colours), id="pattern"),
        pytest.param(lambda scan: np.full_like(scan.colours, DEFAULT_COLOUR), id="no_colour"),
        pytest.param(lambda scan: np.full_like(scan.colours, WHITE), id="white_food"),
    ],
)
def test_colour_without_thickness_is_not_food(measure_dish, empty_scan, recolour):
    scan = add_heap(add_heap(empty_scan))
    output = measure_dish(replace(scan, colours=recolour(scan).astype(np.uint8)))
    assert get_codes(output) == []
    assert output.measurement.food_volume_cm3 == pytest.approx(2 * HEAP_CM3, rel=0.02)


@pytest.mark.parametrize(("radius_mm", "thickness_mm"), [(42, 0.5), (60, 0.9)])
def test_white_film_is_within_the_uncertainty(measure_dish, empty_scan, radius_mm, thickness_mm):
    measurement = measure_dish(add_heap(add_disc(empty_scan, radius_mm, thickness_mm, WHITE), WHITE)).measurement
    expected_cm3 = HEAP_CM3 + np.pi * radius_mm**2 * thickness_mm / 1e3
    assert measurement.food_volume_cm3 == pytest.approx(expected_cm3, abs=1.1 * measurement.uncertainty_cm3)


@pytest.mark.parametrize(
    ("is_inside", "colour"),
    [
        pytest.param(lambda x, y: np.abs(x) + np.abs(y) < 52, RED, id="red_square"),
        pytest.param(lambda x, y: (x > -25) & (y > -25) & (x + y < 30), BROWN, id="brown_triangle"),
        pytest.param(lambda x, y: np.hypot(x, y) < 40, WHITE, id="white_disc"),
    ],
)
def test_napkin_requires_review(measure_dish, empty_scan, is_inside, colour):
    scan = add_heap(add_layer(empty_scan, lambda x, y: 2.5 * is_inside(x, y), colour))
    assert "sheet_in_food" in get_codes(measure_dish(scan))


def test_pancake_under_other_food_is_ok(measure_dish, empty_scan):
    output = measure_dish(add_heap(add_disc(empty_scan, 40, 5, BROWN)))
    assert get_codes(output) == []
    assert output.measurement.food_volume_cm3 == pytest.approx(HEAP_CM3 + np.pi * 40**2 * 5 / 1e3, rel=0.03)
