"""`foodscan calibrate`, and the use of its calibrations in `foodscan process`."""

import csv
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from foodscan.calibration.scale import Calibration, calibrate, load_calibration, save_calibration
from foodscan.diagnostics.calibration import CalibrationReason
from foodscan.errors import ScanError, diagnose_error
from foodscan.geometry.transforms import make_translation
from support.rgbd_scenes import Scene, make_rubiks_cube
from support.software_camera import write_recording

PHANTOM_CUBE = "phantoms/miscalibrated/scans/calibration/cube.ply"


def read_food_volumes_cm3(csv_path):
    rows = csv.DictReader(csv_path.read_text(encoding="utf-8-sig").splitlines())
    return {row["id"]: float(row["food_volume_cm3"]) for row in rows}


def test_phantom_cube_yields_scale_error(tmp_path, shared_directory, run_cli):
    output_path = tmp_path / "calibration/scanner.json"

    output = json.loads(run_cli("calibrate", shared_directory / PHANTOM_CUBE, "--json", "--out", output_path).stdout)

    assert output["scale"] == pytest.approx(1 / 1.03, rel=0.001)
    assert output["edge_mm"] == pytest.approx(70 / output["scale"])
    assert abs(output["scale"] - 1 / 1.03) < 3 * output["scale_uncertainty"] < 0.003
    assert load_calibration(output_path) == Calibration(**output)


def test_standard_cube_requires_edge_option(shared_directory, run_cli):
    cube_path = shared_directory / "real/reference/ycb_077_rubiks_cube/textured.obj"

    assert 56 < float(run_cli("calibrate", cube_path, "--cube-edge-mm", 57).stdout.split()[1]) < 58
    stderr = run_cli("calibrate", cube_path, expected_status=1).stderr
    assert "--cube-edge-mm" in stderr and "57 mm" in stderr


@pytest.mark.parametrize(
    ("scan", "expected_reason"),
    [
        ("phantoms/clean/scans/dishes/meal_02.ply", CalibrationReason.CUBE_FACES_MISSING),
        ("real/food/ycb_013_apple/textured.obj", CalibrationReason.CUBE_HEIGHT_DIFFERS),
    ],
)
def test_food_scan_is_rejected(shared_directory, scan, expected_reason):
    scan_path = shared_directory / scan

    with pytest.raises(ScanError, match=scan_path.name) as error:
        calibrate(str(scan_path))

    assert diagnose_error(error.value).code is expected_reason


@pytest.mark.parametrize(
    ("flag", "value"), [("--cube-edge-mm", "0"), ("--cube-edge-mm", "nan"), ("--units", "ell"), ("--out", "a.ply")]
)
def test_usage_error_names_flag(shared_directory, run_cli, flag, value):
    assert flag in run_cli("calibrate", shared_directory / PHANTOM_CUBE, flag, value, expected_status=2).stderr


@pytest.mark.parametrize("is_turntable", [True, False])
def test_recording_yields_depth_scale_error_only_for_full_revolution(tmp_path, is_turntable):
    scene = Scene(make_rubiks_cube(0.07).apply_transform(make_translation([0.02, 0, 0])), is_turntable)
    frames = scene.render_frames(np.arange(0, 360, 10))
    frames = [replace(frame, metres_per_unit=0.00103, serial="42") for frame in frames]

    write_recording(tmp_path / "full.db3", frames)
    calibration = calibrate(tmp_path / "full.db3")
    assert calibration.scale == pytest.approx(1 / 1.03, rel=0.001)
    assert (calibration.device, calibration.serial) == ("realsense", "42")

    write_recording(tmp_path / "partial.db3", frames[:15])
    with pytest.raises(ScanError, match="of the 360°") as error:
        calibrate(tmp_path / "partial.db3")
    assert diagnose_error(error.value).code is CalibrationReason.SCAN_FLAGGED


@pytest.mark.parametrize(("key", "value"), [("scale", 1.5), ("scale", np.nan), ("format_version", 2), ("scael", 1)])
def test_invalid_calibration_file_is_rejected(tmp_path, key, value):
    path = tmp_path / "scanner.json"
    calibration = Calibration(scale=0.98, scale_uncertainty=0.001, edge_mm=71.4, cube_edge_mm=70, device="mesh")
    save_calibration(calibration, path)
    path.write_text(path.read_text(), encoding="utf-8-sig")
    assert load_calibration(path) == calibration

    path.write_text(json.dumps(calibration.model_dump() | {key: value}))
    with pytest.raises(ScanError, match=rf"scanner\.json.*{key}"):
        load_calibration(path)


def test_process_applies_calibration_only_to_its_scanner(tmp_path, shared_directory, run_cli):
    scan_directory = tmp_path / "scans"
    (frame,) = Scene(make_rubiks_cube(0.07), turntable=False).render_frames([0])
    for item_id, serial in [("same_camera", "1"), ("other_camera", "2"), ("misassigned", "2")]:
        write_recording(scan_directory / f"foods/{item_id}.db3", [replace(frame, serial=serial)])
    mesh_path = shared_directory / "phantoms/miscalibrated/scans/dishes/meal_00.ply"
    shutil.copyfile(mesh_path, scan_directory / "foods/mesh.ply")
    calibration = Calibration(
        scale=0.98, scale_uncertainty=0, edge_mm=71.4, cube_edge_mm=70, device="realsense", serial="1"
    )
    save_calibration(calibration, scan_directory / "calibration/d415.json")
    (scan_directory / "scans.csv").write_text("id,calibration\nmisassigned,d415\n")

    run_cli("process", scan_directory, "--out", tmp_path / "out", "--until", "ingest", "--workers", 1)

    records = {path.parent.name: json.loads(path.read_bytes()) for path in tmp_path.glob("out/items/*/item.json")}
    factors = {item_id: record["scale_factor"] for item_id, record in records.items()}
    assert factors == {"same_camera": 0.98, "other_camera": 1, "misassigned": 1, "mesh": 1}
    assert CalibrationReason.SERIAL_MISMATCH in records["misassigned"]["diagnostic_codes"]
    assert "from camera 2" in records["misassigned"]["doubts"][-1]
    assert CalibrationReason.NOT_APPLICABLE in records["mesh"]["diagnostic_codes"]
    assert records["mesh"]["remarks"][0] == CalibrationReason.NOT_APPLICABLE.template


def test_process_corrects_volumes(tmp_path, shared_directory, run_cli):
    phantom_directory = shared_directory / "phantoms/miscalibrated"

    run_cli("process", phantom_directory / "scans", "--out", tmp_path, "--until", "measure", "--workers", 1)

    volumes_cm3 = read_food_volumes_cm3(tmp_path / "items.csv")
    expected_volumes_cm3 = read_food_volumes_cm3(phantom_directory / "truth.csv")
    relative_errors = [volumes_cm3[item_id] / expected - 1 for item_id, expected in expected_volumes_cm3.items()]
    assert np.abs(relative_errors).mean() < 0.006
