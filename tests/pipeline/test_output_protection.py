"""No command writes into a release, a dataset that is not its output, a scan directory or over a user's file."""

import shutil

import pytest
from typer.testing import CliRunner

import foodscan
from foodscan.calibration.scale import Calibration, save_calibration
from foodscan.cli.main import app
from foodscan.dataset.protection import check_output_path
from foodscan.errors import UsageError
from foodscan.io.output_tracking import check_files_are_replaceable, track_output_files
from support.processes import read_file_contents
from support.workspaces import create_workspace, process_scans

CALIBRATION = Calibration(scale=1, scale_uncertainty=0, edge_mm=70, cube_edge_mm=70, device="mesh")
WRITERS = {
    "process": lambda root, out: foodscan.process(root / "week2", out),
    "simulate_meals": lambda _, out: foodscan.simulate_meals(out, dishes=1),
    "simulate_scans": lambda _, out: foodscan.simulate_scans(out, dishes=1),
    "export": lambda root, out: foodscan.export(root / "dataset", out, "release"),
    "estimate": lambda root, out: foodscan.estimate_meals(root / "week2/dishes/lunch.ply", out=out),
    "train": lambda root, out: foodscan.train("point2volume", root / "dataset", out),
    "augment": lambda root, out: foodscan.augment(root / "dataset", out),
    "save_calibration": lambda _, out: save_calibration(CALIBRATION, out / "dataset.json"),
}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    directory = create_workspace(tmp_path_factory.mktemp("workspace"))
    foodscan.export(directory / "dataset", directory / "release", "release")
    (directory / "link").symlink_to(directory / "release")
    (directory / "week2/dishes").mkdir(parents=True)
    shutil.copy(directory / "week1/dishes/dome.ply", directory / "week2/dishes/lunch.ply")
    return directory


@pytest.mark.parametrize("writer_name", WRITERS)
def test_protected_outputs_are_rejected_without_changes(workspace, writer_name):
    expected_messages = {
        **dict.fromkeys(("release", "release/new", "link/items/new"), "a release"),
        **dict.fromkeys(("week1", "week1/new", "week1/dishes/new"), "a scan directory"),
        "dataset/items/new": "a dataset",
    }
    if writer_name != "process":
        expected_messages["dataset"] = "a dataset|not empty|did not generate"
    original_contents = read_file_contents(workspace)

    for output_path, expected_message in expected_messages.items():
        with pytest.raises(UsageError, match=expected_message):
            WRITERS[writer_name](workspace, workspace / output_path)

    assert read_file_contents(workspace) == original_contents


@pytest.mark.parametrize(
    "arguments",
    [
        "render release --views 1",
        "report release",
        "capture release/meal.db3",
        "capture dataset",
        "calibrate week1/dishes/dome.ply --out dataset/dataset.json",
        "calibrate week1/dishes/dome.ply --out release/calibration/scanner.json",
    ],
)
def test_commands_reject_a_release_or_dataset(workspace, monkeypatch, arguments):
    monkeypatch.chdir(workspace)
    original_contents = read_file_contents(workspace)
    with pytest.raises(UsageError, match=r"is a (release|dataset)"):
        CliRunner().invoke(app, arguments.split(), catch_exceptions=False)
    assert read_file_contents(workspace) == original_contents


def test_recorded_scan_directory_is_protected_whatever_its_layout(workspace, tmp_path):
    copy = shutil.copytree(workspace, tmp_path / "workspace")
    process_scans(copy, "week2", until="ingest")
    with pytest.raises(UsageError, match="a scan directory"):
        foodscan.export(copy / "dataset", copy / "week2/new", "release")


def test_unrelated_directories_are_not_protected(tmp_path):
    (tmp_path / "foods").mkdir()
    (tmp_path / "dataset.json").write_text('{"labels": ["liver"]}')
    (tmp_path / "SHA256SUMS").touch()
    assert check_output_path(tmp_path / "foods/output") is None


def test_calibration_replaces_only_a_calibration(tmp_path):
    path = tmp_path / "scans/calibration/ipad.json"
    (tmp_path / "scans/dishes").mkdir(parents=True)
    save_calibration(CALIBRATION, path)
    save_calibration(CALIBRATION, path)
    path.write_text('{"fx": 600}')
    with pytest.raises(UsageError, match="is not a calibration"):
        save_calibration(CALIBRATION, path)
    assert path.read_text() == '{"fx": 600}'


def test_estimate_rejects_a_user_file_beside_earlier_estimates(workspace, tmp_path):
    for _ in range(2):
        foodscan.estimate_meals(workspace / "week2/dishes/lunch.ply", out=tmp_path, progress=False)
    assert (tmp_path / "lunch.png").exists()
    (tmp_path / "dome.png").write_bytes(b"photo")
    with pytest.raises(UsageError, match=r"dome\.png is not foodscan's output"):
        foodscan.estimate_meals(workspace / "week1/dishes/dome.ply", out=tmp_path)
    assert (tmp_path / "dome.png").read_bytes() == b"photo"


def test_tracking_survives_an_interruption_and_detects_edits(tmp_path):
    index_path, written_path, unwritten_path = (tmp_path / name for name in (".index", "a.png", "b.png"))
    with pytest.raises(KeyboardInterrupt), track_output_files(index_path, [written_path, unwritten_path]):
        written_path.write_bytes(b"output")
        raise KeyboardInterrupt
    check_files_are_replaceable(index_path, [written_path, unwritten_path])

    for path, expected_message in ((written_path, "was edited"), (unwritten_path, "is not foodscan's output")):
        path.write_bytes(b"edited")
        with pytest.raises(UsageError, match=expected_message):
            check_files_are_replaceable(index_path, [path])
