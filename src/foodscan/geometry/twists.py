"""Twists of rigid transforms. Separate from `transforms`, because reading a dataset must not import SciPy."""

import numpy as np
from scipy.spatial.transform import Rotation

from foodscan.geometry.arrays import FloatArray


def compute_twists(transforms: FloatArray) -> FloatArray:
    """Return the (N, 6) twists of (N, 4, 4) rigid `transforms`: the inverse of `make_transform_from_twist`."""
    return np.hstack([Rotation.from_matrix(transforms[:, :3, :3]).as_rotvec(), transforms[:, :3, 3]])
