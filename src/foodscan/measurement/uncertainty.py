"""The uncertainty budget of a food volume. Each term is about two standard deviations, in cubic metres."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import ConvexHull

from foodscan.diagnostics.measurement import UncertaintyReason
from foodscan.geometry.arrays import DOWN, FloatArray, compute_dot_products, find_argmin_by_group
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.plate_model import PlateModel
from foodscan.measurement.plate_selection import PlateAlignment
from foodscan.measurement.surface_statistics import SurfaceStatistics
from foodscan.measurement.thresholds import UncertaintyModel
from foodscan.measurement.unobserved_regions import compute_plate_hole_term_m3
from foodscan.segmentation.plate_outline import SECTOR_COUNT, compute_sectors
from foodscan.segmentation.table import TABLE_CUT_M
from foodscan.units import CM3_PER_M3

NEIGHBOUR_COUNT = 16
BASE_SIDE_BAND_M = 0.008
MIN_HULL_NORMAL_Z = 0.3
# A liquid is level and smooth, apart from floating pieces.
MIN_LIQUID_NORMAL_Z = 0.97
MIN_LIQUID_AREA_FRACTION = 0.8
MAX_LIQUID_RMS_M = 0.0005
# A more curved surface is the dome of a solid food, such as rice.
MAX_DRIFT_CURVATURE_PER_M = 0.5
# Registration is anchored on the wall and rim, over about this width outside the liquid.
ANCHOR_WIDTH_M = 0.02
MAX_CONTACT_DISTANCE_CELLS = 0.5

UncertaintyBudget = dict[UncertaintyReason, float]


@dataclass(frozen=True)
class VolumeEvidence:
    """What a reconstructed food's volume is based on."""

    observed: Surfels
    """The food's observed surface."""
    alignment: PlateAlignment | None
    """None for food on the table."""
    cell_m: float
    is_table_observed: bool
    scale_uncertainty: float
    """The relative standard deviation of the calibration's scale factor."""
    resolution_m: float
    """The scanner's voxel size."""

    @cached_property
    def statistics(self) -> SurfaceStatistics:
        """The shape statistics of `observed`."""
        return SurfaceStatistics.from_surfels(self.observed)


def compute_piece_budget(piece: Mesh, evidence: VolumeEvidence, model: UncertaintyModel) -> UncertaintyBudget:
    """Return the uncertainty terms of one watertight `piece` of food."""
    surface, alignment = Surfels.from_mesh(piece).downsample_by_voxel(2 * evidence.cell_m), evidence.alignment
    is_on_piece = surface.has_neighbour_within(evidence.statistics.samples.points, 2 * evidence.cell_m)
    statistics = evidence.statistics.select_samples(is_on_piece)
    extrapolation_m3, table_m3 = _compute_occlusion_terms_m3(surface, statistics.side_asphericity, evidence, model)
    noise_m = alignment.selected.deformation.noise_m if alignment else model.default_noise_m
    budget = {
        UncertaintyReason.OCCLUDED_SURFACE: extrapolation_m3,
        UncertaintyReason.TABLE_HEIGHT: table_m3,
        UncertaintyReason.RESOLUTION: _compute_silhouette_term_m3(surface, noise_m),
        UncertaintyReason.CREVICES: model.groove_depth_voxels * evidence.resolution_m * statistics.groove_area_m2,
        UncertaintyReason.SCALE: 2 * 3 * evidence.scale_uncertainty * piece.volume_m3,
    }
    if alignment is not None:
        is_exposed = alignment.selected.plate.sdf.sample_trilinear(surface.points) > MAX_CONTACT_DISTANCE_CELLS
        _, registration_std_m3 = alignment.selected.deformation.compute_swept_volume_m3(surface[is_exposed])
        alternative_m3, mismatch_m3 = alignment.compute_plate_uncertainties_m3(
            surface[~is_exposed], surface[is_exposed]
        )
        budget[UncertaintyReason.REGISTRATION] = 2 * registration_std_m3
        budget[UncertaintyReason.DRIFT] = _compute_liquid_bow_term_m3(statistics.samples)
        budget[UncertaintyReason.PLATE_FLOOR] = compute_plate_hole_term_m3(piece, alignment.selected.plate)
        budget[UncertaintyReason.ALTERNATIVE_PLATE] = alternative_m3
        budget[UncertaintyReason.PLATE_SHAPE] = mismatch_m3
    return budget


