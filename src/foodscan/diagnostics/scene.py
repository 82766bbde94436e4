"""Reason codes for what a scan contains besides one plate and its food."""

from foodscan.diagnostics import ReasonCode, Severity

_SIZE = "{length_mm:.0f} × {width_mm:.0f} mm"


class SceneReason(ReasonCode):
    """Findings about supports, further plates and other objects."""

    SUPPORT_REMOVED = (
        "support_removed",
        Severity.INFO,
        f"A mat, board or tray of {_SIZE} lies under the meal, and was treated as the table.",
    )
    BASE_EXCLUDED = (
        "base_excluded",
        Severity.REVIEW,
        f"The food lies on a flat base of {_SIZE}, whose {{volume_cm3:.0f}} cm³ were not counted. It may be a board "
        "or a mat, or food such as a pizza base. Set `flat_base` in scans.csv to `support` or `food`.",
    )
    BASE_COUNTED = (
        "base_counted",
        Severity.REVIEW,
        f"A flat base of {_SIZE} was counted as food, but may be a plate, a tray or a board. Move a scan with a plate "
        "to dishes/. Otherwise, set `flat_base` in scans.csv to `support` or `food`.",
    )
    SEVERAL_PLATES = (
        "several_plates",
        Severity.INFO,
        "The scan contains {plate_count} plates. The volume is the total of the food on them.",
    )
    UNSCANNED_PLATE = (
        "unscanned_plate",
        Severity.REVIEW,
        f"One of the scan's plates, of {_SIZE}, matches none in plates/. Add a scan of it when empty, or accept the "
        "item if it holds no food.",
    )
    OBJECT_IGNORED = (
        "object_ignored",
        Severity.INFO,
        f"An object of {_SIZE} beside the meal appears to be {{description}}, and was not counted.",
    )
    UNCLASSIFIED_OBJECT = (
        "object_beside_meal",
        Severity.REVIEW,
        f"An object of {_SIZE} lies beside the meal and may be food, but was not counted. Such objects total about "
        "{volume_cm3:.0f} cm³ (limit {limit_cm3:.1f} cm³). Rescan with all the food on scanned plates, or accept the "
        "item if the object is not part of the meal.",
    )
