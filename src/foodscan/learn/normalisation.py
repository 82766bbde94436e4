"""Transforms into each network's coordinate frame.

Each is an invertible (4, 4) matrix from the item's frame in metres, so predictions can be restored to metric size.
"""

import numpy as np

from foodscan.geometry.arrays import FloatArray, compute_norms
from foodscan.geometry.camera import Camera
from foodscan.geometry.transforms import make_rotation, make_scaling, make_translation, transform_points

# Half the side of the occupancy network's cube, which pads a dish of unit size.
CUBE_HALF_EXTENT = 0.55
TABLE_Z = -0.5
# The camera-aligned frame preserves metric size, in a unit that makes coordinates of order 1.
CLOUD_UNIT_M = 0.05
MIN_RMS_RADIUS_M = 1e-3
REFLECTION_X = np.diag([-1.0, 1, 1, 1])


def make_viewer_centred_transform(camera: Camera, centre: FloatArray) -> FloatArray:
    """Return the motion in the table plane that puts `centre` on the Z axis and the camera on the −Y side."""
    view_direction = centre - camera.camera_to_world[:3, 3]
    azimuth_rad = np.arctan2(view_direction[0], view_direction[1])
    return make_rotation([0, 0, azimuth_rad]) @ make_translation([*-centre[:2], 0])


def make_unit_cube_transform(bounds: FloatArray) -> FloatArray:
    """Return the Hungry Networks frame: the dish's (2, 3) `bounds` centred on the origin, with longest side 1."""
    return make_scaling(1 / float(np.ptp(bounds, axis=0).max())) @ make_translation(-bounds.mean(axis=0))


def make_upright_cube_transform(size_m: float, camera: Camera) -> FloatArray:
    """Return the viewer-centred frame in which a dish of width `size_m` has width 1 and rests on `TABLE_Z`."""
    to_viewer_centred = make_viewer_centred_transform(camera, np.zeros(3))
    return make_translation([0, 0, TABLE_Z]) @ make_scaling(1 / size_m) @ to_viewer_centred


def make_camera_cloud_transform(centroid: FloatArray, camera: Camera) -> FloatArray:
    """Return the Point2Volume frame: the camera's axes, with the origin at the partial cloud's `centroid`."""
    rotation = np.eye(4)
    rotation[:3, :3] = camera.world_to_camera[:3, :3]
    return make_scaling(1 / CLOUD_UNIT_M) @ rotation @ make_translation(-centroid)


def make_upright_cloud_transform(points: FloatArray, camera: Camera) -> FloatArray:
    """Return the viewer-centred frame in which (N, 3) `points` have RMS radius 1 and the table remains at z = 0."""
    return make_scaling(1 / _compute_rms_radius(points)) @ make_viewer_centred_transform(camera, points.mean(axis=0))


def make_principal_axes_transform(points: FloatArray) -> FloatArray:
    """Return a canonical frame for (N, 3) `points`: principal axis along X, non-negative skew, resting on z = 0."""
    centroid = points.mean(axis=0)
    centred_xy = (points - centroid)[:, :2]
    principal_axes = np.linalg.eigh(centred_xy.T @ centred_xy)[1][:, ::-1]
    third_moments = ((centred_xy @ principal_axes) ** 3).sum(axis=0)
    rotation = np.eye(4)
    rotation[:2, :2] = (principal_axes * np.where(third_moments < 0, -1, 1)).T
    translation = make_translation([*-centroid[:2], -points[:, 2].min()])
    return make_scaling(1 / _compute_rms_radius(points)) @ rotation @ translation


def sample_cloud_augmentation(points: FloatArray, log_scale_std: float, rng: np.random.Generator) -> FloatArray:
    """Return a random anisotropic scaling and reflection that preserves the unit RMS radius and the table plane.

    Args:
        points: (N, 3) cloud in the frame of `make_upright_cloud_transform`.
        log_scale_std: Standard deviation of the logarithm of the scale along each axis.
        rng: Source of the axes, the scales and the reflection.
    """
    rotation = make_rotation([0, 0, rng.uniform(0, np.pi)])
    transform = rotation.T @ np.diag([*np.exp(rng.normal(0, log_scale_std, 3)), 1]) @ rotation
    if rng.random() < 0.5:
        transform = REFLECTION_X @ transform
    return make_scaling(1 / _compute_rms_radius(transform_points(transform, points))) @ transform


def _compute_rms_radius(points: FloatArray) -> float:
    return max(float(np.sqrt((compute_norms(points - points.mean(axis=0)) ** 2).mean())), MIN_RMS_RADIUS_M)
