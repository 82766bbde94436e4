"""Simulated meals are valid solids, and their ground truth is correct."""

from collections import Counter

import numpy as np
import pymeshlab
import pytest
import trimesh

from foodscan.geometry.arrays import UP
from foodscan.geometry.mesh import PLATE_LABEL
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import make_translation
from foodscan.seeding import create_rng
from foodscan.simulate.booleans import compute_booleans
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.options import DEFAULT_CATEGORIES, POINT2VOLUME_CATEGORIES, MealOptions
from foodscan.simulate.placement import compute_undercut_volume_m3
from foodscan.simulate.plates import generate_plate_library
from foodscan.simulate.portions import FOOD_GENERATORS, generate_portion
from foodscan.simulate.revolution import revolve_profile, sample_arc


def assert_valid_solid(mesh):
    """Assert with trimesh and PyMeshLab that `mesh`, in float32, is watertight, outward and free of intersections."""
    vertices = mesh.vertices.astype(np.float32).astype(float)
    assert trimesh.Trimesh(vertices, mesh.faces, process=False).is_volume
    mesh_set = pymeshlab.MeshSet()
    mesh_set.add_mesh(pymeshlab.Mesh(vertices, mesh.faces.astype(np.int32)))
    mesh_set.compute_selection_by_self_intersections_per_face()
    assert mesh_set.current_mesh().selected_face_number() == 0


def make_sphere(radius_mm, centre_m):
    surface = revolve_profile({"sphere": sample_arc((0, 0), (radius_mm,) * 2, -90, 90)}, 1, smoothing_mm=0.1)
    return surface.to_mesh().apply_transform(make_translation(centre_m))


def make_flat_plate():
    """Return a cylinder whose top is at z = 0."""
    return revolve_profile({"slab": [(0, -30), (90, -30), (90, 0), (0, 0)]}, 4).to_mesh().assign_label(PLATE_LABEL)


@pytest.fixture(scope="module")
def meals():
    return [generate_meal(MealOptions(seed=5, alone=0), index) for index in range(4 * len(DEFAULT_CATEGORIES))]


def test_revolved_sphere_and_torus_have_analytic_volumes():
    torus = revolve_profile({"torus": sample_arc((40, 0), (15, 15), -90, 270)}, 1, smoothing_mm=0.1).to_mesh()
    assert make_sphere(30, [0, 0, 0]).volume_m3 == pytest.approx(4 / 3 * np.pi * 0.03**3, rel=0.003)
    assert torus.volume_m3 == pytest.approx(2 * np.pi**2 * 0.04 * 0.015**2, rel=0.006)
    assert_valid_solid(torus)


def test_piece_volume_excludes_plate_and_earlier_pieces():
    spheres = [make_sphere(20, [0, 0, 0]), make_sphere(20, [0.02, 0, 0])]
    _, (first_volume_m3, second_volume_m3) = compute_booleans(spheres, make_flat_plate())
    intersection_volume_m3 = 5 / 12 * np.pi * 0.02**3
    assert first_volume_m3 == pytest.approx(2 / 3 * np.pi * 0.02**3, rel=0.005)
    assert second_volume_m3 == pytest.approx(first_volume_m3 - intersection_volume_m3 / 2, rel=0.005)


def test_underside_of_overlap_has_label_of_earlier_piece():
    meal, _ = compute_booleans([make_sphere(20, [0, 0, 0]), make_sphere(15, [0.02, 0, 0.01])], make_flat_plate())
    is_underside = np.abs(meal.food.centroids[:, 2]) < 1e-6
    radii_m, labels = np.linalg.norm(meal.food.centroids[is_underside], axis=1), meal.food.labels[is_underside]
    assert set(labels[radii_m < 0.0195]) == {2}
    assert set(labels[radii_m > 0.0205]) == {3}


def test_undercut_of_sphere_is_quarter_of_its_volume():
    plate = make_flat_plate().apply_transform(make_translation([0, 0, 0.03]))
    meal, (volume_m3,) = compute_booleans([make_sphere(30, [0, 0, 0.06 - 1e-5])], plate)
    assert compute_undercut_volume_m3(meal.dish, meal.food) == pytest.approx(volume_m3 / 4, rel=0.02)


