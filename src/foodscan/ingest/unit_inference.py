"""Infers the length unit of a mesh file from the size of its contents."""

from typing import Literal

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.errors import ScanError
from foodscan.ingest.mesh_parts import MeshPart
from foodscan.units import METRES_PER_UNIT, MM_PER_M

SizeRange = tuple[float, float]
"""The minimum and maximum diagonal of a scan's bounding box."""

# From a grape to a table top. The ratio is below 1000, so at most one of metres and millimetres is plausible.
MIN_SCAN_SIZE_M = 0.015
MAX_SCAN_SIZE_M = 2.5
MIN_DISH_SIZE_M = 0.07
# The diagonal of a scan that is cropped near its meal, relative to the meal's width.
MAX_DIAGONAL_RATIO = 4


def select_size_range_m(
    scale_reference: float | Literal["plate"] | None, *, is_unit_declared: bool
) -> SizeRange | None:
    """Return the `size_range_m` for a scan that is scaled later: to a width in metres, to its plate, or not at all."""
    if scale_reference is None:
        return None if is_unit_declared else (MIN_SCAN_SIZE_M, MAX_SCAN_SIZE_M)
    if scale_reference == "plate":
        return MIN_DISH_SIZE_M, MAX_SCAN_SIZE_M
    return scale_reference, MAX_DIAGONAL_RATIO * scale_reference


def resolve_metres_per_unit(
    parts: list[MeshPart], declared_metres_per_unit: float | None, size_range_m: SizeRange | None = None
) -> tuple[float, list[Diagnostic]]:
    """Return the length unit that gives the scan a plausible size, with a diagnostic if it is only a guess.

    Args:
        parts: The contents of one file.
        declared_metres_per_unit: The only candidate. If None, the candidates are metres and millimetres.
        size_range_m: The plausible sizes. If no candidate gives one, the unit is guessed. With None, any scan size
            from `MIN_SCAN_SIZE_M` to `MAX_SCAN_SIZE_M` is plausible, and another raises `ScanError`.
    """
    size = _compute_robust_diagonal(parts)
    min_size_m, max_size_m = size_range_m or (MIN_SCAN_SIZE_M, MAX_SCAN_SIZE_M)
    default_candidates = METRES_PER_UNIT["m"], METRES_PER_UNIT["mm"]
    for candidate in (declared_metres_per_unit,) if declared_metres_per_unit else default_candidates:
        if min_size_m < size * candidate < max_size_m:
            return candidate, []
    if size_range_m is not None and size > 0:
        guesses = (unit for unit in METRES_PER_UNIT.values() if min_size_m < size * unit < max_size_m)
        guess = next(guesses, float(np.sqrt(min_size_m * max_size_m)) / size)
        return guess, [Diagnostic(ScanReason.UNIT_GUESSED, size=size, size_mm=size * guess * MM_PER_M)]
    if declared_metres_per_unit:
        finding = f"{size * declared_metres_per_unit:.3g} m across in the specified units, which is implausible"
    else:
        finding = f"{size:.3g} units across, which is implausible in both metres and millimetres"
    raise ScanError(
        f"The scan is {finding} (expected {MIN_SCAN_SIZE_M} to {MAX_SCAN_SIZE_M} m). "
        f"Set `units` in scans.csv to one of {', '.join(METRES_PER_UNIT)}."
    )


def _compute_robust_diagonal(parts: list[MeshPart]) -> float:
    """Return the diagonal of the bounding box in the file's units, ignoring outliers."""
    vertices = np.concatenate([part.vertices for part in parts])
    vertices = vertices[np.isfinite(vertices).all(axis=1)]
    if not len(vertices):
        raise ScanError("The scan has no vertex with finite coordinates. Export it again.")
    sampled_vertices = vertices[:: max(1, len(vertices) // 5000)]
    bounds = np.percentile(sampled_vertices, [0.5, 99.5], axis=0)
    return float(np.linalg.norm(np.ptp(bounds, axis=0)))
