"""One worker process with a timeout. Both the local executor and the Dask workers run their jobs in these."""

import os
import pickle
import shutil
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from multiprocessing import resource_tracker
from typing import Any

import loky
import psutil

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import FoodscanError

PARENT_POLL_INTERVAL_S = 0.1

# Parallelism is across jobs. One thread per job also fixes the order of summation, so results are reproducible.
_SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
# By default glibc returns every large array to the kernel; faulting the pages in again takes a sixth of the run time.
_MALLOC_ENVIRONMENT = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
# loky reports a memory leak when a worker grows by 300 MB, which is normal for a large job after a small one.
_LOKY_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "4e9"}
_WORKER_ENVIRONMENT = _SINGLE_THREAD_ENVIRONMENT | _MALLOC_ENVIRONMENT | _LOKY_ENVIRONMENT


class WorkerError(FoodscanError):
    """A worker crashed or exceeded its timeout."""


class Worker:
    """Runs one job at a time in a child process.

    The process starts on demand, and restarts after a crash or after `idle_timeout_s` without a job.
    """

    future: Future[Any]

    def __init__(self, idle_timeout_s: float | None = None) -> None:
        self._idle_timeout_s = idle_timeout_s
        # One loky pool per process, because a pool that loses a process fails all of its jobs.
        self._pool: loky.ProcessPoolExecutor | None = None

    def submit(self, function: Callable[[Any], Any], job: object, timeout_s: float) -> None:
        """Start `function(job)`, which must complete within `timeout_s`."""
        self._timeout_s = timeout_s
        self._deadline_s = time.monotonic() + timeout_s
        if self._pool is not None:
            with suppress(loky.BrokenProcessPool):  # The process was killed while idle.
                self.future = self._pool.submit(function, job)
                return
            self.stop()
        # A killed process cannot remove its temporary files, so the parent owns its TMPDIR.
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="foodscan-", ignore_cleanup_errors=True)
        self._pool = loky.ProcessPoolExecutor(
            1,
            timeout=self._idle_timeout_s,
            initializer=_initialise_process,
            initargs=(os.getpid(), self._temporary_directory.name),
            env=_WORKER_ENVIRONMENT | {"TMPDIR": self._temporary_directory.name},
        )
        with _block_sigint():
            self.future = self._pool.submit(function, job)

    @property
    def remaining_s(self) -> float:
        """The time until the job's deadline: 0 once the job has completed or timed out."""
        return 0 if self.future.done() else max(0, self._deadline_s - time.monotonic())

    def collect_result(self) -> Any:
        """Return the job's result or its exception. A job that is still running is terminated."""
        if not self.future.done():
            self.stop()
            return WorkerError(Diagnostic(ExecutionReason.JOB_TIMEOUT, timeout_s=self._timeout_s))
        error = self.future.exception()
        if isinstance(error, loky.BrokenProcessPool | SystemExit):
            self.stop()
            return WorkerError(Diagnostic(ExecutionReason.WORKER_CRASHED))
        return self.future.result() if error is None else error

    def stop(self, *, graceful: bool = False) -> None:
        """Kill the process and its descendants, or let it exit if `graceful`."""
        if self._pool is not None:
            self._pool.shutdown(kill_workers=not graceful)
            self._pool = None
            self._temporary_directory.cleanup()


def run_pickled_call(pickled_call: bytes) -> object:
    """Unpickle a `(function, job)` pair and return `function(job)`."""
    function, job = pickle.loads(pickled_call)
    return function(job)


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Block SIGINT. A new child inherits the mask, so Ctrl-C prints no traceback before the child can ignore it."""
    if sys.platform == "win32":
        yield
        return
    resource_tracker.ensure_running()  # Otherwise spawning starts the tracker, which unblocks SIGINT.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialise_process(parent_pid: int, temporary_directory: str) -> None:
    """Leave SIGINT to the parent, and exit when the parent does: an orphan would write to the next run's output."""

    def exit_with_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_INTERVAL_S)
        try:
            for child in psutil.Process().children(recursive=True):  # A hung Blender would never exit by itself.
                child.kill()
            shutil.rmtree(temporary_directory)
        finally:
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
