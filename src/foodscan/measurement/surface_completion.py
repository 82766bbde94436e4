"""Extrapolation of a food's occluded surface with a radial basis function.

A planar cap under an apple loses several per cent of its volume, and a vertical extrusion to the plate adds as much.
A triharmonic spline (Carr et al. 2001) with the observed surface as its zero set continues the curvature instead: it
completes the apple, closes a banana that bridges a bowl, and extends a heap or a soup straight into the plate.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy.interpolate import CubicSpline, RBFInterpolator

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, compute_dot_products, normalise_vectors
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import (
    compute_voxel_indices,
    find_boundary_vertices,
    label_graph_components,
    label_objects,
)
from foodscan.geometry.voxel_grid import SDFGrid
from foodscan.measurement.creases import find_crease_constraints
from foodscan.measurement.plate_model import PlateModel
from foodscan.measurement.spheroid import find_spheroid_constraints

BOUNDARY_CONSTRAINT_COUNT = 260
INTERIOR_CONSTRAINT_COUNT = 160
BOUNDARY_BAND_M = 0.008
NEIGHBOUR_COUNT = 16
MIN_NORMAL_CONSISTENCY = 0.9
# Food whose extrapolated underside is higher than this above the support rests on something else.
MAX_CONTACT_GAP_M = 0.012
OFF_SURFACE_DISTANCE_M = 0.001
SMOOTHING = 1e-3
MAX_EVALUATION_NODES = 7_000
# How far occluded food may extend beyond the bounding box of the observed food.
BOX_MARGIN_M = 0.008
STACK_COLUMN_M = 0.003


@dataclass(frozen=True)
class CompletedSurface:
    """An observed surface, and the inferred surface with which it encloses a solid."""

    observed: Surfels
    inferred: Surfels

    @property
    def combined(self) -> Surfels:
        """`observed`, followed by `inferred`."""
        return Surfels.concatenate([self.observed, self.inferred])


def complete_food_surface(food: Mesh, scan: Mesh, plate: PlateModel | None, cell_m: float) -> CompletedSurface:
    """Extrapolate each piece of food down into its support. `assembly` later clips it to that support.

    Args:
        food: The observed surface of the food.
        scan: The complete scan in the same frame, which shows the free space around the food.
        plate: The plate under the food, or None for food on the table.
        cell_m: The voxel size of the reconstruction.
    """

    def compute_support_distances_m(points: FloatArray) -> FloatArray:
        if plate is None:
            return points[:, 2]
        offsets = plate.coarse_surface.compute_offsets(points, MAX_CONTACT_GAP_M)
        return np.minimum(points[:, 2], offsets.normal_distance_m)

    observed, boundary_mask, stack_labels = Surfels.from_mesh(food), find_boundary_vertices(food), _label_stacks(food)
    creases = find_crease_constraints(observed, boundary_mask, scan, compute_support_distances_m)
    crease_labels = stack_labels[observed.find_approximate_nearest(creases.points)]
    patches = [observed[np.empty(0, int)]]
    for label in np.unique(stack_labels[boundary_mask]):
        stack = observed[stack_labels == label]
        bounds_m = np.array([stack.points.min(axis=0) - BOX_MARGIN_M, stack.points.max(axis=0) + BOX_MARGIN_M])
        bounds_m[0, 2] = -3 * cell_m
        spheroid = find_spheroid_constraints(stack, compute_support_distances_m)
        patch = extrapolate_surface(
            stack,
            boundary_mask[stack_labels == label],
            creases[crease_labels == label] if spheroid is None else spheroid,
            SDFGrid.from_points(bounds_m, cell_m, 1),
            compute_support_distances_m,
        )
        patches.append(replace(patch, colours=stack.colours[stack.find_approximate_nearest(patch.points)]))
    return CompletedSurface(observed, Surfels.concatenate(patches))


def extrapolate_surface(
    observed: Surfels,
    boundary_mask: BoolArray,
    extra_constraints: Surfels,
    grid: SDFGrid,
    compute_support_distances_m: Callable[[FloatArray], FloatArray],
) -> Surfels:
    """Return the surface that closes `observed` beyond its open boundary.

    Args:
        observed: N surfels of one food.
        boundary_mask: (N,) the surfels on the open boundary.
        extra_constraints: Unobserved surfels that the result must pass through.
        grid: The box, and the resolution, on which the spline is evaluated. The result is clipped to it.
        compute_support_distances_m: Maps (M, 3) points to their heights above the plate or table, which food touches.
    """
    constraints = Surfels.concatenate([_select_constraints(observed, boundary_mask), extra_constraints])
    patch = _extract_unobserved_surface(observed, boundary_mask, constraints, grid)
    heights_m = compute_support_distances_m(patch.points)
    max_gap_m = compute_support_distances_m(constraints.points).min(initial=MAX_CONTACT_GAP_M)
    if len(patch) and grid.cell_m / 2 < heights_m.min() < max_gap_m:
        lowest = patch[heights_m.argmin(keepdims=True)]
        contact = replace(lowest, points=lowest.points + lowest.normals * heights_m.min())
        return _extract_unobserved_surface(observed, boundary_mask, Surfels.concatenate([constraints, contact]), grid)
    return patch


def _label_stacks(food: Mesh) -> IntArray:
    """Label vertices by vertically overlapping components: an overhang occludes what joins a muffin to its case."""
    object_labels = label_objects(food)
    column_indices, column_count = compute_voxel_indices(food.vertices[:, :2], STACK_COLUMN_M)
    column_labels = np.zeros(column_count, int)
    column_labels[column_indices] = object_labels
    return label_graph_components(object_labels, column_labels[column_indices], object_labels.max() + 1)[object_labels]


def _select_constraints(observed: Surfels, boundary_mask: BoolArray) -> Surfels:
    """Select the surfels that the spline interpolates: densely near the open boundary, and sparsely elsewhere."""
    band_mask = observed[boundary_mask].has_neighbour_within(observed.points, BOUNDARY_BAND_M)
    band_indices = np.flatnonzero(band_mask)
    neighbours = observed.tree.query(observed.points[band_indices], min(NEIGHBOUR_COUNT, len(observed)))[1]
    mean_normals = normalise_vectors(observed.normals[neighbours.reshape(len(band_indices), -1)].sum(axis=1))
    # A boundary is noisy, and a decimated mesh folds there. The spline would extrapolate such a fold.
    is_inlier = np.ones(len(observed), bool)
    is_inlier[band_indices] = (
        compute_dot_products(observed.normals[band_indices], mean_normals) > MIN_NORMAL_CONSISTENCY
    )
    inliers, band_mask = observed[is_inlier], band_mask[is_inlier]
    regions = (inliers[band_mask], BOUNDARY_CONSTRAINT_COUNT), (inliers[~band_mask], INTERIOR_CONSTRAINT_COUNT)
    return Surfels.concatenate(
        [
            region.downsample_by_voxel(max(0.003, np.sqrt(1.3 * region.area_m2 / count)))
            for region, count in regions
            if len(region)
        ]
    )


def _extract_unobserved_surface(
    observed: Surfels, boundary_mask: BoolArray, constraints: Surfels, grid: SDFGrid
) -> Surfels:
    """Return the spline's zero set, without the part that only approximates `observed`."""
    sdf = grid.replace_values(_evaluate_spline_m(grid, constraints) / grid.cell_m)
    candidates = Surfels.from_mesh(sdf.resolve_ambiguous_cells().extract_isosurface())
    offsets = observed.compute_offsets(candidates.points, 4 * grid.cell_m)
    nearest = offsets.nearest_indices
    min_distance_m = np.where(boundary_mask[nearest], np.sqrt(observed.areas_m2[nearest]) / 2, 2 * grid.cell_m)
    is_opposite_side = np.einsum("ij,ij->i", candidates.normals, observed.normals[nearest]) < -0.3
    return candidates[(offsets.tangential_distance_m > min_distance_m) | is_opposite_side]


