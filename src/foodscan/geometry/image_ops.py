"""Morphology, connected components, resizing and bilinear sampling of images and masks."""

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray

# `cv2.remap` rejects a map whose width or height exceeds 32,767.
MAX_REMAP_WIDTH = 32000


def dilate_mask(mask: BoolArray, radius_px: int) -> BoolArray:
    """Return `mask` dilated by a disc of `radius_px`, or eroded if `radius_px` is negative."""
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * abs(radius_px) + 1,) * 2)
    return (cv2.dilate if radius_px > 0 else cv2.erode)(mask.view(np.uint8), disc) > 0


def fill_holes(mask: BoolArray) -> BoolArray:
    """Return `mask` with the interior of every external contour set."""
    contours = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, [1], cv2.FILLED) > 0


def fill_convex_hull(mask: BoolArray) -> BoolArray:
    """Return the convex hull of a `mask` that is not empty."""
    hull_image = np.zeros(mask.shape, np.uint8)
    cv2.fillConvexPoly(hull_image, cv2.convexHull(cv2.findNonZero(mask.view(np.uint8))), [1])
    return hull_image > 0


def label_components(mask: BoolArray) -> np.ndarray:
    """Return the labels of the 4-connected components of `mask`, numbered from 1. The background is 0."""
    return cv2.connectedComponents(mask.view(np.uint8), connectivity=4)[1]


def compute_inset_px(mask: BoolArray) -> FloatArray:
    """Return the signed distance of each pixel from the boundary of `mask`, positive inside."""
    inside_px, outside_px = (cv2.distanceTransform(region.view(np.uint8), cv2.DIST_L2, 5) for region in (mask, ~mask))
    return np.where(mask, inside_px - 0.5, 0.5 - outside_px)


def get_border_pixels(image: np.ndarray) -> np.ndarray:
    """Return the first and last rows and columns of `image`, concatenated."""
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def fill_from_nearest(image: np.ndarray, valid_mask: BoolArray) -> np.ndarray:
    """Return `image` with each pixel replaced by the nearest one in `valid_mask`, or unchanged if there is none."""
    if not valid_mask.any():
        return image
    _, nearest_labels = cv2.distanceTransformWithLabels(
        (~valid_mask).view(np.uint8), cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    return image[valid_mask][np.asarray(nearest_labels, int) - 1]


def downsample_image(image: np.ndarray, factor: int) -> np.ndarray:
    """Return the means of the `factor` × `factor` blocks of `image`. Incomplete blocks are discarded."""
    height, width = image.shape[0] // factor, image.shape[1] // factor
    return cv2.resize(image[: height * factor, : width * factor], (width, height), interpolation=cv2.INTER_AREA)


def sample_bilinear(image: FloatArray, pixels: np.ndarray) -> FloatArray:
    """Sample an image bilinearly, replicating its border.

    Args:
        image: (height, width, C) values.
        pixels: (..., 2) pixel coordinates (column, row), in any number.

    Returns:
        (C, ...) float32 values.
    """
    values = _remap_bilinear(image, pixels[..., 0], pixels[..., 1], cv2.BORDER_REPLICATE)
    return np.moveaxis(values.astype(np.float32, copy=False), -1, 0)


def sample_homogeneous(image: np.ndarray, homogeneous_pixels: FloatArray) -> np.ndarray:
    """Sample an image bilinearly at homogeneous pixel coordinates.

    Args:
        image: (height, width) or (height, width, C) values.
        homogeneous_pixels: (..., 3, N) float32 coordinates.

    Returns:
        (..., N) or (..., N, C) values. Outside the image, a float image yields NaN and a uint8 image its border.
    """
    inverse_depth = 1 / np.maximum(homogeneous_pixels[..., 2, :], np.float32(1e-6))
    columns, rows = (homogeneous_pixels[..., axis, :] * inverse_depth for axis in (0, 1))
    return _remap_bilinear(
        image, columns, rows, cv2.BORDER_REPLICATE if image.dtype == np.uint8 else cv2.BORDER_CONSTANT
    )


def _remap_bilinear(image: np.ndarray, columns: np.ndarray, rows: np.ndarray, border_mode: int) -> np.ndarray:
    """Return the (...) or (..., C) values of `image` at any number of (...) coordinates. A constant border is NaN."""
    flat_columns, flat_rows = (np.ascontiguousarray(axis, np.float32).reshape(1, -1) for axis in (columns, rows))
    values = np.empty((1, columns.size, *image.shape[2:]), image.dtype)
    for start in range(0, columns.size, MAX_REMAP_WIDTH):
        chunk = np.s_[:, start : start + MAX_REMAP_WIDTH]
        cv2.remap(
            image, flat_columns[chunk], flat_rows[chunk], cv2.INTER_LINEAR, values[chunk], border_mode, [np.nan] * 4
        )
    return values.reshape(columns.shape + image.shape[2:])
