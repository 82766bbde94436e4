"""Generation of one meal, as a pure function of the options and the meal's index."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Meal
from foodscan.geometry.transforms import make_translation
from foodscan.seeding import create_rng
from foodscan.simulate.booleans import compute_booleans
from foodscan.simulate.foods.amorphous import generate_sauce
from foodscan.simulate.options import PLATE_ONLY_CATEGORIES, MealOptions
from foodscan.simulate.placement import arrange_portions, compute_undercut_volume_m3, place_on_plate, rest_on_support
from foodscan.simulate.plates import THIN_PLATE_MAX_THICKNESS_MM, PlateSpec, generate_plate_library
from foodscan.simulate.portions import (
    FOOD_GENERATORS,
    MOUND_DETAILS,
    NOMINAL_SOUP_VOLUME_CM3,
    FoodPortion,
    generate_bowl_portion,
    generate_portion,
    sample_log_uniform,
)
from foodscan.simulate.textures import choose_element
from foodscan.units import CM3_PER_M3, MM_PER_M

HEAP_FOODS = ("mash", "peas", "beans", "salad")
MAIN_FOODS = ("steak", "steak", "sausage", "egg")
SIDE_FOODS = ("potato", "tomato", "broccoli")
# Probabilities of the cases that are difficult to measure, by category. They are 0 for other categories.
OVER_RIM_PROBABILITY = {"banana": 0.3, "pizza": 0.3, "hotdog": 0.25}
SAUCE_PROBABILITY = {"cake": 0.25, "heap": 0.25, "mixed": 0.3}
STACKING_PROBABILITY = {"donut": 0.25, "mixed": 0.35}
BOWL_PROBABILITY = {"soup": 1.0, "rice": 0.35, "heap": 0.35}
# A plate of this depth can contain soup.
MIN_BOWL_DEPTH_MM = 24.0
# Ratio of undercut volume to food volume above which a meal has the trait "overhanging".
MIN_UNDERCUT_RATIO = 0.15
# A sauce is omitted if less than this remains outside the other portions.
MIN_SAUCE_VOLUME_CM3 = 0.5


@dataclass(frozen=True)
class SimulatedPiece:
    """The ground truth of one piece of food."""

    label: int
    category: str
    volume_cm3: float


@dataclass(frozen=True)
class SimulatedMeal:
    """A meal's meshes and ground truth."""

    id: str
    category: str
    meal: Meal
    plate: PlateSpec | None
    pieces: tuple[SimulatedPiece, ...]
    placement_traits: tuple[str, ...] = ()
    """The traits that are known from placement, without ray casting."""

    @property
    def food_volume_cm3(self) -> float:
        """The exact volume of the food mesh."""
        return sum(piece.volume_cm3 for piece in self.pieces)

    @property
    def traits(self) -> tuple[str, ...]:
        """The properties that make this meal difficult to measure from a scan."""
        assert self.meal.food is not None
        undercut_volume_cm3 = compute_undercut_volume_m3(self.meal.dish, self.meal.food) * CM3_PER_M3
        is_overhanging = undercut_volume_cm3 > MIN_UNDERCUT_RATIO * self.food_volume_cm3
        return self.placement_traits + ("overhanging",) * is_overhanging


def format_meal_id(index: int) -> str:
    """Return the id of the item or scan of meal `index`."""
    return f"meal_{index:05d}"


def generate_meal(options: MealOptions, index: int) -> SimulatedMeal:
    """Return meal `index`. It depends only on the arguments, so meals may be generated in any order."""
    rng = create_rng(options.seed, "meal", index)
    category = options.categories[index % len(options.categories)]
    food_name = choose_element(rng, HEAP_FOODS) if category == "heap" else category
    plates = generate_plate_library(options.seed, options.plates)
    if category not in PLATE_ONLY_CATEGORIES and (rng.random() < options.alone or not plates):
        mesh = _generate_random_portion(rng, food_name).mesh.assign_label(FIRST_FOOD_LABEL)
        piece = SimulatedPiece(FIRST_FOOD_LABEL, food_name, mesh.volume_m3 * CM3_PER_M3)
        return SimulatedMeal(format_meal_id(index), category, Meal(mesh, None, mesh), None, (piece,))

    plate, portions, is_stacked = _generate_plated_portions(rng, category, food_name, plates)
    meal, volumes_m3 = compute_booleans([portion.mesh for portion in portions], plate.mesh)
    if portions[-1].category == "sauce" and volumes_m3[-1] * CM3_PER_M3 < MIN_SAUCE_VOLUME_CM3:
        portions.pop()
        meal, volumes_m3 = compute_booleans([portion.mesh for portion in portions], plate.mesh)
    pieces = tuple(
        SimulatedPiece(label, portion.category, volume_m3 * CM3_PER_M3)
        for label, (portion, volume_m3) in enumerate(zip(portions, volumes_m3, strict=True), FIRST_FOOD_LABEL)
    )
    traits = ("stacked",) * is_stacked + _find_placement_traits(portions, plate, plates)
    return SimulatedMeal(format_meal_id(index), category, meal, plate, pieces, traits)


