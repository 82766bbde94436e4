"""Reason codes of the measurement stages."""

from foodscan.diagnostics import ReasonCode, Severity

_SCAN_PLATE = "Add a scan of the empty plate to plates/, or move the scan to foods/ if it has no plate."
_REJECTED = "The closest plate, `{plate_id}`, was rejected: "
_UNCERTAIN = (
    "The volume's uncertainty is {uncertainty_cm3:.1f} cm³, or {fraction:.1%} (limit {limit:.0%}), mainly because "
)


class MeasurementReason(ReasonCode):
    """Findings about a scan's size, orientation, plate and food."""

    UP_ASSUMED = (
        "up_assumed",
        Severity.INFO,
        "The mesh is watertight, so its up axis was assumed from its file format or its widest side. "
        "Set `up` in scans.csv to override.",
    )
    SCAN_TOO_SMALL = (
        "scan_too_small",
        Severity.FAILURE,
        "The scan is {size_mm:.0f} mm wide (minimum {limit_mm:.0f} mm). Check `units` and `width_mm` in scans.csv.",
    )
    NO_MATCHING_PLATE = "no_matching_plate", Severity.REVIEW, f"No plate in plates/ matches the dish. {_SCAN_PLATE}"
    REQUESTED_PLATE_MISMATCH = (
        "requested_plate_mismatch",
        Severity.REVIEW,
        "Plate `{plate_id}` is missing from plates/ or does not match the dish. Correct the `plate` column of "
        "scans.csv, or rescan the plate.",
    )
    PLATE_INFERRED = (
        "plate_inferred",
        Severity.REVIEW,
        "The volume is measured against a plate that was inferred from its visible part. To use it, check in the "
        "report that all the food and none of the plate is marked as food, and accept the item.",
    )
    PLATE_DEPTH_ASSUMED = (
        "plate_depth_assumed",
        Severity.REVIEW,
        "Food covers the plate's floor, so the volume assumes that the plate is {depth_mm:.0f} mm deep inside. Accept "
        "the item only if the empty plate has that depth.",
    )
    PLATE_NOT_INFERRED = (
        "plate_not_inferred",
        Severity.REVIEW,
        "The food could not be separated from the plate by shape or colour, so it has no volume. If the scan is not "
        "upright in the report, set `up` in scans.csv.",
    )
    WRAPPER_EXCLUDED = (
        "wrapper_excluded",
        Severity.REVIEW,
        "The food appears to lie on a wrapper, a napkin or a plate, which was not counted. Check the food in the "
        "report, and accept the item. If that base is food too, set `flat_base` in scans.csv to `food`.",
    )
    PLATE_NEEDS_REVIEW = (
        "plate_needs_review",
        Severity.REVIEW,
        "The scan of plate `{plate_id}` needs review. {plate_note}",
    )
    FOOD_ON_PLATE = (
        "food_on_plate",
        Severity.REVIEW,
        "The scan is in foods/ but contains plate `{plate_id}`, which was counted as food. Move the scan to dishes/.",
    )
    NO_FOOD = (
        "no_food",
        Severity.REVIEW,
        "No food was detected above plate `{plate_id}`. If the scan is of an empty plate, move it to plates/.",
    )
    TABLEWARE_IN_FOOD = (
        "tableware_in_food",
        Severity.REVIEW,
        "An object shaped like {tableware} was counted as food. Rescan the meal without it, or accept the item if the "
        "object is food.",
    )
    SHEET_IN_FOOD = (
        "sheet_in_food",
        Severity.REVIEW,
        "A sheet {thickness_mm:.1f} mm thick, which may be a napkin or a liner, was counted as {volume_cm3:.1f} cm³ of "
        "food (limit {limit_cm3:.1f} cm³). Rescan the meal without it, or accept the item if the sheet is food.",
    )
    PLATE_COVERED = (
        "plate_covered",
        Severity.REVIEW,
        "The surface that matches plate `{plate_id}` has another colour, so it may be a layer of food, which was not "
        "counted. Rescan with some bare plate in view, or accept the item if only the lighting or the glaze differs.",
    )


