"""A noise model of a RealSense active stereo camera."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products, normalise_vectors
from foodscan.geometry.camera import Camera

# Block matching correlates the errors of adjacent pixels. This is the standard deviation of the correlation kernel.
NOISE_CORRELATION_PX = 1.5
# The probability of valid depth falls from 1 to 0 between these incidence angles, as the projected pattern stretches.
DROPOUT_ANGLES_DEG = (70.0, 85.0)


@dataclass(frozen=True)
class StereoSensor:
    """The parameters of a stereo depth camera. The defaults describe a D415 at 1280 × 720."""

    baseline_m: float = 0.055
    focal_px: float = 930.0
    """The sensor's native focal length, independent of the size of the image to which noise is added."""
    disparity_noise_px: float = 0.08
    disparity_step_px: float = 1 / 32
    depth_unit_m: float = 0.001


D415 = StereoSensor()


def add_sensor_noise(
    depth_m: FloatArray, camera: Camera, rng: np.random.Generator, sensor: StereoSensor = D415
) -> FloatArray:
    """Add noise, quantisation, stereo occlusion and dropout to an exact depth image.

    The noise has constant variance in disparity. In depth, its standard deviation is therefore
    depth² × disparity noise / (focal length × baseline).

    Args:
        depth_m: (height, width) z-depth; 0 is invalid.
        camera: The camera of `depth_m`.
        rng: Source of randomness.
        sensor: The sensor to simulate.

    Returns:
        (height, width) float32 z-depth in metres; 0 is invalid.
    """
    is_valid = depth_m > 0
    disparity_at_1m_px = sensor.focal_px * sensor.baseline_m
    disparity_px = disparity_at_1m_px / np.where(is_valid, depth_m, 1)
    correlation_px = NOISE_CORRELATION_PX * camera.K[0, 0] / sensor.focal_px
    noise = _generate_correlated_noise(depth_m.shape, correlation_px, rng)
    disparity_px = disparity_px + sensor.disparity_noise_px * noise
    disparity_px = _quantise_values(disparity_px, sensor.disparity_step_px).clip(sensor.disparity_step_px)
    is_dropped = _find_stereo_occlusions(depth_m, camera.K[0, 0] * sensor.baseline_m)
    is_dropped |= rng.random(depth_m.shape) > _compute_detection_probability(depth_m, camera)
    noisy_depth_m = _quantise_values(disparity_at_1m_px / disparity_px, sensor.depth_unit_m)
    return np.where(is_valid & ~is_dropped, noisy_depth_m, 0).astype(np.float32)


def _quantise_values(values: FloatArray, step: float) -> FloatArray:
    return np.round(values / step) * step


def _generate_correlated_noise(shape: tuple[int, ...], std_px: float, rng: np.random.Generator) -> FloatArray:
    """Return white noise filtered by a Gaussian kernel of `std_px`, with unit variance."""
    radius_px = int(np.ceil(2 * std_px))
    kernel = np.exp(-0.5 * (np.arange(-radius_px, radius_px + 1) / std_px) ** 2)
    kernel = normalise_vectors(kernel).astype(np.float32)
    noise = rng.standard_normal((shape[0] + 2 * radius_px, shape[1] + 2 * radius_px), dtype=np.float32)
    for _ in range(2):
        noise = (np.lib.stride_tricks.sliding_window_view(noise, len(kernel), axis=0) @ kernel).T
    return noise


def _find_stereo_occlusions(depth_m: FloatArray, disparity_at_1m_px: float) -> BoolArray:
    """Return the mask of the left imager's pixels that are occluded in the right imager."""
    # Points that are visible to both imagers satisfy the ordering constraint along each row.
    with np.errstate(divide="ignore"):
        right_columns = np.where(depth_m > 0, np.arange(depth_m.shape[1]) - disparity_at_1m_px / depth_m, np.inf)
    return np.minimum.accumulate(right_columns[:, ::-1], axis=1)[:, ::-1] < right_columns


def _compute_detection_probability(depth_m: FloatArray, camera: Camera) -> FloatArray:
    """Return the probability that each pixel has valid depth, from its angle of incidence."""
    rays = camera.compute_pixel_rays().astype(np.float32)
    vertical_tangents, horizontal_tangents = np.gradient(rays * depth_m[..., None], axis=(0, 1))
    normals = normalise_vectors(np.cross(horizontal_tangents, vertical_tangents))
    view_cosines = np.abs(compute_dot_products(normals, normalise_vectors(rays)))
    return np.interp(np.degrees(np.arccos(view_cosines.clip(0, 1))), DROPOUT_ANGLES_DEG, (1, 0))
