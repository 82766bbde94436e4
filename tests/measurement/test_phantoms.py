"""The phantoms: synthetic scans of meals whose volumes are known."""

import shutil
from functools import cache

import numpy as np
import pytest

import foodscan
from support.assertions import assert_watertight, read_rows_by_id

PHANTOM_SETS = ("clean", "rough", "coarse", "real_shapes")


@pytest.fixture(scope="module")
def process_phantoms(shared_directory, tmp_path_factory):
    @cache
    def process_set(name):
        directory = shared_directory / "phantoms" / name
        dataset = foodscan.process(directory / "scans", tmp_path_factory.mktemp(name), until="measure", progress=False)
        return dataset, read_rows_by_id(directory / "truth.csv")

    return process_set


def compute_relative_errors(dataset, truth):
    return np.abs(
        [item.record.food_volume_cm3 / float(truth[item.record.id]["food_volume_cm3"]) - 1 for item in dataset]
    )


@pytest.mark.parametrize(
    ("name", "max_error"), [("clean", 0.025), ("rough", 0.03), ("coarse", 0.05), ("real_shapes", 0.03)]
)
def test_every_dish_is_ok_on_its_own_plate(process_phantoms, name, max_error):
    dataset, truth = process_phantoms(name)
    assert {item.record.id: item.record.plate for item in dataset.usable()} == {
        dish_id: row["plate"] for dish_id, row in truth.items()
    }
    assert compute_relative_errors(dataset, truth).max() <= max_error


@pytest.mark.parametrize(
    ("name", "max_mean_error"),
    [
        ("clean", 0.007),
        pytest.param(
            "rough", 0.01, marks=pytest.mark.xfail(reason="mean error is 1.3 %: see docs/benchmarks.md", strict=True)
        ),
        ("coarse", 0.015),
        ("real_shapes", 0.02),
    ],
)
def test_mean_error_is_within_limit(process_phantoms, name, max_mean_error):
    assert compute_relative_errors(*process_phantoms(name)).mean() <= max_mean_error


@pytest.mark.parametrize("name", PHANTOM_SETS)
def test_alpha_and_mesh_volumes_agree(process_phantoms, name):
    records = [item.record for item in process_phantoms(name)[0]]
    assert np.mean([abs(record.alpha_volume_cm3 / record.food_volume_cm3 - 1) for record in records]) <= 0.02


@pytest.mark.parametrize("name", PHANTOM_SETS)
def test_meshes_are_watertight_and_enclose_their_volumes(process_phantoms, name):
    dataset, _ = process_phantoms(name)
    for item in dataset:
        food = assert_watertight(item.path("food.ply"))
        assert food.volume * 1e6 == pytest.approx(item.record.food_volume_cm3, abs=0.01)
    for item in list(dataset)[::4]:
        assert_watertight(item.path("dish.ply"))
        assert_watertight(item.path("plate.ply"))


@pytest.mark.parametrize("name", PHANTOM_SETS)
def test_no_dish_is_measured_against_another_plate(shared_directory, process_phantoms, name, tmp_path):
    dataset, truth = process_phantoms(name)
    source, scans = shared_directory / "phantoms" / name / "scans", tmp_path / "scans"
    # Starting from the finished dataset avoids reconstructing the other plates again.
    output_directory = shutil.copytree(dataset.directory, tmp_path / "dataset", ignore=shutil.ignore_patterns("items"))
    for plate in dataset.plates:
        dish_ids = [dish for dish, row in truth.items() if row["plate"] == plate]
        shutil.rmtree(scans, ignore_errors=True)
        other_plates = [f"plates/{other}.ply" for other in dataset.plates if other != plate]
        for path in other_plates + [f"dishes/{dish}.ply" for dish in dish_ids]:
            (scans / path).parent.mkdir(parents=True, exist_ok=True)
            (scans / path).symlink_to(source / path)
        result = foodscan.process(scans, output_directory, until="measure", workers=1, progress=False)
        for record in (result[dish].record for dish in dish_ids):
            assert (record.status, record.plate, record.fit_rms_mm) == ("review", None, None)
            assert "no_matching_plate" in record.reason_codes
    assert_watertight(result[dish_ids[0]].path("dish.ply"))
