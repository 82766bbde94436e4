"""The light model."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Mesh

# A float32 image in linear RGB. OpenCV's annotations do not preserve the dtype.
LinearImage = NDArray[Any]

# Side of the map of the dish's shadow on the table.
SHADOW_MAP_PX = 128


@dataclass(frozen=True)
class Light:
    """A uniform sky and one distant disc lamp. Under an irradiance of 1, a surface renders as its albedo.

    The field names are also argument names of `load_scene` in blender/worker.py.
    """

    sky: FloatArray
    """(3,) linear RGB."""
    lamp: FloatArray
    """(3,) linear RGB irradiance at normal incidence."""
    direction: FloatArray
    """(3,) unit vector towards the lamp."""
    lamp_radius_rad: float

    @property
    def unoccluded_table_irradiance(self) -> FloatArray:
        """(3,) irradiance on the table far from the dish."""
        return self.sky + self.lamp * self.direction[2]


def sample_light(variation: float, rng: np.random.Generator) -> Light:
    """Return a random soft light: a scan's vertex colours already include the shadows of the room it was made in.

    Args:
        variation: Scales all random offsets, from 0 (fixed, neutral light) to 1.
        rng: Source of the offsets.
    """
    azimuth_offset, elevation_offset, intensity_offset, radius_offset, warmth = variation * rng.uniform(-1, 1, 5)
    azimuth_rad, elevation_rad = np.pi * azimuth_offset, np.radians(58 + 18 * elevation_offset)
    horizontal = np.cos(elevation_rad)
    direction = np.array([np.cos(azimuth_rad) * horizontal, np.sin(azimuth_rad) * horizontal, np.sin(elevation_rad)])
    lamp_fraction = 0.42 + 0.15 * intensity_offset
    tint = 1 + warmth * np.array([0.12, 0, -0.2])
    lamp = lamp_fraction / direction[2] * tint
    return Light(np.full(3, 1 - lamp_fraction), lamp, direction, np.radians(14 + 7 * radius_offset))


@dataclass(frozen=True)
class ShadowMapArea:
    """The square of table whose irradiance the dish affects. Row indices increase along Y, and columns along X."""

    centre: FloatArray
    """(3,) slightly below the dish, so that the table covers none of its faces."""
    side_m: float

    @classmethod
    def from_dish(cls, dish: Mesh) -> Self:
        """Return the area that contains the shadow of `dish` at the lowest lamp elevation."""
        lower, upper = dish.bounds.astype(float)
        centre = np.append((lower + upper)[:2] / 2, min(lower[2], 0) - 1e-4)
        return cls(centre, 1.1 * (upper - lower)[:2].max() + 4.5 * (upper[2] - centre[2]))
