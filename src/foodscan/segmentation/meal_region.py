"""Detection of the meal in depth images: its supporting plane, and its footprint on that plane."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products
from foodscan.geometry.planes import Plane, find_plane_ransac, refine_plane
from foodscan.geometry.rgbd import DownsampledFrame
from foodscan.geometry.transforms import make_translation, transform_column_points
from foodscan.seeding import create_rng

MAX_MEAL_DISTANCE_M = 1.2
MAX_MEAL_HEIGHT_M = 0.3
MIN_MEAL_AREA_M2 = 4e-4
# The meal and its table are searched for within this distance of the surface at the image centre.
SEARCH_RADIUS_M = 0.36
# Foods within this distance of the main object belong to the same meal.
MAX_NEIGHBOUR_DISTANCE_M = 0.15
CELL_M = 0.004
CELLS_PER_SIDE = round(2 * SEARCH_RADIUS_M / CELL_M)
MIN_POINT_COUNT = 200
RANSAC_POINT_COUNT = 3000
RANSAC_HYPOTHESIS_COUNT = 150
RANSAC_THRESHOLD_M = 0.003


@dataclass(frozen=True)
class MealRegion:
    """The pose and bounding cylinder of the meal in one frame."""

    to_camera: FloatArray
    """(4, 4) to the camera frame, from a frame with +Z up, the table at z = 0 and the meal's centre on the Z axis."""
    radius_m: float
    """The radius of everything that rises above the table there, including a turntable."""
    height_m: float
    noise_m: float
    """The standard deviation of the table's points about its plane."""