@pytest.mark.parametrize("food_name", FOOD_GENERATORS)
def test_portions_are_valid_solids_with_distinct_shapes(food_name):
    meshes = [generate_portion(create_rng(food_name, index), food_name, 100).mesh for index in range(3)]
    for mesh in meshes:
        assert_valid_solid(mesh)
        assert trimesh.Trimesh(mesh.vertices, mesh.faces).volume == pytest.approx(100e-6)
        assert mesh.bounds[0, 2] == 0
    assert len({round(mesh.bounds[1, 2], 4) for mesh in meshes}) > 1


def test_plates_are_valid_centred_solids_independent_of_library_size():
    plates = generate_plate_library(3, 16)
    for plate in plates:
        assert_valid_solid(plate.mesh)
        assert plate.mesh.bounds[0, 2] == 0
        assert plate.mesh.bounds.mean(axis=0)[:2] == pytest.approx(0, abs=1e-6)
    assert generate_plate_library(3, 5) == plates[:5]
    assert len({plate.id for plate in plates}) == 16


def test_plated_meals_are_valid_solids(meals):
    for simulated in meals[: len(DEFAULT_CATEGORIES)]:
        assert_valid_solid(simulated.meal.food)
        assert_valid_solid(simulated.meal.dish)


def test_food_volume_equals_dish_minus_plate(meals):
    for simulated in meals:
        meal = simulated.meal
        assert meal.food.volume_m3 * 1e6 == pytest.approx(simulated.food_volume_cm3, rel=1e-5)
        assert meal.dish.volume_m3 - meal.plate.volume_m3 == pytest.approx(meal.food.volume_m3, rel=1e-5)
        piece_labels = {piece.label for piece in simulated.pieces}
        assert set(meal.food.labels) == piece_labels == set(meal.dish.labels) - {PLATE_LABEL}
        assert min(piece.volume_cm3 for piece in simulated.pieces) > 0
        assert meal.dish.bounds[0, 2] >= 0


def test_monte_carlo_volume_matches_and_food_is_disjoint_from_plate(meals):
    for simulated in meals[10:14]:
        food = simulated.meal.food
        points = create_rng("points").uniform(*food.bounds, (100_000, 3))
        is_in_food = RayCaster(food).test_containment(points)
        is_in_plate = RayCaster(simulated.meal.plate).test_containment(points)
        box_volume_cm3 = np.ptp(food.bounds, axis=0).prod() * 1e6
        assert is_in_food.mean() * box_volume_cm3 == pytest.approx(simulated.food_volume_cm3, rel=0.03)
        assert not (is_in_food & is_in_plate).any()


def test_dish_is_connected_and_no_food_is_below_plate(meals):
    for simulated in meals:
        dish = simulated.meal.dish
        components = trimesh.Trimesh(dish.vertices, dish.faces, process=False).split(
            only_watertight=False, repair=False
        )
        assert sum(component.volume > 0 for component in components) == 1, simulated.id
        food_points = dish.centroids[dish.labels > PLATE_LABEL]
        inner_points = food_points[simulated.plate.compute_normalised_radius(food_points) < 0.9]
        assert not RayCaster(simulated.meal.plate).test_occlusion(inner_points + 1e-4 * UP, UP).any()


def test_traits_occur_in_a_minority_of_meals(meals):
    trait_counts = Counter(trait for simulated in meals for trait in simulated.traits)
    assert set(trait_counts) >= {"lookalike_plate", "thin_plate", "stacked", "overhanging", "sauce_film", "over_rim"}
    assert max(trait_counts.values()) < len(meals) / 2


@pytest.mark.parametrize("category", POINT2VOLUME_CATEGORIES)
def test_volumes_span_a_factor_of_eight(category):
    options = MealOptions(categories=(category,), plates=0)
    volumes_cm3 = [generate_meal(options, index).food_volume_cm3 for index in range(40)]
    assert 6 < max(volumes_cm3) / min(volumes_cm3) <= 8


def test_meal_is_determined_by_seed_and_index(meals):
    regenerated_dish = generate_meal(MealOptions(seed=5, alone=0), 12).meal.dish
    assert np.array_equal(regenerated_dish.vertices, meals[12].meal.dish.vertices)
    assert np.array_equal(regenerated_dish.colours, meals[12].meal.dish.colours)
    assert generate_meal(MealOptions(seed=6, alone=0), 12).food_volume_cm3 != meals[12].food_volume_cm3


def test_every_category_fits_a_library_of_one_plate():
    assert {generate_meal(MealOptions(plates=1, alone=0), index).plate.id for index in range(13)} == {"dinner_00"}
