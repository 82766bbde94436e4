"""Recognises a reference plate: aligns the outlines, refines the pose by point-to-plane ICP and scores the fit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foodscan.errors import GeometryError
from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.support_surface import CELL_M, PlateHeightMap, SupportSurface
from foodscan.geometry.arrays import (
    DOWN,
    BoolArray,
    FloatArray,
    compute_dot_products,
    normalise_vectors,
    subsample_indices,
)
from foodscan.geometry.image_ops import compute_inset_px, fill_from_nearest, fill_holes
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.registration import Correspondences, run_icp
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.segmentation.plate_fit import FRAME_TOLERANCES, PlateFit, compute_angular_coverage
from foodscan.segmentation.plate_outline import PlateOutline, compute_max_width_m, fit_outline

OUTLINE_POINT_COUNT = 30_000
# Two outlines of the same plate agree to within this along each axis.
HALF_AXIS_TOLERANCE_M = 0.005
# A scanned plate's underside is extrapolated, so its rim height may differ by this much in a frame.
RIM_HEIGHT_TOLERANCE_M = 0.012
RIM_BAND_WIDTH_M = 0.007

COARSE_SURFEL_COUNT = 700
COARSE_TUKEY_SCALES_M = (0.005, 0.003, 0.002)
FINE_TUKEY_SCALES_M = (0.002, 0.0015, 0.0012, 0.001, 0.001)
MIN_NORMAL_COSINE = 0.9
# The weight of the initial pose, from the table and the outline, relative to the surface residuals. The order is
# tilt about x and y, rotation about z, and translation along x, y and z.
POSE_PRIOR = np.diag([0.03, 0.03, 0.001, 0.01, 0.01, 1e-6])

MAX_CONFLICT_RATIO = 0.15
# Heights are unreliable at the lip and on steep walls, so only inner, upward-facing surfels count as below the plate.
MIN_BELOW_PLATE_INSET_M = 4 * CELL_M
MIN_BELOW_PLATE_NORMAL_Z = 0.4
# The rim, which starts at this normalised radius, must have inliers around half of its circumference.
MIN_RIM_NORMALISED_RADIUS = 0.85
MIN_RIM_COVERAGE = 0.5
# A plate with this fraction of the best score is an alternative candidate.
MIN_ALTERNATIVE_SCORE_RATIO = 0.95


@dataclass(frozen=True, eq=False)
class ReferencePlate:
    """A scanned empty plate."""

    id: str
    mesh: Mesh
    outline: PlateOutline
    max_width_m: float

    @classmethod
    def from_mesh(cls, plate_id: str, mesh: Mesh) -> ReferencePlate:
        """Return the plate for a watertight, upright `mesh`, or raise `GeometryError` if it has no level rim."""
        points = mesh.vertices[subsample_indices(len(mesh.vertices), OUTLINE_POINT_COUNT)].astype(float)
        outline = fit_outline(points)
        if outline is None:
            raise GeometryError("The plate has no level rim, so its shape is inferred from each frame instead.")
        return cls(plate_id, mesh, outline, compute_max_width_m(points))

    @cached_property
    def height_map(self) -> PlateHeightMap:
        """The top side, ray cast from z = 1. Computed lazily, since most plates are rejected by their outline."""
        cell_centres = PlateHeightMap.compute_cell_centres(float(np.abs(self.mesh.bounds[:, :2]).max()))
        ray_caster = RayCaster(self.mesh.select_faces(self.mesh.area_vectors[:, 2] > 0))
        ray_origins = np.insert(cell_centres.reshape(-1, 2), 2, 1, axis=1)
        heights_m = 1 - ray_caster.cast_rays(ray_origins, DOWN).distances.reshape(cell_centres.shape[:2])
        hit_mask = np.isfinite(heights_m)
        inset_m = compute_inset_px(fill_holes(hit_mask)) * CELL_M
        # The outermost cells are on the outer slope of the lip, so they are not used for extrapolation.
        heights_m = fill_from_nearest(heights_m.astype(np.float32), hit_mask & (inset_m > CELL_M))
        return PlateHeightMap(heights_m, inset_m.astype(np.float32))


@dataclass(frozen=True)
class _HeightMapCorrespondences(Correspondences):
    """Every source surfel, paired with the point of a height map that has the same x and y.

    A surfel outside the rim, or whose normal disagrees with the plate's, has zero area.
    """

    inset_m: FloatArray
    """(N,) signed distance from the rim, positive inside."""


def recognise_plate(
    top_surfels: Surfels,
    has_plate_colour: BoolArray,
    outline: PlateOutline,
    plates: Sequence[ReferencePlate],
    observation: DepthObservation,
) -> SupportSurface | None:
    """Return the best-fitting reference plate as a support surface, or None if none is acceptable.

    Args:
        top_surfels: N upward-facing surfels of the dish, a few thousand, including its food.
        has_plate_colour: (N,) mask of the surfels that have the plate's colour.
        outline: The outline of the dish's rim.
        plates: The candidates.
        observation: Provides the depth noise, and whether heights above the table are reliable.
    """
    normalised_radii = outline.compute_normalised_radius(top_surfels.points)
    rim_points = top_surfels.points[normalised_radii > 1 - RIM_BAND_WIDTH_M / outline.radius_m]
    if not len(rim_points):
        return None
    noise_m = observation.noise_m
    coarse_indices = subsample_indices(len(top_surfels), COARSE_SURFEL_COUNT)
    coarse_surfels, coarse_has_plate_colour = top_surfels[coarse_indices], has_plate_colour[coarse_indices]
    fits: list[tuple[ReferencePlate, PlateFit]] = []
    for plate in plates:
        if observation.is_table_observed and abs(outline.height_m - plate.outline.height_m) > RIM_HEIGHT_TOLERANCE_M:
            continue
        coarse_fits = []
        for outline_transform in _align_outlines(outline, plate.outline):
            transform = _align_rim_height(rim_points, plate, outline_transform)
            transform = _register_to_height_map(coarse_surfels, plate, transform, COARSE_TUKEY_SCALES_M, noise_m)
            coarse_fits.append(_evaluate_fit(coarse_surfels, coarse_has_plate_colour, plate, transform, noise_m))
        if coarse_fits:
            transform = max(coarse_fits, key=lambda fit: fit.score_m2).dish_to_plate
            transform = _register_to_height_map(top_surfels, plate, transform, FINE_TUKEY_SCALES_M, noise_m)
            fit = _evaluate_fit(top_surfels, has_plate_colour, plate, transform, noise_m)
            if fit.conflict_ratio < MAX_CONFLICT_RATIO and fit.rim_coverage >= MIN_RIM_COVERAGE:
                fits.append((plate, fit))

    if not fits:
        return None
    fits.sort(key=lambda entry: -entry[1].score_m2)
    min_score_m2 = MIN_ALTERNATIVE_SCORE_RATIO * fits[0][1].score_m2
    best_support, *alternatives = (
        SupportSurface(plate.height_map, fit.dish_to_plate, plate.id)
        for plate, fit in fits
        if fit.score_m2 >= min_score_m2
    )
    return replace(best_support, alternatives=tuple(alternatives))


def _align_outlines(observed: PlateOutline, reference: PlateOutline) -> list[FloatArray]:
    """Return an observed-to-reference transform for each 90° rotation under which the half axes agree."""
    from_origin = make_translation([*reference.centre_m, reference.height_m])
    to_origin = make_translation([*-observed.centre_m, -observed.height_m])
    return [
        from_origin @ make_rotation([0, 0, reference.angle_rad - observed.angle_rad + quadrant * np.pi / 2]) @ to_origin
        for quadrant in range(4)
        if np.abs(np.roll(observed.half_axes_m, quadrant) - reference.half_axes_m).max() < HALF_AXIS_TOLERANCE_M
    ]


def _align_rim_height(rim_points: FloatArray, plate: ReferencePlate, transform: FloatArray) -> FloatArray:
    """Return `transform`, translated along z so that the median residual of the (N, 3) `rim_points` is zero."""
    local_points = transform_points(transform, rim_points)
    offset_m = np.median(plate.height_map.sample_channels(local_points)[0] - local_points[:, 2])
    return make_translation([0, 0, offset_m]) @ transform


def _find_correspondences(surfels: Surfels, plate: ReferencePlate) -> _HeightMapCorrespondences:
    """Project plate-frame `surfels` vertically onto the height map, which needs no nearest-neighbour search."""
    height_m, slope_x, slope_y, inset_m = plate.height_map.sample_channels(surfels.points)
    plate_normals = normalise_vectors(np.column_stack([-slope_x, -slope_y, np.ones(len(surfels))]))
    is_compatible = (inset_m > CELL_M) & (compute_dot_products(plate_normals, surfels.normals) > MIN_NORMAL_COSINE)
    return _HeightMapCorrespondences(
        source_indices=np.arange(len(surfels)),
        points=surfels.points,
        normals=plate_normals,
        residuals_m=(surfels.points[:, 2] - height_m) * plate_normals[:, 2],
        areas_m2=surfels.areas_m2 * is_compatible,
        inset_m=inset_m,
    )


def _register_to_height_map(
    surfels: Surfels, plate: ReferencePlate, transform: FloatArray, tukey_scales_m: Sequence[float], noise_m: float
) -> FloatArray:
    """Refine the table-to-plate `transform` by ICP, with no Tukey scale below three times `noise_m`."""
    return run_icp(
        surfels,
        lambda registered, _: _find_correspondences(registered, plate),
        transform,
        [max(scale_m, 3 * noise_m) for scale_m in tukey_scales_m],
        pose_prior=POSE_PRIOR,
        min_inlier_count=1,
    )


def _evaluate_fit(
    surfels: Surfels, has_plate_colour: BoolArray, plate: ReferencePlate, transform: FloatArray, noise_m: float
) -> PlateFit:
    """Measure the inlier area, the conflicting area and the rim coverage of `surfels` under `transform`."""
    registered = surfels.apply_transform(transform)
    matches = _find_correspondences(registered, plate)
    tolerances = FRAME_TOLERANCES.widen_to(4 * noise_m)
    is_below_plate = (
        (matches.inset_m > MIN_BELOW_PLATE_INSET_M)
        & (matches.residuals_m < -tolerances.inlier_distance_m)
        & (registered.normals[:, 2] > MIN_BELOW_PLATE_NORMAL_Z)
    )
    # A parallel, plate-coloured surface just above the reference plate is the floor of a different plate.
    is_offset_floor = has_plate_colour & tolerances.find_parallel_offsets(matches, registered)
    is_at_rim = plate.outline.compute_normalised_radius(registered.points) > MIN_RIM_NORMALISED_RADIUS
    return PlateFit(
        transform,
        inlier_area_m2=tolerances.compute_inlier_area_m2(matches),
        conflict_area_m2=float(registered.areas_m2[is_below_plate | is_offset_floor].sum()),
        rim_coverage=compute_angular_coverage(registered.points[tolerances.find_inliers(matches) & is_at_rim]),
    )
