"""Reason codes of scale calibration: measuring the cube, and selecting the calibration for a scan."""

from foodscan.diagnostics import ReasonCode, Severity

_SELECTION_FIX = "Enter the scan's calibration in the `calibration` column of scans.csv, or `none` for no correction."
_CUBE_FIX = "Scan the cube alone, from all four sides and from above."


class CalibrationReason(ReasonCode):
    """Why a scan's scale is uncorrected or unverified, or why a calibration could not be computed."""

    AMBIGUOUS = (
        "calibration_ambiguous",
        Severity.REVIEW,
        "The scan's scale is not corrected, because several calibrations could apply ({calibration_ids}). "
        + _SELECTION_FIX,
    )
    NOT_FOUND = (
        "calibration_not_found",
        Severity.REVIEW,
        "The scan's scale is not corrected, because calibration `{calibration_id}` does not exist. Add it to "
        "`calibration/`, or correct the `calibration` column of scans.csv.",
    )
    SERIAL_MISMATCH = (
        "calibration_serial_mismatch",
        Severity.REVIEW,
        "The scan's scale is not corrected: the scan is from camera {scan_serial}, but calibration `{calibration_id}` "
        "is from camera {calibration_serial}. " + _SELECTION_FIX,
    )
    FAILED = (
        "calibration_failed",
        Severity.REVIEW,
        "The scan's scale is not corrected, because calibration `{calibration_id}` failed. Replace it in "
        "`calibration/`, or remove it.",
    )
    NOT_APPLICABLE = (
        "calibration_not_applicable",
        Severity.INFO,
        "The scan's scale is not corrected, because no calibration is from the same scanner. " + _SELECTION_FIX,
    )
    SERIAL_UNVERIFIED = (
        "calibration_serial_unverified",
        Severity.INFO,
        "Calibration `{calibration_id}` was applied, but no serial number confirms that it is from the same camera as "
        "the scan. " + _SELECTION_FIX,
    )
    SCANNER_MISMATCH = (
        "calibration_scanner_mismatch",
        Severity.REVIEW,
        "The input's scale is not corrected: the input is from {scan_scanner}, but the calibration is from another "
        "scanner, {calibration_scanner}. Calibrate the scanner that captured the input.",
    )
    SCANNER_UNVERIFIED = (
        "calibration_scanner_unverified",
        Severity.INFO,
        "The calibration was applied, but no serial number confirms that it is from the same camera as the input. If "
        "the camera differs, calibrate that camera.",
    )

    CUBE_FACES_MISSING = (
        "calibration_cube_faces_missing",
        Severity.FAILURE,
        "{subject} does not show a cube: a top face and two pairs of flat, opposite side faces are required. "
        + _CUBE_FIX,
    )
    CUBE_WIDTHS_DIFFER = (
        "calibration_cube_widths_differ",
        Severity.FAILURE,
        "{subject} does not show a cube: the object's widths are {widths_mm} mm, which differ by more than "
        "{limit_percent:g} %. " + _CUBE_FIX,
    )
    CUBE_HEIGHT_DIFFERS = (
        "calibration_cube_height_differs",
        Severity.FAILURE,
        "{subject} does not show a cube: the object is {width_mm:.0f} mm wide but {height_mm:.0f} mm high. "
        + _CUBE_FIX,
    )
    SCAN_FLAGGED = (
        "calibration_scan_flagged",
        Severity.FAILURE,
        "`{file_name}` is not accurate enough for calibration. {reasons}",
    )
    CORRECTION_TOO_LARGE = (
        "calibration_correction_too_large",
        Severity.FAILURE,
        "The cube in `{file_name}` measures {edge_mm:.1f} mm, but its specified edge length is {cube_edge_mm:g} mm. "
        "The correction of {correction_percent:+.0f} % exceeds the limit of {limit_percent:g} %. Measure the cube and "
        "specify its edge length with `cube_edge_mm=`; a standard Rubik's cube is {standard_edge_mm:g} mm.",
    )
