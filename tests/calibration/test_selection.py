"""Selection of the calibration that applies to a scan."""

import pytest

from foodscan.calibration.scale import Calibration
from foodscan.calibration.selection import CalibrationSet, ScaleCorrection, select_specified_calibration
from foodscan.diagnostics.calibration import CalibrationReason

IPAD = ScaleCorrection("ipad", 0.97, device="mesh")
OLD_IPAD = ScaleCorrection("ipad.old", 0.96, device="mesh")
D415 = ScaleCorrection("d415", 1.01, device="realsense", serial="1")
NO_SERIAL = ScaleCorrection("frames", 1.02, device="realsense")
FAILED = ScaleCorrection("failed", failure="The scan does not show a cube.")
INFORMATIONAL_REASONS = {
    CalibrationReason.NOT_APPLICABLE,
    CalibrationReason.SERIAL_UNVERIFIED,
    CalibrationReason.SCANNER_UNVERIFIED,
}


def assert_selection(selection, expected_factor, expected_reason):
    assert selection.correction.factor == expected_factor
    assert [diagnostic.code for diagnostic in selection.diagnostics] == ([expected_reason] if expected_reason else [])
    for diagnostic in selection.diagnostics:
        assert diagnostic.requires_review == (expected_reason not in INFORMATIONAL_REASONS)
        assert str(diagnostic), "The template must render with the diagnostic's values."


@pytest.mark.parametrize(
    ("corrections", "requested_id", "device", "serial", "expected_factor", "expected_reason"),
    [
        ([], None, "mesh", None, 1, None),
        ([IPAD, D415], None, "mesh", None, 0.97, None),
        ([IPAD, D415, NO_SERIAL], None, "realsense", "1", 1.01, None),
        ([IPAD], None, "realsense", None, 1, CalibrationReason.NOT_APPLICABLE),
        ([D415], None, "mesh", None, 1, CalibrationReason.NOT_APPLICABLE),
        ([D415], None, "realsense", "2", 1, CalibrationReason.NOT_APPLICABLE),
        ([NO_SERIAL], None, "realsense", "2", 1.02, CalibrationReason.SERIAL_UNVERIFIED),
        ([IPAD, OLD_IPAD], None, "mesh", None, 1, CalibrationReason.AMBIGUOUS),
        ([IPAD, OLD_IPAD], "iPad.old", "mesh", None, 0.96, None),
        ([IPAD, OLD_IPAD], "ipad.zip", "mesh", None, 0.97, None),
        ([IPAD], "None", "mesh", None, 1, None),
        ([IPAD], "ipda", "mesh", None, 1, CalibrationReason.NOT_FOUND),
        ([D415], "d415", "realsense", "2", 1, CalibrationReason.SERIAL_MISMATCH),
        ([FAILED], None, "realsense", "1", 1, CalibrationReason.FAILED),
    ],
)
def test_selection_from_set(corrections, requested_id, device, serial, expected_factor, expected_reason):
    selection = CalibrationSet(tuple(corrections)).select_for_scan(requested_id, device, serial)

    assert_selection(selection, expected_factor, expected_reason)


@pytest.mark.parametrize(
    ("device", "serial", "expected_factor", "expected_reason"),
    [
        ("realsense", "1", 0.98, None),
        ("realsense", None, 0.98, CalibrationReason.SCANNER_UNVERIFIED),
        ("realsense", "2", 1, CalibrationReason.SCANNER_MISMATCH),
        ("mesh", None, 1, CalibrationReason.SCANNER_MISMATCH),
    ],
)
def test_specified_calibration_applies_only_to_its_scanner(device, serial, expected_factor, expected_reason):
    calibration = Calibration(
        scale=0.98, scale_uncertainty=0, edge_mm=71.4, cube_edge_mm=70, device="realsense", serial="1"
    )

    assert_selection(select_specified_calibration(calibration, device, serial), expected_factor, expected_reason)
