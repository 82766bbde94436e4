"""Segmentation of a registered dish's surface into food and plate."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import SurfaceOffsets, Surfels
from foodscan.geometry.topology import label_objects
from foodscan.measurement.layers import compute_colour_differences, find_colour_outliers, find_film
from foodscan.measurement.plate_model import PlateModel

SEARCH_RADIUS_M = 0.005
# A surface closer to the plate than this may be noise, or the fillet that a scanner adds to every concave edge.
MIN_CLEARANCE_M = 0.0008
# Where the plate's top is interpolated, the height above it is uncertain too.
INTERPOLATED_CLEARANCE_M = 0.003
# The scanned shape of a rim depends on the viewpoints.
RIM_CLEARANCE_M = 0.003
RIM_WIDTH_M = 0.006
TRANSITION_WIDTH_M = 0.005
MIN_PIECE_AREA_M2 = 1e-4
# The spacing of the surfels on which a film is detected.
FILM_RADIUS_M = 0.003


@dataclass(frozen=True)
class DishSegmentation:
    """A dish's scan in its plate's frame, divided into food and plate."""

    food: Mesh
    uncovered: Surfels
    """The plate's surface, where no food covers it."""
    transition: Surfels
    """The band of `uncovered` around the food, into which a scanner blurs some of the food."""
    thin_layer_volume_m3: float
    """The volume that is too close to the plate to count as food: a film of sauce, or a registration error."""


def select_uncovered_surfels(dish: Surfels, plate: PlateModel, colour_cast: FloatArray) -> tuple[Surfels, Surfels]:
    """Return the surfels of a registered `dish` that are far from any food, and those on a plate-coloured film.

    The thin edge of a food resembles plate, so the first set keeps a distance from it.
    """
    nodes = plate.sdf.find_nearest_nodes(dish.points)
    offsets = plate.surface.compute_offsets(dish.points, SEARCH_RADIUS_M)
    is_inside = (plate.inset_m[nodes[:2]] > RIM_WIDTH_M) & ~plate.beneath_mask[nodes]
    is_off_colour = _find_off_colour_surfels(dish, plate, offsets, colour_cast)
    is_food = is_inside & ((offsets.normal_distance_m > 1.5 * MIN_CLEARANCE_M) | is_off_colour)
    is_uncovered = ~is_off_colour & ~dish[is_food].has_neighbour_within(dish.points, TRANSITION_WIDTH_M)
    candidates = dish[is_uncovered & is_inside]
    film = candidates[find_film(candidates, plate.observed)]
    return dish[is_uncovered & ~film.has_neighbour_within(dish.points, TRANSITION_WIDTH_M)], film


def _find_off_colour_surfels(
    dish: Surfels, plate: PlateModel, offsets: SurfaceOffsets, colour_cast: FloatArray
) -> BoolArray:
    """Mark the surfels near the plate whose colour differs from it."""
    mask = np.isfinite(offsets.normal_distance_m)
    differences = compute_colour_differences(dish.colours[mask], plate.surface.colours[offsets.nearest_indices[mask]])
    mask[mask] = find_colour_outliers(differences, colour_cast)
    return mask


def segment_dish(
    dish: Mesh, plate: PlateModel, noise_m: float, colour_cast: FloatArray, film: Surfels
) -> DishSegmentation:
    """Label as food each sufficiently large component that lies above the plate's top side.

    Args:
        dish: The dish's scan, registered to `plate` and corrected for deformation.
        plate: The empty plate.
        noise_m: The standard deviation of the registration residuals, which sets the required clearance.
        colour_cast: (4,) the colour difference between the two scans on the uncovered plate.
        film: Surfels on a layer that has the plate's colour.
    """
    surface = Surfels.from_mesh(dish)
    offsets = plate.surface.compute_offsets(surface.points, SEARCH_RADIUS_M)
    heights_m, is_plate_known = offsets.normal_distance_m, offsets.nearest_indices < len(plate.observed)
    nodes = plate.sdf.find_nearest_nodes(surface.points)
    if (is_over_hole := plate.interpolated_mask[nodes[:2]] & ~is_plate_known).any():
        is_plate_known |= is_over_hole & (plate.top_errors_m[nodes[:2]] < MIN_CLEARANCE_M / 2)
    inset_m = plate.inset_m[nodes[:2]]
    is_off_colour = _find_off_colour_surfels(surface, plate, offsets, colour_cast)
    is_film = film.has_neighbour_within(surface.points, FILM_RADIUS_M)
    clearance_m = np.select(
        [~is_plate_known, is_off_colour, inset_m < RIM_WIDTH_M, is_film],
        [
            INTERPOLATED_CLEARANCE_M,
            MIN_CLEARANCE_M,
            max(RIM_CLEARANCE_M, 4 * noise_m),
            max(MIN_CLEARANCE_M / 2, 2 * noise_m),
        ],
        max(MIN_CLEARANCE_M, 4 * noise_m),
    )
    is_below = plate.beneath_mask[nodes] | (plate.sdf.values[nodes] < 0)
    is_above = (heights_m > clearance_m) & ~is_below
    face_mask = is_above[dish.faces].all(axis=1)
    candidates, vertex_indices = dish.select_faces(face_mask), np.unique(dish.faces[face_mask])

    object_labels = label_objects(candidates) if len(vertex_indices) else vertex_indices
    is_confident = (inset_m > RIM_WIDTH_M) & (heights_m > 1.5 * clearance_m)
    confident_areas_m2 = np.bincount(object_labels, (surface.areas_m2 * is_confident)[vertex_indices])
    is_food = np.zeros(len(surface), bool)
    is_food[vertex_indices] = (confident_areas_m2 > MIN_PIECE_AREA_M2)[object_labels]

    is_uncovered = ~is_above & (np.abs(heights_m) < clearance_m)
    is_transition = is_uncovered & (surface.normals[:, 2] > 0)
    is_transition[is_transition] = surface[is_food].has_neighbour_within(
        surface.points[is_transition], TRANSITION_WIDTH_M
    )
    is_thin_layer = ~is_food & ~is_below & ~is_transition & (inset_m > RIM_WIDTH_M) & np.isfinite(heights_m)
    # Noise on a pattern that is misaligned between the scans cancels, because its heights have both signs.
    is_thin_layer &= is_plate_known & (is_off_colour | is_film | (heights_m > clearance_m / 2))
    return DishSegmentation(
        candidates.select_faces(is_food[vertex_indices][candidates.faces[:, 0]]),
        surface[is_uncovered],
        surface[is_transition],
        max(float(surface.areas_m2[is_thin_layer] @ heights_m[is_thin_layer]), 0.0),
    )
