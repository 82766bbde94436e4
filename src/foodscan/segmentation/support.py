"""Detection and removal of a support between the table and the meal: a mat, a board or a tray."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

import cv2
import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, subsample_indices
from foodscan.geometry.image_ops import dilate_mask, fill_convex_hull, label_components
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.geometry.transforms import transform_points
from foodscan.segmentation.objects import compute_colour_fractions
from foodscan.segmentation.orientation import OrientedScan, orient_on_table
from foodscan.segmentation.plate_outline import SECTOR_COUNT, compute_sectors
from foodscan.segmentation.table import MIN_FLAT_COSINE, MIN_TOLERANCE_M, TableSurface, fit_largest_surface
from foodscan.segmentation.top_view import Silhouette, TopView

PLANE_SAMPLE_COUNT = 600
MAX_LEVEL_COUNT = 3
MAX_SMOOTH_SLOPE = 0.2
# A level surface may be visible in this many parts, such as the corners of a mat.
MAX_REGION_PART_COUNT = 8
# The uncovered part of a support's top has at least this area, and this fraction of the support's.
MIN_LEVEL_AREA_M2 = 0.001
MIN_LEVEL_FRACTION = 0.05
MIN_LEVEL_COSINE = np.cos(np.radians(10))
# A rougher surface is not manufactured, however noisy the scan.
MAX_TOLERANCE_M = 0.0025
# A scan that was cropped to a rectangle may have an artificial slab, which its own table overlaps.
MAX_SLAB_TOLERANCE_M = 0.0045
# If an object encloses this fraction of bare table, its floor was removed with the table.
MIN_ENCLOSED_TABLE_FRACTION = 0.25
# The rounded edge of a scanned mat or board is narrower than this many cells.
MIN_RIM_CELLS = 3
RIM_CLEARANCE_M = 0.003

MIN_LOAD_HEIGHT_M = 0.002
MIN_LOAD_AREA_M2 = 2e-4
MIN_LOAD_VOLUME_M3 = 2e-6
# A lower ridge that stays this near the outline is part of its base, like a pizza's crust or a cake's piping.
MAX_BORDER_HEIGHT_M = 0.015
MAX_BORDER_WIDTH_M = 0.027
# A smaller vessel on a level surface is a pot on a plate.
MIN_PLATE_LENGTH_M = 0.09
# A vessel that is taller than this fraction of its width is a bowl, whatever its colour, and not a pizza or a tart.
MAX_CRUST_ASPECT_RATIO = 0.25
# The fraction of the directions from a plate in which its support is visible, as the corners of a napkin are.
MIN_SURROUNDING_FRACTION = 0.45
# A base that is thicker than this fraction of its width, under less than this fraction of its volume, is a cake.
MAX_BOARD_ASPECT_RATIO = 0.2
MAX_TOPPING_FRACTION = 0.1
# A level rectangle of this length may be a board, whatever its thickness and its load.
MIN_BOARD_LENGTH_M = 0.14
MIN_BOARD_RECTANGULARITY = 0.92
MIN_BARE_BOARD_FRACTION = 0.3


@dataclass(frozen=True, eq=False)
class Support:
    """A level surface of an object, and what stands on it. Only the context tells it from a plate's floor."""

    silhouette: Silhouette
    surface: TableSurface
    level_mask: BoolArray
    """(X, Y) the cells in which `surface` is uncovered."""
    rim_heights_m: FloatArray
    """(X, Y) the height above `surface` of the support's own rim, and 0 elsewhere."""
    loads: list[Silhouette]
    """The objects on the surface. The heights in their view are relative to it."""

    @property
    def has_rim(self) -> bool:
        """Whether this is a tray or a plate, as opposed to a mat or a board."""
        return bool(self.rim_heights_m.any())

    @cached_property
    def plate_sized_loads(self) -> list[Silhouette]:
        """The `loads` that are large enough for a plate, and stand on the surface rather than next to it."""
        return [load for load in self.loads if load.size_m[0] > MIN_PLATE_LENGTH_M and self._is_under_load(load)]

    @property
    def has_plate(self) -> bool:
        """Whether an object with the shape and size of a plate stands on the surface."""
        return any(load.is_vessel for load in self.plate_sized_loads)

    @property
    def has_crusted_load(self) -> bool:
        """Whether the largest of `plate_sized_loads` is flat and has a rim in the colour of a crust, as a pizza has."""
        load = self.plate_sized_loads[0]
        if np.nanmedian(load.view.heights_m[load.mask]) > MAX_CRUST_ASPECT_RATIO * load.size_m[1]:
            return False
        samples, insets = load.samples, load.insets[load.view.find_cells(load.samples.points)]
        return compute_colour_fractions(samples.colours[(insets > 1) & (insets <= MIN_RIM_CELLS)])[1] > 0.5

    @property
    def is_removable(self) -> bool:
        """Whether there are loads, and all are clear of the rim, so that they rest on `surface` alone."""
        return bool(self.loads) and not any(self.rim_heights_m[load.mask].any() for load in self.loads)

    @property
    def thickness_m(self) -> float:
        """The height of the surface above the table."""
        return float(np.nan_to_num(self.silhouette.view.heights_m[self.level_mask]).mean())

    @property
    def volume_m3(self) -> float:
        """The volume between the surface and the table."""
        return self.silhouette.area_m2 * self.thickness_m

    @property
    def is_board_shaped(self) -> bool:
        """Whether the object may be a board, a mat or a tray under a food, as opposed to the body of that food."""
        silhouette, (length_m, width_m) = self.silhouette, self.silhouette.size_m
        is_rectangle = length_m > MIN_BOARD_LENGTH_M and silhouette.rectangularity > MIN_BOARD_RECTANGULARITY
        if is_rectangle and self.level_mask.sum() > MIN_BARE_BOARD_FRACTION * silhouette.mask.sum():
            return True
        load_volume_m3 = sum(_compute_load_volume_m3(load) for load in self.loads if not self._is_border(load))
        is_thin = self.thickness_m < MAX_BOARD_ASPECT_RATIO * width_m
        return load_volume_m3 > (0 if is_thin else MAX_TOPPING_FRACTION * self.volume_m3)

    def _is_under_load(self, load: Silhouette) -> bool:
        """Return whether the surface surrounds `load`, and no part of `load` dips below it.

        A slice of bread that touches a plate lies to one side of it, and a plate's floor lies inside its rim.
        """
        view = self.silhouette.view
        is_below = (load.insets > 1) & (_compute_cell_heights_m(view, self.surface) < -self.surface.tolerance_m)
        outside_points = view.points[self.level_mask & ~fill_convex_hull(load.mask)]
        sector_indices = np.unique(compute_sectors(outside_points - view.points[load.mask].mean(axis=0))[0])
        return bool(
            is_below.sum() * view.cell_m**2 < MIN_LOAD_AREA_M2
            and len(sector_indices) > MIN_SURROUNDING_FRACTION * SECTOR_COUNT
            and np.diff(sector_indices, append=sector_indices[0] + SECTOR_COUNT).max() < SECTOR_COUNT / 2
        )

    def _is_border(self, load: Silhouette) -> bool:
        is_occupied = load.mask & np.isfinite(load.view.heights_m)
        inset_m = np.quantile(self.silhouette.insets[is_occupied], 0.85) * load.view.cell_m
        return bool(inset_m < MAX_BORDER_WIDTH_M and load.view.heights_m[is_occupied].max() < MAX_BORDER_HEIGHT_M)


