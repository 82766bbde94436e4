"""The local executors: an exception, a crash or a hang fails only its own job."""

import io
import os
import subprocess
import sys
import threading
import time
from contextlib import closing
from pathlib import Path

import psutil
import pytest
from rich.console import Console

from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import diagnose_error
from foodscan.execution.executor import ProcessExecutor, SerialExecutor, ThreadExecutor, run_jobs
from foodscan.execution.worker import WorkerError
from support.processes import TIMEOUT_S, wait_until


def test_crash_exception_and_timeout_fail_only_their_jobs():
    def parse_job(job):
        if job == "crash":
            os._exit(1)
        time.sleep(600 if job == "hang" else 0)
        return int(job)

    with ProcessExecutor(worker_count=2) as executor:
        results = dict(run_jobs(executor, parse_job, ["1", "crash", "text", "2"], timeout_s=TIMEOUT_S))
        results |= dict(run_jobs(executor, parse_job, ["hang"], timeout_s=0.5))
        results |= dict(run_jobs(executor, parse_job, ["3", "4"], timeout_s=TIMEOUT_S))

    assert [results[job] for job in "1234"] == [1, 2, 3, 4]
    assert [type(results[job]) for job in ("crash", "text", "hang")] == [WorkerError, ValueError, WorkerError]
    assert diagnose_error(results["crash"]).code is ExecutionReason.WORKER_CRASHED
    assert diagnose_error(results["hang"]).code is ExecutionReason.JOB_TIMEOUT


@pytest.mark.parametrize("executor", [SerialExecutor(), ThreadExecutor(thread_count=2)], ids=["serial", "threads"])
def test_in_process_executors_return_results_and_exceptions_in_order(executor):
    console = Console(file=io.StringIO())

    results = dict(run_jobs(executor, int, ["1", "text", "2"], title="Numbers", console=console))

    assert list(results) == ["1", "text", "2"]
    assert (results["1"], type(results["text"]), results["2"]) == (1, ValueError, 2)
    assert "Numbers" in console.file.getvalue()
    assert "3/3" in console.file.getvalue()


def test_closing_results_cancels_pending_thread_jobs():
    started_jobs, completed_jobs = [], []

    def record_job(job):
        started_jobs.append(job)
        time.sleep(0.02)
        completed_jobs.append(job)

    with closing(run_jobs(ThreadExecutor(thread_count=1), record_job, range(1000))) as results:
        next(results)

    assert completed_jobs == started_jobs
    assert len(started_jobs) < 1000


def test_executor_restarts_worker_killed_while_idle():
    with ProcessExecutor(worker_count=1) as executor:
        ((_, worker_pid),) = run_jobs(executor, lambda _: os.getpid(), [None], timeout_s=TIMEOUT_S)
        psutil.Process(worker_pid).kill()
        # loky's manager thread exits after it detects the dead process.
        wait_until(lambda: "ExecutorManagerThread" not in [thread.name for thread in threading.enumerate()])

        results = list(run_jobs(executor, int, ["1"], timeout_s=TIMEOUT_S))

    assert results == [("1", 1)]


HANGING_RUN_SCRIPT = """
import subprocess, tempfile
from foodscan.execution.executor import ProcessExecutor, run_jobs

def hang_in_subprocess(_):
    print(tempfile.mkdtemp(), flush=True)
    subprocess.run(["sleep", "600"])

list(run_jobs(ProcessExecutor(1), hang_in_subprocess, [None], timeout_s=600))
"""


def test_killed_parent_leaves_no_subprocess_or_temporary_directory():
    with psutil.Popen([sys.executable, "-c", HANGING_RUN_SCRIPT], stdout=subprocess.PIPE, text=True) as parent:
        temporary_directory = Path(parent.stdout.readline().strip())
        wait_until(lambda: "sleep" in [child.name() for child in parent.children(recursive=True)])
        parent.kill()
        # Every descendant inherits stdout, so the pipe closes only when all of them have exited.
        assert parent.communicate(timeout=TIMEOUT_S)[0] == ""
    assert not temporary_directory.exists()
