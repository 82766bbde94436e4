"""Datasets, calibrations and weights in format version 1 open completely, with the values that f9057ea read."""

import json
import shutil

import numpy as np
import pytest
import torch
from torch.utils.data import default_collate

import foodscan
from foodscan.learn.cloud_samples import CloudSamples
from foodscan.learn.photo_samples import PhotoSamples
from foodscan.learn.runs import load_network
from foodscan.learn.segmenting import find_foods
from support import analytic_meshes
from support.assertions import read_rows_by_id
from support.workspaces import process_scans

EXPECTED_STATUSES = {
    "ball": "ok",
    "cake": "excluded",
    "corrupt": "failed",
    "dome": "ok",
    "empty": "review",
    "sauced": "accepted",
}


@pytest.fixture(scope="module")
def dataset(version_1_directory):
    return foodscan.Dataset(version_1_directory / "dataset")


def test_every_stored_field_is_read(dataset):
    assert {item.record.id: item.record.status for item in dataset} == EXPECTED_STATUSES
    records = {item.directory / "item.json": item.record for item in dataset}
    records[dataset.directory / "plates/side.json"] = dataset.plates["side"]
    for path, record in records.items():
        assert record.model_dump(mode="json", exclude_unset=True) == json.loads(path.read_bytes())


def test_meshes_views_and_samples_are_read(dataset):
    assert dataset.plate("side").volume_m3 * 1e6 == pytest.approx(107.484, abs=1e-3)
    assert [item.record.id for item in dataset.usable("train")] == ["dome", "sauced"]
    for item in dataset.usable():
        meal, views = item.meal(), list(item.views())
        assert meal.food.volume_m3 * 1e6 == pytest.approx(item.record.food_volume_cm3, abs=1e-3)
        assert set(meal.dish.labels) >= {1, *(piece.mask_value for piece in item.record.pieces)}
        assert item.scan().bounds[1] == pytest.approx(meal.dish.bounds[1], abs=0.003)
        assert [view.rgb.shape for view in views] == [(64, 80, 3)] * 2
        food_points = views[0].camera.back_project(views[0].depth_m)[views[0].mask >= 2]
        assert np.all(np.abs(food_points - food_points.clip(*meal.food.bounds)) < 0.002)
        assert item.occupancy().points.shape == (2000, 3)
        assert (item.clouds().complete.shape, item.clouds().partial.shape) == ((2048, 3), (2, 256, 3))


def test_rendering_again_preserves_status_note_split_and_volume(dataset, tmp_path):
    directory = shutil.copytree(dataset.directory, tmp_path / "dataset")
    rendered = foodscan.render(directory, options={"render.views": 1}, workers=1, progress=False)

    assert len(rendered["dome"].cameras) == 1
    rows = read_rows_by_id(directory / "items.csv")
    for item_id, stored_row in read_rows_by_id(dataset.directory / "items.csv").items():
        assert stored_row.items() <= rows[item_id].items()


def test_new_directory_neither_replaces_nor_excludes_items(dataset, tmp_path, capsys):
    directory = shutil.copytree(dataset.directory, tmp_path / "dataset")
    scan_path = tmp_path / "week2/foods/Ball.ply"
    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_table(), scan_path)
    with pytest.raises(foodscan.FoodscanError, match="would replace `ball`"):
        process_scans(tmp_path, "week2", until="ingest")

    scan_path.rename(scan_path.with_stem("plum"))
    grown = process_scans(tmp_path, "week2", until="ingest")

    assert {item.record.id: item.record.status for item in grown} == EXPECTED_STATUSES | {"plum": "review"}
    assert all(grown[item.record.id].record.food_volume_cm3 == item.record.food_volume_cm3 for item in dataset)
    assert "Plate side cannot be used for new scans" in capsys.readouterr().err
    assert not (directory / "edited").exists()


def test_release_export_contains_usable_items(dataset, tmp_path):
    assert sorted(foodscan.export(dataset.directory, tmp_path / "release", "release").ids) == ["ball", "dome", "sauced"]


def test_calibration_scales_new_scan(version_1_directory, tmp_path):
    analytic_meshes.save_mesh(analytic_meshes.make_ball_on_table(), tmp_path / "scans/foods/ball.ply")
    (tmp_path / "scans/calibration").mkdir()
    shutil.copy(version_1_directory / "calibration.json", tmp_path / "scans/calibration")

    (item,) = foodscan.process(tmp_path / "scans", tmp_path / "dataset", until="measure", workers=1, progress=False)

    assert item.record.scale_factor == pytest.approx(70 / 71)
    assert item.record.food_volume_cm3 == pytest.approx(analytic_meshes.BALL_CM3 * (70 / 71) ** 3, rel=0.01)


@torch.no_grad()
def test_point2volume_weights_reproduce_prediction(version_1_directory, dataset):
    network = load_network(version_1_directory / "runs/point2volume")
    torch.manual_seed(0)
    batch = default_collate([CloudSamples([dataset["dome"]], network.options)[0]])
    volume_cm3 = network.volume(network.completion.complete(batch["partial"])) * batch["cm3_per_unit"]
    assert volume_cm3.item() == pytest.approx(4.500039, rel=1e-4)


@torch.no_grad()
def test_hungry_networks_weights_reproduce_loss(version_1_directory, dataset):
    network = load_network(version_1_directory / "runs/hungry")
    torch.manual_seed(0)
    batch = default_collate([PhotoSamples([dataset["dome"]], network.options)[0]])
    assert sum(network(batch).values()).item() == pytest.approx(2.140713, rel=1e-4)


def test_mask_rcnn_weights_reproduce_detection(version_1_directory, dataset):
    foods = find_foods(load_network(version_1_directory / "runs/segment"), next(dataset["dome"].views()).rgb)
    assert (foods[0].category, foods[0].score) == ("rice", pytest.approx(0.415910, rel=1e-4))
