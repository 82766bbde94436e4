"""Procedural textures for vertex colours and displacement: value noise, periodic noise and cellular noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
)

Colour = tuple[int, int, int]

# Period of the value noise, long enough that the repetition is not visible.
NOISE_PERIOD_CELLS = 24


def choose_element[Element](rng: Generator, elements: Sequence[Element]) -> Element:
    """Return one of `elements`, drawn uniformly."""
    return elements[int(rng.integers(len(elements)))]


def jitter_colour(rng: Generator, *colours: Colour) -> FloatArray:
    """Return one of `colours`, with its brightness and hue perturbed."""
    return np.array(choose_element(rng, colours)) * rng.uniform(0.93, 1.04) + rng.normal(0, 1.5, 3)


def apply_smoothstep(values: FloatArray, start: FloatArray | float, end: FloatArray | float) -> FloatArray:
    """Return the cubic Hermite step from 0 at `start` to 1 at `end`. `end` may be less than `start`."""
    fraction = np.clip((values - start) / (end - start), 0, 1)
    return fraction * fraction * (3 - 2 * fraction)


def generate_value_noise(rng: Generator, points: FloatArray, cell_size_mm: float | Sequence[float]) -> FloatArray:
    """Return (V,) value noise in [−1, 1] at (V, 3) `points`. `cell_size_mm` is a scalar, or one size per axis."""
    cells, fractions = np.divmod(points / cell_size_mm + rng.random(3), 1)
    lattice = rng.uniform(-1, 1, (NOISE_PERIOD_CELLS,) * 3)
    return map_coordinates(lattice, (cells + apply_smoothstep(fractions, 0, 1)).T, order=1, mode="grid-wrap")


def generate_periodic_noise(rng: Generator, angle_rad: FloatArray, min_harmonic: int, max_harmonic: int) -> FloatArray:
    """Return a random Fourier series of `angle_rad`, normalised to [−1, 1]."""
    harmonics = np.arange(min_harmonic, max_harmonic + 1)
    sample_angles_rad = np.linspace(0, 2 * np.pi, 16 * max_harmonic)
    phases_rad = rng.uniform(0, 2 * np.pi, len(harmonics))
    amplitudes = rng.random(len(harmonics))
    values = np.cos(sample_angles_rad[:, None] * harmonics + phases_rad) @ amplitudes
    return np.interp(angle_rad, sample_angles_rad, values / np.abs(values).max())


@dataclass(frozen=True)
class SpotPattern:
    """Cellular (Worley) noise: the nearest spot of every vertex."""

    distance_mm: FloatArray
    """(V,) distance from the spot's centre, or from its axis if it is elongated."""
    spot_indices: IntArray
    """(V,) index of the spot."""

    def compute_alpha(self, radius_mm: float) -> FloatArray:
        """Return the (V,) coverage by spots of `radius_mm`: 1 inside and 0 outside, with a 1 mm transition."""
        return apply_smoothstep(self.distance_mm, radius_mm + 0.5, radius_mm - 0.5)

    def compute_dome_heights(self, radius_mm: float) -> FloatArray:
        """Return the (V,) heights, normalised to [0, 1], of a hemisphere of `radius_mm` on every spot."""
        return np.sqrt(np.clip(1 - (self.distance_mm / radius_mm) ** 2, 0, 1))

    def sample_per_spot(self, rng: Generator, values: Sequence[FloatArray | Colour | float]) -> FloatArray:
        """Draw one of `values` per spot, and return the value of every vertex."""
        return rng.choice(np.asarray(values), self.spot_indices.max() + 1)[self.spot_indices]


def scatter_spots(
    rng: Generator, points: FloatArray, mask: BoolArray, spacing_mm: float, length_mm: float = 0.0
) -> SpotPattern:
    """Return spots with an approximate Poisson-disc distribution.

    Args:
        points: (V, 3) vertices in millimetres.
        mask: (V,) the vertices that may be spot centres.
        spacing_mm: Approximate distance between centres.
        length_mm: Length of a spot's randomly oriented axis; 0 for circular spots.
    """
    centres = rng.permutation(points[mask])
    cell_keys = np.floor(centres / spacing_mm + rng.random(3)) @ [1, 1e3, 1e6]
    centres = centres[np.unique(cell_keys, return_index=True)[1]]
    rejected_indices = KDTree(centres).query_pairs(0.6 * spacing_mm, output_type="ndarray")[:, 1]
    centres = np.delete(centres, rejected_indices, axis=0)
    if not length_mm:
        return SpotPattern(*KDTree(centres).query(points))
    # An elongated spot extends past its neighbours' centres, so the nearest centre does not identify the nearest spot.
    candidates = KDTree(centres).query(points, k=3)[1].clip(max=len(centres) - 1)
    axes = normalise_vectors(np.cross(centres + np.array([0, 0, 20]), rng.normal(size=centres.shape)))[candidates]
    offsets = points[:, None] - centres[candidates]
    distances_mm = compute_norms(
        offsets - axes * compute_dot_products(offsets, axes).clip(-length_mm / 2, length_mm / 2)[..., None]
    )
    nearest = np.arange(len(points)), distances_mm.argmin(axis=1)
    return SpotPattern(distances_mm[nearest], candidates[nearest])
