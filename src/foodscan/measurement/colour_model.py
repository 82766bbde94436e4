"""Histograms of the colours of one dish's food and plate, and the evidence that they give about any colour."""

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import FloatArray, IntArray

# Colours are binned by two log chromaticities and log brightness. Shading changes brightness far more.
COLOUR_BIN_SIZES = (0.05, 0.05, 0.25)
COLOUR_BIN_COUNT = 32
# Added before the logarithm, so that noise in dark pixels does not appear as chromaticity.
BLACK_LEVEL = 20
# The density of a colour that neither class has shown. A new colour is more probably food.
MIN_PLATE_DENSITY, MIN_FOOD_DENSITY = 3e-6, 2e-4
# Food can have any colour, so the plate's colour is weaker evidence than another colour.
LOG_ODDS_RANGE = (-2.0, 4.0)


def bin_colours(colours: FloatArray) -> IntArray:
    """Return the flat index of each of the (..., 3) sRGB `colours` in the colour histogram."""
    red, green, blue = np.moveaxis(np.log(colours + BLACK_LEVEL), -1, 0)
    features = np.stack([red - green, blue - green, green - np.log(128)], axis=-1) / COLOUR_BIN_SIZES
    indices = (features + COLOUR_BIN_COUNT / 2).astype(int).clip(0, COLOUR_BIN_COUNT - 1)
    return indices @ COLOUR_BIN_COUNT ** np.arange(3)[::-1]


def fit_colour_log_odds(plate_bins: IntArray, food_bins: IntArray | None = None) -> FloatArray:
    """Return the log likelihood ratio of food to plate for every colour bin.

    Args:
        plate_bins: (N,) the bins of colours that were observed on the plate.
        food_bins: (M,) those of the food. With None, all colours are equally likely for food.
    """
    food_densities = MIN_FOOD_DENSITY + (0 if food_bins is None else _estimate_densities(food_bins))
    return np.log(food_densities / (MIN_PLATE_DENSITY + _estimate_densities(plate_bins))).clip(*LOG_ODDS_RANGE)


def _estimate_densities(colour_bins: IntArray) -> FloatArray:
    histogram = np.bincount(colour_bins, minlength=COLOUR_BIN_COUNT**3) / max(len(colour_bins), 1)
    return ndimage.gaussian_filter(histogram.reshape((COLOUR_BIN_COUNT,) * 3), 1.0, truncate=3).ravel()
