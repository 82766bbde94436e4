"""Instance segmentation of the foods in an image of any size, with a trained `segment` network."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from foodscan.learn.mask_samples import MAX_UPSAMPLING

if TYPE_CHECKING:
    from foodscan.learn.models.mask_rcnn import FoodMaskRCNN

# The coarse pass resizes the image to the area of a square whose side is this multiple of `image_px`.
COARSE_SIDE_RATIO = 1.25
# Low, because the coarse pass only selects the region for the fine pass.
COARSE_MIN_SCORE = 0.3
# The fine pass scales a typical instance to this fraction of `image_px`.
FINE_INSTANCE_FRACTION = 0.6
MAX_FINE_TO_COARSE_SCALE = 4.0
# Context around the coarse detections, as a fraction of `image_px`.
CONTEXT_FRACTION = 0.4
COARSEST_STRIDE_PX = 32
MASK_THRESHOLD = 0.5
# A mask is a duplicate if higher-ranked masks cover more than this fraction of it.
MAX_OVERLAP_FRACTION = 0.5


@dataclass(frozen=True)
class FoodDetection:
    """One piece of food in an image."""

    mask: BoolArray
    """(height, width), at the image's resolution."""
    category: str
    """One of the network's training categories. Foods that had no category are `unnamed`."""
    score: float
    """Confidence in [0, 1] that the instance is food. It does not measure confidence in `category`."""


def find_foods(network: FoodMaskRCNN, rgb: UInt8Array) -> list[FoodDetection]:
    """Return the pieces of food in an image, by descending score. Their masks do not overlap.

    A coarse pass runs on the entire image. With the option `augment`, a fine pass then runs on the detected region,
    rescaled so that the instances have a size that was common in training.

    Args:
        network: A trained `segment` network, from `load_network`.
        rgb: (height, width, 3) image.
    """
    image, options = Image.fromarray(rgb), network.options
    side_px = options.image_px
    full_window = np.array([(0, 0), image.size])
    scale = (COARSE_SIDE_RATIO if options.augment else 1) * side_px / math.sqrt(image.width * image.height)
    coarse_min_score = min(COARSE_MIN_SCORE, options.least_score)
    boxes, labels, scores, masks = _detect_in_window(network, image, full_window, scale, coarse_min_score)
    if len(boxes) and options.augment:
        instance_sizes_px = np.ptp(boxes, axis=1).max(axis=1) / (1 + 2 * options.mask_margin)
        typical_size_px = np.exp(np.average(np.log(instance_sizes_px), weights=scores))
        scale = min(
            float(FINE_INSTANCE_FRACTION * side_px / typical_size_px),
            # Small toppings must not enlarge their pizza beyond the largest instance in training.
            side_px / float(instance_sizes_px.max()),
            MAX_FINE_TO_COARSE_SCALE * scale,
            max(MAX_UPSAMPLING, scale),
        )
        context_px = CONTEXT_FRACTION * side_px / scale
        window = np.array([boxes.min(axis=(0, 1)) - context_px, boxes.max(axis=(0, 1)) + context_px]).clip(*full_window)
        boxes, labels, scores, masks = _detect_in_window(network, image, window, scale, options.least_score)
    is_confident = scores >= options.least_score
    instance_map = _paste_masks(boxes[is_confident], masks[is_confident], image.size)
    detections = [
        FoodDetection(mask, options.categories[label - 1], float(score))
        for instance_id, (label, score) in enumerate(zip(labels[is_confident], scores[is_confident], strict=True), 1)
        if (mask := instance_map == instance_id).any()
    ]
    return sorted(detections, key=lambda detection: -detection.score)


def _detect_in_window(
    network: FoodMaskRCNN, image: Image.Image, window: FloatArray, scale: float, min_score: float
) -> tuple[FloatArray, IntArray, FloatArray, FloatArray]:
    """Return the boxes, labels, scores and masks in `window`. It and each box are (2, 2) corners in image pixels."""
    window_size = window[1] - window[0]
    # Pyramid levels align only if the input size is a multiple of the coarsest stride, so the crop is stretched.
    input_size = COARSEST_STRIDE_PX * np.maximum(1, np.round(scale * window_size / COARSEST_STRIDE_PX)).astype(int)
    left, top, right, bottom = window.ravel().tolist()
    crop = np.array(image.resize(input_size.tolist(), Image.Resampling.BILINEAR, (left, top, right, bottom)))
    inputs = torch.from_numpy(crop).to(next(network.parameters()).device).permute(2, 0, 1) / 255
    boxes, labels, scores, masks = (output.cpu().numpy() for output in network.detect_instances(inputs, min_score))
    return window[0] + boxes.reshape(-1, 2, 2) * window_size / input_size, labels, scores, masks


def _paste_masks(boxes: FloatArray, masks: FloatArray, image_size: tuple[int, int]) -> IntArray:
    """Return the (height, width) 1-based index of the most probable mask at each pixel, or 0 for background."""
    instance_map = np.zeros(image_size[::-1], np.int16)
    max_probabilities = np.full(image_size[::-1], MASK_THRESHOLD, np.float32)
    for instance_id, (box, mask) in enumerate(zip(boxes, masks, strict=True), 1):
        # `paste_masks_in_image` rounds boxes to integer pixels, which is a large error for a small food.
        corners = box.round().clip(0, image_size).astype(int)
        cells_per_px = len(mask) / (box[1] - box[0])
        offset_cells = (corners[0] + 0.5 - box[0]) * cells_per_px - 0.5
        window = slice(*corners[:, 1]), slice(*corners[:, 0])
        probabilities = ndimage.affine_transform(
            mask, cells_per_px[::-1], offset_cells[::-1], instance_map[window].shape, order=1, mode="nearest"
        )
        foreground = probabilities > MASK_THRESHOLD
        if np.count_nonzero(instance_map[window][foreground]) <= MAX_OVERLAP_FRACTION * np.count_nonzero(foreground):
            instance_map[window][probabilities > max_probabilities[window]] = instance_id
            np.maximum(max_probabilities[window], probabilities, out=max_probabilities[window])
    return instance_map
