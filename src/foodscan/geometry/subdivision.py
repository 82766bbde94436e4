"""Adaptive subdivision of triangle meshes by edge splitting."""

from collections.abc import Callable

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_dot_products, compute_norms, normalise_vectors
from foodscan.geometry.mesh import Mesh, compute_edge_keys

# Vertex normals more than 35° apart indicate a crease, not a smooth curve.
CREASE_COSINE = 0.82


def compute_edge_lengths(attributes: FloatArray, faces: IntArray) -> FloatArray:
    """Return the (F, 3) Euclidean edge lengths in the first three of the `attributes`. Edge k starts at corner k."""
    corners = attributes[:, :3].take(faces, axis=0)
    return compute_norms(np.roll(corners, -1, axis=1) - corners)


def _interpolate_linear(first: FloatArray, second: FloatArray) -> FloatArray:
    return (first + second) / 2


def _interpolate_on_arc(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the midpoints of the arcs between vertices whose last three attributes are their normals."""
    midpoints = _interpolate_linear(first, second)
    midpoints[:, -3:] = normalise_vectors(midpoints[:, -3:])
    sagitta_m = compute_dot_products(second[:, :3] - first[:, :3], second[:, -3:] - first[:, -3:]) / 8
    is_smooth = compute_dot_products(first[:, -3:], second[:, -3:]) > CREASE_COSINE
    midpoints[:, :3] += midpoints[:, -3:] * (sagitta_m * is_smooth)[:, None]
    return midpoints


def subdivide_mesh(mesh: Mesh, max_edge_m: float, *, curved: bool = False) -> Mesh:
    """Return `mesh`, without labels, subdivided until no edge is longer than `max_edge_m`.

    Args:
        mesh: The mesh to subdivide.
        max_edge_m: Maximum edge length.
        curved: Place new vertices on the arcs that the vertex normals imply. The vertices of a scan lie on the true
            surface, but its planar faces lie inside a convex one, which biases the volume.
    """
    attributes = np.hstack([mesh.vertices, mesh.colours, *([mesh.vertex_normals] if curved else [])])
    interpolate = _interpolate_on_arc if curved else _interpolate_linear
    attributes, faces = split_long_edges(attributes, mesh.faces, max_edge_m, interpolate)
    return Mesh(np.ascontiguousarray(attributes[:, :3]), faces, np.rint(attributes[:, 3:6]).astype(np.uint8))


def split_long_edges(
    attributes: FloatArray,
    faces: IntArray,
    max_edge_m: float,
    interpolate: Callable[[FloatArray, FloatArray], FloatArray] = _interpolate_linear,
    *,
    compute_lengths: Callable[[FloatArray, IntArray], FloatArray] = compute_edge_lengths,
    max_new_vertices: float = np.inf,
) -> tuple[FloatArray, IntArray]:
    """Split every edge that is longer than `max_edge_m`, repeatedly and without T-junctions.

    Args:
        attributes: (V, 3 + A) vertex positions, followed by any other attributes.
        faces: (F, 3) vertex indices.
        max_edge_m: Maximum edge length.
        interpolate: Maps the attributes of the edges' endpoints to those of their midpoints.
        compute_lengths: The edge metric. Maps `attributes` and `faces` to (F, 3) lengths in metres.
        max_new_vertices: Subdivision stops after the pass in which this number of new vertices is reached.

    Returns:
        `attributes` with the new vertices appended, and the new faces.
    """
    finished_faces = []
    max_vertex_count = len(attributes) + max_new_vertices
    while len(faces) and len(attributes) < max_vertex_count:
        edge_lengths_m = compute_lengths(attributes, faces)
        needs_split = (edge_lengths_m > max_edge_m).any(axis=1)
        finished_faces.append(faces[~needs_split])
        # Splitting the longest edge first avoids sliver triangles.
        face_indices = np.flatnonzero(needs_split)[:, None]
        corner_order = (edge_lengths_m[needs_split].argmax(axis=1)[:, None] + np.arange(3)) % 3
        faces = faces[face_indices, corner_order]
        is_long = edge_lengths_m[face_indices, corner_order] > max_edge_m
        edge_keys, edge_indices = np.unique(compute_edge_keys(faces)[is_long], return_inverse=True)
        midpoint_indices = np.full(faces.shape, -1)
        midpoint_indices[is_long] = len(attributes) + edge_indices
        midpoints = interpolate(attributes[edge_keys >> 32], attributes[edge_keys & 0xFFFFFFFF])
        attributes = np.concatenate([attributes, midpoints])
        for edge in range(3):
            faces, midpoint_indices = _split_faces(faces, midpoint_indices, edge)
    return attributes, np.concatenate([*finished_faces, faces])


def _split_faces(faces: IntArray, midpoint_indices: IntArray, edge: int) -> tuple[IntArray, IntArray]:
    """Bisect the faces that have a midpoint on `edge`. Each half inherits the midpoint of its other original edge."""
    is_split = midpoint_indices[:, edge] >= 0
    next_edge, previous_edge = (edge + 1) % 3, (edge + 2) % 3
    new_faces, new_midpoint_indices = faces[is_split], midpoint_indices[is_split]
    new_faces[:, edge] = faces[is_split, next_edge] = midpoint_indices[is_split, edge]
    new_midpoint_indices[:, previous_edge] = midpoint_indices[is_split, next_edge] = -1
    return np.concatenate([faces, new_faces]), np.concatenate([midpoint_indices, new_midpoint_indices])
