"""Scans that contain more than one plate and its food."""

from dataclasses import replace

import numpy as np
import pytest

import foodscan
from foodscan.dataset.layout import StageName
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.topology import weld_vertices
from foodscan.geometry.transforms import make_scaling, transform_points
from support.analytic_meshes import (
    CAKE_CM3,
    DOME_CM3,
    PLATE_EDGE,
    SOUP_CM3,
    WHITE,
    apply_random_pose,
    make_arc,
    make_cake_on_plate,
    make_dome_on_plate,
    make_plate,
    make_soup_in_plate,
    make_table,
    revolve_profile,
    save_mesh,
)
from support.analytic_scenes import (
    BLUE,
    BUN_CM3,
    BUN_RADIUS_MM,
    CRUST,
    STEEL,
    make_box,
    make_bun,
    make_bun_on,
    make_cup,
    make_table_scan,
    make_tray,
    move_mesh,
)
from support.assertions import assert_watertight

PLATE_RADIUS_MM = 70
SMALL_SCALE = 0.75


def make_scan(*meshes, layers=(), **options):
    """Return `meshes` with the table and `layers` around them, in a random pose."""
    covered_discs = [(*mesh.bounds.mean(axis=0)[:2] * 1e3, np.ptp(mesh.bounds[:, 0]) * 500 - 4) for mesh in meshes]
    table = make_table_scan(*layers, covered_discs=covered_discs, half_size_mm=(220, 130), **options)
    return apply_random_pose(concatenate_meshes([*meshes, table]), np.random.default_rng(0))


def get_codes(output):
    return [diagnostic.code.value for diagnostic in output.diagnostics]


SUPPORTS = {
    "mat": ([make_box(260, 190, 3, BLUE, x_mm=30)], 3),
    "tray": ([make_tray(260, 200)], 3),
    "mat_on_tray": ([make_tray(420, 240), make_box(200, 170, 7, WHITE)], 7),
}


@pytest.mark.parametrize(("name", "has_table"), [("mat", True), ("tray", True), ("tray", False), ("mat_on_tray", True)])
def test_plate_on_support_is_measured(measure_mesh, plate, name, has_table):
    layers, height_mm = SUPPORTS[name]
    scan = make_scan(move_mesh(make_dome_on_plate(), z_mm=height_mm), layers=layers, has_table=has_table)

    output = measure_mesh(scan, "dish", {"plate": plate})

    assert set(get_codes(output)) == {"support_removed"}
    assert output.measurement.food_volume_cm3 == pytest.approx(DOME_CM3, rel=0.01)


@pytest.mark.parametrize("name", ["mat", "tray"])
def test_support_is_not_part_of_an_empty_plate(measure_mesh, name):
    layers, height_mm = SUPPORTS[name]
    scan = make_scan(move_mesh(make_plate(), z_mm=height_mm), layers=layers)

    output = measure_mesh(scan, "plate", until=StageName.CENTRE)

    assert np.ptp(output.scan.bounds[:, :2], axis=0) * 500 == pytest.approx([PLATE_RADIUS_MM] * 2, abs=0.5)


def test_dish_is_unbent_with_its_table(measure_mesh, plate):
    scan = concatenate_meshes([make_soup_in_plate(), make_table()])
    displacements_m = -0.15 * (scan.vertices[:, :2] ** 2).sum(axis=1)
    bent_scan = replace(scan, vertices=scan.vertices + np.outer(displacements_m, [0, 0, 1]))

    output = measure_mesh(bent_scan, "dish", {"plate": plate})

    assert get_codes(output) == []
    assert output.measurement.food_volume_cm3 == pytest.approx(SOUP_CM3, rel=0.015)


