"""Reason codes that follow from an item's record: its progress, the user's decision and its density."""

from foodscan.diagnostics import ReasonCode, Severity


class ItemReason(ReasonCode):
    """The codes of `derive_status`, and of the report's density check, which changes no status."""

    NOT_MEASURED = (
        "not_measured",
        Severity.REVIEW,
        "The scan is not measured yet. Run `foodscan process` at least to the `measure` stage.",
    )
    ACCEPTANCE_LAPSED = (
        "acceptance_lapsed",
        Severity.INFO,
        "The volume was accepted at {accepted_volume_cm3:.1f} cm³ and is now {volume_cm3:.1f} cm³ (tolerance "
        "{tolerance:.0%}). To accept the new volume, clear `decision` in scans.csv, run `foodscan process`, and set "
        "`decision` again.",
    )
    ACCEPTED_SCAN_REPLACED = (
        "accepted_scan_replaced",
        Severity.INFO,
        "The acceptance has lapsed, because the scan was replaced after it was reviewed. To accept the new scan, clear "
        "`decision` in scans.csv, run `foodscan process`, and set `decision` again.",
    )
    ACCEPTED_WITHOUT_VOLUME = (
        "accepted_without_volume",
        Severity.INFO,
        "The item cannot be accepted, because it has no food volume. Clear its `decision` in scans.csv.",
    )
    SCAN_MISSING = (
        "scan_missing",
        Severity.INFO,
        "The scan is no longer in the scan directory. Restore the scan to include it in the dataset.",
    )
    EXCLUDED_BY_USER = "excluded_by_user", Severity.INFO, "The scan is excluded in scans.csv."
    DENSITY_TOO_HIGH = (
        "density_too_high",
        Severity.INFO,
        "The density is {density_g_cm3:.3g} g/cm³, above that of solid sugar ({limit_g_cm3:g} g/cm³). Check that "
        "`mass_g` is in grams and excludes the plate, and that all of the food is visible in the scan.",
    )
    DENSITY_TOO_LOW = (
        "density_too_low",
        Severity.INFO,
        "The density is {density_g_cm3:.3g} g/cm³, below that of popcorn ({limit_g_cm3:g} g/cm³). Check that `mass_g` "
        "is in grams, and that the scan's `units` are correct.",
    )
    DENSITY_OUTLIER = (
        "density_outlier",
        Severity.INFO,
        "The density is {density_g_cm3:.3g} g/cm³, which differs from the category's median of {median_g_cm3:.3g} "
        "g/cm³ by more than a factor of {max_ratio:g}. Check `mass_g` and `category`.",
    )
