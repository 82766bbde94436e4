"""A dish subdivided finely enough that per-vertex irradiance resolves its shadows."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_norms, normalise_vectors
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.srgb import to_linear
from foodscan.geometry.subdivision import compute_edge_lengths, split_long_edges
from foodscan.rendering.quality import RayBudget

# Faces whose normals are this close to −Z are never visible, so they are not subdivided.
UNDERSIDE_COSINE = 0.8
# Irradiance varies fastest on curved surfaces: an edge counts as this much longer for each radian between its normals.
CURVATURE_WEIGHT = 3.0


@dataclass(frozen=True)
class ShadingSurface:
    """The same surface as the dish, with more vertices."""

    ray_caster: RayCaster
    normals: FloatArray
    """(V, 3) unit vertex normals."""
    albedo: FloatArray
    """(V, 3) linear RGB."""
    budget: RayBudget

    @classmethod
    def from_mesh(cls, dish: Mesh, budget: RayBudget, thread_count: int) -> Self:
        """Subdivide `dish` to the edge length of `budget`, and build a ray caster with `thread_count` threads."""
        attributes = np.hstack([dish.vertices, dish.vertex_normals, to_linear(dish.colours)], dtype=np.float32)
        is_underside = dish.area_vectors[:, 2] < -UNDERSIDE_COSINE * dish.areas_m2
        max_edge_m = float(compute_norms(np.ptp(dish.bounds, axis=0))) / budget.edges_per_diagonal
        attributes, faces = split_long_edges(
            attributes,
            dish.faces[~is_underside],
            max_edge_m,
            compute_lengths=_compute_weighted_lengths_m,
            max_new_vertices=budget.max_new_vertices,
        )
        vertices, normals, albedo = (np.ascontiguousarray(columns) for columns in np.hsplit(attributes, 3))
        mesh = Mesh.from_uniform_colour(vertices, np.concatenate([faces, dish.faces[is_underside]], dtype=np.int32))
        return cls(RayCaster(mesh, thread_count), normalise_vectors(normals), albedo, budget)


def _compute_weighted_lengths_m(attributes: FloatArray, faces: IntArray) -> FloatArray:
    """Return the (F, 3) curvature-weighted edge lengths, given (V, 9) positions, normals and albedos."""
    normal_changes = compute_edge_lengths(attributes[:, 3:], faces)
    return compute_edge_lengths(attributes, faces) * (1 + CURVATURE_WEIGHT * normal_changes)