def _evaluate_spline_m(grid: SDFGrid, constraints: Surfels) -> FloatArray:
    """Fit the spline to off-surface points on both sides of `constraints`, and evaluate it at the nodes of `grid`."""
    centre_m = constraints.points.mean(axis=0)
    scale_m = np.sqrt(((constraints.points - centre_m) ** 2).sum(axis=1).mean()) + OFF_SURFACE_DISTANCE_M
    offsets_m = constraints.normals * OFF_SURFACE_DISTANCE_M
    knots = (np.concatenate([constraints.points + offsets_m, constraints.points - offsets_m]) - centre_m) / scale_m
    targets_m = np.repeat([OFF_SURFACE_DISTANCE_M, -OFF_SURFACE_DISTANCE_M], len(constraints))
    spline = RBFInterpolator(knots, targets_m, kernel="cubic", degree=1, smoothing=SMOOTHING * (0.01 / scale_m) ** 3)

    # The spline is smooth, so it is evaluated on a coarse grid and upsampled.
    fine_axes = [
        (axis.ravel() - centre) / scale_m for axis, centre in zip(grid.compute_axes_m(), centre_m, strict=True)
    ]
    ratio = min(1, np.cbrt(MAX_EVALUATION_NODES / grid.values.size))
    coarse_axes = [np.linspace(axis[0], axis[-1], max(4, round(len(axis) * ratio))) for axis in fine_axes]
    nodes = np.stack(np.meshgrid(*coarse_axes, indexing="ij"), axis=-1).reshape(-1, 3)
    values = spline(nodes).reshape([len(axis) for axis in coarse_axes])
    for coarse_axis, fine_axis in zip(coarse_axes, fine_axes, strict=True):
        values = np.tensordot(values, CubicSpline(coarse_axis, np.eye(len(coarse_axis)))(fine_axis), axes=(0, 1))
    return values
