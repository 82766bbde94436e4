"""Detection of a plate's rim, and a superellipse fit to its outline. Food occludes the floor but seldom the rim."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist

from foodscan.geometry.arrays import (
    UP,
    BoolArray,
    FloatArray,
    IntArray,
    compute_dot_products,
    compute_norms,
    find_argmin_by_group,
    normalise_vectors,
)
from foodscan.geometry.planes import fit_plane
from foodscan.geometry.transforms import make_rotation_to_z, make_translation, transform_points
from foodscan.units import MM_PER_M

SECTOR_COUNT = 72
# The highest point of a rim lies within this radial distance of the outline.
CREST_BAND_M = 0.008
RIM_PLANE_TOLERANCE_M = 0.0025
OUTLINE_INLIER_THRESHOLD_M = 0.002
# Food that overhangs a rim, or that is visible through a gap in it, differs from the rim's height by more than this.
RIM_HEIGHT_TOLERANCE_M = 0.007
# An outline that fits fewer sectors than this is not a superellipse.
MIN_REGULAR_OUTLINE_FRACTION = 0.6
# Above this exponent, the outline has corners, which a superellipse only approximates.
MAX_ELLIPSE_EXPONENT = 2.2
# Initial values of the optimiser's shape parameter. They correspond to exponents of about 2, 3 and 5.
INITIAL_SHAPE_PARAMETERS = (2.0, 10.0, 17.0)


@dataclass(frozen=True)
class Rim:
    """The pose and radial profile of a plate's rim."""

    to_rim: FloatArray
    """(4, 4) from the scan's frame to a frame in which the rim lies in z = 0, centred on the origin."""
    radii_m: FloatArray
    """(SECTOR_COUNT,) radii in that frame, anticlockwise from −X. NaN where the rim is occluded or missing."""

    @property
    def observed_fraction(self) -> float:
        """The fraction of sectors in which the rim is observed."""
        return float(np.isfinite(self.radii_m).mean())

    @property
    def radius_m(self) -> float:
        """The mean of the observed radii, or 0 if there are none."""
        return float(np.nanmean(self.radii_m)) if self.observed_fraction else 0.0


@dataclass(frozen=True)
class PlateOutline:
    """A rotated and translated superellipse |x / a|ⁿ + |y / b|ⁿ = 1: a round, oval, square or rectangular plate."""

    centre_m: FloatArray
    """(2,) x and y."""
    half_axes_m: FloatArray
    """(2,) a and b."""
    angle_rad: float
    exponent: float
    height_m: float = 0.0
    """The median height of the fitted points."""
    inlier_fraction: float = 0.0
    """The fraction of sectors whose outermost point lies on the curve."""

    @property
    def radius_m(self) -> float:
        """The shorter half axis."""
        return float(self.half_axes_m.min())

    def to_local_coordinates(self, points: FloatArray) -> FloatArray:
        """Return the (..., 2) coordinates (x / a, y / b) of (..., 2) or (..., 3) `points`."""
        cosine, sine = np.cos(self.angle_rad), np.sin(self.angle_rad)
        return (points[..., :2] - self.centre_m) @ (np.array([[cosine, -sine], [sine, cosine]]) / self.half_axes_m)

    def compute_normalised_radius(self, points: FloatArray) -> FloatArray:
        """Return the (...) superelliptic radius of `points`: 0 at the centre, and 1 on the outline."""
        powers = np.abs(self.to_local_coordinates(points)) ** self.exponent
        return (powers[..., 0] + powers[..., 1]) ** (1 / self.exponent)


