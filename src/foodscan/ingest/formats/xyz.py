"""Text files with one point per line (XYZ, PTS), parsed by NumPy. No standard defines the columns after x, y and z."""

import re
from itertools import chain
from pathlib import Path

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.geometry.arrays import FloatArray, compute_norms
from foodscan.ingest.formats import make_truncation_error
from foodscan.ingest.limits import check_element_count
from foodscan.ingest.mesh_parts import MeshFile, MeshPart, quantise_colours

_POINT_ROW = re.compile(r"\s*(?:[-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan)(?:[\s,;]+|$)){3}", re.IGNORECASE)
_NORMAL_LENGTH_TOLERANCE = 0.01
_MAX_COLOUR_VALUE = 65_535


def read_file(path: Path) -> MeshFile:
    """Return one point cloud. Lines before the first point, such as column names, are skipped."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        first_line = file.readline().strip()
        check_element_count(sum(1 for _ in file))
        file.seek(0)
        if (first_row := next(filter(_POINT_ROW.match, file), None)) is None:
            raise ValueError("no line starts with three numbers")
        lines = chain([first_row], file)
        rows = np.loadtxt((line.replace(",", " ").replace(";", " ") for line in lines), comments="#", ndmin=2)
    # PTS starts with the number of points.
    if first_line.isdecimal() and len(rows) < int(first_line):
        raise make_truncation_error(f"it has {len(rows):,} of {int(first_line):,} points")
    rows = rows[np.isfinite(rows[:, :3]).all(axis=1)]
    normals, other_columns = _extract_normals(rows[:, 3:])
    colours = _select_colours(other_columns)
    part = MeshPart(rows[:, :3], colours=None if colours is None else quantise_colours(colours), normals=normals)
    if colours is None and other_columns.shape[1] >= 3:
        cause = f"the {rows.shape[1]} columns are not x, y and z with RGB, intensity or normals"
        return MeshFile([part], (Diagnostic(ScanReason.COLOUR_UNREADABLE, cause=cause),))
    return MeshFile([part])


def _extract_normals(columns: FloatArray) -> tuple[FloatArray | None, FloatArray]:
    """Return the three adjacent `columns` that hold unit vectors, if any, and the remaining columns."""
    for start in range(columns.shape[1] - 2):
        candidates = columns[:, start : start + 3]
        if (np.abs(compute_norms(candidates) - 1) < _NORMAL_LENGTH_TOLERANCE).mean() > 0.9 and (candidates < 0).any():
            return candidates, np.delete(columns, np.s_[start : start + 3], axis=1)
    return None, columns


def _select_colours(columns: FloatArray) -> FloatArray | None:
    """Return the RGB values in `columns`, whose layout is RGB, intensity and RGB, or RGB and alpha or scalar fields."""
    if columns.shape[1] < 3:
        return None
    first, last = columns[:, :3], columns[:, -3:]
    is_intensity_first = columns.shape[1] == 4 and np.ptp(columns[:, 3]) > 0
    candidates = [
        values for values in ((last, first) if is_intensity_first else (first,)) if _is_colour_encoding(values)
    ]
    return candidates[0] if candidates else None


def _is_colour_encoding(values: FloatArray) -> bool:
    """Return whether `values` are all fractions from 0 to 1, or all integers of up to 16 bits."""
    return bool(
        values.min() >= 0 and (values.max() <= 1 or (values.max() <= _MAX_COLOUR_VALUE and not (values % 1).any()))
    )
