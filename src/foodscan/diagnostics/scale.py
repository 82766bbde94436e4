"""Reason codes for a scan's metric scale."""

from foodscan.diagnostics import ReasonCode, Severity

SET_SCALE_HINT = "Set `units` in scans.csv, or `width_mm` if the scan has no metric scale."


class ScaleReason(ReasonCode):
    """How a scan was scaled, or why its scale is in doubt."""

    AMBIGUOUS_UNITS = (
        "ambiguous_units",
        Severity.REVIEW,
        "The scan was read in millimetres and is {size_mm:.0f} mm wide, but {size_mm:.0f} cm is as plausible. "
        + SET_SCALE_HINT,
    )
    CENTIMETRES_ASSUMED = (
        "centimetres_assumed",
        Severity.REVIEW,
        "The scan is too small in millimetres, so it was read in centimetres and is {size_mm:.0f} mm wide. "
        + SET_SCALE_HINT,
    )
    IMPLAUSIBLE_SIZE = (
        "implausible_size",
        Severity.REVIEW,
        "The scan is {size_m:.2f} m wide, with {volume_cm3:.0f} cm³ of food (limit {limit_cm3:.0f} cm³). "
        + SET_SCALE_HINT,
    )
    IMPLAUSIBLE_WIDTH = (
        "implausible_width",
        Severity.REVIEW,
        "The scan is {size_m:.2f} m wide without its table (limit {limit_m:.2f} m). " + SET_SCALE_HINT,
    )
    SCALED_TO_PLATE = (
        "scaled_to_plate",
        Severity.INFO,
        "The scan has no metric scale, so it was scaled to plate `{plate_id}`, which is {width_mm:.1f} mm wide.",
    )
    PLATE_SCALE_AMBIGUOUS = (
        "plate_scale_ambiguous",
        Severity.REVIEW,
        "The dish was scaled from {original_width_mm:.1f} mm to match plate `{plate_id}`, which is {width_mm:.1f} mm "
        "wide. If the scan has no metric scale, confirm this with `width_mm` in scans.csv. Otherwise it shows another "
        "plate: correct the `plate` column.",
    )
    WIDTH_UNSTABLE = (
        "width_unstable",
        Severity.FAILURE,
        "The scan cannot be scaled to {width_mm:.0f} mm, because the object that is detected as the meal changes with "
        "the scale. Crop the scan to the meal and a margin of table.",
    )
