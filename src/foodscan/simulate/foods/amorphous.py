"""Amorphous foods: rice, heaps, soups and sauces."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray
from foodscan.simulate.revolution import Profile, RevolvedSurface, revolve_profile, sample_arc
from foodscan.simulate.textures import (
    apply_smoothstep,
    generate_periodic_noise,
    generate_value_noise,
    jitter_colour,
    scatter_spots,
)

SurfaceDetail = Callable[[Generator, RevolvedSurface], FloatArray]
"""Colours a surface and returns its (V,) displacement in mm, which the caller applies to a mound or a filled bowl."""

HERB_GREEN = (56, 112, 40)
CARROT_ORANGE = (232, 120, 32)
PEA_GREEN = (104, 162, 52)
# Resolves a grain of rice.
MOUND_SPACING_MM = 1.15


def generate_mound(rng: Generator, apply_detail: SurfaceDetail, radius_mm: float = 48.0) -> RevolvedSurface:
    """Return a mound whose profile ranges from nearly conical to flat-topped."""
    height_mm = radius_mm * rng.uniform(0.5, 0.95)
    top = sample_arc((0, 0), (radius_mm, height_mm), 0, 90, rng.uniform(1.55, 2.6))
    surface = revolve_profile({"base": [(0, 0), (radius_mm - 4, 0)], "top": top}, MOUND_SPACING_MM)
    outline_noise = rng.uniform(0.02, 0.12) * generate_periodic_noise(rng, surface.angle_rad, 2, 5)
    surface.scale_radially(1 + outline_noise * apply_smoothstep(surface.radius_mm, 0, radius_mm))
    displacement_mm = surface.sections["top"] * rng.uniform(1, 4) * generate_value_noise(rng, surface.points, 22)
    surface.displace_outwards(displacement_mm * apply_smoothstep(surface.height_mm, 0, 8))
    surface.displace_outwards(apply_detail(rng, surface) * apply_smoothstep(surface.height_mm, 0, 2))
    return surface


def generate_sauce(rng: Generator, radius_mm: float) -> RevolvedSurface:
    """Return a film of gravy, tomato, custard or chocolate, 0.6 to 2.5 mm thick."""
    height_mm = rng.uniform(0.6, 2.5) + 0.5  # The extra 0.5 mm is embedded in the plate.
    profile: Profile = {"underside": [(0, 0), (radius_mm, 0)], "top": [(radius_mm, height_mm), (0, height_mm)]}
    surface = revolve_profile(profile, 1.8, smoothing_mm=0.3, segment_count=90)
    surface.scale_radially(0.85 + 0.15 * generate_periodic_noise(rng, surface.angle_rad, 2, 6))
    surface.blend_colour(jitter_colour(rng, (112, 66, 34), (176, 44, 26), (240, 212, 124), (66, 36, 24)))
    surface.adjust_brightness(0.08 * generate_value_noise(rng, surface.points, 12))
    return surface


def apply_rice_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as white rice, or as yellow or fried rice with peas and carrot."""
    grains = scatter_spots(rng, surface.points, surface.sections["top"], 3.6, length_mm=4.5)
    dome_heights = grains.compute_dome_heights(1.8)
    colour = jitter_colour(rng, (250, 248, 238), (250, 248, 238), (250, 246, 232), (244, 212, 108), (222, 186, 128))
    surface.blend_colour(colour)
    surface.adjust_brightness(0.24 * (dome_heights - 0.9) + grains.sample_per_spot(rng, [-0.04, 0, 0.02]))
    is_yellow_or_fried = colour[2] < 180
    if is_yellow_or_fried:
        vegetables = scatter_spots(rng, surface.points, surface.sections["top"], 17)
        surface.blend_colour(vegetables.sample_per_spot(rng, [PEA_GREEN, CARROT_ORANGE]), vegetables.compute_alpha(2.8))
        dome_heights = np.maximum(dome_heights, 2 * vegetables.compute_dome_heights(3.3))
    return 1.1 * dome_heights + 1.0 * (1 + generate_value_noise(rng, surface.points, 7))


