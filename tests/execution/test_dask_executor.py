"""`--cluster`, with a real scheduler and workers on the loopback interface."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

import foodscan
from foodscan.dataset.layout import StageName
from foodscan.dataset.writer import DatasetWriter
from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import SetupError, UsageError, diagnose_error
from foodscan.execution import dask_executor
from foodscan.execution.worker import WorkerError
from foodscan.pipeline.options import PipelineOptions
from foodscan.pipeline.runner import open_run
from support import analytic_meshes
from support.processes import SMALL_OVERRIDES, read_file_contents, wait_until

DASK_EXECUTABLE = Path(sys.executable).with_name("dask")
LOOPBACK_ARGUMENTS = ("--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard")


@contextmanager
def start_process(*command, **popen_arguments):
    """Start `command`. On exit, kill the process and its descendants."""
    with subprocess.Popen(command, **popen_arguments) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                root = psutil.Process(process.pid)
                for member in [root, *root.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()


class LoopbackCluster:
    """A Dask scheduler and its workers, whose working directory differs from the test's."""

    def __init__(self, directory, stack):
        self.directory = directory
        self.scheduler_file = directory / "scheduler.json"
        self._stack = stack
        self.scheduler = self._start_dask("scheduler", "--port", "0")
        wait_until(lambda: self.scheduler_file.exists() and self.scheduler_file.read_text().endswith("}"))
        self.address = json.loads(self.scheduler_file.read_text())["address"]

    def add_worker(self, *arguments):
        return self._start_dask("worker", "--local-directory", self.directory, *arguments)

    def _start_dask(self, subcommand, *arguments):
        command = DASK_EXECUTABLE, subcommand, "--scheduler-file", self.scheduler_file, *LOOPBACK_ARGUMENTS, *arguments
        return self._stack.enter_context(start_process(*command, cwd=self.directory, stderr=subprocess.DEVNULL))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with ExitStack() as stack:
        cluster = LoopbackCluster(tmp_path_factory.mktemp("dask"), stack)
        cluster.add_worker("--nthreads", "2")
        yield cluster


def open_cluster_run(cluster, dataset_directory, **arguments):
    writer = DatasetWriter(dataset_directory)
    return open_run(
        writer, PipelineOptions(), StageName.SAMPLE, None, progress=False, cluster=cluster.address, **arguments
    )


def test_cluster_and_local_datasets_are_identical(run_cli, cluster, tmp_path, monkeypatch):
    analytic_meshes.save_mesh(analytic_meshes.make_plate(), tmp_path / "scans/plates/plate.ply")
    analytic_meshes.save_mesh(analytic_meshes.make_dome_on_plate(), tmp_path / "scans/dishes/dome.ply")
    (tmp_path / "scans/dishes/empty.obj").touch()
    monkeypatch.chdir(tmp_path)
    arguments = ["process", "scans", "--workers", 1, *(f"--set={override}" for override in SMALL_OVERRIDES)]

    run_cli(*arguments, "--out", "local", expected_status=1)
    run_cli(*arguments, "--out", "remote", "--cluster", cluster.scheduler_file, expected_status=1)

    assert read_file_contents(tmp_path / "remote") == read_file_contents(tmp_path / "local")
    volume_cm3 = foodscan.Dataset("remote")["dome"].record.food_volume_cm3
    assert volume_cm3 == pytest.approx(analytic_meshes.DOME_CM3, rel=0.01)


def test_crash_exception_and_timeout_fail_only_their_jobs(cluster, tmp_path):
    def parse_job(job):
        if job == "crash":
            os._exit(1)
        time.sleep(600 if job == "hang" else 0)
        return int(job), os.environ["OPENCV_FOR_THREADS_NUM"]

    with open_cluster_run(cluster, tmp_path) as runner:
        results = dict(runner.run_jobs("", parse_job, ["1", "crash", "text", "2"]))
        results |= dict(runner.run_jobs("", parse_job, ["hang"], timeout_s=0.5))
        results |= dict(runner.run_jobs("", parse_job, ["3"]))

    assert [results[job] for job in "123"] == [(1, "1"), (2, "1"), (3, "1")]
    assert [type(results[job]) for job in ("crash", "text", "hang")] == [WorkerError, ValueError, WorkerError]
    assert diagnose_error(results["crash"]).code is ExecutionReason.WORKER_CRASHED
    assert diagnose_error(results["hang"]).code is ExecutionReason.JOB_TIMEOUT


