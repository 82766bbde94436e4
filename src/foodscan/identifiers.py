"""Comparison and listing of item ids and file names."""

import unicodedata
from collections.abc import Sequence

MAX_LISTED_NAMES = 10


def normalise_id(name: str) -> str:
    """Return `name` in NFC, stripped and case-folded, so that equivalent spellings compare equal."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def format_names(names: Sequence[str]) -> str:
    """Return the first `MAX_LISTED_NAMES` of `names` for a message, and the number of the others."""
    omitted_count = len(names) - MAX_LISTED_NAMES
    return ", ".join(names[:MAX_LISTED_NAMES]) + (f" and {omitted_count} more" if omitted_count > 0 else "")
