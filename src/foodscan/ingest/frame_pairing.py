"""Pairs the depth and colour images of a frame directory by name, by timestamp, or else by order."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import numpy as np

from foodscan.errors import ScanError
from foodscan.geometry.arrays import FloatArray
from foodscan.ingest.rgbd_files import derive_frame_key

# Colour may be saved at a lower rate than depth. A longer gap, in a mostly unpaired scan, means that files are missing.
_MAX_COLOUR_STRIDE = 10
_DATE_TIME = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D(\d\d)\D?(\d\d)\D?(\d\d)(?:\D?(\d+))?")
# Unix seconds may have any separator before their fraction.
_NUMBER_PATTERN = re.compile(r"\d{10}[_-]\d{3,9}(?!\d)|\d+(?:\.\d+)?")

_IndexPairs = list[tuple[int, int]]


def pair_frame_files(depth_paths: Sequence[Path], colour_paths: Sequence[Path]) -> list[tuple[Path, Path | None]]:
    """Return the depth and colour file of each frame, in temporal order. A depth image without colour is omitted.

    Args:
        depth_paths: At least one file, in natural order.
        colour_paths: In natural order. If this is empty, every depth image is returned without colour.
    """
    depth_paths, depth_times = _sort_by_time(depth_paths)
    if not colour_paths:
        return [(path, None) for path in depth_paths]
    colour_paths, colour_times = _sort_by_time(colour_paths)
    pairs = _pair_by_name(depth_paths, colour_paths)
    if depth_times is not None and colour_times is not None:
        pairs = max(pairs, _pair_by_time(depth_times, colour_times), key=len)
    if 2 * len(pairs) < len(depth_paths):
        largest_gap = np.diff([-1, *(depth_index for depth_index, _ in pairs), len(depth_paths)]).max()
        if len(depth_paths) == len(colour_paths):  # The streams have independent counters or clocks.
            pairs = [(index, index) for index in range(len(depth_paths))]
        elif 2 * len(pairs) < len(colour_paths) or largest_gap > _MAX_COLOUR_STRIDE:
            raise ScanError(
                f"{depth_paths[0].parent.parent} has {len(depth_paths)} depth frames and {len(colour_paths)} colour "
                f"frames, of which only {len(pairs)} can be paired by name or timestamp. Copy it again, or give the "
                "two files of each frame the same name."
            )
    return [(depth_paths[depth_index], colour_paths[colour_index]) for depth_index, colour_index in pairs]


def _pair_by_name(depth_paths: Sequence[Path], colour_paths: Sequence[Path]) -> _IndexPairs:
    colour_indices = {derive_frame_key(path.stem): index for index, path in enumerate(colour_paths)}
    depth_keys = [derive_frame_key(path.stem) for path in depth_paths]
    return [(index, colour_indices.pop(key)) for index, key in enumerate(depth_keys) if key in colour_indices]


def _pair_by_time(depth_times: FloatArray, colour_times: FloatArray) -> _IndexPairs:
    """Pair mutually nearest times that are within half a frame interval. Frame numbers must therefore be equal."""
    intervals = [np.median(np.diff(times)) for times in (depth_times, colour_times) if len(times) > 1]
    nearest_colour, nearest_depth = _find_nearest(colour_times, depth_times), _find_nearest(depth_times, colour_times)
    is_close = np.abs(colour_times[nearest_colour] - depth_times) < min(intervals, default=np.inf) / 2
    is_paired = is_close & (nearest_depth[nearest_colour] == np.arange(len(depth_times)))
    return list(zip(np.flatnonzero(is_paired).tolist(), nearest_colour[is_paired].tolist(), strict=True))


def _find_nearest(sorted_times: FloatArray, query_times: FloatArray) -> np.ndarray:
    return np.searchsorted((sorted_times[:-1] + sorted_times[1:]) / 2, query_times)


def _sort_by_time(paths: Sequence[Path]) -> tuple[Sequence[Path], FloatArray | None]:
    """Return `paths` sorted by the timestamp or frame number in their names, and those values if all have one."""
    numbers = [_parse_numbers(path.stem) for path in paths]
    if len(set(map(len, numbers))) > 1:
        return paths, None
    # Of a frame number and a timestamp in the same name, the timestamp is the larger.
    unique_columns = [column for column in np.array(numbers).T if len(np.unique(column)) == len(paths)]
    if not unique_columns:
        return paths, None
    times = max(unique_columns, key=np.max)
    # Numbers that disagree with the natural order are not times, unless only a decimal fraction misled that order.
    if (np.diff(np.floor(times)) < 0).any():
        return paths, None
    order = np.argsort(times)
    return [paths[index] for index in order.tolist()], times[order]


def _parse_numbers(stem: str) -> list[float]:
    if match := _DATE_TIME.search(stem):
        with suppress(ValueError):
            date_time = datetime.strptime("".join(match.groups()[:6]), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            return [date_time.timestamp() + float(f"0.{match[7] or 0}")]
    return [float(re.sub("[_-]", ".", number)) for number in _NUMBER_PATTERN.findall(stem)]
