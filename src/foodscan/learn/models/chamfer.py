"""The symmetric Chamfer distance (Point2Volume, equation 6)."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from foodscan.geometry.arrays import FloatArray, IntArray

# 1 GiB of float32 distances.
MAX_PAIRS_PER_CHUNK = 2**28


def compute_chamfer_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the (B,) sum of the mean nearest-neighbour distances in both directions.

    Only nearest pairs contribute to the gradient, so the search runs on detached tensors.

    Args:
        first: (B, N, 3) point clouds.
        second: (B, M, 3) point clouds.
    """
    return _compute_nearest_distances(first, second).mean(dim=1) + _compute_nearest_distances(second, first).mean(dim=1)


def _compute_nearest_distances(source: Tensor, target: Tensor) -> Tensor:
    find_nearest = find_nearest_by_kd_tree if source.is_cpu else find_nearest_by_brute_force
    nearest_indices = find_nearest(source.detach(), target.detach())
    return (source - target.gather(1, nearest_indices[..., None].expand(-1, -1, 3))).norm(dim=2)


def find_nearest_by_kd_tree(source: Tensor, target: Tensor) -> Tensor:
    """Return the (B, N) index of the nearest `target` point to each `source` point. Faster on a CPU."""

    def query_tree(source_points: FloatArray, target_points: FloatArray) -> IntArray:
        return KDTree(target_points, balanced_tree=False, compact_nodes=False).query(source_points)[1]

    # A diverged network outputs NaN. The loss reports that, but `KDTree` would raise first.
    clouds = source.nan_to_num().numpy(), target.nan_to_num().numpy()
    with ThreadPoolExecutor(torch.get_num_threads()) as executor:
        return torch.from_numpy(np.stack(list(executor.map(query_tree, *clouds))))


def find_nearest_by_brute_force(source: Tensor, target: Tensor) -> Tensor:
    """Return the (B, N) index of the nearest `target` point to each `source` point. Faster on a GPU."""
    chunk_size = max(1, MAX_PAIRS_PER_CHUNK // (source.shape[1] * target.shape[1]))
    chunks = zip(source.split(chunk_size), target.split(chunk_size), strict=True)
    return torch.cat([torch.cdist(source_chunk, target_chunk).argmin(dim=2) for source_chunk, target_chunk in chunks])
