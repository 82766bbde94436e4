"""Detection and removal of the table in a scanned mesh."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from foodscan.geometry.arrays import (
    MAD_TO_STD,
    UP,
    BoolArray,
    FloatArray,
    find_argmin_by_group,
    normalise_vectors,
    subsample_indices,
)
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.planes import Plane, find_dominant_plane, find_plane_ransac, fit_plane, refine_plane
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import find_boundary_vertices
from foodscan.geometry.transforms import make_rotation_to_z, transform_points
from foodscan.seeding import create_rng
from foodscan.segmentation.plate_outline import SECTOR_COUNT, compute_sectors

RANSAC_HYPOTHESIS_COUNT = 120
RANSAC_THRESHOLD_M = 0.003
MAX_CANDIDATE_PLANES = 3
MIN_FLAT_COSINE = 0.9
TOLERANCE_STDS = 4
MIN_TOLERANCE_M = 0.0012
MAX_TOLERANCE_M = 0.005
MIN_RAISED_AREA_M2 = 4e-4
# The fraction of sectors in which a table must extend to the boundary of the scan.
MIN_UNBOUNDED_FRACTION = 0.4
MIN_TILTED_AREA_FRACTION = 0.15
MIN_SMALL_TABLE_COSINE = np.cos(np.radians(10))
# No plate has a larger flat, uncovered area, so a plane above this size is a table even if it is bounded.
MAX_PLATE_FLOOR_AREA_M2 = 0.12
# A scan whose net vector area is below this fraction of its total area was made watertight by another program.
MAX_CLOSED_NET_AREA_RATIO = 0.03
# Scanning apps crop the table at about this height, and discard the surface below it.
TABLE_CUT_M = 0.002
# The lowest boundary points of a cropped scan lie within this distance of a plane, in this fraction of the sectors.
CROP_TOLERANCE_M = 0.00075
MIN_CROPPED_FRACTION = 0.6
FLOOR_MAP_CELL_M = 0.006
# Tracking drift bends a scan. A smaller departure from a plane is noise, and a tighter curve is a plate or a food.
MIN_SAG_M = 0.001
MIN_CURVATURE_RADIUS_M = 1.2
CURVE_ITERATION_COUNT = 6
# The table at these horizontal distances from a meal gives its height. Nearer, a scanner blends it into the meal.
LOCAL_BAND_M = (0.005, 0.025)
MIN_LOCAL_SURFEL_COUNT = 30
FOOTPRINT_FACE_COUNT = 3000


@dataclass(frozen=True, eq=False)
class TableSurface:
    """The surface that supports a meal: a plane, and the quadratic by which the scan bends it."""

    to_table: FloatArray
    """(4, 4) from the scan's frame to the table frame, in which the plane is z = 0."""
    tolerance_m: float
    """The maximum distance of the table's own points from the surface."""
    inliers: Surfels
    """The table's own surfels, in the table frame."""
    coefficients: FloatArray | None = None
    """(6,) of 1, x, y, x², xy and y² in the table frame. None for a planar table."""

    def compute_heights_m(self, points: FloatArray) -> FloatArray:
        """Return the (N,) heights above the surface of (N, 3) `points` in the table frame."""
        if self.coefficients is None:
            return points[:, 2]
        return points[:, 2] - _compute_monomials(points) @ self.coefficients

    def find_inliers(self, surfels: Surfels) -> BoolArray:
        """Return the mask of the `surfels`, in the table frame, that lie on the surface and face up."""
        is_near = np.abs(self.compute_heights_m(surfels.points)) < self.tolerance_m
        return is_near & (surfels.normals[:, 2] > MIN_FLAT_COSINE)


def find_table(surfels: Surfels) -> TableSurface | None:
    """Return the first of the largest planes that is a table, or None if the scan contains no table.

    Args:
        surfels: A few thousand evenly spaced surfels of the scan, in any pose.
    """
    candidates = _iterate_largest_surfaces(surfels)
    return next((table for table in candidates if _is_table(surfels.apply_transform(table.to_table), table)), None)


