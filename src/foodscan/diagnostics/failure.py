"""Reason codes of the errors that make an item or an estimate `failed`."""

from foodscan.diagnostics import ReasonCode, Severity


class FailureReason(ReasonCode):
    """The category of an error. `message` is the error's own text, which names the cause and the fix."""

    INVALID_ARGUMENT = "invalid_argument", Severity.FAILURE, "{message}"
    MISSING_DEPENDENCY = "missing_dependency", Severity.FAILURE, "{message}"
    UNREADABLE_SCAN = "unreadable_scan", Severity.FAILURE, "{message}"
    UNUSABLE_GEOMETRY = "unusable_geometry", Severity.FAILURE, "{message}"
    CORRUPT_DATASET = "corrupt_dataset", Severity.FAILURE, "{message}"
    JOB_FAILED = "job_failed", Severity.FAILURE, "{message}"
    IO_ERROR = "io_error", Severity.FAILURE, "{message}. Check that the file exists and is readable."
    INTERNAL_ERROR = (
        "internal_error",
        Severity.FAILURE,
        "Internal error ({error_type}: {message}). Report it as a bug and attach the scan.",
    )