def compute_sectors(points: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the (N,) azimuthal sector index of each of the (N, 3) `points`, and its (N,) distance from the Z axis."""
    azimuth_fractions = np.arctan2(points[:, 1], points[:, 0]) / (2 * np.pi) + 0.5
    return (azimuth_fractions * SECTOR_COUNT).astype(int) % SECTOR_COUNT, np.hypot(points[:, 0], points[:, 1])


def find_rim(points: FloatArray) -> Rim:
    """Find a plate's rim by alternately locating its crest and fitting a plane to it.

    Args:
        points: (N, 3) points of a plate or dish whose up axis is within about 30° of +Z.
    """
    to_rim = make_translation(-(points.min(axis=0) + points.max(axis=0)) / 2)
    for _ in range(3):
        crest_points, outline_points = _find_crest_and_outline(transform_points(to_rim, points))
        centroid, normal, is_inlier = _fit_ring_plane(crest_points)
        to_plane = make_rotation_to_z(normal) @ make_translation(-centroid)
        centre_m = _compute_perimeter_centroid(transform_points(to_plane, outline_points[is_inlier])[:, :2])
        to_rim = make_translation([*-centre_m, 0]) @ to_plane @ to_rim
    crest_points, outline_points = _find_crest_and_outline(transform_points(to_rim, points))
    is_on_rim = np.abs(crest_points[:, 2]) < 2 * RIM_PLANE_TOLERANCE_M
    sector_indices, observed_radii_m = compute_sectors(outline_points[is_on_rim])
    radii_m = np.full(SECTOR_COUNT, np.nan)
    radii_m[sector_indices] = observed_radii_m
    return Rim(to_rim, radii_m)


def _find_crest_and_outline(points: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return, for each occupied sector, the highest point near the outline and the outermost point."""
    sector_indices, radii_m = compute_sectors(points)
    outermost_indices = find_argmin_by_group(sector_indices, -radii_m, SECTOR_COUNT)
    is_in_band = radii_m > radii_m[outermost_indices][sector_indices] - CREST_BAND_M
    highest_indices = find_argmin_by_group(sector_indices[is_in_band], -points[is_in_band, 2], SECTOR_COUNT)
    return points[is_in_band][highest_indices[highest_indices >= 0]], points[outermost_indices[outermost_indices >= 0]]


def _fit_ring_plane(ring: FloatArray) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Fit a plane to (N, 3) ordered points by deterministic MSAC. Return its centroid, upward normal and inliers."""
    point_count = len(ring)
    # Each hypothesis is a point and two others at fixed fractions of the circumference.
    strides = np.array([(1 / 3, 2 / 3), (1 / 4, 1 / 2), (1 / 6, 1 / 3)]) * point_count
    second, third = (ring[(np.arange(point_count) + stride[:, None].astype(int)) % point_count] for stride in strides.T)
    normals = normalise_vectors(np.cross(second - ring, third - ring)).reshape(-1, 3)
    offsets_m = compute_dot_products(normals, np.tile(ring, (len(strides), 1)))
    distances_m = np.abs(normals @ ring.T - offsets_m[:, None])
    costs_m = np.minimum(distances_m, RIM_PLANE_TOLERANCE_M).sum(axis=1)
    is_inlier = distances_m[costs_m.argmin()] < RIM_PLANE_TOLERANCE_M
    return *fit_plane(ring[is_inlier], UP), is_inlier


def _compute_perimeter_centroid(polygon: FloatArray) -> FloatArray:
    """Return the length-weighted centroid of the edges of an (N, 2) `polygon`, which is robust to missing vertices."""
    next_vertices = np.roll(polygon, -1, axis=0)
    return np.average((polygon + next_vertices) / 2, axis=0, weights=compute_norms(next_vertices - polygon) + 1e-12)


def fit_outline(points: FloatArray, noise_m: float = 0.0) -> PlateOutline | None:
    """Fit a superellipse to the outermost points, under a Cauchy loss that tolerates occlusion and overhanging food.

    Args:
        points: (N, 3) points, with +Z up.
        noise_m: Standard deviation of the points' noise, which widens the tolerances.

    Returns:
        The outline, or None if too few points lie at the height of the rim.
    """
    if len(points) < SECTOR_COUNT:
        return None
    centre_m, _, _ = cv2.minAreaRect(points[:, :2].astype(np.float32))
    sector_indices, radii_m = compute_sectors(points - [*centre_m, 0])
    outermost_indices = find_argmin_by_group(sector_indices, -radii_m, SECTOR_COUNT)
    edge_points = points[outermost_indices[outermost_indices >= 0]]
    height_m = float(np.median(edge_points[:, 2]))
    edge_points = edge_points[np.abs(edge_points[:, 2] - height_m) < max(RIM_HEIGHT_TOLERANCE_M, 8 * noise_m)]
    if len(edge_points) < SECTOR_COUNT / 3:
        return None

    def compute_residuals_mm(parameters: FloatArray) -> FloatArray:
        outline = _decode_outline(parameters)
        relative_residuals = 1 - 1 / outline.compute_normalised_radius(edge_points).clip(0.1)
        return relative_residuals * np.hypot(*(edge_points[:, :2] - outline.centre_m).T) * MM_PER_M

    centre_m, sides_m, angle_deg = cv2.minAreaRect(edge_points[:, :2].astype(np.float32))
    rectangle = [*np.multiply(centre_m, MM_PER_M), *np.multiply(sides_m, MM_PER_M / 2), 100 * np.radians(angle_deg)]
    initial_parameters = min(
        (np.array([*rectangle, shape_parameter]) for shape_parameter in INITIAL_SHAPE_PARAMETERS),
        key=lambda parameters: np.abs(compute_residuals_mm(parameters)).mean(),
    )
    fit = least_squares(compute_residuals_mm, initial_parameters, loss="cauchy", x_scale=1.0, ftol=1e-3, max_nfev=40)
    inlier_count = np.count_nonzero(np.abs(fit.fun) < max(OUTLINE_INLIER_THRESHOLD_M, 5 * noise_m) * MM_PER_M)
    return replace(_decode_outline(fit.x), height_m=height_m, inlier_fraction=inlier_count / SECTOR_COUNT)


def _decode_outline(parameters: FloatArray) -> PlateOutline:
    """Return the outline for the optimiser's (6,) `parameters`, in which a unit step moves the curve by about 1 mm."""
    return PlateOutline(
        centre_m=parameters[:2] / MM_PER_M,
        half_axes_m=np.abs(parameters[2:4]) / MM_PER_M + 1e-6,
        angle_rad=parameters[4] / 100,
        exponent=2 + min(parameters[5] ** 2 / 100, 20),
    )


def measure_plate_width_m(points: FloatArray) -> float:
    """Return the greatest horizontal width of the plate in the (N, 3) `points` of an upright plate or dish.

    Food that overhangs the rim does not add to the width, and a gap in the rim does not subtract from it.
    """
    outline = fit_outline(points)
    if outline is None or outline.inlier_fraction < MIN_REGULAR_OUTLINE_FRACTION:
        return compute_max_width_m(points)
    angles_rad = np.linspace(0, np.pi / 2, 4 * SECTOR_COUNT)
    quadrant_m = (
        np.column_stack([np.cos(angles_rad), np.sin(angles_rad)]) ** (2 / outline.exponent) * outline.half_axes_m
    )
    fitted_width_m = 2 * float(compute_norms(quadrant_m).max())
    # A corner or a pointed end also lies outside the superellipse. Unlike food, it is low, and occurs on both sides.
    sector_indices, radii_m = compute_sectors(points - [*outline.centre_m, 0])
    is_outside = radii_m * (1 - 1 / outline.compute_normalised_radius(points).clip(0.1)) > OUTLINE_INLIER_THRESHOLD_M
    overhung_sectors = sector_indices[is_outside & (points[:, 2] > outline.height_m + RIM_HEIGHT_TOLERANCE_M)]
    overhung_sectors = (np.unique(overhung_sectors)[:, None] + [-1, 0, 1]) % SECTOR_COUNT
    points = points[~(is_outside & np.isin(sector_indices, overhung_sectors))]
    offsets_m = cv2.convexHull((points[:, :2] - outline.centre_m).astype(np.float32))[:, 0].astype(float)
    radii_m = compute_norms(offsets_m)
    opposite_radii_m = -(offsets_m @ (offsets_m / radii_m[:, None]).T).min(axis=0)
    is_symmetric = np.abs(radii_m - opposite_radii_m) < 2 * OUTLINE_INLIER_THRESHOLD_M
    observed_width_m = float((radii_m + opposite_radii_m)[is_symmetric].max(initial=0))
    is_observed_reliable = (
        outline.exponent > MAX_ELLIPSE_EXPONENT or observed_width_m > fitted_width_m + 2 * OUTLINE_INLIER_THRESHOLD_M
    )
    return observed_width_m if is_observed_reliable and observed_width_m > 0.95 * fitted_width_m else fitted_width_m


def compute_max_width_m(points: FloatArray) -> float:
    """Return the diameter of the projection of (N, 3) `points` onto the XY plane."""
    return float(pdist(cv2.convexHull(points[:, :2].astype(np.float32))[:, 0]).max())