def find_ledge_normals(surfels: Surfels) -> list[FloatArray]:
    """Return the (3,) normals of the large planes from which something protrudes, as a food does from a board."""
    normals = []
    for surface in _iterate_largest_surfaces(surfels):
        is_raised = transform_points(surface.to_table, surfels.points)[:, 2] > MAX_TOLERANCE_M
        is_large = surface.inliers.area_m2 > surfels.area_m2 / 20 and surface.tolerance_m < MAX_TOLERANCE_M / 2
        if is_large and surfels.areas_m2[is_raised].sum() > MIN_RAISED_AREA_M2:
            normals.append(surface.to_table[2, :3])
    return normals


def _iterate_largest_surfaces(surfels: Surfels) -> Iterator[TableSurface]:
    min_area_m2 = surfels.area_m2 / 10
    for _ in range(MAX_CANDIDATE_PLANES):
        if surfels.area_m2 < min_area_m2:
            break
        yield (surface := fit_largest_surface(surfels))
        surfels = surfels[~surface.find_inliers(surfels.apply_transform(surface.to_table))]


def fit_largest_surface(surfels: Surfels) -> TableSurface:
    """Find the dominant plane by RANSAC, then refine it by least squares with a noise-adaptive tolerance."""
    # The minimum tolerance separates the table from the floor of a thin plate, which is parallel and just above it.
    plane = find_dominant_plane(
        surfels,
        hypothesis_count=RANSAC_HYPOTHESIS_COUNT,
        threshold_m=RANSAC_THRESHOLD_M,
        min_normal_cosine=MIN_FLAT_COSINE,
        tolerance_m=MIN_TOLERANCE_M,
    )
    plane = refine_plane(
        plane,
        surfels.points,
        normals=surfels.normals,
        min_normal_cosine=MIN_FLAT_COSINE,
        tolerance_stds=TOLERANCE_STDS,
        min_tolerance_m=MIN_TOLERANCE_M,
        max_tolerance_m=MAX_TOLERANCE_M,
    )
    levelled = surfels.apply_transform(plane.to_plane)
    planar = TableSurface(plane.to_plane, plane.tolerance_m, levelled)
    surface = _fit_curved_surface(planar, levelled) or planar
    return replace(surface, inliers=levelled[surface.find_inliers(levelled)])


def _fit_curved_surface(planar: TableSurface, surfels: Surfels) -> TableSurface | None:
    """Grow a quadratic from the inliers of `planar`. Return None unless it bends as a drifting scan does."""
    surface, monomials = planar, _compute_monomials(surfels.points)
    is_inlier = planar.find_inliers(surfels)
    for _ in range(CURVE_ITERATION_COUNT):
        if (inlier_count := is_inlier.sum()) < MIN_LOCAL_SURFEL_COUNT:
            return None
        coefficients = np.linalg.lstsq(monomials[is_inlier], surfels.points[is_inlier, 2])[0]
        noise_m = MAD_TO_STD * np.median(np.abs(surfels.points[is_inlier, 2] - monomials[is_inlier] @ coefficients))
        tolerance_m = float(np.clip(TOLERANCE_STDS * noise_m, MIN_TOLERANCE_M, planar.tolerance_m))
        surface = replace(planar, coefficients=coefficients, tolerance_m=tolerance_m)
        xx, xy, yy = coefficients[3:]
        if np.linalg.norm([[2 * xx, xy], [xy, 2 * yy]], 2) > 1 / MIN_CURVATURE_RADIUS_M:
            return None
        is_inlier = surface.find_inliers(surfels)
        if abs(is_inlier.sum() - inlier_count) <= inlier_count / 200:
            break
    return surface if is_inlier.any() and np.ptp(monomials[is_inlier] @ coefficients) > MIN_SAG_M else None


def _compute_monomials(points: FloatArray) -> FloatArray:
    x, y = points[:, 0], points[:, 1]
    return np.column_stack([np.ones(len(points)), x, y, x * x, x * y, y * y])


