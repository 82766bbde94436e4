"""End-to-end tests of `foodscan process` on RGB-D recordings."""

import shutil

import pytest

from foodscan.diagnostics.fusion import FusionReason
from foodscan.ingest.frame_reader import read_frames
from support.assertions import read_reason_codes, read_rows_by_id
from support.rgbd_scenes import write_frame_directory
from support.software_camera import write_recording

MEASURE_FLAGS = ("--until", "measure", "--workers", 1)


@pytest.mark.parametrize(("phantom_name", "convert_to_db3"), [("turntable", True), ("orbit", False)])
def test_phantom_recording_volume_matches_ground_truth(
    tmp_path, shared_directory, run_cli, phantom_name, convert_to_db3
):
    phantom_directory = shared_directory / "phantoms" / phantom_name
    scan_directory = phantom_directory / "scans"
    if convert_to_db3:
        for frame_directory in scan_directory.glob("*/*"):
            recording_path = tmp_path / "scans" / frame_directory.parent.name / f"{frame_directory.name}.db3"
            write_recording(recording_path, read_frames(frame_directory))
        scan_directory = tmp_path / "scans"

    run_cli("process", scan_directory, "--out", tmp_path / "out", *MEASURE_FLAGS)

    ((item_id, expected),) = read_rows_by_id(phantom_directory / "truth.csv").items()
    row = read_rows_by_id(tmp_path / "out/items.csv")[item_id]
    assert (row["status"], row["plate"]) == ("ok", expected["plate"])
    assert float(row["food_volume_cm3"]) == pytest.approx(float(expected["food_volume_cm3"]), rel=0.015)


def test_partial_and_unreadable_recordings_report_their_cause(tmp_path, shared_directory, run_cli, revolution_frames):
    food_directory = tmp_path / "scans/foods"
    write_frame_directory(food_directory / "half", revolution_frames[:19])
    (write_frame_directory(food_directory / "uncalibrated", revolution_frames[:2]) / "camera_intrinsic.json").unlink()
    shutil.copyfile(shared_directory / "real/realsense/d435_single_frame.bag", food_directory / "wall.bag")

    run_cli("process", tmp_path / "scans", "--out", tmp_path / "out", *MEASURE_FLAGS, expected_status=1)

    rows = read_rows_by_id(tmp_path / "out/items.csv")
    for item_id, expected_status, expected_text in [
        ("half", "review", "° of the 360°"),
        ("uncalibrated", "failed", "intrinsics"),
        ("wall", "failed", "no meal"),
    ]:
        assert rows[item_id]["status"] == expected_status
        assert expected_text in rows[item_id]["note"]
    assert FusionReason.INCOMPLETE_COVERAGE in read_reason_codes(tmp_path / "out", "half")


def test_snapshot_matches_its_plate_and_is_flagged(tmp_path, shared_directory, run_cli):
    for subdirectory, pattern in [("dishes", "viewer/snapshot*"), ("plates", "phantoms/still/scans/plates/dinner.ply")]:
        (tmp_path / "scans" / subdirectory).mkdir(parents=True)
        for path in shared_directory.glob(pattern):
            shutil.copyfile(path, tmp_path / "scans" / subdirectory / path.name)

    run_cli("process", tmp_path / "scans", "--out", tmp_path / "out", *MEASURE_FLAGS)

    (row,) = read_rows_by_id(tmp_path / "out/items.csv").values()
    expected_cm3 = float(read_rows_by_id(shared_directory / "phantoms/still/truth.csv")["meal_00"]["food_volume_cm3"])
    assert (row["status"], row["plate"]) == ("review", "dinner")
    assert FusionReason.SINGLE_FRAME in read_reason_codes(tmp_path / "out", row["id"])
    assert float(row["food_volume_cm3"]) == pytest.approx(expected_cm3, abs=float(row["uncertainty_cm3"]))
