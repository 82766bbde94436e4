import numpy as np
import pytest

from foodscan.geometry.inpainting import inpaint_harmonic
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.measurement.surface_completion import complete_food_surface
from support.analytic_meshes import BALL_CM3, make_arc, make_table, revolve_profile

CELL_M = 0.001


def complete_profile(profile):
    mesh = subdivide_mesh(revolve_profile(profile), 2 * CELL_M)
    return complete_food_surface(mesh, mesh, None, CELL_M)


def test_occluded_cap_of_sphere_continues_its_curvature():
    inferred = complete_profile(make_arc(30, 30, 130)).inferred
    assert inferred.area_m2 == pytest.approx(2 * np.pi * 0.03**2 * (1 - np.cos(np.radians(50))), rel=0.15)
    assert np.abs(np.linalg.norm(inferred.points - [0, 0, 0.03], axis=1) - 0.03).max() < 0.001


def test_cone_extends_straight_into_the_table():
    inferred = complete_profile([(0, 30), (27, 3)]).inferred
    points = inferred.points[(inferred.points[:, 2] > 0) & (inferred.normals[:, 2] > 0)]
    assert points[:, 2].min() < CELL_M
    assert np.hypot(*points[:, :2].T) + points[:, 2] == pytest.approx(0.03, abs=5e-4)


def test_watertight_surface_needs_no_completion():
    assert len(complete_profile(make_arc(30, 30, 180)).inferred) == 0


def test_harmonic_inpainting_reproduces_a_plane():
    rows, columns = np.mgrid[:40, :50]
    plane_m, hole = 1e-4 * rows + 2e-4 * columns, np.hypot(rows - 20, columns - 25) < 12
    assert inpaint_harmonic(np.where(hole, np.nan, plane_m), ~hole) == pytest.approx(plane_m, abs=5e-5)


def test_underside_of_low_wide_food_descends_to_the_table(measure_mesh):
    # A disc whose occluded bevel runs from its edge, 8 mm above the table, to a base of radius 43 mm.
    scan = concatenate_meshes([revolve_profile([(0, 20), (60, 20), (60, 8)]), make_table(48)])
    expected_cm3 = np.pi * (60**2 * 12 + 8 * (60**2 + 60 * 43 + 43**2) / 3) / 1e3
    assert measure_mesh(scan, "food").measurement.food_volume_cm3 == pytest.approx(expected_cm3, rel=0.02)


def test_sphere_scanned_without_low_views_has_no_crease(measure_mesh):
    scan = concatenate_meshes([revolve_profile(make_arc(30, 30, 105)), make_table(12)])
    assert measure_mesh(scan, "food").measurement.food_volume_cm3 == pytest.approx(BALL_CM3, rel=0.02)
