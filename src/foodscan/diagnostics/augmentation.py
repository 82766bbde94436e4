"""Reason codes of the items that `augment` generates."""

from foodscan.diagnostics import ReasonCode, Severity


class AugmentationReason(ReasonCode):
    """Findings about a shape interpolated between two foods."""

    IMPLAUSIBLE_INTERPOLATED_VOLUME = (
        "implausible_interpolated_volume",
        Severity.REVIEW,
        "The generated shape has a volume of {volume_cm3:.1f} cm³, but its parents imply {expected_cm3:.1f} cm³ "
        "(limit: a factor of {max_ratio:g}). Its point cloud probably has gaps. Run `augment` again with a longer "
        "training time and a new output directory.",
    )
