"""`process` on published third-party scans."""

import shutil

import numpy as np
import pytest

import foodscan
from support.assertions import assert_watertight

FRUIT_CM3 = {"011_banana": 171.5, "012_strawberry": 48.3, "013_apple": 246.6, "016_pear": 192.2, "017_orange": 202.7}
FOODS_CM3 = {f"ycb_{name}": volume for name, volume in FRUIT_CM3.items()} | {"carrot_cake": 2556.7}


@pytest.fixture(scope="module")
def dataset(shared_directory, tmp_path_factory):
    scans = tmp_path_factory.mktemp("real") / "scans"
    (scans / "foods").mkdir(parents=True)
    for name in FOODS_CM3:
        (scans / "foods" / name).symlink_to(shared_directory / "real/food" / name)
    shutil.make_archive(scans / "foods/elephant", "zip", shared_directory / "real/structure/elephant")
    shutil.copy(shared_directory / "real/food/meal_branzino_on_plate.glb", scans / "fish.glb")
    return foodscan.process(scans, scans.with_name("dataset"), until="measure", progress=False)


@pytest.mark.parametrize("name", FOODS_CM3)
def test_volume_matches_published_mesh(dataset, name):
    assert dataset[name].record.status == "ok"
    assert dataset[name].record.food_volume_cm3 == pytest.approx(FOODS_CM3[name], rel=0.02)


def test_texture_colours_are_preserved(dataset):
    red, green, blue = np.median(dataset["ycb_012_strawberry"].meal().food.colours, axis=0)
    assert red > 2 * max(green, blue)


@pytest.mark.parametrize(
    ("name", "file", "up"), [("elephant", "food.ply", [0, -1, 0]), ("fish", "dish.ply", [0, 1, 0])]
)
def test_raw_scans_become_watertight_and_upright(dataset, name, file, up):
    assert_watertight(dataset[name].path(file))
    assert np.array(dataset[name].record.scan_to_item)[2, :3] @ up > np.cos(np.radians(10))


def test_dish_without_reference_plate_has_volume_and_requires_review(dataset):
    record = dataset["fish"].record
    assert (record.status, record.plate) == ("review", None)
    assert 0 < record.food_volume_cm3 < record.dish_volume_cm3


def test_bare_plate_is_not_labelled_as_food(dataset):
    dish = dataset["fish"].meal().dish
    colours = dish.colours[dish.faces[:, 0]].astype(int)
    # The plate is nearly white, and the food is yellow or brown.
    is_white = (colours.min(axis=1) > 170) & (np.ptp(colours, axis=1) < 30) & (dish.area_vectors[:, 2] > 0)
    assert np.average(dish.labels[is_white] > 1, weights=dish.areas_m2[is_white]) < 0.1


def test_bowl_on_a_slab_is_the_plate(shared_directory, tmp_path):
    (tmp_path / "scans").mkdir()
    shutil.copy(shared_directory / "real/meals/pasta_draco.glb", tmp_path / "scans")
    (tmp_path / "scans/scans.csv").write_text("id,width_mm\npasta_draco,120\n")

    (item,) = foodscan.process(tmp_path / "scans", tmp_path / "dataset", until="measure", workers=1, progress=False)

    dish = item.meal().dish
    # The bowl is circular, whereas the slab's side is 0.71 of its greatest width.
    assert np.ptp(dish.bounds, axis=0)[:2] == pytest.approx([0.12, 0.12], rel=0.04)
    is_outer_wall = (dish.area_vectors[:, 2] < 0) & (dish.centroids[:, 2] < dish.bounds[1, 2] / 2)
    assert np.mean(dish.labels[is_outer_wall] == 1) > 0.95
