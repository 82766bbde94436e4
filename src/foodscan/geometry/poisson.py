"""Poisson surface reconstruction (Kazhdan, Bolitho and Hoppe 2006) by FFT on a regular grid, and SDF refinement.

A compact object fills much of its bounding box, so an octree saves little; the FFT is exact, deterministic and much
faster. The steps are `solve_indicator`, `convert_indicator_to_sdf`, `refine_sdf` and `remove_small_components`.
Together they denoise a surface without thickening it, and leave no internal faces.
"""

import numpy as np
from scipy import fft, ndimage

from foodscan.geometry.arrays import FloatArray, IntArray
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.voxel_grid import TRUNCATION_CELLS, SDFGrid

MARGIN_CELLS = 5
SMOOTHING_CELLS = 0.7
# The total standard deviation: the variances of trilinear splatting, dipole length and Gaussian smoothing add.
BLUR_CELLS = (1 / 6 + 1 / 12 + SMOOTHING_CELLS**2) ** 0.5

REFINEMENT_ITERATION_COUNT = 2
# A surfel farther than this from the zero level set is noise, or belongs to a surface inside the solid.
MAX_INLIER_DISTANCE_CELLS = 1.2
# The weight of a node's current value. A surface that passes through the node has a weight of about 0.4.
PRIOR_WEIGHT = 0.02


def solve_indicator(surfels: Surfels, cell_m: float) -> SDFGrid:
    """Solve the Poisson equation for the indicator function whose gradient best matches the normals.

    Args:
        surfels: Oriented points that enclose the solid. Small holes and overlaps are tolerated.
        cell_m: Edge length of a grid cell.

    Returns:
        A grid that is −½ inside and ½ outside, blurred by `BLUR_CELLS`.
    """
    grid = SDFGrid.from_points(surfels.points, cell_m, MARGIN_CELLS)
    # The divergence of a surfel's normal is a dipole: a source just outside the surface, and a sink just inside.
    pole_offsets_m = surfels.normals * (cell_m / 2)
    poles = np.concatenate([surfels.points + pole_offsets_m, surfels.points - pole_offsets_m])
    node_indices, weights = grid.compute_trilinear_stencil(poles)
    strengths = surfels.areas_m2 / cell_m**2
    pole_strengths = np.concatenate([strengths, -strengths]).astype(np.float32)
    spectrum = fft.rfftn(grid.scatter_add(node_indices, weights * pole_strengths))

    shape = grid.values.shape
    frequencies = np.ix_(fft.fftfreq(shape[0]), fft.fftfreq(shape[1]), fft.rfftfreq(shape[2]))
    squared_wavenumbers = np.asarray(sum((2 * np.pi * axis).astype(np.float32) ** 2 for axis in frequencies))
    squared_wavenumbers[0, 0, 0] = np.inf
    spectrum *= np.exp(squared_wavenumbers * np.float32(-(SMOOTHING_CELLS**2) / 2)) / squared_wavenumbers
    values = fft.irfftn(spectrum, shape)

    surface_values = (values.take(node_indices) * weights).sum(axis=0).reshape(2, -1).mean(axis=0)
    return grid.replace_values(values - np.float32(np.median(surface_values)))


def convert_indicator_to_sdf(indicator: SDFGrid) -> SDFGrid:
    """Convert the result of `solve_indicator` to a truncated SDF, by approximating the blurred step with tanh."""
    width_cells = np.float32(BLUR_CELLS * np.sqrt(np.pi / 2))
    limit = np.tanh(np.float32(TRUNCATION_CELLS) / width_cells)
    return indicator.replace_values(width_cells * np.arctanh(np.clip(2 * indicator.values, -limit, limit)))


def refine_sdf(sdf: SDFGrid, surfels: Surfels) -> SDFGrid:
    """Move the zero level set onto the surfels, like the screening term of screened Poisson reconstruction.

    Blurring shrinks convex shapes. Driving the local mean of the SDF at the surfels to zero preserves the volume.

    Args:
        sdf: The result of `convert_indicator_to_sdf`.
        surfels: The points that the surface should interpolate.
    """
    values = sdf.values.copy()
    node_indices, stencil_weights = sdf.compute_trilinear_stencil(surfels.points)
    is_inlier = np.abs((values.take(node_indices) * stencil_weights).sum(axis=0)) < MAX_INLIER_DISTANCE_CELLS
    weights = stencil_weights * (is_inlier * surfels.areas_m2 / sdf.cell_m**2).astype(np.float32)
    weight_sums = _apply_binomial_filter(sdf.scatter_add(node_indices, weights)) + np.float32(PRIOR_WEIGHT)
    for _ in range(REFINEMENT_ITERATION_COUNT):
        residuals = (values.take(node_indices) * stencil_weights).sum(axis=0)
        values -= _apply_binomial_filter(sdf.scatter_add(node_indices, weights * residuals)) / weight_sums
    return sdf.replace_values(values)


def _apply_binomial_filter(values: FloatArray) -> FloatArray:
    """Return `values` convolved with [¼, ½, ¼] along each axis. The input is overwritten."""
    # The margins are zero, so the flattened grid can be filtered without handling its boundaries.
    flat_values = values.ravel()
    for stride in (1, values.shape[2], values.shape[1] * values.shape[2]):
        pair_sums = flat_values[:-stride] + flat_values[stride:]
        np.add(pair_sums[:-stride], pair_sums[stride:], out=flat_values[stride:-stride])
    return values / 64


def fill_cavities(sdf: SDFGrid) -> SDFGrid:
    """Fill the empty regions that the solid encloses. `sdf` must be a result of `resolve_ambiguous_cells`."""
    # The exterior contains the first node, so its label is 1.
    region_labels, region_count = ndimage.label(sdf.values > 0)
    if region_count == 1:
        return sdf
    return sdf.replace_values(np.where(region_labels > 1, np.float32(-TRUNCATION_CELLS), sdf.values))


def remove_small_components(sdf: SDFGrid, observed_surfels: Surfels, min_area_m2: float) -> tuple[SDFGrid, IntArray]:
    """Fill the cavities of a solid, and remove its connected components that have too little observed surface.

    Args:
        sdf: The solid.
        observed_surfels: The part of its surface that was measured.
        min_area_m2: Minimum observed area of a retained component.

    Returns:
        The new grid, and (X, Y, Z) component labels: 0 outside, and from 1 in order of decreasing volume.
    """
    values = fill_cavities(sdf.resolve_ambiguous_cells()).values
    labels, component_count = ndimage.label(values < 0)
    interior_nodes = sdf.find_nearest_nodes(observed_surfels.points - observed_surfels.normals * (sdf.cell_m / 2))
    observed_areas_m2 = np.bincount(labels[interior_nodes], observed_surfels.areas_m2, component_count + 1)
    retained_labels = 1 + np.flatnonzero(observed_areas_m2[1:] >= min_area_m2)

    node_counts = np.bincount(labels[values < 0], minlength=component_count + 1)
    labels_by_volume = retained_labels[np.argsort(-node_counts[retained_labels], kind="stable")]
    new_labels = np.zeros(component_count + 1, np.int32)
    new_labels[labels_by_volume] = 1 + np.arange(len(retained_labels))
    labels = new_labels.take(labels)
    return sdf.replace_values(np.where(labels > 0, values, np.abs(values))), labels
