"""Assigns groups of items to the train, val and test splits."""

import difflib
import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from foodscan.dataset.layout import get_plate_name
from foodscan.dataset.records import Record, Split
from foodscan.errors import UsageError
from foodscan.identifiers import format_names, normalise_id
from foodscan.seeding import create_rng
from foodscan.settings import Settings

_MIN_MISSPELLING_SIMILARITY = 0.75
# The hashes of an unreadable and of an empty scan, which identify no meal.
_UNINFORMATIVE_HASHES = (None, "", hashlib.sha256().hexdigest())


class SplitOptions(Settings):
    """How groups are assigned to train, val and test."""

    val: float = Field(0.1, ge=0, le=1)
    """The probability that a group is assigned to val."""
    test: float = Field(0.1, ge=0, le=1)
    """The probability that a group is assigned to test."""
    holdout_plates: tuple[str, ...] = ()
    """Every meal on one of these plates is assigned to test."""
    holdout_categories: tuple[str, ...] = ()
    """Every meal that contains one of these categories is assigned to test."""

    @model_validator(mode="after")
    def _check_fraction_sum(self) -> Self:
        if self.val + self.test > 1:
            raise ValueError("val and test are fractions of the meals, so they must add up to 1 at most")
        return self


def assign_splits(records: Sequence[Record], options: SplitOptions, seed: int) -> dict[str, Split]:
    """Return the split of each record, by item id.

    Records with the same `group` get the same split. A group's split does not depend on any other group, so adding
    an item moves no existing group. The group of a duplicate joins that of its original.

    Args:
        records: All items of the dataset.
        options: Split probabilities and held-out plates and categories. A `chosen_split` overrides both.
        seed: The pipeline's seed.
    """
    records_by_group = defaultdict(list)
    merged_groups = _merge_duplicate_groups(records)
    for record in records:
        group = get_group_key(record)
        records_by_group[merged_groups.get(group, group)].append(record)
    splits: dict[str, Split] = {}
    for group, group_records in records_by_group.items():
        split = _select_group_split(group, group_records, options, seed)
        splits |= {record.id: split for record in group_records}
    return splits


def apply_splits(records: Sequence[Record], options: SplitOptions, seed: int) -> list[Record]:
    """Return copies of `records` with `split` set by `assign_splits`."""
    splits = assign_splits(records, options, seed)
    return [record.model_copy(update={"split": splits[record.id]}) for record in records]


def get_group_key(record: Record) -> str:
    """Return the key that all scans of one meal have in common: the normalised `group`, or else the id."""
    return normalise_id(record.group or record.id)


def link_duplicates(records: Sequence[Record], saved_records: Iterable[Record]) -> list[Record]:
    """Return `records` with `duplicate_of` set. An item among `saved_records` stays the original."""
    saved_by_key = {(record.id, record.origin.sha256): record for record in saved_records}
    original_keys = {(record.duplicate_of or record.id, sha256) for (_, sha256), record in saved_by_key.items()}
    original_ids: dict[str | None, str] = {}
    for record in sorted(
        records, key=lambda record: ((record.id, record.origin.sha256) not in original_keys, record.id)
    ):
        if record.origin.sha256 not in _UNINFORMATIVE_HASHES:
            original_ids.setdefault(record.origin.sha256, record.id)
    linked_records = []
    for record in records:
        original_id = original_ids.get(record.origin.sha256)
        linked_records.append(
            record.model_copy(update={"duplicate_of": None if original_id == record.id else original_id})
        )
    return linked_records


def describe_duplicates(records: Iterable[Record]) -> list[str]:
    """Return a warning for each set of byte-identical scans of which several are not excluded."""
    records_by_original = defaultdict(list)
    for record in records:
        if record.status != "excluded":
            records_by_original[record.duplicate_of or record.id].append(record)
    return [
        f"The scans of {format_names([record.id for record in duplicates])} are byte-identical duplicates, so they "
        f"share the {duplicates[0].split} split. To count the meal once, remove or exclude all but one."
        for duplicates in records_by_original.values()
        if len(duplicates) > 1
    ]


