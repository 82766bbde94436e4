"""Watertight surfaces of revolution, with deformation and vertex colouring. Lengths are in millimetres."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.ndimage import gaussian_filter1d

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, compute_norms, normalise_vectors
from foodscan.geometry.mesh import Mesh
from foodscan.units import MM_PER_M

Profile = dict[str, ArrayLike]
"""Named sections of (radius, height) control points, from the axis at the bottom to the axis at the top."""

# Arc-length step at which a profile is resampled before smoothing.
RESAMPLING_STEP_MM = 0.25
# The section named "base" is never visible, so its triangles may be larger by this factor.
BASE_SPACING_FACTOR = 2.5
MIN_SEGMENT_COUNT = 7
ARC_POINT_COUNT = 48
# Prevents coplanar triangles. Booleans would merge them and lose their colours, or split them into slivers that
# self-intersect after rounding to float32.
HEIGHT_JITTER_MM = 0.01


@dataclass
class RevolvedSurface:
    """A mutable mesh. Any injective deformation of `points` keeps it watertight and free of self-intersections.

    `angle_rad`, `radius_mm` and `height_mm` are the cylindrical coordinates before deformation, and serve as texture
    coordinates.
    """

    points: FloatArray
    """(V, 3) vertex positions in millimetres."""
    faces: IntArray
    angle_rad: FloatArray
    """(V,) azimuth about the axis of revolution."""
    radius_mm: FloatArray
    """(V,) distance from the axis."""
    height_mm: FloatArray
    """(V,) coordinate along the axis."""
    sections: Mapping[str, BoolArray]
    """(V,) vertex mask for each section of the profile."""
    colours: FloatArray
    """(V, 3) sRGB, from 0 to 255."""

    def blend_colour(self, colour: ArrayLike, alpha: ArrayLike = 1.0) -> None:
        """Alpha-blend a (3,) or (V, 3) `colour` over the vertex colours. `alpha` is clipped to [0, 1]."""
        self.colours += (np.asarray(colour) - self.colours) * np.clip(alpha, 0.0, 1.0)[..., None]

    def adjust_brightness(self, relative_change: FloatArray) -> None:
        """Multiply the vertex colours by 1 + the (V,) `relative_change`."""
        self.colours *= 1 + relative_change[:, None]

    def scale_radially(self, factor: ArrayLike) -> None:
        """Multiply the vertices' distances from the Z axis by the (V,) `factor`."""
        self.points[:, :2] *= np.asarray(factor)[:, None]

    def displace_vertically(self, offset_mm: FloatArray) -> None:
        """Add the (V,) `offset_mm` to the vertices' Z coordinates."""
        self.points[:, 2] += offset_mm

    def displace_outwards(self, offset_mm: ArrayLike, centre_z_mm: float = 0.0) -> None:
        """Move the vertices away from (0, 0, `centre_z_mm`). A surface that is star-shaped about it stays valid."""
        self.points += normalise_vectors(self.points - [0, 0, centre_z_mm]) * np.asarray(offset_mm)[:, None]

    def bend_horizontally(self, curvature_per_mm: float) -> None:
        """Map the axis of revolution to a circular arc along X in the XY plane, with the +Y side facing up."""
        lateral_mm, vertical_mm, axial_mm = self.points.T
        bend_radius_mm, bend_angle_rad = 1 / curvature_per_mm - lateral_mm, axial_mm * curvature_per_mm
        x = bend_radius_mm * np.sin(bend_angle_rad)
        y = 1 / curvature_per_mm - bend_radius_mm * np.cos(bend_angle_rad)
        self.points = np.column_stack([x, y, vertical_mm])

    def to_mesh(self) -> Mesh:
        """Return the surface as a mesh in metres."""
        points = self.points.copy()
        points[:, 2] += HEIGHT_JITTER_MM * np.random.default_rng(0).random(len(points)) * (points[:, 2] != 0)
        return Mesh(points / MM_PER_M, self.faces, self.colours.clip(0, 255).round().astype(np.uint8))


