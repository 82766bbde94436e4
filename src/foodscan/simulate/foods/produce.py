"""Uncut fruit and vegetables."""

import numpy as np
from numpy.random import Generator

from foodscan.geometry.transforms import make_rotation, transform_points
from foodscan.simulate.revolution import Profile, RevolvedSurface, revolve_profile, sample_arc
from foodscan.simulate.textures import (
    apply_smoothstep,
    generate_periodic_noise,
    generate_value_noise,
    jitter_colour,
    scatter_spots,
)

STALK_BROWN = (72, 50, 28)
LEAF_GREEN = (62, 104, 36)


def generate_apple(rng: Generator) -> RevolvedSurface:
    """Return a red, green or two-coloured apple, with a stalk in its cavity."""
    half_height_mm, cavity_depth_mm = rng.uniform(31, 39), rng.uniform(9, 14)
    peel = sample_arc((0, 0), (39, half_height_mm), -90, 86, rng.uniform(2.1, 2.5))
    peel[:, 1] -= np.where(peel[:, 1] > 0, cavity_depth_mm, -7) * np.exp(-((peel[:, 0] / 13) ** 2))
    stalk_top_mm = half_height_mm + rng.uniform(5, 13)
    stalk = [(1.7, half_height_mm - cavity_depth_mm + 1), (2.1, stalk_top_mm), (0, stalk_top_mm)]
    surface = revolve_profile({"peel": peel, "stalk": stalk}, 1.6, smoothing_mm=0.6)
    lobes = 0.018 * np.cos(5 * surface.angle_rad) * apply_smoothstep(surface.height_mm, 10, -half_height_mm)
    lobes += 0.025 * generate_periodic_noise(rng, surface.angle_rad, 2, 4)
    surface.scale_radially(1 + rng.uniform(0.05, 0.18) * surface.height_mm / half_height_mm + lobes)
    height_above_cavity_mm = np.maximum(surface.height_mm - half_height_mm + cavity_depth_mm, 0)
    surface.points[:, 0] += rng.uniform(0, 0.015) * height_above_cavity_mm**2

    base_colour = jitter_colour(rng, (212, 190, 72))
    overlay_colour, overlay_alpha = jitter_colour(rng, (178, 26, 30), (150, 20, 30)), rng.uniform(0.65, 1.3)
    if rng.random() < 0.25:
        base_colour, overlay_colour = jitter_colour(rng, (176, 200, 72)), jitter_colour(rng, (126, 176, 44))
    surface.blend_colour(base_colour)
    streaks = generate_value_noise(rng, surface.points, (3, 3, 30))
    patches = generate_value_noise(rng, surface.points, 45)
    surface.blend_colour(overlay_colour, overlay_alpha + 0.3 * patches + 0.2 * streaks)
    surface.blend_colour((150, 140, 56), 0.8 * apply_smoothstep(surface.radius_mm, 13, 3))
    surface.adjust_brightness(0.05 * generate_value_noise(rng, surface.points, 2))
    surface.blend_colour(STALK_BROWN, surface.sections["stalk"])
    _apply_random_tilt(surface, rng, 0.12)
    return surface


def generate_orange(rng: Generator) -> RevolvedSurface:
    """Return an orange with pitted peel and a green calyx."""
    peel = sample_arc((0, 0), (38, rng.uniform(31, 40)), -90, 90, rng.uniform(2.0, 2.25))
    surface = revolve_profile({"peel": peel}, 1.4)
    is_top, radius_mm = surface.height_mm > 0, surface.radius_mm
    pits = generate_value_noise(rng, surface.points, 1.5)
    creases = generate_periodic_noise(rng, surface.angle_rad, 6, 9)
    creases = creases * apply_smoothstep(radius_mm, 18, 5) * apply_smoothstep(radius_mm, 1, 5)
    cavity_mm = is_top * (0.5 * creases - 2 * apply_smoothstep(radius_mm, 11, 3))
    surface.displace_outwards(0.13 * pits + 0.9 * generate_value_noise(rng, surface.points, 30) + cavity_mm)
    surface.blend_colour(jitter_colour(rng, (246, 134, 14), (242, 120, 12)))
    surface.blend_colour((250, 164, 28), 0.3 + 0.4 * generate_value_noise(rng, surface.points, 28))
    surface.adjust_brightness(0.045 * pits)
    calyx_alpha = is_top * apply_smoothstep(radius_mm - 0.8 * np.cos(5 * surface.angle_rad), 4.4, 3)
    surface.displace_outwards(1.5 * calyx_alpha)
    surface.blend_colour((92, 108, 40), calyx_alpha)
    _apply_random_tilt(surface, rng, 0.3)
    return surface