def check_holdout_names(
    options: SplitOptions, records: Sequence[Record], saved_pipeline: Mapping[str, Any] | None
) -> list[str]:
    """Return a warning for each held-out plate or category that no record has. It may be scanned later.

    Args:
        options: The options of the run.
        records: The dataset's plates and items.
        saved_pipeline: The options of the previous run, if there was one.

    Raises:
        UsageError: A newly specified name resembles an existing one. As a misspelling, it would leak test items.
    """
    warnings = []
    known_names = {"holdout_plates": _list_plate_names(records), "holdout_categories": _list_categories(records)}
    for option, names in known_names.items():
        names_by_key = {normalise_id(name): name for name in names}
        for name in getattr(options, option):
            if (key := normalise_id(name)) in names_by_key:
                continue
            message = f"split.{option} contains “{name}”, which matches nothing in the dataset."
            for match in difflib.get_close_matches(key, names_by_key, 1, _MIN_MISSPELLING_SIMILARITY):
                message += f" Did you mean {names_by_key[match]}?"
                is_next_in_series = re.sub(r"\d+", "0", key) == re.sub(r"\d+", "0", match)
                if not is_next_in_series and name not in (saved_pipeline or {}).get("split", {}).get(option, ()):
                    raise UsageError(f"{message} If not, set the option once the dataset has that name.")
            warnings.append(message)
    return warnings


def _merge_duplicate_groups(records: Sequence[Record]) -> dict[str, str]:
    """Return the group that each group with a duplicate joins, directly or through other duplicates."""
    groups_by_id = {record.id: get_group_key(record) for record in records}
    parents: dict[str, str] = {}

    def find_root(group: str) -> str:
        while group in parents:
            group = parents[group]
        return group

    for record in records:
        if record.duplicate_of in groups_by_id:
            root, original_root = find_root(groups_by_id[record.id]), find_root(groups_by_id[record.duplicate_of])
            if root != original_root:
                parents[root] = original_root
    return {group: find_root(group) for group in parents}


def _list_plate_names(records: Iterable[Record]) -> list[str]:
    """Return the ids of the plates that `records` are or use, with and without their version suffixes."""
    plate_ids = [name for record in records for name in ([record.id] if record.kind == "plate" else record.plate_ids)]
    return [*plate_ids, *map(get_plate_name, plate_ids)]


def _list_categories(records: Iterable[Record]) -> list[str]:
    categories = (
        name for record in records for name in (record.category, *(piece.category for piece in record.pieces))
    )
    return list(filter(None, categories))


def _select_group_split(group: str, records: Sequence[Record], options: SplitOptions, seed: int) -> Split:
    requested_splits = sorted(
        {record.chosen_split for record in records if record.chosen_split and not record.scan_gone}
    )
    if len(requested_splits) > 1:
        cause = "include identical scans, so they " if any(record.duplicate_of for record in records) else ""
        raise UsageError(
            f"scans.csv assigns group {group} to both {' and '.join(requested_splits)}. Its items "
            f"({format_names([record.id for record in records])}) {cause}"
            "must share one split. Specify a single split."
        )
    if requested_splits:
        return requested_splits[0]

    plates, categories = _list_plate_names(records), _list_categories(records)
    if _is_held_out(plates, options.holdout_plates) or _is_held_out(categories, options.holdout_categories):
        return "test"

    uniform_sample = create_rng(seed, group, "split").random()
    if uniform_sample < options.test:
        return "test"
    return "val" if uniform_sample < options.test + options.val else "train"


def _is_held_out(names: Iterable[str], holdout_names: Iterable[str]) -> bool:
    return not {normalise_id(name) for name in names}.isdisjoint(map(normalise_id, holdout_names))
