"""Training samples: occupancy points, and the food's complete and partial point clouds."""

from collections.abc import Sequence

import numpy as np

from foodscan.dataset.reader import Clouds, Occupancy, View
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.cloud_preparation import resample_rows
from foodscan.geometry.mesh import Meal, Mesh, sample_surface
from foodscan.geometry.raycasting import RayCaster
from foodscan.rendering.options import SampleOptions
from foodscan.seeding import create_rng
from foodscan.units import MM_PER_M

# Ratio of the sampling cube's side to the dish's largest extent, as in Occupancy Networks.
CUBE_PADDING = 1.1


def sample_occupancy(meal: Meal, options: SampleOptions, seed: tuple[int | str, ...]) -> Occupancy:
    """Return points in a cube around the dish and near its surfaces, with dish and plate occupancy labels.

    Args:
        meal: Watertight meshes.
        options: Point counts, and the spread of the surface points.
        seed: Key of the random points.
    """
    rng = create_rng(*seed, "occupancy")
    meshes = [meal.dish] if meal.plate is None else [meal.dish, meal.plate]
    corners = np.concatenate([mesh.bounds for mesh in meshes])
    centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    side_m = CUBE_PADDING * np.ptp(corners, axis=0).max()
    bounds = np.array([centre - side_m / 2, centre + side_m / 2])

    point_sets: list[FloatArray] = [rng.uniform(bounds[0], bounds[1], (options.uniform_points, 3))]
    for mesh_index, mesh in enumerate(meshes):
        point_count = (options.surface_points + mesh_index) // len(meshes)
        surface_points, _ = sample_surface(mesh, point_count, rng)
        point_sets.append(surface_points + rng.normal(0, options.surface_spread_mm / MM_PER_M, (point_count, 3)))
    points = np.concatenate(point_sets, dtype=np.float32)

    in_dish = RayCaster(meal.dish).test_containment(points)
    if meal.plate is not None:
        in_plate = RayCaster(meal.plate).test_containment(points)
    elif meal.food is None or meal.food is meal.dish:
        in_plate = np.zeros(len(points), bool)
    else:  # Without a plate scan, the plate is the dish minus the food.
        in_plate = in_dish & ~RayCaster(meal.food).test_containment(points)
    return Occupancy(points, in_dish, in_plate, options.uniform_points, bounds.astype(np.float32))


def sample_clouds(food: Mesh, views: Sequence[View], options: SampleOptions, seed: tuple[int | str, ...]) -> Clouds:
    """Return the complete cloud of the food, and one partial cloud for each view.

    Args:
        food: The mesh from which the complete cloud is sampled.
        views: Depth and masks for the partial clouds. A view without food pixels gives a cloud of NaN.
        options: Point counts.
        seed: Key of the random points.
    """
    complete_cloud, _ = sample_surface(food, options.complete_points, create_rng(*seed, "complete cloud"))
    rng = create_rng(*seed, "partial clouds")
    partial_clouds = [_sample_partial_cloud(view, options.partial_points, rng) for view in views]
    return Clouds(complete_cloud.astype(np.float32), np.array(partial_clouds, np.float32))


def _sample_partial_cloud(view: View, point_count: int, rng: np.random.Generator) -> FloatArray:
    points = view.compute_food_points()
    return resample_rows(points, point_count, rng) if len(points) else np.full((point_count, 3), np.nan)
