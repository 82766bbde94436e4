"""Completion of a plate's or an entire dish's scan: holes in the top side, and the unobserved underside."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products, normalise_vectors
from foodscan.geometry.inpainting import inpaint_harmonic
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.plate_interpolation import interpolate_plate_top
from foodscan.measurement.surface_completion import CompletedSurface
from foodscan.segmentation.table import TABLE_CUT_M

# A thinner wall would fall between the nodes of the grid.
MIN_WALL_CELLS = 2.2
DEFAULT_WALL_M = 0.004
MAX_OUTLINE_GAP_M = 0.02


def fill_holes_and_underside(mesh: Mesh, cell_m: float) -> CompletedSurface:
    """Inpaint the height maps of the top side and the underside of an upright scan.

    Args:
        mesh: The scan, with Z up.
        cell_m: The voxel size of the reconstruction, and the resolution of the height maps.
    """
    caster = RayCaster(mesh)
    observed = _thicken_walls(Surfels.from_mesh(mesh), mesh, caster, MIN_WALL_CELLS * cell_m)
    lower_m, upper_m = mesh.bounds
    axes = tuple(slice(lower_m[axis] - 3 * cell_m, upper_m[axis] + 3 * cell_m, cell_m) for axis in (0, 1))
    grid_xy = np.dstack([*np.mgrid[axes]])
    top_m, top_normal_z = _render_height_map(mesh, caster, grid_xy, upper_m[2] + 0.01, -1)
    bottom_m, bottom_normal_z = _render_height_map(mesh, caster, grid_xy, lower_m[2] - 0.01, 1)

    footprint = _fill_footprint(np.isfinite(top_m), round(MAX_OUTLINE_GAP_M / 2 / cell_m))
    is_top_observed, is_bottom_observed = top_normal_z > 0, bottom_normal_z < 0
    interpolated = interpolate_plate_top(top_m, is_top_observed, footprint, cell_m, lower_m[2])
    is_top_observed &= np.abs(top_m - interpolated.heights_m) < TABLE_CUT_M
    top_m, footprint = interpolated.heights_m, interpolated.footprint
    # An underside that is observed through a hole in the top side is at least one wall below it.
    is_bounded = is_bottom_observed & ~is_top_observed & ndimage.binary_erosion(footprint, iterations=3)
    top_m = np.where(is_bounded, np.fmax(top_m, bottom_m + MIN_WALL_CELLS * cell_m), top_m)
    # Where the underside is open, a ray from below hits the back of the top side. The underside is one wall lower.
    wall_m = max(DEFAULT_WALL_M, MIN_WALL_CELLS * cell_m)
    back_face_m = np.where(footprint & ~is_bottom_observed, np.where(bottom_normal_z > 0, bottom_m, top_m), np.inf)
    max_bottom_m = _offset_downwards(back_face_m, wall_m / cell_m, cell_m)
    is_fixed = is_bottom_observed | (footprint & ~ndimage.binary_erosion(footprint))
    bottom_m = np.where(is_bottom_observed, bottom_m, max_bottom_m)
    bottom_m = inpaint_harmonic(bottom_m, is_fixed, np.where(footprint, max_bottom_m, np.inf))

    top = triangulate_height_map(grid_xy, top_m, footprint & ~is_top_observed, footprint, cell_m)
    bottom = triangulate_height_map(grid_xy, bottom_m, footprint & ~is_bottom_observed, footprint, cell_m)
    inferred = Surfels.concatenate([Surfels.from_mesh(top), Surfels.from_mesh(bottom.flip_faces())])
    colours = observed.colours[observed.find_approximate_nearest(inferred.points)]
    return CompletedSurface(observed, replace(inferred, colours=colours))


def _fill_footprint(mask: BoolArray, radius_cells: int) -> BoolArray:
    """Fill the holes of `mask`, including those that a gap of up to 2 × `radius_cells` connects to the outside."""
    padding = radius_cells + 1
    dilated = ndimage.distance_transform_edt(np.pad(~mask, padding, constant_values=True)) <= radius_cells
    closed_mask = ndimage.distance_transform_edt(ndimage.binary_fill_holes(dilated)) > radius_cells
    return mask | closed_mask[padding:-padding, padding:-padding]


def _thicken_walls(surface: Surfels, mesh: Mesh, caster: RayCaster, min_thickness_m: float) -> Surfels:
    """Offset the underside of walls thinner than `min_thickness_m`. The top side, which bounds the food, stays."""
    underside_indices = np.flatnonzero(surface.normals[:, 2] < 0)
    normals = surface.normals[underside_indices]
    hits = caster.cast_rays(surface.points[underside_indices] - normals * 1e-5, -normals)
    is_wall = compute_dot_products(normalise_vectors(mesh.area_vectors[hits.face_indices]), normals) < -0.8
    points = surface.points.copy()
    points[underside_indices] += normals * (np.maximum(min_thickness_m - hits.distances, 0) * is_wall)[:, None]
    return replace(surface, points=points)


def _render_height_map(
    mesh: Mesh, caster: RayCaster, grid_xy: FloatArray, origin_z_m: float, direction_z: int
) -> tuple[FloatArray, FloatArray]:
    """Cast vertical rays. Return the (X, Y) height and normal Z component of the first hits, with NaN for a miss."""
    origins = np.insert(grid_xy.reshape(-1, 2), 2, origin_z_m, axis=1)
    hits = caster.cast_rays(origins, np.array([0.0, 0.0, direction_z]))
    normal_z = normalise_vectors(mesh.area_vectors[hits.face_indices])[:, 2]
    layers = np.where(hits.face_indices >= 0, [origin_z_m + direction_z * hits.distances, normal_z], np.nan)
    heights_m, normal_z = layers.reshape(2, *grid_xy.shape[:2])
    return heights_m, normal_z


def _offset_downwards(heights_m: FloatArray, distance_cells: float, cell_m: float) -> FloatArray:
    """Return the surface `distance_cells` beneath a height map along its normal, by erosion with a sphere."""
    radius = int(distance_cells)
    squared_heights = distance_cells**2 - (np.mgrid[-radius : radius + 1, -radius : radius + 1] ** 2).sum(axis=0)
    sphere_m = np.sqrt(np.maximum(squared_heights, 0)) * cell_m
    return ndimage.grey_erosion(heights_m, footprint=squared_heights >= 0, structure=sphere_m)


def triangulate_height_map(
    grid_xy: FloatArray, heights_m: FloatArray, region_mask: BoolArray, footprint: BoolArray, cell_m: float
) -> Mesh:
    """Return the upward faces that have all their vertices in `footprint`, and at least two in `region_mask`."""
    nodes = np.arange(heights_m.size).reshape(heights_m.shape)
    a, b, c, d = (corner.ravel() for corner in (nodes[:-1, :-1], nodes[1:, :-1], nodes[1:, 1:], nodes[:-1, 1:]))
    faces = np.concatenate([np.column_stack([a, b, c]), np.column_stack([a, c, d])])
    face_mask = footprint.ravel()[faces].all(axis=1) & (region_mask.ravel()[faces].sum(axis=1) >= 2)
    mesh = Mesh.from_uniform_colour(np.dstack([grid_xy, heights_m]).reshape(-1, 3), faces)
    return subdivide_mesh(mesh.select_faces(face_mask), 2 * cell_m)