def test_unreadable_input_directory_stops_run(cluster, tmp_path):
    unshared_directory = tmp_path / "only-on-the-login-node"
    with (
        pytest.raises(SetupError, match=f"cannot read {unshared_directory}"),
        open_cluster_run(cluster, tmp_path, input_directories=[unshared_directory]) as runner,
    ):
        list(runner.run_jobs("", int, ["1"]))


def test_missing_lease_stops_run(cluster, tmp_path):
    with pytest.raises(SetupError, match=f"cannot write to {tmp_path}"), open_cluster_run(cluster, tmp_path) as runner:
        next(tmp_path.glob(".cache/leases/*.run")).unlink()
        list(runner.run_jobs("", int, ["1"]))


def test_version_mismatch_stops_run(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "__version__", "9.9")
    with (
        pytest.raises(SetupError, match=r"has foodscan .*Install foodscan 9\.9"),
        open_cluster_run(cluster, tmp_path) as runner,
    ):
        list(runner.run_jobs("", int, ["1"]))


HANGING_RUN_SCRIPT = """
import os, sys, time
from pathlib import Path
from foodscan.dataset.writer import DatasetWriter
from foodscan.pipeline.runner import open_locked_run

def write_pid_and_hang(path):
    path.write_text(f"{os.getpid()} ")
    time.sleep(600)

directory = Path(sys.argv[1])
with open_locked_run(DatasetWriter(directory), None, sys.argv[2], progress=False) as runner:
    list(runner.run_jobs("", write_pid_and_hang, [directory / ".pid"]))
"""


def test_jobs_of_killed_run_end_before_next_run_starts(cluster, tmp_path):
    pid_path = tmp_path / ".pid"
    with start_process(sys.executable, "-c", HANGING_RUN_SCRIPT, tmp_path, cluster.address):
        wait_until(lambda: pid_path.exists() and pid_path.read_text())
    job_pid = int(pid_path.read_text())
    assert psutil.pid_exists(job_pid)

    with open_run(DatasetWriter(tmp_path), PipelineOptions(), StageName.SAMPLE, 1, progress=False):
        assert not psutil.pid_exists(job_pid)


def test_run_waits_for_workers_survives_killed_worker_and_reports_lost_scheduler(tmp_path, monkeypatch):
    def kill_dask_worker_once(marker_path):
        if not marker_path.exists():
            marker_path.touch()
            psutil.Process().parent().kill()
            time.sleep(600)
        return "done"

    monkeypatch.setattr(dask_executor, "POLL_INTERVAL_S", 0.1)
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_S", 3)
    with ExitStack() as stack:
        cluster, messages = LoopbackCluster(tmp_path, stack), []

        def add_worker_on_message(message):
            messages.append(message)
            cluster.add_worker("--nthreads", "1", "--no-nanny")

        runner = stack.enter_context(open_cluster_run(cluster, tmp_path / "dataset"))
        monkeypatch.setattr(runner.executor, "_print_message", add_worker_on_message)
        assert [result for _, result in runner.run_jobs("", kill_dask_worker_once, [tmp_path / "marker"])] == ["done"]
        assert "no workers" in messages[0]

        cluster.scheduler.kill()
        with pytest.raises(foodscan.FoodscanError, match="scheduler stopped"):
            list(runner.run_jobs("", int, ["1"]))


def test_unreachable_scheduler_creates_no_output(tmp_path, monkeypatch):
    monkeypatch.setattr(dask_executor, "CONNECT_TIMEOUT_S", 0.2)
    with socket.socket() as unresponsive_socket:
        unresponsive_socket.bind(("127.0.0.1", 0))
        port = unresponsive_socket.getsockname()[1]
        for address in (f"tcp://127.0.0.1:{port}", str(tmp_path / "scheduler.json"), " "):
            with pytest.raises(UsageError, match="Cannot connect to a Dask scheduler"):
                foodscan.simulate_meals(tmp_path / "meals", cluster=address)
    assert not (tmp_path / "meals").exists()
