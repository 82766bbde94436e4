"""Smooth interpolation of the missing cells of a height map."""

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray

RELAXATION_ITERATIONS = 24


def inpaint_harmonic(
    heights_m: FloatArray, fixed_mask: BoolArray, max_heights_m: FloatArray | None = None
) -> FloatArray:
    """Solve Laplace's equation on a height map by coarse-to-fine Jacobi relaxation.

    Args:
        heights_m: (X, Y) heights. Only the finite values in `fixed_mask` are used.
        fixed_mask: (X, Y) the cells that keep their height.
        max_heights_m: (X, Y) an upper bound on the other cells.
    """
    fixed_mask = fixed_mask & np.isfinite(heights_m)
    shape = fixed_mask.shape
    max_heights_m = np.full(shape, np.inf) if max_heights_m is None else max_heights_m
    fixed_m = np.where(fixed_mask, heights_m, 0)
    if min(shape) > 4:
        # Relaxation converges slowly across a wide hole, so it starts from the solution at half the resolution.
        counts = _stack_2x2_blocks(fixed_mask).sum(axis=0)
        means_m = _stack_2x2_blocks(fixed_m).sum(axis=0) / np.maximum(counts, 1)
        coarse_m = inpaint_harmonic(means_m, counts > 0, _stack_2x2_blocks(max_heights_m).mean(axis=0))
        solution_m = coarse_m.repeat(2, axis=0).repeat(2, axis=1)[: shape[0], : shape[1]]
    else:
        solution_m = np.full(shape, fixed_m.sum() / max(int(fixed_mask.sum()), 1))
    for _ in range(RELAXATION_ITERATIONS):
        solution_m = np.where(fixed_mask, fixed_m, np.minimum(ndimage.uniform_filter(solution_m, 3), max_heights_m))
    return solution_m


def _stack_2x2_blocks(image: FloatArray | BoolArray) -> FloatArray:
    padded = np.pad(image, [(0, size % 2) for size in image.shape], mode="edge")
    return np.stack([padded[row::2, column::2] for row in (0, 1) for column in (0, 1)])
