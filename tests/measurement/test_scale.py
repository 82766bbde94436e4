"""Scans without a metric scale, and scans whose unit is in doubt."""

import numpy as np
import pytest
import trimesh

import foodscan
from foodscan.estimate.inputs import read_observation
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.transforms import make_translation, transform_points
from foodscan.ingest.manifest import ManifestRow
from foodscan.segmentation.plate_outline import measure_plate_width_m
from support import analytic_meshes
from support.analytic_meshes import BALL_CM3, DOME_CM3, make_arc, revolve_profile, save_mesh

MANIFEST = """id,plate,width_mm
width,,140
width_with_table,,140
ball,,60
large,plate,
tiny,plate,
similar,plate,
"""


@pytest.fixture(scope="module")
def scan_directory(tmp_path_factory):
    scans, rng = tmp_path_factory.mktemp("scale") / "scans", np.random.default_rng(0)
    dome, ball = analytic_meshes.make_dome_on_plate(), revolve_profile(make_arc(30, 30, 180))
    wide_table = revolve_profile([(66, 0), (400, 0)], (120, 80, 40), 6)
    for name, mesh, units_per_m in (
        ("plates/plate", analytic_meshes.make_plate(), 1),
        ("dishes/width", dome, 37.3),
        ("dishes/width_with_table", concatenate_meshes([dome, wide_table]), 0.011),
        ("dishes/large", dome, 6.1),
        ("dishes/tiny", dome, 0.004),
        ("dishes/similar", dome, 1.2),
        ("dishes/centimetres", dome, 100),
        ("foods/ball", analytic_meshes.make_ball_on_table(), 5.5),
        ("foods/melon", revolve_profile(make_arc(160, 160, 180), step_mm=8), 100),
        ("foods/apple", ball, 100),
        ("foods/millimetres", ball, 1000),
    ):
        save_mesh(analytic_meshes.apply_random_pose(mesh, rng), scans / f"{name}.ply", units_per_m)
    (scans / "scans.csv").write_text(MANIFEST)
    return scans


@pytest.fixture(scope="module")
def dataset(scan_directory):
    return foodscan.process(scan_directory, scan_directory.with_name("dataset"), until="measure", progress=False)


@pytest.mark.parametrize("name", ["width", "width_with_table", "large", "tiny", "ball", "millimetres"])
def test_scaled_scan_has_its_true_volume(dataset, name):
    record = dataset[name].record
    assert record.status == "ok"
    assert record.food_volume_cm3 == pytest.approx(DOME_CM3 if record.kind == "dish" else BALL_CM3, rel=0.015)


@pytest.mark.parametrize("name", ["width", "large"])
def test_scan_to_item_includes_the_scale(scan_directory, dataset, name):
    vertices = trimesh.load(scan_directory / f"dishes/{name}.ply").vertices
    points = transform_points(np.array(dataset[name].record.scan_to_item), vertices)
    assert np.ptp(points, axis=0) == pytest.approx([0.14, 0.14, 0.02], abs=3e-4)


@pytest.mark.parametrize(
    ("name", "expected_code", "expected_cm3"),
    [
        ("melon", "ambiguous_units", 4 / 3 * np.pi * 1.6**3),
        ("apple", "unit_guessed", BALL_CM3),
        ("centimetres", "centimetres_assumed", DOME_CM3),
        ("similar", "plate_scale_ambiguous", DOME_CM3),
    ],
)
def test_doubtful_scale_requires_review(dataset, name, expected_code, expected_cm3):
    record = dataset[name].record
    assert record.status == "review"
    assert expected_code in record.reason_codes
    assert record.food_volume_cm3 == pytest.approx(expected_cm3, rel=0.015)


def test_plate_width_ignores_overhanging_food_and_a_broken_rim():
    plate = analytic_meshes.make_plate().apply_transform(np.diag([1.5, 1, 1, 1]))
    broken_plate = plate.select_faces(plate.centroids[:, 0] > -0.095)
    food = revolve_profile(make_arc(20, 30, 180)).apply_transform(make_translation([0.1, 0, 0]))
    for mesh in (broken_plate, concatenate_meshes([plate, food])):
        assert measure_plate_width_m(mesh.vertices) == pytest.approx(0.21, rel=0.005)


def test_estimate_applies_the_width(scan_directory):
    row = ManifestRow(kind="dish", width_mm=140)
    observation, diagnostics = read_observation(scan_directory / "dishes/width.ply", row, None)
    assert not diagnostics
    assert observation.points[observation.valid_mask, 2].max() == pytest.approx(0.02, abs=5e-4)
