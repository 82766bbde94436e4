"""Completes the occluded side of each food from inscribed spheres, the support surface and mirror symmetry.

Shapes are signed distance fields (SDFs) on a `CompletionGrid`, negative inside: a maximum is an intersection and a
minimum is a union.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from foodscan.estimate.completion_grid import CompletionGrid
from foodscan.estimate.food_mask import MIN_FOOD_AREA_M2
from foodscan.estimate.inscribed_spheres import InscribedSpheres
from foodscan.estimate.occlusion_volume import OcclusionVolume
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, subsample_indices
from foodscan.geometry.mesh import Mesh

# Every observed surface has a shell of at least this thickness behind it.
SHELL_THICKNESS_M = 0.003
# Food up to this height, such as sauce, is a film: it has a volume but no symmetry.
MAX_FILM_HEIGHT_M = 0.003
# An undercut of more than this fraction of the food's length is caused by another food in front of it.
MAX_UNDERCUT_FRACTION = 0.35
# The side surfels of a scan or a clip carve the nodes within this distance.
SIDE_SEARCH_RADIUS_CELLS = 6
LABEL_POINT_COUNT = 2000


@dataclass(frozen=True)
class CompletedShape:
    """One food as a watertight mesh."""

    mesh: Mesh
    mask: BoolArray
    """(height, width) pixels of this food."""


def complete_foods(volume: OcclusionVolume, label_image: IntArray | None = None) -> list[CompletedShape]:
    """Return the completed shape of each food.

    Args:
        volume: The observed food and its support.
        label_image: (height, width) instance labels. Without them, foods that touch are one shape.
    """
    grid = CompletionGrid.from_occlusion_volume(volume)
    node_clearance_m = volume.support.compute_clearance(grid.nodes).distance_m
    point_clearance_m = volume.support.compute_clearance(volume.food_points).distance_m
    occlusion_sdf_m, shell_sdf_m, food_sdf_m = _compute_sdfs(volume, grid, node_clearance_m)

    node_labels = ndimage.label(food_sdf_m < 0)[0]
    node_labels = np.where(node_labels > 0, node_labels, ndimage.maximum_filter(node_labels, 3))
    food_grid_points = grid.to_grid_coordinates(volume.food_points)
    side_grid_points = grid.to_grid_coordinates(volume.side_surfels.points)
    point_labels = node_labels[grid.find_nearest_nodes(food_grid_points)]
    side_labels = node_labels[grid.find_nearest_nodes(side_grid_points)]
    component_areas_m2 = np.bincount(point_labels)[1:] * volume.observation.pixel_size_m**2

    shapes = []
    for label in np.flatnonzero(component_areas_m2 > MIN_FOOD_AREA_M2) + 1:
        is_in_component = point_labels == label
        component_mask = np.zeros_like(volume.food_mask)
        component_mask[volume.food_mask] = is_in_component
        sdf_m = np.where(node_labels == label, food_sdf_m, np.abs(food_sdf_m))
        sdf_m = _extrude_to_support(sdf_m, occlusion_sdf_m, node_clearance_m, grid)
        # Sauce around a food is excluded from its symmetry.
        is_raised = is_in_component & (point_clearance_m > MAX_FILM_HEIGHT_M)
        raised_points = np.concatenate([food_grid_points[is_raised], side_grid_points[side_labels == label]])
        if len(raised_points) and not volume.observation.covers_all_sides:
            occupancy = (sdf_m < 0) & (node_clearance_m > MAX_FILM_HEIGHT_M)
            back_sdf_cells = _compute_mirrored_back_sdf(raised_points, occupancy, node_clearance_m, volume, grid)
            sdf_m = np.maximum(sdf_m, np.where(shell_sdf_m < 0, shell_sdf_m, back_sdf_cells * grid.spacing_m[0]))
        instances = _split_by_label(sdf_m, grid, volume.food_points[is_in_component], component_mask, label_image)
        for instance_sdf_m, instance_mask in instances:
            if (instance_sdf_m < 0)[1:-1, 1:-1, 1:-1].any():
                shapes.append(CompletedShape(grid.extract_isosurface(instance_sdf_m), instance_mask))
    return shapes


def _compute_sdfs(
    volume: OcclusionVolume, grid: CompletionGrid, node_clearance_m: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the SDFs of the occlusion volume, the shell, and the food: the spheres and the shell within the volume."""
    occlusion_sdf_m, depth_behind_surface_m = volume.compute_distances_m(grid.nodes)
    occlusion_sdf_m = np.maximum(occlusion_sdf_m, -node_clearance_m)
    shell_sdf_m = depth_behind_surface_m - SHELL_THICKNESS_M
    cell_m = grid.spacing_m[0]
    is_active = occlusion_sdf_m < cell_m
    active_nodes = grid.nodes[is_active]
    if len(volume.side_surfels):
        offsets = volume.side_surfels.compute_offsets(active_nodes, SIDE_SEARCH_RADIUS_CELLS * cell_m)
        is_in_normal_cone = offsets.tangential_distance_m < np.maximum(offsets.normal_distance_m, cell_m)
        side_sdf_m = np.where(is_in_normal_cone, offsets.normal_distance_m, -np.inf)
        occlusion_sdf_m[is_active] = np.maximum(occlusion_sdf_m[is_active], side_sdf_m)
    sphere_sdf_m = InscribedSpheres.from_occlusion_volume(volume).compute_sdf_m(active_nodes)
    food_sdf_m = occlusion_sdf_m.copy()
    food_sdf_m[is_active] = np.maximum(occlusion_sdf_m[is_active], np.minimum(sphere_sdf_m, shell_sdf_m[is_active]))
    return occlusion_sdf_m, shell_sdf_m, food_sdf_m