def revolve_profile(
    profile: Profile, spacing_mm: float, *, smoothing_mm: float = 1.0, segment_count: int | None = None
) -> RevolvedSurface:
    """Return the surface of revolution of `profile` about Z.

    Args:
        profile: The generating curve. A closed curve that does not touch the axis gives a torus.
        spacing_mm: Target edge length.
        smoothing_mm: Standard deviation of the Gaussian that rounds the profile's corners.
        segment_count: Vertices on every ring. A fixed count keeps flutes and corners sharp; by default, the count
            follows from `spacing_mm`.
    """
    curve, section_indices = resample_profile(profile, smoothing_mm)
    is_torus = curve[0, 0] > 0
    spacing_factors = np.array([BASE_SPACING_FACTOR if name == "base" else 1.0 for name in profile])
    local_spacing_mm = spacing_mm * spacing_factors[section_indices]

    # Arc length in units of the local spacing, so that the rings lie at about integer values.
    curve_parameters = np.concatenate([[0], np.cumsum(compute_norms(np.diff(curve, axis=0)) / local_spacing_mm[1:])])
    ring_parameters = np.linspace(0, curve_parameters[-1], round(curve_parameters[-1]) + 1)[: -1 if is_torus else None]
    ring_radii_mm, ring_heights_mm = (np.interp(ring_parameters, curve_parameters, column) for column in curve.T)
    curve_indices = np.searchsorted(curve_parameters, ring_parameters)
    ring_sizes = np.round(2 * np.pi * ring_radii_mm / local_spacing_mm[curve_indices])
    ring_sizes = np.maximum(ring_sizes, MIN_SEGMENT_COUNT).astype(int)
    if segment_count:
        ring_sizes[:] = segment_count
    if not is_torus:
        ring_sizes[[0, -1]] = 1

    ring_indices, indices_in_ring, faces = _triangulate_rings(ring_sizes, is_torus)
    angle_rad = 2 * np.pi * indices_in_ring / ring_sizes[ring_indices]
    radius_mm, height_mm = ring_radii_mm[ring_indices], ring_heights_mm[ring_indices]
    points = np.column_stack([radius_mm * np.cos(angle_rad), radius_mm * np.sin(angle_rad), height_mm])
    sections = {name: section_indices[curve_indices][ring_indices] == index for index, name in enumerate(profile)}
    return RevolvedSurface(points, faces, angle_rad, radius_mm, height_mm, sections, np.zeros_like(points))


def resample_profile(profile: Profile, smoothing_mm: float) -> tuple[FloatArray, IntArray]:
    """Return (N, 2) Gaussian-smoothed points at equal arc length along `profile`, and their (N,) section indices."""
    sections = [np.asarray(section, float) for section in profile.values()]
    control_points = np.concatenate(sections)
    arc_length_mm = np.concatenate([[0], np.cumsum(compute_norms(np.diff(control_points, axis=0)))])
    samples_mm = np.linspace(0, arc_length_mm[-1], int(arc_length_mm[-1] / RESAMPLING_STEP_MM))
    curve = np.column_stack([np.interp(samples_mm, arc_length_mm, column) for column in control_points.T])
    curve = gaussian_filter1d(curve, smoothing_mm / RESAMPLING_STEP_MM, axis=0, mode="nearest")
    curve[[0, -1]] = control_points[[0, -1]]
    section_ends_mm = arc_length_mm[np.cumsum([len(section) for section in sections]) - 1]
    return curve, np.searchsorted(section_ends_mm, samples_mm)


def sample_arc(
    centre: Sequence[float], radii: Sequence[float], start_deg: float, end_deg: float, exponent: float = 2
) -> FloatArray:
    """Return (N, 2) points on an arc of a superellipse. 0° points away from the axis, and 90° up."""
    angle_rad = np.radians(np.linspace(start_deg, end_deg, ARC_POINT_COUNT))
    directions = np.column_stack([np.cos(angle_rad), np.sin(angle_rad)]).round(12)
    unit_radii = compute_superellipse_radius(angle_rad, exponent)
    return np.asarray(centre) + directions * unit_radii[:, None] * np.asarray(radii)


def compute_superellipse_radius(angle_rad: FloatArray, exponent: float) -> FloatArray:
    """Return the polar radius of the unit superellipse: a circle for `exponent` 2, tending to a square above that."""
    return (np.abs(np.cos(angle_rad)) ** exponent + np.abs(np.sin(angle_rad)) ** exponent) ** (-1 / exponent)


def _triangulate_rings(ring_sizes: IntArray, is_torus: bool) -> tuple[IntArray, IntArray, IntArray]:
    """Return the (V,) ring index and (V,) index within the ring of every vertex, and the (F, 3) faces.

    Every ring edge forms one triangle with the nearest vertex of the next ring, and one with that of the previous ring.
    The two directions break ties oppositely, so the triangles tile the strip between two rings.
    """
    ring_offsets = np.cumsum(ring_sizes) - ring_sizes
    ring_indices = np.repeat(np.arange(len(ring_sizes)), ring_sizes)
    vertex_indices, sizes = np.arange(len(ring_indices)), ring_sizes[ring_indices]
    indices_in_ring = vertex_indices - ring_offsets[ring_indices]
    next_indices = ring_offsets[ring_indices] + (indices_in_ring + 1) % sizes
    faces = []
    for step, edges in ((1, (vertex_indices, next_indices)), (-1, (next_indices, vertex_indices))):
        adjacent_rings = (ring_indices + step) % len(ring_sizes)
        adjacent_sizes = ring_sizes[adjacent_rings]
        apex_in_ring = ((2 * indices_in_ring + 1) * adjacent_sizes + sizes - (step < 0)) // (2 * sizes)
        apex_indices = ring_offsets[adjacent_rings] + apex_in_ring % adjacent_sizes
        faces.append(np.column_stack([*edges, apex_indices])[is_torus | (sizes > 1)])
    return ring_indices, indices_in_ring, np.concatenate(faces)
