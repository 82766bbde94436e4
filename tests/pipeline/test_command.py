"""`foodscan process` on the example scans, from ingest to samples."""

import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

import foodscan
from foodscan.dataset.writer import ITEMS_CSV_COLUMNS
from foodscan.geometry.mesh import PLATE_LABEL
from foodscan.units import CM3_PER_M3
from support.assertions import ROOT, assert_watertight, get_mtimes, read_rows_by_id

SCAN_DIRECTORY = ROOT / "examples/scans"
OVERRIDES = ("render.views=2", "render.width=64", "render.height=48", "sample.uniform_points=20000")


@pytest.fixture(scope="module")
def example_run(run_cli, tmp_path_factory):
    """The dataset directory and the terminal output of one run."""
    directory, scan_mtimes = tmp_path_factory.mktemp("examples"), get_mtimes(SCAN_DIRECTORY)
    result = run_cli("process", SCAN_DIRECTORY, "--out", directory, *(f"--set={override}" for override in OVERRIDES))
    assert get_mtimes(SCAN_DIRECTORY) == scan_mtimes
    return SimpleNamespace(directory=directory, stdout=result.stdout, stderr=result.stderr)


def test_volume_table_is_printed_and_saved(example_run):
    rows = read_rows_by_id(example_run.directory / "items.csv")
    assert sorted(rows) == ["donut", "mixed", "rice", "soup"]
    for row in rows.values():
        assert tuple(row)[: len(ITEMS_CSV_COLUMNS)] == ITEMS_CSV_COLUMNS
        assert row["status"] == "ok"
        assert float(row["food_volume_cm3"]) == pytest.approx(float(row["reference_volume_cm3"]), rel=0.025)
        assert f"{float(row['food_volume_cm3']):.1f}" in example_run.stdout
    assert "4/4" in example_run.stderr


def test_item_has_documented_files(example_run):
    item_directory = example_run.directory / "items/rice"
    view_names = [view["name"] for view in json.loads((item_directory / "views/cameras.json").read_text())["views"]]
    expected_files = [
        *("item.json", "scan.ply", "dish.ply", "plate.ply", "food.ply", "occupancy.npz", "clouds.npz"),
        *("dish.glb", "views/cameras.json"),
        *(f"views/{name}.{layer}.png" for name in view_names for layer in ("rgb", "depth", "mask")),
    ]
    assert sorted(get_mtimes(item_directory)) == sorted(expected_files)
    assert len(view_names) == 2
    assert (item_directory / "plate.ply").read_bytes() == (example_run.directory / "plates/dinner.ply").read_bytes()


def test_samples_agree_with_meshes(example_run):
    item = foodscan.Dataset(example_run.directory)["soup"]
    occupancy, clouds = item.occupancy(), item.clouds()
    food_fraction = (occupancy.dish & ~occupancy.plate)[: occupancy.uniform_count].mean()
    box_volume_cm3 = np.ptp(occupancy.bounds, axis=0).prod() * CM3_PER_M3
    assert food_fraction * box_volume_cm3 == pytest.approx(item.record.food_volume_cm3, rel=0.08)
    assert clouds.partial.shape == (2, 2048, 3)
    food_mesh = trimesh.load_mesh(item.path("food.ply"))
    _, distances_m, _ = trimesh.proximity.closest_point_naive(food_mesh, clouds.partial[:, :5].reshape(-1, 3))
    assert distances_m.max() < 3e-4


def test_plate_faces_lie_on_plate_and_dishes_have_no_cavities(example_run):
    for item in foodscan.Dataset(example_run.directory):
        meal = item.meal()
        distances_m, _ = KDTree(meal.plate.vertices).query(meal.dish.centroids[meal.dish.labels == PLATE_LABEL])
        assert distances_m.max() < 0.004
        components = trimesh.load_mesh(item.path("dish.ply")).split(only_watertight=False)
        assert all(component.volume > 0 for component in components)


def test_rerun_reuses_saved_options_and_writes_no_files(run_cli, example_run):
    previous_mtimes = get_mtimes(example_run.directory)
    run_cli("process", SCAN_DIRECTORY, "--out", example_run.directory)
    assert get_mtimes(example_run.directory) == previous_mtimes


def test_example_script_reads_dataset_without_3d_libraries(example_run):
    blocked_modules = ["open3d", "trimesh", "scipy", "cv2", "embreex", "bpy"]
    script = f"import sys; sys.modules.update(dict.fromkeys({blocked_modules}))\n"
    script += (ROOT / "examples/read_dataset.py").read_text()
    stdout = subprocess.check_output([sys.executable, "-c", script, example_run.directory], text=True)
    assert stdout.count("partial clouds of (2, 2048, 3)") == 4


def test_hungry_networks_pipeline_changes_dish_but_not_food_volume(run_cli, example_run, tmp_path):
    run_cli("process", SCAN_DIRECTORY, "--out", tmp_path, "--pipeline", "hungry-networks", "--until", "measure")
    hungry_item, default_item = foodscan.Dataset(tmp_path)["rice"], foodscan.Dataset(example_run.directory)["rice"]
    assert hungry_item.record.food_volume_cm3 == default_item.record.food_volume_cm3
    assert hungry_item.record.dish_volume_cm3 != default_item.record.dish_volume_cm3
    assert_watertight(hungry_item.path("dish.ply"))


def test_doctor_reports_no_errors(run_cli):
    assert "foodscan is ready" in run_cli("doctor").stdout


@pytest.mark.parametrize(
    ("module", "heavy_modules"),
    [
        ("foodscan.cli.main", {"numpy", "pydantic", "rich"}),
        ("foodscan.pipeline.process", {"cv2", "distributed", "open3d", "scipy", "torch", "trimesh"}),
    ],
)
def test_main_process_imports_no_heavy_libraries(module, heavy_modules):
    script = f"import sys, {module}; print(*sorted({heavy_modules} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