def _extrude_to_support(
    sdf_m: FloatArray, occlusion_sdf_m: FloatArray, node_clearance_m: FloatArray, grid: CompletionGrid
) -> FloatArray:
    """Extrude a floating component downwards until it touches the support."""
    window_cells = 1 + int(max(node_clearance_m[sdf_m < 0].min(), 0) / grid.spacing_m[2])
    extruded_sdf_m = ndimage.minimum_filter1d(sdf_m, window_cells, axis=2, origin=-(window_cells // 2))
    return np.maximum(occlusion_sdf_m, extruded_sdf_m)


def _compute_mirrored_back_sdf(
    grid_points: FloatArray,
    occupancy: BoolArray,
    node_clearance_m: FloatArray,
    volume: OcclusionVolume,
    grid: CompletionGrid,
) -> FloatArray:
    """Return the (X, Y, Z) distance in cells behind the food's back, assuming that each XZ slice is mirror-symmetric.

    A camera ray is tangent to the back of a slice. Its mirror image is tangent to the front, and the axis of symmetry
    lies midway between the two.

    Args:
        grid_points: (N, 3) observed points of the food, in cells.
        occupancy: (X, Y, Z) mask of the nodes inside the food.
        node_clearance_m: (X, Y, Z) distance of each node above the support.
        volume: Provides the camera centre.
        grid: The grid of `occupancy`.
    """
    x_count, slice_count = occupancy.shape[:2]
    view_direction = grid_points.mean(axis=0) - grid.to_grid_coordinates(volume.observation.camera_centre)
    x = grid_points[:, 0]
    shear = grid_points[:, 2] * view_direction[0] / -view_direction[2]
    # The support function of each slice in four directions.
    extents = np.full((4, slice_count), -np.inf)
    slice_indices = grid.find_nearest_nodes(grid_points)[1]
    for extent, projections in zip(extents, (x, -x, shear + x, shear - x), strict=True):
        np.maximum.at(extent, slice_indices, projections)
    observed_slices = np.flatnonzero(np.isfinite(extents[0]))
    max_x, negated_min_x, back_tangent, front_tangent = extents[:, observed_slices]
    mirrored_x = np.maximum(back_tangent - front_tangent + negated_min_x, max_x)
    back_x = np.interp(np.arange(slice_count), observed_slices, mirrored_x)

    # The front's undercut is mirrored to the back.
    front_x = np.where(occupancy.any(axis=0), occupancy.argmax(axis=0), 2 * x_count)
    undercut = front_x - np.minimum.accumulate(front_x[:, ::-1], axis=1)[:, ::-1]
    undercut *= undercut < MAX_UNDERCUT_FRACTION * (back_x - front_x.min(axis=1))[:, None]
    # An undercut that follows the wall of a bowl is not a property of the food.
    undercut *= node_clearance_m[(front_x - 1).clip(0, x_count - 1), *np.indices(front_x.shape)] > MAX_FILM_HEIGHT_M
    return np.arange(x_count)[:, None, None] - (back_x[:, None] - undercut)


def _split_by_label(
    sdf_m: FloatArray, grid: CompletionGrid, points: FloatArray, mask: BoolArray, label_image: IntArray | None
) -> list[tuple[FloatArray, BoolArray]]:
    """Return the SDF and mask of each instance in a component. A node has the label of the nearest of `points`."""
    if label_image is None or len(labels := np.unique(label_image[mask])) == 1:
        return [(sdf_m, mask)]
    sample_indices = subsample_indices(len(points), LABEL_POINT_COUNT)
    nearest_indices = KDTree(points[sample_indices]).query(grid.nodes[sdf_m < 0], eps=0.2)[1]
    node_labels = np.zeros(grid.shape, int)
    node_labels[sdf_m < 0] = label_image[mask][sample_indices][nearest_indices]
    return [(np.where(node_labels == label, sdf_m, np.abs(sdf_m)), mask & (label_image == label)) for label in labels]