def compute_thin_layer_term_m3(food: Mesh, observed: Surfels, alignment: PlateAlignment, cell_m: float) -> float:
    """Return the volume that was too thin to segment as food, or to represent on the grid."""
    samples = observed.downsample_by_voxel(2 * cell_m)
    heights_m = alignment.selected.plate.surface.compute_offsets(samples.points, 2 * cell_m).normal_distance_m
    thin_indices = np.flatnonzero((heights_m > 0) & np.isfinite(heights_m))
    is_meshed = Surfels.from_mesh(food).has_neighbour_within(samples.points[thin_indices], 1.5 * cell_m)
    lost_indices = thin_indices[~is_meshed]
    return alignment.segmentation.thin_layer_volume_m3 + float(samples.areas_m2[lost_indices] @ heights_m[lost_indices])


def combine_terms_cm3(budget: UncertaintyBudget) -> float:
    """Return the terms of `budget` added in quadrature."""
    return round(float(np.linalg.norm(list(budget.values()))) * CM3_PER_M3, 3)


def _compute_occlusion_terms_m3(
    food: Surfels, asphericity: float, evidence: VolumeEvidence, model: UncertaintyModel
) -> tuple[float, float]:
    """Return the terms for the extrapolated surface of `food`, and for an unobserved table under it."""
    observed, cell_m = evidence.observed, evidence.cell_m
    plate = evidence.alignment.selected.plate if evidence.alignment else None
    distances_m, nearest_indices = observed.tree.query(food.points, eps=0.5)
    extrapolated_m = np.maximum(distances_m - cell_m, 0)
    is_past_crease = compute_dot_products(food.normals, observed.normals[nearest_indices]) < model.max_crease_cosine
    if plate is None:
        is_contact = food.points[:, 2] < MAX_CONTACT_DISTANCE_CELLS * cell_m
    else:
        is_contact = plate.sdf.sample_trilinear(food.points) < MAX_CONTACT_DISTANCE_CELLS
    extrapolated_m2 = food.areas_m2 * (~is_contact & (extrapolated_m > 0))
    visibility = np.clip(2 * (food.normals[:, 2] - model.min_visible_normal_z), 0, 1)
    volume_m3 = food.areas_m2 @ compute_dot_products(food.points - food.points.mean(axis=0), food.normals) / 3
    downward_normals = np.maximum(-food.normals[:, 2], 0)
    occluded_volume_m3 = volume_m3 * extrapolated_m2.sum() / food.area_m2
    asphericity_gain = model.asphericity_gain * np.sqrt(evidence.resolution_m / model.reference_resolution_m)
    terms_m3 = [
        model.visible_surface_drift * (visibility * extrapolated_m2) @ extrapolated_m,
        model.crease_drift * (is_past_crease * extrapolated_m2) @ distances_m,
        model.smooth_occlusion_error * occluded_volume_m3,
        # The occluded side is as irregular as the observed sides, and the spline is smooth.
        asphericity_gain * asphericity**2 * occluded_volume_m3,
        _compute_base_term_m3(food[is_contact], food[~is_contact], volume_m3, model),
        # Food that touches no support rests on something that was not observed.
        0 if is_contact.any() else _compute_support_gap_m(food, plate) * food.areas_m2 @ downward_normals / 2,
    ]
    table_error_m = TABLE_CUT_M if plate is None and not evidence.is_table_observed else 0.0
    table_m3 = food.areas_m2[is_contact] @ np.minimum(table_error_m, extrapolated_m[is_contact])
    if table_error_m:
        underside_m2 = (food.areas_m2 * (extrapolated_m > 0)) @ downward_normals
        # A rounded underside sweeps about half of its projected area times the error in height.
        table_m3 = max(table_m3, _compute_boundary_unevenness_m(observed, food) * underside_m2 / 2)
    return float(np.linalg.norm(terms_m3)), float(table_m3)


def _compute_support_gap_m(food: Surfels, plate: PlateModel | None) -> float:
    plate_distance_m = plate.surface.tree.query(food.points, eps=0.1)[0].min() if plate else np.inf
    return min(float(food.points[:, 2].min()), float(plate_distance_m))


def _compute_silhouette_term_m3(food: Surfels, noise_m: float) -> float:
    """Return the term for steep sides, which a scanner observes at grazing angles and erodes or dilates."""
    return float(noise_m * food.areas_m2 @ np.hypot(*food.normals[:, :2].T))


