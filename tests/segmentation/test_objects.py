"""Classification of the objects beside a meal, and of the base under a food."""

from dataclasses import replace

import numpy as np
import pytest

from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.segmentation.objects import ObjectKind, classify_objects
from foodscan.segmentation.orientation import orient_scan
from foodscan.segmentation.scene import Scene
from support.analytic_meshes import RED, WHITE, apply_random_pose, make_dome_on_plate, revolve_profile
from support.analytic_scenes import (
    BLUE,
    BUN_CM3,
    CRUST,
    STEEL,
    WOOD,
    make_box,
    make_bun,
    make_bun_on,
    make_cup,
    make_disc,
    make_table_scan,
    make_tray,
)


def scan_layer(layer):
    return make_table_scan(layer, has_table=False)


def classify_mesh(mesh):
    (scene_object,) = classify_objects(mesh, np.array(WOOD))
    return scene_object


OBJECTS = {
    "knife": (lambda: scan_layer(make_box(190, 18, 5, STEEL)), ObjectKind.CUTLERY),
    "breadstick": (lambda: scan_layer(make_box(190, 14, 10, CRUST)), ObjectKind.UNKNOWN),
    "white_napkin": (lambda: scan_layer(make_box(140, 80, 6, WHITE)), ObjectKind.NAPKIN),
    "blue_napkin": (lambda: scan_layer(make_box(100, 100, 3, BLUE)), ObjectKind.NAPKIN),
    "toast": (lambda: scan_layer(make_box(100, 100, 10, CRUST)), ObjectKind.UNKNOWN),
    "salami": (lambda: scan_layer(make_disc(40, 3, RED)), ObjectKind.UNKNOWN),
    "feta": (lambda: scan_layer(make_box(60, 40, 10, WHITE)), ObjectKind.UNKNOWN),
    "tofu": (lambda: scan_layer(make_box(80, 50, 25, WHITE)), ObjectKind.UNKNOWN),
    "tablecloth_fold": (lambda: scan_layer(make_disc(40, 3, WOOD)), ObjectKind.BACKGROUND),
    "empty_cup": (lambda: make_cup(6), ObjectKind.CUP),
    "full_cup": (lambda: make_cup(50), ObjectKind.VESSEL),
    "cup_without_depth": (lambda: revolve_profile([(29, 50), (30, 70), (34, 70), (31, 0)]), ObjectKind.VESSEL),
    "dish": (make_dome_on_plate, ObjectKind.VESSEL),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_object_is_excluded_from_food_only_on_evidence(name):
    make_mesh, expected_kind = OBJECTS[name]
    assert classify_mesh(make_mesh()).kind is expected_kind


def test_colourless_slab_may_be_food():
    slab = scan_layer(make_box(100, 100, 10, CRUST))
    assert classify_mesh(Mesh.from_uniform_colour(slab.vertices, slab.faces)).kind is ObjectKind.UNKNOWN


def test_volume_of_unknown_object_is_estimated():
    assert classify_mesh(make_bun()).volume_m3 * 1e6 == pytest.approx(BUN_CM3, rel=0.02)


def make_pizza():
    pizza = revolve_profile([(0, 7), (70, 7), (74, 13), (82, 13), (86, 7), (86, 0)], CRUST)
    return concatenate_meshes([pizza, make_table_scan(covered_discs=[(0, 0, 86)])])


BASES = {
    "mat": (lambda: make_bun_on(make_box(180, 140, 2, BLUE), height_mm=2), True),
    "round_board": (lambda: make_bun_on(make_disc(90, 20, WHITE), height_mm=20), True),
    "board_without_table": (lambda: make_bun_on(make_box(180, 140, 12, WHITE), height_mm=12, has_table=False), True),
    "narrow_cake_board": (lambda: make_bun_on(make_disc(45, 3, WHITE), height_mm=3), True),
    "thick_block": (lambda: make_bun_on(make_box(160, 120, 50, WHITE), height_mm=50), True),
    "board_with_thin_slice": (lambda: make_table_scan(make_box(200, 140, 12, WHITE), make_disc(40, 13.5, RED)), True),
    "tray": (lambda: make_bun_on(make_tray(220, 160), height_mm=3), True),
    "topped_cake": (lambda: make_bun_on(make_disc(90, 50, CRUST), height_mm=50), False),
    "pancake": (lambda: make_table_scan(make_disc(80, 6, CRUST)), False),
    "pizza": (make_pizza, False),
}


@pytest.mark.parametrize("name", BASES)
def test_board_is_distinguished_from_the_body_of_a_food(name):
    make_scan, is_board_expected = BASES[name]
    rng, scan = np.random.default_rng(0), make_scan()
    noisy_scan = replace(scan, vertices=scan.vertices + np.outer(rng.normal(0, 1e-4, len(scan.vertices)), [0, 0, 1]))

    scene = Scene(orient_scan(apply_random_pose(noisy_scan, rng), has_plate=False))

    assert (scene.find_board() is not None) == is_board_expected
