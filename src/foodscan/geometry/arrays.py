"""Array type aliases, and vector and grouping functions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating[Any]]
IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]
UInt8Array = NDArray[np.uint8]

# Converts the median absolute deviation of Gaussian noise to its standard deviation. The median is robust to outliers.
MAD_TO_STD = 1.48
UP = np.array([0.0, 0.0, 1.0])
DOWN = np.array([0.0, 0.0, -1.0])

_GOLDEN_RATIO_CONJUGATE = 0.618034


def compute_dot_products(first: FloatArray, second: FloatArray) -> FloatArray:
    """Return the (...) dot products of two (..., D) arrays of vectors."""
    return np.einsum("...i,...i->...", first, second)


def compute_norms(vectors: FloatArray) -> FloatArray:
    """Return the (...) Euclidean norms of (..., D) `vectors`."""
    return np.sqrt(compute_dot_products(vectors, vectors))


def normalise_vectors(vectors: FloatArray) -> FloatArray:
    """Return (..., D) `vectors` scaled to unit length. A zero vector stays zero."""
    return vectors / np.maximum(compute_norms(vectors), 1e-30)[..., None]


def make_box_slices(start: IntArray, end: IntArray) -> tuple[slice, ...]:
    """Return the slices that index the box from `start` (inclusive) to `end` (exclusive), both (D,)."""
    return tuple(map(slice, start.tolist(), end.tolist(), strict=True))


def sum_by_group(group_indices: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    """Return the (group_count, D) sums of the (N, D) `values`, grouped by the (N,) `group_indices`."""
    return np.column_stack([np.bincount(group_indices, column, group_count) for column in values.T])


def average_by_group(group_indices: IntArray, values: FloatArray, group_count: int) -> FloatArray:
    """Return the (group_count, D) means of the (N, D) `values`, grouped by the (N,) `group_indices`."""
    return sum_by_group(group_indices, values, group_count) / np.bincount(group_indices, minlength=group_count)[:, None]


def find_argmin_by_group(group_indices: IntArray, values: FloatArray, group_count: int) -> IntArray:
    """Return the (group_count,) index of the minimum of the (N,) `values` in each group, or -1 for an empty group."""
    minima = np.full(group_count, np.inf)
    np.minimum.at(minima, group_indices, values)
    minimum_indices = np.flatnonzero(values == minima[group_indices])
    argmin = np.full(group_count, -1)
    argmin[group_indices[minimum_indices]] = minimum_indices
    return argmin


def subsample_indices(total_count: int, max_count: int) -> IntArray:
    """Return at most `max_count` evenly distributed indices below `total_count`."""
    if total_count <= max_count:
        return np.arange(total_count)
    strata = np.arange(max_count)
    # Golden-ratio jitter prevents aliasing with the rows of an image.
    return ((strata + strata * _GOLDEN_RATIO_CONJUGATE % 1) * (total_count / max_count)).astype(int)
