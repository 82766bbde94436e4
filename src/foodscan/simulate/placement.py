"""Placement of portions: horizontal arrangement, plate selection and resting pose."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import DOWN, FloatArray
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import make_rotation, make_scaling, make_translation
from foodscan.simulate.plates import PlateSpec
from foodscan.simulate.portions import PENETRATION_DEPTH_M, FoodPortion
from foodscan.units import MM_PER_M

# Vertices per portion that are used for the fit and tilt tests.
PROBE_COUNT = 600
# A plate is rejected if its wall would raise the food by more than this.
MAX_LIFT_M = 0.008
# Ranges of the food's maximum normalised radius.
INSIDE_RIM_RADIUS_RANGE = (0.0, 0.95)
OVER_RIM_RADIUS_RANGE = (1.04, 1.3)
# Soft food would sag into a deeper plate, not overhang its rim.
MAX_SOFT_OVERHANG_DEPTH_MM = 20.0
MAX_TILT_SLOPE = 0.3
# Standard deviations of the offset from the plate's centre, in plate radii, for successive placement attempts.
OFFSET_STD_FRACTIONS = (0.25, 0.15, 0.08, 0.0)
SHRINK_FACTOR = 0.93


def arrange_portions(rng: Generator, portions: Sequence[FoodPortion]) -> list[FoodPortion]:
    """Return `portions` adjacent to one another, and centred on the Z axis as a group.

    A portion is translated outwards until it clears the earlier ones. A soft portion may overlap its neighbour.
    """
    placed_portions = [portions[0]]
    for index, portion in enumerate(portions[1:]):
        # In the rotated frame, the portion moves along +X.
        rotation = make_rotation([0, 0, 1.3 * index + rng.normal(0, 0.2)])[:3, :3]
        obstacles, probes = _sample_probes(placed_portions), _sample_probes([portion]) @ rotation
        centre = (obstacles.min(axis=0) + obstacles.max(axis=0)) / 2 * [1, 1, 0]
        obstacles = (obstacles - centre) @ rotation
        obstacles = obstacles[(obstacles[:, 1] > probes[:, 1].min()) & (obstacles[:, 1] < probes[:, 1].max())]
        clearance_m = rng.uniform(-0.008, 0.006) if portion.is_soft else rng.uniform(0.001, 0.008)
        distance_m = obstacles[:, 0].max(initial=0) - probes[:, 0].min() + clearance_m
        placed_portions.append(portion.apply_transform(make_translation(centre + distance_m * rotation[:, 0])))
    probes = _sample_probes(placed_portions)
    centring = make_translation((probes.min(axis=0) + probes.max(axis=0)) * [-0.5, -0.5, 0])
    return [portion.apply_transform(centring) for portion in placed_portions]


def place_on_plate(
    rng: Generator, portions: Sequence[FoodPortion], plates: Sequence[PlateSpec], over_rim: bool
) -> tuple[PlateSpec, list[FoodPortion]]:
    """Select a plate and a pose by rejection sampling. Return the plate, and `portions` at rest on it.

    Args:
        portions: The portions, already arranged relative to one another.
        plates: The candidates.
        over_rim: Whether the food should overhang the rim. If no plate fits, this is dropped first, and then the
            food is scaled down until one does.
    """
    probes, is_soft, scale = _sample_probes(portions), any(portion.is_soft for portion in portions), 1.0
    while True:
        for std_fraction in OFFSET_STD_FRACTIONS:
            for plate_index in rng.permutation(len(plates)).tolist():
                plate = plates[plate_index]
                offset_m = rng.normal(0, std_fraction * plate.radius_mm / MM_PER_M, 3) * [1, 1, 0]
                yaw = make_rotation([0, 0, rng.uniform(0, 2 * np.pi)])
                transform = make_translation(offset_m) @ yaw @ make_scaling(scale)
                if _is_valid_placement(plate, probes @ transform[:3, :3].T + offset_m, over_rim, is_soft):
                    return plate, [rest_on_support(portion.apply_transform(transform), plate) for portion in portions]
        if over_rim:
            over_rim = False
        else:
            scale *= SHRINK_FACTOR


def rest_on_support(
    portion: FoodPortion, plate: PlateSpec, supporting_portions: Sequence[FoodPortion] = (), penetration_m: float = 0.0
) -> FoodPortion:
    """Return `portion` at rest: displaced by the plate's height if it is soft, otherwise tilted and lowered.

    Args:
        supporting_portions: Food on which a rigid portion may rest.
        penetration_m: Depth to which it penetrates that food.
    """
    vertices = portion.mesh.vertices
    if portion.is_soft:
        vertices = vertices + np.outer(PENETRATION_DEPTH_M - plate.compute_height_m(vertices), DOWN)
        return replace(portion, mesh=replace(portion.mesh, vertices=vertices))
    support_meshes = [support.mesh for support in supporting_portions]
    ray_caster = RayCaster(concatenate_meshes(support_meshes)) if support_meshes else None

    def compute_clearance_m(points: FloatArray) -> FloatArray:
        is_over_plate = plate.compute_normalised_radius(points) <= 1
        support_height_m = np.where(is_over_plate, plate.compute_height_m(points) - PENETRATION_DEPTH_M, 0)
        if ray_caster:
            food_height_m = 1 - ray_caster.cast_rays(points * [1, 1, 0] - DOWN, DOWN).distances  # Rays start at z = 1.
            support_height_m = np.maximum(support_height_m, food_height_m - penetration_m)
        return points[:, 2] - support_height_m

    # Grid search for the tilt that minimises the height of the centroid.
    probes, centroid = _sample_probes([portion]), vertices.mean(axis=0)
    axis_slopes = np.linspace(-MAX_TILT_SLOPE, MAX_TILT_SLOPE, 21)
    slopes = np.stack(np.meshgrid(axis_slopes, axis_slopes), axis=-1).reshape(-1, 2)
    min_clearances_m = (compute_clearance_m(probes) + slopes @ (probes - centroid)[:, :2].T).min(axis=1)
    slope_x, slope_y = slopes[min_clearances_m.argmax()]
    tilt = make_translation(centroid) @ make_rotation([slope_y, -slope_x, 0]) @ make_translation(-centroid)
    portion = portion.apply_transform(tilt)
    return portion.apply_transform(make_translation(DOWN * compute_clearance_m(portion.mesh.vertices).min()))


def compute_undercut_volume_m3(dish: Mesh, food: Mesh) -> float:
    """Return the volume of empty space directly below `food`, which a scanner observes poorly or not at all."""
    downward_faces = np.flatnonzero(food.area_vectors[:, 2] < 0)
    origins = food.centroids[downward_faces] + 1e-5 * DOWN
    hits = RayCaster(dish).cast_rays(origins, DOWN)
    # A ray that starts inside the plate hits a back face.
    is_outside = (hits.face_indices < 0) | (dish.area_vectors[hits.face_indices, 2] > 0)
    return float(-food.area_vectors[downward_faces, 2] @ (np.minimum(hits.distances, origins[:, 2]) * is_outside))


def _is_valid_placement(plate: PlateSpec, probes: FloatArray, over_rim: bool, is_soft: bool) -> bool:
    min_radius, max_radius = OVER_RIM_RADIUS_RANGE if over_rim else INSIDE_RIM_RADIUS_RANGE
    if not min_radius < plate.compute_normalised_radius(probes).max() < max_radius:
        return False
    if over_rim:
        is_balanced = plate.compute_normalised_radius(probes.mean(axis=0)[None])[0] < 0.5
        return is_balanced and (not is_soft or plate.depth_mm < MAX_SOFT_OVERHANG_DEPTH_MM)
    floor_height_m = plate.compute_height_m(np.zeros((1, 3)))[0]
    return (plate.compute_height_m(probes) - probes[:, 2]).max() < floor_height_m + MAX_LIFT_M


def _sample_probes(portions: Sequence[FoodPortion]) -> FloatArray:
    """Return `PROBE_COUNT` vertices of every portion, concatenated."""
    # A golden-ratio sequence does not alias with the vertex rings.
    fractions = np.arange(PROBE_COUNT) * 0.618034 % 1
    vertex_sets = [portion.mesh.vertices for portion in portions]
    return np.concatenate([vertices[(fractions * len(vertices)).astype(int)] for vertices in vertex_sets])
