"""Conversion between sRGB and linear RGB."""

import numpy as np

from foodscan.geometry.arrays import FloatArray, UInt8Array

# With this many steps, one step is under a quarter of an sRGB level, even near black.
LINEAR_STEP_COUNT = 2**14

_LEVELS = np.arange(256) / 255
_SRGB_TO_LINEAR = np.where(_LEVELS <= 0.04045, _LEVELS / 12.92, ((_LEVELS + 0.055) / 1.055) ** 2.4).astype(np.float32)
_LINEAR_STEPS = np.linspace(0, 1, LINEAR_STEP_COUNT + 1)
_LINEAR_TO_SRGB = np.interp(_LINEAR_STEPS, _SRGB_TO_LINEAR, np.arange(256)).round().astype(np.uint8)


def to_linear(srgb: UInt8Array) -> FloatArray:
    """Convert 8-bit `srgb` to float32 linear RGB in [0, 1]."""
    return _SRGB_TO_LINEAR.take(srgb)


def to_srgb(linear: FloatArray) -> UInt8Array:
    """Convert `linear` RGB to 8-bit sRGB, clipped to [0, 1]."""
    return _LINEAR_TO_SRGB.take((linear * LINEAR_STEP_COUNT + 0.5).astype(np.int32), mode="clip")
