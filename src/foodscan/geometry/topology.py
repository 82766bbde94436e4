"""Mesh connectivity: vertex clustering, boundaries, connected components and winding."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array, average_by_group
from foodscan.geometry.mesh import Mesh, compute_edge_keys

MAX_FRAGMENT_DISTANCE_M = 0.004
MAX_FRAGMENT_VERTEX_COUNT = 2000


def compute_voxel_indices(points: FloatArray, voxel_m: float, *, centred: bool = True) -> tuple[IntArray, int]:
    """Assign points to the occupied voxels of a regular grid.

    Args:
        points: (N, 3) points.
        voxel_m: Edge length of a voxel.
        centred: Put the minimum of the bounding box at the centre of the first voxel, instead of at its corner.

    Returns:
        The (N,) index of each point's voxel among the occupied voxels, and the number of occupied voxels.
    """
    quantise = np.rint if centred else np.floor
    grid_coordinates = [quantise((axis - axis.min()) / voxel_m).astype(np.int64) for axis in points.T]
    keys = np.ravel_multi_index(grid_coordinates, [axis.max() + 1 for axis in grid_coordinates])
    unique_keys, voxel_indices = np.unique(keys, return_inverse=True)
    return voxel_indices, len(unique_keys)


def average_clusters(
    points: FloatArray, colours: UInt8Array, cluster_indices: IntArray, cluster_count: int
) -> tuple[FloatArray, UInt8Array]:
    """Return the (cluster_count, 3) means of (N, 3) `points` and `colours`, grouped by the (N,) `cluster_indices`."""
    means = average_by_group(cluster_indices, np.hstack([points, colours]), cluster_count)
    return means[:, :3], np.rint(means[:, 3:]).astype(np.uint8)


def weld_vertices(mesh: Mesh, voxel_m: float) -> Mesh:
    """Merge the vertices in each voxel of edge length `voxel_m`. Degenerate faces and labels are dropped."""
    return _merge_vertices(replace(mesh, labels=None), *compute_voxel_indices(mesh.vertices, voxel_m))


def decimate_mesh(mesh: Mesh, max_vertex_count: int) -> Mesh:
    """Return `mesh` reduced to at most `max_vertex_count` vertices by vertex clustering."""
    if len(mesh.vertices) <= max_vertex_count:
        return mesh
    voxel_m = np.sqrt(1.4 * mesh.areas_m2.sum() / max_vertex_count)
    cluster_count = max_vertex_count
    while True:
        voxel_m *= 1.05 * np.sqrt(cluster_count / max_vertex_count)
        # The offset along the normals puts the two sides of a thin wall in different clusters.
        offset_vertices = mesh.vertices + mesh.vertex_normals * voxel_m / 2
        cluster_indices, cluster_count = compute_voxel_indices(offset_vertices, voxel_m)
        if cluster_count <= max_vertex_count:
            return _merge_vertices(mesh, cluster_indices, cluster_count)


def _merge_vertices(mesh: Mesh, cluster_indices: IntArray, cluster_count: int) -> Mesh:
    """Replace each cluster of vertices by its mean, and drop the faces that become degenerate."""
    vertices, colours = average_clusters(mesh.vertices, mesh.colours, cluster_indices, cluster_count)
    faces = cluster_indices[mesh.faces]
    first, second, third = faces.T
    merged_mesh = Mesh(vertices, faces, colours, mesh.labels)
    return merged_mesh.select_faces((first != second) & (second != third) & (third != first))


def find_boundary_vertices(mesh: Mesh) -> BoolArray:
    """Return the (V,) mask of the vertices on an edge that belongs to only one face."""
    edge_keys, face_counts = np.unique(compute_edge_keys(mesh.faces), return_counts=True)
    is_boundary = np.zeros(len(mesh.vertices), bool)
    is_boundary[np.concatenate(np.divmod(edge_keys[face_counts == 1], 1 << 32))] = True
    return is_boundary


def label_graph_components(first: IntArray, second: IntArray, node_count: int) -> IntArray:
    """Return the (node_count,) component labels of the undirected graph with the (E,) edges `first` to `second`."""
    adjacency = coo_array((np.ones(len(first), bool), (first, second)), shape=(node_count, node_count))
    return connected_components(adjacency, directed=False)[1]


def label_mesh_components(mesh: Mesh) -> IntArray:
    """Return the (V,) connected-component label of each vertex."""
    return label_graph_components(mesh.faces[:, :2].ravel(), mesh.faces[:, 1:].ravel(), len(mesh.vertices))


def label_objects(mesh: Mesh) -> IntArray:
    """Return (V,) component labels in which the small fragments of a noisy scan are merged with adjacent components."""
    labels = label_mesh_components(mesh)
    vertex_counts = np.bincount(labels)
    is_fragment = vertex_counts[labels] < np.minimum(vertex_counts.max(), MAX_FRAGMENT_VERTEX_COUNT)
    fragment_vertices = np.flatnonzero(is_fragment)
    if not len(fragment_vertices):
        return labels
    tree = KDTree(mesh.vertices, balanced_tree=False, compact_nodes=False)
    neighbours = tree.query(mesh.vertices[fragment_vertices], k=16, distance_upper_bound=MAX_FRAGMENT_DISTANCE_M)[1]
    rows, columns = np.nonzero(neighbours < len(labels))
    merged_labels = label_graph_components(
        labels[fragment_vertices[rows]], labels[neighbours[rows, columns]], len(vertex_counts)
    )
    return merged_labels[labels]


def find_consistent_flips(
    first: IntArray, second: IntArray, is_opposed: BoolArray, node_count: int
) -> tuple[BoolArray, IntArray]:
    """Find the nodes of a signed graph to flip so that all connected nodes have a consistent orientation.

    Args:
        first: (E,) first node of each edge.
        second: (E,) second node of each edge.
        is_opposed: (E,) mask of the edges whose nodes currently have opposite orientations.
        node_count: Number of nodes.

    Returns:
        The (node_count,) mask of the nodes to flip, and their (node_count,) component labels.
    """
    # In the double cover, each node has an original and a flipped copy, so a component splits into two mirror images.
    labels = label_graph_components(
        np.concatenate([first, first + node_count]),
        np.concatenate([second + node_count * is_opposed, second + node_count * ~is_opposed]),
        2 * node_count,
    )
    original_labels, flipped_labels = labels[:node_count], labels[node_count:]
    return original_labels > flipped_labels, np.minimum(original_labels, flipped_labels)


def fix_winding(mesh: Mesh) -> Mesh:
    """Return `mesh` with every face wound like the majority of its connected component."""
    edge_keys = compute_edge_keys(mesh.faces).ravel()
    order = np.argsort(edge_keys)
    is_repeat = np.concatenate([[False], np.diff(edge_keys[order]) == 0, [False]])
    # Only manifold edges, which occur exactly twice, constrain the winding.
    pair_starts = np.flatnonzero(is_repeat[1:-1] & ~is_repeat[:-2] & ~is_repeat[2:])
    first_half_edges, second_half_edges = order[pair_starts], order[pair_starts + 1]
    is_opposed = mesh.faces.ravel()[first_half_edges] == mesh.faces.ravel()[second_half_edges]
    if not is_opposed.any():
        return mesh
    flip_mask, labels = find_consistent_flips(
        first_half_edges // 3, second_half_edges // 3, is_opposed, len(mesh.faces)
    )
    flip_mask ^= (2 * np.bincount(labels, flip_mask) > np.bincount(labels))[labels]
    return replace(mesh, faces=np.where(flip_mask[:, None], mesh.faces[:, ::-1], mesh.faces))
