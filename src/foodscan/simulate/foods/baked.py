"""Cakes, donuts, muffins and pizza."""

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray
from foodscan.simulate.revolution import (
    Profile,
    RevolvedSurface,
    compute_superellipse_radius,
    resample_profile,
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

CHOCOLATE = (74, 42, 28)
CREAM = (248, 240, 222)
PINK = (240, 138, 168)
SPONGE = (234, 196, 116)
SPRINKLE_COLOURS = [(250, 250, 245), (250, 214, 50), (60, 160, 226), (226, 44, 60), (84, 194, 96)]
# The colours of sponge, filling and icing.
CAKE_PALETTES = [
    ((84, 48, 32), (160, 110, 74), (56, 32, 22)),
    ((78, 44, 30), CREAM, CHOCOLATE),
    (SPONGE, (196, 44, 56), CREAM),
    (SPONGE, CREAM, PINK),
    ((150, 30, 36), CREAM, CREAM),
    (SPONGE, CHOCOLATE, CHOCOLATE),
]
# Distance from a slice's tip to the axis of revolution, as a fraction of the slice's length.
CAKE_TIP_FRACTION = 0.68
PIZZA_TIP_FRACTION = 0.62


def generate_cake(rng: Generator) -> RevolvedSurface:
    """Return a wedge or a square of layer cake, with piped cream and an optional cherry."""
    height_mm, radius_mm = rng.uniform(38, 62), 40.0
    has_cherry = rng.random() < 0.7
    profile: Profile = {
        "base": [(0, 0), (radius_mm - 3, 0)],
        "side": [(radius_mm, 0), (radius_mm, height_mm - 1)],
        "top": [(radius_mm, height_mm), (9, height_mm)],
        "cream": [(10, height_mm + 2), (6, height_mm + 5)],
        "garnish": sample_arc((0, height_mm + 11), (7.5, 7.5), -45, 90)
        if has_cherry
        else sample_arc((0, height_mm + 3), (6, 6), 20, 90),
    }
    surface = revolve_profile(profile, 1.4, segment_count=150)
    is_wedge = rng.random() < 0.75
    if is_wedge:
        length_mm = rng.uniform(90, 120)
        outline = _sample_sector(surface.angle_rad, length_mm, rng.uniform(0.6, 1.0), CAKE_TIP_FRACTION)
    else:
        square_radii = compute_superellipse_radius(surface.angle_rad, 12)
        outline = _sample_unit_circle(surface.angle_rad) * square_radii[:, None] * rng.uniform(28, 42, 2)
    _warp_to_outline(surface, outline, radius_mm, fixed_radius_mm=10.5)
    x, y, _ = surface.points.T
    # Distance from the edge opposite the tip.
    inset_mm = length_mm - np.hypot(x + CAKE_TIP_FRACTION * length_mm, y) if is_wedge else outline[:, 0].max() - x

    sponge, filling, icing = (jitter_colour(rng, colour) for colour in choose_element(rng, CAKE_PALETTES))
    crumb_noise = generate_value_noise(rng, surface.points, 1.8)
    surface.blend_colour(sponge)
    surface.adjust_brightness(0.13 * crumb_noise)
    # The filling lies at the integer values of `layer_coordinate`.
    perturbed_height_mm = surface.height_mm + 0.8 * generate_value_noise(rng, surface.points, 12)
    layer_coordinate = perturbed_height_mm / (height_mm - 3) * rng.integers(2, 5)
    filling_alpha = apply_smoothstep(np.abs(layer_coordinate - layer_coordinate.round()), 0.17, 0.11)
    surface.blend_colour(filling, filling_alpha * (layer_coordinate > 0.5))
    top_icing_alpha = apply_smoothstep(surface.height_mm, height_mm - 6.5, height_mm - 5)
    surface.blend_colour(icing, top_icing_alpha + is_wedge * apply_smoothstep(inset_mm, 5, 3.5))

    is_top = surface.sections["top"]
    piping = is_top * apply_smoothstep(np.abs(inset_mm - 8), 7, 1) * (0.65 + 0.35 * np.cos(y * 0.55))
    surface.displace_vertically(6 * piping + is_top * 0.5 * generate_value_noise(rng, surface.points, 9))
    surface.blend_colour(filling if rng.random() < 0.4 else icing, 2 * piping)
    surface.blend_colour(CREAM, (surface.height_mm > height_mm + 0.5) & ~is_top)
    if has_cherry:
        surface.blend_colour((176, 16, 32), surface.sections["garnish"])
    return surface


def generate_donut(rng: Generator) -> RevolvedSurface:
    """Return a torus, either sugared or iced, with optional sprinkles or stripes on the icing."""
    minor_radius_mm = rng.uniform(14, 19)
    major_radius_mm = minor_radius_mm + rng.uniform(8, 15)
    half_height_mm = minor_radius_mm * rng.uniform(0.8, 1.0)
    cross_section = sample_arc(
        (major_radius_mm, half_height_mm), (minor_radius_mm, half_height_mm), -90, 270, rng.uniform(2.0, 2.5)
    )
    surface = revolve_profile({"dough": cross_section}, 1.3, smoothing_mm=0.3)
    surface.blend_colour(jitter_colour(rng, (206, 138, 62), (194, 122, 52)))
    surface.blend_colour((238, 202, 138), apply_smoothstep(np.abs(surface.height_mm - 0.9 * half_height_mm), 5, 1))
    surface.adjust_brightness(0.06 * generate_value_noise(rng, surface.points, 3))
    displacement_mm = 0.9 * generate_value_noise(rng, surface.points, 24)
    if rng.random() < 0.85:
        mean_icing_edge_mm = half_height_mm * rng.uniform(1.1, 1.35)
        icing_edge_mm = mean_icing_edge_mm + 2.8 * generate_periodic_noise(rng, surface.angle_rad, 5, 12)
        icing_alpha = apply_smoothstep(surface.height_mm, icing_edge_mm - 0.7, icing_edge_mm + 0.7)
        surface.blend_colour(jitter_colour(rng, PINK, PINK, CHOCOLATE, CHOCOLATE, CREAM), icing_alpha)
        displacement_mm += icing_alpha
        if rng.random() < 0.65:
            sprinkles = scatter_spots(rng, surface.points, surface.height_mm > 1.6 * half_height_mm, 7, length_mm=3.5)
            sprinkle_alpha = sprinkles.compute_alpha(1.1)
            surface.blend_colour(sprinkles.sample_per_spot(rng, SPRINKLE_COLOURS), icing_alpha * sprinkle_alpha)
            displacement_mm += 0.6 * icing_alpha * sprinkle_alpha
        elif rng.random() < 0.6:
            stripes = np.cos(0.55 * surface.points[:, 0] + generate_value_noise(rng, surface.points, 20))
            stripe_alpha = icing_alpha * apply_smoothstep(stripes, 0.55, 0.9)
            surface.blend_colour(jitter_colour(rng, CREAM, CHOCOLATE), stripe_alpha)
    else:
        sugar_alpha = apply_smoothstep(surface.height_mm, half_height_mm, 2 * half_height_mm)
        surface.blend_colour(CREAM, sugar_alpha * (0.35 + 0.5 * generate_value_noise(rng, surface.points, 1.5)))
    radial_offset_mm = displacement_mm * (surface.radius_mm - major_radius_mm) / minor_radius_mm
    surface.scale_radially(1 + radial_offset_mm / surface.radius_mm)
    surface.displace_vertically(displacement_mm * (surface.height_mm - half_height_mm) / half_height_mm)
    return surface


def generate_muffin(rng: Generator) -> RevolvedSurface:
    """Return a rough dome with berries or chocolate chips, in a fluted paper case."""
    base_radius_mm, top_radius_mm, case_height_mm = rng.uniform(22, 27), rng.uniform(31, 34), rng.uniform(28, 40)
    dome_radii_mm = top_radius_mm + rng.uniform(2, 9), rng.uniform(18, 30)
    profile: Profile = {
        "base": [(0, 0), (base_radius_mm - 3, 0)],
        "case": [(base_radius_mm, 0), (top_radius_mm, case_height_mm)],
        "dome": sample_arc((0, case_height_mm + 5), dome_radii_mm, -10, 90, rng.uniform(1.9, 2.4)),
    }
    flute_count = int(rng.integers(22, 29))
    surface = revolve_profile(profile, 1.4, segment_count=6 * flute_count)
    flutes = np.cos(flute_count * surface.angle_rad) * surface.sections["case"]
    surface.scale_radially(1 + 0.024 * flutes)

    is_chocolate = rng.random() < 0.3
    roughness = generate_value_noise(rng, surface.points, 9) + 0.5 * generate_value_noise(rng, surface.points, 4)
    chips = scatter_spots(rng, surface.points, surface.sections["dome"], rng.uniform(12, 17))
    chip_alpha = chips.compute_alpha(rng.uniform(2.4, 3.4))
    displacement_mm = 1.5 * roughness + 2 * generate_value_noise(rng, surface.points, 22) + chip_alpha
    dome_weights = apply_smoothstep(surface.height_mm, case_height_mm + 2, case_height_mm + 8)
    surface.displace_outwards(dome_weights * displacement_mm, case_height_mm)
    surface.blend_colour(jitter_colour(rng, (88, 52, 34) if is_chocolate else (232, 186, 104)))
    surface.blend_colour((112, 70, 44) if is_chocolate else (184, 116, 48), 0.45 + 0.45 * roughness)
    surface.blend_colour((40, 24, 18) if is_chocolate else jitter_colour(rng, (54, 40, 88), CHOCOLATE), chip_alpha)
    case_colour = jitter_colour(rng, (236, 222, 194), (120, 76, 46), (206, 160, 100), (200, 70, 80))
    surface.blend_colour(case_colour, ~surface.sections["dome"])
    surface.adjust_brightness(0.1 * flutes)
    return surface


def generate_pizza(rng: Generator) -> RevolvedSurface:
    """Return a slice or a small complete pizza, with crust, tomato, cheese and toppings."""
    thickness_mm, radius_mm = rng.uniform(6, 10), 62.0
    is_slice = rng.random() < 0.65
    profile: Profile = {
        "base": [(0, 0), (radius_mm - 4, 0)],
        "edge": [(radius_mm, 0), (radius_mm, thickness_mm - 1)],
        "top": [(radius_mm, thickness_mm), (0, thickness_mm)],
    }
    surface = revolve_profile(profile, 1.2, segment_count=230)
    length_mm = rng.uniform(130, 165) if is_slice else rng.uniform(75, 95)
    if is_slice:
        outline = _sample_sector(surface.angle_rad, length_mm, rng.uniform(0.65, 1.05), PIZZA_TIP_FRACTION)
    else:
        outline = _sample_unit_circle(surface.angle_rad) * length_mm
    _warp_to_outline(surface, outline, radius_mm)
    xy_points = surface.points * [1, 1, 0]
    inset_mm = length_mm - np.hypot(xy_points[:, 0] + is_slice * PIZZA_TIP_FRACTION * length_mm, xy_points[:, 1])
    top_alpha = apply_smoothstep(surface.height_mm, 0.45 * thickness_mm, 0.85 * thickness_mm)
    crust_width_mm = rng.uniform(13, 20)
    crust_distance_mm = inset_mm - crust_width_mm + 2.5 * generate_value_noise(rng, xy_points, 7)

    surface.blend_colour(jitter_colour(rng, (228, 184, 116)))
    surface.blend_colour((168, 102, 46), top_alpha * (0.4 + 0.5 * generate_value_noise(rng, xy_points, 10)))
    surface.blend_colour(jitter_colour(rng, (190, 54, 28)), top_alpha * apply_smoothstep(crust_distance_mm, -2, 0))
    cheese_noise = generate_value_noise(rng, xy_points, 9)
    cheese_alpha = top_alpha * apply_smoothstep(crust_distance_mm, 2, 6) * apply_smoothstep(cheese_noise, -0.8, -0.3)
    surface.blend_colour(jitter_colour(rng, (246, 212, 118), (244, 222, 156)), cheese_alpha)
    browning_alpha = apply_smoothstep(generate_value_noise(rng, xy_points, 4), 0.2, 0.9)
    surface.blend_colour((214, 134, 48), cheese_alpha * browning_alpha)

    crust_profile = np.sqrt(np.clip(1 - (2 * inset_mm / crust_width_mm - 0.9) ** 2, 0, 1))
    displacement_mm = rng.uniform(5, 9) * crust_profile + 0.7 * cheese_noise
    topping_mask = surface.sections["top"] & (crust_distance_mm > 12)
    for colour, topping_radius_mm, spacing_mm, probability in (
        ((164, 40, 30), rng.uniform(9, 12), 36, 0.85),
        ((52, 110, 40), 3.5, 32, 0.6),
        ((38, 32, 32), 4, 38, 0.4),
    ):
        if rng.random() < probability:
            topping_alpha = scatter_spots(rng, xy_points, topping_mask, spacing_mm).compute_alpha(topping_radius_mm)
            surface.blend_colour(jitter_colour(rng, colour), top_alpha * topping_alpha)
            displacement_mm += 1.2 * topping_alpha
    surface.adjust_brightness(0.06 * generate_value_noise(rng, xy_points, 2))
    surface.displace_vertically(displacement_mm * surface.height_mm / thickness_mm)
    return surface


def _sample_unit_circle(angle_rad: FloatArray) -> FloatArray:
    return np.column_stack([np.cos(angle_rad), np.sin(angle_rad)])


def _sample_sector(angle_rad: FloatArray, length_mm: float, opening_rad: float, tip_fraction: float) -> FloatArray:
    """Return (V, 2) points, uniform in arc length, around a sector with its tip at x = −`tip_fraction` × length."""
    half_arc = sample_arc((0, 0), (length_mm, length_mm), 0, np.degrees(opening_rad / 2))
    curve, _ = resample_profile({"edge": [*half_arc, (0, 0), *half_arc[::-1] * [1, -1]]}, smoothing_mm=1.5)
    curve_angles_rad = np.linspace(0, 2 * np.pi, len(curve))
    outline = np.column_stack([np.interp(angle_rad, curve_angles_rad, column) for column in curve.T])
    return outline - [tip_fraction * length_mm, 0]


def _warp_to_outline(
    surface: RevolvedSurface, outline: FloatArray, outer_radius_mm: float, fixed_radius_mm: float = 0.0
) -> None:
    """Map the circle of `outer_radius_mm` radially onto the (V, 2) `outline`. Radii below `fixed_radius_mm` stay."""
    outline_radius_mm = np.hypot(*outline.T)
    fraction = np.maximum(surface.radius_mm - fixed_radius_mm, 0) / (outer_radius_mm - fixed_radius_mm)
    radius_mm = np.minimum(surface.radius_mm, fixed_radius_mm) + fraction * (outline_radius_mm - fixed_radius_mm)
    surface.points[:, :2] = outline * (radius_mm / outline_radius_mm)[:, None]
