"""End-to-end tests of `foodscan simulate`."""

import csv
import shutil

import numpy as np
import pytest
import trimesh
from filelock import FileLock

from foodscan import Dataset
from foodscan.errors import UsageError
from foodscan.ingest.frame_reader import read_frames
from foodscan.pipeline.simulation import simulate_meals, simulate_scans
from foodscan.seeding import create_rng
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.options import POINT2VOLUME_CATEGORIES, MealOptions, OutputModeError, resolve_simulation_options
from foodscan.simulate.rgbd_camera import record_frames
from foodscan.simulate.scan_writer import write_frames
from support.assertions import get_mtimes

MEAL_ARGUMENTS = ("--dishes", 3, "--seed", 4, "--categories", "orange,mixed,soup", "--alone", 1)
SMALL_OVERRIDES = (
    "render.views=2",
    "render.width=48",
    "render.height=48",
    "sample.uniform_points=2000",
    "sample.surface_points=0",
)
DATASET_ARGUMENTS = (*MEAL_ARGUMENTS, "--renderer", "raycast", *(f"--set={override}" for override in SMALL_OVERRIDES))
RAW_ARGUMENTS = (*MEAL_ARGUMENTS, "--raw", "--scanner", "coarse")


def read_files(directory):
    return {name: (directory / name).read_bytes() for name in get_mtimes(directory)}


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.fixture(scope="module")
def dataset_directory(run_cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    run_cli("simulate", directory, *DATASET_ARGUMENTS, "--workers", 1)
    return directory


@pytest.fixture(scope="module")
def raw_directory(run_cli, tmp_path_factory):
    directory = tmp_path_factory.mktemp("raw")
    run_cli("simulate", directory, *RAW_ARGUMENTS, "--workers", 1)
    return directory


def test_dataset_has_mesh_volumes_and_all_samples(dataset_directory):
    dataset = Dataset(dataset_directory)
    assert [(item.record.kind, item.record.category) for item in dataset.usable()] == [
        ("food", "orange"),
        ("dish", "mixed"),
        ("dish", "soup"),
    ]
    for item in dataset:
        volume_cm3 = trimesh.load_mesh(item.path("food.ply"), process=False).volume * 1e6
        assert item.record.food_volume_cm3 == pytest.approx(volume_cm3, abs=0.01)
        assert sum(piece.volume_cm3 for piece in item.record.pieces) == pytest.approx(volume_cm3, abs=0.01)
        assert set(np.unique(item.view("000").mask)) - {0, 1} <= {piece.mask_value for piece in item.record.pieces}
        assert item.occupancy().dish.any() and np.isfinite(item.clouds().partial).all()
    soup = dataset["meal_00002"]
    assert np.array_equal(dataset.plate(soup.record.plate).vertices, soup.meal().plate.vertices)


def test_raw_scans_match_dataset_meals(dataset_directory, raw_directory):
    truth_rows = read_rows(raw_directory / "truth.csv")
    common_columns = ("id", "plate", "category", "food_volume_cm3")
    assert list(truth_rows[0]) == [*common_columns, "traits"]
    assert [[row[column] for column in common_columns] for row in truth_rows] == [
        [row[column] for column in common_columns] for row in read_rows(dataset_directory / "items.csv")
    ]
    plate_files = {f"plates/{row['plate']}.ply" for row in truth_rows[1:]}
    assert {"foods/meal_00000.ply", "dishes/meal_00001.ply", *plate_files} <= set(read_files(raw_directory / "scans"))


def test_process_recovers_volume_of_scanned_soup(run_cli, raw_directory, tmp_path):
    run_cli("process", raw_directory / "scans", "--out", tmp_path, "--until", "measure", "--workers", 1)
    measured, expected = read_rows(tmp_path / "items.csv")[2], read_rows(raw_directory / "truth.csv")[2]
    assert measured["plate"] == expected["plate"]
    assert float(measured["food_volume_cm3"]) == pytest.approx(float(expected["food_volume_cm3"]), rel=0.03)


@pytest.mark.parametrize(
    ("fixture_name", "arguments"), [("dataset_directory", DATASET_ARGUMENTS), ("raw_directory", RAW_ARGUMENTS)]
)
def test_output_is_independent_of_worker_count(run_cli, request, tmp_path, fixture_name, arguments):
    run_cli("simulate", tmp_path, *arguments, "--workers", 3)
    assert read_files(tmp_path) == read_files(request.getfixturevalue(fixture_name))


@pytest.mark.parametrize(
    ("fixture_name", "flags", "corrupt_file"),
    [
        ("dataset_directory", (), "items/meal_00001/food.ply"),
        ("raw_directory", ("--raw",), "scans/dishes/meal_00001.ply"),
    ],
)
def test_rerun_uses_saved_options_and_writes_only_missing_meals(
    run_cli, request, tmp_path, fixture_name, flags, corrupt_file
):
    original_directory = request.getfixturevalue(fixture_name)
    directory = shutil.copytree(original_directory, tmp_path / "copy")
    (directory / corrupt_file).write_bytes(b"ply")
    old_mtimes = get_mtimes(directory)
    run_cli("simulate", directory, *flags, "--dishes", 4, "--workers", 1)
    new_mtimes = get_mtimes(directory)
    assert (directory / corrupt_file).read_bytes() == (original_directory / corrupt_file).read_bytes()
    assert all(
        new_mtimes[name] == old_mtimes[name] for name in old_mtimes if "meal_00000" in name or "meal_00002" in name
    )
    assert any("meal_00003" in name for name in new_mtimes)


def test_render_accepts_simulated_dataset(run_cli, dataset_directory, tmp_path):
    directory = shutil.copytree(dataset_directory, tmp_path / "copy")
    run_cli("render", directory, "--views", 3, "--workers", 1)
    assert [len(item.cameras) for item in Dataset(directory).usable()] == [3, 3, 3]


@pytest.mark.parametrize("simulate", [simulate_meals, simulate_scans])
def test_unrelated_output_path_is_rejected_and_unchanged(tmp_path, simulate):
    (tmp_path / "scans").mkdir()
    (tmp_path / "scans" / "lunch.ply").write_text("user data")
    with pytest.raises(UsageError, match="is not the output of simulate"):
        simulate(tmp_path)
    with pytest.raises(UsageError, match="is a file"):
        simulate(tmp_path / "scans" / "lunch.ply")
    assert [path.name for path in tmp_path.rglob("*")] == ["scans", "lunch.ply"]


def test_conflicting_options_and_concurrent_runs_are_rejected(dataset_directory, raw_directory):
    with pytest.raises(UsageError, match="`seed=4`"):
        simulate_meals(dataset_directory, seed=0)
    with pytest.raises(UsageError, match='`scanner="coarse"`'):
        simulate_scans(raw_directory, scanner="clean")
    with pytest.raises(OutputModeError, match="Call simulate_scans"):
        simulate_meals(raw_directory)
    with FileLock(raw_directory / ".cache" / "lock"), pytest.raises(UsageError, match="Another foodscan run"):
        simulate_scans(raw_directory)


def test_command_line_reports_conflicts_as_flags(run_cli, dataset_directory, raw_directory):
    assert "--seed 4" in run_cli("simulate", dataset_directory, "--seed=0", expected_status=2).stderr
    assert (
        "--scanner coarse" in run_cli("simulate", raw_directory, "--raw", "--scanner=clean", expected_status=2).stderr
    )
    assert "Add --raw" in run_cli("simulate", raw_directory, expected_status=2).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (("--categories", "aple"), "'apple'"),
        (("--dishes", 0), "Invalid value 0 for dishes"),
        (("--plates", 0, "--categories", "soup"), "soup cannot be simulated without a plate"),
        (("--scanner", "rough"), "Add --raw"),
        (("--raw", "--renderer", "raycast"), "foodscan process"),
    ],
)
def test_invalid_arguments_are_reported_before_writing(run_cli, tmp_path, arguments, expected_message):
    assert expected_message in run_cli("simulate", tmp_path / "out", *arguments, expected_status=2).stderr
    assert not (tmp_path / "out").exists()


def test_categories_ignore_case_and_expand_point2volume(tmp_path):
    options = resolve_simulation_options(tmp_path, raw=False, categories="Soup, Point2Volume")
    assert options.categories == ("soup", *POINT2VOLUME_CATEGORIES)
    assert resolve_simulation_options(tmp_path, raw=False, plates=0).categories == POINT2VOLUME_CATEGORIES


def test_written_frames_round_trip(tmp_path):
    apple = generate_meal(MealOptions(plates=0, categories=("apple",)), 0).meal.dish
    frames = list(record_frames(apple, create_rng("frames"), on_turntable=False, frame_count=2))
    write_frames(tmp_path / "apple", frames)
    for expected, actual in zip(frames, read_frames(tmp_path / "apple"), strict=True):
        assert np.array_equal(expected.depth_m, actual.depth_m) and np.array_equal(expected.camera.K, actual.camera.K)
        assert np.abs(expected.colour.astype(int) - actual.colour).mean() < 6
