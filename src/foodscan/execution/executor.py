"""The executor protocol, its local implementations, and `run_jobs`."""

from collections import deque
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from typing import Any, Protocol, Self

import loky
from rich.console import Console

from foodscan.console import track_progress
from foodscan.errors import UsageError
from foodscan.execution.worker import Worker

# Far longer than any valid job on a slow machine: the timeout only ends a hang.
DEFAULT_TIMEOUT_S = 1800.0

type JobResults[Job, Result] = Generator[tuple[Job, Result | Exception]]


class Executor(Protocol):
    """Runs jobs so that an exception fails only the job that raised it."""

    def get_thread_count(self, job_count: int) -> int:
        """Return the number of threads that one of `job_count` concurrent jobs may use."""
        return 1

    def execute[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float
    ) -> JobResults[Job, Result]:
        """Yield every job with `function(job)`, or with the exception that it raised."""


def run_jobs[Job, Result](
    executor: Executor,
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    *,
    title: str = "",
    console: Console | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    transient: bool = False,
) -> JobResults[Job, Result]:
    """Yield every job with `function(job)`, or with the exception that it raised, as the jobs complete.

    A caller that may leave the loop early wraps this generator in `contextlib.closing`, to stop the progress bar.

    Args:
        executor: Where the jobs run.
        function: Called once for each job. Both must be picklable, unless `executor` runs in this process.
        jobs: Started in this order.
        title: The label of the progress bar.
        console: Where to show the progress bar. None shows no bar.
        timeout_s: The time limit for one job, from its start. Only worker processes can enforce it.
        transient: Whether to erase the progress bar when it finishes.
    """
    if not jobs:
        return
    with closing(executor.execute(function, jobs, timeout_s)) as results:
        if console is None:
            yield from results
        else:
            yield from track_progress(results, title, len(jobs), console, transient=transient)


def check_worker_count(workers: int | None) -> None:
    """Raise `UsageError` if `workers` is less than 1."""
    if workers is not None and workers < 1:
        raise UsageError(f"`workers=` must be at least 1, but is {workers}.")


class SerialExecutor(Executor):
    """Runs jobs in order in the calling thread, without a timeout."""

    def execute[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float
    ) -> JobResults[Job, Result]:
        for job in jobs:
            yield job, _call_and_catch(function, job)


class ThreadExecutor(Executor):
    """Runs I/O-bound jobs in threads of this process, without a timeout. Results are yielded in job order."""

    def __init__(self, thread_count: int | None = None) -> None:
        self.thread_count = thread_count or loky.cpu_count()

    def execute[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float
    ) -> JobResults[Job, Result]:
        thread_pool = ThreadPoolExecutor(self.thread_count)
        try:
            yield from zip(jobs, thread_pool.map(partial(_call_and_catch, function), jobs), strict=True)
        finally:
            thread_pool.shutdown(cancel_futures=True)


class ProcessExecutor(Executor):
    """Runs jobs in local worker processes, so that a crash or a hang fails only one job.

    Workers start on demand and are reused until the context exits.
    """

    def __init__(self, worker_count: int | None = None) -> None:
        self.worker_count = worker_count or loky.cpu_count()
        self._idle_workers: list[Worker] = []
        self._jobs_by_worker: dict[Worker, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for worker in self._jobs_by_worker:
            worker.stop()
        # A worker is slow to unload its libraries, so they are stopped in parallel.
        with ThreadPoolExecutor(self.worker_count) as thread_pool:
            list(thread_pool.map(lambda worker: worker.stop(graceful=True), self._idle_workers))

    def get_thread_count(self, job_count: int) -> int:
        """One worker represents one core, so a job gets extra threads only when other workers are idle."""
        return max(1, min(self.worker_count, loky.cpu_count()) // max(1, job_count))

    def execute[Job, Result](
        self, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float
    ) -> JobResults[Job, Result]:
        pending_jobs = deque(jobs)
        while pending_jobs or self._jobs_by_worker:
            while pending_jobs and len(self._jobs_by_worker) < self.worker_count:
                worker = self._idle_workers.pop() if self._idle_workers else Worker()
                self._jobs_by_worker[worker] = job = pending_jobs.popleft()
                worker.submit(function, job, timeout_s)
            busy_workers = list(self._jobs_by_worker)
            wait_timeout_s = min(worker.remaining_s for worker in busy_workers)
            wait([worker.future for worker in busy_workers], wait_timeout_s, FIRST_COMPLETED)
            for worker in [worker for worker in busy_workers if not worker.remaining_s]:
                result = worker.collect_result()
                self._idle_workers.append(worker)
                yield self._jobs_by_worker.pop(worker), result


def _call_and_catch[Job, Result](function: Callable[[Job], Result], job: Job) -> Result | Exception:
    try:
        return function(job)
    except Exception as error:
        return error
