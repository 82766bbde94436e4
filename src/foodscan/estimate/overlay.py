"""The annotated image of a meal, with each food's mask and volume."""

from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from foodscan.estimate.food_volumes import CompletedPiece
from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.results import Estimate
from foodscan.geometry.arrays import UInt8Array
from foodscan.geometry.image_ops import dilate_mask

IMAGE_WIDTH_PX = 900
FONT_SIZE_PX = 22
CONTOUR_WIDTH_PX = 2
# The Okabe-Ito palette, which colour-blind readers can distinguish.
PALETTE = ((230, 159, 0), (86, 180, 233), (0, 158, 115), (204, 121, 167), (240, 228, 66), (0, 114, 178), (213, 94, 0))
MASK_OPACITY = 0.3


def render_background(observation: DepthObservation) -> UInt8Array:
    """Return the (height, width, 3) colour image of `observation`, or its shaded depth if it has no colour."""
    if observation.colour is not None:
        return observation.colour
    shading = 40 + 200 * observation.view_cosines.clip(0, 1) * observation.valid_mask
    return np.dstack([shading.astype(np.uint8)] * 3)


def draw_overlay(background: UInt8Array, pieces: Sequence[CompletedPiece], estimate: Estimate) -> Image.Image:
    """Return the (height, width, 3) `background`, resized and annotated. `pieces` correspond to `estimate.foods`."""
    size_px = IMAGE_WIDTH_PX, round(IMAGE_WIDTH_PX * background.shape[0] / background.shape[1])
    pixels = cv2.resize(background, size_px, interpolation=cv2.INTER_CUBIC)
    captions = []
    for index, (piece, food) in enumerate(zip(pieces, estimate.foods, strict=True)):
        if piece.mask is None:
            continue
        mask = cv2.resize(piece.mask * np.float32(1), size_px) > 0.5
        colour = PALETTE[index % len(PALETTE)]
        pixels[mask] = (1 - MASK_OPACITY) * pixels[mask] + MASK_OPACITY * np.array(colour)
        pixels[mask & ~dilate_mask(mask, -CONTOUR_WIDTH_PX)] = colour
        innermost_pixel = cv2.minMaxLoc(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 3))[3]
        # The unit is ml because Pillow's default font has no superscripts.
        captions.append((innermost_pixel, f"{food.name or ''} {food.volume_cm3:.0f} ml".strip()))

    image = Image.fromarray(pixels)
    font = ImageFont.load_default(FONT_SIZE_PX)
    draw_text = partial(ImageDraw.Draw(image).text, fill="white", font=font, stroke_width=2, stroke_fill="black")
    for (column, row), caption in captions:
        draw_text((column, row), caption, anchor="mm")
    assert estimate.interval_cm3 is not None
    lower_cm3, upper_cm3 = estimate.interval_cm3
    title = f"{estimate.food_volume_cm3:.0f} ml ({lower_cm3:.0f} to {upper_cm3:.0f}), {estimate.status}"
    draw_text((FONT_SIZE_PX / 2, FONT_SIZE_PX / 2), title)
    return image