NEIGHBOURS = {
    "roll": ([move_mesh(make_bun(), 130)], [], {}),
    "roll_touching_plate": ([move_mesh(make_bun(), 96)], [], {}),
    "roll_without_table": ([move_mesh(make_bun(), 130)], [], {"has_table": False}),
    "toast_touching_plate": ([], [make_box(100, 100, 12, CRUST, x_mm=118)], {}),
    "roll_on_the_same_mat": ([move_mesh(make_bun(), 115, z_mm=2)], [make_box(330, 190, 2, BLUE)], {}),
}


@pytest.mark.parametrize("name", NEIGHBOURS)
def test_possible_food_beside_the_plate_requires_review(measure_mesh, plate, name):
    meshes, layers, options = NEIGHBOURS[name]
    scan = make_scan(make_dome_on_plate(), *meshes, layers=layers, **options)

    output = measure_mesh(scan, "dish", {"plate": plate}, StageName.ALIGN)

    assert output.measurement.plate == "plate"
    assert [found.code.value for found in output.diagnostics if found.requires_review] == ["object_beside_meal"]


def test_clutter_wider_than_the_plate_is_ignored(measure_mesh, plate):
    layers = [make_box(110, 240, 5, WHITE, x_mm=150), make_box(18, 200, 5, STEEL, x_mm=-95)]
    scan = make_scan(make_dome_on_plate(), move_mesh(make_cup(6), -160), layers=layers)

    output = measure_mesh(scan, "dish", {"plate": plate}, StageName.ALIGN)

    assert output.measurement.plate_ids == ["plate"]
    assert get_codes(output) == ["object_ignored"] * 3


def test_tart_beside_the_plate_does_not_match_a_deep_bowl(measure_mesh, plate):
    rim = [(48, 46), (49, 50), (52, 50), (53, 46), (53, 38)]
    bowl = measure_mesh(revolve_profile([(0, 4), (30, 4), (48, 30), *rim]), "plate").plate
    tart = move_mesh(revolve_profile([(0, 46), *rim], CRUST), 150, z_mm=-38)

    output = measure_mesh(
        make_scan(make_dome_on_plate(), tart), "dish", {"plate": plate, "bowl": bowl}, StageName.ALIGN
    )

    assert output.measurement.plate_ids == ["plate"]
    assert "unscanned_plate" in get_codes(output)


def test_tart_on_a_plate_is_not_a_second_plate(measure_mesh, plate):
    large_plate = make_plate().apply_transform(make_scaling(1.8))
    plates = {"plate": plate, "large": measure_mesh(large_plate, "plate").plate}
    tart = move_mesh(revolve_profile([(0, 10), (52.5, 10), *PLATE_EDGE[1:], (69, 0)], CRUST), z_mm=9)
    uncovered_plate = large_plate.select_faces(np.hypot(*large_plate.centroids[:, :2].T) > 0.069)

    output = measure_mesh(concatenate_meshes([uncovered_plate, tart]), "dish", plates, StageName.ALIGN)

    assert output.measurement.plate_ids == ["large"]


def test_napkin_level_with_the_food_is_not_a_support(measure_mesh, plate):
    scan = make_scan(make_soup_in_plate(), layers=[make_box(80, 140, 13, WHITE, x_mm=108)])

    output = measure_mesh(scan, "dish", {"plate": plate})

    assert get_codes(output) == ["object_ignored"]
    assert output.measurement.food_volume_cm3 == pytest.approx(SOUP_CM3, rel=0.02)


@pytest.mark.parametrize(("spacing_mm", "has_table"), [(139, True), (170, False)])
def test_identical_plates_are_summed(measure_mesh, plate, spacing_mm, has_table):
    meshes = make_plate(), make_dome_on_plate(), make_cake_on_plate()
    scan = make_scan(*map(move_mesh, meshes, (-spacing_mm, 0, spacing_mm), strict=True), has_table=has_table)

    output = measure_mesh(scan, "dish", {"plate": plate})

    assert get_codes(output) == ["several_plates"]
    assert output.measurement.plate_ids == ["plate"] * 3
    volumes_cm3 = sorted(piece.volume_cm3 for piece in output.measurement.pieces)
    assert volumes_cm3 == pytest.approx([DOME_CM3, CAKE_CM3], rel=0.01)


