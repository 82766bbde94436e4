"""Burgers, hot dogs, meat and eggs."""

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray
from foodscan.simulate.revolution import (
    Profile,
    RevolvedSurface,
    compute_superellipse_radius,
    revolve_profile,
    sample_arc,
)
from foodscan.simulate.textures import (
    apply_smoothstep,
    choose_element,
    generate_periodic_noise,
    generate_value_noise,
    jitter_colour,
    scatter_spots,
)

BUN_CRUST = (204, 130, 54)
BUN_CRUMB = (240, 208, 148)
MUSTARD = (246, 200, 24)
KETCHUP = (186, 24, 20)
BUN_RADIUS_MM = 47
# Adjacent burger layers join at this radius.
CORE_RADIUS_MM = 41.0
# Colour, thickness in mm and radius in mm.
FILLINGS = {
    "patty": ((84, 50, 32), 14.0, 49.0),
    "cheese": ((250, 184, 36), 4.0, 46.0),
    "tomato": ((208, 44, 30), 6.5, 47.0),
    "lettuce": ((100, 168, 50), 5.0, 52.0),
}
FILLING_SEQUENCES = [
    ("patty", "cheese", "tomato", "lettuce"),
    ("lettuce", "patty", "cheese", "tomato"),
    ("lettuce", "tomato", "patty", "cheese"),
    ("patty", "cheese", "lettuce"),
    ("lettuce", "patty", "cheese", "patty", "cheese"),
]


def generate_burger(rng: Generator) -> RevolvedSurface:
    """Return layers of filling in a bun, with optional sesame seeds."""
    height_mm = rng.uniform(12, 18)
    profile: Profile = {
        "base": [(0, 0), (38, 0)],
        "lower_bun": [(45, 0), (BUN_RADIUS_MM, height_mm / 2), (46, height_mm - 1), (CORE_RADIUS_MM, height_mm)],
    }
    layers = {f"{filling} {index}": filling for index, filling in enumerate(choose_element(rng, FILLING_SEQUENCES))}
    for layer, filling in layers.items():
        _, thickness_mm, radius_mm = FILLINGS[filling]
        top_mm = height_mm + thickness_mm * rng.uniform(0.8, 1.25)
        # A layer tapers towards its edge, so that adjacent layers do not touch.
        profile[layer] = [
            (radius_mm - 1.5, height_mm + 0.9),
            (radius_mm, (height_mm + top_mm) / 2),
            (radius_mm - 1.5, top_mm - 0.9),
            (CORE_RADIUS_MM, top_mm),
        ]
        height_mm = top_mm
    profile["upper_bun"] = sample_arc((0, height_mm + 6.5), (47.5, rng.uniform(19, 30)), -11, 90, rng.uniform(2.1, 2.6))
    surface = revolve_profile(profile, 1.5, smoothing_mm=0.5, segment_count=150)

    fine_noise = generate_value_noise(rng, surface.points, 3)
    surface.blend_colour(jitter_colour(rng, BUN_CRUST))
    crumb_alpha = 0.75 * apply_smoothstep(surface.height_mm, height_mm + 11, height_mm)
    surface.blend_colour(BUN_CRUMB, crumb_alpha * apply_smoothstep(surface.height_mm, -4, 12))
    if rng.random() < 0.8:
        sesame = scatter_spots(rng, surface.points, surface.height_mm > height_mm + 12, 7.5, length_mm=1.5)
        surface.blend_colour((250, 236, 196), sesame.compute_alpha(0.95))
    edge_weights = apply_smoothstep(surface.radius_mm, CORE_RADIUS_MM, CORE_RADIUS_MM + 5)
    for layer, filling in layers.items():
        layer_mask = surface.sections[layer]
        surface.blend_colour(jitter_colour(rng, FILLINGS[filling][0]), layer_mask)
        surface.scale_radially(1 + layer_mask * edge_weights * _sample_edge_offsets(rng, filling, surface.angle_rad))
        surface.adjust_brightness(layer_mask * fine_noise * {"patty": 0.35, "lettuce": 0.22}.get(filling, 0.05))
    # All layers share one displacement field outside the bun, so they cannot intersect.
    overhang_mm = np.maximum(np.hypot(*surface.points[:, :2].T) - BUN_RADIUS_MM, 0)
    surface.displace_vertically(overhang_mm * (0.4 * generate_periodic_noise(rng, surface.angle_rad, 7, 13) - 0.4))
    return surface


