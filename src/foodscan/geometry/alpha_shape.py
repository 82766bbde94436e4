"""The solid alpha shape of a point cloud (Edelsbrunner and Mücke 1994)."""

import numpy as np
from scipy.spatial import Delaunay, KDTree, QhullError

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products, compute_norms
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.topology import label_graph_components

# A ball whose radius is the distance to this many neighbours cannot pass between the points.
NEIGHBOUR_COUNT = 8


def find_solid_tetrahedra(points: FloatArray) -> tuple[Delaunay, BoolArray] | None:
    """Find the Delaunay tetrahedra that a ball of radius alpha cannot reach from outside.

    Alpha is derived from the point spacing. The ordinary alpha shape of surface points would be a hollow shell; the
    flood fill from outside makes it solid.

    Args:
        points: (N, 3) samples of a closed surface.

    Returns:
        The triangulation and the (T,) mask of its solid tetrahedra, or None for too few or coplanar points.
    """
    if len(points) <= NEIGHBOUR_COUNT:
        return None
    alpha_m = np.quantile(KDTree(points).query(points, [NEIGHBOUR_COUNT + 1])[0], 0.9)
    try:
        triangulation = Delaunay(points)
    except QhullError:
        return None
    corners = points[triangulation.simplices]
    # Face k and neighbour k are opposite corner k. The exterior, neighbour -1, becomes one additional node.
    exterior = len(corners)
    is_passable = np.column_stack([_has_larger_circumradius(np.delete(corners, k, axis=1), alpha_m) for k in range(4)])
    neighbours = triangulation.neighbors[is_passable] % (exterior + 1)
    labels = label_graph_components(np.nonzero(is_passable)[0], neighbours, exterior + 1)
    return triangulation, labels[:exterior] != labels[exterior]


def compute_alpha_volume_m3(points: FloatArray) -> float:
    """Return the volume of the solid alpha shape of (N, 3) `points`, or 0 for too few or coplanar points."""
    if (alpha_shape := find_solid_tetrahedra(points - points.mean(axis=0))) is None:
        return 0.0
    triangulation, is_solid = alpha_shape
    corners = triangulation.points[triangulation.simplices[is_solid]]
    edges = corners[:, 1:] - corners[:, :1]
    return float(np.abs(compute_dot_products(edges[:, 0], np.cross(edges[:, 1], edges[:, 2]))).sum() / 6)


def extract_alpha_surface(points: FloatArray) -> Mesh:
    """Return the outward-facing boundary of the solid alpha shape of (N, 3) `points`. It may be non-manifold."""
    if (alpha_shape := find_solid_tetrahedra(points)) is None or not alpha_shape[1].any():
        raise GeometryError(f"The cloud of {len(points)} points encloses no volume.")
    triangulation, is_solid = alpha_shape
    is_neighbour_solid = np.append(is_solid, False)[triangulation.neighbors]
    tetrahedra, opposite_corners = np.nonzero(is_solid[:, None] & ~is_neighbour_solid)
    faces = triangulation.simplices[tetrahedra[:, None], (opposite_corners[:, None] + [1, 2, 3]) % 4]
    boundary = Mesh.from_uniform_colour(points, faces)
    opposite_points = points[triangulation.simplices[tetrahedra, opposite_corners]]
    is_outward = compute_dot_products(boundary.area_vectors, boundary.centroids - opposite_points) > 0
    return Mesh.from_uniform_colour(points, np.where(is_outward[:, None], faces, faces[:, ::-1]))


def _has_larger_circumradius(triangles: FloatArray, radius_m: float) -> BoolArray:
    """Return the (N,) mask of the (N, 3, 3) `triangles` whose circumradius exceeds `radius_m`."""
    edges = np.roll(triangles, 1, axis=1) - triangles
    return compute_norms(edges).prod(axis=1) > 2 * radius_m * compute_norms(np.cross(edges[:, 0], edges[:, 1]))
