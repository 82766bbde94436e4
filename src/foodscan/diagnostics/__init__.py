"""Diagnostics as data: a reason code and its values, rendered by the code's message template.

Each module of this package defines the codes of one subsystem. docs/reason-codes.md lists them all.
"""

from dataclasses import dataclass
from enum import StrEnum, auto
from typing import Self

DiagnosticValue = str | int | float


class Severity(StrEnum):
    """The effect of a diagnostic on an item's status."""

    INFO = auto()
    """The status is unchanged."""
    REVIEW = auto()
    FAILURE = auto()


class ReasonCode(StrEnum):
    """Base class of the reason codes. A member is declared as `NAME = "stored_code", severity, template`."""

    severity: Severity
    template: str
    """A `str.format` template that names the subject, the measured value, the limit and the fix."""

    def __new__(cls, code: str, severity: Severity, template: str) -> Self:
        member = str.__new__(cls, code)
        member._value_, member.severity, member.template = code, severity, template
        return member


@dataclass(init=False)
class Diagnostic:
    """One finding about a scan, an item or an estimate."""

    code: ReasonCode
    values: dict[str, DiagnosticValue]
    """The fields of the code's template."""

    def __init__(self, code: ReasonCode, /, **values: DiagnosticValue) -> None:
        self.code, self.values = code, values

    @property
    def requires_review(self) -> bool:
        """Whether the result must not have status `ok`."""
        return self.code.severity is not Severity.INFO

    def __str__(self) -> str:
        return self.code.template.format_map(self.values)
