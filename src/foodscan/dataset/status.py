"""Derives a record's status, note and reason codes from its diagnostics and the user's decision."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from foodscan.dataset.layout import StageName
from foodscan.dataset.records import Record, Status
from foodscan.diagnostics import Diagnostic, ReasonCode
from foodscan.diagnostics.item import ItemReason

# An acceptance lapses when the volume changes by more than this fraction.
ACCEPTED_VOLUME_TOLERANCE = 0.02


# The wording stored in datasets from before the reason codes existed. It is recognised, but never written anew.
_LEGACY_TEMPLATES: dict[ReasonCode, str] = {
    ItemReason.NOT_MEASURED: "It is not measured yet. Run `foodscan process` to the end.",
    ItemReason.ACCEPTANCE_LAPSED: (
        "It was accepted at {accepted_volume_cm3:.1f} cm³, and that has changed. "
        "To accept it again, clear its decision, run once, and set it again."
    ),
    ItemReason.ACCEPTED_WITHOUT_VOLUME: "It cannot be accepted, since it has no volume.",
    ItemReason.SCAN_MISSING: "Its scan is no longer in the scans folder. Put it back to include it.",
    ItemReason.EXCLUDED_BY_USER: "It is excluded in scans.csv.",
}


@dataclass(frozen=True)
class _Reasons:
    """The content of a note. Records from before the reason codes existed have stored messages without codes."""

    stored_messages: Sequence[str] = ()
    stored_codes: Sequence[str] = ()
    derived_diagnostics: Sequence[Diagnostic] = ()
    """These precede the stored messages."""

    @property
    def codes(self) -> list[str]:
        return [*(diagnostic.code.value for diagnostic in self.derived_diagnostics), *self.stored_codes]

    def prepend(self, diagnostic: Diagnostic) -> _Reasons:
        return replace(self, derived_diagnostics=[diagnostic, *self.derived_diagnostics])

    def format_note(self, previous_note: str) -> str:
        """Return the note, or `previous_note` if it states the same reasons in the legacy wording."""
        legacy_messages = [
            _LEGACY_TEMPLATES.get(diagnostic.code, diagnostic.code.template).format_map(diagnostic.values)
            for diagnostic in self.derived_diagnostics
        ]
        if previous_note == " ".join([*legacy_messages, *self.stored_messages]):
            return previous_note
        return " ".join([*map(str, self.derived_diagnostics), *self.stored_messages])


def pin_acceptance(record: Record) -> Record:
    """Tie an acceptance to the stored volume and scan, which the user has reviewed, before either changes."""
    if record.decision != "accepted" or record.food_volume_cm3 is None:
        return record
    accepted_values = {
        "accepted_volume_cm3": record.accepted_volume_cm3 or record.food_volume_cm3,
        "accepted_sha256": record.accepted_sha256 or record.origin.sha256,
    }
    return record.model_copy(update=accepted_values)


def derive_status(record: Record) -> Record:
    """Return a copy of `record` with `status`, `note`, `reason_codes` and the accepted values up to date.

    In order of precedence: a missing scan or an exclusion gives `excluded`, a failure `failed`, an incomplete
    measurement `review`, and a valid acceptance `accepted`. Otherwise the diagnostics decide between `review` and `ok`.
    """
    status: Status = "review" if record.doubts else "ok"
    reasons = _Reasons([*record.doubts, *record.remarks], record.diagnostic_codes)
    volume_cm3 = record.food_volume_cm3
    accepted_volume_cm3 = record.accepted_volume_cm3 if record.decision == "accepted" else None
    accepted_sha256 = record.accepted_sha256 if record.decision == "accepted" else None

    if record.failure is not None:
        status = "failed"
        reasons = _Reasons([record.failure], [record.failure_code] if record.failure_code else [])
    elif StageName.MEASURE not in record.stages:
        status = "review"
        reasons = reasons.prepend(Diagnostic(ItemReason.NOT_MEASURED))
    elif record.decision == "accepted" and volume_cm3 is not None:
        accepted_volume_cm3 = accepted_volume_cm3 or volume_cm3
        accepted_sha256 = accepted_sha256 or record.origin.sha256
        if abs(volume_cm3 - accepted_volume_cm3) > ACCEPTED_VOLUME_TOLERANCE * accepted_volume_cm3:
            reasons = reasons.prepend(
                Diagnostic(
                    ItemReason.ACCEPTANCE_LAPSED,
                    accepted_volume_cm3=accepted_volume_cm3,
                    volume_cm3=volume_cm3,
                    tolerance=ACCEPTED_VOLUME_TOLERANCE,
                )
            )
        elif accepted_sha256 != record.origin.sha256:
            reasons = reasons.prepend(Diagnostic(ItemReason.ACCEPTED_SCAN_REPLACED))
        else:
            status = "accepted"
    elif record.decision == "accepted" and record.kind != "plate":
        reasons = reasons.prepend(Diagnostic(ItemReason.ACCEPTED_WITHOUT_VOLUME))

    if record.scan_gone:
        status = "excluded"
        reasons = _Reasons().prepend(Diagnostic(ItemReason.SCAN_MISSING))
    elif record.decision == "excluded":
        status = "excluded"
        reasons = reasons.prepend(Diagnostic(ItemReason.EXCLUDED_BY_USER))

    return record.model_copy(
        update={
            "status": status,
            "note": reasons.format_note(record.note),
            "reason_codes": reasons.codes,
            "accepted_volume_cm3": accepted_volume_cm3,
            "accepted_sha256": accepted_sha256,
        }
    )
