"""After a crash or an I/O error, the next run completes the work and produces the same dataset."""

import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

import foodscan
from foodscan.dataset.status import derive_status
from foodscan.dataset.writer import DatasetWriter
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import DatasetError, UsageError
from foodscan.settings import parse_overrides
from support import analytic_meshes
from support.assertions import ROOT
from support.processes import SMALL_OVERRIDES, read_file_contents, wait_until

KILLS_BENCHMARK = ROOT / "benchmarks/kills.py"


def run_process(scan_directory, dataset_directory, **arguments):
    return foodscan.process(scan_directory, dataset_directory, **{"workers": 1, "progress": False} | arguments)


@pytest.fixture(scope="module")
def reference_workspace(tmp_path_factory):
    """A directory with scans/ and the dataset/ of an uninterrupted run."""
    directory = tmp_path_factory.mktemp("reference")
    analytic_meshes.save_mesh(analytic_meshes.make_plate(), directory / "scans/plates/plate.ply")
    analytic_meshes.save_mesh(analytic_meshes.make_dome_on_plate(), directory / "scans/dishes/dome.ply")
    run_process(directory / "scans", directory / "dataset", options=parse_overrides(SMALL_OVERRIDES))
    return directory


@pytest.fixture
def workspace(reference_workspace, tmp_path):
    return shutil.copytree(reference_workspace, tmp_path / "workspace")


def assert_rerun_matches_reference(workspace, reference_workspace):
    run_process(workspace / "scans", workspace / "dataset")
    actual = read_file_contents(workspace / "dataset")
    expected = read_file_contents(reference_workspace / "dataset")
    # This file contains the scans' inode numbers, which differ in a copy.
    del actual[".cache/hashes.json"], expected[".cache/hashes.json"]
    assert actual == expected


def is_importing_worker(process):
    return "LokyProcess" in " ".join(process.cmdline()) and sum(process.cpu_times()[:2]) > 0.03


def test_kills_at_random_times_do_not_change_dataset(reference_workspace, tmp_path):
    run_trials = runpy.run_path(KILLS_BENCHMARK)["run_trials"]
    trials = run_trials(reference_workspace / "scans", tmp_path, 3, 0, SMALL_OVERRIDES)
    assert [differing_files for *_, differing_files in trials] == [[]] * 3


def test_sigint_during_worker_startup_prints_no_traceback(workspace):
    shutil.rmtree(workspace / "dataset/items")
    command = Path(sys.executable).with_name("foodscan"), "process", workspace / "scans", "--out", workspace / "dataset"

    def restore_sigint_handler():
        # A shell's background jobs, and so their children, ignore SIGINT.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with psutil.Popen(
        command, stderr=subprocess.PIPE, text=True, process_group=0, preexec_fn=restore_sigint_handler
    ) as process:
        wait_until(lambda: any(map(is_importing_worker, process.children())))
        os.killpg(process.pid, signal.SIGINT)
        stderr = process.communicate()[1]

    assert process.returncode == 130
    assert "Run the same command again" in stderr
    assert "Traceback" not in stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("relative_path", ["items/dome/clouds.npz", "items.csv"])
def test_full_disk_stops_run_without_failing_items(workspace, reference_workspace, relative_path):
    path = workspace / "dataset" / relative_path
    path.unlink()
    # An item's stale files are removed before sampling, so the error is injected into the write of its record.
    failing_file_name = "item.json" if path.suffix == ".npz" else path.name
    path.with_name(f".partial.{failing_file_name}").symlink_to("/dev/full")

    with pytest.raises(foodscan.FoodscanError, match="disk is full"):
        run_process(workspace / "scans", workspace / "dataset")

    assert foodscan.Dataset(workspace / "dataset")["dome"].record.status == "ok"
    assert_rerun_matches_reference(workspace, reference_workspace)


def test_insufficient_disk_space_warns_before_run(workspace, monkeypatch, capsys):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1_000_000))
    run_process(workspace / "scans", workspace / "dataset", progress=True)
    assert "Warning" not in capsys.readouterr().err

    foodscan.render(workspace / "dataset", options={"render.views": 60, "render.rgb": False}, workers=1)

    stderr = capsys.readouterr().err
    assert stderr.startswith("Warning: This run needs about 1.5 MB")
    assert "1.0 MB free" in stderr


def test_files_emptied_by_power_failure_are_regenerated(workspace, reference_workspace):
    for name in (".cache/plate-models/plate.npz", ".cache/hashes.json", "items/dome/item.json", "dataset.json"):
        os.truncate(workspace / "dataset" / name, 0)
    with pytest.raises(DatasetError, match=r"dataset\.json is corrupt.*delete it"):
        run_process(workspace / "scans", workspace / "dataset")

    (workspace / "dataset/dataset.json").unlink()
    run_process(workspace / "scans", workspace / "dataset", options=parse_overrides(SMALL_OVERRIDES))

    assert_rerun_matches_reference(workspace, reference_workspace)


def test_worker_crash_after_last_write_is_cleared_by_rerun(workspace, reference_workspace):
    writer = DatasetWriter(workspace / "dataset")
    (record,) = writer.read_item_records()
    failed_record = derive_status(record.replace_failure(Diagnostic(ExecutionReason.WORKER_CRASHED)))
    assert failed_record.status == "failed"
    writer.save_record(failed_record)

    assert_rerun_matches_reference(workspace, reference_workspace)


def test_wrong_directories_are_rejected_without_changes(workspace):
    analytic_meshes.save_mesh(analytic_meshes.make_cake_on_plate(), workspace / "tuesday/dishes/dome.ply")
    shutil.copytree(workspace / "scans/plates", workspace / "tuesday/plates")
    (workspace / "other").mkdir()
    (workspace / "other/dataset.json").write_text(json.dumps({"labels": ["liver"]}))
    foodscan.export(workspace / "dataset", workspace / "release", "release")
    original_contents = read_file_contents(workspace)
    expected_messages = {
        ("scans/dishes", "dataset"): "would replace",
        ("scans/plates", "dataset"): "would replace",
        ("tuesday", "dataset"): "would replace",
        ("scans", "other"): "is not empty",
        ("scans", "."): "is not empty",
        ("scans", "release"): "is a release",
    }

    for (scan_path, output_path), expected_message in expected_messages.items():
        with pytest.raises(UsageError, match=expected_message):
            run_process(workspace / scan_path, workspace / output_path)

    assert read_file_contents(workspace) == original_contents
    moved_scans = (workspace / "scans").rename(workspace / "archive")
    assert run_process(moved_scans, workspace / "dataset")["dome"].record.status == "ok"
