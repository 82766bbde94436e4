"""The optional faults of raw scans."""

import csv
from typing import get_args

import numpy as np
import pytest

from foodscan.errors import UsageError
from foodscan.geometry.mesh import FIRST_FOOD_LABEL
from foodscan.pipeline.simulation import simulate_scans
from foodscan.seeding import create_rng
from foodscan.simulate.faults import prepare_meal_subject
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.mesh_scanner import SCANNER_PROFILES, fuse_depth_views
from foodscan.simulate.options import FaultName, MealOptions, resolve_simulation_options
from foodscan.simulate.rgbd_camera import record_frames
from foodscan.simulate.sensor_faults import NO_SENSOR_FAULTS

OPTIONS = MealOptions(categories=("orange",), plates=3, alone=0)


@pytest.fixture(scope="module")
def simulated():
    return generate_meal(OPTIONS, 0)


@pytest.mark.parametrize("fault", get_args(FaultName))
def test_ground_truth_is_the_volume_of_all_the_food(simulated, fault):
    subject = prepare_meal_subject(simulated, OPTIONS, 0, [fault])

    assert subject.traits[0] == fault
    is_food_added = fault in ("second_plate", "food_beside_plate") and "empty_plate" not in subject.traits
    assert (subject.food_volume_cm3 > simulated.food_volume_cm3) == is_food_added
    if fault == "food_beside_plate":
        added_cm3 = (subject.mesh.volume_m3 - simulated.meal.dish.volume_m3) * 1e6
        assert subject.food_volume_cm3 == pytest.approx(simulated.food_volume_cm3 + added_cm3, rel=1e-4)


def test_support_raises_the_meal(simulated):
    mesh = prepare_meal_subject(simulated, OPTIONS, 0, ["support"]).mesh

    assert mesh.bounds[0, 2] == pytest.approx(0, abs=1e-4)
    food_top_m = mesh.select_faces(mesh.labels >= FIRST_FOOD_LABEL).bounds[1, 2]
    assert 0.002 <= food_top_m - simulated.meal.food.bounds[1, 2] <= 0.025


def test_drift_bends_the_scan_and_preserves_its_volume(simulated):
    dish = simulated.meal.dish
    bent = prepare_meal_subject(simulated, OPTIONS, 0, ["drift"]).sensor_faults.apply_drift(dish)

    assert 2e-4 < np.abs(bent.vertices - dish.vertices).max() < 0.005
    assert bent.volume_m3 == pytest.approx(dish.volume_m3, rel=1e-3)


@pytest.fixture(scope="module")
def measure_coverage(simulated):
    """Returns the area of a fused scan and the valid pixel count of two frames, relative to no fault."""

    def compute_coverage(faults):
        dish = simulated.meal.dish
        fused = fuse_depth_views(dish, SCANNER_PROFILES["coarse"], create_rng("scan"), False, faults)
        frames = record_frames(dish, create_rng("frames"), on_turntable=True, frame_count=2, faults=faults)
        return np.array([fused.areas_m2.sum(), sum(np.count_nonzero(frame.depth) for frame in frames)])

    complete_coverage = compute_coverage(NO_SENSOR_FAULTS)
    return lambda faults: compute_coverage(faults) / complete_coverage


@pytest.mark.parametrize("fault", ["missing_depth", "glare", "min_range"])
def test_sensor_fault_removes_part_of_a_scan_and_of_its_frames(simulated, measure_coverage, fault):
    coverage = measure_coverage(prepare_meal_subject(simulated, OPTIONS, 0, [fault]).sensor_faults)

    assert (coverage > 0.4).all() and (coverage < 1).all()


def test_faults_are_recorded_and_the_second_plate_is_scanned(tmp_path):
    arguments = {"dishes": 1, "categories": "orange", "plates": 3, "alone": 0, "workers": 1, "progress": False}
    scans = simulate_scans(tmp_path, scanner="coarse", faults="second_plate", **arguments)

    (row,) = csv.DictReader((tmp_path / "truth.csv").read_text().splitlines())
    assert "second_plate" in row["traits"].split()
    subject = prepare_meal_subject(generate_meal(OPTIONS, 0), OPTIONS, 0, ["second_plate"])
    assert {path.stem for path in (scans / "plates").iterdir()} == {row["plate"], subject.second_plate_id}
    with pytest.raises(UsageError, match='`faults="second_plate"`'):
        simulate_scans(tmp_path, faults="glare")


def test_fault_names_are_validated(tmp_path):
    assert resolve_simulation_options(tmp_path, raw=True, faults="All").faults == get_args(FaultName)
    assert "drift" not in resolve_simulation_options(tmp_path, raw=True, faults="all", scanner="orbit").faults
    assert "faults" not in resolve_simulation_options(tmp_path, raw=True).model_dump()
    with pytest.raises(UsageError, match="cannot drift"):
        resolve_simulation_options(tmp_path, raw=True, faults="drift", scanner="orbit")
    with pytest.raises(UsageError, match="'glare'"):
        resolve_simulation_options(tmp_path, raw=True, faults="glair")
