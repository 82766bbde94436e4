"""Maximal inscribed spheres of the food: a sampled medial axis transform.

Behind each observed surfel lies a largest tangent sphere that stays inside the occlusion volume. These spheres capture
local symmetry, and complete an apple, a sausage or a donut exactly. Under a heap or a soup they extend below the
support, and they may protrude through a rough surface; shape completion clips both.
"""

from dataclasses import dataclass

import numpy as np

from foodscan.estimate.occlusion_volume import DEPTH_DISCONTINUITY_M, OcclusionVolume
from foodscan.geometry.arrays import FloatArray, compute_dot_products, subsample_indices
from foodscan.geometry.image_ops import dilate_mask
from foodscan.geometry.surfels import Surfels

SPHERE_COUNT = 400
MAX_RADIUS_M = 0.5
# Normals are unreliable at more grazing angles.
MIN_SEED_VIEW_COSINE = 0.4
# The uncovered plate in this band around the food limits the spheres, with a tolerance for its noise.
PLATE_BAND_PX = 12
PLATE_POINT_COUNT = 800
PLATE_TOLERANCE_M = 0.0006
# The distances from this many points to all spheres fit in the CPU cache.
BATCH_SIZE = 512


@dataclass(frozen=True)
class InscribedSpheres:
    """N spheres, whose union approximates the food."""

    centres: FloatArray
    """(N, 3)."""
    radii_m: FloatArray
    """(N,)."""

    @classmethod
    def from_occlusion_volume(cls, volume: OcclusionVolume) -> InscribedSpheres:
        """Return the maximal spheres tangent to a sample of the food's surfels."""
        observation, food_mask = volume.observation, volume.food_mask
        mean_view_cosine = observation.view_cosines[food_mask & observation.valid_mask].mean()
        seed_mask = food_mask & (observation.view_cosines > np.fmin(MIN_SEED_VIEW_COSINE, mean_view_cosine))
        side_seeds = volume.side_surfels[subsample_indices(len(volume.side_surfels), SPHERE_COUNT // 2)]
        seeds = Surfels.concatenate([observation.sample_surfels(seed_mask, SPHERE_COUNT), side_seeds])

        plate = observation.sample_surfels(~food_mask & dilate_mask(food_mask, PLATE_BAND_PX), PLATE_POINT_COUNT)
        # The table and a bowl's outside are below the support, where spheres are unconstrained.
        plate = plate[volume.support.compute_clearance(plate.points).distance_m > -2 * DEPTH_DISCONTINUITY_M]
        obstacles = np.concatenate([plate.points + PLATE_TOLERANCE_M * plate.normals, volume.sample_silhouette_rays()])
        radii_m = _compute_max_radii_m(seeds, obstacles)
        return cls(seeds.points - seeds.normals * radii_m[:, None], radii_m)

    def compute_sdf_m(self, points: FloatArray) -> FloatArray:
        """Return the (M,) approximate signed distance from (M, 3) `points` to the union of the spheres.

        The distance to one sphere is the power of the point divided by the diameter, which is linear in
        (x, y, z, |p|², 1).
        """
        lifted_points = np.column_stack([points, compute_dot_products(points, points), np.ones(len(points))])
        constant_terms = compute_dot_products(self.centres, self.centres) - self.radii_m**2
        coefficients = np.column_stack([-2 * self.centres, np.ones(len(constant_terms)), constant_terms])
        coefficients = (coefficients / (2 * self.radii_m[:, None])).astype(np.float32)
        batches = np.array_split(lifted_points.astype(np.float32), len(points) // BATCH_SIZE + 1)
        return np.concatenate([(coefficients @ batch.T).min(axis=0) for batch in batches])


def _compute_max_radii_m(seeds: Surfels, obstacles: FloatArray) -> FloatArray:
    """Return the radius of the largest sphere behind and tangent to each seed that excludes all (M, 3) `obstacles`."""
    points, normals, obstacles = (array.astype(np.float32) for array in (seeds.points, seeds.normals, obstacles))
    depths_m = compute_dot_products(points, normals)[:, None] - normals @ obstacles.T
    squared_distances_m2 = (
        compute_dot_products(points, points)[:, None]
        + compute_dot_products(obstacles, obstacles)
        - 2 * points @ obstacles.T
    )
    curvatures = 2 * depths_m / (squared_distances_m2 + 1e-7)
    return 1 / curvatures.max(axis=1, initial=1 / MAX_RADIUS_M).astype(float)