def _compute_liquid_bow_term_m3(samples: Surfels) -> float:
    """Return the volume error implied by the curvature of a liquid's surface, or 0 if `samples` are not of a liquid.

    A full bowl shows too little plate to reveal a bowed scan, but its liquid is known to be flat.
    """
    level = samples[samples.normals[:, 2] > MIN_LIQUID_NORMAL_Z]
    if len(level) < NEIGHBOUR_COUNT or level.area_m2 < MIN_LIQUID_AREA_FRACTION * samples.area_m2:
        return 0.0
    x, y, z = (level.points - level.points.mean(axis=0)).T
    design = np.column_stack([(x**2 + y**2) / 2, x**2 - y**2, x * y, x, y, np.ones_like(x)])
    coefficients = np.linalg.lstsq(design, z)[0]
    residuals_m = z - design @ coefficients
    if residuals_m.std() > MAX_LIQUID_RMS_M:
        return 0.0
    is_liquid = residuals_m <= residuals_m.std()
    curvature_per_m = np.linalg.lstsq(design[is_liquid], z[is_liquid])[0][0]
    if abs(curvature_per_m) > MAX_DRIFT_CURVATURE_PER_M:
        return 0.0
    radius_m = np.sqrt(samples.area_m2 / np.pi)
    mean_offset_m = curvature_per_m * ((radius_m + ANCHOR_WIDTH_M) ** 2 / 2 - radius_m**2 / 4)
    return float(abs(mean_offset_m) * samples.area_m2)


def _compute_base_term_m3(contact: Surfels, exposed: Surfels, volume_m3: float, model: UncertaintyModel) -> float:
    """Return the bracket between a base that follows its support, as `contact` does, and a rigid base that bridges it.

    Only a food whose `exposed` sides are undercut is firm enough to have air under its base.
    """
    if len(contact) < NEIGHBOUR_COUNT:
        return 0.0
    sides = exposed[contact.has_neighbour_within(exposed.points, BASE_SIDE_BAND_M)]
    if not len(sides):
        return 0.0
    undercut = np.clip(0.5 - 2 * sides.normals[:, 2], 0, 1)
    neighbours = sides.tree.query(contact.points, min(NEIGHBOUR_COUNT, len(sides)))[1].reshape(len(contact), -1)
    # One small undercut does not make a heap firm.
    firmness = np.minimum(undercut[neighbours].mean(axis=1), undercut.mean()) ** 3
    projected_areas_m2 = contact.areas_m2 * np.maximum(-contact.normals[:, 2], 0)
    rigidity = min(volume_m3 / contact.area_m2**1.5 / model.min_rigid_aspect_ratio, 1) ** 2
    gaps_m = np.maximum(rigidity * _compute_hull_gaps_m(contact.points), model.base_gap_m)
    return float((firmness * projected_areas_m2) @ gaps_m)


def _compute_hull_gaps_m(points: FloatArray) -> FloatArray:
    """Return the (N,) vertical distance from each of (N, 3) `points` to the top of their convex hull."""
    # Qhull needs a solid: the lowered copy gives planar points one, and joggling does the same for collinear points.
    planes = ConvexHull(np.concatenate([points, points + 0.1 * DOWN]), qhull_options="QJ").equations
    planes = planes[planes[:, 2] > MIN_HULL_NORMAL_Z]
    gaps_m = -(points @ planes[:, :3].T + planes[:, 3]) / planes[:, 2]
    return gaps_m.min(axis=1, initial=np.ptp(points[:, 2]))


def _compute_boundary_unevenness_m(observed: Surfels, food: Surfels) -> float:
    """Return the median height of the lower boundary of `food`'s observed surface above its lowest point.

    A scan that was cropped at the table has a level boundary. An uneven one ended higher up, by an unknown distance.
    """
    points = observed.points[food.has_neighbour_within(observed.points, BASE_SIDE_BAND_M)]
    if not len(points):
        return 0.0
    sector_indices, _ = compute_sectors(points - points.mean(axis=0))
    lowest_indices = find_argmin_by_group(sector_indices, points[:, 2], SECTOR_COUNT)
    heights_m = points[lowest_indices[lowest_indices >= 0], 2]
    return float(np.median(heights_m) - heights_m.min())
