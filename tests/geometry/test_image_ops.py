"""Bilinear sampling, on images that are linear in the pixel coordinates."""

import numpy as np
import pytest

from foodscan.geometry.image_ops import MAX_REMAP_WIDTH, sample_bilinear, sample_homogeneous

# Each pixel holds its own column and row.
COORDINATE_IMAGE = np.dstack(np.meshgrid(np.arange(40), np.arange(30))).astype(np.float32)


@pytest.mark.parametrize("channel_count", [1, 2])
@pytest.mark.parametrize("shape", [(0,), (3, 5), (2 * MAX_REMAP_WIDTH + 7,)])
def test_any_number_of_pixels_is_interpolated(shape, channel_count):
    pixels = np.random.default_rng(0).uniform(0, 29, (*shape, 2))

    values = sample_bilinear(COORDINATE_IMAGE[..., :channel_count], pixels)

    np.testing.assert_allclose(np.moveaxis(values, 0, -1), pixels[..., :channel_count], atol=1 / 32)


def test_homogeneous_sampling_divides_by_depth_and_yields_nan_outside():
    homogeneous_pixels = np.tile(np.float32([[21, -50], [8, 8], [2, 2]]), MAX_REMAP_WIDTH)

    values = sample_homogeneous(COORDINATE_IMAGE, homogeneous_pixels)

    np.testing.assert_allclose(values, np.tile([[10.5, 4], [np.nan, np.nan]], (MAX_REMAP_WIDTH, 1)))


def test_uint8_image_replicates_its_border():
    values = sample_homogeneous(COORDINATE_IMAGE.astype(np.uint8), np.float32([[100], [8], [1]]))

    assert values.tolist() == [[39, 8]]
