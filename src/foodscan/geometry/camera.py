"""The pinhole camera, in OpenCV's convention: x right, y down, z forward, pixel centres at integer coordinates."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from foodscan.geometry.arrays import UP, FloatArray, make_box_slices, normalise_vectors
from foodscan.geometry.transforms import transform_points

MIN_WINDOW_SIZE_PX = 16


class PixelWindow(NamedTuple):
    """A rectangle of pixels. It indexes an image directly: `image[window]`."""

    rows: slice
    columns: slice


@dataclass(frozen=True, eq=False)
class Camera:
    """The image size, intrinsics and extrinsics of a pinhole camera."""

    width: int
    height: int
    K: FloatArray
    """(3, 3) intrinsic matrix, in pixels."""
    world_to_camera: FloatArray
    """(4, 4) extrinsic matrix, in metres."""

    @property
    def camera_to_world(self) -> FloatArray:
        """(4, 4) inverse of `world_to_camera`."""
        return np.linalg.inv(self.world_to_camera)

    def project(self, points: FloatArray) -> FloatArray:
        """Return the (..., 2) pixel coordinates (column, row) of (..., 3) world `points`."""
        homogeneous_pixels = transform_points(self.world_to_camera, points) @ self.K.T
        return homogeneous_pixels[..., :2] / homogeneous_pixels[..., 2:]

    def back_project(self, depth_m: FloatArray) -> FloatArray:
        """Return the (height, width, 3) world points of the (height, width) z-depth image `depth_m`."""
        return transform_points(self.camera_to_world, self.compute_pixel_rays() * depth_m[..., None])

    def back_project_pixels(self, columns: np.ndarray, rows: np.ndarray, depth_m: FloatArray) -> FloatArray:
        """Return (3, N) float32 points in the camera frame, from (N,) `columns`, `rows` and z-depths `depth_m`."""
        (fx, _, cx), (_, fy, cy), _ = self.K.tolist()
        return np.array([(columns - cx) / fx * depth_m, (rows - cy) / fy * depth_m, depth_m], np.float32)

    def compute_pixel_grid(self) -> tuple[FloatArray, FloatArray]:
        """Return the (width,) columns and the (height, 1) rows of the pixel centres, as float32."""
        return np.arange(self.width, dtype=np.float32), np.arange(self.height, dtype=np.float32)[:, None]

    def compute_pixel_rays(self) -> FloatArray:
        """Return the (height, width, 3) ray directions in the camera frame, scaled to z = 1."""
        rays = np.ones((self.height, self.width, 3))
        rays[..., 0] = (np.arange(self.width) - self.K[0, 2]) / self.K[0, 0]
        rays[..., 1] = (np.arange(self.height)[:, None] - self.K[1, 2]) / self.K[1, 1]
        return rays

    def generate_rays(self, columns: FloatArray, rows: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the world-frame rays through the given image coordinates.

        Args:
            columns: Horizontal pixel coordinates.
            rows: Vertical pixel coordinates, which broadcast with `columns` to a shape (...).

        Returns:
            The (3,) camera centre, and (..., 3) directions with unit length along the optical axis.
        """
        camera_to_world = self.camera_to_world
        pixel_to_direction = (camera_to_world[:3, :3] @ np.linalg.inv(self.K)).astype(np.float32)
        directions = np.stack(
            [per_column * columns + (per_row * rows + offset) for per_column, per_row, offset in pixel_to_direction]
        )
        return camera_to_world[:3, 3].astype(np.float32), np.moveaxis(directions, 0, -1)

    def compute_box_window(self, radius_m: float, height_m: float) -> PixelWindow:
        """Return the window that contains the world-frame box |x|, |y| ≤ `radius_m`, 0 ≤ z ≤ `height_m`."""
        corners = np.array(list(product([-radius_m, radius_m], [-radius_m, radius_m], [0, height_m])))
        homogeneous_pixels = transform_points(self.world_to_camera, corners) @ self.K.T
        # Clamping the depth projects a corner behind the camera far outside the image, instead of mirroring it.
        pixels = homogeneous_pixels[:, :2] / np.maximum(homogeneous_pixels[:, 2:], 1e-3)
        image_size = np.array([self.width, self.height])
        start = np.clip(pixels.min(axis=0), 0, (image_size - MIN_WINDOW_SIZE_PX).clip(0)).astype(int)
        end = np.clip(pixels.max(axis=0), start + MIN_WINDOW_SIZE_PX, image_size).astype(int)
        columns, rows = make_box_slices(start, end)
        return PixelWindow(rows, columns)

    def crop_to_window(self, window: tuple[slice, slice]) -> Camera:
        """Return the camera for the (rows, columns) `window`, which may extend outside the image."""
        rows, columns = window
        intrinsics = self.K - [[0, 0, columns.start], [0, 0, rows.start], [0, 0, 0]]
        return replace(self, width=columns.stop - columns.start, height=rows.stop - rows.start, K=intrinsics)

    def downsample(self, factor: int) -> Camera:
        """Return the camera for an image that `downsample_image` has reduced by `factor`."""
        (fx, _, cx), (_, fy, cy), _ = self.K / factor
        centre_offset_px = (factor - 1) / (2 * factor)
        intrinsics = _make_intrinsics(fx, fy, cx - centre_offset_px, cy - centre_offset_px)
        return replace(self, width=self.width // factor, height=self.height // factor, K=intrinsics)

    def double_resolution(self) -> Camera:
        """Return the camera with the same field of view, and twice the width and height."""
        upsampling = np.array([[2, 0, 0.5], [0, 2, 0.5], [0, 0, 1]])
        return replace(self, width=2 * self.width, height=2 * self.height, K=upsampling @ self.K)


def make_pinhole_camera(width: int, height: int, fx: float, fy: float, cx: float, cy: float) -> Camera:
    """Return a camera with an identity pose, from its focal lengths and principal point in pixels."""
    return Camera(width, height, _make_intrinsics(fx, fy, cx, cy), np.eye(4))


def make_look_at_transform(camera_centre: FloatArray, target: FloatArray) -> FloatArray:
    """Return `world_to_camera` for a camera at `camera_centre` that faces `target` with zero roll. +Z is up."""
    forward = normalise_vectors(target - camera_centre)
    is_vertical = np.hypot(*forward[:2]) <= 1e-9
    right = np.array([1.0, 0.0, 0.0]) if is_vertical else normalise_vectors(np.cross(forward, UP))
    world_to_camera = np.eye(4)
    world_to_camera[:3, :3] = right, np.cross(forward, right), forward
    world_to_camera[:3, 3] = -world_to_camera[:3, :3] @ camera_centre
    return world_to_camera


def _make_intrinsics(fx: float, fy: float, cx: float, cy: float) -> FloatArray:
    return np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1.0]])
