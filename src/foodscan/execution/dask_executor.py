"""The client side of a run on a Dask cluster whose machines share storage with this one."""

import json
import logging
import pickle
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.execution import ExecutionReason
from foodscan.errors import FoodscanError, SetupError, UsageError
from foodscan.execution.executor import Executor, JobResults
from foodscan.execution.lease import Lease
from foodscan.execution.worker import WorkerError
from foodscan.version import __version__

try:
    import cloudpickle
    from distributed import Client, KilledWorker
except ImportError as error:
    raise SetupError(
        f"Running on a cluster requires Dask ({error}).", "In foodscan's directory, run: pip install '.[cluster]'"
    ) from error

from foodscan.execution.dask_worker import RemoteJob

CONNECT_TIMEOUT_S = 10
# Enough to saturate any cluster, and to make an adaptive cluster scale up.
MAX_SUBMITTED_JOBS = 2000
POLL_INTERVAL_S = 2.0
_SCHEDULER_LOST_MESSAGE = "The Dask scheduler stopped or cancelled the jobs. Run the command again to resume."


class _Client(Client):
    def start(self, **options: Any) -> None:
        try:
            super().start(**options)
        except BaseException:
            self.close()  # A half-open client would block the interpreter's exit.
            raise


@contextmanager
def connect_to_scheduler(address: str) -> Iterator[Client]:
    """Connect to `address`: a scheduler's address, or the JSON file that `dask scheduler --scheduler-file` wrote."""
    with ExitStack() as stack:
        # Dask logs tracebacks for the errors that this module reports.
        logger = logging.getLogger("distributed.client")
        stack.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)
        yield stack.enter_context(_create_client(address))


def _create_client(address: str) -> Client:
    try:
        is_scheduler_file = address.lower().endswith(".json")
        scheduler_address = json.loads(Path(address).read_bytes())["address"] if is_scheduler_file else address
        if not scheduler_address.strip():
            raise ValueError("the address is empty")
        return _Client(scheduler_address.strip(), timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise UsageError(
            f"Cannot connect to a Dask scheduler at “{address}” ({error}). Set `cluster=` to the address that "
            "`dask scheduler` printed, such as tcp://10.0.0.1:8786, or to its scheduler file."
        ) from error


class DaskExecutor(Executor):
    """Runs one job at a time on every thread of every Dask worker. Workers may join and leave during a run.

    Args:
        client: A connection from `connect_to_scheduler`.
        max_concurrent_jobs: The number of jobs that may be submitted at once. None uses `MAX_SUBMITTED_JOBS`.
        lease: The workers' permission to write to `output_directory`.
        output_directory: The directory that the jobs write to.
        input_directories: The directories that the jobs read.
        print_message: Shows a status message to the user.
    """

    def __init__(
        self,
        client: Client,
        max_concurrent_jobs: int | None,
        lease: Lease,
        output_directory: Path,
        input_directories: Sequence[Path],
        print_message: Callable[[str], None],
    ) -> None:
        self._client = client
        self._max_concurrent_jobs = max_concurrent_jobs or MAX_SUBMITTED_JOBS
        self._lease = lease
        self._output_directory = output_directory
        self._input_directories = tuple(input_directories)
        self._print_message = print_message
        self._had_workers = True

    def execute[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float
    ) -> JobResults[Job, Result]:
        """`timeout_s` counts from when a worker starts the job, and excludes the time in the queue."""
        client_executor = self._client.get_executor(pure=False)
        entry_point = _create_entry_point(__version__)
        pending_jobs = deque(jobs)
        submitted_jobs: dict[Future[bytes | str], tuple[Job, str]] = {}
        while pending_jobs or submitted_jobs:
            while pending_jobs and len(submitted_jobs) < self._max_concurrent_jobs:
                self._check_connection()
                job, job_id = pending_jobs.popleft(), uuid4().hex
                pickled_call = cloudpickle.dumps((function, job))
                remote_job = RemoteJob(
                    job_id, pickled_call, timeout_s, self._lease, self._output_directory, self._input_directories
                )
                submitted_jobs[client_executor.submit(entry_point, pickle.dumps(remote_job))] = job, job_id
            completed_futures = wait(submitted_jobs, POLL_INTERVAL_S, FIRST_COMPLETED).done
            if not completed_futures:
                self._report_empty_cluster()
            for future in completed_futures:
                job, job_id = submitted_jobs.pop(future)
                result = _collect_result(future)
                if not isinstance(result, Exception):  # After a failure, a lost worker may still hold the lock.
                    self._lease.get_lock_path(job_id).unlink(missing_ok=True)
                yield job, result

    def _report_empty_cluster(self) -> None:
        self._check_connection()
        with suppress(OSError):  # The next connection check reports it.
            has_workers = bool(self._client.nthreads())
            if self._had_workers and not has_workers:
                self._print_message("The cluster has no workers. Waiting for one to join; press Ctrl-C to stop.")
            self._had_workers = has_workers

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise FoodscanError(_SCHEDULER_LOST_MESSAGE)


def _collect_result(future: Future[bytes | str]) -> Any:
    """Return the job's result or its exception. Raise if the cluster cannot run any job."""
    try:
        reply = future.result()
    except KilledWorker:
        return WorkerError(Diagnostic(ExecutionReason.CLUSTER_WORKERS_DIED))
    except CancelledError as error:
        raise FoodscanError(_SCHEDULER_LOST_MESSAGE) from error
    if isinstance(reply, str):
        raise SetupError(f"{reply}. Install foodscan {__version__} on that machine and restart the workers.")
    return pickle.loads(reply)


def _create_entry_point(client_version: str) -> Callable[[bytes], bytes | str]:
    """Return the function that Dask calls. It returns a pickled result, or a string that describes a bad installation.

    Dask serialises a nested function by value, so it runs even where foodscan is missing or has another version.
    """

    def run_foodscan_job(pickled_job: bytes) -> bytes | str:
        from distributed import get_worker

        try:
            from foodscan.version import __version__ as worker_version

            if worker_version != client_version:
                return f"Dask worker {get_worker().address} has foodscan {worker_version}"
            remote_job = pickle.loads(pickled_job)
        except ImportError as error:
            return f"Dask worker {get_worker().address} cannot import foodscan ({error})"
        return remote_job.run()

    return run_foodscan_job
