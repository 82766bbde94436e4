"""The PyTorch dataset of images with instance masks, with mosaic and colour augmentation."""

import numpy as np
from PIL import Image

from foodscan.dataset.reader import Item
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array
from foodscan.learn.items import get_piece_categories
from foodscan.learn.options import SegmentOptions
from foodscan.learn.samples import SampleDataset, read_view_image

# Minimum, mode and maximum of an instance's size as a fraction of the image side, drawn log-triangularly.
INSTANCE_SIZE_FRACTIONS = (0.08, 0.42, 1.1)
# Further upsampling of a render adds only blur.
MAX_UPSAMPLING = 2.5
MAX_MOSAIC_TILES = 3
MIN_UNCOVERED_FRACTION = 0.1
ASPECT_JITTER_STD = 0.1
MASK_VALUE_COUNT = 256


class MaskSamples(SampleDataset[SegmentOptions]):
    """Mask R-CNN's samples. Augmentation varies scale, position and colour, and fills the rest with other views.

    Keys:
        image: (3, image_px, image_px) RGB values in [0, 1].
        pieces: (image_px, image_px) instance id of each pixel, or 0 for no food.
        labels: (image_px, image_px) 1-based class label of each pixel, or 0 for no food.
    """

    options = SegmentOptions()

    def _list_view_names(self, item: Item) -> list[str]:
        # A training crop targets one instance, and plates with many instances are the most informative.
        return list(item.cameras) * (len(item.record.pieces) if self.training else 1)

    def _build_sample(self, item: Item, view_name: str, rng: np.random.Generator) -> dict[str, FloatArray | IntArray]:
        side_px = self.options.image_px
        is_augmented = self.training and self.options.augment
        canvas = np.full((side_px, side_px, 3), rng.integers(256, size=3) if is_augmented else 255, np.uint8)
        instance_map, label_map = np.zeros((2, side_px, side_px), int)
        uncovered = np.ones((side_px, side_px), bool)
        resampling = Image.Resampling.LANCZOS if is_augmented and rng.random() < 0.5 else Image.Resampling.BILINEAR
        for tile_index in range(MAX_MOSAIC_TILES if is_augmented else 1):
            rgb = read_view_image(item, view_name, "rgb")
            mask = np.asarray(read_view_image(item, view_name, "mask"))
            categories = get_piece_categories(item)
            instance_masks = {value: pixels for value in categories if (pixels := mask == value).any()}
            if is_augmented and instance_masks:
                offset_px, scale = _sample_placement(list(instance_masks.values()), uncovered, rng)
            else:
                offset_px, scale = _compute_letterbox_placement(mask, side_px)

            window, source_box = _compute_overlap(rgb.size, offset_px, scale, side_px)
            writable = uncovered[window]
            tile_size = list(writable.shape[::-1])
            tile = np.asarray(rgb.resize(tile_size, resampling, source_box))
            np.copyto(canvas[window], tile, where=writable[..., None])
            for mask_value, instance_mask in instance_masks.items():
                mask_image = Image.fromarray(instance_mask * np.uint8(255))
                coverage = np.asarray(mask_image.resize(tile_size, Image.Resampling.BILINEAR, source_box))
                visible = writable & (coverage > 127)
                instance_map[window][visible] = tile_index * MASK_VALUE_COUNT + mask_value
                label_map[window][visible] = self.options.get_label(categories[mask_value])
            uncovered[window] = False
            if uncovered.mean() < MIN_UNCOVERED_FRACTION:
                break
            item, view_name = self.views[rng.integers(len(self.views))]

        image = _jitter_colours(canvas, rng) if is_augmented else canvas / np.float32(255)
        sample = {"image": image.transpose(2, 0, 1), "pieces": instance_map, "labels": label_map}
        if self.training and rng.random() < 0.5:
            return {key: array[..., ::-1].copy() for key, array in sample.items()}
        return sample


def _compute_letterbox_placement(mask: UInt8Array, side_px: int) -> tuple[FloatArray, FloatArray]:
    """Return the (x, y) offset and scale that centre the entire view in the canvas."""
    size_px = np.array(mask.shape[::-1])
    scale = np.full(2, side_px / size_px.max())
    return (side_px - scale * size_px) / 2, scale


def _sample_placement(
    instance_masks: list[BoolArray], uncovered: BoolArray, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return the (x, y) offset and scale that put a random instance, at a random size, on an `uncovered` pixel."""
    mask, side_px = instance_masks[rng.integers(len(instance_masks))], len(uncovered)
    box_min, box_max = np.transpose([np.flatnonzero(mask.any(axis=axis))[[0, -1]] + [0, 1] for axis in (0, 1)])
    box_size = box_max - box_min
    target_size_px = side_px * np.exp(rng.triangular(*np.log(INSTANCE_SIZE_FRACTIONS)))
    uniform_scale = min(target_size_px / box_size.max(), MAX_UPSAMPLING * max(1, side_px / max(mask.shape)))
    scale = uniform_scale * np.exp(rng.normal(0, ASPECT_JITTER_STD, 2))
    centre_px = np.array(divmod(rng.choice(np.flatnonzero(uncovered)), side_px))[::-1]
    # The margin leaves most instances uncropped, as in a well-framed photo.
    margin_px = np.minimum(rng.uniform(0.3, 0.8) * scale * box_size + 1, side_px / 2)
    return centre_px.clip(margin_px, side_px - margin_px) - scale * (box_min + box_max) / 2, scale


def _compute_overlap(
    view_size: tuple[int, int], offset_px: FloatArray, scale: FloatArray, side_px: int
) -> tuple[tuple[slice, slice], tuple[float, float, float, float]]:
    """Return the canvas rows and columns that a placed view covers, and the corresponding box in the view."""
    corners = np.array([offset_px, offset_px + scale * view_size]).round().clip(0, side_px).astype(int)
    left, top, right, bottom = ((corners - offset_px) / scale).clip(0, view_size).ravel()
    return (slice(*corners[:, 1]), slice(*corners[:, 0])), (left, top, right, bottom)


def _jitter_colours(image: UInt8Array, rng: np.random.Generator) -> FloatArray:
    """Return `image` in [0, 1], with random saturation, exposure, white balance, gamma and noise."""
    saturation = rng.uniform(0.6, 1.3)
    channel_gains = np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.06, 3))
    colour_matrix = (saturation * np.eye(3) + (1 - saturation) / 3 + rng.normal(0, 0.03, (3, 3))) * channel_gains
    tone_curve = ((np.arange(256) / 255) ** np.exp(rng.normal(0, 0.2)) + rng.normal(0, 0.03)).astype(np.float32)
    noise = (rng.random(image.shape, np.float32) - 0.5) * min(rng.exponential(0.03), 0.15)
    return (tone_curve[image] @ colour_matrix.astype(np.float32) + noise).clip(0, 1)
