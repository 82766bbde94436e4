"""Estimation of a scan's up axis and origin, and removal of the table and of unrelated components."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, compute_norms, normalise_vectors, sum_by_group
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import label_objects
from foodscan.geometry.transforms import make_rotation_to_z, make_translation, transform_points
from foodscan.segmentation.plate_outline import find_rim
from foodscan.segmentation.table import (
    MAX_CLOSED_NET_AREA_RATIO,
    TableSurface,
    estimate_table_height_m,
    find_crop_plane_normal,
    find_table,
    fit_local_plane,
    remove_table,
    unbend_scan,
)

SPARSE_SURFEL_COUNT = 5000
MIN_OBJECT_AREA_M2 = 2e-4
# A plane whose normal agrees less with a specified up axis is not the table.
MIN_TABLE_UP_COSINE = 0.8
MIN_OBSERVED_RIM_FRACTION = 0.6
# The height of a dish along its format's up axis, relative to its height above its widest side.
MAX_HINTED_HEIGHT_RATIO = 1.3
# A noisy boundary tilts the hull's base by less than the minimum. The net vector area errs by less than the maximum.
MIN_BASE_TILT_RAD, MAX_BASE_TILT_RAD = np.radians([6, 25])


@dataclass(frozen=True)
class OrientedScan:
    """A scan with +Z up, the table at z = 0 and its centre on the Z axis."""

    mesh: Mesh
    """One plate with its food, or all the food of a scan without a plate."""
    surroundings: Mesh
    """Every other surface, except the table's."""
    scan_to_oriented: FloatArray
    """(4, 4) transform that was applied to the scan."""
    table_colour: FloatArray | None
    """(3,) median sRGB, or None if the scan contains no table."""
    is_up_assumed: bool
    """True for a watertight mesh, which has no open underside to indicate the up axis."""

    @property
    def is_table_observed(self) -> bool:
        """If False, the table's height is extrapolated."""
        return self.table_colour is not None

    def apply_transform(self, transform: FloatArray) -> OrientedScan:
        """Return the scan after the (4, 4) `transform`."""
        return replace(
            self,
            mesh=self.mesh.apply_transform(transform),
            surroundings=self.surroundings.apply_transform(transform),
            scan_to_oriented=transform @ self.scan_to_oriented,
        )


def orient_scan(
    scan: Mesh, *, has_plate: bool, up: FloatArray | None = None, up_hint: FloatArray | None = None
) -> OrientedScan:
    """Move a scan to the canonical pose, and separate the meal from everything else.

    Args:
        scan: The mesh in any pose, with or without the table.
        has_plate: Whether the scan shows a plate or dish, as opposed to food alone.
        up: (3,) up axis in the scan's frame, or None to estimate it.
        up_hint: (3,) up axis of the file format. A table or an open underside outranks it.
    """
    table = find_table(_sample_sparse_surfels(scan))
    if table is not None and up is not None and table.to_table[2, :3] @ up < MIN_TABLE_UP_COSINE:
        table = None
    if table is not None:
        if has_plate:
            # The drift that bends the table bends the plate too, which must match another scan of it.
            scan, table = unbend_scan(scan, table)
        return orient_on_table(scan, table, has_plate=has_plate)

    is_up_assumed = False
    object_labels = label_objects(scan)[scan.faces[:, 0]]
    if up is None:
        areas_m2 = np.bincount(object_labels, scan.areas_m2)
        large_objects = scan.select_faces(areas_m2[object_labels] > areas_m2.max() / 5)
        up, is_up_assumed = _estimate_up_axis(large_objects, has_plate, up_hint)
    scan_to_level = make_rotation_to_z(up)
    mesh, surroundings = _separate_meal(scan.apply_transform(scan_to_level), object_labels, has_plate)

    level_to_oriented = make_translation([*-mesh.bounds.mean(axis=0)[:2], 0])
    if has_plate:
        rim = find_rim(mesh.vertices)
        if rim.observed_fraction > MIN_OBSERVED_RIM_FRACTION and not _is_spurious_rim(mesh, rim.to_rim):
            level_to_oriented = rim.to_rim
    centred_mesh = mesh.apply_transform(level_to_oriented)
    table_height_m = (
        centred_mesh.bounds[0, 2] if has_plate else estimate_table_height_m(Surfels.from_mesh(centred_mesh))
    )
    levelled = OrientedScan(mesh, surroundings, scan_to_level, None, is_up_assumed)
    return levelled.apply_transform(make_translation([0, 0, -table_height_m]) @ level_to_oriented)


