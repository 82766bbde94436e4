"""One camera's depth image of a meal, in table coordinates: Z is up and the table is at z = 0."""

from dataclasses import dataclass, replace
from functools import cached_property

import cv2
import numpy as np

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    UInt8Array,
    compute_dot_products,
    normalise_vectors,
    subsample_indices,
)
from foodscan.geometry.camera import Camera
from foodscan.geometry.image_ops import fill_from_nearest
from foodscan.geometry.mesh import DEFAULT_COLOUR
from foodscan.geometry.rgbd import find_depth_edges
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation_to_z, make_translation

# The bilateral filter does not average depths that differ by much more than its range sigma, so silhouettes stay sharp.
BILATERAL_RANGE_SIGMA_M = 0.002
BILATERAL_DIAMETER_PX = 5
NORMAL_BLUR_SIGMA_PX = 1.8
# Areas and distances scale with the view cosine, so it is clamped at grazing angles.
MIN_VIEW_COSINE = 0.3
# Lower bound of an estimated depth noise, and the noise assumed for a mesh.
MIN_NOISE_M = 0.0003


@dataclass(frozen=True, eq=False)
class DepthObservation:
    """A depth image and the maps derived from it. Images are (height, width), at about 1 mm per pixel on the meal."""

    camera: Camera
    raw_depth_m: FloatArray
    """Depth along the optical axis; 0 marks a missing measurement."""
    colour: UInt8Array | None
    noise_m: float
    """The standard deviation of `raw_depth_m`."""
    extra_surfels: Surfels | None = None
    """The surface that a scan or a fused clip contains but that is occluded from `camera`."""
    covers_all_sides: bool = False
    """Whether `extra_surfels` covers every side of the meal."""
    is_table_observed: bool = True
    """If false, the table's height is assumed."""

    @cached_property
    def valid_mask(self) -> BoolArray:
        """The pixels that have a measurement and are not on a depth edge."""
        return (self.raw_depth_m > 0) & ~find_depth_edges(self.raw_depth_m, self.camera)

    @cached_property
    def depth_m(self) -> FloatArray:
        """The bilaterally filtered depth. An invalid pixel has the depth of the nearest valid pixel."""
        filtered_m = cv2.bilateralFilter(
            self.raw_depth_m, BILATERAL_DIAMETER_PX, BILATERAL_RANGE_SIGMA_M, BILATERAL_DIAMETER_PX / 4
        )
        return fill_from_nearest(filtered_m, self.valid_mask)

    @cached_property
    def rays(self) -> FloatArray:
        """(height, width, 3) ray directions, scaled to one metre of depth."""
        return (self.camera.compute_pixel_rays() @ self.camera.world_to_camera[:3, :3]).astype(np.float32)

    @cached_property
    def camera_centre(self) -> FloatArray:
        """(3,) position of the camera."""
        return self.camera.camera_to_world[:3, 3].astype(np.float32)

    @cached_property
    def points(self) -> FloatArray:
        """(height, width, 3) back-projection of `depth_m`."""
        return self.camera_centre + self.rays * self.depth_m[..., None]

    @cached_property
    def normals(self) -> FloatArray:
        """(height, width, 3) unit normals, smoothed over a few pixels but not across depth discontinuities."""
        interior_mask = cv2.erode(self.valid_mask.view(np.uint8), np.ones((3, 3), np.uint8))
        weights = interior_mask[..., None].astype(np.float32) + 1e-6
        x_tangents, y_tangents = (
            cv2.GaussianBlur(cv2.Sobel(self.points, -1, dx, 1 - dx, ksize=1) * weights, (0, 0), NORMAL_BLUR_SIGMA_PX)
            for dx in (1, 0)
        )
        # Far from any valid pixel, the tangents are so small that their products would underflow in float32.
        return normalise_vectors(np.cross(y_tangents * 1e6, x_tangents * 1e6))

    @cached_property
    def view_cosines(self) -> FloatArray:
        """The cosine of the angle between each normal and the direction to the camera."""
        return -compute_dot_products(self.normals, normalise_vectors(self.rays))

    @cached_property
    def pixel_size_m(self) -> float:
        """The width of a pixel at the distance of the meal."""
        return float(np.linalg.norm(self.camera_centre) / self.camera.K[0, 0])

    def sample_surfels(self, mask: BoolArray, max_count: int) -> Surfels:
        """Return up to `max_count` evenly spaced valid pixels of `mask`, with areas that sum to the masked surface."""
        candidate_indices = np.flatnonzero(mask & self.valid_mask)
        indices = candidate_indices[subsample_indices(len(candidate_indices), max_count)]
        points, normals = (image.reshape(-1, 3)[indices].astype(float) for image in (self.points, self.normals))
        projected_area_m2 = self.pixel_size_m**2 * len(candidate_indices) / max(len(indices), 1)
        areas_m2 = projected_area_m2 / self.view_cosines.ravel()[indices].clip(MIN_VIEW_COSINE)
        if self.colour is None:
            colours = np.full(points.shape, DEFAULT_COLOUR, np.uint8)
        else:
            colours = self.colour.reshape(-1, 3)[indices]
        return Surfels(points, normals, areas_m2, colours)

    def crop_to_window(self, window: tuple[slice, slice]) -> DepthObservation:
        """Return the observation of the (rows, columns) in `window`."""
        raw_depth_m = np.ascontiguousarray(self.raw_depth_m[window])
        colour = None if self.colour is None else np.ascontiguousarray(self.colour[window])
        return replace(self, camera=self.camera.crop_to_window(window), raw_depth_m=raw_depth_m, colour=colour)

    def align_to_plane(self, point: FloatArray, normal: FloatArray) -> DepthObservation:
        """Return the observation in coordinates whose table is the plane through `point` with the unit `normal`."""
        to_table = make_rotation_to_z(normal) @ make_translation(-normal * (point @ normal))
        camera = replace(self.camera, world_to_camera=self.camera.world_to_camera @ np.linalg.inv(to_table))
        extra_surfels = self.extra_surfels and self.extra_surfels.apply_transform(to_table)
        return replace(self, camera=camera, extra_surfels=extra_surfels)
