"""Narrow-band TSDF integration of posed keyframes, followed by vertex refinement and colouring.

The TSDF determines the topology. It also thickens rims and rounds corners, since it marks the space behind every
surface as solid. Each vertex is therefore then moved along its normal to the measured depth.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from foodscan.fusion.keyframe import Keyframe
from foodscan.fusion.poses import compute_camera_centres
from foodscan.fusion.region import IntegrationRegion
from foodscan.geometry.arrays import BoolArray, FloatArray, normalise_vectors, sum_by_group
from foodscan.geometry.image_ops import MAX_REMAP_WIDTH, sample_homogeneous
from foodscan.geometry.mesh import DEFAULT_COLOUR, Mesh
from foodscan.geometry.rgbd import compute_nan_masked_depth
from foodscan.geometry.transforms import transform_column_points
from foodscan.geometry.voxel_grid import compute_narrow_band, extract_observed_isosurface

TRUNCATION_VOXELS = 3
# A keyframe does not observe a vertex at a more oblique angle.
MIN_VIEW_COSINE = 0.15
# One fronto-parallel observation has weight 1.
MIN_VERTEX_WEIGHT = 0.25
# A rarely observed vertex with a larger standard error is a noise spike.
MAX_VERTEX_STD_VOXELS = 1 / 3


def integrate_keyframes(
    keyframes: Sequence[Keyframe],
    clouds: Sequence[FloatArray],
    region: IntegrationRegion,
    voxel_m: float,
    noise_m: float,
) -> Mesh | None:
    """Return the coloured surface within `region`, or None if there is none.

    Args:
        keyframes: The keyframes to integrate, with their final poses.
        clouds: (3, N) scene points of some of the keyframes. The TSDF is evaluated only near these points.
        region: The volume to integrate.
        voxel_m: Voxel size of the TSDF.
        noise_m: Standard deviation of the depth noise.
    """
    truncation_m = max(TRUNCATION_VOXELS * voxel_m, 5 * noise_m)
    origin = region.bounds[0]
    band_mask = _compute_band_mask(clouds, region, voxel_m)
    nodes = np.array(np.nonzero(band_mask), np.float32) * np.float32(voxel_m) + origin[:, None].astype(np.float32)
    tsdf = np.full(band_mask.shape, np.nan, np.float32)
    tsdf[band_mask] = _integrate_tsdf_m(keyframes, nodes, truncation_m)
    isosurface = extract_observed_isosurface(tsdf)
    if isosurface is None:
        return None
    mesh = Mesh.from_uniform_colour(isosurface.vertices * voxel_m + origin, isosurface.faces)
    return _refine_vertices(mesh, keyframes, voxel_m, noise_m)


def _generate_chunks(count: int) -> Iterator[slice]:
    return (slice(start, start + MAX_REMAP_WIDTH) for start in range(0, count, MAX_REMAP_WIDTH))


def _compute_band_mask(clouds: Sequence[FloatArray], region: IntegrationRegion, voxel_m: float) -> BoolArray:
    """Return the mask of the grid nodes in `region` that are within two voxels of a point of `clouds`."""
    lower, upper = region.bounds
    seed_mask = np.zeros(np.ceil((upper - lower) / voxel_m).astype(int) + 1, bool)
    for cloud in clouds:
        node_indices = np.rint((cloud - lower[:, None].astype(np.float32)) / np.float32(voxel_m)).astype(np.int32)
        in_grid = ((node_indices >= 0) & (node_indices < np.array(seed_mask.shape, np.int32)[:, None])).all(axis=0)
        seed_mask[tuple(np.compress(in_grid, node_indices, axis=1))] = True
    x_m, y_m = (lower[axis] + voxel_m * np.arange(seed_mask.shape[axis]) for axis in (0, 1))
    return compute_narrow_band(seed_mask) & region.is_in_footprint(x_m[:, None], y_m)[..., None]


def _integrate_tsdf_m(keyframes: Sequence[Keyframe], nodes: FloatArray, truncation_m: float) -> FloatArray:
    """Return the weighted mean projective signed distance at (3, N) `nodes`, and NaN at unobserved nodes."""
    distance_sums_m, weight_sums = np.zeros((2, nodes.shape[1]), np.float32)
    max_distance_m = np.float32(truncation_m)
    for keyframe in keyframes:
        depth_m = compute_nan_masked_depth(keyframe.frame)
        for chunk in _generate_chunks(nodes.shape[1]):
            projected = transform_column_points(keyframe.projection, nodes[:, chunk])
            distances_m = sample_homogeneous(depth_m, projected) - projected[2]
            # The farther a node is behind the surface, the less likely it is to be inside the object.
            weights = np.minimum(np.fmax(2 + distances_m * (2 / max_distance_m), 0), 1)
            distance_sums_m[chunk] += weights * np.fmin(distances_m, max_distance_m)
            weight_sums[chunk] += weights
    return distance_sums_m / np.where(weight_sums > 0, weight_sums, np.float32(np.nan))


def _refine_vertices(mesh: Mesh, keyframes: Sequence[Keyframe], voxel_m: float, noise_m: float) -> Mesh | None:
    """Move the vertices along their normals to the measured depth, colour them, and remove those of low weight."""
    final_scale_m = max(voxel_m, 4 * noise_m)
    points, normals = np.ascontiguousarray(mesh.vertices.T, np.float32), _compute_smooth_normals(mesh)
    for tukey_scale_m in (2 * final_scale_m, final_scale_m):
        sums = _VertexAccumulator(points, normals, tukey_scale_m)
        for keyframe in keyframes:
            sums.add_keyframe(keyframe, include_colour=tukey_scale_m == final_scale_m)
        points = points - normals * (sums.distances_m / np.maximum(sums.weights, 1e-9))
    colours = (sums.colours + np.multiply(DEFAULT_COLOUR, 1e-6)) / (sums.colour_weights[:, None] + 1e-6)
    # In a short recording all weights are low, so the threshold is capped relative to their median.
    min_weight = min((noise_m / (MAX_VERTEX_STD_VOXELS * voxel_m)) ** 2, float(np.median(sums.weights)) / 4)
    is_observed = sums.weights > max(MIN_VERTEX_WEIGHT, min_weight)
    refined_mesh = Mesh(points.T.astype(float, order="C"), mesh.faces, np.rint(colours).astype(np.uint8))
    refined_mesh = refined_mesh.select_faces(is_observed[mesh.faces].all(axis=1))
    return refined_mesh if len(refined_mesh.faces) else None


class _VertexAccumulator:
    """Tukey-weighted sums, over keyframes, of the point-to-plane distance and the colour of (3, N) vertices."""

    def __init__(self, points: FloatArray, normals: FloatArray, tukey_scale_m: float) -> None:
        self._points, self._normals, self._tukey_scale_m = points, normals, np.float32(tukey_scale_m)
        self._plane_offsets_m = (points * normals).sum(axis=0)
        self.weights, self.distances_m, self.colour_weights = np.zeros((3, points.shape[1]), np.float32)
        self.colours = np.zeros(points.T.shape, np.float32)

    def add_keyframe(self, keyframe: Keyframe, *, include_colour: bool) -> None:
        depth_m = compute_nan_masked_depth(keyframe.frame)
        camera_centre = compute_camera_centres(keyframe.pose).astype(np.float32)
        for chunk in _generate_chunks(len(self.weights)):
            points = self._points[:, chunk]
            projected = transform_column_points(keyframe.projection, points)
            view_cosines = (camera_centre @ self._normals[:, chunk] - self._plane_offsets_m[chunk]) / projected[2]
            view_cosines *= view_cosines > MIN_VIEW_COSINE
            depth_residuals_m = np.fmax(sample_homogeneous(depth_m, projected) - projected[2], -1)
            # Clamp the cosine: at a grazing angle, a surface far along the ray would be near along the normal.
            scaled_residuals = depth_residuals_m * np.maximum(view_cosines, 0.5) / self._tukey_scale_m
            weights = view_cosines * np.square(np.maximum(1 - np.square(scaled_residuals), 0))
            self.weights[chunk] += weights
            self.distances_m[chunk] += weights * depth_residuals_m * view_cosines
            if include_colour:
                colours = keyframe.sample_colours(points)
                weights *= (colours[:, 0] | colours[:, 1] | colours[:, 2]) > 0
                self.colours[chunk] += colours * weights[:, None]
                self.colour_weights[chunk] += weights


def _compute_smooth_normals(mesh: Mesh) -> FloatArray:
    """Return (3, V) normals averaged over each one-ring, so that thin triangles do not flip when vertices move."""
    face_normals = mesh.vertex_normals[mesh.faces.T].sum(axis=0)
    normals = normalise_vectors(sum_by_group(mesh.faces.ravel(), face_normals.repeat(3, axis=0), len(mesh.vertices)))
    return np.ascontiguousarray(normals.T, np.float32)
