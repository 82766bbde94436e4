"""A seeded library of parametric plates, bowls and trays."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np

from foodscan.geometry.arrays import FloatArray, normalise_vectors
from foodscan.geometry.mesh import PLATE_LABEL, Mesh
from foodscan.seeding import create_rng
from foodscan.simulate.revolution import (
    Profile,
    RevolvedSurface,
    compute_superellipse_radius,
    resample_profile,
    revolve_profile,
    sample_arc,
)
from foodscan.simulate.textures import apply_smoothstep, choose_element, jitter_colour
from foodscan.units import MM_PER_M

# For every kind, the ranges of radius_mm, depth_mm, floor_fraction, flange_fraction, aspect_ratio and exponent.
PARAMETER_RANGES = {
    "dinner": ((115, 145), (12, 22), (0.58, 0.72), (0.0, 0.2), (1, 1), (2, 2)),
    "bowl": ((62, 100), (42, 70), (0.3, 0.5), (0.0, 0.0), (1, 1), (2, 2)),
    "side": ((80, 108), (10, 18), (0.56, 0.72), (0.0, 0.2), (1, 1), (2, 2)),
    "tray": ((75, 110), (12, 24), (0.76, 0.84), (0.0, 0.05), (1.3, 1.6), (4, 6)),
    "deep": ((100, 122), (28, 42), (0.42, 0.55), (0.0, 0.22), (1, 1), (2, 2)),
    "square": ((90, 125), (10, 20), (0.6, 0.78), (0.0, 0.12), (1, 1), (3.5, 6)),
    "oval": ((85, 115), (14, 30), (0.55, 0.7), (0.0, 0.15), (1.2, 1.45), (2, 2.3)),
}
# White is repeated because it is by far the most common colour.
BASE_COLOURS = [(244, 243, 238)] * 6 + [(236, 226, 204), (150, 182, 204), (164, 190, 164), (58, 60, 66), (184, 108, 76)]
BAND_COLOURS = [(44, 76, 150), (190, 152, 70), (60, 116, 88), (160, 48, 48)]
BAND_PROBABILITY = 0.35
THIN_PLATE_PROBABILITY = 0.15
THIN_PLATE_MAX_THICKNESS_MM = 2.0
SEGMENT_COUNT = 128


@dataclass(frozen=True)
class PlateSpec:
    """A radial profile swept along a superellipse. Radii are measured along the minor axis, Y."""

    id: str
    radius_mm: float
    depth_mm: float
    floor_fraction: float
    """Radius of the flat floor, as a fraction of `radius_mm`."""
    flange_fraction: float
    """Width of the flange, as a fraction of `radius_mm`."""
    aspect_ratio: float
    exponent: float
    """Exponent of the superellipse; 2 gives an ellipse."""
    thickness_mm: float
    foot_height_mm: float
    base_colour: tuple[float, ...]
    band_colour: tuple[float, ...]
    """Colour of two lines near the rim. It equals `base_colour` on an undecorated plate."""
    similar_plate_id: str | None = None
    """The plate of which this one is a near duplicate."""

    @cached_property
    def top_profile(self) -> FloatArray:
        """(N, 2) radius and height of the top surface in millimetres, from the centre to the rim."""
        floor_radius_mm = self.floor_fraction * self.radius_mm
        well_radius_mm = (1 - self.flange_fraction) * self.radius_mm
        flange_height_mm = min(0.2 * (self.radius_mm - well_radius_mm), 0.3 * self.depth_mm)
        wall_height_mm = self.depth_mm - flange_height_mm
        wall_radii_mm = well_radius_mm - floor_radius_mm, wall_height_mm
        wall = sample_arc((floor_radius_mm, wall_height_mm), wall_radii_mm, -90, 0, exponent=1.45)
        # Smoothing on a scale above the plate's thickness keeps the offset underside from folding at the flange.
        curve, _ = resample_profile({"top": [(0, 0), *wall, (self.radius_mm, self.depth_mm)]}, smoothing_mm=4.5)
        curve = curve[np.r_[0, 20 : len(curve) - 20, -1]]
        return curve + np.array([0, self.foot_height_mm + self.thickness_mm])

    def compute_offset_profile(self, offset_mm: float) -> FloatArray:
        """Return the (N, 2) curve parallel to `top_profile`, `offset_mm` below it."""
        tangents = normalise_vectors(np.gradient(self.top_profile, axis=0))
        tangents[0] = 1, 0
        return self.top_profile + offset_mm * tangents[:, ::-1] * [1, -1]

    def compute_normalised_radius(self, points: FloatArray) -> FloatArray:
        """Return the (N,) superelliptic radii of (N, 3) `points` in metres: 0 at the centre and 1 at the rim."""
        coordinates = np.abs(points[:, :2]) * MM_PER_M / [self.aspect_ratio, 1] / self.radius_mm
        return (coordinates**self.exponent).sum(axis=1) ** (1 / self.exponent)

    def compute_height_m(self, points: FloatArray) -> FloatArray:
        """Return the (N,) heights of the top surface below (N, 3) `points`, or the rim's height outside the rim."""
        return np.interp(self.compute_normalised_radius(points) * self.radius_mm, *self.top_profile.T) / MM_PER_M

    def apply_outline(self, surface: RevolvedSurface) -> None:
        """Deform the circular cross-sections of `surface` to this plate's superellipse."""
        surface.scale_radially(compute_superellipse_radius(surface.angle_rad, self.exponent))
        surface.points[:, 0] *= self.aspect_ratio

    @cached_property
    def mesh(self) -> Mesh:
        """The watertight plate, with its lowest point at z = 0."""
        spacing_mm = min(2.5, 1 + self.thickness_mm / 2)
        surface = revolve_profile(self._build_profile(), spacing_mm, smoothing_mm=0.2, segment_count=SEGMENT_COUNT)
        self.apply_outline(surface)
        # Smoothing raises the foot slightly above z = 0.
        surface.points[surface.height_mm < surface.height_mm.min() + 1e-6, 2] = 0
        surface.blend_colour(self.base_colour)
        normalised_radius = surface.radius_mm / self.radius_mm
        band_mask = (np.abs(normalised_radius - 0.955) < 0.022) | (np.abs(normalised_radius - 0.89) < 0.01)
        surface.blend_colour(self.band_colour, surface.sections["top"] & band_mask)
        return surface.to_mesh().assign_label(PLATE_LABEL)

    def _build_profile(self) -> Profile:
        """Return the complete cross-section: underside with foot ring, rounded lip and top surface."""
        underside = self.compute_offset_profile(self.thickness_mm)
        foot_distance_mm = np.abs(underside[:, 0] - 0.9 * self.floor_fraction * self.radius_mm)
        underside[:, 1] -= self.foot_height_mm * apply_smoothstep(foot_distance_mm, 6, 3)
        midline = self.compute_offset_profile(self.thickness_mm / 2)
        rim_slope_deg = np.degrees(np.arctan2(*(midline[-1] - midline[-2])[::-1]))
        base_end = np.searchsorted(underside[:, 0], 0.8 * self.floor_fraction * self.radius_mm)
        underside_end = np.searchsorted(underside[:, 0], self.radius_mm)
        return {
            "base": underside[:base_end],
            "underside": underside[base_end:underside_end],
            "lip": sample_arc(midline[-1], (self.thickness_mm / 2,) * 2, rim_slope_deg - 90, rim_slope_deg + 90),
            "top": self.top_profile[::-1],
        }