def generate_banana(rng: Generator) -> RevolvedSurface:
    """Return a curved, ridged banana of random ripeness, on its side."""
    half_length_mm, max_radius_mm, stalk_length_mm = rng.uniform(75, 98), rng.uniform(15.5, 19), rng.uniform(16, 28)
    axial_positions = np.linspace(-1, 1, 40)
    radii_mm = 4 + (max_radius_mm - 4) * (1 - np.abs(axial_positions) ** rng.uniform(3, 4.5))
    stalk_end_mm = half_length_mm + stalk_length_mm
    profile: Profile = {
        "tip": [(0, -half_length_mm - 3), (3.5, -half_length_mm - 3)],
        "peel": np.column_stack([radii_mm, axial_positions * half_length_mm]),
        "stalk": [(4, stalk_end_mm - 4), (5, stalk_end_mm), (0, stalk_end_mm)],
    }
    surface = revolve_profile(profile, 1.6, segment_count=50)
    # The cross-section is a rounded pentagon. This angle is measured from the middle of the nearest side.
    side_angle_rad = (surface.angle_rad + rng.uniform(0, 1)) % (2 * np.pi / 5) - np.pi / 5
    surface.scale_radially(np.cos(side_angle_rad) ** -rng.uniform(0.45, 0.85))

    ripeness = rng.random()
    surface.blend_colour(jitter_colour(rng, (242, 208, 58), (236, 200, 48)))
    green_alpha = apply_smoothstep(np.abs(surface.height_mm), half_length_mm * (0.3 + 0.6 * ripeness), stalk_end_mm)
    surface.blend_colour((136, 164, 48), green_alpha * (1.2 - ripeness))
    ridges = apply_smoothstep(np.abs(side_angle_rad), 0.45, 0.63)
    ridge_alpha = ridges * (0.2 + 0.35 * ripeness * generate_value_noise(rng, surface.points, 12))
    surface.blend_colour((130, 92, 36), ridge_alpha)
    speckles = generate_value_noise(rng, surface.points, 2) + 0.4 * generate_value_noise(rng, surface.points, 18)
    surface.blend_colour((104, 66, 28), 0.8 * apply_smoothstep(speckles, 1.15 - 0.65 * ripeness, 1.4 - 0.6 * ripeness))
    tip_alpha = apply_smoothstep(surface.height_mm, -half_length_mm + 6, -half_length_mm + 2)
    stalk_alpha = apply_smoothstep(surface.height_mm, stalk_end_mm - 9, stalk_end_mm - 2)
    surface.blend_colour((48, 36, 24), tip_alpha + stalk_alpha)
    surface.bend_horizontally(rng.uniform(0.9, 2.0) / (2 * half_length_mm))
    return surface


def generate_tomato(rng: Generator) -> RevolvedSurface:
    """Return an oblate red tomato with a green calyx."""
    surface = revolve_profile({"peel": sample_arc((0, 0), (22, rng.uniform(16, 21)), -90, 90, 2.2)}, 1.5)
    is_top = surface.height_mm > 0
    lobes_mm = 0.4 * np.cos(6 * surface.angle_rad) * apply_smoothstep(surface.radius_mm, 2, 12)
    surface.displace_outwards(lobes_mm - 2 * is_top * apply_smoothstep(surface.radius_mm, 9, 0))
    surface.blend_colour(jitter_colour(rng, (212, 42, 26)))
    calyx_alpha = is_top * apply_smoothstep(surface.radius_mm - 3.5 * np.cos(5 * surface.angle_rad), 7, 5.5)
    surface.blend_colour(LEAF_GREEN, calyx_alpha)
    _apply_random_tilt(surface, rng, 0.25)
    return surface


def generate_potato(rng: Generator) -> RevolvedSurface:
    """Return a boiled or roast potato with a few dimples."""
    surface = revolve_profile({"peel": sample_arc((0, 0), (20, rng.uniform(23, 33)), -90, 90, 2.3)}, 1.7)
    dimples = scatter_spots(rng, surface.points, surface.sections["peel"], 15).compute_alpha(1.1)
    surface.displace_outwards(2.2 * generate_value_noise(rng, surface.points, 20) - 0.5 * dimples)
    surface.blend_colour(jitter_colour(rng, (226, 190, 108), (204, 160, 92)))
    surface.blend_colour((160, 102, 44), 0.25 + 0.4 * generate_value_noise(rng, surface.points, 9) + 0.7 * dimples)
    surface.bend_horizontally(0.004)
    return surface


def generate_broccoli(rng: Generator) -> RevolvedSurface:
    """Return a floret on its side."""
    crown = sample_arc((0, 0), (22, 17), -25, 90)
    surface = revolve_profile({"stalk": [(0, -32), (6, -32), (6, -20), (12, -10)], "crown": crown}, 1.3)
    is_crown = surface.sections["crown"]
    bud_heights = scatter_spots(rng, surface.points, is_crown, 10).compute_dome_heights(8)
    fine_noise = generate_value_noise(rng, surface.points, 1.6)
    surface.displace_outwards(apply_smoothstep(surface.height_mm, -7, -2) * (4 * bud_heights + 0.5 * fine_noise))
    surface.blend_colour((146, 182, 88))
    surface.blend_colour(jitter_colour(rng, (58, 112, 42)), is_crown)
    surface.adjust_brightness(is_crown * (0.7 * (bud_heights - 0.8) + 0.25 * fine_noise))
    surface.points = transform_points(make_rotation([0, 1.05, 0]), surface.points)
    return surface


def _apply_random_tilt(surface: RevolvedSurface, rng: Generator, std_rad: float) -> None:
    surface.points = transform_points(make_rotation([*rng.normal(0, std_rad, 2), 0]), surface.points)
