"""Crease constraints: where a food's side folds under abruptly, out of the scanner's view.

A smooth side stays visible until it faces well downwards. If a side ends while it is still steep, and the scanner
observed another surface past its boundary, then nothing occluded it. It folded under, as at a banana's ridge.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from foodscan.geometry.arrays import DOWN, BoolArray, FloatArray, compute_dot_products, compute_norms, normalise_vectors
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.surfels import Surfels

CONSTRAINT_SPACING_M = 0.004
NEIGHBOUR_COUNT = 16
# Every scan includes views from about this elevation, which observe any side whose normal is above the second limit.
VIEW_ELEVATION_RAD = np.radians(45)
MIN_OBSERVED_NORMAL_Z = -0.45
# An occluded face slopes by 0° to about 35°, beyond which it would be observed.
OCCLUDED_SLOPE_RAD = np.radians(25)
PLANAR_LENGTH_M = 0.009
MIN_FREE_DISTANCE_M = 0.004
MAX_CONTACT_HEIGHT_M = 0.012


def find_crease_constraints(
    observed: Surfels,
    boundary_mask: BoolArray,
    scan: Mesh,
    compute_support_distances_m: Callable[[FloatArray], FloatArray],
) -> Surfels:
    """Return surfels on the occluded face beside each crease of a food.

    Args:
        observed: The food's N observed surfels.
        boundary_mask: (N,) the surfels on the open boundary.
        scan: The complete scan, including the plate and the table, in the same frame.
        compute_support_distances_m: Maps (M, 3) points to their heights above the plate or table.
    """
    boundary = observed[boundary_mask]
    if not len(boundary) or len(observed) < NEIGHBOUR_COUNT:
        return boundary[np.empty(0, int)]
    boundary = boundary.downsample_by_voxel(CONSTRAINT_SPACING_M)
    neighbours = observed.tree.query(boundary.points, NEIGHBOUR_COUNT)[1]
    normals = normalise_vectors((observed.normals[neighbours] * observed.areas_m2[neighbours, None]).sum(axis=1))
    conormals = normalise_vectors(boundary.points - observed.points[neighbours].mean(axis=1))
    is_steep = (normals[:, 2] > MIN_OBSERVED_NORMAL_Z) & (compute_norms(normals[:, :2]) > 0.5)
    is_steep &= conormals[:, 2] < -0.3
    boundary, inward_directions = boundary[is_steep], -normalise_vectors(normals[is_steep] * [1, 1, 0])
    if not len(boundary):
        return boundary

    def tilt_downwards(angle_rad: float) -> FloatArray:
        return inward_directions * np.cos(angle_rad) + DOWN * np.sin(angle_rad)

    # Building the BVH dominates the cost, and no ray gets further from the food than its height.
    margin_m = float(boundary.points[:, 2].max(initial=PLANAR_LENGTH_M))
    lower_m, upper_m = observed.points[:, :2].min(axis=0) - margin_m, observed.points[:, :2].max(axis=0) + margin_m
    is_nearby = ((scan.vertices[:, :2] > lower_m) & (scan.vertices[:, :2] < upper_m)).all(axis=1)
    scan = replace(scan, faces=scan.faces[is_nearby[scan.faces].any(axis=1)], labels=None)
    caster = RayCaster(scan)

    def cast_onto_scan(origins: FloatArray, directions: FloatArray) -> tuple[BoolArray, FloatArray]:
        """Return whether each ray's first hit is a front face, and the distance to that hit."""
        hits = caster.cast_rays(origins, directions)
        is_facing = compute_dot_products(scan.area_vectors[hits.face_indices], directions) < 0
        return (hits.face_indices >= 0) & is_facing, hits.distances

    is_front_face, free_distances_m = cast_onto_scan(boundary.points + DOWN * 0.001, tilt_downwards(VIEW_ELEVATION_RAD))
    is_crease = is_front_face & (free_distances_m > MIN_FREE_DISTANCE_M)
    slope = tilt_downwards(OCCLUDED_SLOPE_RAD)
    near, far = (
        replace(
            boundary,
            points=boundary.points + distance_m * slope,
            normals=tilt_downwards(OCCLUDED_SLOPE_RAD + np.pi / 2),
        )
        for distance_m in (CONSTRAINT_SPACING_M, PLANAR_LENGTH_M)
    )
    # With only the near constraint, the spline would keep curving, up into the food. So add a far one where it fits.
    is_front_face, overhead_m = cast_onto_scan(boundary.points + 2 * PLANAR_LENGTH_M * slope * [1, 1, 0], -DOWN)
    has_space = ~is_front_face & np.isfinite(overhead_m) & (free_distances_m > PLANAR_LENGTH_M)
    # Under a low, wide food such as a steak, the face reaches the support before the middle of the food.
    support_heights_m = compute_support_distances_m(boundary.points)
    contact_distances_m = np.minimum(support_heights_m, MAX_CONTACT_HEIGHT_M)[:, None] / np.sin(OCCLUDED_SLOPE_RAD)
    contact = replace(far, points=boundary.points + contact_distances_m * slope)
    is_front_face, overhead_m = cast_onto_scan(boundary.points + 2 * contact_distances_m * slope * [1, 1, 0], -DOWN)
    has_contact = ~is_front_face & np.isfinite(overhead_m) & (support_heights_m < MAX_CONTACT_HEIGHT_M)
    has_contact &= contact_distances_m[:, 0] > PLANAR_LENGTH_M + CONSTRAINT_SPACING_M
    has_far = is_crease & has_space
    return Surfels.concatenate([near[is_crease], far[has_far], contact[has_far & has_contact]])
