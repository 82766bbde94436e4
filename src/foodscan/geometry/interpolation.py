"""Weighted sums of per-vertex values, as sparse matrices."""

import numpy as np
from scipy import sparse

from foodscan.geometry.arrays import FloatArray, IntArray


def build_interpolation_matrix(weights: FloatArray, indices: IntArray, column_count: int) -> sparse.csr_array:
    """Return the sparse (N, column_count) float32 matrix that forms N weighted sums of an array's rows.

    Args:
        weights: Weights that broadcast to (N, K).
        indices: (N, K) rows to combine in each sum.
        column_count: Number of rows in the array that the matrix multiplies.
    """
    row_pointers = np.arange(len(indices) + 1, dtype=np.int32) * indices.shape[1]
    entries = np.broadcast_to(weights, indices.shape).astype(np.float32).ravel()
    return sparse.csr_array((entries, indices.ravel(), row_pointers), shape=(len(indices), column_count))
