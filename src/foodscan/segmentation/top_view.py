"""A height map of an upright mesh, and the silhouettes of the objects in it."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, find_argmin_by_group
from foodscan.geometry.image_ops import dilate_mask, fill_holes, label_components
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.segmentation.plate_outline import CREST_BAND_M, RIM_PLANE_TOLERANCE_M, SECTOR_COUNT, compute_sectors

MIN_CELL_M = 0.003
MAX_CELLS_PER_AXIS = 300
SAMPLES_PER_CELL = 3
MAX_SAMPLE_COUNT = 100_000
# Empty cells around the mesh. No mask is dilated by as many, so a point outside the map is in no silhouette.
MARGIN_CELLS = 5

MIN_VESSEL_WIDTH_M = 0.04
MIN_VESSEL_DEPTH_M = 0.003
MIN_LEVEL_RIM_FRACTION = 0.6
# A vessel's wall descends from its rim to this inset, whereas the side of a donut or a bun still rises.
WALL_INSET_M = 0.015
# Food in a full bowl reaches the rim, so the wall shows only in part of the band within that inset.
MIN_GAP_FRACTION = 0.2
MIN_HEAPED_RIM_FRACTION = 0.7
# Morphological opening removes less than the remainder from the corners of a single plate.
MAX_PART_FRACTION = 0.97


@dataclass(frozen=True, eq=False)
class TopView:
    """The greatest height of a surface in each cell of a horizontal grid."""

    samples: Surfels
    """Points of equal area on the surface."""
    origin_m: FloatArray
    """(2,) x and y of the corner of cell (0, 0)."""
    cell_m: float
    heights_m: FloatArray
    """(X, Y), NaN where nothing was observed."""

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> TopView:
        """Rasterise `mesh`, whose faces may have any size."""
        size_m = np.ptp(mesh.bounds, axis=0)[:2]
        cell_m = max(MIN_CELL_M, float(size_m.max()) / MAX_CELLS_PER_AXIS)
        sample_count = min(int(SAMPLES_PER_CELL * mesh.areas_m2.sum() / cell_m**2) + 1, MAX_SAMPLE_COUNT)
        samples = Surfels.from_samples(mesh, sample_count)
        origin_m = mesh.bounds[0, :2] - MARGIN_CELLS * cell_m
        heights_m = np.full((size_m / cell_m).astype(int) + 2 * MARGIN_CELLS + 1, -np.inf, np.float32)
        view = cls(samples, origin_m, cell_m, heights_m)
        np.maximum.at(heights_m, view.find_cells(samples.points), samples.points[:, 2].astype(np.float32))
        # Morphological closing fills the cells that sampling leaves empty.
        closed_m = cv2.morphologyEx(heights_m, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        heights_m[:] = np.where(np.isfinite(heights_m), heights_m, np.where(closed_m > -1e6, closed_m, np.nan))
        return view

    @cached_property
    def points(self) -> FloatArray:
        """(X, Y, 3) the surface at the centre of each cell."""
        centres_m = (np.moveaxis(np.indices(self.heights_m.shape), 0, -1) + 0.5) * self.cell_m + self.origin_m
        return np.dstack([centres_m, self.heights_m])

    def find_cells(self, points: FloatArray) -> tuple[IntArray, ...]:
        """Return the indices along X and Y of the cell nearest to each of the (N, 3) `points`."""
        return tuple(
            ((points[:, axis] - self.origin_m[axis]) / self.cell_m).astype(int).clip(0, cell_count - 1)
            for axis, cell_count in enumerate(self.heights_m.shape)
        )

    def find_silhouettes(self, min_area_m2: float) -> list[Silhouette]:
        """Return the connected regions of at least `min_area_m2`, with their holes filled, largest first."""
        labels = label_components(fill_holes(np.isfinite(self.heights_m)))
        areas_m2 = np.bincount(labels.ravel())[1:] * self.cell_m**2
        return [
            Silhouette(self, labels == index + 1) for index in np.argsort(-areas_m2) if areas_m2[index] >= min_area_m2
        ]


@dataclass(frozen=True, eq=False)
class Silhouette:
    """The cells of a `TopView` that one object covers."""

    view: TopView
    mask: BoolArray

    @property
    def area_m2(self) -> float:
        """The area inside the outline."""
        return float(self.mask.sum() * self.view.cell_m**2)

    @cached_property
    def insets(self) -> IntArray:
        """(X, Y) the distance of each cell from the outside, in cells: 0 outside, and 1 on the outline."""
        return np.rint(cv2.distanceTransform(self.mask.view(np.uint8), cv2.DIST_L2, 5)).astype(int)

    @cached_property
    def samples(self) -> Surfels:
        """The view's samples inside the outline."""
        return self.view.samples[self.contains_points(self.view.samples.points)]

    @cached_property
    def size_m(self) -> tuple[float, float]:
        """The length and the width of the smallest enclosing rectangle."""
        sides_m = cv2.minAreaRect(self.samples.points[:, :2].astype(np.float32))[1] if len(self.samples) else (0, 0)
        return max(*sides_m, self.view.cell_m), max(min(sides_m), self.view.cell_m)

    @property
    def rectangularity(self) -> float:
        """The fraction of the enclosing rectangle that the object covers: π / 4 for a disc."""
        return self.area_m2 / float(np.prod(np.add(self.size_m, self.view.cell_m / 2)))

    @cached_property
    def is_vessel(self) -> bool:
        """Whether a level rim at the outline encloses a lower surface, as in a plate, a bowl or a cup."""
        cell_m, heights_m = self.view.cell_m, self.view.heights_m
        if 2 * self.insets.max() * cell_m < MIN_VESSEL_WIDTH_M:
            return False
        band = self.view.points[self.mask & (self.insets <= round(CREST_BAND_M / cell_m)) & np.isfinite(heights_m)]
        crest_indices = find_argmin_by_group(compute_sectors(band - band.mean(axis=0))[0], -band[:, 2], SECTOR_COUNT)
        crests_m = band[crest_indices[crest_indices >= 0], 2]
        rim_height_m = np.median(crests_m)
        # Where the interior is unobserved, it is a floor that was removed with the table, or that lay in shadow.
        profile_m = self.compute_profile_m(np.nan_to_num(heights_m, nan=rim_height_m - 2 * MIN_VESSEL_DEPTH_M))
        interior_m = profile_m[min(round(WALL_INSET_M / cell_m), len(profile_m) - 1) :]
        return self._is_heaped_vessel or bool(
            np.mean(np.abs(crests_m - rim_height_m) < RIM_PLANE_TOLERANCE_M) > MIN_LEVEL_RIM_FRACTION
            and interior_m[0] < rim_height_m + MIN_VESSEL_DEPTH_M / 3
            and profile_m[len(profile_m) - len(interior_m) - 1 :].min() < rim_height_m - MIN_VESSEL_DEPTH_M
        )

    @property
    def _is_heaped_vessel(self) -> bool:
        """Whether the outline is level, and the surface descends from part of it, as between the pieces of a heap."""
        heights_m = self.view.heights_m
        is_observed = self.mask & np.isfinite(heights_m)
        edge_m = heights_m[is_observed & (self.insets == 1)]
        gap_m = heights_m[is_observed & (self.insets > 2) & (self.insets * self.view.cell_m <= WALL_INSET_M)]
        if not len(edge_m) or not len(gap_m):
            return False
        rim_height_m = np.median(edge_m)
        return bool(
            np.mean(np.abs(edge_m - rim_height_m) < RIM_PLANE_TOLERANCE_M / 2) > MIN_HEAPED_RIM_FRACTION
            and np.mean(gap_m < rim_height_m - MIN_VESSEL_DEPTH_M) > MIN_GAP_FRACTION
        )

    def compute_profile_m(self, heights_m: FloatArray) -> FloatArray:
        """Return the median of the (X, Y) finite `heights_m` at each inset. Index 0 is meaningless."""
        insets, heights_m = self.insets[self.mask], heights_m[self.mask]
        counts = np.bincount(insets)
        return heights_m[np.lexsort([heights_m, insets])][np.cumsum(counts) - (counts + 1) // 2]

    def contains_points(self, points: FloatArray, margin_cells: int = 0) -> BoolArray:
        """Return the (N,) mask of the (N, 3) `points` that are within `margin_cells` of the silhouette."""
        return (dilate_mask(self.mask, margin_cells) if margin_cells else self.mask)[self.view.find_cells(points)]

    def find_widest_part(self, max_neck_width_m: float) -> Silhouette | None:
        """Return the widest of the objects that touch to form this silhouette, or None if it has no such parts."""
        radius_cells = round(max_neck_width_m / 2 / self.view.cell_m)
        if self.insets.max() <= radius_cells:
            return None
        core_labels = label_components(self.insets > radius_cells)
        core_mask = core_labels == core_labels.flat[self.insets.argmax()]
        part = Silhouette(self.view, dilate_mask(core_mask, radius_cells + 2) & self.mask)
        return part if part.area_m2 < MAX_PART_FRACTION * self.area_m2 else None
