"""Constraints on the occluded underside of a nearly spherical food, such as an orange.

Without low views, its scan ends just below the equator. The spline alone then bulges, and a crease dents it.
"""

from collections.abc import Callable

import numpy as np

from foodscan.geometry.arrays import DOWN, FloatArray, compute_dot_products, compute_norms, normalise_vectors
from foodscan.geometry.surfels import Surfels

MAX_RELATIVE_RESIDUAL = 0.05
# The observed area, as a fraction of the sphere's. A hemisphere, such as a heap in a bowl, is not a sphere.
MIN_OBSERVED_FRACTION = 0.52
# The fitted sphere touches the support to within this fraction of its radius.
MAX_RELATIVE_SUPPORT_DISTANCE = 0.25
# Fruit is flattened at its base, so the spheroid extends into the support by this fraction of its radius. A scan that
# observes more of the sphere would show that flattening itself, so it falls to zero between these observed fractions.
RELATIVE_FLATTENING = 0.03
FLATTENING_FRACTIONS = (0.7, 0.8)
LATITUDES_RAD = np.radians([-40, -65])
MERIDIAN_COUNT = 12
MIN_OBSERVED_DISTANCE_M = 0.006


def find_spheroid_constraints(
    observed: Surfels, compute_support_distances_m: Callable[[FloatArray], FloatArray]
) -> Surfels | None:
    """Return surfels on the lower half of a spheroid that continues `observed` and rests on its support.

    Args:
        observed: The observed surface of one food.
        compute_support_distances_m: Maps (M, 3) points to their heights above the plate or table.

    Returns:
        None if the food is not nearly spherical.
    """
    mean_point = observed.points.mean(axis=0)
    points = observed.points - mean_point
    # |p|² = 2 c·p + d is linear in the centre c.
    offset = np.linalg.lstsq(np.insert(2 * points, 3, 1, axis=1), compute_dot_products(points, points))[0][:3]
    centre, radii_m = mean_point + offset, compute_norms(points - offset)
    radius_m = float(radii_m.mean())
    support_distance_m = compute_support_distances_m((centre + radius_m * DOWN)[None])[0]
    observed_fraction = observed.area_m2 / (4 * np.pi * radius_m**2)
    if (
        radii_m.std() > MAX_RELATIVE_RESIDUAL * radius_m
        or observed_fraction < MIN_OBSERVED_FRACTION
        or abs(support_distance_m) > MAX_RELATIVE_SUPPORT_DISTANCE * radius_m
    ):
        return None

    longitudes = np.linspace(0, 2 * np.pi, MERIDIAN_COUNT, endpoint=False)
    longitudes, latitudes = (grid.ravel() for grid in np.meshgrid(longitudes, LATITUDES_RAD))
    directions = np.column_stack(
        [np.cos(latitudes) * np.cos(longitudes), np.cos(latitudes) * np.sin(longitudes), np.sin(latitudes)]
    )
    flattening = np.interp(observed_fraction, FLATTENING_FRACTIONS, [RELATIVE_FLATTENING, 0])
    semi_axes_m = np.array([radius_m, radius_m, (1 + flattening) * radius_m + support_distance_m])
    template = observed[np.zeros(len(directions), int)]
    constraints = Surfels(
        centre + directions * semi_axes_m,
        normalise_vectors(directions / semi_axes_m),
        template.areas_m2,
        template.colours,
    )
    return constraints[~observed.has_neighbour_within(constraints.points, MIN_OBSERVED_DISTANCE_M)]
