"""Procedural table and cloth materials: a greyscale pattern that interpolates between two colours."""

import colorsys
from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray, UInt8Array

PATTERN_PX = 512
PATTERN_SIZE_M = 0.5

# Texture coordinates of the texel centres.
_U = (np.arange(PATTERN_PX, dtype=np.float32) + 0.5) / PATTERN_PX
_V = _U[:, None]


@dataclass(frozen=True)
class Material:
    """One kind of table top."""

    generate_pattern: Callable[[Generator], FloatArray]
    """Returns (PATTERN_PX, PATTERN_PX) values in [0, 1]."""
    sample_palette: Callable[[Generator], UInt8Array]
    """Returns the (2, 3) sRGB colours of the values 0 and 1."""


def _generate_value_noise(rng: Generator, row_count: int, column_count: int) -> FloatArray:
    """Return bicubic value noise of about unit variance, on a lattice of `row_count` × `column_count`."""
    lattice = rng.standard_normal((row_count, column_count), dtype=np.float32)
    return cv2.resize(lattice, (PATTERN_PX, PATTERN_PX), interpolation=cv2.INTER_CUBIC).astype(np.float32)


def _generate_fractal_noise(rng: Generator) -> FloatArray:
    octaves = [_generate_value_noise(rng, 4 * 2**octave, 4 * 2**octave) / 1.7**octave for octave in range(6)]
    return np.sum(octaves, axis=0)


def _generate_planks(rng: Generator) -> FloatArray:
    plank_count = rng.integers(3, 7)
    plank_indices, local_v = np.divmod(_V * plank_count, 1)
    tone, phase = rng.uniform(-1, 1, (2, plank_count))[:, plank_indices.astype(int)]
    rings = np.sin(_V * rng.uniform(200, 400) + 5 * _generate_value_noise(rng, 12, 3) + 9 * phase)
    fibres = _generate_value_noise(rng, 300, 10)
    grain = 0.6 + 0.14 * tone + 0.1 * rings + 0.1 * fibres + 0.04 * _generate_fractal_noise(rng)
    joint_shading = np.clip(np.minimum(local_v, 1 - local_v) * 70, 0.1, 1)
    return np.clip(grain * joint_shading, 0, 1)


def _generate_marble(rng: Generator) -> FloatArray:
    veins = np.abs(np.sin(6 * (_U + _V) + 1.3 * _generate_fractal_noise(rng))) ** 0.35
    return np.clip(0.9 * veins + 0.05 * _generate_fractal_noise(rng), 0, 1)


def _generate_granite(rng: Generator) -> FloatArray:
    return np.clip(0.5 + 0.16 * _generate_value_noise(rng, 200, 200) + 0.1 * _generate_fractal_noise(rng), 0, 1)


def _add_weave(pattern: FloatArray, rng: Generator) -> FloatArray:
    threads = _generate_value_noise(rng, 350, 40) + _generate_value_noise(rng, 40, 350)
    weave = 0.035 * threads + 0.02 * _generate_fractal_noise(rng)
    return np.clip(0.08 + 0.84 * pattern + weave, 0, 1)


def _compute_bands(coordinates: FloatArray, band_count: int, threshold: float) -> FloatArray:
    """Return an anti-aliased square wave that is 1 where a cosine of `band_count` periods exceeds `threshold`."""
    wave = np.cos(2 * np.pi * band_count * coordinates)
    return np.clip(0.5 + (wave - threshold) * PATTERN_PX / (8 * band_count), 0, 1)


def _generate_gingham(rng: Generator) -> FloatArray:
    band_count = int(rng.integers(6, 18))
    return _add_weave((_compute_bands(_U, band_count, 0) + _compute_bands(_V, band_count, 0)) ** 2 / 4, rng)


def _generate_stripes(rng: Generator) -> FloatArray:
    return _add_weave(_compute_bands(_U, int(rng.integers(6, 24)), rng.uniform(-0.8, 0.3)), rng)


def _generate_dots(rng: Generator) -> FloatArray:
    dots_per_side = rng.integers(8, 20)
    radii = np.hypot(_U * dots_per_side % 1 - 0.5, _V * dots_per_side % 1 - 0.5)
    return _add_weave(np.clip((rng.uniform(0.12, 0.25) - radii) * PATTERN_PX / dots_per_side, 0, 1), rng)


def _generate_linen(rng: Generator) -> FloatArray:
    return _add_weave(0.08 * _generate_value_noise(rng, 250, 250) + 0.15, rng)


def _make_palette(hue: float, *saturations_and_values: tuple[float, float]) -> UInt8Array:
    return (255 * np.array([colorsys.hsv_to_rgb(hue, *pair) for pair in saturations_and_values])).astype(np.uint8)


def _sample_wood_palette(rng: Generator) -> UInt8Array:
    value = rng.uniform(0.35, 0.9)
    saturation = rng.uniform(0.85, 1.05) - 0.65 * value
    return _make_palette(rng.uniform(0.055, 0.1), (saturation + 0.15, 0.45 * value), (saturation, value))


def _sample_stone_palette(rng: Generator) -> UInt8Array:
    value = rng.uniform(0.3, 0.92)
    return _make_palette(rng.choice([0.1, 0.6]), (rng.uniform(0, 0.2), 0.5 * value), (rng.uniform(0, 0.08), value))


def _sample_cloth_palette(rng: Generator) -> UInt8Array:
    saturated = rng.uniform(0.3, 0.85), rng.uniform(0.25, 0.75)
    off_white = rng.uniform(0, 0.12), rng.uniform(0.75, 0.92)
    return _make_palette(rng.random(), saturated, off_white)


# Wood is listed twice because it is the most common table top. A material's index is part of its pattern's seed.
MATERIALS = (
    Material(_generate_planks, _sample_wood_palette),
    Material(_generate_planks, _sample_wood_palette),
    Material(_generate_marble, _sample_stone_palette),
    Material(_generate_granite, _sample_stone_palette),
    Material(_generate_gingham, _sample_cloth_palette),
    Material(_generate_stripes, _sample_cloth_palette),
    Material(_generate_dots, _sample_cloth_palette),
    Material(_generate_linen, _sample_cloth_palette),
)
