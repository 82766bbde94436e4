"""Errors that users can act on. Each message names its subject, the actual and expected values, and the fix."""

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.failure import FailureReason


class FoodscanError(Exception):
    """Base class of the errors that are reported without a traceback.

    The argument is a message, or a `Diagnostic` where callers need a code more specific than `default_code`.
    """

    default_code = FailureReason.JOB_FAILED


class UsageError(FoodscanError):
    """An argument is invalid, so nothing was done (exit status 2)."""

    default_code = FailureReason.INVALID_ARGUMENT


class SetupError(FoodscanError):
    """A required library, program or device is missing. The arguments are the problem and, optionally, the fix."""

    default_code = FailureReason.MISSING_DEPENDENCY

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class ScanError(FoodscanError):
    """One scan cannot be read."""

    default_code = FailureReason.UNREADABLE_SCAN


class GeometryError(FoodscanError):
    """A scan was read, but its surface cannot be measured."""

    default_code = FailureReason.UNUSABLE_GEOMETRY


class DatasetError(FoodscanError):
    """A file of a dataset is missing or corrupt."""

    default_code = FailureReason.CORRUPT_DATASET


def diagnose_error(error: Exception) -> Diagnostic:
    """Return the diagnostic that reports `error` to the user."""
    if isinstance(error, FoodscanError):
        cause = next(iter(error.args), None)
        return cause if isinstance(cause, Diagnostic) else Diagnostic(error.default_code, message=str(error))
    if isinstance(error, OSError):
        return Diagnostic(FailureReason.IO_ERROR, message=str(error))
    return Diagnostic(FailureReason.INTERNAL_ERROR, error_type=type(error).__name__, message=str(error))


def prefix_file_name(file_name: str, message: str) -> str:
    """Return `message` prefixed with `file_name`, unless it already contains that name."""
    return message if file_name in message else f"{file_name}: {message}"
