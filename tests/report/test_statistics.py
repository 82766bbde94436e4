"""The report's statistics, on inputs with closed-form results."""

import math

import pytest

from foodscan.dataset.records import Origin, Record
from foodscan.diagnostics.item import ItemReason
from foodscan.report.densities import check_densities
from foodscan.report.statistics import compute_agreement, compute_histogram, compute_repeatability, count_splits_by


def make_record(item_id, volume_cm3, status="ok", **fields):
    origin = Origin(kind="scan")
    return Record(id=item_id, kind="dish", origin=origin, food_volume_cm3=volume_cm3, status=status, **fields)


def test_bias_and_limits_include_only_usable_items():
    agreement = compute_agreement(
        [
            make_record("a", 99, reference_volume_cm3=100, group="lunch"),
            make_record("b", 202, "accepted", reference_volume_cm3=200, group="Lunch"),
            make_record("c", 505, reference_volume_cm3=500),
            make_record("flagged", 150, "review", reference_volume_cm3=100),
            make_record("excluded", 900, "excluded", reference_volume_cm3=100),
            make_record("no volume", None, "review", reference_volume_cm3=100),
            make_record("no reference", 50),
        ]
    )
    # Differences of -1, 2 and 5 have a mean of 2 and a standard deviation of 3.
    assert (agreement.cm3.bias, agreement.cm3.lower, agreement.cm3.upper) == pytest.approx((2, 2 - 5.88, 2 + 5.88))
    assert (agreement.percent.bias, agreement.percent.upper) == pytest.approx((1 / 3, 1 / 3 + 1.96 * math.sqrt(4 / 3)))
    assert (agreement.scan_count, agreement.meal_count) == (3, 2)
    omitted = [difference for difference in agreement.differences if not difference.is_included]
    assert [(difference.id, difference.mean_cm3) for difference in omitted] == [("flagged", 125)]


def test_single_reference_gives_a_bias_without_limits():
    agreement = compute_agreement([make_record("a", 103, reference_volume_cm3=100)])
    assert (agreement.cm3.bias, agreement.cm3.lower) == (3, None)
    assert compute_agreement([make_record("a", 103, "review", reference_volume_cm3=100)]).cm3 is None


def test_repeatability_pools_variances_by_degrees_of_freedom():
    soup_records = [make_record(f"soup{volume_cm3}", volume_cm3, group="soup") for volume_cm3 in (198, 200, 202)]
    rice_records = [
        make_record("rice", 97),
        make_record("rice rescan", 103, group="Rice"),
        make_record("flagged", 500, "review", group="rice"),
    ]
    repeatability = compute_repeatability([*soup_records, *rice_records, make_record("single", 70, group="single")])
    # Variances of 4 and 18, with 2 and 1 degrees of freedom.
    assert repeatability.std_cm3 == pytest.approx(math.sqrt(26 / 3))
    assert repeatability.coefficient_cm3 == pytest.approx(2.772 * math.sqrt(26 / 3), rel=1e-4)
    assert repeatability.std_percent == pytest.approx(math.sqrt((2 * 1 + 18) / 3))
    assert [(meal.group, meal.mean_cm3) for meal in repeatability.meals] == [("rice", 100), ("soup", 200)]


@pytest.mark.parametrize(
    ("mass_g", "uncertainty_cm3", "expected_code"),
    [
        (90, 2, None),
        (4, 2, None),
        (170, 10, None),
        (170, 2, ItemReason.DENSITY_TOO_HIGH),
        (0.09, 2, ItemReason.DENSITY_TOO_LOW),
        (1.9, 10, None),
    ],
)
def test_density_is_flagged_only_beyond_the_volume_uncertainty(mass_g, uncertainty_cm3, expected_code):
    (check,) = check_densities([make_record("a", 100, mass_g=mass_g, uncertainty_cm3=uncertainty_cm3)])
    assert check.density_g_cm3 == pytest.approx(mass_g / 100)
    assert (check.diagnostic and check.diagnostic.code) == expected_code


def test_density_far_from_the_category_median_is_flagged():
    records = [make_record(str(mass_g), 100, mass_g=mass_g, category="rice") for mass_g in (30, 75, 80, 85, 90)]
    records += [make_record("salad", 100, mass_g=30, category="salad"), make_record("x", 1, "excluded", mass_g=900)]
    checks = check_densities(records)
    assert [check.id for check in checks if check.diagnostic] == ["30"]
    assert checks[0].diagnostic.code == ItemReason.DENSITY_OUTLIER
    assert "median of 0.8 " in str(checks[0].diagnostic)


def test_usable_volumes_are_counted_by_bin_and_split():
    records = [
        make_record("a", 9.9),
        make_record("b", 10, split="val"),
        make_record("c", 200, category="rice"),
        make_record("d", 900, "review"),
    ]
    histogram = compute_histogram(records)
    assert histogram.bin_cm3 == 10
    non_empty_bins = {index: counts for index, counts in enumerate(histogram.bins) if counts}
    assert non_empty_bins == {0: {"train": 1}, 1: {"val": 1}, 20: {"train": 1}}
    assert count_splits_by("category", records) == [(None, {"train": 1, "val": 1}), ("rice", {"train": 1})]


def test_empty_dataset_has_no_statistics():
    assert compute_agreement([]) is None
    assert compute_repeatability([]) is None
    assert compute_histogram([]) is None
    assert check_densities([]) == []
