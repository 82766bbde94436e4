"""`process` on analytic solids, in any pose, units, vertex order and format."""

import numpy as np
import pytest
import trimesh

import foodscan
from foodscan.geometry.mesh import concatenate_meshes, sample_surface
from foodscan.geometry.transforms import make_translation, transform_points
from support import analytic_meshes
from support.assertions import assert_watertight

SOLIDS = {
    "dome": (analytic_meshes.make_dome_on_plate, analytic_meshes.DOME_CM3),
    "cake": (analytic_meshes.make_cake_on_plate, analytic_meshes.CAKE_CM3),
    "ball": (analytic_meshes.make_ball_on_plate, analytic_meshes.BALL_CM3),
    "soup": (analytic_meshes.make_soup_in_plate, analytic_meshes.SOUP_CM3),
}
# 0.1 mm of depth, which is more than 1 % of this shallow soup.
SOUP_TOLERANCE_CM3 = np.pi * 57**2 * 0.1 / 1e3
VARIANTS = ("pose.ply", "order.ply", "millimetres.stl", "table.glb", "inside_out.obj")
# Two cakes: the radius of each in millimetres, and its X position in metres.
CAKE_PAIR = (20, -0.02), (14, 0.026)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    scans, rng = tmp_path_factory.mktemp("exact") / "scans", np.random.default_rng(0)
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_plate(), rng), scans / "plates/plate.ply"
    )
    for name, (make_scan, _) in SOLIDS.items():
        analytic_meshes.save_mesh(analytic_meshes.apply_random_pose(make_scan(), rng), scans / f"dishes/{name}.ply")
    dome = analytic_meshes.make_dome_on_plate()
    variants = (
        dome,
        analytic_meshes.shuffle_vertices(dome, rng),
        dome,
        concatenate_meshes([dome, analytic_meshes.make_table()]),
        dome.flip_faces(),
    )
    for name, mesh in zip(VARIANTS, variants, strict=True):
        analytic_meshes.save_mesh(
            analytic_meshes.apply_random_pose(mesh, rng), scans / "dishes" / name, 1000 if "millimetres" in name else 1
        )
    trimesh.PointCloud(sample_surface(analytic_meshes.apply_random_pose(dome, rng), 30_000, rng)[0]).export(
        scans / "dishes/cloud.ply"
    )
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_plate(), rng), scans / "dishes/empty.ply"
    )
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_mushroom_on_table(), rng), scans / "foods/mushroom.ply"
    )
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_spinner_on_plate(), rng), scans / "dishes/spinner.ply"
    )
    analytic_meshes.save_mesh(
        concatenate_meshes([analytic_meshes.make_soup_in_plate(), analytic_meshes.make_table()]),
        scans / "foods/misfiled.ply",
    )
    analytic_meshes.save_mesh(
        analytic_meshes.revolve_profile(analytic_meshes.make_arc(20, 20, 180)), scans / "foods/tenths.ply", 10_000
    )
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_sauced_dome(), rng), scans / "dishes/sauced.ply"
    )
    analytic_meshes.save_mesh(
        analytic_meshes.apply_random_pose(analytic_meshes.make_ball_on_table(), rng), scans / "foods/alone.ply"
    )
    cakes = [
        analytic_meshes.revolve_profile([(0, 25), (r, 25), (r, 5)]).apply_transform(make_translation([x, 0, 0]))
        for r, x in CAKE_PAIR
    ]
    analytic_meshes.save_mesh(concatenate_meshes([analytic_meshes.make_plate(), *cakes]), scans / "dishes/pair.ply")
    return foodscan.process(scans, scans.with_name("dataset"), until="measure", progress=False)


@pytest.mark.parametrize("name", SOLIDS)
def test_volume_matches_closed_form(dataset, name):
    record = dataset[name].record
    assert (record.status, record.plate) == ("ok", "plate")
    assert record.food_volume_cm3 == pytest.approx(SOLIDS[name][1], rel=0.01, abs=SOUP_TOLERANCE_CM3 * (name == "soup"))
    assert record.alpha_volume_cm3 == pytest.approx(record.food_volume_cm3, rel=0.02)
    assert record.dish_volume_cm3 - record.plate_volume_cm3 == pytest.approx(record.food_volume_cm3, rel=0.003)


