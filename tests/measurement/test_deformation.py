from dataclasses import replace

import numpy as np
import pytest

from foodscan.geometry.surfels import Surfels
from foodscan.measurement.deformation import fit_deformations
from support import analytic_meshes


@pytest.fixture(scope="module")
def surface():
    return Surfels.from_mesh(analytic_meshes.make_plate())


def select_ring(surface, inner_radius_m):
    return surface[np.hypot(*surface.points[:, :2].T) > inner_radius_m]


def test_warp_under_food_is_predicted_from_surrounding_plate(surface):
    warp_m = 0.0004 * np.cos(surface.points[:, :1] / 0.05) * [0, 0, 1]
    warped = replace(surface, points=surface.points + warp_m)

    deformation, _ = fit_deformations(select_ring(warped, 0.02), surface)

    height_errors_m = (deformation.displace_points(warped.points) - surface.points)[:, 2]
    assert np.abs(height_errors_m[np.hypot(*surface.points[:, :2].T) < 0.02]).max() < 5e-5


def test_stretch_is_recovered_for_a_shallower_plate(surface):
    _, stretched = fit_deformations(replace(surface, points=surface.points * [1, 1, 0.95]), surface)
    assert stretched.stretch == pytest.approx([0, 1 / 0.95 - 1], abs=0.01)


def test_swept_volume_is_area_times_offset(surface):
    lowered = replace(surface, points=surface.points - [0, 0, 0.0002])
    floor = lowered[surface.normals[:, 2] > 0.9999]
    deformation, _ = fit_deformations(lowered, surface)
    assert deformation.compute_swept_volume_m3(floor)[0] == pytest.approx(0.0002 * floor.area_m2, rel=0.02)


def test_uncertainty_increases_with_covered_area(surface):
    floor = surface[surface.normals[:, 2] > 0.9999]
    small_std_m3, large_std_m3 = (
        fit_deformations(select_ring(surface, radius_m), surface)[0].compute_swept_volume_m3(floor)[1]
        for radius_m in (0.01, 0.06)
    )
    assert large_std_m3 > 5 * small_std_m3


@pytest.mark.parametrize("curvature_per_m", [-0.3, 0.3])
def test_bowed_soup_is_measured_or_requires_review(measure_mesh, plate, curvature_per_m):
    soup = analytic_meshes.make_soup_in_plate()
    bow_m = curvature_per_m / 2 * (soup.vertices[:, :2] ** 2).sum(axis=1, keepdims=True) * [0, 0, 1]

    output = measure_mesh(replace(soup, vertices=soup.vertices + bow_m), "dish", {"plate": plate})

    error_cm3 = abs(output.measurement.food_volume_cm3 - analytic_meshes.SOUP_CM3)
    assert error_cm3 < output.measurement.uncertainty_cm3
    assert error_cm3 < 0.05 * analytic_meshes.SOUP_CM3 or any(finding.requires_review for finding in output.diagnostics)
