"""The space behind the food's pixels and above its support, which bounds the food."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from foodscan.estimate.observation import MIN_VIEW_COSINE, DepthObservation
from foodscan.estimate.support_surface import SupportSurface
from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.geometry.image_ops import compute_inset_px, fill_from_nearest, sample_bilinear
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import transform_points

# A larger depth difference between adjacent pixels is an occluding contour, with free space behind it.
DEPTH_DISCONTINUITY_M = 0.003
MAX_SILHOUETTE_POINT_COUNT = 3000
# Food extends no further than this beyond a plate's rim.
MAX_OVERHANG_M = 0.05


@dataclass(frozen=True, eq=False)
class OcclusionVolume:
    """The constraints that one observation places on the food's shape."""

    observation: DepthObservation
    support: SupportSurface
    food_mask: BoolArray
    """(height, width)."""

    @cached_property
    def food_depth_m(self) -> FloatArray:
        """(height, width) depth of the nearest valid food pixel."""
        return fill_from_nearest(self.observation.depth_m, self.food_mask & self.observation.valid_mask)

    @cached_property
    def background_depth_m(self) -> FloatArray:
        """(height, width) depth of the nearest valid pixel that is not food."""
        return fill_from_nearest(self.observation.depth_m, ~self.food_mask & self.observation.valid_mask)

    @cached_property
    def food_points(self) -> FloatArray:
        """(N, 3) back-projection of the food's pixels."""
        rays = self.observation.rays[self.food_mask]
        return self.observation.camera_centre + rays * self.food_depth_m[self.food_mask, None]

    @cached_property
    def side_surfels(self) -> Surfels:
        """The food among the observation's `extra_surfels`; empty for a single frame."""
        observation = self.observation
        surfels = observation.extra_surfels or observation.sample_surfels(np.zeros_like(self.food_mask), 1)
        clearance = self.support.compute_clearance(surfels.points)
        return surfels[(clearance.min_distance_m > DEPTH_DISCONTINUITY_M) & (clearance.inset_m > -MAX_OVERHANG_M)]

    def sample_silhouette_rays(self) -> FloatArray:
        """Return (N, 3) free-space points, evenly spaced along the rays that pass just outside the food."""
        food_image = self.food_mask.view(np.uint8)
        depth_gaps_m = self.background_depth_m - self.food_depth_m
        contour_mask = cv2.dilate(food_image, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))) > food_image
        contour_mask &= depth_gaps_m > DEPTH_DISCONTINUITY_M
        # The ray segments between food and background are concatenated, and sampled as one line.
        segment_ends_m = np.cumsum(depth_gaps_m[contour_mask], dtype=float)
        if not len(segment_ends_m):
            return np.empty((0, 3))
        spacing_m = max(DEPTH_DISCONTINUITY_M, segment_ends_m[-1] / MAX_SILHOUETTE_POINT_COUNT)
        positions_m = np.arange(0, segment_ends_m[-1], spacing_m)
        ray_indices = np.searchsorted(segment_ends_m, positions_m)
        depths_m = self.food_depth_m[contour_mask][ray_indices] + segment_ends_m[ray_indices] - positions_m
        return self.observation.camera_centre + self.observation.rays[contour_mask][ray_indices] * depths_m[:, None]

    def compute_distances_m(self, points: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return two approximate distances for (..., 3) `points`, ignoring the support.

        Returns:
            The signed distance to the occluded space, positive in observed free space; and the depth behind the
            observed food surface, infinite outside the food's silhouette.
        """
        observation = self.observation
        projection = (np.pad(observation.camera.K, (0, 1)) @ observation.camera.world_to_camera).astype(np.float32)
        homogeneous_pixels = transform_points(projection, points)
        silhouette_sdf_m = -compute_inset_px(self.food_mask) * np.float32(observation.pixel_size_m)
        # The margin assigns the space just behind an uncovered plate to the plate, regardless of depth noise.
        surface_depth_m = np.where(self.food_mask, self.food_depth_m, self.background_depth_m)
        occluder_depth_m = surface_depth_m + np.float32(DEPTH_DISCONTINUITY_M)
        channels = np.dstack(
            [self.food_depth_m, observation.view_cosines.clip(MIN_VIEW_COSINE), silhouette_sdf_m, occluder_depth_m]
        )
        food_depth_m, view_cosines, silhouette_sdf_m, occluder_depth_m = sample_bilinear(
            channels, homogeneous_pixels[..., :2] / homogeneous_pixels[..., 2:]
        )
        depth_m = homogeneous_pixels[..., 2]
        behind_food_sdf_m = np.maximum((food_depth_m - depth_m) * view_cosines, silhouette_sdf_m)
        # The near rim of a bowl occludes food too.
        occlusion_sdf_m = np.where(
            silhouette_sdf_m > -observation.pixel_size_m,
            np.minimum(behind_food_sdf_m, occluder_depth_m - depth_m),
            behind_food_sdf_m,
        )
        return occlusion_sdf_m, np.where(silhouette_sdf_m < 0, depth_m - food_depth_m, np.inf)
