"""Reason codes of jobs that failed because of the process or cluster that ran them."""

from foodscan.diagnostics import ReasonCode, Severity


class ExecutionReason(ReasonCode):
    """Why a worker returned no result."""

    JOB_TIMEOUT = (
        "job_timeout",
        Severity.FAILURE,
        "The job exceeded its timeout of {timeout_s:.0f} s and was terminated. Run the command again to retry.",
    )
    WORKER_CRASHED = (
        "worker_crashed",
        Severity.FAILURE,
        "The worker process crashed or was killed, possibly for lack of memory. "
        "Run the command again with fewer workers.",
    )
    CLUSTER_WORKERS_DIED = (
        "cluster_workers_died",
        Severity.FAILURE,
        "Several Dask workers died while running the job. Run the command again to retry.",
    )
    JOB_LOCK_TIMEOUT = (
        "job_lock_timeout",
        Severity.FAILURE,
        "Timed out after {timeout_s:.0f} s waiting for the job's lock file: a Dask worker that has left the cluster "
        "is still running the job. Stop that worker and run the command again.",
    )
