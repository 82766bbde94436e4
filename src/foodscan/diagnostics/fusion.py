"""Reason codes of RGB-D tracking and fusion."""

from foodscan.diagnostics import ReasonCode, Severity

_RECORD_FULL_REVOLUTION = "Record a full revolution of the turntable, or of the camera around the meal."
_ADD_TEXTURE = "If the table or turntable has no pattern, put a patterned mat on it so that rotation can be tracked."


class FusionReason(ReasonCode):
    """Findings about a fused recording."""

    TRACKING_LOST = (
        "tracking_lost",
        Severity.REVIEW,
        "Tracking was lost in {lost_frame_count} of {frame_count} frames, and the rest of the recording covers "
        "{coverage_deg}° of the 360° around the meal. Record again more slowly, with the entire plate in the image "
        "and no hands.",
    )
    SINGLE_FRAME = (
        "single_frame",
        Severity.REVIEW,
        "The scan is a single frame, so it covers 0° of the 360° around the meal (minimum {min_turn_deg:g}°) and the "
        f"far side is extrapolated. {_RECORD_FULL_REVOLUTION}",
    )
    INCOMPLETE_COVERAGE = (
        "incomplete_coverage",
        Severity.REVIEW,
        "The recording covers {coverage_deg}° of the 360° around the meal (minimum {min_turn_deg:g}°), so one side "
        f"is extrapolated. {_RECORD_FULL_REVOLUTION} {_ADD_TEXTURE}",
    )
    UNOBSERVABLE_ROTATION = (
        "unobservable_rotation",
        Severity.REVIEW,
        "The recording shows too little shape or pattern to measure its rotation around the meal, so one side may be "
        f"extrapolated. {_ADD_TEXTURE}",
    )
    UNSTABLE_ROTATION_AXIS = (
        "unstable_rotation_axis",
        Severity.REVIEW,
        "The meal did not rotate about a fixed axis: the meal, the turntable or the camera was moved. Record again "
        "without touching them.",
    )
    AMBIGUOUS_TURNTABLE = (
        "ambiguous_turntable",
        Severity.REVIEW,
        "A flat, off-centre surface was classified as the turntable and removed from the scan. Check that it was not "
        "food, and keep any mat or board within the turntable's edge.",
    )
    INCONSISTENT_FRAMES = (
        "inconsistent_frames",
        Severity.REVIEW,
        "The frames disagree about {fraction:.1%} of the meal's surface (limit {max_fraction:.0%}). Either the meal "
        f"moved or tracking drifted: record again without touching the meal. {_ADD_TEXTURE}",
    )
    NO_CONSISTENT_SURFACE = (
        "no_consistent_surface",
        Severity.FAILURE,
        "The frames of the recording have no surface in common: the meal moved, or tracking failed. Record the meal "
        f"again. {_ADD_TEXTURE}",
    )
