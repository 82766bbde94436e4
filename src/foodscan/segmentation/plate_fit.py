"""Metrics of the fit between a dish and an empty plate, shared by full scans and single views."""

from dataclasses import dataclass, replace

import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products
from foodscan.geometry.registration import Correspondences
from foodscan.geometry.surfels import Surfels
from foodscan.segmentation.plate_outline import SECTOR_COUNT, compute_sectors

SECTORS_PER_BIN = 3
BIN_COUNT = SECTOR_COUNT // SECTORS_PER_BIN
# Food explains an unmatched part of a plate, but nothing explains a conflict, so conflicts have more weight.
CONFLICT_WEIGHT = 2


@dataclass(frozen=True)
class PlateFitTolerances:
    """The limits that classify the correspondences between a dish and a plate."""

    inlier_distance_m: float
    """Two observations of one plate agree to within this almost everywhere."""
    tukey_scale_m: float = 0.0015
    """The residual at which a correspondence's contribution to the inlier area reaches zero."""
    max_parallel_distance_m: float = 0.004
    """A parallel surface between `tukey_scale_m` and this height above a plate can be a different plate."""
    min_parallel_cosine: float = 0.99

    def widen_to(self, min_distance_m: float) -> PlateFitTolerances:
        """Return the tolerances with `inlier_distance_m` and `tukey_scale_m` raised to at least `min_distance_m`."""
        return replace(
            self,
            inlier_distance_m=max(self.inlier_distance_m, min_distance_m),
            tukey_scale_m=max(self.tukey_scale_m, min_distance_m),
        )

    def find_inliers(self, matches: Correspondences) -> BoolArray:
        """Return the (N,) mask of the `matches` that lie on the plate and have a non-zero weight."""
        return (np.abs(matches.residuals_m) < self.inlier_distance_m) & (matches.areas_m2 > 0)

    def find_parallel_offsets(self, matches: Correspondences, dish: Surfels) -> BoolArray:
        """Return the (N,) mask of the `matches` where the registered `dish` is parallel to the plate, but above it."""
        cosines = compute_dot_products(dish.normals[matches.source_indices], matches.normals)
        is_above = (matches.residuals_m > self.tukey_scale_m) & (matches.residuals_m < self.max_parallel_distance_m)
        return is_above & (cosines > self.min_parallel_cosine)

    def compute_inlier_area_m2(self, matches: Correspondences) -> float:
        """Return the area of the `matches`, weighted by their proximity to the plate."""
        return float(matches.compute_tukey_weights(self.tukey_scale_m).sum())


# A scan averages many depth frames, so it follows its plate more closely than a single frame does.
SCAN_TOLERANCES = PlateFitTolerances(inlier_distance_m=0.001)
FRAME_TOLERANCES = PlateFitTolerances(inlier_distance_m=0.0015)


@dataclass(frozen=True)
class PlateFit:
    """The pose of a dish on a plate, and the evidence for and against that plate."""

    dish_to_plate: FloatArray
    """(4, 4)."""
    inlier_area_m2: float
    conflict_area_m2: float
    """Area of the dish that food cannot explain, such as surface beneath the plate's top side."""
    rim_coverage: float
    """The fraction of the plate's circumference that has inliers."""

    @property
    def score_m2(self) -> float:
        """The evidence for this plate. Higher is better."""
        return self.inlier_area_m2 - CONFLICT_WEIGHT * self.conflict_area_m2

    @property
    def conflict_ratio(self) -> float:
        """`conflict_area_m2` divided by `inlier_area_m2`."""
        return self.conflict_area_m2 / max(self.inlier_area_m2, 1e-12)


def compute_angular_bins(points: FloatArray) -> np.ndarray:
    """Return the (N,) index, below `BIN_COUNT`, of the azimuth of each of the (N, 3) `points` about the Z axis."""
    return compute_sectors(points)[0] // SECTORS_PER_BIN


def compute_angular_coverage(points: FloatArray) -> float:
    """Return the fraction of the circumference about the Z axis that the (N, 3) `points` cover."""
    return len(np.unique(compute_angular_bins(points))) / BIN_COUNT
