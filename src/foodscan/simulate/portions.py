"""The registry of food generators, and portions: generated foods, randomly deformed and scaled to a volume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator
from scipy.integrate import cumulative_trapezoid

from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.transforms import make_rotation, make_scaling, make_translation
from foodscan.simulate.foods import amorphous, baked, grilled, produce
from foodscan.simulate.plates import PlateSpec
from foodscan.simulate.revolution import Profile, RevolvedSurface, revolve_profile, sample_arc
from foodscan.units import CM3_PER_M3, MM_PER_M

# Ratio of the largest portion of a food to the smallest.
VOLUME_RANGE_RATIO = 8.0
# Food penetrates the plate by this depth before the boolean difference, because coincident surfaces leave slivers.
PENETRATION_DEPTH_M = 0.0005
# Highest fill level, as a fraction of the plate's depth.
MAX_FILL_FRACTION = 0.95
NOMINAL_SOUP_VOLUME_CM3 = 260.0


@dataclass(frozen=True)
class FoodGenerator:
    """The shape generator and the physical properties of one food."""

    generate: Callable[[Generator], RevolvedSurface]
    nominal_volume_cm3: float
    is_soft: bool = False
    """Whether the food conforms to its support."""


MOUND_DETAILS: dict[str, amorphous.SurfaceDetail] = {
    "rice": amorphous.apply_rice_detail,
    "mash": amorphous.apply_mash_detail,
    "peas": amorphous.apply_pea_detail,
    "beans": amorphous.apply_bean_detail,
    "salad": amorphous.apply_salad_detail,
}
FOOD_GENERATORS = {
    "banana": FoodGenerator(produce.generate_banana, 120),
    "apple": FoodGenerator(produce.generate_apple, 190),
    "burger": FoodGenerator(grilled.generate_burger, 330),
    "cake": FoodGenerator(baked.generate_cake, 190, is_soft=True),
    "pizza": FoodGenerator(baked.generate_pizza, 125, is_soft=True),
    "orange": FoodGenerator(produce.generate_orange, 180),
    "donut": FoodGenerator(baked.generate_donut, 130),
    "hotdog": FoodGenerator(grilled.generate_hotdog, 220),
    "muffin": FoodGenerator(baked.generate_muffin, 140, is_soft=True),
    "tomato": FoodGenerator(produce.generate_tomato, 35),
    "potato": FoodGenerator(produce.generate_potato, 50),
    "broccoli": FoodGenerator(produce.generate_broccoli, 30),
    "sausage": FoodGenerator(grilled.generate_sausage, 45),
    "steak": FoodGenerator(grilled.generate_steak, 75, is_soft=True),
    "egg": FoodGenerator(grilled.generate_egg, 35, is_soft=True),
} | {
    name: FoodGenerator(partial(amorphous.generate_mound, apply_detail=apply_detail), 170, is_soft=True)
    for name, apply_detail in MOUND_DETAILS.items()
}


@dataclass(frozen=True)
class FoodPortion:
    """One piece of food, before its support is subtracted from it."""

    category: str
    mesh: Mesh
    is_soft: bool

    def apply_transform(self, transform: FloatArray) -> FoodPortion:
        """Return a copy transformed by the (4, 4) `transform`."""
        return replace(self, mesh=self.mesh.apply_transform(transform))


def sample_log_uniform(rng: Generator, median: float, range_ratio: float = VOLUME_RANGE_RATIO) -> float:
    """Return a log-uniform sample around `median`. `range_ratio` is the ratio of the upper bound to the lower."""
    return median * range_ratio ** rng.uniform(-0.5, 0.5)


def generate_portion(rng: Generator, category: str, volume_cm3: float) -> FoodPortion:
    """Return a food of exactly `volume_cm3`, with a random yaw, centred on the Z axis and resting on z = 0."""
    food_generator = FOOD_GENERATORS[category]
    surface = food_generator.generate(rng)
    _apply_random_deformation(rng, surface)
    mesh = surface.to_mesh()
    scaling = make_scaling(np.cbrt(volume_cm3 / CM3_PER_M3 / mesh.volume_m3))
    mesh = mesh.apply_transform(make_rotation([0, 0, rng.uniform(0, 2 * np.pi)]) @ scaling)
    base_centre = [*mesh.bounds.mean(axis=0)[:2], mesh.bounds[0, 2]]
    return FoodPortion(
        category, mesh.apply_transform(make_translation(np.negative(base_centre))), food_generator.is_soft
    )


def generate_bowl_portion(rng: Generator, category: str, volume_cm3: float, plate: PlateSpec) -> FoodPortion:
    """Return an amorphous food that fills `plate` to about `volume_cm3`, or to capacity, in the plate's frame."""
    dome_fraction = 0.0 if category == "soup" else rng.uniform(0.15, 0.4)
    wall = plate.compute_offset_profile(PENETRATION_DEPTH_M * MM_PER_M)
    radii_mm, heights_mm = wall.T
    capacities_cm3 = cumulative_trapezoid(np.pi * plate.aspect_ratio * radii_mm**2, heights_mm, initial=0) / 1e3
    max_level_mm = heights_mm[0] + MAX_FILL_FRACTION * plate.depth_mm
    is_submerged = (capacities_cm3 < volume_cm3 * (1 - dome_fraction)) & (heights_mm < max_level_mm)
    wall = wall[: np.flatnonzero(is_submerged)[-1]]
    fill_radius_mm, fill_level_mm = wall[-1]
    dome_height_mm = min(2e3 * dome_fraction * volume_cm3 / (np.pi * fill_radius_mm**2), 0.7 * fill_radius_mm)
    edge_start = np.searchsorted(radii_mm, fill_radius_mm - 4)
    profile: Profile = {
        "base": wall[:edge_start],
        "edge": wall[edge_start:],
        "top": sample_arc((0, fill_level_mm), (fill_radius_mm, dome_height_mm), 0, 90, exponent=1.5)[1:],
    }
    surface = revolve_profile(profile, 1.4, smoothing_mm=0.1)
    plate.apply_outline(surface)
    apply_detail = amorphous.apply_soup_detail if category == "soup" else MOUND_DETAILS[category]
    displacement_mm = apply_detail(rng, surface)
    edge_falloff = np.clip((fill_radius_mm - surface.radius_mm) / 3, 0, 1)
    surface.displace_vertically(displacement_mm * surface.sections["top"] * edge_falloff)
    return FoodPortion(category, surface.to_mesh(), is_soft=True)


def _apply_random_deformation(rng: Generator, surface: RevolvedSurface) -> None:
    """Warp, shear and scale `surface` slightly. Every step is injective, and preserves the plane z = 0."""
    x, y, z = surface.points.T
    size_mm = np.ptp(surface.points, axis=0).max()

    def sample_sinusoid(coordinates_mm: FloatArray) -> FloatArray:
        return rng.uniform(0, 1) * np.sin(rng.uniform(2, 6) * coordinates_mm / size_mm + rng.uniform(0, 2 * np.pi))

    x += 0.025 * size_mm * sample_sinusoid(y) + rng.normal(0, 0.03) * z
    y += 0.025 * size_mm * sample_sinusoid(x)
    z *= 1 + 0.06 * sample_sinusoid(x) + 0.06 * sample_sinusoid(y)
    surface.points *= rng.uniform(0.94, 1.06, 3)
