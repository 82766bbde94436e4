"""A virtual hand-held scanner: TSDF fusion of noisy depth views, with holes, outliers, drift and a random pose.

The integration is independent of `foodscan.fusion`, so that simulated scans do not reproduce that package's errors.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator
from scipy.spatial import KDTree

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products, compute_norms, normalise_vectors
from foodscan.geometry.camera import make_look_at_transform
from foodscan.geometry.mesh import Mesh, concatenate_meshes, sample_surface
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.geometry.voxel_grid import compute_narrow_band, extract_observed_isosurface
from foodscan.simulate.revolution import revolve_profile, sample_arc
from foodscan.simulate.sensor_faults import NO_SENSOR_FAULTS, SensorFaults
from foodscan.simulate.surroundings import generate_clutter, generate_table
from foodscan.simulate.textures import generate_value_noise
from foodscan.units import MM_PER_M


@dataclass(frozen=True)
class ScannerProfile:
    """The resolution, trajectory and error model of a virtual scanner."""

    voxel_m: float
    depth_std_m: float
    pose_error_m: float
    """Typical displacement of the meal in one view, caused by tracking error."""
    elevations_deg: tuple[float, ...]
    """The scanner makes one orbit at every elevation."""
    hole_count: int = 0
    outlier_count: int = 1
    drift_m: float = 0.0
    """Typical amplitude of the low-frequency distortion that accumulated drift causes."""


_ROUGH_PROFILE = ScannerProfile(0.0025, 0.0012, 0.0005, (35, 50, 72), hole_count=5, outlier_count=4)
SCANNER_PROFILES = {
    "clean": ScannerProfile(0.0015, 0.0006, 0.00025, (15, 38, 65)),
    "rough": _ROUGH_PROFILE,
    "coarse": replace(_ROUGH_PROFILE, voxel_m=0.0035, drift_m=0.0002),
}
VIEWS_PER_ORBIT = 9
CAMERA_DISTANCE_M = 0.55
TRUNCATION_VOXELS = 2.5
# The sensor returns no depth where the cosine of the angle of incidence is lower.
MIN_VIEW_COSINE = 0.2
# A voxel with less total weight is unobserved. One reading at normal incidence has a weight of up to 1.
MIN_VOXEL_WEIGHT = 0.25
# A scanning app's bounding box starts this far above the table, unless it includes a margin of table.
CROP_HEIGHT_M = 0.002
TABLE_MARGIN_M = 0.05
# The Structure apps save −Y as up, to within the error of the tablet's accelerometer.
Z_UP_TO_SCANNER = make_rotation([np.pi / 2, 0, 0])
TILT_STD_RAD = np.radians(1.0)


def scan_mesh(
    subject: Mesh,
    profile: ScannerProfile,
    rng: Generator,
    *,
    include_table: bool = False,
    include_clutter: bool = False,
    faults: SensorFaults = NO_SENSOR_FAULTS,
) -> Mesh:
    """Return the open mesh that a scanner would save, in a random pose with −Y up.

    Args:
        subject: A watertight mesh that rests on z = 0.
        profile: The scanner's resolution and errors.
        include_table: Whether the scan includes a margin of table.
        include_clutter: Whether other objects lie next to `subject`.
        faults: Errors in addition to those of `profile`.
    """
    # Clutter is generated even if unused, so that it consumes the same random numbers in both cases.
    clutter = generate_clutter(rng, subject.vertices)
    objects = concatenate_meshes([subject, *clutter] if include_clutter else [subject])
    mesh = faults.apply_drift(fuse_depth_views(objects, profile, rng, include_table, faults))
    hole_centres, _ = sample_surface(mesh, profile.hole_count, rng)
    for hole_centre in hole_centres:
        mesh = mesh.select_faces(compute_norms(mesh.centroids - hole_centre) > rng.uniform(0.003, 0.007))
    drift_noise = np.column_stack([generate_value_noise(rng, mesh.vertices * MM_PER_M, 120) for _ in range(3)])
    mesh = replace(mesh, vertices=mesh.vertices + 2.5 * profile.drift_m * drift_noise)
    mesh = concatenate_meshes([mesh, *_generate_outliers(subject, profile.outlier_count, rng)])
    rotation = make_rotation([*rng.normal(0, TILT_STD_RAD, 2), 0]) @ make_rotation([0, 0, rng.uniform(0, 2 * np.pi)])
    return mesh.apply_transform(make_translation(rng.uniform(-0.3, 0.3, 3)) @ Z_UP_TO_SCANNER @ rotation)


def fuse_depth_views(
    objects: Mesh, profile: ScannerProfile, rng: Generator, include_table: bool, faults: SensorFaults = NO_SENSOR_FAULTS
) -> Mesh:
    """Return the zero isosurface of the TSDF fused from noisy views of `objects` on a table, in their own frame."""
    box_min, box_max = objects.bounds + np.outer([-1, 1], [include_table, include_table, 0]) * TABLE_MARGIN_M
    table = generate_table(rng, 1.2 * np.hypot(*np.maximum(-box_min, box_max)[:2]) + 0.02, 0.008)
    scene = concatenate_meshes([objects, table])
    origin = box_min - (3 + rng.random(3)) * profile.voxel_m
    shape = np.ceil((box_max - origin) / profile.voxel_m).astype(int) + 4
    narrow_band = _find_narrow_band(objects, origin, tuple(shape), profile.voxel_m, rng)
    narrow_band[:, :, 2:6] |= include_table  # The layers around z = 0.
    nodes = (np.argwhere(narrow_band) * profile.voxel_m + origin).astype(np.float32)

    ray_caster, face_normals = RayCaster(scene), normalise_vectors(scene.area_vectors)
    # A zero normal gives a face's readings no weight.
    face_normals *= faults.has_depth(scene.centroids)[:, None]
    min_range_m = CAMERA_DISTANCE_M - faults.range_margin_m
    weighted_sums, total_weights = np.zeros((2, len(nodes)), np.float32)
    for world_to_camera in _sample_poses(profile, objects.bounds.mean(axis=0), rng):
        distances_m, weights = _observe_nodes(
            ray_caster, face_normals, nodes, world_to_camera, profile, min_range_m, rng
        )
        weighted_sums += weights * distances_m
        total_weights += weights
    tsdf = np.full(shape, np.nan, np.float32)
    tsdf[narrow_band] = weighted_sums / np.where(total_weights > MIN_VOXEL_WEIGHT, total_weights, np.nan)

    isosurface = extract_observed_isosurface(tsdf, complete_cells_only=True)
    assert isosurface is not None  # Every orbit faces the subject.
    vertices, faces = isosurface.vertices * profile.voxel_m + origin, isosurface.faces
    nearest_indices = KDTree(scene.vertices, balanced_tree=False).query(vertices, eps=0.5)[1]
    is_table = vertices[:, 2] < CROP_HEIGHT_M
    nearest_indices[is_table] = len(objects.vertices) + KDTree(table.vertices).query(vertices[is_table])[1]
    mesh = Mesh(vertices, faces, scene.colours[nearest_indices])
    return mesh.select_faces(include_table | ~is_table[faces].any(axis=1))


def _sample_poses(profile: ScannerProfile, target: FloatArray, rng: Generator) -> Iterator[FloatArray]:
    """Yield the (4, 4) world-to-camera transforms of all orbits around `target`."""
    for elevation_rad in np.radians(profile.elevations_deg):
        for azimuth_rad in 2 * np.pi * (np.arange(VIEWS_PER_ORBIT) + rng.random()) / VIEWS_PER_ORBIT:
            rotation = make_rotation([0, 0, azimuth_rad]) @ make_rotation([0, rng.normal(-elevation_rad, 0.04), 0])
            yield make_look_at_transform(target + CAMERA_DISTANCE_M * rotation[:3, 0], target)


def _observe_nodes(
    ray_caster: RayCaster,
    face_normals: FloatArray,
    nodes: FloatArray,
    world_to_camera: FloatArray,
    profile: ScannerProfile,
    min_range_m: float,
    rng: Generator,
) -> tuple[FloatArray, FloatArray]:
    """Render one noisy depth view. Return the (N,) signed distances of the (N, 3) `nodes`, and their (N,) weights."""
    # Depth is rendered from the true pose, and integrated with an estimated one.
    translation_error = make_translation(rng.normal(0, profile.pose_error_m / 2, 3))
    pose_error = translation_error @ make_rotation(rng.normal(0, 4 * profile.pose_error_m, 3))
    estimated_pose = (world_to_camera @ pose_error).astype(np.float32)
    x, y, z = estimated_pose[:3, :3] @ nodes.T + estimated_pose[:3, 3:]
    focal_px = np.float32(CAMERA_DISTANCE_M / profile.voxel_m)
    columns, rows = (np.rint(focal_px * coordinate / z).astype(np.int32) for coordinate in (x, y))
    left, top, width = columns.min(), rows.min(), np.ptp(columns) + 1
    node_pixels = ((rows - top) * width + (columns - left)).astype(np.intp)

    # Cast rays only through the pixels onto which a node projects.
    ray_pixels = np.flatnonzero(np.bincount(node_pixels))
    ray_columns, ray_rows = ray_pixels % width + left, ray_pixels // width + top
    directions = np.column_stack([ray_columns, ray_rows, np.full(len(ray_pixels), focal_px)]) / focal_px
    directions = directions @ world_to_camera[:3, :3]
    hits = ray_caster.cast_rays(transform_points(np.linalg.inv(world_to_camera), np.zeros(3)), directions)
    hit_cosines = -compute_dot_products(face_normals.take(hits.face_indices, axis=0), normalise_vectors(directions))
    depth_image_m, cosine_image = np.zeros((2, ray_pixels[-1] + 1), np.float32)
    depth_noise_m = rng.normal(0, profile.depth_std_m, len(ray_pixels))
    depth_image_m[ray_pixels] = np.where(hits.face_indices < 0, 0, hits.distances) + depth_noise_m
    cosine_image[ray_pixels] = hit_cosines * ((hit_cosines > MIN_VIEW_COSINE) & (hits.distances > min_range_m))

    # The weight falls to zero on both sides of the surface. Carving free space next to every silhouette would shrink
    # convex shapes.
    projective_distances_m, view_cosines = depth_image_m.take(node_pixels) - z, cosine_image.take(node_pixels)
    falloff = np.maximum(1 - (projective_distances_m / (TRUNCATION_VOXELS * profile.voxel_m)) ** 2, 0)
    return projective_distances_m * view_cosines, view_cosines * falloff


def _find_narrow_band(
    mesh: Mesh, origin: FloatArray, shape: tuple[int, ...], voxel_m: float, rng: Generator
) -> BoolArray:
    """Return the mask of the grid nodes within two voxels of `mesh`. No others affect the fused surface."""
    points, _ = sample_surface(mesh, int(2 * mesh.areas_m2.sum() / voxel_m**2), rng)
    seed_mask = np.zeros(shape, bool)
    seed_mask[tuple(((points - origin) / voxel_m).astype(int).T)] = True
    return compute_narrow_band(seed_mask, before=1, after=2)


def _generate_outliers(subject: Mesh, outlier_count: int, rng: Generator) -> list[Mesh]:
    """Return small spheres above `subject`, like the fragments that a passing hand or invalid depth leaves."""
    box_min, box_max = subject.bounds + np.array([[-0.03, -0.03, subject.bounds[1, 2] + 0.015], [0.03, 0.03, 0.06]])
    outliers = []
    for radius_mm in rng.uniform(2, 4, outlier_count):
        sphere = revolve_profile({"sphere": sample_arc((0, 0), (radius_mm, radius_mm), -90, 90)}, 1.5).to_mesh()
        outlier = Mesh.from_uniform_colour(sphere.vertices, sphere.faces)
        outliers.append(outlier.apply_transform(make_translation(rng.uniform(box_min, box_max))))
    return outliers
