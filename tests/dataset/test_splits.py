"""Assignment of groups to splits."""

import pytest

from foodscan.dataset.records import Origin, Piece, Record
from foodscan.dataset.splits import SplitOptions, assign_splits, check_holdout_names, link_duplicates
from foodscan.errors import UsageError


def make_record(item_id, sha256=None, **fields):
    return Record(id=item_id, kind="dish", origin=Origin(kind="scan", sha256=sha256), **fields)


def test_rescans_follow_their_group_and_move_no_other_item():
    options = SplitOptions(val=0.3, test=0.3)
    records = [make_record(f"meal{index}") for index in range(30)]
    rescans = [make_record(f"{record.id} rescan", group=record.id.upper()) for record in records]

    original_splits = assign_splits(records, options, seed=0)
    splits = assign_splits([*rescans, *records], options, seed=0)

    assert set(original_splits.values()) == {"train", "val", "test"}
    assert all(splits[item_id] == splits[f"{item_id} rescan"] == split for item_id, split in original_splits.items())


def test_holdouts_go_to_test_unless_a_split_is_specified():
    options = SplitOptions(val=0, test=0, holdout_plates=("Bowl",), holdout_categories=("rice",))
    records = [
        make_record("plate", plate="bowl"),
        make_record("piece", pieces=[Piece(mask_value=2, category="Rice", volume_cm3=1, uncertainty_cm3=0)]),
        make_record("specified", plate="bowl", chosen_split="val"),
        make_record("other", plate="dinner", category="soup"),
    ]
    expected_splits = {"plate": "test", "piece": "test", "specified": "val", "other": "train"}
    assert assign_splits(records, options, seed=0) == expected_splits


def test_duplicates_and_their_groups_follow_the_existing_item():
    options = SplitOptions(val=0.3, test=0.3)
    originals = [make_record(f"meal{index}", f"hash{index}") for index in range(30)]
    duplicates = [make_record(f"copy{index}", f"hash{index}", group=f"lunch{index}") for index in range(30)]
    rescans = [make_record(f"rescan{index}", f"other{index}", group=f"lunch{index}") for index in range(30)]

    records = link_duplicates([*duplicates, *rescans, *originals], originals)

    original_splits, splits = assign_splits(originals, options, seed=0), assign_splits(records, options, seed=0)
    for index in range(30):
        assert {splits[f"{name}{index}"] for name in ("meal", "copy", "rescan")} == {original_splits[f"meal{index}"]}
    assert link_duplicates(records, records) == records


def test_duplicates_in_different_splits_are_rejected():
    records = link_duplicates([make_record(split, "hash", chosen_split=split) for split in ("train", "test")], [])
    with pytest.raises(UsageError, match="include identical scans"):
        assign_splits(records, SplitOptions(), seed=0)


def test_holdout_plate_includes_its_later_scans():
    options = SplitOptions(val=0, test=0, holdout_plates=("bowl",))
    assert assign_splits([make_record("soup", plate="bowl@2")], options, seed=0) == {"soup": "test"}


def test_misspelt_holdout_is_rejected_and_unscanned_one_is_a_warning():
    records = [make_record("lunch", plate="plate_1", category="Rice")]
    with pytest.raises(UsageError, match="Did you mean Rice"):
        check_holdout_names(SplitOptions(holdout_categories=("ricee",)), records, None)
    with pytest.raises(UsageError, match="Did you mean plate_1"):
        check_holdout_names(SplitOptions(holdout_plates=("plate1",)), records, None)

    options = SplitOptions(holdout_plates=("plate_2",), holdout_categories=("rice", "soup", "ice"))
    warnings = check_holdout_names(options, records, {"split": {"holdout_categories": ["ice"]}})
    assert [warning.split("“")[1].split("”")[0] for warning in warnings] == ["plate_2", "soup", "ice"]


def test_conflicting_splits_in_one_group_are_rejected():
    records = [make_record(split, group="lunch", chosen_split=split) for split in ("train", "test")]
    with pytest.raises(UsageError, match="group lunch to both test and train"):
        assign_splits(records, SplitOptions(), seed=0)
