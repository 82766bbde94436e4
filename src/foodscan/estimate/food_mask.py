"""Segments the food's pixels by hysteresis thresholding of their height above the support."""

import cv2
import numpy as np

from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.support_surface import SupportSurface
from foodscan.geometry.arrays import BoolArray
from foodscan.geometry.image_ops import dilate_mask, fill_from_nearest, fill_holes, label_components

# Food is a connected component above the weak threshold that has enough pixels above the strong threshold.
WEAK_THRESHOLD_M = 0.001
STRONG_THRESHOLD_M = 0.002
# A smaller component is a crumb or depth noise.
MIN_FOOD_AREA_M2 = 4e-5
MIN_FOOD_PIXEL_COUNT = 60
# A component that is raised only within this distance of the rim is a fitting error at the plate's lip.
MIN_RIM_INSET_M = 0.006
# Missing depth separates small parts, such as peas and stalks, from their food by up to this distance.
MAX_GAP_PX = 8


def segment_food(observation: DepthObservation, support: SupportSurface, candidate_mask: BoolArray) -> BoolArray:
    """Return the (height, width) mask of the food.

    Args:
        observation: The meal.
        support: The plate or the table. With a plate, only components that lie on it count.
        candidate_mask: (height, width) pixels of the objects that may contain food.
    """
    clearance = support.compute_clearance(observation.points)
    heights_m = np.where(observation.valid_mask & candidate_mask, clearance.min_distance_m, 0)
    weak_mask = heights_m > max(WEAK_THRESHOLD_M, 2 * observation.noise_m)
    strong_mask = heights_m > max(STRONG_THRESHOLD_M, 4 * observation.noise_m)
    labels = label_components(dilate_mask(dilate_mask(weak_mask, -1), 1))
    strong_counts = np.bincount(labels[strong_mask & (clearance.inset_m > MIN_RIM_INSET_M)], minlength=labels.max() + 1)
    min_strong_count = max(MIN_FOOD_AREA_M2 / observation.pixel_size_m**2, MIN_FOOD_PIXEL_COUNT)
    food_mask = (strong_counts > min_strong_count)[labels] & (labels > 0)
    food_mask |= strong_mask & dilate_mask(food_mask, MAX_GAP_PX)
    # A wide region without depth, as from glare, is food only if food encloses it.
    distant_mask = ~dilate_mask(fill_holes(food_mask), MAX_GAP_PX)
    fringe_mask = weak_mask & dilate_mask(food_mask, 2)
    background_mask = distant_mask | (observation.valid_mask & ~food_mask & ~fringe_mask)
    return _refine_silhouette(observation, food_mask, background_mask)


def _refine_silhouette(observation: DepthObservation, food_mask: BoolArray, background_mask: BoolArray) -> BoolArray:
    """Label the pixels in neither mask by watershed. At a silhouette, depth is missing or mixed but colour is sharp."""
    labelled_mask = food_mask | background_mask
    is_nearest_food = fill_from_nearest(food_mask, labelled_mask)
    if observation.colour is None:
        return is_nearest_food
    food_marker = 2
    markers = cv2.watershed(observation.colour, (food_marker * food_mask + background_mask).astype(np.int32))
    return np.where(labelled_mask | (markers < 1), is_nearest_food, markers == food_marker)
