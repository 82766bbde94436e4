"""Measurement of a scanned Rubik's cube between its opposite faces.

A bounding box includes the peaks of the noise, and overestimates the size. A plane fitted to an entire face includes
the grooves and the edges that fusion has rounded, and underestimates it. The sticker centres have neither bias.
"""

from dataclasses import dataclass

import numpy as np

from foodscan.diagnostics import Diagnostic, DiagnosticValue
from foodscan.diagnostics.calibration import CalibrationReason
from foodscan.errors import GeometryError
from foodscan.geometry.arrays import BoolArray, FloatArray, normalise_vectors
from foodscan.geometry.mesh import Mesh, sample_surface
from foodscan.seeding import create_rng
from foodscan.units import MM_PER_M

SAMPLE_COUNT = 120_000
MIN_FACE_COSINE = 0.9
# A face of a toy cube with slightly misaligned layers lies within this distance of its plane.
FACE_TOLERANCE_M = 0.0025
STICKERS_PER_EDGE = 3
# The central fraction of a sticker's width, which grooves and rounded edges do not affect.
STICKER_CENTRE_FRACTION = 0.6
MIN_SAMPLES_PER_STICKER = 10
MIN_STICKERS_PER_FACE = 6
# The relative tolerance between a cube's widths. A scanner that exceeds it has errors other than uniform scale.
WIDTH_TOLERANCE = 0.025
# Scanning apps crop the base of an object on a table, by up to this fraction of a cube's height.
MAX_CROPPED_FRACTION = 0.15


@dataclass(frozen=True)
class CubeMeasurement:
    """The scanned size of a cube."""

    edge_m: float
    uncertainty_m: float
    """The standard error, from the variance between stickers and between axes."""


def measure_cube(scan: Mesh) -> CubeMeasurement:
    """Measure the edge length of a cube from the distances between opposite stickers.

    Args:
        scan: A mesh of the cube in any pose, open or watertight, with or without the table.

    Raises:
        GeometryError: The scan does not show a cube. The diagnostic has a `CalibrationReason.CUBE_*` code.
    """
    points, normals = _sample_oriented_points(scan)
    axes = _estimate_cube_axes(normals)
    min_corner, max_corner = _estimate_cube_bounds(points @ axes.T, normals @ axes.T)

    # Resample near the cube, so that a large table does not take most of the samples.
    corners, margin_m = scan.corners @ axes.T, (max_corner - min_corner).max() / 4
    is_near = (corners.max(axis=0) > min_corner - margin_m) & (corners.min(axis=0) < max_corner + margin_m)
    points, normals = (vectors @ axes.T for vectors in _sample_oriented_points(scan.select_faces(is_near.all(axis=1))))

    face_pairs = [
        [_measure_sticker_offsets_m(points, normals, min_corner, max_corner, axis, sign) for sign in (-1, 1)]
        for axis in range(3)
    ]
    face_count = sum(np.isfinite(face).sum() >= MIN_STICKERS_PER_FACE for pair in face_pairs for face in pair)
    widths_by_axis_m = [(front - back)[np.isfinite(front - back)] for back, front in face_pairs]
    widths_by_axis_m = [widths_m for widths_m in widths_by_axis_m if len(widths_m) >= MIN_STICKERS_PER_FACE]
    if len(widths_by_axis_m) < 2 or face_count < 5:
        raise _make_cube_error()

    mean_widths_m = np.array([widths_m.mean() for widths_m in widths_by_axis_m])
    if np.ptp(mean_widths_m) > WIDTH_TOLERANCE * mean_widths_m.mean():
        raise _make_cube_error(
            CalibrationReason.CUBE_WIDTHS_DIFFER,
            widths_mm=" and ".join(f"{width_m * MM_PER_M:.1f}" for width_m in mean_widths_m),
            limit_percent=100 * WIDTH_TOLERANCE,
        )
    sticker_variance_m2 = np.mean([widths_m.var(ddof=1) / len(widths_m) for widths_m in widths_by_axis_m])
    uncertainty_m = np.sqrt((sticker_variance_m2 + mean_widths_m.var(ddof=1)) / len(widths_by_axis_m))
    return CubeMeasurement(float(mean_widths_m.mean()), float(uncertainty_m))


def _make_cube_error(
    reason: CalibrationReason = CalibrationReason.CUBE_FACES_MISSING, **values: DiagnosticValue
) -> GeometryError:
    return GeometryError(Diagnostic(reason, subject="The scan", **values))


def _sample_oriented_points(mesh: Mesh) -> tuple[FloatArray, FloatArray]:
    """Return (SAMPLE_COUNT, 3) surface points and their face normals."""
    if not mesh.areas_m2.sum() > 0:
        raise _make_cube_error()
    points, face_indices = sample_surface(mesh, SAMPLE_COUNT, create_rng("cube"))
    return points, normalise_vectors(mesh.area_vectors)[face_indices]


def _estimate_cube_axes(normals: FloatArray) -> FloatArray:
    """Return the Manhattan frame of (N, 3) `normals`: a (3, 3) matrix whose rows are the dominant orthogonal axes."""
    first_axis = _find_dominant_axis(normals)
    second_axis = _find_dominant_axis(normals[np.abs(normals @ first_axis) < 0.2])
    axes = np.array([first_axis, second_axis, np.cross(first_axis, second_axis)])
    for _ in range(3):
        # Orthogonal Procrustes alignment of the axes with their inlier normals.
        cosines = axes @ normals.T
        left_vectors, _, right_vectors = np.linalg.svd((np.sign(cosines) * (np.abs(cosines) > 0.95)) @ normals)
        axes = left_vectors @ right_vectors
    return axes


