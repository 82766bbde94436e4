"""The worker side of a Dask run. A Dask thread cannot be terminated, so it only supervises a child process."""

import multiprocessing
import os
import threading
from concurrent.futures import wait
from dataclasses import dataclass
from pathlib import Path

import cloudpickle
from distributed import Reschedule, Status, get_worker
from filelock import FileLock, Timeout

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import SetupError
from foodscan.execution.lease import LOCK_TIMEOUT_S, Lease
from foodscan.execution.worker import Worker, WorkerError, run_pickled_call

POLL_INTERVAL_S = 0.25
# Long enough to span the gap between two phases of a run. The process then exits and frees its memory.
IDLE_TIMEOUT_S = 60.0
_thread_state = threading.local()


@dataclass(frozen=True)
class RemoteJob:
    """One job as it is sent to a Dask worker."""

    id: str
    pickled_call: bytes
    """The `(function, job)` pair, pickled so that only the child process imports its libraries."""
    timeout_s: float
    lease: Lease
    output_directory: Path
    input_directories: tuple[Path, ...]

    def run(self) -> bytes:
        """Return the job's result or its exception, pickled."""
        try:
            self._check_storage()
            # Dask may reassign the job of an unresponsive worker that is still running it: the lock excludes both.
            with FileLock(self.lease.get_lock_path(self.id), timeout=LOCK_TIMEOUT_S):
                result = self._run_in_child_process() if self.lease.is_valid() else None
            self._check_storage()
        except Timeout:
            result = WorkerError(Diagnostic(ExecutionReason.JOB_LOCK_TIMEOUT, timeout_s=LOCK_TIMEOUT_S))
        except (SetupError, OSError) as error:
            result = error
        return cloudpickle.dumps(result)

    def _check_storage(self) -> None:
        denied_operations = [
            f"read {directory}" for directory in self.input_directories if not os.access(directory, os.R_OK)
        ]
        if not (self.lease.is_valid() and os.access(self.lease.path.parent, os.W_OK)):
            denied_operations.append(f"write to {self.output_directory}")
        if denied_operations:
            raise SetupError(
                f"Dask worker {get_worker().address} cannot {' or '.join(denied_operations)}. "
                "Use storage that every machine mounts at the same path."
            )

    def _run_in_child_process(self) -> object:
        worker = _get_thread_worker(self.lease)
        worker.submit(run_pickled_call, self.pickled_call, self.timeout_s)
        while worker.remaining_s and self.lease.is_valid() and not _is_dask_worker_closing():
            wait([worker.future], min(POLL_INTERVAL_S, worker.remaining_s))
        result = worker.collect_result()
        if isinstance(result, WorkerError) and _is_dask_worker_closing():
            raise Reschedule
        return result


def _is_dask_worker_closing() -> bool:
    return get_worker().status in (Status.closing, Status.closed)


def _get_thread_worker(lease: Lease) -> Worker:
    """Return this thread's child process. Every run gets a new one, because jobs may cache data for one run."""
    if getattr(_thread_state, "lease", None) != lease:
        if hasattr(_thread_state, "worker"):
            _thread_state.worker.stop()
        # Dask workers are daemons, which may not have children in case of orphans. A `Worker` exits with its parent.
        multiprocessing.current_process().daemon = False
        _thread_state.lease = lease
        _thread_state.worker = Worker(IDLE_TIMEOUT_S)
    return _thread_state.worker
