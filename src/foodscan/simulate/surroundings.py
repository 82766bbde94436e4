"""The geometry around a meal in a virtual scan: the table, clutter and supports."""

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.transforms import make_rotation, make_translation
from foodscan.simulate.revolution import Profile, RevolvedSurface, compute_superellipse_radius, revolve_profile
from foodscan.simulate.textures import apply_smoothstep, choose_element, generate_value_noise, jitter_colour
from foodscan.units import MM_PER_M

WOOD_COLOURS = [(150, 104, 62), (196, 160, 112), (96, 64, 44), (176, 176, 172)]
SUPPORT_COLOURS = [*WOOD_COLOURS, (52, 52, 56), (236, 236, 230), (170, 48, 44), (70, 110, 150)]
SUPPORT_THICKNESS_RANGES_MM = {"mat": (2, 5), "board": (8, 25), "tray": (2.5, 5)}
SUPPORT_KINDS = tuple(SUPPORT_THICKNESS_RANGES_MM)


def generate_table(rng: Generator, radius_m: float, spacing_m: float) -> Mesh:
    """Return an upward-facing disc at z = 0 with a wood texture. `spacing_m` is the target edge length."""
    radius_mm = radius_m * MM_PER_M
    profile: Profile = {"underside": [(0, -20), (radius_mm, -20)], "top": [(radius_mm, 0), (0, 0)]}
    surface = revolve_profile(profile, spacing_m * MM_PER_M)
    surface.blend_colour(jitter_colour(rng, *WOOD_COLOURS))
    surface.adjust_brightness(0.15 * generate_value_noise(rng, surface.points, (120, 9, 9)))
    mesh = surface.to_mesh()
    return mesh.select_faces(mesh.centroids[:, 2] > -1e-9)


def generate_clutter(rng: Generator, dish_points: FloatArray) -> list[Mesh]:
    """Return one to three objects, 120° apart around the (N, 3) `dish_points` and 6 to 25 mm clear of them."""
    objects, start_azimuth_rad = [], rng.uniform(0, 2 * np.pi)
    for index in range(rng.integers(1, 4)):
        generate_object = choose_element(rng, (_generate_cup, _generate_knife, _generate_napkin))
        mesh = generate_object(rng).to_mesh()
        rotation = make_rotation([0, 0, start_azimuth_rad + index * 2 * np.pi / 3])
        distance_m = (dish_points @ rotation[:3, 0]).max() - mesh.bounds[0, 0] + rng.uniform(0.006, 0.025)
        objects.append(mesh.apply_transform(rotation @ make_translation([distance_m, 0, 0])))
    return objects


def generate_support(rng: Generator, kind: str, meal_points: FloatArray) -> tuple[Mesh, float]:
    """Return a round or rectangular support under the (N, 3) `meal_points`, and the height of its top in metres.

    Args:
        kind: One of `SUPPORT_KINDS`. A tray has a rim.
    """
    thickness_mm = rng.uniform(*SUPPORT_THICKNESS_RANGES_MM[kind])
    margin_mm = rng.uniform(15, 45)
    floor_radius_mm = float(np.hypot(*meal_points[:, :2].T).max()) * MM_PER_M + margin_mm
    edge = [(floor_radius_mm, 0.0), (floor_radius_mm, thickness_mm)]
    if kind == "tray":
        rim_radius_mm, rim_height_mm = floor_radius_mm + rng.uniform(4, 12), thickness_mm + rng.uniform(8, 20)
        edge = [(floor_radius_mm + 4, 0), (rim_radius_mm + 4, rim_height_mm), (rim_radius_mm, rim_height_mm), edge[1]]
    surface = revolve_profile({"support": [(0, 0), *edge, (0, thickness_mm)]}, 2.5, smoothing_mm=0.3)
    if rng.random() < 0.75:
        surface.scale_radially(compute_superellipse_radius(surface.angle_rad, 12))
        surface.points[:, 0] *= rng.uniform(1, 1.4)
    surface.points[:, :2] += rng.uniform(-0.5, 0.5, 2) * margin_mm
    surface.blend_colour(jitter_colour(rng, *SUPPORT_COLOURS))
    rotation = make_rotation([0, 0, rng.uniform(0, np.pi)])
    return surface.to_mesh().apply_transform(rotation), thickness_mm / MM_PER_M


def _generate_cup(rng: Generator) -> RevolvedSurface:
    radius_mm, height_mm = rng.uniform(28, 38), rng.uniform(50, 90)
    profile: Profile = {
        "outside": [(0, 0), (0.8 * radius_mm, 0), (radius_mm, height_mm)],
        "inside": [(radius_mm - 4, height_mm), (0.8 * radius_mm - 4, 6), (0, 6)],
    }
    surface = revolve_profile(profile, 3)
    surface.blend_colour(jitter_colour(rng, (240, 240, 236), (60, 96, 160), (190, 60, 50)))
    return surface


def _generate_knife(rng: Generator) -> RevolvedSurface:
    surface = _make_slab(9, rng.uniform(85, 105), 3)
    surface.points[:, 2] *= 1 + 2.5 * apply_smoothstep(surface.points[:, 1], -10, 15)
    surface.blend_colour((176, 178, 184))
    return surface


def _generate_napkin(rng: Generator) -> RevolvedSurface:
    surface = _make_slab(rng.uniform(30, 45), rng.uniform(55, 75), rng.uniform(3, 9))
    surface.points[:, 2] *= 1 + 0.5 * generate_value_noise(rng, surface.points * [1, 1, 0], 30)
    surface.blend_colour(jitter_colour(rng, (244, 244, 240), (200, 60, 60)))
    return surface


def _make_slab(half_width_mm: float, half_length_mm: float, thickness_mm: float) -> RevolvedSurface:
    surface = revolve_profile({"slab": [(0, 0), (40, 0), (40, thickness_mm), (0, thickness_mm)]}, 1.5)
    surface.scale_radially(compute_superellipse_radius(surface.angle_rad, 6) / 40)
    surface.points[:, :2] *= half_width_mm, half_length_mm
    return surface