def apply_mash_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as mashed potato, with a spiral ridge and parsley."""
    phase_rad = 0.42 * surface.radius_mm + surface.angle_rad + 3 * generate_value_noise(rng, surface.points, 22)
    spiral = np.sin(phase_rad) * apply_smoothstep(surface.radius_mm, 0, 10)
    surface.blend_colour(jitter_colour(rng, (246, 228, 170), (244, 234, 196)))
    surface.adjust_brightness(0.04 * spiral)
    herbs = scatter_spots(rng, surface.points, surface.sections["top"], 11, length_mm=1.5)
    surface.blend_colour(HERB_GREEN, herbs.compute_alpha(1.0) * apply_smoothstep(surface.radius_mm, 30, 20))
    return 2.5 + 1.5 * spiral + generate_value_noise(rng, surface.points, 6)


def apply_pea_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as peas, with optional sweetcorn and carrot."""
    peas = scatter_spots(rng, surface.points, surface.sections["top"], 6.5)
    dome_heights = peas.compute_dome_heights(5)
    colours = [jitter_colour(rng, PEA_GREEN) for _ in range(4)] + [(246, 204, 56), CARROT_ORANGE] * rng.integers(2)
    surface.blend_colour(peas.sample_per_spot(rng, colours))
    surface.adjust_brightness(0.7 * (dome_heights - 0.9))
    return 4.5 * dome_heights


def apply_bean_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as baked beans or kidney beans."""
    beans = scatter_spots(rng, surface.points, surface.sections["top"], 8.5, length_mm=5)
    dome_heights = beans.compute_dome_heights(4.2)
    is_baked = rng.random() < 0.65
    surface.blend_colour((170, 60, 24) if is_baked else (70, 26, 22))
    bean_colour = jitter_colour(rng, (224, 132, 68) if is_baked else (140, 48, 40))
    surface.blend_colour(bean_colour, apply_smoothstep(dome_heights, 0.3, 0.95))
    return 3.5 * dome_heights


def apply_salad_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as chopped leaves, with tomato and cheese."""
    leaves = scatter_spots(rng, surface.points, surface.sections["top"], 13, length_mm=9)
    leaf_heights = leaves.compute_dome_heights(8)
    leaf_colours = [(84, 150, 48), (132, 184, 70), (56, 116, 42), (176, 206, 110), (104, 164, 56)]
    surface.blend_colour(leaves.sample_per_spot(rng, leaf_colours))
    fine_noise = generate_value_noise(rng, surface.points, 3.5)
    surface.adjust_brightness(0.12 * fine_noise + 0.45 * (leaf_heights - 0.85))
    toppings = scatter_spots(rng, surface.points, surface.sections["top"], 26)
    topping_colours = toppings.sample_per_spot(rng, [(212, 46, 30), (212, 46, 30), (246, 242, 226)])
    surface.blend_colour(topping_colours, toppings.compute_alpha(5.5))
    leaf_displacement_mm = leaves.sample_per_spot(rng, [2, 4, 6]) * leaf_heights + 0.8 * (1 + fine_noise)
    return np.maximum(leaf_displacement_mm, 8 * toppings.compute_dome_heights(6.5))


def apply_soup_detail(rng: Generator, surface: RevolvedSurface) -> FloatArray:
    """Texture `surface` as tomato, pumpkin or pea soup or broth, with herbs, and a cream spiral or floating pieces."""
    is_top, max_radius_mm = surface.sections["top"], float(surface.radius_mm.max())
    interior_alpha = apply_smoothstep(surface.radius_mm, 0.85 * max_radius_mm, 0.7 * max_radius_mm)
    colour = jitter_colour(rng, (198, 62, 30), (234, 146, 36), (140, 164, 68), (206, 158, 76), (228, 206, 156))
    surface.blend_colour(colour)
    coarse_noise = generate_value_noise(rng, surface.points, 14)
    surface.adjust_brightness(0.05 * coarse_noise + 0.03 * generate_value_noise(rng, surface.points, 3))
    displacement_mm: FloatArray = np.zeros(len(is_top))
    if rng.random() < 0.5:
        phase_noise = generate_value_noise(rng, surface.points, 16)
        spiral = np.sin(surface.radius_mm * 24 / max_radius_mm + surface.angle_rad + 1.5 * phase_noise)
        falloff = apply_smoothstep(surface.radius_mm, 0.65 * max_radius_mm, 0.45 * max_radius_mm)
        surface.blend_colour((248, 240, 222), apply_smoothstep(spiral, 0.55, 0.95) * falloff)
    else:
        pieces = scatter_spots(rng, surface.points, is_top, 19, length_mm=3)
        piece_colours = pieces.sample_per_spot(rng, [CARROT_ORANGE, PEA_GREEN, (238, 214, 150), (170, 116, 62)])
        surface.blend_colour(piece_colours, interior_alpha * pieces.compute_alpha(3.8))
        displacement_mm = 2.2 * interior_alpha * pieces.compute_dome_heights(4.5)
    herbs = scatter_spots(rng, surface.points, is_top, 14, length_mm=2)
    surface.blend_colour(HERB_GREEN, interior_alpha * herbs.compute_alpha(1.1))
    return displacement_mm