def orient_on_table(scan: Mesh, table: TableSurface, *, has_plate: bool) -> OrientedScan:
    """Remove `table` from `scan`, and centre the meal on the part of it that lies beneath the meal."""
    mesh = remove_table(scan.apply_transform(table.to_table), table, keep_floors=has_plate)
    mesh, surroundings = _separate_meal(mesh, label_objects(mesh)[mesh.faces[:, 0]], has_plate)
    to_plane = fit_local_plane(table, mesh).to_plane
    centre_m = transform_points(to_plane, mesh.bounds.mean(axis=0))
    levelled = OrientedScan(mesh, surroundings, table.to_table, np.median(table.inliers.colours, axis=0), False)
    return levelled.apply_transform(make_translation([*-centre_m[:2], 0]) @ to_plane)


def _separate_meal(mesh: Mesh, object_labels: IntArray, has_plate: bool) -> tuple[Mesh, Mesh]:
    """Return the meal and the other objects in an upright `mesh`, whose faces have the (F,) `object_labels`."""
    select_objects = _select_objects_on_plate if has_plate else _select_objects_on_table
    is_meal = select_objects(mesh, object_labels)[object_labels]
    return mesh.select_faces(is_meal), mesh.select_faces(~is_meal)


def _is_spurious_rim(mesh: Mesh, to_rim: FloatArray) -> bool:
    """Return whether the detected rim is steeply tilted and lies below a tall object, so that it is not a plate's."""
    is_tilted = to_rim[2, 2] < 0.98
    return bool(is_tilted and transform_points(to_rim, mesh.vertices)[:, 2].max() > np.ptp(mesh.bounds[:, 0]) / 2)


def _sample_sparse_surfels(mesh: Mesh) -> Surfels:
    """Return about `SPARSE_SURFEL_COUNT` evenly spaced surfels, without computing one for every vertex."""
    return Surfels.from_samples(mesh, 4 * SPARSE_SURFEL_COUNT).downsample_to_count(SPARSE_SURFEL_COUNT)


def _estimate_up_axis(mesh: Mesh, has_plate: bool, up_hint: FloatArray | None) -> tuple[FloatArray, bool]:
    """Return the (3,) up axis, and whether it is only assumed.

    A scan is open on its underside, so its net vector area points up. A watertight mesh is assumed to follow
    `up_hint`, or else to rest on the largest planar region of its convex hull.
    """
    net_area_m2 = mesh.area_vectors.sum(axis=0)
    is_open = np.linalg.norm(net_area_m2) > MAX_CLOSED_NET_AREA_RATIO * mesh.areas_m2.sum()
    if is_open and has_plate:
        return normalise_vectors(net_area_m2), False
    hull = _compute_convex_hull(_sample_sparse_surfels(mesh).points)
    if is_open:
        up = _snap_to_hull_base(hull, normalise_vectors(net_area_m2))
        crop_normal = find_crop_plane_normal(mesh, up)
        return up if crop_normal is None else crop_normal, False

    facets = Mesh.from_uniform_colour(hull.points, hull.simplices)
    normals = hull.equations[:, :3]
    coplanar_areas_m2 = (normals @ normals.T > np.cos(np.radians(4))) * facets.areas_m2
    region_areas_m2 = coplanar_areas_m2[coplanar_areas_m2.sum(axis=1).argmax()]
    region_normal = normalise_vectors(region_areas_m2 @ normals)
    if up_hint is not None:
        # Many exporters leave +Z up in a format that defines +Y. Such a dish would stand on its edge.
        height_m, thickness_m = np.ptp(hull.points @ np.array([up_hint, region_normal]).T, axis=0)
        if not has_plate or height_m < MAX_HINTED_HEIGHT_RATIO * thickness_m:
            return up_hint, True
    if has_plate:
        # For a plate, that region is either the base or the plane across the opening. Only the latter covers a cavity.
        is_in_region = region_areas_m2 > 0
        origins = facets.centroids[is_in_region] + region_normal * 1e-3
        depths_m = RayCaster(mesh).cast_rays(origins, -region_normal).distances
        mean_depth_m = np.average(np.minimum(depths_m, 0.1), weights=region_areas_m2[is_in_region])
        if mean_depth_m > np.ptp(hull.points @ region_normal) / 3:
            return region_normal, True
    return -region_normal, True


