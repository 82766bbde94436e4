"""Homogeneous (4, 4) transforms that act on column vectors, and twists.

A twist is (6,): a rotation vector in radians, followed by a translation in metres.
"""

import numpy as np
from numpy.typing import ArrayLike

from foodscan.geometry.arrays import FloatArray, normalise_vectors


def transform_points(transform: FloatArray, points: FloatArray) -> FloatArray:
    """Return (..., 3) `points` after the (4, 4) `transform`."""
    return points @ transform[:3, :3].T + transform[:3, 3]


def transform_column_points(transform: FloatArray, points: FloatArray) -> FloatArray:
    """Transform points that are stored as float32 columns, which is several times faster than `transform_points`.

    Args:
        transform: (..., 4, 4) transforms or (..., 3, 4) projection matrices.
        points: (..., 3, N) points.

    Returns:
        (..., 3, N) points.
    """
    matrix = transform[..., :3, :].astype(np.float32)
    transformed_points = matrix[..., :3] @ points
    transformed_points += matrix[..., 3:]
    return transformed_points


def make_translation(offset_m: ArrayLike) -> FloatArray:
    """Return the transform that translates by the (3,) `offset_m`."""
    transform = np.eye(4)
    transform[:3, 3] = offset_m
    return transform


def make_scaling(factor: float) -> FloatArray:
    """Return the transform that scales uniformly about the origin by `factor`."""
    return np.diag([factor, factor, factor, 1.0])


def make_rotation(vector_rad: ArrayLike) -> FloatArray:
    """Return the rotation about the origin for the (3,) axis-angle `vector_rad`, by Rodrigues' formula."""
    rotation_vector = np.asarray(vector_rad, dtype=float)
    angle_rad = np.linalg.norm(rotation_vector)
    x, y, z = normalise_vectors(rotation_vector)
    skew_matrix = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    transform = np.eye(4)
    transform[:3, :3] += np.sin(angle_rad) * skew_matrix + (1 - np.cos(angle_rad)) * skew_matrix @ skew_matrix
    return transform


def make_rotation_to_z(direction: FloatArray) -> FloatArray:
    """Return the minimal rotation that maps the (3,) `direction` to +Z."""
    axis = np.array([direction[1], -direction[0], 0.0])
    sine = np.linalg.norm(axis)
    unit_axis = axis / sine if sine > 1e-12 else np.array([1.0, 0, 0])
    return make_rotation(np.arctan2(sine, direction[2]) * unit_axis)


def make_transform_from_twist(twist: FloatArray) -> FloatArray:
    """Return the rigid transform that applies the rotation of the (6,) `twist`, and then its translation."""
    return make_translation(twist[3:]) @ make_rotation(twist[:3])
