"""The surface under the food: the height map of a plate's top side, or the table plane."""

from dataclasses import dataclass, field
from functools import cached_property

import cv2
import numpy as np

from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.image_ops import sample_bilinear
from foodscan.geometry.transforms import transform_points

CELL_M = 0.0012
# Bound on the horizontal position error of a plate's wall and lip, as three standard deviations.
MAX_LATERAL_ERROR_M = 0.0025


@dataclass(frozen=True, eq=False)
class PlateHeightMap:
    """A plate's top side as a square grid centred on the Z axis. The column index increases with x."""

    heights_m: FloatArray
    """(N, N) float32. Cells outside the rim have the rim's height."""
    inset_m: FloatArray
    """(N, N) signed distance from the rim, positive inside."""

    @staticmethod
    def compute_cell_centres(radius_m: float) -> FloatArray:
        """Return the (N, N, 2) cell centres of a height map that covers `radius_m` with a margin."""
        half_size = int((radius_m + 4 * MAX_LATERAL_ERROR_M) / CELL_M)
        axis_m = np.arange(-half_size, half_size + 1, dtype=np.float32) * CELL_M
        return np.stack(np.meshgrid(axis_m, axis_m), axis=-1)

    @cached_property
    def channels(self) -> FloatArray:
        """(N, N, 4): height, slope along x, slope along y, and inset."""
        slopes = (cv2.Sobel(self.heights_m, -1, dx, 1 - dx, scale=1 / (8 * CELL_M)) for dx in (1, 0))
        return np.dstack([self.heights_m, *slopes, self.inset_m])

    def sample_channels(self, points: FloatArray) -> FloatArray:
        """Return the (4, ...) `channels`, interpolated at the x and y of (..., 3) `points`."""
        return sample_bilinear(self.channels, points[..., :2] / CELL_M + len(self.heights_m) // 2)


@dataclass(frozen=True)
class Clearance:
    """The positions of points relative to a support surface."""

    distance_m: FloatArray
    """Signed distance along the support's normal, positive above it."""
    min_distance_m: FloatArray
    """`distance_m` minus the part that a lateral error of the plate could explain."""
    inset_m: FloatArray
    """Signed distance from the rim, positive inside."""


@dataclass(frozen=True, eq=False)
class SupportSurface:
    """A plate, or the table plane if `height_map` is None."""

    height_map: PlateHeightMap | None = None
    table_to_plate: FloatArray = field(default_factory=lambda: np.eye(4))
    """(4, 4) transform from table coordinates to those of `height_map`."""
    plate_id: str | None = None
    """The id of the reference plate, or None for an inferred plate or the table."""
    height_std_m: float = 0.0001
    """The standard deviation of the support's height under the food."""
    is_floor_occluded: bool = False
    alternatives: tuple[SupportSurface, ...] = ()
    """Other reference plates that fit equally well."""

    @property
    def has_plate(self) -> bool:
        """Whether the support is a plate, recognised or inferred."""
        return self.height_map is not None

    @property
    def height_range_m(self) -> tuple[float, float]:
        """The minimum and maximum height. The minimum can be negative if the table's height is assumed."""
        if self.height_map is None:
            return 0.0, 0.0
        heights_m = self.height_map.heights_m - self.table_to_plate[2, 3]
        return float(heights_m.min()), float(heights_m.max())

    def compute_clearance(self, points: FloatArray) -> Clearance:
        """Return the clearance of (..., 3) `points` in table coordinates."""
        if self.height_map is None:
            return Clearance(points[..., 2], points[..., 2], np.full(points.shape[:-1], np.inf))
        local_points = transform_points(self.table_to_plate.astype(points.dtype), points)
        height_m, slope_x, slope_y, inset_m = self.height_map.sample_channels(local_points)
        slope = np.hypot(slope_x, slope_y)
        normal_z = 1 / np.sqrt(1 + slope**2)
        distance_m = (local_points[..., 2] - height_m) * normal_z
        return Clearance(distance_m, distance_m - MAX_LATERAL_ERROR_M / 3 * slope * normal_z, inset_m)
