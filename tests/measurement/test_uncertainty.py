import numpy as np
import pytest
from skimage.measure import marching_cubes

from foodscan.diagnostics.measurement import UncertaintyReason
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Mesh, concatenate_meshes
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.surface_statistics import SurfaceStatistics, estimate_resolution_m
from foodscan.measurement.thresholds import ReviewThresholds
from foodscan.measurement.uncertainty import VolumeEvidence, combine_terms_cm3
from foodscan.measurement.volume import measure_food
from support.analytic_meshes import BALL_CM3, FLOOR_MM, PLATE_EDGE, make_arc, revolve_profile


def measure_sphere(observed_deg=180, scale_uncertainty=0.0):
    sphere = revolve_profile(make_arc(30, 30, 180)).assign_label(FIRST_FOOD_LABEL)
    observed = Surfels.from_mesh(revolve_profile(make_arc(30, 30, observed_deg)))
    return measure_food(
        sphere, VolumeEvidence(observed, None, 0.0015, True, scale_uncertainty, 0.002), ReviewThresholds()
    )


def test_terms_add_in_quadrature():
    assert combine_terms_cm3({UncertaintyReason.SCALE: 3e-6, UncertaintyReason.CREVICES: 4e-6}) == 5


def test_fully_observed_sphere_is_ok():
    volume = measure_sphere()
    assert volume.volume_cm3 == pytest.approx(BALL_CM3, rel=0.003)
    assert volume.uncertainty_cm3 < 0.02 * BALL_CM3
    assert volume.diagnostics == []


def test_scale_uncertainty_is_tripled_in_volume():
    volume = measure_sphere(scale_uncertainty=0.02)
    assert volume.uncertainty_cm3 == pytest.approx(2 * 3 * 0.02 * BALL_CM3, rel=0.02)
    assert [diagnostic.code for diagnostic in volume.diagnostics] == [UncertaintyReason.SCALE]


def test_uncertainty_increases_with_occluded_area():
    volumes = [measure_sphere(observed_deg) for observed_deg in (150, 120, 80)]
    assert volumes[0].uncertainty_cm3 < volumes[1].uncertainty_cm3 < volumes[2].uncertainty_cm3
    assert [diagnostic.code for diagnostic in volumes[2].diagnostics] == [UncertaintyReason.OCCLUDED_SURFACE]


def compute_statistics(profile):
    return SurfaceStatistics.from_surfels(
        Surfels.from_mesh(subdivide_mesh(revolve_profile(profile, step_mm=0.5), 0.002))
    )


def test_sphere_has_no_asphericity_and_no_grooves():
    statistics = compute_statistics(make_arc(30, 30, 180))
    assert statistics.side_asphericity < 0.05
    assert statistics.groove_area_m2 < 1e-3 * statistics.samples.area_m2


def test_horizontal_grooves_are_detected_on_a_wall():
    grooved = compute_statistics([(30 - 3 * (index % 2), 40 - 4 * index) for index in range(11)])
    assert grooved.groove_area_m2 > 0.05 * grooved.samples.area_m2
    assert compute_statistics([(30, 40), (30, 0)]).groove_area_m2 == pytest.approx(0, abs=1e-6)


def test_resolution_is_the_voxel_size_of_marching_cubes():
    distances = np.linalg.norm(np.mgrid[-20:21, -20:21, -20:21] - 0.3, axis=0) - 15
    vertices, faces, _, _ = marching_cubes(distances, 0, spacing=(0.0035,) * 3)
    assert estimate_resolution_m(Mesh.from_uniform_colour(vertices, faces)) == pytest.approx(0.0035, rel=0.1)


def test_uncertainty_covers_air_under_firm_food_that_bridges_the_plate(measure_mesh, plate):
    # A sphere segment whose flat base, of radius 51 mm, rests on the plate's wall 4 mm above the floor.
    base_mm = FLOOR_MM + 4
    centre_mm = base_mm + np.sqrt(56**2 - 51**2)
    food = revolve_profile(make_arc(56, centre_mm, np.degrees(np.pi - np.arcsin(51 / 56))))
    dish = concatenate_meshes([food, revolve_profile([(51, base_mm), *PLATE_EDGE[1:]])])
    height_mm = centre_mm + 56 - base_mm
    expected_cm3 = np.pi * height_mm**2 * (3 * 56 - height_mm) / 3 / 1e3

    measurement = measure_mesh(dish, "dish", {"plate": plate}).measurement

    assert measurement.food_volume_cm3 > 1.03 * expected_cm3
    assert measurement.uncertainty_cm3 == pytest.approx(measurement.food_volume_cm3 - expected_cm3, rel=0.25)


def test_sphere_without_table_or_level_boundary_requires_review(measure_mesh):
    sphere = revolve_profile(make_arc(30, 30, 180))
    # The scan ends 15 to 30 mm above the table, so it was not cropped there.
    azimuths = np.arctan2(sphere.centroids[:, 1], sphere.centroids[:, 0])
    scan = sphere.select_faces(sphere.centroids[:, 2] > 0.0225 + 0.0075 * np.cos(5 * azimuths))

    output = measure_mesh(scan, "food")

    assert UncertaintyReason.TABLE_HEIGHT in [diagnostic.code for diagnostic in output.diagnostics]
