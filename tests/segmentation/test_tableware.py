"""A dish whose food region contains a pot or cutlery is flagged for review."""

import numpy as np
import pytest
import trimesh

import foodscan
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.transforms import make_rotation
from foodscan.simulate.mesh_scanner import SCANNER_PROFILES, scan_mesh
from support.analytic_meshes import make_plate, make_pot_of_dip, save_mesh
from support.rgbd_frames import make_sphere, place_solid

SPHERE, _ = make_sphere(19, y=22)
KNIFE, _ = place_solid(trimesh.creation.box((82, 13, 4)).subdivide_to_size(3), y=-12)
SAUSAGE, _ = place_solid(trimesh.creation.capsule(60, 9, [32, 32], make_rotation([0, np.pi / 2, 0])))
DONUT, _ = place_solid(trimesh.creation.torus(27, 13, 64, 48))
OBJECTS_BY_DISH = {
    "pot": [SPHERE, make_pot_of_dip(22, y_mm=-19)],
    "knife": [SPHERE, KNIFE],
    "sausage": [SAUSAGE],
    "donut": [DONUT],
}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    scan_directory, rng = tmp_path_factory.mktemp("tableware") / "scans", np.random.default_rng(0)
    save_mesh(make_plate(), scan_directory / "plates/plate.ply")
    for dish_id, objects in OBJECTS_BY_DISH.items():
        scan = scan_mesh(concatenate_meshes([make_plate(), *objects]), SCANNER_PROFILES["clean"], rng)
        save_mesh(scan, scan_directory / f"dishes/{dish_id}.ply")
    return foodscan.process(scan_directory, scan_directory.with_name("dataset"), until="measure", progress=False)


@pytest.mark.parametrize(("dish_id", "expected_tableware"), [("pot", "a pot"), ("knife", "cutlery")])
def test_tableware_is_flagged_for_review(dataset, dish_id, expected_tableware):
    record = dataset[dish_id].record

    assert (record.plate, record.status) == ("plate", "review")
    assert MeasurementReason.TABLEWARE_IN_FOOD in record.reason_codes
    assert expected_tableware in record.note


@pytest.mark.parametrize("dish_id", ["sausage", "donut"])
def test_food_of_similar_shape_is_not_flagged(dataset, dish_id):
    record = dataset[dish_id].record

    assert record.plate == "plate"
    assert MeasurementReason.TABLEWARE_IN_FOOD not in record.reason_codes
