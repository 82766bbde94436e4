"""A frame stored for integration."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from foodscan.geometry.arrays import FloatArray, UInt8Array
from foodscan.geometry.image_ops import downsample_image, sample_homogeneous
from foodscan.geometry.rgbd import DOWNSAMPLED_FOCAL_PX, RGBDFrame, back_project_valid_pixels, find_depth_edges
from foodscan.geometry.transforms import transform_column_points
from foodscan.segmentation.meal_region import MAX_MEAL_HEIGHT_M

# Mesh vertices are about two pixels apart, so a higher colour resolution would be unused.
COLOUR_DOWNSAMPLING = 2


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A frame cropped to the meal region, with its pose."""

    frame: RGBDFrame
    """Depth only, with 0 at depth discontinuities."""
    colour: UInt8Array | None
    """Downsampled by `COLOUR_DOWNSAMPLING`."""
    pose: FloatArray
    """(4, 4) scene to camera."""

    @classmethod
    def from_frame(cls, frame: RGBDFrame, pose: FloatArray, radius_m: float) -> Self:
        """Crop `frame`, whose (4, 4) pose is `pose`, to the volume within `radius_m` of the scene's Z axis."""
        camera = frame.camera
        window = replace(camera, world_to_camera=pose).compute_box_window(radius_m, MAX_MEAL_HEIGHT_M / 2)
        depth = frame.depth[window]
        depth = depth * ~find_depth_edges(depth, camera)
        colour = None if frame.colour is None else downsample_image(frame.colour[window], COLOUR_DOWNSAMPLING)
        return cls(replace(frame, depth=depth, camera=camera.crop_to_window(window), colour=None), colour, pose)

    @property
    def projection(self) -> FloatArray:
        """(3, 4) scene to homogeneous depth pixels."""
        return self.frame.camera.K @ self.pose[:3]

    def sample_colours(self, points: FloatArray) -> UInt8Array:
        """Return the (N, 3) colours at the projections of (3, N) scene `points`. Unknown colours are black."""
        if self.colour is None:
            return np.zeros(points.T.shape, np.uint8)
        projection = self.frame.camera.downsample(COLOUR_DOWNSAMPLING).K @ self.pose[:3]
        return sample_homogeneous(self.colour, transform_column_points(projection, points))

    def compute_points(self) -> FloatArray:
        """Return (3, N) scene points, 1 to 2 mm apart."""
        stride = int(np.ceil(self.frame.camera.K[0, 0] / DOWNSAMPLED_FOCAL_PX))
        camera_points = back_project_valid_pixels(self.frame.depth_m, self.frame.camera, stride)
        return transform_column_points(np.linalg.inv(self.pose), camera_points)