class PlateMismatchReason(ReasonCode):
    """Why the closest plate was rejected. Each follows `no_matching_plate` or `requested_plate_mismatch`."""

    RIM_COVERAGE = (
        "plate_rim_missing",
        Severity.REVIEW,
        _REJECTED + "{value:.0%} of its rim is absent from the dish (limit {limit:.0%}).",
    )
    OUTLINE = (
        "plate_outline_differs",
        Severity.REVIEW,
        _REJECTED + "its outline differs by {value:.1f} mm (limit {limit:.1f} mm).",
    )
    RIM_HEIGHT = (
        "plate_rim_higher",
        Severity.REVIEW,
        _REJECTED + "its rim is {value:.1f} mm higher (limit {limit:.1f} mm).",
    )
    WIDTH = (
        "plate_width_differs",
        Severity.REVIEW,
        _REJECTED + "its width differs by at least {value:.1%} (limit {limit:.1%}).",
    )
    DEPTH = (
        "plate_depth_differs",
        Severity.REVIEW,
        _REJECTED + "its depth differs by at least {value:.1%} (limit {limit:.1%}).",
    )
    DISH_BELOW_PLATE = (
        "dish_below_plate",
        Severity.REVIEW,
        _REJECTED + "the area of the dish beneath it is {value:.0%} of the matching area (limit {limit:.0%}).",
    )
    WALL_SLOPE = (
        "plate_wall_steeper",
        Severity.REVIEW,
        _REJECTED
        + "the dish lies 1.5 to 4 mm above its wall over {value:.0%} of the circumference (limit {limit:.0%}).",
    )
    RESIDUAL = (
        "plate_residual_high",
        Severity.REVIEW,
        _REJECTED + "the RMS distance to the dish is {value:.1f} mm (limit {limit:.1f} mm).",
    )


class UncertaintyReason(ReasonCode):
    """The terms of the uncertainty budget. If their total exceeds the limit, the largest term is reported."""

    OCCLUDED_SURFACE = (
        "uncertain_occluded_surface",
        Severity.REVIEW,
        _UNCERTAIN + "much of the food's surface was not observed. Rescan from all sides, including lower viewpoints.",
    )
    TABLE_HEIGHT = (
        "uncertain_table_height",
        Severity.REVIEW,
        _UNCERTAIN + "the scan does not include the table. Rescan with the table in view, or on a scanned plate.",
    )
    PLATE_FLOOR = (
        "uncertain_plate_floor",
        Severity.REVIEW,
        _UNCERTAIN + "part of the plate under the food is missing from the plate's own scan. Rescan the empty plate in "
        "diffuse light, with some table around it.",
    )
    RESOLUTION = (
        "uncertain_resolution",
        Severity.REVIEW,
        _UNCERTAIN + "the scan is too coarse for this portion size. Rescan from closer, at a finer resolution.",
    )
    CREVICES = (
        "uncertain_crevices",
        Severity.REVIEW,
        _UNCERTAIN + "the scan bridges crevices in the food's surface. Rescan from closer, at a finer resolution.",
    )
    SCALE = (
        "uncertain_scale",
        Severity.REVIEW,
        _UNCERTAIN + "the calibration is imprecise. Rescan the calibration cube.",
    )
    REGISTRATION = (
        "uncertain_registration",
        Severity.REVIEW,
        _UNCERTAIN + "the food is thin or covers most of the plate. Rescan with the entire rim in view.",
    )
    DRIFT = (
        "uncertain_drift",
        Severity.REVIEW,
        _UNCERTAIN + "the liquid's surface is curved, as in a scan that drift has bent. Rescan with the table in view.",
    )
    ALTERNATIVE_PLATE = (
        "uncertain_plate_choice",
        Severity.REVIEW,
        _UNCERTAIN + "another plate matches equally well. Name the correct one in the `plate` column of scans.csv.",
    )
    PLATE_SHAPE = (
        "uncertain_plate_shape",
        Severity.REVIEW,
        _UNCERTAIN
        + "the plate's shape differs slightly from its scan. If it is another plate, add a scan of it to plates/.",
    )
    MISSING_DEPTH = (
        "uncertain_missing_depth",
        Severity.REVIEW,
        _UNCERTAIN + "the scan has a hole that may hide food. Clear, glossy or dark surfaces return no depth, and nor "
        "do those too close to the camera. Rescan from further away in diffuse light.",
    )
    THIN_LAYER = (
        "uncertain_thin_layer",
        Severity.REVIEW,
        _UNCERTAIN + "some food is too thin to distinguish from the plate. Heap the food up, and rescan.",
    )
