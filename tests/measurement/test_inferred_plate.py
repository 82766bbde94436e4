"""Dishes whose plate has no scan, and foods on a wrapper."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.geometry.mesh import FIRST_FOOD_LABEL, concatenate_meshes
from foodscan.geometry.topology import weld_vertices
from foodscan.geometry.transforms import make_rotation_to_z
from support import analytic_meshes
from support.analytic_meshes import CAKE_CM3, DOME_CM3, FLOOR_MM, PLATE_EDGE, RED, WHITE, revolve_profile

Y_AXIS = np.array([0.0, 1.0, 0.0])


def paint_vertices(mesh, vertex_mask, colour=RED):
    return replace(mesh, colours=np.where(vertex_mask[:, None], colour, mesh.colours).astype(np.uint8))


def compute_radii_mm(points):
    return np.hypot(*points[:, :2].T) * 1e3


def get_codes(output):
    return [diagnostic.code.value for diagnostic in output.diagnostics]


def make_white_dome():
    dome = analytic_meshes.make_dome_on_plate()
    return paint_vertices(dome, np.ones(len(dome.vertices), bool), WHITE)


def make_dome_on_striped_plate():
    dome = analytic_meshes.make_dome_on_plate()
    radii_mm = compute_radii_mm(dome.vertices)
    return paint_vertices(dome, (np.abs(radii_mm - 54) < 3) | (radii_mm > 66), (20, 90, 40))


def make_dome_on_perforated_plate():
    """Return a dish whose wall has six holes, through which the table is observed."""
    dome = analytic_meshes.make_dome_on_plate()
    azimuths_rad = np.arctan2(dome.centroids[:, 1], dome.centroids[:, 0])
    is_hole = (np.abs(compute_radii_mm(dome.centroids) - 56) < 7) & (np.cos(6 * azimuths_rad) > 0.4)
    return concatenate_meshes([dome.select_faces(~is_hole), analytic_meshes.make_table(44)])


def make_cake_in_boat():
    """Return a cake in a dish with pointed ends, which is closed by a flat base and stored with +Y up."""
    dish = revolve_profile([(0, 45), (28, 45), (28, 20), (45, 20), (63, 32), (69, 33), (70, 31), (60, 0), (0, 0)])
    vertices, radii_mm = dish.vertices.copy(), compute_radii_mm(dish.vertices)
    sines = np.abs(vertices[:, 1]) * 1e3 / radii_mm.clip(1)
    vertices[:, 0] *= 1 + np.clip(radii_mm / 35 - 1, 0, 1) * (1 - sines)
    boat = weld_vertices(replace(dish, vertices=vertices), 1e-6)
    return boat.apply_transform(np.linalg.inv(make_rotation_to_z(Y_AXIS)))


@pytest.mark.parametrize(
    ("make_dish", "expected_cm3"),
    [
        (make_white_dome, DOME_CM3),
        (make_dome_on_striped_plate, DOME_CM3),
        (make_dome_on_perforated_plate, DOME_CM3),
        (make_cake_in_boat, CAKE_CM3),
    ],
)
def test_food_is_separated_from_an_unscanned_plate(measure_mesh, make_dish, expected_cm3):
    output = measure_mesh(make_dish(), "dish", up_hint=Y_AXIS)

    assert "plate_inferred" in get_codes(output)
    assert output.measurement.food_volume_cm3 == pytest.approx(expected_cm3, rel=0.03)
    dish = output.meal.dish
    assert compute_radii_mm(dish.centroids[dish.labels >= FIRST_FOOD_LABEL]).max() < 33


def test_depth_of_a_full_bowl_follows_its_underside(measure_mesh):
    # The inside is a hemisphere of radius 60 mm, with a 4 mm wall and 45 mm of soup.
    angles_rad = np.radians(np.linspace(90, 25, 30))
    outside = np.column_stack([64 * np.sin(angles_rad), 64 - 64 * np.cos(angles_rad)])
    bowl = revolve_profile([(0, 49), (58.1, 49), (59.5, 56), (60, 64), *outside])
    bowl = paint_vertices(bowl, (compute_radii_mm(bowl.vertices) < 58) & (bowl.vertices[:, 2] > 0.048))

    output = measure_mesh(bowl, "dish")

    assert "plate_depth_assumed" in get_codes(output)
    assert output.measurement.food_volume_cm3 == pytest.approx(np.pi * 45**2 * (60 - 15) / 1e3, rel=0.05)


def test_cropped_wall_is_not_a_table(measure_mesh):
    dish = revolve_profile([(0, 25), (28, 25), (28, 0), (70, 0), (135, 25)], step_mm=3)

    assert measure_mesh(dish, "dish").measurement.food_volume_cm3 == pytest.approx(CAKE_CM3, rel=0.03)


def test_empty_unscanned_plate_has_no_volume(measure_mesh):
    output = measure_mesh(revolve_profile([(0, FLOOR_MM), *PLATE_EDGE]), "dish")

    assert output.measurement.food_volume_cm3 is None
    assert "plate_not_inferred" in get_codes(output)


def make_cake_on_wrapper():
    """Return a cake of radius 40 mm and height 40 mm, on a crumpled sheet that a false base closes."""
    mesh = weld_vertices(revolve_profile([(0, 50), (40, 50), (40, 10), (85, 14), (75, 0), (0, 0)]), 1e-6)
    vertices, radii_mm = mesh.vertices.copy(), compute_radii_mm(mesh.vertices)
    amplitudes_m = 0.005 * np.clip(radii_mm / 15 - 2.8, 0, 1) * np.clip(vertices[:, 2] / 0.01, 0, 1)
    vertices[:, 2] += amplitudes_m * np.sin(vertices[:, 0] * 110) * np.cos(vertices[:, 1] * 90)
    return paint_vertices(replace(mesh, vertices=vertices), (radii_mm < 40.5) & (vertices[:, 2] > 0.0105))


def test_wrapper_is_excluded_from_a_food(measure_mesh):
    output = measure_mesh(make_cake_on_wrapper(), "food", up=np.array([0.0, 0.0, 1.0]))

    assert "wrapper_excluded" in get_codes(output)
    assert output.measurement.food_volume_cm3 == pytest.approx(np.pi * 40**3 / 1e3, rel=0.05)
    assert output.meal.food.bounds[0, 2] == pytest.approx(0, abs=1e-6)


def test_flat_base_column_keeps_the_wrapper(measure_mesh):
    mesh = make_cake_on_wrapper()

    output = measure_mesh(mesh, "food", up=np.array([0.0, 0.0, 1.0]), flat_base="food")

    assert output.measurement.food_volume_cm3 == pytest.approx(mesh.volume_m3 * 1e6, rel=0.02)
