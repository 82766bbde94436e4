"""Optional faults of a raw scan. They have their own random streams, so they do not change the meals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import compute_norms
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, PLATE_LABEL, Mesh, concatenate_meshes
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation, make_translation
from foodscan.seeding import create_rng
from foodscan.simulate.meals import SimulatedMeal, generate_meal
from foodscan.simulate.options import MAX_MEAL_COUNT, POINT2VOLUME_CATEGORIES, FaultName, MealOptions
from foodscan.simulate.plates import PlateSpec
from foodscan.simulate.sensor_faults import NO_SENSOR_FAULTS, SAMPLE_RADIUS_M, SensorFaults
from foodscan.simulate.surroundings import SUPPORT_KINDS, generate_support
from foodscan.simulate.textures import choose_element

PLATE_ONLY_FAULTS: tuple[FaultName, ...] = ("second_plate", "food_beside_plate", "glare")
EMPTY_PLATE_PROBABILITY = 0.25
# With the fault `glare`, the probability that the scan of an empty plate has a hole too.
PLATE_GLARE_PROBABILITY = 0.3
GAP_RANGE_M = (0.0, 0.04)
HOLE_RADIUS_RANGE_M = (0.01, 0.035)
RANGE_MARGIN_RANGE_M = (0.01, 0.05)
# A scan with a radius of 15 cm sags by 1 to 4 mm.
CURVATURE_RANGE_PER_M = (0.1, 0.35)
MIN_GLARE_NORMAL_Z = 0.5


@dataclass(frozen=True)
class ScanSubject:
    """What a virtual scanner is pointed at, and how the scanner fails on it."""

    mesh: Mesh
    """Watertight, and resting on z = 0."""
    food_volume_cm3: float = 0.0
    traits: tuple[str, ...] = ()
    second_plate_id: str | None = None
    sensor_faults: SensorFaults = NO_SENSOR_FAULTS


def prepare_meal_subject(
    simulated: SimulatedMeal, options: MealOptions, index: int, faults: Sequence[FaultName]
) -> ScanSubject:
    """Return meal `index`, which is `simulated`, with one of the `faults` that can apply to it."""
    subject = ScanSubject(simulated.meal.dish, simulated.food_volume_cm3)
    rng = create_rng(options.seed, "faults", index)
    if applicable_faults := [name for name in faults if simulated.plate or name not in PLATE_ONLY_FAULTS]:
        name = choose_element(rng, applicable_faults)
        subject = _FAULT_FUNCTIONS[name](replace(subject, traits=(name,)), options, rng)
    plate_ids = simulated.plate and simulated.plate.id, subject.second_plate_id
    if any(plate_id and _has_plate_glare(plate_id, options, faults) for plate_id in plate_ids):
        subject = replace(subject, traits=(*subject.traits, "plate_glare"))
    return subject


def prepare_plate_subject(plate: PlateSpec, options: MealOptions, faults: Sequence[FaultName]) -> ScanSubject:
    """Return the empty `plate`. Of the `faults`, only `glare` applies to it."""
    subject = ScanSubject(plate.mesh)
    if not _has_plate_glare(plate.id, options, faults):
        return subject
    return _add_glare(subject, options, create_rng(options.seed, "faults", plate.id))


def _has_plate_glare(plate_id: str, options: MealOptions, faults: Sequence[FaultName]) -> bool:
    return "glare" in faults and create_rng(options.seed, "glare", plate_id).random() < PLATE_GLARE_PROBABILITY


def _add_support(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    kind = choose_element(rng, SUPPORT_KINDS)
    support, height_m = generate_support(rng, kind, subject.mesh.vertices)
    meshes = [subject.mesh.apply_transform(make_translation([0, 0, height_m])), support.assign_label(PLATE_LABEL)]
    return replace(subject, mesh=concatenate_meshes(meshes), traits=(*subject.traits, kind))


def _add_second_plate(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    other = generate_meal(options.model_copy(update={"alone": 0.0}), _sample_unused_index(rng))
    assert other.plate is not None
    subject = replace(subject, second_plate_id=other.plate.id)
    if rng.random() < EMPTY_PLATE_PROBABILITY:
        return _place_beside(replace(subject, traits=(*subject.traits, "empty_plate")), other.plate.mesh, 0.0, rng)
    return _place_beside(subject, other.meal.dish, other.food_volume_cm3, rng)


def _add_food_beside_plate(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    food_options = options.model_copy(update={"alone": 1.0, "categories": POINT2VOLUME_CATEGORIES})
    other = generate_meal(food_options, _sample_unused_index(rng))
    return _place_beside(subject, other.meal.dish, other.food_volume_cm3, rng)


def _sample_unused_index(rng: Generator) -> int:
    return int(rng.integers(MAX_MEAL_COUNT, 2**31))


def _place_beside(subject: ScanSubject, other: Mesh, food_volume_cm3: float, rng: Generator) -> ScanSubject:
    """Add `other` in a random direction from `subject`, and centre the pair on the Z axis."""
    rotation = make_rotation([0, 0, rng.uniform(0, 2 * np.pi)])
    distance_m = (subject.mesh.vertices @ rotation[:3, 0]).max() - other.bounds[0, 0] + rng.uniform(*GAP_RANGE_M)
    mesh = concatenate_meshes([subject.mesh, other.apply_transform(rotation @ make_translation([distance_m, 0, 0]))])
    mesh = mesh.apply_transform(make_translation([*-mesh.bounds.mean(axis=0)[:2], 0]))
    return replace(subject, mesh=mesh, food_volume_cm3=subject.food_volume_cm3 + food_volume_cm3)


def _add_missing_depth(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    """Make one of several pieces of food undetectable, as a jelly is, or else a patch of the only piece."""
    assert subject.mesh.labels is not None
    food_labels = np.unique(subject.mesh.labels[subject.mesh.labels >= FIRST_FOOD_LABEL])
    samples = _sample_label(subject.mesh, int(rng.choice(food_labels)))
    undetectable = samples if len(food_labels) > 1 else _select_patch(samples, rng)
    return replace(subject, sensor_faults=SensorFaults(undetectable=undetectable))


def _add_glare(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    undetectable = _select_patch(_sample_label(subject.mesh, PLATE_LABEL), rng)
    return replace(subject, sensor_faults=SensorFaults(undetectable=undetectable))


def _sample_label(mesh: Mesh, label: int) -> Surfels:
    surface = mesh.select_faces(np.asarray(mesh.labels) == label)
    return Surfels.from_samples(surface, int(2 * surface.areas_m2.sum() / SAMPLE_RADIUS_M**2) + 1)


def _select_patch(samples: Surfels, rng: Generator) -> Surfels:
    """Return the `samples` around a random one of those that face upwards."""
    normal_z = samples.normals[:, 2]
    centre_m = rng.choice(samples.points[normal_z >= min(MIN_GLARE_NORMAL_Z, float(normal_z.max()))])
    return samples[compute_norms(samples.points - centre_m) < rng.uniform(*HOLE_RADIUS_RANGE_M)]


def _add_drift(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    """Bend the scan into a dome, a trough or anything between them, upwards or downwards."""
    axes = make_rotation([0, 0, rng.uniform(0, np.pi)])[:2, :2]
    curvatures_per_m = rng.choice([-1, 1]) * rng.uniform(*CURVATURE_RANGE_PER_M) * np.array([1, rng.random()])
    return replace(subject, sensor_faults=SensorFaults(curvature_per_m=axes * curvatures_per_m @ axes.T))


def _add_min_range(subject: ScanSubject, options: MealOptions, rng: Generator) -> ScanSubject:
    return replace(subject, sensor_faults=SensorFaults(range_margin_m=rng.uniform(*RANGE_MARGIN_RANGE_M)))


_FAULT_FUNCTIONS: dict[FaultName, Callable[[ScanSubject, MealOptions, Generator], ScanSubject]] = {
    "support": _add_support,
    "second_plate": _add_second_plate,
    "food_beside_plate": _add_food_beside_plate,
    "missing_depth": _add_missing_depth,
    "glare": _add_glare,
    "drift": _add_drift,
    "min_range": _add_min_range,
}
