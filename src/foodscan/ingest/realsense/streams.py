"""Loads the RealSense SDK, and converts its images to undistorted frames with colour registered to depth."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from foodscan.errors import ScanError, SetupError
from foodscan.geometry.arrays import FloatArray, IntArray, UInt8Array
from foodscan.geometry.camera import Camera, make_pinhole_camera
from foodscan.geometry.rgbd import RGBDFrame

# OpenCV's conversion to RGB for each supported colour format, in order of preference.
COLOUR_CONVERSIONS = {
    "rgb8": None,
    "bgr8": cv2.COLOR_BGR2RGB,
    "rgba8": cv2.COLOR_RGBA2RGB,
    "bgra8": cv2.COLOR_BGRA2RGB,
    "yuyv": cv2.COLOR_YUV2RGB_YUY2,
    "uyvy": cv2.COLOR_YUV2RGB_UYVY,
    "y8": cv2.COLOR_GRAY2RGB,
}
# Distortion is smooth, so the SDK evaluates it on a grid of this spacing and the other pixels are interpolated.
_DISTORTION_GRID_PX = 8
# A pixel without depth gets the colour that it would have at this distance.
_FAR_DEPTH_M = np.float32(1e3)


def load_sdk() -> Any:
    """Return the pyrealsense2 module, or raise `SetupError`."""
    try:
        import pyrealsense2
    except ImportError as error:
        raise SetupError(
            f"RealSense recordings and cameras require pyrealsense2, which failed to load ({error}). On Linux, "
            "install libusb-1.0-0. On macOS, which has no build, use a frame directory or the Viewer's PLY export."
        ) from error
    return pyrealsense2


def get_device_info(device: Any, field_name: str) -> str | None:
    """Return a `camera_info` field of `device`, such as `serial_number` or `name`, or None if it has no value."""
    key = getattr(load_sdk().camera_info, field_name)
    return (device.get_info(key) or None) if device.supports(key) else None


class FrameConverter:
    """Converts a device's depth and colour images to frames.

    The calibration is copied on construction, because the SDK discards it when the device stops.

    Args:
        device: A running camera or playback device.
        profiles: The profiles of its depth stream and, optionally, its colour stream.
        metres_per_unit: Overrides the device's depth scale.
    """

    def __init__(self, device: Any, profiles: Sequence[Any], metres_per_unit: float | None = None) -> None:
        rs = load_sdk()
        video_profiles = {profile.stream_type(): profile.as_video_stream_profile() for profile in profiles}
        if rs.stream.depth not in video_profiles:
            raise ScanError("The recording has no depth stream. Record with the stereo module enabled.")
        depth_profile, colour_profile = video_profiles[rs.stream.depth], video_profiles.get(rs.stream.color)
        self._serial = get_device_info(device, "serial_number")
        self._metres_per_unit = metres_per_unit or device.first_depth_sensor().get_depth_scale()
        self._camera, self._depth_undistortion_map = _convert_intrinsics(depth_profile.get_intrinsics())
        self._colour_format: str | None = None
        if colour_profile is not None:
            self._prepare_registration(depth_profile, colour_profile)

    def build_frame(self, depth: IntArray, colour: np.ndarray | None) -> RGBDFrame:
        """Return the frame for one image of each stream.

        Colour is resampled at the depth pixels. The SDK's own alignment reprojects depth instead, which leaves holes.

        Args:
            depth: (height, width) uint16 depth units.
            colour: An image in the colour stream's resolution and pixel format.
        """
        if self._depth_undistortion_map is not None:
            columns, rows = self._depth_undistortion_map
            depth = np.asarray(cv2.remap(depth, columns, rows, cv2.INTER_NEAREST))
        registered_colour = None
        if colour is not None and self._colour_format is not None:
            registered_colour = self._register_colour(self._convert_to_rgb(colour, self._colour_format), depth)
        return RGBDFrame(depth, self._metres_per_unit, self._camera, registered_colour, self._serial)

    def _prepare_registration(self, depth_profile: Any, colour_profile: Any) -> None:
        """Precompute the depth-to-colour projection. `_colour_format` stays None if registration is impossible."""
        colour_camera, self._colour_undistortion_map = _convert_intrinsics(colour_profile.get_intrinsics())
        try:
            extrinsics = depth_profile.get_extrinsics_to(colour_profile)
            # The SDK stores the rotation in column-major order.
            rotation, translation_m = np.reshape(extrinsics.rotation, (3, 3)).T, extrinsics.translation
        except RuntimeError:
            # Other programs may record no extrinsics. Colour is then usable only if it is already aligned to depth.
            if not np.allclose(colour_camera.K, self._camera.K):
                return
            rotation, translation_m = np.eye(3), np.zeros(3)
        self._colour_format = colour_profile.format().name
        if self._colour_format not in COLOUR_CONVERSIONS:
            raise ScanError(
                f"The colour stream has the unsupported format {self._colour_format}. Record colour as RGB8."
            )
        # A depth pixel at depth z projects to the homogeneous colour pixel z × ray + offset.
        rays = self._camera.compute_pixel_rays() @ (colour_camera.K @ rotation).T
        self._rays = np.ascontiguousarray(rays.transpose(2, 0, 1), np.float32)
        self._offset = (colour_camera.K @ translation_m).astype(np.float32)

    def _convert_to_rgb(self, colour: np.ndarray, colour_format: str) -> np.ndarray:
        """Return `colour` as an undistorted RGB image."""
        conversion = COLOUR_CONVERSIONS[colour_format]
        if conversion is not None:
            colour = cv2.cvtColor(colour.view(np.uint8).reshape(*colour.shape[:2], -1), conversion)
        if self._colour_undistortion_map is not None:
            columns, rows = self._colour_undistortion_map
            colour = cv2.remap(colour, columns, rows, cv2.INTER_LINEAR)
        return colour

    def _register_colour(self, colour: UInt8Array, depth: IntArray) -> UInt8Array:
        depth_m = np.where(depth > 0, depth * np.float32(self._metres_per_unit), _FAR_DEPTH_M)
        x, y, w = (ray * depth_m + offset for ray, offset in zip(self._rays, self._offset, strict=True))
        return np.asarray(cv2.remap(colour, x / w, y / w, cv2.INTER_LINEAR))


def _convert_intrinsics(intrinsics: Any) -> tuple[Camera, FloatArray | None]:
    """Return a stream's pinhole camera, and its undistortion map if the lens has distortion."""
    camera = make_pinhole_camera(
        intrinsics.width, intrinsics.height, intrinsics.fx, intrinsics.fy, intrinsics.ppx, intrinsics.ppy
    )
    if not min(intrinsics.fx, intrinsics.fy) > 0:
        raise ScanError("The stream has no intrinsics. Record at one of the camera's calibrated resolutions.")
    return camera, _compute_undistortion_map(intrinsics, camera) if any(intrinsics.coeffs) else None


def _compute_undistortion_map(intrinsics: Any, camera: Camera) -> FloatArray:
    """Return the (2, height, width) column and row in the distorted image of each pixel of `camera`."""
    rs = load_sdk()
    grid_columns, grid_rows = (
        np.arange(0, size_px + _DISTORTION_GRID_PX, _DISTORTION_GRID_PX) for size_px in (camera.width, camera.height)
    )
    rays = np.stack(np.broadcast_arrays(grid_columns, grid_rows[:, None], 1.0), axis=-1) @ np.linalg.inv(camera.K).T
    distorted_pixels = np.array(
        [[rs.rs2_project_point_to_pixel(intrinsics, ray) for ray in row_rays] for row_rays in rays.tolist()], np.float32
    )
    rows, columns = np.indices((camera.height, camera.width), np.float32) / _DISTORTION_GRID_PX
    return np.stack(cv2.split(cv2.remap(distorted_pixels, columns, rows, cv2.INTER_LINEAR)))