def find_supports(silhouette: Silhouette, *, is_table_observed: bool) -> list[Support]:
    """Return the level surfaces of the object in `silhouette`, lowest first."""
    view, samples = silhouette.view, silhouette.samples
    empty_mask = silhouette.mask & np.isnan(view.heights_m)
    if is_table_observed and empty_mask.sum() > MIN_ENCLOSED_TABLE_FRACTION * silhouette.mask.sum():
        floor = TableSurface(np.eye(4), MIN_TOLERANCE_M, samples[samples.points[:, 2].argmin(keepdims=True)])
        return [_describe_support(silhouette, floor, empty_mask)]

    is_table_slab = not is_table_observed and silhouette.rectangularity > MIN_BOARD_RECTANGULARITY
    max_tolerance_m = MAX_SLAB_TOLERANCE_M if is_table_slab else MAX_TOLERANCE_M
    supports = []
    min_cell_count = max(MIN_LEVEL_AREA_M2, MIN_LEVEL_FRACTION * silhouette.area_m2) / view.cell_m**2
    for region_mask in islice(_iterate_smooth_regions(silhouette, min_cell_count), MAX_LEVEL_COUNT):
        is_in_region = region_mask[view.find_cells(samples.points)]
        indices = np.flatnonzero(is_in_region & (samples.normals[:, 2] > MIN_FLAT_COSINE))
        if len(indices) < min_cell_count / 2:
            continue
        surface = fit_largest_surface(samples[indices[subsample_indices(len(indices), PLANE_SAMPLE_COUNT)]])
        is_near = silhouette.mask & (np.abs(_compute_cell_heights_m(view, surface)) < surface.tolerance_m)
        # Opening removes the narrow contour in which a plane cuts a slope or a ridge.
        level_mask = dilate_mask(dilate_mask(is_near, -1), 1)
        is_level = surface.to_table[2, 2] > MIN_LEVEL_COSINE and surface.tolerance_m < max_tolerance_m
        if is_level and level_mask.sum() > min_cell_count:
            supports.append(_describe_support(silhouette, surface, level_mask))
    return supports


