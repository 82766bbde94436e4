"""Triangulation of polygon meshes."""

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_dot_products, sum_by_group


def triangulate_polygons(
    vertices: FloatArray, corner_vertex_indices: IntArray, corner_counts: IntArray
) -> tuple[IntArray, IntArray]:
    """Triangulate convex and concave polygons, with their winding. A polygon with under three corners is dropped.

    Args:
        vertices: (V, 3) positions.
        corner_vertex_indices: (C,) vertex index of every corner, polygon by polygon.
        corner_counts: (P,) number of corners of each polygon.

    Returns:
        (F, 3) indices into `corner_vertex_indices`, and the (F,) index of each triangle's polygon.
    """
    if (corner_counts == 3).all():
        return np.arange(len(corner_vertex_indices)).reshape(-1, 3), np.arange(len(corner_counts))
    corner_counts = corner_counts.astype(int)
    triangle_counts = np.maximum(corner_counts - 2, 0)
    corner_starts = np.cumsum(corner_counts) - corner_counts
    triangle_starts = np.cumsum(triangle_counts) - triangle_counts
    polygon_indices = np.repeat(np.arange(len(corner_counts)), triangle_counts)
    apexes = corner_starts[polygon_indices]
    second_corners = apexes + np.arange(len(apexes)) - triangle_starts[polygon_indices] + 1
    triangles = np.column_stack([apexes, second_corners, second_corners + 1])

    # A fan is invalid where one of its triangles faces against the polygon.
    first, second, third = vertices[corner_vertex_indices[triangles.T]]
    area_vectors = np.cross(second - first, third - first)
    polygon_normals = sum_by_group(polygon_indices, area_vectors, len(corner_counts))
    is_inverted = compute_dot_products(area_vectors, polygon_normals[polygon_indices]) < 0
    for index in np.unique(polygon_indices[is_inverted]):
        outline = vertices[corner_vertex_indices[corner_starts[index] :][: corner_counts[index]]]
        local_triangles = _triangulate_concave_polygon(outline, polygon_normals[index])
        triangles[triangle_starts[index] :][: triangle_counts[index]] = corner_starts[index] + local_triangles
    return triangles, polygon_indices


def _triangulate_concave_polygon(outline: FloatArray, normal: FloatArray) -> IntArray:
    """Return the (N - 2, 3) triangles of the (N, 3) `outline`, which winds anticlockwise about `normal`."""
    import manifold3d

    axis = int(np.abs(normal).argmax())
    plane_axes = [(axis + 1) % 3, (axis + 2) % 3][:: 1 if normal[axis] > 0 else -1]
    return np.asarray(manifold3d.triangulate([np.ascontiguousarray(outline[:, plane_axes], float)]), int)
