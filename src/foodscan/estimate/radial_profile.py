"""The lower envelope of a dish in concentric rings.

A plate descends from its rim to a level floor, and is the lowest surface in every ring.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.segmentation.plate_outline import PlateOutline

RING_WIDTH_M = 0.003
MIN_POINTS_PER_RING = 8
MIN_HEIGHT_TOLERANCE_M = 0.0007
MIN_PLATE_RADIUS_M = 0.03
# A ring has the plate's colour if this fraction of its lowest points has.
MIN_PLATE_COLOUR_FRACTION = 0.3
# The top of the rim is within this many outermost rings.
RIM_RING_COUNT = 3
# The depth below the rim that a plate must reach, by its outline's inlier fraction. A less regular outline requires
# more, because a pizza also has a raised edge, but an irregular one.
MIN_DEPTH_BY_INLIER_FRACTION_M = {0.9: 0.001, 0.7: 0.015}
MIN_DEPTH_WITH_FLOOR_BY_INLIER_FRACTION_M = {0.9: 0.001, 0.4: 0.005}
# A floor is at least this many level rings with the plate's colour. A higher level surface is food.
MIN_FLOOR_RING_COUNT = 4
MAX_FLOOR_HEIGHT_M = 0.015


@dataclass(frozen=True)
class RadialProfile:
    """R rings of equal width in normalised radius, ordered from the centre outwards."""

    outline: PlateOutline
    min_heights_m: FloatArray
    """(R,) robust minimum height of each ring; infinite for a ring with too few points."""
    has_plate_colour: BoolArray
    """(R,) whether the lowest points of each ring have the plate's colour."""
    height_tolerance_m: float
    """Heights that differ by less are treated as equal."""

    @classmethod
    def from_points(
        cls,
        heights_m: FloatArray,
        normalised_radii: FloatArray,
        has_plate_colour: BoolArray,
        outline: PlateOutline,
        noise_m: float,
    ) -> RadialProfile:
        """Bin N points into rings.

        Args:
            heights_m: (N,) heights above the table.
            normalised_radii: (N,) radii relative to `outline`, all less than 1.
            has_plate_colour: (N,) mask of the points that have the plate's colour.
            outline: The outline of the dish's rim.
            noise_m: The standard deviation of the heights.
        """
        ring_count = max(round(outline.radius_m / RING_WIDTH_M), 2 * RIM_RING_COUNT)
        ring_indices = (normalised_radii * ring_count).astype(int)
        min_heights_m = np.full(ring_count, np.inf)
        ring_has_plate_colour = np.zeros(ring_count, bool)
        height_tolerance_m = max(MIN_HEIGHT_TOLERANCE_M, noise_m)
        for ring_index in np.flatnonzero(np.bincount(ring_indices) >= MIN_POINTS_PER_RING):
            is_in_ring = ring_indices == ring_index
            # A low quantile: food may cover most of a ring, and the true minimum is noise.
            rank = max(is_in_ring.sum() // 8, MIN_POINTS_PER_RING // 2) - 1
            min_heights_m[ring_index] = np.sort(heights_m[is_in_ring])[rank]
            is_lowest = is_in_ring & (heights_m < min_heights_m[ring_index] + height_tolerance_m)
            ring_has_plate_colour[ring_index] = has_plate_colour[is_lowest].mean() > MIN_PLATE_COLOUR_FRACTION
        return cls(outline, min_heights_m, ring_has_plate_colour, height_tolerance_m)

    @property
    def normalised_radii(self) -> FloatArray:
        """(R,) normalised radius of the middle of each ring."""
        return (np.arange(len(self.min_heights_m)) + 0.5) / len(self.min_heights_m)

    @cached_property
    def rim_index(self) -> int:
        """The index of the highest of the outer rings."""
        outer_heights_m = np.nan_to_num(self.min_heights_m[-RIM_RING_COUNT:], posinf=-1)
        return len(self.min_heights_m) - RIM_RING_COUNT + int(outer_heights_m.argmax())

    @cached_property
    def monotonic_heights_m(self) -> FloatArray:
        """(R,) running minimum of the heights from the rim inwards, which removes food that rises above the plate."""
        inner_heights_m = np.minimum.accumulate(self.min_heights_m[self.rim_index :: -1])[::-1]
        outer_heights_m = np.minimum(self.min_heights_m[self.rim_index + 1 :], inner_heights_m[-1])
        return np.concatenate([inner_heights_m, outer_heights_m])

    @cached_property
    def lowest_ring_mask(self) -> BoolArray:
        """(rim_index,) mask of the rings inside the rim that are within tolerance of the second lowest."""
        inner_heights_m = self.min_heights_m[: self.rim_index]
        return inner_heights_m < np.partition(inner_heights_m, 1)[1] + self.height_tolerance_m

    @property
    def is_plate(self) -> bool:
        """Whether the profile descends inwards from its edge. Food on the table rises inwards from its edge."""
        rim_height_m = self.min_heights_m[self.rim_index]
        inward_heights_m = self.min_heights_m[self.rim_index // 3 : self.rim_index][::-1]
        inward_heights_m = inward_heights_m[np.isfinite(inward_heights_m)]
        if self.outline.radius_m < MIN_PLATE_RADIUS_M or np.isinf(rim_height_m) or len(inward_heights_m) < 2:
            return False
        if abs(self.monotonic_heights_m[0]) < 2 * self.height_tolerance_m and not self.is_floor_observed:
            return False  # The centre is the table, visible through a donut.
        depths_m = (
            MIN_DEPTH_WITH_FLOOR_BY_INLIER_FRACTION_M if self.is_floor_observed else MIN_DEPTH_BY_INLIER_FRACTION_M
        )
        min_depth_m = min(
            (depth_m for fraction, depth_m in depths_m.items() if self.outline.inlier_fraction >= fraction),
            default=np.inf,
        )
        deep_indices = np.flatnonzero(inward_heights_m < rim_height_m - min_depth_m)
        if not len(deep_indices):
            return False
        return bool(inward_heights_m[: deep_indices[0] + 1].max() < rim_height_m + 3 * self.height_tolerance_m)

    @property
    def is_floor_observed(self) -> bool:
        """Whether the wall levels out at the plate's floor, rather than at the surface of the food."""
        is_uncovered_floor = self.lowest_ring_mask & self.has_plate_colour[: self.rim_index]
        return bool(
            is_uncovered_floor.sum() >= MIN_FLOOR_RING_COUNT and self.monotonic_heights_m[0] < MAX_FLOOR_HEIGHT_M
        )

    @property
    def wall_start_index(self) -> int:
        """The index of the innermost ring from which every ring out to the rim is certainly plate."""
        outermost_lowest_index = int(np.flatnonzero(self.lowest_ring_mask)[-1])
        return min(outermost_lowest_index + (not self.is_floor_observed), len(self.min_heights_m) - 2)
