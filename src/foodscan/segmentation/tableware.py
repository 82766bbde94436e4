"""Detection of pots and cutlery in a region that was segmented as food."""

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray
from foodscan.geometry.image_ops import dilate_mask, label_components
from foodscan.geometry.mesh import Mesh
from foodscan.segmentation.plate_outline import fit_outline

# A pot's rim is narrower than this; a pizza crust or a donut is wider.
MAX_RIM_WIDTH_M = 0.008
MIN_RIDGE_PROMINENCE_M = 0.002
# A ring of pepper or onion is lower than this.
MIN_RIM_HEIGHT_M = 0.012
MIN_RIM_RADIUS_M = 0.015
# A pizza's crust is lower than this fraction of its radius.
MIN_RIM_HEIGHT_RATIO = 0.25
RIM_HEIGHT_TOLERANCE_M = 0.002
MIN_RIM_INLIER_FRACTION = 0.6
# A thin rim has no valid depth over arcs of up to this length.
MAX_RIM_GAP_M = 0.008
# OpenCV's morphology treats a shape that touches the image border as extending beyond it.
MARGIN_CELLS = 2

# The dimensions of a fork's handle, or of the ridge between two compartments. A smear of sauce is lower.
MAX_HANDLE_WIDTH_M = 0.016
MIN_HANDLE_LENGTH_M = 0.07
MIN_HANDLE_HEIGHT_M = 0.003
# A full scan widens a handle, but also measures its thickness, which distinguishes it from a sausage.
MAX_SCANNED_HANDLE_WIDTH_M = 0.022
MAX_HANDLE_THICKNESS_M = 0.012


def detect_tableware(food: Mesh, cell_m: float) -> list[str]:
    """Return the kinds of tableware, "a pot" and "cutlery", that a food mesh appears to contain.

    Args:
        food: A watertight mesh, with +Z up.
        cell_m: The approximate spacing of its vertices.
    """
    points = food.vertices.astype(float)
    cells, heights_m = _compute_map_cells(points, cell_m), points[:, 2] - points[:, 2].min()
    # The bottom of each column is the top of the vertically mirrored mesh.
    mirrored_height_map_m = _rasterise_heights(cells, heights_m.max() - heights_m)
    thickness_m = _rasterise_heights(cells, heights_m) + mirrored_height_map_m - heights_m.max()
    # The margin of a thick food is thin too, so it is excluded.
    is_near_thick_food = dilate_mask(thickness_m > MAX_HANDLE_THICKNESS_M, round(MAX_HANDLE_WIDTH_M / 2 / cell_m))
    is_flat = (thickness_m > MIN_HANDLE_HEIGHT_M) & ~is_near_thick_food
    detections = {
        "a pot": has_pot_rim(points, heights_m, cell_m),
        "cutlery": has_handle(thickness_m > 0, is_flat, cell_m, MAX_SCANNED_HANDLE_WIDTH_M),
    }
    return [kind for kind, is_detected in detections.items() if is_detected]


