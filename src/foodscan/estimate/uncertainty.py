"""The standard deviation and 90 % interval of a completed food's volume."""

import math

import numpy as np

from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.results import Interval
from foodscan.estimate.support_surface import SupportSurface
from foodscan.geometry.arrays import compute_dot_products, compute_norms, normalise_vectors, subsample_indices
from foodscan.geometry.mesh import Mesh
from foodscan.units import CM3_PER_M3

Z_SCORE_90 = 1.645
FACE_SAMPLE_COUNT = 3000
# A face within this distance is in contact with the support, unless it points up, as the top of a thin food does.
MAX_CONTACT_DISTANCE_M = 0.001
MAX_CONTACT_NORMAL_Z = 0.3
MIN_OBSERVED_VIEW_COSINE = 0.25
# A face within this distance of an extra surfel was observed from another view.
EXTRA_SURFEL_RADIUS_M = 0.003
# The standard deviation of an occluded face's position, as a fraction of its height above the support, which bounds
# its error. Tuned on simulated meals; see docs/estimate.md.
OCCLUDED_RELATIVE_STD = 0.06


def compute_volume_std_cm3(food_mesh: Mesh, observation: DepthObservation, support: SupportSurface) -> float:
    """Return the standard deviation of the volume of `food_mesh`.

    Three terms add in quadrature: the occluded surface, the support's height under the contact area, and the choice
    among alternative plates.
    """
    face_indices = subsample_indices(len(food_mesh.faces), FACE_SAMPLE_COUNT)
    centroids = food_mesh.centroids[face_indices]
    area_vectors = food_mesh.area_vectors[face_indices] * len(food_mesh.faces) / len(face_indices)
    normals = normalise_vectors(area_vectors)
    clearance_m = support.compute_clearance(centroids).distance_m

    is_contact = (clearance_m < MAX_CONTACT_DISTANCE_M) & (normals[:, 2] < MAX_CONTACT_NORMAL_Z)
    view_cosines = compute_dot_products(normals, normalise_vectors(observation.camera_centre - centroids))
    is_occluded = ~is_contact & (view_cosines < MIN_OBSERVED_VIEW_COSINE)
    if observation.extra_surfels is not None:
        is_occluded &= ~observation.extra_surfels.has_neighbour_within(centroids, EXTRA_SURFEL_RADIUS_M)
    contact_areas_m2 = compute_norms(area_vectors) * is_contact
    alternative_differences_m3 = [
        abs(contact_areas_m2 @ (alternative.compute_clearance(centroids).distance_m - clearance_m))
        for alternative in support.alternatives
    ]

    occluded_std_m3 = (
        OCCLUDED_RELATIVE_STD * compute_norms(area_vectors[is_occluded]) @ clearance_m[is_occluded].clip(0)
    )
    support_std_m3 = np.hypot(support.height_std_m, observation.noise_m) * contact_areas_m2.sum()
    plate_choice_std_m3 = max(alternative_differences_m3, default=0.0) / Z_SCORE_90
    return math.hypot(float(occluded_std_m3), float(support_std_m3), float(plate_choice_std_m3)) * CM3_PER_M3


def compute_interval_cm3(volume_cm3: float, std_cm3: float) -> Interval:
    """Return the 90 % interval. It is symmetric in log space, so it is skewed upwards and excludes zero."""
    factor = np.exp(np.arcsinh(Z_SCORE_90 * std_cm3 / volume_cm3))
    return round(volume_cm3 / factor, 1), round(volume_cm3 * factor, 1)
