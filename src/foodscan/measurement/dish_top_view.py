"""A segmented dish seen from above, on the (X, Y) columns of its plate's grid."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, find_argmin_by_group
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.food_segmentation import DishSegmentation
from foodscan.measurement.plate_model import PlateModel

# A scanner loses this much surface around every invalid reading.
HOLE_MARGIN_M = 0.003


@dataclass(frozen=True)
class DishTopView:
    """For each column, the highest surfel of the nearest column that contains any."""

    plate: PlateModel
    surfels: Surfels
    surfel_indices: IntArray
    """(X, Y) indices into `surfels`."""
    distances_m: FloatArray
    """(X, Y) the horizontal distance to that surfel."""
    is_food: BoolArray
    """(X, Y) whether it is food."""
    thicknesses_m: FloatArray
    """(X, Y) its height above the plate's top side."""

    @classmethod
    def from_segmentation(cls, segmentation: DishSegmentation, plate: PlateModel) -> DishTopView:
        """Project the food, and the top side of the uncovered plate."""
        uncovered, shape = segmentation.uncovered, plate.footprint_mask.shape
        food = Surfels.from_mesh(segmentation.food)
        surfels = Surfels.concatenate([food, uncovered[uncovered.normals[:, 2] > 0]])
        columns = np.ravel_multi_index(plate.sdf.find_nearest_nodes(surfels.points)[:2], shape)
        highest = find_argmin_by_group(columns, -surfels.points[:, 2], plate.footprint_mask.size).reshape(shape)
        distances_cells, nearest_columns = ndimage.distance_transform_edt(highest < 0, return_indices=True)
        indices = highest[*nearest_columns]
        points = surfels.points[indices]
        coordinates = np.moveaxis(points[..., :2] / plate.sdf.cell_m - 0.5 - plate.sdf.start[:2], -1, 0)
        thicknesses_m = points[..., 2] - ndimage.map_coordinates(plate.top_m, coordinates, order=1, mode="nearest")
        return cls(plate, surfels, indices, distances_cells * plate.sdf.cell_m, indices < len(food), thicknesses_m)