def generate_hotdog(rng: Generator) -> RevolvedSurface:
    """Return a sausage that protrudes from a split bun, under a zigzag of mustard and optionally ketchup."""
    sausage_radius_mm, bun_half_length_mm = rng.uniform(10.5, 13), rng.uniform(62, 80)
    half_length_mm = bun_half_length_mm + rng.uniform(6, 18)
    surface = revolve_profile({"sausage": _sample_capsule(sausage_radius_mm, half_length_mm)}, 1.3, segment_count=110)

    # Each half of the bun has an elliptical cross-section that contains the sausage's axis. Intersect radial rays
    # with it, in coordinates where the ellipse is a unit circle.
    lateral, vertical = np.abs(np.cos(surface.angle_rad)), np.sin(surface.angle_rad)
    lateral_radius_mm, vertical_radius_mm = rng.uniform(15, 18), rng.uniform(18, 22)
    directions = np.array([lateral / lateral_radius_mm, vertical / vertical_radius_mm])
    centre = np.array([[0.74], [-0.4]])
    squared_norms, projections = (directions**2).sum(axis=0), (directions * centre).sum(axis=0)
    bun_radius_mm = (projections + np.sqrt(projections**2 + squared_norms * (1 - (centre**2).sum()))) / squared_norms
    bun_radius_mm *= np.clip(1 - np.abs(surface.height_mm / bun_half_length_mm) ** 7, 0, 1) ** 0.4
    displacement_mm = np.maximum(bun_radius_mm - sausage_radius_mm, 0)

    bun_alpha = apply_smoothstep(displacement_mm, 0, 0.8)
    surface.blend_colour(jitter_colour(rng, (176, 74, 46), (160, 62, 40)))
    surface.blend_colour(jitter_colour(rng, BUN_CRUST, (218, 156, 78)), bun_alpha)
    surface.blend_colour(BUN_CRUMB, bun_alpha * apply_smoothstep(displacement_mm, 13, 3) * 0.85)
    surface.adjust_brightness(0.05 * generate_value_noise(rng, surface.points, 5))
    sauce_mask = (vertical > 0) & (np.abs(surface.height_mm) < bun_half_length_mm - 6)
    for colour in reversed([MUSTARD, KETCHUP][: rng.integers(1, 3)]):
        phase_rad = surface.height_mm * rng.uniform(0.24, 0.36) + rng.uniform(0, 6)
        distance_mm = np.abs(surface.points[:, 0] - 5 * np.sin(phase_rad)) / np.hypot(1, 1.4 * np.cos(phase_rad))
        sauce_alpha = apply_smoothstep(distance_mm, 2.4, 1.2) * sauce_mask
        surface.blend_colour(colour, sauce_alpha)
        displacement_mm += 1.2 * sauce_alpha
    surface.scale_radially(1 + displacement_mm / sausage_radius_mm)
    surface.bend_horizontally(rng.uniform(0.0002, 0.002))
    return surface


def generate_sausage(rng: Generator) -> RevolvedSurface:
    """Return a browned, slightly curved sausage."""
    surface = revolve_profile({"casing": _sample_capsule(rng.uniform(10, 13), rng.uniform(38, 55))}, 1.6)
    surface.blend_colour(jitter_colour(rng, (166, 88, 52), (150, 74, 44)))
    streaks = generate_value_noise(rng, surface.points, (8, 8, 25))
    surface.blend_colour((84, 42, 24), 0.3 + 0.5 * streaks + 0.2 * generate_value_noise(rng, surface.points, 2.5))
    surface.bend_horizontally(rng.uniform(0.003, 0.012))
    return surface


def generate_steak(rng: Generator) -> RevolvedSurface:
    """Return a slab of beef, chicken or salmon, with grill marks."""
    half_height_mm = rng.uniform(6, 10)
    meat = sample_arc((0, half_height_mm), (38, half_height_mm), -12, 90, 4)
    surface = revolve_profile({"base": [(0, 0), (30, 0)], "meat": meat}, 1.5)
    surface.scale_radially(1 + 0.13 * generate_periodic_noise(rng, surface.angle_rad, 2, 4))
    surface.points[:, 0] *= rng.uniform(1.1, 1.5)
    stripes = apply_smoothstep(np.cos(0.33 * surface.points @ [1, 1, 0]), 0.55, 0.9)
    grill_marks = stripes * apply_smoothstep(surface.height_mm, 1.5 * half_height_mm, 1.8 * half_height_mm)
    surface.blend_colour(jitter_colour(rng, (116, 66, 42), (206, 150, 86), (226, 128, 82)))
    surface.adjust_brightness(0.15 * generate_value_noise(rng, surface.points, (7, 2, 2)) - 0.55 * grill_marks)
    displacement_mm = 0.7 * generate_value_noise(rng, surface.points * [1, 1, 0], 14)
    surface.displace_vertically(surface.height_mm / half_height_mm * displacement_mm)
    return surface


def generate_egg(rng: Generator) -> RevolvedSurface:
    """Return a fried egg with the yolk on top."""
    profile: Profile = {
        "base": [(0, 0), (39, 0)],
        "white": [(44, 0), (44, 2.5), (32, 4.5), (17, 6)],
        "yolk": sample_arc((0, 6), (16, 9), 5, 90),
    }
    surface = revolve_profile(profile, 1.5)
    outline_noise = generate_periodic_noise(rng, surface.angle_rad, 2, 6)
    surface.scale_radially(1 + 0.14 * outline_noise * apply_smoothstep(surface.radius_mm, 14, 44))
    surface.blend_colour((248, 246, 238))
    edge_alpha = apply_smoothstep(surface.radius_mm + 3 * generate_value_noise(rng, surface.points, 4), 40, 46)
    surface.blend_colour((196, 140, 66), edge_alpha)
    surface.blend_colour(jitter_colour(rng, (250, 176, 22)), surface.sections["yolk"])
    return surface


def _sample_capsule(radius_mm: float, half_length_mm: float) -> FloatArray:
    radii_mm, cap_centre_mm = (radius_mm, radius_mm), half_length_mm - radius_mm
    lower_cap = sample_arc((0, -cap_centre_mm), radii_mm, -90, 0)
    return np.concatenate([lower_cap, sample_arc((0, cap_centre_mm), radii_mm, 0, 90)])


def _sample_edge_offsets(rng: Generator, filling: str, angle_rad: FloatArray) -> FloatArray:
    """Return the (V,) radial offsets of a filling's edge, as fractions of its nominal radius."""
    if filling == "cheese":
        return compute_superellipse_radius(angle_rad + rng.uniform(0, 2), 7) - 1
    if filling == "lettuce":
        return 0.02 + 0.08 * generate_periodic_noise(rng, angle_rad, 6, 17)
    return 0.015 + 0.03 * generate_periodic_noise(rng, angle_rad, 2, 14)