def _is_table(surfels: Surfels, surface: TableSurface) -> bool:
    """Return whether `surface` is a table, given all `surfels` in its frame.

    A table extends to the boundary of the scan, whereas a plate's floor, a soup or a pancake ends in a slope.
    """
    is_inlier, heights_m = surface.find_inliers(surfels), surface.compute_heights_m(surfels.points)
    tolerance_m = surface.tolerance_m
    raised_area_m2 = surfels.areas_m2[heights_m > 2 * tolerance_m].sum()
    if not is_inlier.any() or raised_area_m2 < MIN_RAISED_AREA_M2:
        return False
    sector_indices, radii_m = compute_sectors(surfels.points - surfels.points[is_inlier].mean(axis=0))
    edge_indices = find_argmin_by_group(sector_indices[is_inlier], -radii_m[is_inlier], SECTOR_COUNT)
    edge_radii_m = np.where(edge_indices >= 0, radii_m[is_inlier][edge_indices], 0)[sector_indices]
    # A slope next to the plane's edge is part of the same object; a surface well beyond it is the background.
    is_sloped = np.abs(surfels.normals[:, 2]) < MIN_FLAT_COSINE
    is_next_to_edge = np.abs(radii_m - edge_radii_m - 0.008) < 0.012
    is_bounding = ~is_inlier & ((is_next_to_edge & is_sloped) | (radii_m > edge_radii_m))
    is_unbounded = (np.bincount(sector_indices[is_bounding], minlength=SECTOR_COUNT) == 0) & (edge_indices >= 0)
    is_below_plane = (heights_m < -tolerance_m) & (radii_m < edge_radii_m) & (surfels.normals[:, 2] > 0)
    inlier_area_m2 = surfels.areas_m2[is_inlier].sum()
    # The wall of a cropped bowl also extends to the boundary, but it is small and tilted against the scan's opening.
    net_direction = normalise_vectors(surfels.areas_m2 @ surfels.normals)
    if inlier_area_m2 < MIN_TILTED_AREA_FRACTION * surfels.area_m2 and net_direction[2] < MIN_SMALL_TABLE_COSINE:
        return False
    return bool(
        surfels.areas_m2[is_below_plane].sum() < inlier_area_m2 / 5
        and (is_unbounded.mean() > MIN_UNBOUNDED_FRACTION or inlier_area_m2 > MAX_PLATE_FLOOR_AREA_M2)
    )


def remove_table(mesh: Mesh, table: TableSurface, *, keep_floors: bool) -> Mesh:
    """Return the faces above the table.

    Args:
        mesh: The scan, in the table frame.
        table: A face is removed unless it has a vertex more than `table.tolerance_m` above this surface.
        keep_floors: Also retain low regions that raised faces enclose. A thin plate's floor is as low as the table.
    """
    heights_m = table.compute_heights_m(mesh.vertices)[mesh.faces.T]
    face_mask = (heights_m > table.tolerance_m).any(axis=0)
    if keep_floors:
        face_cells = tuple(((mesh.centroids[:, :2] - mesh.bounds[0, :2]) / FLOOR_MAP_CELL_M).astype(int).T + 2)
        wall_map = np.zeros([axis.max() + 3 for axis in face_cells], bool)
        wall_map[tuple(axis[face_mask] for axis in face_cells)] = True
        dilated_map = ndimage.binary_dilation(wall_map)
        filled_map = ndimage.binary_fill_holes(dilated_map)
        footprint = ndimage.binary_erosion(filled_map, iterations=2)
        # Dilation closes the gaps in a wall, but also the gap between two objects, which is not a floor.
        enclosed_map = (ndimage.binary_fill_holes(wall_map) & ~wall_map) | (filled_map & ~dilated_map)
        gap_map = footprint & ~wall_map
        floor_map = ndimage.binary_propagation(enclosed_map & gap_map, mask=gap_map)
        floor_map = ndimage.binary_dilation(floor_map, iterations=2) & footprint
        face_mask |= floor_map[face_cells] & (heights_m.sum(axis=0) > 0)
    return mesh.select_faces(face_mask)


def unbend_scan(scan: Mesh, table: TableSurface) -> tuple[Mesh, TableSurface]:
    """Return `scan` and `table`, sheared along the table's normal so that it is planar. Volumes are preserved."""
    if table.coefficients is None:
        return scan, table
    displacements_m = _compute_monomials(transform_points(table.to_table, scan.vertices)) @ table.coefficients
    vertices = scan.vertices - np.outer(displacements_m, table.to_table[2, :3])
    points = np.column_stack([table.inliers.points[:, :2], table.compute_heights_m(table.inliers.points)])
    inliers = replace(table.inliers, points=points)
    return replace(scan, vertices=vertices), replace(table, inliers=inliers, coefficients=None)