def _find_dominant_axis(normals: FloatArray) -> FloatArray:
    """Return the axis that is parallel to the most `normals`, by RANSAC. They must be in random order."""
    if len(normals) < 50:
        raise _make_cube_error()
    hypotheses = normals[:200]
    return hypotheses[(np.abs(hypotheses @ normals[:4000].T) > 0.98).sum(axis=1).argmax()]


def _find_mode(values_m: FloatArray) -> tuple[float, int]:
    """Return the median and the size of the densest window of `values_m` of width `FACE_TOLERANCE_M`."""
    if not len(values_m):
        return np.nan, 0
    sorted_values_m = np.sort(values_m)
    counts = np.searchsorted(sorted_values_m, sorted_values_m + FACE_TOLERANCE_M) - np.arange(len(sorted_values_m))
    return float(sorted_values_m[counts.argmax() + counts.max() // 2]), int(counts.max())


def _find_face_planes(points: FloatArray, normals: FloatArray, point_mask: BoolArray) -> FloatArray:
    """Return the offsets and inlier counts of the six axis-aligned faces, as (offset or count, side, axis)."""
    modes = [
        [_find_mode(points[point_mask & (sign * normals[:, axis] > MIN_FACE_COSINE), axis]) for axis in range(3)]
        for sign in (-1, 1)
    ]
    return np.moveaxis(np.array(modes), 2, 0)


def _estimate_cube_bounds(points: FloatArray, normals: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the cube's minimum and maximum corner, to about 1 mm, from oriented points in the cube's axes."""
    (min_corner, max_corner), counts = _find_face_planes(points, normals, np.ones(len(points), bool))
    # The axis with a missing face is vertical: the cube rested on that face.
    vertical_axis, *horizontal_axes = np.argsort(counts.min(axis=0))
    widths_m = (max_corner - min_corner)[horizontal_axes]
    edge_m = widths_m.mean()
    if not (widths_m > 4 * FACE_TOLERANCE_M).all():
        raise _make_cube_error()

    # The table also faces up, so the top face is searched for only between the side faces.
    side_distances_m = np.maximum(min_corner - points, points - max_corner)[:, horizontal_axes].max(axis=1)
    heights_m, vertical_normals = points[:, vertical_axis], normals[:, vertical_axis]
    is_on_side = (np.abs(side_distances_m) < FACE_TOLERANCE_M) & (np.abs(vertical_normals) < 1 - MIN_FACE_COSINE)
    if not is_on_side.any():
        raise _make_cube_error()
    # Any part of the table beneath the cube faces the cube's centre, and is excluded too.
    is_outward = (heights_m - np.median(heights_m[is_on_side])) * vertical_normals > 0
    top_mask = is_outward & (side_distances_m < -FACE_TOLERANCE_M)
    offsets_m, counts = _find_face_planes(points, normals, top_mask)[:, :, vertical_axis]
    if not counts.any():
        raise _make_cube_error()
    up_sign, top_m = 2 * counts.argmax() - 1, offsets_m[counts.argmax()]

    depths_m = up_sign * (top_m - heights_m)
    is_table = (side_distances_m > FACE_TOLERANCE_M) & (up_sign * vertical_normals > MIN_FACE_COSINE)
    table_depth_m, table_count = _find_mode(depths_m[is_table])
    side_height_m = float(np.quantile(depths_m[is_on_side], 0.99))
    _check_height(side_height_m, table_depth_m if table_count > counts.max() else np.inf, edge_m)
    min_corner[vertical_axis], max_corner[vertical_axis] = sorted([top_m, top_m - up_sign * edge_m])
    return min_corner, max_corner


def _check_height(side_height_m: float, table_depth_m: float, edge_m: float) -> None:
    """Reject a square prism, given the height of its sides and the depth of the table below its top face."""
    if side_height_m < edge_m / 2:
        raise _make_cube_error()
    is_side_consistent = 1 - MAX_CROPPED_FRACTION < side_height_m / edge_m < 1 + 2 * WIDTH_TOLERANCE
    if not is_side_consistent or table_depth_m < (1 - 2 * WIDTH_TOLERANCE) * edge_m:
        raise _make_cube_error(
            CalibrationReason.CUBE_HEIGHT_DIFFERS, width_mm=float(edge_m) * MM_PER_M, height_mm=side_height_m * MM_PER_M
        )


def _measure_sticker_offsets_m(
    points: FloatArray, normals: FloatArray, min_corner: FloatArray, max_corner: FloatArray, axis: int, sign: int
) -> FloatArray:
    """Return the (9,) coordinates along `axis` of the stickers on the face with normal `sign`; NaN if unobserved."""
    face_offset_m = (max_corner if sign > 0 else min_corner)[axis]
    is_near_plane = np.abs(points[:, axis] - face_offset_m) < FACE_TOLERANCE_M
    face_points = points[is_near_plane & (sign * normals[:, axis] > MIN_FACE_COSINE)]
    # In these coordinates, the sticker centres are at integers.
    grid_points = (face_points - min_corner) / (max_corner - min_corner) * STICKERS_PER_EDGE
    coordinates = np.delete(grid_points, axis, axis=1) - 0.5
    offsets_m = np.full((STICKERS_PER_EDGE, STICKERS_PER_EDGE), np.nan)
    for sticker in np.ndindex(offsets_m.shape):
        is_central = (np.abs(coordinates - sticker) < STICKER_CENTRE_FRACTION / 2).all(axis=1)
        if is_central.sum() < MIN_SAMPLES_PER_STICKER:
            continue
        # A curved surface has this normal only along a narrow strip, which does not span a sticker.
        if (np.ptp(coordinates[is_central], axis=0) > STICKER_CENTRE_FRACTION / 2).all():
            offsets_m[sticker] = np.median(face_points[is_central, axis])
    return offsets_m.ravel()
