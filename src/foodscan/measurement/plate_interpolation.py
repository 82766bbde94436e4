"""Interpolation of the holes in an empty plate's top side, with a bound on the error.

Where the plate is symmetric, a hole has the height that is observed elsewhere at the same distance from the centre.
Any other hole lies between its chords and the tangents at its edge, as long as its curvature does not change sign.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray
from foodscan.geometry.inpainting import inpaint_harmonic
from foodscan.segmentation.plate_outline import MIN_REGULAR_OUTLINE_FRACTION, fit_outline
from foodscan.segmentation.table import TABLE_CUT_M

# Most holes in a scan have a smaller radius than this, and do not need the plate's symmetry.
TYPICAL_HOLE_RADIUS_M = 0.006
# A smaller island inside a hole can be noise on the underside, seen through the hole.
MIN_ISLAND_AREA_M2 = 2e-4
MIN_RING_OBSERVED_FRACTION = 0.25
MAX_SYMMETRY_ERROR_M = 0.0015
RAY_COUNT = 16
MAX_RAY_STEPS = 24
# A tangent passes through the surface at these two distances beyond a hole's edge, which is itself noisy.
TANGENT_SAMPLE_DISTANCES_M = (0.002, 0.008)
# A floor that is flat around a hole may still deviate by this fraction of the distance to the edge.
FLATNESS_TOLERANCE = 0.01


@dataclass(frozen=True)
class InterpolatedTop:
    """The complete top side of a plate, as (X, Y) arrays."""

    heights_m: FloatArray
    errors_m: FloatArray
    """The largest plausible error of `heights_m`; 0 where the plate is observed."""
    footprint: BoolArray
    """Includes the gaps in the rim that symmetry fills."""


def interpolate_plate_top(
    heights_m: FloatArray, observed_mask: BoolArray, footprint: BoolArray, cell_m: float, min_scan_z_m: float
) -> InterpolatedTop:
    """Fill the holes of a plate's height map.

    Args:
        heights_m: (X, Y) heights of the top side. Only those in `observed_mask` are used.
        observed_mask: (X, Y) the cells in which the top side is observed.
        footprint: (X, Y) the cells inside the plate's outline.
        cell_m: The edge length of a cell.
        min_scan_z_m: The lowest point of the scan. The table is `TABLE_CUT_M` below it.
    """
    labels = ndimage.label(observed_mask)[0]
    areas_m2 = np.bincount(labels.ravel(), observed_mask.ravel()) * cell_m**2
    known_mask = observed_mask & (areas_m2 >= min(MIN_ISLAND_AREA_M2, areas_m2.max()))[labels]
    heights_m, errors_m = inpaint_harmonic(heights_m, known_mask), np.zeros(known_mask.shape)
    if symmetric := _interpolate_by_symmetry(heights_m, known_mask, footprint, cell_m):
        known_mask, footprint = known_mask | symmetric.footprint, footprint | symmetric.footprint
        heights_m = np.where(symmetric.footprint, symmetric.heights_m, heights_m)
        errors_m = np.where(symmetric.footprint, symmetric.errors_m, 0)

    cells = np.argwhere(footprint & ~known_mask)
    chords_m, tangents_m, distances_m = _extend_hole_edges(heights_m, known_mask, footprint, cells, cell_m)
    # The mean of the two is exact for a paraboloid. A floor that was removed with the table is midway to the table.
    bounded_tangents_m = np.maximum(tangents_m, min_scan_z_m - TABLE_CUT_M)
    heights_m[*cells.T] = (chords_m + bounded_tangents_m) / 2
    errors_m[*cells.T] = np.maximum(np.abs(chords_m - bounded_tangents_m) / 2, FLATNESS_TOLERANCE * distances_m)
    return InterpolatedTop(heights_m, errors_m, footprint)


def _interpolate_by_symmetry(
    heights_m: FloatArray, known_mask: BoolArray, footprint: BoolArray, cell_m: float
) -> InterpolatedTop | None:
    """Return the profile swept along the outline. Its `footprint` is the part of the large holes that it determines."""
    points_m = np.dstack([*np.indices(footprint.shape) * cell_m, np.zeros(footprint.shape)])
    outline = fit_outline(points_m[footprint & ~ndimage.binary_erosion(footprint)])
    if outline is None or outline.inlier_fraction < MIN_REGULAR_OUTLINE_FRACTION:
        return None
    radii_cells = outline.compute_normalised_radius(points_m) * outline.radius_m / cell_m
    hole_mask = ~known_mask & (radii_cells < outline.radius_m / cell_m - 1)
    is_deep = ndimage.distance_transform_edt(hole_mask) * cell_m > TYPICAL_HOLE_RADIUS_M
    if not is_deep.any():
        return None
    hole_mask = ndimage.binary_propagation(is_deep, mask=hole_mask)

    rings = radii_cells.astype(int)
    known_counts = np.bincount(rings.ravel(), known_mask.ravel())

    def average_by_ring(values: FloatArray) -> FloatArray:
        return np.bincount(rings[known_mask], values[known_mask], len(known_counts)) / np.maximum(known_counts, 1)

    ring_radii_cells, ring_heights_m = (average_by_ring(array)[known_counts > 0] for array in (radii_cells, heights_m))
    swept_m = np.interp(radii_cells, ring_radii_cells, ring_heights_m)
    ring_errors_m = 2 * np.sqrt(average_by_ring((heights_m - swept_m) ** 2))
    is_determined = known_counts > MIN_RING_OBSERVED_FRACTION * np.bincount(rings.ravel())
    is_determined &= ring_errors_m < MAX_SYMMETRY_ERROR_M
    swept_m += inpaint_harmonic(heights_m - swept_m, known_mask)
    return InterpolatedTop(swept_m, ring_errors_m[rings], hole_mask & is_determined[rings])


def _extend_hole_edges(
    heights_m: FloatArray, known_mask: BoolArray, footprint: BoolArray, cells: IntArray, cell_m: float
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Cast horizontal rays from (N, 2) `cells` to the edge of their hole, and average with mean-value weights.

    Returns:
        The (N,) heights of the chords, those of the tangents, and the distances to the nearest edge.
    """
    angles_rad = 2 * np.pi * np.arange(RAY_COUNT) / RAY_COUNT
    directions = np.array([np.cos(angles_rad), np.sin(angles_rad)])[:, :, None]
    edge_distances_cells = ndimage.distance_transform_edt(footprint & ~known_mask)

    def sample_along_rays(image: FloatArray, distances_cells: FloatArray, order: int) -> FloatArray:
        coordinates = cells.T[:, None] + directions * distances_cells
        return ndimage.map_coordinates(image, coordinates, order=order, mode="nearest")

    lengths_cells = np.zeros((RAY_COUNT, len(cells)))
    for _ in range(MAX_RAY_STEPS):
        lengths_cells += sample_along_rays(edge_distances_cells, lengths_cells, 0)
    near_cells, far_cells = (lengths_cells + distance_m / cell_m for distance_m in TANGENT_SAMPLE_DISTANCES_M)
    near_m, far_m = (sample_along_rays(heights_m, distances, 1) for distances in (near_cells, far_cells))
    tangents_m = near_m - (far_m - near_m) / (far_cells - near_cells) * near_cells
    # A chord needs both of its ends. A cell with no chord, at the lip of the plate, keeps its height.
    is_hit = sample_along_rays(known_mask.astype(float), lengths_cells, 0) > 0
    weights = (is_hit & np.roll(is_hit, RAY_COUNT // 2, axis=0)) / near_cells
    weights = np.vstack([weights, ~weights.any(axis=0)])
    chords_m, tangents_m = (
        np.average(np.vstack([values_m, heights_m[*cells.T]]), axis=0, weights=weights)
        for values_m in (near_m, tangents_m)
    )
    return chords_m, tangents_m, edge_distances_cells[*cells.T] * cell_m