def has_pot_rim(points: FloatArray, heights_above_plate_m: FloatArray, cell_m: float, noise_m: float = 0.0) -> bool:
    """Return whether a surface has a thin, horizontal ridge whose outline is a superellipse.

    Args:
        points: (N, 3) points, with +Z up.
        heights_above_plate_m: (N,) height of each point above its support.
        cell_m: Cell size of the height map, about the spacing of the points.
        noise_m: Standard deviation of the points' noise.
    """
    if not len(points):
        return False
    cells, heights_m = _compute_map_cells(points, cell_m), points[:, 2] - points[:, 2].min()
    height_map_m = _rasterise_heights(cells, heights_m)
    # The top-hat transform retains only the features that are narrower than the disc.
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * round(MAX_RIM_WIDTH_M / 2 / cell_m) + 1,) * 2)
    prominences_m = heights_m - cv2.morphologyEx(height_map_m, cv2.MORPH_OPEN, disc)[*cells.T]
    is_ridge = (prominences_m > max(MIN_RIDGE_PROMINENCE_M, 4 * noise_m)) & (heights_above_plate_m > MIN_RIM_HEIGHT_M)
    is_ridge &= heights_m > height_map_m[*cells.T] - RIM_HEIGHT_TOLERANCE_M

    ridge_points, ridge_cells = points[is_ridge], cells[is_ridge]
    ridge_map = np.zeros(height_map_m.shape, bool)
    ridge_map[*ridge_cells.T] = True
    ridge_labels = label_components(dilate_mask(ridge_map, round(MAX_RIM_GAP_M / 2 / cell_m)))[*ridge_cells.T]
    ridge_heights_m, ridge_masks = heights_above_plate_m[is_ridge], np.unique(ridge_labels)[:, None] == ridge_labels
    return any(
        _is_pot_rim(ridge_points[mask], float(np.median(ridge_heights_m[mask])), noise_m) for mask in ridge_masks
    )


def has_handle(
    food_mask: BoolArray, raised_mask: BoolArray, pixel_m: float, max_width_m: float = MAX_HANDLE_WIDTH_M
) -> bool:
    """Return whether a top view of the food contains a long, narrow region that is raised above the plate.

    Args:
        food_mask: (height, width) pixels that the food covers.
        raised_mask: (height, width) pixels whose height is consistent with a handle.
        pixel_m: Size of a pixel on the plate.
        max_width_m: Maximum width of a handle.
    """
    radius_px = round(max_width_m / 2 / pixel_m)
    wide_mask = dilate_mask(dilate_mask(food_mask, -radius_px), radius_px + 2)
    statistics = cv2.connectedComponentsWithStats((raised_mask & ~wide_mask).view(np.uint8))[2][1:]
    diagonals_px = np.hypot(statistics[:, cv2.CC_STAT_WIDTH], statistics[:, cv2.CC_STAT_HEIGHT])
    return bool(diagonals_px.max(initial=0) * pixel_m > MIN_HANDLE_LENGTH_M)


def _compute_map_cells(points: FloatArray, cell_m: float) -> IntArray:
    """Return the (N, 2) cell of each point in a height map."""
    return ((points[:, :2] - points[:, :2].min(axis=0)) / cell_m).astype(int) + MARGIN_CELLS


def _rasterise_heights(cells: IntArray, heights_m: FloatArray) -> FloatArray:
    """Return the map of the maximum of the (N,) `heights_m` in each of the (N, 2) `cells`."""
    height_map_m = np.zeros(cells.max(axis=0) + MARGIN_CELLS + 1, np.float32)
    np.maximum.at(height_map_m, tuple(cells.T), heights_m)
    # Morphological closing fills the cells that irregular sampling leaves empty.
    return np.asarray(cv2.morphologyEx(height_map_m, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)))


def _is_pot_rim(ridge_points: FloatArray, height_m: float, noise_m: float) -> bool:
    """Return whether the `ridge_points` at the modal height fit a superellipse of a pot's radius."""
    if np.ptp(ridge_points[:, :2], axis=0).min() < 2 * MIN_RIM_RADIUS_M:
        return False
    heights_m = np.sort(ridge_points[:, 2])
    window_counts = np.searchsorted(heights_m, heights_m + 2 * RIM_HEIGHT_TOLERANCE_M) - np.arange(len(heights_m))
    window_start_m = heights_m[window_counts.argmax()]
    is_level = np.abs(ridge_points[:, 2] - window_start_m - RIM_HEIGHT_TOLERANCE_M) < 2 * RIM_HEIGHT_TOLERANCE_M
    outline = fit_outline(ridge_points[is_level], noise_m)
    if outline is None:
        return False
    return (
        MIN_RIM_RADIUS_M < outline.radius_m < height_m / MIN_RIM_HEIGHT_RATIO
        and outline.inlier_fraction > MIN_RIM_INLIER_FRACTION
    )
