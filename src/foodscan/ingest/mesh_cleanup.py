"""Converts a file's parts to one surface in metres: texture baking, welding and winding repair."""

from dataclasses import replace

import numpy as np

from foodscan.errors import ScanError
from foodscan.geometry.arrays import normalise_vectors
from foodscan.geometry.cloud_meshing import compute_outwardness, reconstruct_cloud_surface
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.topology import fix_winding, weld_vertices
from foodscan.ingest.colour_baking import bake_colours
from foodscan.ingest.mesh_parts import MeshPart
from foodscan.ingest.unit_inference import MAX_SCAN_SIZE_M

WELD_TOLERANCE_M = 1e-6
MAX_EDGE_M = 0.006
MAX_TEXTURED_EDGE_M = 0.0015
MAX_FACE_COUNT = 500_000
# The cosine of the largest angle of incidence at which a depth camera measures a surface.
MIN_VIEW_COSINE = 0.2
# A mesh with a lower outwardness is inside out.
MIN_OUTWARDNESS = -0.4


def build_surface_mesh(parts: list[MeshPart], metres_per_unit: float, *, is_camera_at_origin: bool = False) -> Mesh:
    """Return `parts` as one mesh in metres, with outward normals, bounded edge length and baked vertex colours.

    Args:
        parts: Either all meshes or all point clouds.
        metres_per_unit: The length unit of `parts`.
        is_camera_at_origin: Whether `parts` is a triangulated depth image in the camera's coordinate frame.
    """
    merge_parts = _merge_meshes if len(parts[0].faces) else _merge_point_clouds
    mesh = merge_parts(parts, metres_per_unit)
    if not mesh.areas_m2.sum() > 0:
        raise ScanError("The scan has no surface: the total area of its faces is zero. Export it again.")
    if is_camera_at_origin:
        # The Viewer triangulates across depth discontinuities, with faces parallel to the line of sight.
        view_cosines = (normalise_vectors(mesh.area_vectors) * normalise_vectors(mesh.centroids)).sum(axis=1)
        mesh = mesh.select_faces(np.abs(view_cosines) > MIN_VIEW_COSINE)
        is_facing_camera = (mesh.area_vectors * mesh.centroids).sum() < 0
        return mesh if is_facing_camera else mesh.flip_faces()
    outwardness = compute_outwardness(mesh.centroids, normalise_vectors(mesh.area_vectors))
    return mesh.flip_faces() if outwardness < MIN_OUTWARDNESS else mesh


def _merge_point_clouds(parts: list[MeshPart], metres_per_unit: float) -> Mesh:
    points = np.concatenate([part.vertices for part in parts]) * metres_per_unit
    colours = np.concatenate([bake_colours(part).colours for part in parts])
    finite_mask = np.isfinite(points).all(axis=1)
    normals = np.nan_to_num(parts[0].normals[finite_mask]) if len(parts) == 1 and parts[0].normals is not None else None
    if normals is not None and not normals.any():  # Gaussian splats declare normals, and store zeros.
        normals = None
    return reconstruct_cloud_surface(points[finite_mask], colours[finite_mask], normals)


def _merge_meshes(parts: list[MeshPart], metres_per_unit: float) -> Mesh:
    parts = [_select_valid_faces(part, metres_per_unit) for part in parts]
    area_m2 = sum(Mesh.from_uniform_colour(part.vertices, part.faces).areas_m2.sum() for part in parts)
    # This lower bound keeps the subdivision of a large surface close to MAX_FACE_COUNT.
    min_edge_m = 2 * float(np.sqrt(area_m2 / MAX_FACE_COUNT))
    merged = concatenate_meshes([bake_colours(part, max(MAX_TEXTURED_EDGE_M, min_edge_m)) for part in parts])
    if not len(merged.faces):
        return merged
    # Welding at `min_edge_m` decimates by vertex clustering.
    weld_voxel_m = min_edge_m if len(merged.faces) > MAX_FACE_COUNT else WELD_TOLERANCE_M
    merged = fix_winding(weld_vertices(merged, weld_voxel_m))
    return subdivide_mesh(merged, max(MAX_EDGE_M, 2 * min_edge_m))


def _select_valid_faces(part: MeshPart, metres_per_unit: float) -> MeshPart:
    """Return, in metres, the faces whose vertices are finite and near the median."""
    vertices = part.vertices * metres_per_unit
    median = np.nanmedian(vertices[:: max(1, len(vertices) // 1000)], axis=0)
    vertex_mask = (np.abs(vertices - median) < MAX_SCAN_SIZE_M).all(axis=1)
    return replace(part, vertices=vertices).select_faces(vertex_mask[part.faces].all(axis=1))
