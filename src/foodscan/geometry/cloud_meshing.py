"""Normal estimation and open-surface reconstruction for point clouds."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.spatial import KDTree

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import (
    FloatArray,
    IntArray,
    UInt8Array,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
    sum_by_group,
)
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import average_clusters, compute_voxel_indices, find_consistent_flips
from foodscan.geometry.voxel_grid import SDFGrid, compute_narrow_band, extract_observed_isosurface

MIN_POINT_COUNT = 200
NEIGHBOUR_COUNT = 14
MIN_CELL_M = 0.0015
MAX_NODE_COUNT = 4e7
# A point that represents more than this multiple of the median area is an isolated outlier.
MAX_AREA_RATIO = 10
# A component whose mean normal is longer than this is planar.
MIN_PLANAR_MEAN_NORMAL = 0.97


def _make_fibonacci_directions(count: int) -> FloatArray:
    """Return (count, 3) unit vectors that cover the sphere evenly."""
    z = np.linspace(-1, 1, count)
    azimuths_rad = np.arange(count) * 2.4  # The golden angle.
    return np.column_stack([*np.sqrt(1 - z**2) * [np.cos(azimuths_rad), np.sin(azimuths_rad)], z])


_PROBE_DIRECTIONS = _make_fibonacci_directions(96)


def compute_outwardness(points: FloatArray, normals: FloatArray) -> float:
    """Return the mean cosine between a set of directions and the normals of the extreme points in those directions.

    For (N, 3) `points`, it is near 1 if the (N, 3) `normals` face outwards, and near −1 if they face inwards.
    """
    stride = max(1, len(points) // 5000)
    extreme_indices = (points[::stride] @ _PROBE_DIRECTIONS.T).argmax(axis=0) * stride
    return float(compute_dot_products(normals[extreme_indices], _PROBE_DIRECTIONS).mean())


def reconstruct_cloud_surface(points: FloatArray, colours: UInt8Array, normals: FloatArray | None) -> Mesh:
    """Reconstruct the surface that a point cloud samples. Regions without points remain open.

    Args:
        points: (N, 3) points.
        colours: (N, 3) sRGB.
        normals: (N, 3) outward normals, or None to estimate them.

    Raises:
        GeometryError: The cloud has fewer than `MIN_POINT_COUNT` distinct points.
    """
    # Voxel averaging removes the noise that would dominate the normals of a dense cloud.
    voxel_indices, voxel_count = compute_voxel_indices(points, MIN_CELL_M)
    if voxel_count < MIN_POINT_COUNT:
        raise GeometryError(
            f"The point cloud has only {voxel_count} distinct points, but a surface needs at least {MIN_POINT_COUNT}. "
            "Export the complete scan."
        )
    points, colours = average_clusters(points, colours, voxel_indices, voxel_count)
    distances_m, neighbour_indices = KDTree(points).query(points, NEIGHBOUR_COUNT)
    areas_m2 = np.pi * distances_m[:, -1] ** 2 / NEIGHBOUR_COUNT
    if normals is None:
        normals = _estimate_oriented_normals(points, neighbour_indices)
    else:
        normals = normalise_vectors(sum_by_group(voxel_indices, normals, voxel_count))
    surfels = Surfels(points, normals, areas_m2, colours)
    return _extract_mls_surface(surfels[areas_m2 < MAX_AREA_RATIO * np.median(areas_m2)])


def _estimate_oriented_normals(points: FloatArray, neighbour_indices: IntArray) -> FloatArray:
    """Estimate (N, 3) normals by local PCA, and propagate their orientation along a minimum spanning tree."""
    centred_neighbours = points[neighbour_indices] - points[neighbour_indices].mean(axis=1, keepdims=True)
    normals = np.linalg.eigh(centred_neighbours.transpose(0, 2, 1) @ centred_neighbours)[1][..., 0]

    first, second = np.arange(len(points)).repeat(NEIGHBOUR_COUNT - 1), neighbour_indices[:, 1:].ravel()
    cosines, out_of_plane = _compare_normals(points, normals, first, second)
    edge_costs = coo_array((2 - np.abs(cosines) + out_of_plane, (first, second)), (len(points),) * 2)
    first, second = minimum_spanning_tree(edge_costs).nonzero()
    is_opposed = _compare_normals(points, normals, first, second)[0] < 0
    flip_mask, labels = find_consistent_flips(first, second, is_opposed, len(points))
    normals[flip_mask] *= -1

    centroid = points.mean(axis=0)
    for component in np.split(np.argsort(labels), np.flatnonzero(np.diff(np.sort(labels))) + 1):
        mean_normal = normals[component].mean(axis=0)
        if compute_norms(mean_normal) > MIN_PLANAR_MEAN_NORMAL:
            # A planar component is the supporting surface, and faces the rest of the cloud.
            sign = mean_normal @ (centroid - points[component].mean(axis=0))
        else:
            sign = compute_outwardness(points[component], normals[component])
        normals[component] *= np.copysign(1, sign)
    return normals


def _compare_normals(
    points: FloatArray, normals: FloatArray, first: IntArray, second: IntArray
) -> tuple[FloatArray, FloatArray]:
    """Return, for the edges `first` to `second`, the cosine between the normals and the out-of-plane component.

    One normal is reflected in the edge's bisecting plane, so the two sides of a thin wall agree when they face apart.
    """
    directions = normalise_vectors(points[second] - points[first])
    first_sines = compute_dot_products(normals[first], directions)
    second_sines = compute_dot_products(normals[second], directions)
    cosines = compute_dot_products(normals[first], normals[second]) - 2 * first_sines * second_sines
    return cosines, np.abs(first_sines) + np.abs(second_sines)


def _extract_mls_surface(surfels: Surfels) -> Mesh:
    """Mesh the zero set of the implicit moving least squares (MLS) distance to the nearest tangent planes."""
    spacing_m = float(np.sqrt(np.median(surfels.areas_m2)))
    memory_limited_cell_m = float(np.cbrt(np.ptp(surfels.points, axis=0).prod() / MAX_NODE_COUNT))
    cell_m = max(MIN_CELL_M, 0.8 * spacing_m, memory_limited_cell_m)
    grid = SDFGrid.from_points(surfels.points, cell_m, margin_cells=4)
    seed_mask = np.zeros(grid.values.shape, bool)
    seed_mask[grid.find_nearest_nodes(surfels.points)] = True
    band = compute_narrow_band(seed_mask)

    nodes = (np.argwhere(band) + grid.start + 0.5) * cell_m
    distances_m, neighbour_indices = surfels.tree.query(nodes, 5)
    neighbour_normals = surfels.normals[neighbour_indices]
    weights = np.exp((distances_m[:, :1] ** 2 - distances_m**2) / cell_m**2)
    weights *= compute_dot_products(neighbour_normals, surfels.normals[neighbour_indices[:, :1]]) > 0
    # Measuring along the bisector of two normals cancels the offset between a curved surface and its tangent planes.
    mean_normals = normalise_vectors((neighbour_normals * weights[..., None]).sum(axis=1))
    bisectors = normalise_vectors(neighbour_normals + mean_normals[:, None])
    plane_distances_m = compute_dot_products(nodes[:, None] - surfels.points[neighbour_indices], bisectors)
    sdf = np.full(band.shape, np.nan, np.float32)
    sdf[band] = (plane_distances_m * weights).sum(axis=1) / weights.sum(axis=1) / cell_m

    isosurface = extract_observed_isosurface(sdf, complete_cells_only=True)
    if isosurface is None:
        raise GeometryError("The point cloud's normals define no surface. Export it as a mesh, or without normals.")
    vertices, faces = (isosurface.vertices + (grid.start + 0.5)) * cell_m, isosurface.faces
    offsets = surfels.compute_offsets(vertices)
    mesh = Mesh(vertices, faces, surfels.colours[offsets.nearest_indices])
    is_supported = (offsets.tangential_distance_m < 1.2 * spacing_m) & (np.abs(offsets.normal_distance_m) < cell_m / 2)
    is_outward = compute_dot_products(mesh.area_vectors, surfels.normals[offsets.nearest_indices[faces[:, 0]]]) >= 0
    return mesh.select_faces(is_supported[faces].all(axis=1) & is_outward)