@dataclass(frozen=True, eq=False)
class HeightMap:
    """Heights above z = 0 on a grid centred on the Z axis. Columns correspond to x, and rows to y."""

    heights_m: FloatArray
    """(CELLS_PER_SIDE, CELLS_PER_SIDE); 0 where the height is within the noise."""

    @classmethod
    def from_clouds(cls, clouds: Sequence[FloatArray], noise_m: float) -> HeightMap:
        """Return the median height over several views, which excludes a hand or an object beside a turntable.

        Args:
            clouds: The (3, N) points of each view, in the table's frame.
            noise_m: Standard deviation of the table's points.
        """
        view_heights_m = np.full((len(clouds), CELLS_PER_SIDE**2), -np.inf, np.float32)
        for cloud, flat_heights_m in zip(clouds, view_heights_m, strict=True):
            is_in_map = (np.abs(cloud[:2]).max(axis=0) < SEARCH_RADIUS_M - CELL_M) & (cloud[2] < MAX_MEAL_HEIGHT_M)
            x, y, z = cloud[:, is_in_map]
            np.maximum.at(flat_heights_m, compute_cell_indices(y) * CELLS_PER_SIDE + compute_cell_indices(x), z)
        # The lower median of the views that observe each cell. A mean would be biased by the outliers.
        median_indices = len(clouds) - 1 - np.isfinite(view_heights_m).sum(axis=0) // 2
        heights_m = np.take_along_axis(np.sort(view_heights_m, axis=0), median_indices[None], axis=0)
        heights_m = heights_m.reshape(CELLS_PER_SIDE, CELLS_PER_SIDE)
        return cls(np.where(heights_m > compute_min_height_m(noise_m), heights_m, 0))

    def find_meal_mask(self, min_height_m: float = 0.0, max_gap_m: float = 0.0) -> BoolArray:
        """Return the mask of the large, central component and of its neighbours. May be empty.

        Args:
            min_height_m: The height above which a cell belongs to a component.
            max_gap_m: A component this near the central one is a neighbour, however far apart their centres are.
        """
        raised_mask = self.heights_m > min_height_m
        closed_mask = cv2.morphologyEx(raised_mask.view(np.uint8), cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8))
        opened_mask = cv2.morphologyEx(closed_mask, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        label_count, labels, statistics, centroids = cv2.connectedComponentsWithStats(closed_mask)
        areas_m2 = np.bincount(labels[opened_mask > 0], minlength=label_count) * CELL_M**2
        centres_m = compute_cell_centres_m(centroids)

        # A component that spans the map is a wall or furniture. Label 0 is the background.
        is_candidate = (areas_m2 > MIN_MEAL_AREA_M2 / 4) & (statistics[:, 2:4].max(axis=1) < 0.85 * CELLS_PER_SIDE)
        is_candidate[0] = False
        centre_weights = np.exp(-compute_dot_products(centres_m, centres_m) / (2 * (SEARCH_RADIUS_M / 4) ** 2))
        main_label = np.where(is_candidate, areas_m2 * centre_weights, 0).argmax()
        is_off_centre = np.hypot(*centres_m[main_label]) > SEARCH_RADIUS_M * 2 / 3
        if not is_candidate[main_label] or areas_m2[main_label] < MIN_MEAL_AREA_M2 or is_off_centre:
            return np.zeros_like(raised_mask)
        is_neighbour = np.hypot(*(centres_m - centres_m[main_label]).T) < MAX_NEIGHBOUR_DISTANCE_M
        if max_gap_m:
            gaps_m = cv2.distanceTransform((labels != main_label).view(np.uint8), cv2.DIST_L2, 5) * CELL_M
            is_neighbour[labels[gaps_m < max_gap_m]] = True
        return (is_candidate & is_neighbour)[labels] & raised_mask


def compute_cell_indices(coordinates_m: FloatArray) -> np.ndarray:
    """Return the height map's columns for x coordinates, or its rows for y coordinates."""
    return (coordinates_m / CELL_M + CELLS_PER_SIDE / 2).astype(np.intp)


def compute_cell_centres_m(cell_indices: np.ndarray) -> FloatArray:
    """Return the x coordinates of the height map's columns, or the y coordinates of its rows."""
    return (cell_indices + 0.5 - CELLS_PER_SIDE / 2) * CELL_M


def compute_min_height_m(noise_m: float) -> float:
    """Return the height above which a point cannot belong to a table whose standard deviation is `noise_m`."""
    return max(0.003, 4 * noise_m)


def compute_enclosing_circle(cell_mask: BoolArray) -> tuple[FloatArray, float]:
    """Return the (2,) centre and the radius, in metres, of the minimum enclosing circle of a height map's cells."""
    centre_cells, radius_cells = cv2.minEnclosingCircle(cv2.findNonZero(cell_mask.view(np.uint8)))
    return compute_cell_centres_m(np.array(centre_cells)), radius_cells * CELL_M


def find_meal_region(frame: DownsampledFrame) -> MealRegion | None:
    """Return the region of the meal in `frame`, or None if no object rests on a plane near the image centre."""
    points = frame.compute_points()
    is_central = (np.abs(points[:2]).max(axis=0, initial=0) < 0.2 * points[2]) & (points[2] < MAX_MEAL_DISTANCE_M)
    if is_central.sum() < MIN_POINT_COUNT:
        return None
    central_point = np.median(points[:, is_central], axis=1)
    points = points[:, np.square(points - central_point[:, None]).sum(axis=0) < SEARCH_RADIUS_M**2]
    if points.shape[1] < MIN_POINT_COUNT:
        return None

    stride = points.shape[1] // RANSAC_POINT_COUNT + 1
    table = _fit_table_plane(points[:, ::stride].T.astype(float))
    projected_centre = central_point - table.normal * ((central_point - table.origin) @ table.normal)
    camera_to_table = replace(table, origin=projected_centre).to_plane
    height_map = HeightMap.from_clouds([transform_column_points(camera_to_table, points)], table.noise_m)
    meal_mask = height_map.find_meal_mask()
    if not meal_mask.any():
        return None
    centre_m, radius_m = compute_enclosing_circle(meal_mask)
    to_camera = np.linalg.inv(camera_to_table) @ make_translation([*centre_m, 0])
    return MealRegion(to_camera, radius_m, float(height_map.heights_m[meal_mask].max()), table.noise_m)


def _fit_table_plane(points: FloatArray) -> Plane:
    """Return the largest plane in (N, 3) camera-frame `points`, with a normal that faces the camera."""
    # On a plane, the area that a pixel covers is proportional to the cube of its depth.
    area_weights = points[:, 2] ** 3
    plane = find_plane_ransac(
        points,
        area_weights,
        create_rng("table"),
        hypothesis_count=RANSAC_HYPOTHESIS_COUNT,
        threshold_m=RANSAC_THRESHOLD_M,
    )
    plane = refine_plane(plane, points)
    return replace(plane, normal=-np.sign(plane.normal @ plane.origin) * plane.normal)
