from dataclasses import replace

import numpy as np
import pytest

from foodscan.diagnostics.measurement import PlateMismatchReason
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.measurement.plate_selection import align_to_best_plate, rank_plates
from foodscan.measurement.thresholds import PlateMatchTolerances
from foodscan.segmentation.plate_outline import find_rim
from support import analytic_meshes

TOLERANCES = PlateMatchTolerances()


@pytest.fixture(scope="module")
def dish():
    pose = make_translation([0.02, -0.01, 0.03]) @ make_rotation([0.05, -0.03, 1.0])
    return subdivide_mesh(analytic_meshes.make_dome_on_plate(), 0.003).apply_transform(pose)


def rank_for_dish(dish, **plates):
    return rank_plates(dish, find_rim(dish.vertices), plates.items(), TOLERANCES)


def test_registration_recovers_pose(dish, plate):
    (candidate,) = rank_for_dish(dish, side=plate)
    vertices = transform_points(candidate.registration.dish_to_plate, dish.vertices)
    floor_z_m = plate.observed.points[:, 2].min()

    assert candidate.rejection is None
    assert vertices[vertices[:, 2].argmax()] == pytest.approx([0, 0, floor_z_m + 0.02], abs=2e-4)


@pytest.mark.parametrize("axis_scales", [(1.04, 1.04, 1), (1, 1, 1.25), (1, 1, 0.75)])
def test_plate_of_other_proportions_is_rejected_and_ranked_last(dish, plate, measure_mesh, axis_scales):
    mesh = analytic_meshes.make_plate()
    other = measure_mesh(replace(mesh, vertices=mesh.vertices * axis_scales), "plate").plate

    (rejected,) = rank_for_dish(dish, other=other)

    assert rejected.rejection.code in PlateMismatchReason
    assert rejected.rejection.values["value"] > rejected.rejection.values["limit"]
    assert rank_for_dish(dish, other=other, side=plate)[0].plate_id == "side"


def test_identical_plate_is_an_alternative_that_adds_no_uncertainty(dish, plate):
    alignment = align_to_best_plate(dish, rank_for_dish(dish, first=plate, second=plate), TOLERANCES)
    floor = plate.observed[np.hypot(*plate.observed.points[:, :2].T) < 0.03]

    assert [candidate.plate_id for candidate in alignment.alternatives] == ["second"]
    uncertainties_m3 = alignment.compute_plate_uncertainties_m3(replace(floor, normals=-floor.normals), floor)
    assert uncertainties_m3 == pytest.approx((0, 0), abs=1e-8)
