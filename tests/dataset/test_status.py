"""Derivation of a record's status, note and reason codes."""

import pytest

from foodscan.dataset.records import Measurement, Origin, Record, StageRecord
from foodscan.dataset.status import derive_status
from foodscan.diagnostics import Diagnostic, ReasonCode, Severity
from foodscan.diagnostics.item import ItemReason


class ExampleReason(ReasonCode):
    POOR_FIT = "poor_fit", Severity.REVIEW, "The fit error is {rms_mm} mm."
    NO_TEXTURE = "no_texture", Severity.INFO, "The scan has no texture."
    UNREADABLE = "unreadable", Severity.FAILURE, "The scan is unreadable."


WARNING = Diagnostic(ExampleReason.POOR_FIT, rms_mm=3)
REMARK = Diagnostic(ExampleReason.NO_TEXTURE)
FAILURE = Diagnostic(ExampleReason.UNREADABLE)
MEASURED_FIELDS = {"food_volume_cm3": 100.0, "stages": {"measure": StageRecord(fingerprint="")}}


def make_record(*diagnostics, **fields):
    fields = {"id": "lunch", "kind": "dish", "origin": Origin(kind="scan")} | MEASURED_FIELDS | fields
    return Record(**fields).add_diagnostics(diagnostics)


@pytest.mark.parametrize(
    ("record", "expected_status", "expected_codes"),
    [
        (make_record(), "ok", []),
        (make_record(REMARK), "ok", ["no_texture"]),
        (make_record(REMARK, WARNING), "review", ["poor_fit", "no_texture"]),
        (make_record(REMARK, stages={}), "review", ["not_measured", "no_texture"]),
        (make_record(stages={}, decision="accepted"), "review", ["not_measured"]),
        (make_record(WARNING, decision="accepted").replace_failure(FAILURE), "failed", ["unreadable"]),
        (make_record().replace_failure(FAILURE).replace_failure(None), "ok", []),
        (make_record(WARNING, decision="accepted"), "accepted", ["poor_fit"]),
        (make_record(WARNING, decision="accepted", accepted_volume_cm3=101.9), "accepted", ["poor_fit"]),
        (
            make_record(WARNING, decision="accepted", accepted_volume_cm3=102.1),
            "review",
            ["acceptance_lapsed", "poor_fit"],
        ),
        (make_record(decision="accepted", accepted_volume_cm3=90), "ok", ["acceptance_lapsed"]),
        (
            make_record(WARNING, decision="accepted", food_volume_cm3=None),
            "review",
            ["accepted_without_volume", "poor_fit"],
        ),
        (make_record(kind="plate", decision="accepted", food_volume_cm3=None), "ok", []),
        (make_record(decision="excluded").replace_failure(FAILURE), "excluded", ["excluded_by_user", "unreadable"]),
        (make_record(WARNING, decision="excluded", scan_gone=True), "excluded", ["scan_missing"]),
    ],
)
def test_status_and_codes_are_derived_idempotently(record, expected_status, expected_codes):
    derived = derive_status(record)
    assert (derived.status, derived.reason_codes) == (expected_status, expected_codes)
    assert bool(derived.note) == bool(expected_codes)
    assert derive_status(Record.model_validate_json(derived.model_dump_json())) == derived


def test_note_and_codes_have_the_same_order_across_several_additions():
    record = derive_status(make_record(REMARK).add_diagnostics([WARNING]))
    assert record.note == "The fit error is 3 mm. The scan has no texture."
    assert record.reason_codes == ["poor_fit", "no_texture"]


def test_accepted_volume_is_stored_until_the_decision_is_cleared():
    accepted = derive_status(make_record(WARNING, decision="accepted"))
    lapsed = derive_status(accepted.model_copy(update={"food_volume_cm3": 120.0}))
    cleared = derive_status(lapsed.model_copy(update={"decision": None}))
    assert [record.accepted_volume_cm3 for record in (accepted, lapsed, cleared)] == [100, 100, None]
    assert "accepted at 100.0 cm³ and is now 120.0 cm³" in lapsed.note


def test_acceptance_lapses_when_the_scan_is_replaced():
    accepted = derive_status(make_record(WARNING, decision="accepted", origin=Origin(kind="scan", sha256="first")))
    replaced = derive_status(accepted.model_copy(update={"origin": Origin(kind="scan", sha256="second")}))
    assert (accepted.status, replaced.status) == ("accepted", "review")
    assert replaced.reason_codes == ["accepted_scan_replaced", "poor_fit"]

    cleared = derive_status(replaced.model_copy(update={"decision": None}))
    assert derive_status(cleared.model_copy(update={"decision": "accepted"})).status == "accepted"


def test_new_measurement_replaces_previous_diagnostics():
    record = derive_status(make_record(WARNING)).replace_measurement(Measurement(food_volume_cm3=90))
    derived = derive_status(record)
    assert (derived.status, derived.note, derived.reason_codes) == ("ok", "", [])


@pytest.mark.parametrize(
    "stored_fields",
    [
        {"status": "ok", "note": "Remark.", "remarks": ["Remark."]},
        {"status": "review", "note": "Warning. Remark.", "doubts": ["Warning."], "remarks": ["Remark."]},
        {"status": "accepted", "note": "Warning.", "doubts": ["Warning."], "decision": "accepted"},
        {"status": "failed", "note": "Error.", "failure": "Error."},
    ],
)
def test_stored_record_without_codes_keeps_its_status_and_note(stored_fields):
    derived = derive_status(make_record(**stored_fields))
    assert (derived.status, derived.note, derived.reason_codes) == (stored_fields["status"], stored_fields["note"], [])


def test_excluding_a_stored_record_without_codes_keeps_its_messages():
    derived = derive_status(make_record(doubts=["Warning."], decision="excluded"))
    assert (derived.status, derived.reason_codes) == ("excluded", ["excluded_by_user"])
    assert derived.note.endswith(" Warning.")


def test_legacy_note_is_kept_only_while_its_reason_applies():
    legacy_note = "It is excluded in scans.csv. Warning."
    derived = derive_status(make_record(status="excluded", note=legacy_note, doubts=["Warning."], decision="excluded"))
    assert (derived.note, derived.reason_codes) == (legacy_note, ["excluded_by_user"])
    assert derive_status(derived) == derived

    without_scan = derive_status(derived.model_copy(update={"scan_gone": True}))
    assert (without_scan.status, without_scan.note) == ("excluded", str(Diagnostic(ItemReason.SCAN_MISSING)))