def _snap_to_hull_base(hull: ConvexHull, up: FloatArray) -> FloatArray:
    """Return the inward normal of the hull's base if there is a distinct one, else `up`.

    Holes in one side of a scan tilt its net vector area, from which `up` is derived.
    """
    facets = Mesh.from_uniform_colour(hull.points, hull.simplices)
    inward_normals = -hull.equations[:, :3]
    cosines = inward_normals @ up
    is_downward = cosines > np.cos(MAX_BASE_TILT_RAD)
    is_candidate = is_downward & (cosines < np.cos(MIN_BASE_TILT_RAD))
    downward_areas_m2 = facets.areas_m2 * is_downward
    coplanar_areas_m2 = (inward_normals[is_candidate] @ inward_normals.T > np.cos(np.radians(2))) * downward_areas_m2
    base_areas_m2 = coplanar_areas_m2.sum(axis=1)
    if not is_candidate.any() or base_areas_m2.max() < downward_areas_m2.sum() / 3:
        return up
    return normalise_vectors(coplanar_areas_m2[base_areas_m2.argmax()] @ inward_normals)


def _compute_convex_hull(points: FloatArray) -> ConvexHull:
    try:
        return ConvexHull(points)
    except QhullError as error:
        raise GeometryError("The scan is flat or nearly empty, so it contains no meal. Scan the meal again.") from error


def _compute_object_extents(mesh: Mesh, object_labels: IntArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the objects' (K,) areas, and the (K, 3) minimum and maximum corners of their bounding boxes."""
    minima, negated_maxima = np.full((2, 3, object_labels.max() + 1), np.inf)
    for axis in range(3):
        np.minimum.at(minima[axis], object_labels, mesh.centroids[:, axis])
        np.minimum.at(negated_maxima[axis], object_labels, -mesh.centroids[:, axis])
    return np.bincount(object_labels, mesh.areas_m2).astype(float), minima.T, -negated_maxima.T


def _select_objects_on_plate(mesh: Mesh, object_labels: IntArray) -> BoolArray:
    """Return the mask of the widest object and of the objects inside its outline, except small floating artefacts."""
    areas_m2, minima, maxima = _compute_object_extents(mesh, object_labels)
    sizes_m = maxima - minima
    plate_label = np.argmax(np.where(areas_m2 > areas_m2.max() / 5, sizes_m[:, 0] * sizes_m[:, 1], 0))
    half_planes = _compute_convex_hull(mesh.centroids[object_labels == plate_label, :2]).equations
    face_counts = np.maximum(np.bincount(object_labels), 1)
    centres = sum_by_group(object_labels, mesh.centroids, len(areas_m2)) / face_counts[:, None]
    is_inside_outline = (centres[:, :2] @ half_planes[:, :2].T + half_planes[:, 2]).max(axis=1) < 0
    is_closed = compute_norms(sum_by_group(object_labels, mesh.area_vectors, len(areas_m2))) < 0.1 * areas_m2
    is_artefact = (areas_m2 < MIN_OBJECT_AREA_M2) & (is_closed | (minima[:, 2] > maxima[plate_label, 2]))
    return is_inside_outline & ~is_artefact & (maxima[:, 2] > minima[plate_label, 2] - 0.02)


def _select_objects_on_table(mesh: Mesh, object_labels: IntArray) -> BoolArray:
    """Return the mask of the largest object and of the other solid objects on the same table."""
    areas_m2, minima, maxima = _compute_object_extents(mesh, object_labels)
    largest_label = areas_m2.argmax()
    net_areas_m2 = compute_norms(sum_by_group(object_labels, mesh.area_vectors, len(areas_m2)))
    # A fragment of table or wall is planar: its net vector area is nearly its total area.
    is_non_planar = net_areas_m2 / np.maximum(areas_m2, 1e-12) < 0.9
    is_solid = (areas_m2 > MIN_OBJECT_AREA_M2) & (is_non_planar | (areas_m2 > areas_m2[largest_label] / 5))
    # An overhang can occlude the connection between an object and its support, as with a muffin and its case.
    is_overlapping = ((minima < maxima[largest_label]) & (maxima > minima[largest_label]))[:, :2].all(axis=1)
    base_height_m = minima[is_solid & is_overlapping, 2].min(initial=minima[largest_label, 2])
    object_mask = is_solid & (minima[:, 2] < maxima[largest_label, 2]) & (maxima[:, 2] > base_height_m)
    object_mask[largest_label] = True
    return object_mask