@pytest.mark.parametrize(
    ("flat_base", "expected_codes", "base_cm3"),
    [(None, ["base_excluded"], 0), ("support", ["support_removed"], 0), ("food", [], 10.25 * 9.25 * 1.0)],
)
def test_flat_base_requires_review_unless_specified(measure_mesh, flat_base, expected_codes, base_cm3):
    scan = make_bun_on(make_box(101, 91, 10, WHITE), height_mm=10)

    output = measure_mesh(scan, "food", flat_base=flat_base)

    assert get_codes(output) == expected_codes
    assert output.measurement.food_volume_cm3 == pytest.approx(BUN_CM3 + base_cm3, rel=0.015)


@pytest.mark.parametrize(("thickness_mm", "up_hint"), [(4, None), (20, np.array([0.0, 1.0, 0.0]))])
def test_slab_of_table_in_a_watertight_scan_is_not_counted(measure_mesh, thickness_mm, up_hint):
    slab = [(70, 0), (70, -thickness_mm), (0, -thickness_mm - 5)]
    scan = weld_vertices(revolve_profile([*make_arc(BUN_RADIUS_MM, 0, 90), *slab], step_mm=6), 1e-6)

    output = measure_mesh(scan, "food", up_hint=up_hint)

    assert "base_excluded" in get_codes(output)
    assert output.measurement.food_volume_cm3 == pytest.approx(BUN_CM3, rel=0.01)


def test_napkin_among_foods_requires_review(measure_mesh):
    scan = make_bun_on(make_box(60, 120, 8, WHITE, x_mm=80))
    assert get_codes(measure_mesh(scan, "food", until=StageName.ALIGN)) == ["tableware_in_food"]


def test_second_plate_is_measured_once_its_scan_is_added(tmp_path):
    scans, to_small = tmp_path / "scans", make_scaling(SMALL_SCALE)
    small_dish = move_mesh(make_cake_on_plate().apply_transform(to_small), 150)
    save_mesh(make_scan(make_dome_on_plate(), small_dish), scans / "dishes/lunch.ply")
    save_mesh(make_plate(), scans / "plates/large.ply")
    (scans / "scans.csv").write_text("id,plate\nlunch,large\n")
    options = {"until": "measure", "workers": 1, "progress": False}

    record = foodscan.process(scans, tmp_path / "dataset", **options)["lunch"].record
    assert record.status == "review" and "unscanned_plate" in record.reason_codes

    save_mesh(make_plate().apply_transform(to_small), scans / "plates/small.ply")
    dataset = foodscan.process(scans, tmp_path / "dataset", **options)

    item = dataset["lunch"]
    record, meal = item.record, item.meal()
    expected_cm3 = {"large": DOME_CM3, "small": CAKE_CM3 * SMALL_SCALE**3}
    assert (record.status, record.plate_ids) == ("ok", ["large", "small"])
    assert {piece.plate: piece.volume_cm3 for piece in record.pieces} == pytest.approx(expected_cm3, rel=0.015)
    assert assert_watertight(item.path("food.ply")).volume * 1e6 == pytest.approx(record.food_volume_cm3, rel=1e-3)
    assert record.dish_volume_cm3 - record.plate_volume_cm3 == pytest.approx(record.food_volume_cm3, rel=0.003)
    assert set(meal.dish.labels) == {1, 2, 3}
    assert set(meal.food.labels) == {piece.mask_value for piece in record.pieces}
    small_plate = transform_points(np.array(record.other_plates[0].plate_to_item), dataset.plate("small").vertices)
    assert small_plate == pytest.approx(meal.plate.vertices[-len(small_plate) :], abs=1e-6)
    assert np.hypot(*small_plate.mean(axis=0)[:2]) == pytest.approx(0.15, abs=1e-3)
