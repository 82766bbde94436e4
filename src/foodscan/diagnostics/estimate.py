"""Reason codes of single-view estimates."""

from foodscan.diagnostics import ReasonCode, Severity

_SCAN_EMPTY_PLATE = "Scan the empty plate and pass its directory with `plates=`."
_RECAPTURE_WITHOUT_GLARE = (
    "Glare and black or transparent surfaces cause this. Change the lighting or the camera angle and capture again."
)


class EstimateReason(ReasonCode):
    """Why an estimate is `review` or `failed`, or what else applies to it. The limits are in estimate/quality.py."""

    # The view.
    MISSING_DEPTH = (
        "missing_depth",
        Severity.REVIEW,
        "A region of the meal {width_mm:.0f} mm wide has no depth (limit {max_width_mm:.0f} mm), so food may be "
        "missed. " + _RECAPTURE_WITHOUT_GLARE,
    )
    LOW_VALID_DEPTH_FRACTION = (
        "low_valid_depth_fraction",
        Severity.REVIEW,
        "Only {fraction:.0%} of the food's pixels have valid depth (minimum {min_fraction:.0%}), so food may be "
        "missed. " + _RECAPTURE_WITHOUT_GLARE,
    )
    MEAL_AT_IMAGE_BORDER = (
        "meal_at_image_border",
        Severity.REVIEW,
        "The meal extends beyond the image border or touches another object. Capture it again with empty table "
        "visible on all sides.",
    )
    LOW_CAMERA_ELEVATION = (
        "low_camera_elevation",
        Severity.REVIEW,
        "The camera is {elevation_deg:.0f}° above the table (minimum {min_elevation_deg:.0f}°). Capture the meal "
        "again from 45° to 70°.",
    )
    COARSE_PIXELS = (
        "coarse_pixels",
        Severity.REVIEW,
        "One pixel covers {pixel_size_mm:.1f} mm of the meal (limit {max_pixel_size_mm:.1f} mm). Move the camera "
        "closer and capture again.",
    )
    LARGE_ADJACENT_OBJECT = (
        "large_adjacent_object",
        Severity.REVIEW,
        "An object of {area_cm2:.0f} cm² next to the meal is excluded from the volume (limit {max_area_cm2:.0f} cm²). "
        "If that object is food, capture it in a separate frame.",
    )
    SMALL_ADJACENT_OBJECT = (
        "small_adjacent_object",
        Severity.INFO,
        "An object of {area_cm2:.0f} cm² next to the meal is excluded from the volume.",
    )

    # The plate.
    NO_PLATE_IN_VIEW = (
        "no_plate_in_view",
        Severity.REVIEW,
        "No plate was detected, so everything on the table is counted as food. If the food has no plate, pass "
        '`plate="none"`. Otherwise capture it again with the complete rim in view.',
    )
    DISH_FLOOR_OCCLUDED = (
        "dish_floor_occluded",
        Severity.REVIEW,
        "The food covers the floor of its dish, so the depth of the dish is extrapolated. " + _SCAN_EMPTY_PLATE,
    )
    HIGH_PLATE_FLOOR = (
        "high_plate_floor",
        Severity.REVIEW,
        "The inferred plate floor is {height_mm:.1f} mm above the table (limit {max_height_mm:.1f} mm), so it may be "
        "the surface of milk or another level food. " + _SCAN_EMPTY_PLATE,
    )
    PLATE_NOT_RECOGNISED = (
        "plate_not_recognised",
        Severity.REVIEW,
        "The plate matches no reference plate ({plate_count} tested), so its shape was inferred from this view. "
        + _SCAN_EMPTY_PLATE,
    )

    # The food.
    SECOND_DISH_IN_VIEW = (
        "second_dish_in_view",
        Severity.REVIEW,
        "A second dish appears to stand on the plate and is counted as food. Move that dish to the table and capture "
        "again.",
    )
    CUTLERY_IN_VIEW = (
        "cutlery_in_view",
        Severity.REVIEW,
        "A long, thin object is counted as food. If it is cutlery, remove it and capture again. If it is a divider of "
        "the plate, pass a scan of the empty plate with `plates=`.",
    )
    WIDE_INTERVAL = (
        "wide_interval",
        Severity.REVIEW,
        "The 90% interval is ±{relative_half_width:.0%} of the volume (limit ±{max_relative_half_width:.0%}), because "
        "the food is thin or largely occluded. Capture the meal from another side.",
    )
    PHOTO_ONLY_ESTIMATE = (
        "photo_only_estimate",
        Severity.REVIEW,
        "The volume is predicted from a photo without depth, and its interval is the network's error on rendered "
        "images. Validate the network on meals of known volume.",
    )

    # Failures.
    NO_VALID_DEPTH = (
        "no_valid_depth",
        Severity.FAILURE,
        "The frame has no valid depth. Check that the camera is 0.3 to 1 m from the meal and that its lenses are "
        "uncovered.",
    )
    NO_MEAL_IN_VIEW = (
        "no_meal_in_view",
        Severity.FAILURE,
        "No food was detected: no object stands on a table at the image centre within {max_distance_m} m. Aim the "
        "camera down at the meal from about 0.5 m. If it was already, specify the depth unit with `units=` (0.1mm "
        "for a D405).",
    )
    EMPTY_PLATE = (
        "empty_plate",
        Severity.FAILURE,
        "A plate was detected, but no food of over {min_volume_cm3} cm³ rises above it.",
    )
    NO_FOOD_ABOVE_SUPPORT = (
        "no_food_above_support",
        Severity.FAILURE,
        "No food of over {min_volume_cm3} cm³ rises above the plate or the table.",
    )
    PHOTO_WITHOUT_MODEL = (
        "photo_without_model",
        Severity.FAILURE,
        "The input is a photo without depth. Pass a run of `foodscan train hungry` with `models=`, or use a depth "
        "frame.",
    )
    PHOTO_WITHOUT_SCALE = (
        "photo_without_scale",
        Severity.FAILURE,
        "A photo has no metric scale. Specify the plate's width with `plate_diameter_mm=`, or select a scanned plate "
        "with `plates=` and `plate=`.",
    )
    MODEL_REQUIRES_COLOUR = (
        "model_requires_colour",
        Severity.FAILURE,
        "Hungry Networks requires a colour image, but the input has only depth. Omit `models=`.",
    )
    MODEL_REQUIRES_PLATE = (
        "model_requires_plate",
        Severity.FAILURE,
        "Hungry Networks requires a plate, but none was detected. Omit `models=`.",
    )
    NO_FOOD_IN_PHOTO = (
        "no_food_in_photo",
        Severity.FAILURE,
        "The network detected no food on a plate in the photo. Crop the photo to the plate.",
    )

    # Leftovers, and the amount eaten.
    NO_LEFTOVERS = "no_leftovers", Severity.INFO, "No leftover food rises above the plate."
    EATEN_BELOW_UNCERTAINTY = (
        "eaten_below_uncertainty",
        Severity.REVIEW,
        "The amount eaten, {volume_cm3:.1f} cm³, is within the uncertainty of the two volumes: its interval includes "
        "zero.",
    )
    EATEN_INPUT_IN_REVIEW = (
        "eaten_input_in_review",
        Severity.REVIEW,
        "The estimate of the meal or of its leftovers has status review. See the note of that estimate.",
    )
    EATEN_INPUT_FAILED = (
        "eaten_input_failed",
        Severity.FAILURE,
        "The amount eaten is unknown, because the estimate of the meal or of its leftovers failed.",
    )
    LEFTOVERS_EXCEED_MEAL = (
        "leftovers_exceed_meal",
        Severity.FAILURE,
        "The leftovers ({leftover_cm3:.1f} cm³) are larger than the meal ({served_cm3:.1f} cm³). Check whether the "
        "two inputs are swapped.",
    )