def _iterate_smooth_regions(silhouette: Silhouette, min_cell_count: float) -> Iterator[BoolArray]:
    """Yield the masks of the regions without a step or a steep slope, lowest first. Those of one height are joined.

    A mat and the floor of the plate on it are too close for a plane fit to separate, but a wall lies between them.
    """
    heights_m = cv2.medianBlur(np.nan_to_num(silhouette.view.heights_m, nan=-1), 3)
    reliefs_m = cv2.morphologyEx(heights_m, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_smooth = (reliefs_m < MAX_SMOOTH_SLOPE * 2 * silhouette.view.cell_m) & np.isfinite(silhouette.view.heights_m)
    labels = label_components(silhouette.mask & is_smooth)
    cell_counts = np.bincount(labels.ravel())
    mean_heights_m = np.bincount(labels.ravel(), heights_m.ravel()) / np.maximum(cell_counts, 1)
    is_remaining = cell_counts > min_cell_count / MAX_REGION_PART_COUNT
    is_remaining[0] = False
    while is_remaining.any():
        is_joined = is_remaining & (mean_heights_m < mean_heights_m[is_remaining].min() + MIN_TOLERANCE_M)
        is_remaining &= ~is_joined
        # The relief filter erodes each region by a cell.
        if (region_mask := dilate_mask(is_joined[labels], 1)).sum() > min_cell_count:
            yield region_mask


def remove_support(scan: OrientedScan, support: Support, *, has_plate: bool) -> OrientedScan:
    """Return `scan` with `support`, which must have a load, as its table."""
    mesh, surface = concatenate_meshes([scan.mesh, scan.surroundings]), support.surface
    is_on_support = support.silhouette.contains_points(mesh.centroids, margin_cells=2)
    rim_heights_m = support.rim_heights_m[support.silhouette.view.find_cells(mesh.centroids)]
    heights_m = surface.compute_heights_m(transform_points(surface.to_table, mesh.centroids))
    is_rim = (rim_heights_m > 0) & (heights_m < rim_heights_m + RIM_CLEARANCE_M)
    inner = orient_on_table(mesh.select_faces(is_on_support & ~is_rim), surface, has_plate=has_plate)
    beside_support = mesh.select_faces(~is_on_support).apply_transform(inner.scan_to_oriented)
    return replace(
        inner,
        surroundings=concatenate_meshes([inner.surroundings, beside_support]),
        scan_to_oriented=inner.scan_to_oriented @ scan.scan_to_oriented,
        is_up_assumed=scan.is_up_assumed,
    )


def _describe_support(silhouette: Silhouette, surface: TableSurface, level_mask: BoolArray) -> Support:
    """Divide what rises above `surface` into the rim, whose height depends only on the inset, and the loads."""
    view, heights_m = silhouette.view, _compute_cell_heights_m(silhouette.view, surface)
    min_height_m = max(MIN_LOAD_HEIGHT_M, surface.tolerance_m)
    rim_cells = int(np.quantile(silhouette.insets[level_mask], 0.02))
    profile_m = silhouette.compute_profile_m(np.nan_to_num(heights_m))
    profile_m[0] = profile_m[rim_cells:] = 0
    profile_m *= rim_cells >= MIN_RIM_CELLS and profile_m.max() > min_height_m
    rim_heights_m = ndimage.maximum_filter1d(profile_m, 5)[silhouette.insets]
    is_load = silhouette.mask & (heights_m > np.where(rim_heights_m > 0, rim_heights_m + RIM_CLEARANCE_M, min_height_m))
    loads = replace(view, heights_m=np.where(is_load, heights_m, np.nan)).find_silhouettes(MIN_LOAD_AREA_M2)
    loads = [load for load in loads if _compute_load_volume_m3(load) > MIN_LOAD_VOLUME_M3]
    return Support(silhouette, surface, level_mask, rim_heights_m, loads)


def _compute_cell_heights_m(view: TopView, surface: TableSurface) -> FloatArray:
    """Return the (X, Y) heights of `view` above `surface`."""
    points = transform_points(surface.to_table, view.points.reshape(-1, 3))
    return surface.compute_heights_m(points).reshape(view.heights_m.shape)


def _compute_load_volume_m3(load: Silhouette) -> float:
    return float(np.nansum(load.view.heights_m[load.mask]) * load.view.cell_m**2)