@pytest.mark.parametrize("name", VARIANTS)
def test_volume_is_invariant_to_pose_units_vertex_order_and_format(dataset, name):
    record = dataset[name.partition(".")[0]].record
    assert record.status == "ok"
    assert record.food_volume_cm3 == pytest.approx(dataset["dome"].record.food_volume_cm3, rel=0.002)


def test_point_cloud_without_normals_is_measured(dataset):
    record = dataset["cloud"].record
    assert record.status == "ok"
    assert record.food_volume_cm3 == pytest.approx(analytic_meshes.DOME_CM3, rel=0.01)


def test_food_on_the_table_has_only_a_food_mesh(dataset):
    item = dataset["alone"]
    assert item.record.food_volume_cm3 == pytest.approx(analytic_meshes.BALL_CM3, rel=0.01)
    assert sorted(path.name for path in item.directory.glob("*.ply")) == ["food.ply", "scan.ply"]


def test_overhang_is_joined_to_its_occluded_stem(dataset):
    assert dataset["mushroom"].record.food_volume_cm3 == pytest.approx(analytic_meshes.MUSHROOM_CM3, rel=0.05)


def test_crease_is_inferred_where_plate_is_observed_beneath_food(dataset):
    record = dataset["spinner"].record
    # A vertical extrusion to the plate would be 25 % too large.
    assert record.food_volume_cm3 == pytest.approx(analytic_meshes.SPINNER_CM3, abs=record.uncertainty_cm3)
    assert record.uncertainty_cm3 < analytic_meshes.SPINNER_CM3 / 10


def test_uncertainty_covers_layer_thinner_than_a_cell(dataset):
    record = dataset["sauced"].record
    assert record.status == "review"
    assert record.food_volume_cm3 == pytest.approx(analytic_meshes.SAUCED_CM3, abs=record.uncertainty_cm3)


@pytest.mark.parametrize(("name", "expected_code"), [("misfiled", "food_on_plate"), ("tenths", "implausible_size")])
def test_wrong_kind_or_units_requires_review(dataset, name, expected_code):
    assert dataset[name].record.status == "review"
    assert expected_code in dataset[name].record.reason_codes


def test_each_piece_has_its_own_volume_and_label(dataset):
    item = dataset["pair"]
    pieces = {piece.mask_value: piece.volume_cm3 for piece in item.record.pieces}
    assert pieces == pytest.approx({2 + n: np.pi * r**2 * 20 / 1e3 for n, (r, _) in enumerate(CAKE_PAIR)}, rel=0.02)
    assert set(item.meal().dish.labels) == {1, 2, 3}


def test_empty_plate_in_dishes_reports_no_food(dataset):
    record = dataset["empty"].record
    assert (record.status, record.food_volume_cm3) == ("review", None)
    assert record.reason_codes == ["no_food"]


@pytest.mark.parametrize("name", ["dish", "plate", "food"])
def test_meshes_are_watertight_and_rest_on_the_table(dataset, name):
    mesh = assert_watertight(dataset["ball"].path(f"{name}.ply"))
    assert mesh.bounds.mean(axis=0)[:2] == pytest.approx([0, 0], abs=1e-3)
    assert name == "food" or mesh.bounds[0, 2] == pytest.approx(0, abs=5e-4)


def test_vertex_colours_are_preserved(dataset):
    meal = dataset["dome"].meal()
    assert tuple(np.median(meal.food.colours, axis=0)) == analytic_meshes.RED
    assert tuple(meal.dish.colours[meal.dish.vertices[:, 2].argmax()]) == analytic_meshes.RED
    assert tuple(np.median(meal.plate.colours, axis=0)) == analytic_meshes.WHITE


def test_scan_to_item_maps_raw_file_to_item_frame(dataset):
    item = dataset["millimetres"]
    raw = trimesh.load_mesh(dataset.directory.with_name("scans") / item.record.origin.source)
    item_vertices = transform_points(np.array(item.record.scan_to_item), raw.vertices)
    assert np.array([item_vertices.min(axis=0), item_vertices.max(axis=0)]) == pytest.approx(
        item.scan().bounds, abs=1e-5
    )
