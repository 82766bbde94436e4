"""Multiresolution isosurface extraction (MISE) from an occupancy network: 32 → 64 → 128 cells, then marching cubes."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.transforms import make_translation
from foodscan.geometry.voxel_grid import SDFGrid, compute_narrow_band
from foodscan.learn.normalisation import CUBE_HALF_EXTENT

if TYPE_CHECKING:
    from foodscan.learn.models.hungry_networks import HungryNetworks

RESOLUTIONS = (32, 64, 128)
QUERY_CHUNK_SIZE = 8192


@torch.no_grad()
def predict_occupancy_grids(model: HungryNetworks, image: Tensor) -> FloatArray:
    """Return the (2, 129, 129, 129) dish and plate logits for a (3, H, W) `image`, relative to the threshold."""
    encoding = model.encoder(image[None])
    threshold_logit = float(torch.tensor(model.options.threshold).logit())

    def evaluate_logits(points: FloatArray) -> FloatArray:
        chunks = image.new_tensor(points).split(QUERY_CHUNK_SIZE)
        logits = torch.cat([model.decode_logits(encoding, chunk[None])[0] for chunk in chunks])
        return logits.cpu().numpy() - threshold_logit

    return evaluate_multiresolution_grids(evaluate_logits)


def evaluate_multiresolution_grids(evaluate_fields: Callable[[FloatArray], FloatArray]) -> FloatArray:
    """Return S implicit fields on a (S, 129, 129, 129) grid: exact near any zero crossing, and interpolated elsewhere.

    Args:
        evaluate_fields: Maps (N, 3) points in the network's cube to (N, S) values, which are positive inside a solid.
    """
    size = RESOLUTIONS[0] + 1
    is_evaluated = np.ones((size,) * 3, bool)
    grids = evaluate_fields(_compute_node_positions(np.argwhere(is_evaluated), size)).T.reshape(-1, size, size, size)
    for resolution in RESOLUTIONS[1:]:
        size = resolution + 1
        grids = functional.interpolate(torch.tensor(grids)[None], size, mode="trilinear", align_corners=True)[0].numpy()
        is_evaluated, is_coarse_evaluated = np.zeros((size,) * 3, bool), is_evaluated
        is_evaluated[::2, ::2, ::2] = is_coarse_evaluated
        # A thin plate can pass between coarse nodes, so the boundary is propagated until it reaches no new node.
        while len(flat_indices := np.flatnonzero(_find_boundary_nodes(grids > 0) & ~is_evaluated)):
            node_indices = np.transpose(np.unravel_index(flat_indices, is_evaluated.shape))
            values = evaluate_fields(_compute_node_positions(node_indices, size))
            grids.reshape(len(grids), -1)[:, flat_indices] = values.T
            is_evaluated.flat[flat_indices] = True
    return grids


def extract_mesh(grid: FloatArray) -> Mesh | None:
    """Return the watertight zero isosurface of a (129, 129, 129) `grid` in the network's frame, or None if empty."""
    if not (grid > 0).any():
        return None
    cell_size = 2 * CUBE_HALF_EXTENT / RESOLUTIONS[-1]
    mesh = SDFGrid(-grid, np.zeros(3, int), cell_size).extract_isosurface()
    # `SDFGrid` nodes are cell centres, half a cell from the grid's corner.
    return mesh.apply_transform(make_translation([-CUBE_HALF_EXTENT - cell_size / 2] * 3))


def _compute_node_positions(node_indices: IntArray, size: int) -> FloatArray:
    return (node_indices * (2 * CUBE_HALF_EXTENT / (size - 1)) - CUBE_HALF_EXTENT).astype(np.float32)


def _find_boundary_nodes(is_inside: BoolArray) -> BoolArray:
    """Return the (X, Y, Z) mask of nodes whose 26-neighbourhood crosses the surface of any solid in (S, X, Y, Z)."""
    dilate = partial(compute_narrow_band, before=1, after=1)
    return np.any([dilate(solid_mask) & dilate(~solid_mask) for solid_mask in is_inside], axis=0)
