"""RGB-D frames and operations on depth images. Points are (3, N) float32 here, which is several times faster."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from foodscan.geometry.camera import Camera
from foodscan.geometry.image_ops import downsample_image

# Most D400 cameras report depth in millimetres, which is also Open3D's default.
DEFAULT_METRES_PER_UNIT = 0.001
# At a range of 0.5 m, one pixel at this focal length covers about 1.5 mm.
DOWNSAMPLED_FOCAL_PX = 350
# A larger depth gradient (79° from fronto-parallel) is a discontinuity, or a stereo camera's flying pixels.
MAX_DEPTH_SLOPE = 5.0


@dataclass(frozen=True, eq=False)
class RGBDFrame:
    """A raw depth image with registered colour."""

    depth: IntArray
    """(height, width) uint16 z-depth in sensor units; 0 is invalid."""
    metres_per_unit: float
    camera: Camera
    """The undistorted pinhole model, with an identity pose."""
    colour: UInt8Array | None = None
    """(height, width, 3) sRGB, black where unknown. None if the source has no colour registered to depth."""
    serial: str | None = None
    """The camera's serial number, if the source records it."""

    @property
    def depth_m(self) -> FloatArray:
        """(height, width) float32 z-depth."""
        return self.depth * np.float32(self.metres_per_unit)


@dataclass(frozen=True, eq=False)
class DownsampledFrame:
    """A frame that is smoothed, and downsampled to a focal length of at most `DOWNSAMPLED_FOCAL_PX`."""

    camera: Camera
    depth_m: FloatArray
    """(height, width) z-depth; NaN at holes and discontinuities."""
    grey: FloatArray | None
    """(height, width) intensity from 0 to 255."""

    @classmethod
    def from_frame(cls, frame: RGBDFrame) -> DownsampledFrame:
        """Downsample `frame` by an integer factor."""
        factor = int(np.ceil(frame.camera.K[0, 0] / DOWNSAMPLED_FOCAL_PX))
        camera = frame.camera.downsample(factor)
        depth_m = mask_depth_edges(downsample_image(compute_nan_masked_depth(frame), factor), camera)
        grey = None
        if frame.colour is not None:
            grey = downsample_image(cv2.cvtColor(frame.colour, cv2.COLOR_RGB2GRAY), factor).astype(np.float32)
        return cls(camera, np.asarray(cv2.GaussianBlur(depth_m, (3, 3), 0)), grey)

    @cached_property
    def texture(self) -> FloatArray:
        """(height, width) local contrast from −1 to 1; NaN where unreliable.

        It is a difference of Gaussians of log intensity, which is nearly invariant to shading and exposure.
        """
        if self.grey is None:
            return np.full_like(self.depth_m, np.nan)
        log_intensity = np.log(self.grey + np.float32(16))
        contrast = cv2.GaussianBlur(log_intensity, (5, 5), 0.9) - cv2.GaussianBlur(log_intensity, (11, 11), 2.2)
        # An occluding contour is not fixed to the surface: it is stationary while a circular object rotates.
        is_invalid = np.isnan(self.depth_m) | (self.grey == 0)
        is_unreliable = cv2.dilate(is_invalid.view(np.uint8), np.ones((5, 5), np.uint8)) > 0
        texture = np.asarray(contrast / (np.abs(contrast) + np.float32(0.1)), np.float32)
        texture[is_unreliable] = np.nan
        return texture

    def compute_points(self) -> FloatArray:
        """Return the (3, N) camera-frame points of the pixels with valid depth."""
        return back_project_valid_pixels(self.depth_m, self.camera, 1)


def compute_nan_masked_depth(frame: RGBDFrame) -> FloatArray:
    """Return (height, width) depth in metres with NaN at invalid pixels, so that interpolation propagates holes."""
    depth_m = frame.depth_m
    depth_m[frame.depth == 0] = np.nan
    return depth_m


def find_depth_edges(depth: np.ndarray, camera: Camera) -> BoolArray:
    """Return the mask of the pixels next to a hole (0) or a discontinuity in `depth`, which may have any unit."""
    depth_range = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))
    return depth_range >= depth * np.float32(2 * MAX_DEPTH_SLOPE / camera.K[0, 0])


def mask_depth_edges(depth_m: FloatArray, camera: Camera) -> FloatArray:
    """Return `depth_m` with NaN at the pixels of `find_depth_edges`."""
    return np.where(find_depth_edges(np.fmax(depth_m, 0), camera), np.float32(np.nan), depth_m)


def back_project_valid_pixels(depth_m: FloatArray, camera: Camera, stride: int) -> FloatArray:
    """Return the (3, N) camera-frame points of the pixels with positive depth, in every `stride`th row and column."""
    strided_depth_m = depth_m[::stride, ::stride]
    is_valid = strided_depth_m > 0
    rows, columns = (stride * indices.astype(np.float32) for indices in is_valid.nonzero())
    return camera.back_project_pixels(columns, rows, strided_depth_m[is_valid])