def _generate_plated_portions(
    rng: Generator, category: str, food_name: str, plates: Sequence[PlateSpec]
) -> tuple[PlateSpec, list[FoodPortion], bool]:
    """Return a plate, the portions in its frame, and whether one portion is stacked on another."""
    if rng.random() < BOWL_PROBABILITY.get(category, 0):
        min_depth_mm = min(MIN_BOWL_DEPTH_MM, max(plate.depth_mm for plate in plates))
        plate = choose_element(rng, [plate for plate in plates if plate.depth_mm >= min_depth_mm])
        nominal_cm3 = NOMINAL_SOUP_VOLUME_CM3 if food_name == "soup" else FOOD_GENERATORS[food_name].nominal_volume_cm3
        return plate, [generate_bowl_portion(rng, food_name, sample_log_uniform(rng, nominal_cm3), plate)], False
    if category == "mixed":
        portions = arrange_portions(rng, _generate_mixed_portions(rng))
    else:
        portions = [_generate_random_portion(rng, food_name)]
    over_rim = rng.random() < OVER_RIM_PROBABILITY.get(category, 0)
    plate, portions = place_on_plate(rng, portions, plates, over_rim)
    if is_stacked := rng.random() < STACKING_PROBABILITY.get(category, 0):
        portions.insert(0, _generate_stacked_portion(rng, portions, plate))
    if rng.random() < SAUCE_PROBABILITY.get(category, 0):
        portions.append(_generate_sauce_portion(rng, portions[-1], plate))
    return plate, portions, is_stacked


def _generate_random_portion(rng: Generator, food_name: str) -> FoodPortion:
    return generate_portion(rng, food_name, sample_log_uniform(rng, FOOD_GENERATORS[food_name].nominal_volume_cm3))


def _generate_mixed_portions(rng: Generator) -> list[FoodPortion]:
    """Return a mound, a main food and up to two sides, whose volumes have a common random factor."""
    volume_factor = sample_log_uniform(rng, 0.75)
    food_names = [choose_element(rng, list(MOUND_DETAILS)), choose_element(rng, MAIN_FOODS)]
    food_names += [choose_element(rng, SIDE_FOODS) for _ in range(rng.integers(3))]
    portions = []
    for food_name in food_names:
        nominal_cm3 = FOOD_GENERATORS[food_name].nominal_volume_cm3 / (2 if food_name in MOUND_DETAILS else 1)
        portions.append(generate_portion(rng, food_name, sample_log_uniform(rng, volume_factor * nominal_cm3, 1.8)))
    return portions


def _generate_stacked_portion(rng: Generator, portions: Sequence[FoodPortion], plate: PlateSpec) -> FoodPortion:
    """Return a portion on top of `portions[0]`: a donut on a donut, or a sausage or a side pressed into a mound."""
    support = portions[0]
    support_volume_cm3 = support.mesh.volume_m3 * CM3_PER_M3
    if support.is_soft:
        food_name, volume_ratio, penetration_m = choose_element(rng, ("sausage", *SIDE_FOODS)), 0.4, 0.007
    else:
        food_name, volume_ratio, penetration_m = support.category, 0.9, 0.001
    translation = make_translation(support.mesh.bounds.mean(axis=0) + rng.normal(0, 0.004, 3))
    portion = generate_portion(rng, food_name, volume_ratio * support_volume_cm3).apply_transform(translation)
    return rest_on_support(portion, plate, portions, penetration_m)


def _generate_sauce_portion(rng: Generator, adjacent_portion: FoodPortion, plate: PlateSpec) -> FoodPortion:
    """Return a film of sauce around `adjacent_portion`, confined to the plate's floor."""
    floor_radius_mm = plate.floor_fraction * plate.radius_mm
    radius_mm = floor_radius_mm * rng.uniform(0.7, 1.0)
    centre_m = adjacent_portion.mesh.bounds.mean(axis=0) * [1, 1, 0]
    max_offset_m = (1.1 * floor_radius_mm - radius_mm) / MM_PER_M
    centre_m *= min(1, max_offset_m / max(np.hypot(*centre_m[:2]), 1e-9))
    sauce = FoodPortion("sauce", generate_sauce(rng, radius_mm).to_mesh(), is_soft=True)
    return rest_on_support(sauce.apply_transform(make_translation(centre_m)), plate)


def _find_placement_traits(
    portions: Sequence[FoodPortion], plate: PlateSpec, plates: Sequence[PlateSpec]
) -> tuple[str, ...]:
    max_radius = max(plate.compute_normalised_radius(portion.mesh.vertices).max() for portion in portions)
    has_near_duplicate = any(other.similar_plate_id == plate.id for other in plates)
    conditions = {
        "sauce_film": portions[-1].category == "sauce",
        "over_rim": max_radius > 1.02,
        "full_bowl": portions[0].category in ("soup", *MOUND_DETAILS) and len(portions) == 1 and max_radius > 0.95,
        "thin_plate": plate.thickness_mm <= THIN_PLATE_MAX_THICKNESS_MM,
        "lookalike_plate": plate.similar_plate_id is not None or has_near_duplicate,
    }
    return tuple(trait for trait, is_present in conditions.items() if is_present)