@lru_cache(maxsize=1)
def generate_plate_library(seed: int, plate_count: int) -> tuple[PlateSpec, ...]:
    """Return `plate_count` plates, in cycles of one plate per kind followed by a near duplicate of one of those.

    A library is a prefix of every larger library with the same `seed`.
    """
    kinds = list(PARAMETER_RANGES)
    plates: list[PlateSpec] = []
    for index in range(plate_count):
        rng = create_rng(seed, "plate", index)
        if (kind_index := index % (len(kinds) + 1)) < len(kinds):
            plates.append(_generate_plate(rng, kinds[kind_index], index))
        else:
            plates.append(_generate_similar_plate(rng, choose_element(rng, plates[-len(kinds) :]), index))
    return tuple(plates)


def _generate_plate(rng: np.random.Generator, kind: str, index: int) -> PlateSpec:
    radius_mm, depth_mm, floor_fraction, flange_fraction, aspect_ratio, exponent = (
        rng.uniform(*limits) for limits in PARAMETER_RANGES[kind]
    )
    if rng.random() < THIN_PLATE_PROBABILITY:
        thickness_mm, foot_height_mm = rng.uniform(1.2, THIN_PLATE_MAX_THICKNESS_MM), 0.0
    else:
        thickness_mm, foot_height_mm = rng.uniform(3, 6), rng.uniform(0, 4)
    base_colour = tuple(jitter_colour(rng, *BASE_COLOURS))
    band_colour = tuple(jitter_colour(rng, *BAND_COLOURS)) if rng.random() < BAND_PROBABILITY else base_colour
    return PlateSpec(
        f"{kind}_{index:02d}",
        radius_mm,
        depth_mm,
        floor_fraction,
        flange_fraction,
        aspect_ratio,
        exponent,
        thickness_mm,
        foot_height_mm,
        base_colour,
        band_colour,
    )


def _generate_similar_plate(rng: np.random.Generator, original: PlateSpec, index: int) -> PlateSpec:
    """Return a plate with nearly the rim of `original`, but 1.5 to 4 mm deeper."""
    return replace(
        original,
        id=f"{original.id.partition('_')[0]}_{index:02d}",
        radius_mm=original.radius_mm * rng.uniform(0.985, 1.015),
        depth_mm=original.depth_mm + rng.uniform(1.5, 4),
        similar_plate_id=original.id,
    )
