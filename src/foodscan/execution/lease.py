"""Write leases on shared storage, needed because Dask workers outlive a client that is killed.

A worker holds a lock file during each job, and works only while the run's lease file exists. The next run on the
output directory deletes that file and then waits for the locks, so no earlier job can still write or start to.
"""

from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from foodscan.errors import UsageError

# A responsive worker releases its lock within a second.
LOCK_TIMEOUT_S = 30.0
_LEASE_SUFFIX = ".run"
_LOCK_SUFFIX = ".lock"


@dataclass(frozen=True)
class Lease:
    """Permission to write, valid while the file at `path` exists."""

    path: Path

    def is_valid(self) -> bool:
        """Return whether the lease file exists and is readable from this machine."""
        try:
            self.path.read_bytes()  # NFS may answer `exists` from its cache, but revalidates on open.
        except OSError:
            return False
        return True

    def get_lock_path(self, job_id: str) -> Path:
        """Return the file that a worker locks while it runs the job."""
        return self.path.with_name(f"{job_id}{_LOCK_SUFFIX}")


def grant_lease(lease_directory: Path) -> Lease:
    """Create and return a new lease in `lease_directory`."""
    lease_directory.mkdir(exist_ok=True)
    lease = Lease(lease_directory / f"{uuid4().hex}{_LEASE_SUFFIX}")
    lease.path.touch()
    return lease


def revoke_leases(lease_directory: Path) -> None:
    """Revoke every lease in `lease_directory`, and wait until the workers have released their locks."""
    for lease_path in lease_directory.glob(f"*{_LEASE_SUFFIX}"):
        lease_path.unlink()
    for lock_path in lease_directory.glob(f"*{_LOCK_SUFFIX}"):
        try:
            with FileLock(lock_path, timeout=LOCK_TIMEOUT_S):
                pass
        except Timeout as error:
            raise UsageError(
                f"Timed out after {LOCK_TIMEOUT_S:.0f} s waiting for the lock file {lock_path}. A Dask worker still "
                "holds it and may write to the dataset. Stop the workers and run the command again."
            ) from error
        lock_path.unlink(missing_ok=True)
