"""Reading tables of true volumes, and the statistics of Point2Volume's table IV."""

import pytest

from foodscan.cli.estimate_tables import print_comparison_table
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import encode_items_csv
from foodscan.errors import UsageError
from foodscan.estimate.ground_truth import Capture, read_ground_truth


@pytest.fixture
def parse_table(tmp_path):
    def write_and_read(text):
        (tmp_path / "volumes.csv").write_bytes(text.encode())
        return read_ground_truth(tmp_path / "volumes.csv")

    return write_and_read


def test_published_means_reproduce_published_accuracies(parse_table, capsys):
    truth = parse_table("Food Object Item\tGround Truth (cm ³)\nBanana\t130.34\nWhite Bread\t173.81\nAverage\t-\n")
    captures = [Capture(f"banana_{offset}", 114.23 + offset - 20, 93.42) for offset in (10, 20, 30)]
    captures += [
        Capture("white_bread (1)", 220.15, 113.39),
        Capture("white_bread (2)", None, None),
        Capture("[b]", 1, 1),
    ]
    comparison = truth.compare_captures(captures)
    banana, bread = comparison.rows
    accuracies = [statistics.accuracy_pct for row in (banana, bread) for statistics in (row.uncompleted, row.completed)]
    assert accuracies == pytest.approx([71.67, 87.64, 65.24, 73.33], abs=0.011)
    assert (banana.completed.std_cm3, bread.completed.std_cm3) == (pytest.approx(10), None)
    assert comparison.accuracy_pct == pytest.approx((87.64 + 73.33) / 2, abs=0.01)
    assert (comparison.unmatched_ids, comparison.unmeasured_ids) == (["[b]"], ["white_bread (2)"])

    print_comparison_table(comparison, stderr=True)
    stderr = " ".join(capsys.readouterr().err.split())
    assert "Banana 3 130.3 93.4 ± 0.0 71.7 114.2 ± 10.0 87.6" in stderr
    assert "No true volume: [b]." in stderr


def test_opposite_errors_cancel_in_accuracy_but_not_in_error(parse_table):
    comparison = parse_table("id,ml\na,100\n").compare_captures([Capture("a_1", 90, None), Capture("a_2", 110, None)])
    assert (comparison.accuracy_pct, comparison.error_pct) == pytest.approx((100, 10))
    assert comparison.uncompleted_accuracy_pct is None


@pytest.mark.parametrize(
    "text",
    [
        "id,plate,category,food_volume_cm3\napple,side,fruit,248.5\n",
        "\ufeffWater displacement, March\r\n\r\nFood;Mass (g);Volume (ml)\r\nApple;200;248,5\r\n;;\r\n",
        "Name\tMeasured volume\tTrue volume [cm^3]\napple\t230\t248.5 cm³\n",
        "volume_cm3,file\n248.5,apple.bag\n",
        "id,mass_g,reference_volume_cm3\napple,200,248.5\npear,180,\n",
    ],
)
def test_columns_are_detected_in_common_table_formats(parse_table, text):
    assert parse_table(text).find_volume_cm3("apple") == 248.5


def test_capture_id_matches_only_an_unambiguous_row(parse_table):
    truth = parse_table("id,volume\napple,1\nmeal_0,2\nmeal_01,3\nsoup,4\nsoup_1,5\ncake,6\ncake_2,\n")
    expected = dict.fromkeys(["APPLE", "apple_1", "apple-02", "apple (3)", "apple4", "apple take 5"], 1)
    expected |= {"meal_01": 3, "meal_01_2": 3, "meal_0_1": 2, "soup": 4, "soup_1": 5}
    expected |= dict.fromkeys(["meal_02", "meal_012", "apple_pie", "pineapple", "soup_2", "cake_2", "7"])
    assert {capture_id: truth.find_volume_cm3(capture_id) for capture_id in expected} == expected


def test_dataset_provides_usable_volumes_and_merges_consistent_groups(tmp_path):
    rows = [
        ("=first", "ok", 100, "lunch"),
        ("second", "accepted", 104, "Lunch"),
        ("flagged", "review", 50, None),
        ("before", "ok", 300, "supper"),
        ("after", "ok", 80, "supper"),
    ]
    common_fields = {"kind": "dish", "origin": Origin(kind="scan"), "plate_volume_cm3": 400, "reference_volume_cm3": 9}
    records = [
        Record(id=item_id, status=status, food_volume_cm3=volume_cm3, group=group, **common_fields)
        for item_id, status, volume_cm3, group in rows
    ]
    (tmp_path / "items.csv").write_bytes(encode_items_csv(records))
    capture_ids = [*(record.id for record in records), "lunch_3"]
    captures = [Capture(capture_id, 102, None) for capture_id in capture_ids]
    comparison = read_ground_truth(tmp_path).compare_captures(captures)
    assert [(row.food, row.true_volume_cm3, len(row.capture_ids)) for row in comparison.rows] == [
        ("lunch", 102, 3),
        ("before", 300, 1),
        ("after", 80, 1),
    ]
    assert comparison.unmatched_ids == ["flagged"]
    assert "has status review" in comparison.notes[0]
    assert "supper range from 80 to 300" in comparison.notes[1]


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("id,mass_g\na,1\n", "no id column together with a volume column"),
        ("id,Volume (l)\na,0.2\n", "in cm³ or ml"),
        ("id,volume_ml,volume_cm3\na,1,2\n", "volume_ml and volume_cm3"),
        ("id,volume\na,-3\n", "line 2: volume is “-3”"),
        ("id;volume\na;1.250\n", "decimal mark or a thousands separator"),
        ("id,volume\na,1\nA,2\n", "line 3 has a second volume"),
        ("id,volume\na,\n", "has no volume"),
    ],
)
def test_invalid_table_is_rejected(parse_table, text, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        parse_table(text)