def fit_local_plane(table: TableSurface, meal: Mesh) -> Plane:
    """Return the plane that best fits the table beneath `meal`, which is in the table frame.

    The volume between that plane and the table sums to zero over the meal's footprint.
    """
    points = meal.vertices[meal.faces[subsample_indices(len(meal.faces), FOOTPRINT_FACE_COUNT), 0]]
    distances_m = KDTree(points[:, :2]).query(table.inliers.points[:, :2], distance_upper_bound=LOCAL_BAND_M[1])[0]
    band_points = table.inliers.points[np.isfinite(distances_m) & (distances_m > LOCAL_BAND_M[0])]
    offset_m = np.median(table.compute_heights_m(band_points)) if len(band_points) >= MIN_LOCAL_SURFEL_COUNT else 0
    footprint = points - np.outer(table.compute_heights_m(points) - offset_m, UP)
    footprint = footprint[np.unique((footprint[:, :2] // FLOOR_MAP_CELL_M) @ [1, 1j], return_index=True)[1]]
    if table.coefficients is None or len(footprint) < MIN_LOCAL_SURFEL_COUNT:
        return Plane(footprint.mean(axis=0), UP, table.tolerance_m)
    return Plane(*fit_plane(footprint, UP), table.tolerance_m)


def find_crop_plane_normal(mesh: Mesh, up: FloatArray) -> FloatArray | None:
    """Return the (3,) normal of the plane at which an open scan was cropped, or None if its base is not planar.

    Args:
        mesh: A food without its table.
        up: (3,) approximate up axis. Holes in one side of the scan tilt it, but leave the crop plane as it is.
    """
    boundary = mesh.vertices[find_boundary_vertices(mesh)]
    if len(boundary) < SECTOR_COUNT:
        return None
    levelled = transform_points(make_rotation_to_z(up), boundary)
    sector_indices, _ = compute_sectors(levelled - (levelled.min(axis=0) + levelled.max(axis=0)) / 2)
    lowest_indices = find_argmin_by_group(sector_indices, levelled[:, 2], SECTOR_COUNT)
    ring = boundary[lowest_indices[lowest_indices >= 0]]
    plane = find_plane_ransac(
        ring,
        np.ones(len(ring)),
        create_rng("crop plane"),
        hypothesis_count=RANSAC_HYPOTHESIS_COUNT,
        threshold_m=CROP_TOLERANCE_M,
    )
    plane = replace(plane, normal=np.copysign(1, plane.normal @ up) * plane.normal)
    plane = refine_plane(plane, ring, min_tolerance_m=CROP_TOLERANCE_M, max_tolerance_m=CROP_TOLERANCE_M)
    is_planar = plane.find_inliers(ring).sum() > MIN_CROPPED_FRACTION * SECTOR_COUNT
    is_lowest = ((ring - plane.origin) @ plane.normal).min() > -2 * CROP_TOLERANCE_M
    return plane.normal if is_planar and is_lowest and plane.normal @ up > MIN_FLAT_COSINE else None


def estimate_table_height_m(surfels: Surfels) -> float:
    """Extrapolate the height of a table that was cropped from the scan of an upright food.

    The crop is slightly above the table. Sides that curve inwards are extrapolated until their normals point down.
    """
    heights_m, normal_z = surfels.points[:, 2], surfels.normals[:, 2]
    min_height_m, height_range_m = float(heights_m.min()), float(np.ptp(heights_m))
    if surfels.areas_m2 @ normal_z < MAX_CLOSED_NET_AREA_RATIO * surfels.area_m2:
        return min_height_m
    max_table_height_m = min_height_m - TABLE_CUT_M / 2
    is_underside = (normal_z < 0) & (heights_m < min_height_m + height_range_m / 2)
    if surfels.areas_m2[is_underside & (normal_z < -0.5)].sum() < surfels.area_m2 / 100:
        return max_table_height_m
    weights = np.sqrt(surfels.areas_m2[is_underside])
    slope_m, intercept_m = np.polyfit(normal_z[is_underside], heights_m[is_underside], 1, w=weights)
    return min(max_table_height_m, max(float(intercept_m - slope_m), min_height_m - height_range_m / 4))
