"""Diffuse irradiance on a dish and its table. It is view-independent, so it is baked once for each dish.

A radiosity pass with a few rays from every point estimates the interreflection. A final gather then casts many rays
from the points that are visible and partly occluded. Both passes solve for a dark and a bright table at once, in six
channels.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_norms
from foodscan.geometry.interpolation import build_interpolation_matrix
from foodscan.geometry.raycasting import split_into_batches
from foodscan.geometry.transforms import make_rotation_to_z
from foodscan.rendering.lighting import SHADOW_MAP_PX, Light, ShadowMapArea
from foodscan.rendering.surface import ShadingSurface

BOUNCE_COUNT = 3
TABLE_ALBEDOS = (0.1, 0.55)
RADIOSITY_RAY_COUNT = 4
LAMP_INTEGRATION_SAMPLE_COUNT = 64
# Minimum and maximum number of final-gather rays from one point.
GATHER_RAY_COUNT_RANGE = (4, 256)
# A few rays with equal radiance may have missed an occluder, so the variance estimate has a lower bound.
MIN_RADIANCE_VARIANCE = 0.01
# Points use this many interleaved direction sets, so that the errors of neighbours cancel within a pixel.
DIRECTION_SET_COUNT = 16
TABLE_SMOOTHING_PX = 0.4
# A smaller irradiance difference between a vertex and its neighbours is noise; a larger one is a shadow in a crease.
VERTEX_NOISE_THRESHOLD = 0.01
# Offset of ray origins along the normal, which prevents self-intersection.
RAY_OFFSET_M = 2e-5
GOLDEN_ANGLE_RAD = np.pi * (3 - np.sqrt(5))


@dataclass(frozen=True)
class BakedIrradiance:
    """Linear RGB irradiance for each of `TABLE_ALBEDOS`. At a value of 1, a surface renders as its albedo."""

    with_dark_table: FloatArray
    with_bright_table: FloatArray

    def interpolate_for_table(self, table_colour: FloatArray) -> FloatArray:
        """Return the irradiance for a table of (3,) linear albedo `table_colour`."""
        weights = (table_colour - TABLE_ALBEDOS[0]) / (TABLE_ALBEDOS[1] - TABLE_ALBEDOS[0])
        dark_term = cv2.transform(self.with_dark_table, np.diag(1 - weights))
        bright_term = cv2.transform(self.with_bright_table, np.diag(weights))
        return np.add(dark_term, bright_term, dtype=np.float32)


class LightBaker:
    """Computes irradiance at the bake points: the dish's vertices, followed by the texels of the shadow map.

    Args:
        surface: The subdivided dish, with its ray budget.
        light: The sky and the lamp.
        area: The part of the table that the shadow map covers.
    """

    def __init__(self, surface: ShadingSurface, light: Light, area: ShadowMapArea) -> None:
        mesh, texel_count = surface.ray_caster.mesh, SHADOW_MAP_PX**2
        self._ray_caster, self._budget, self._light, self._area = surface.ray_caster, surface.budget, light, area
        self._vertex_count = len(surface.normals)
        offset_vertices = mesh.vertices + RAY_OFFSET_M * surface.normals
        self._points = np.concatenate([offset_vertices, _compute_texel_centres(area)], dtype=np.float32)
        self._normals = np.concatenate([surface.normals, np.tile([0, 0, 1], (texel_count, 1))], dtype=np.float32)
        self._set_indices = np.random.default_rng(0).integers(DIRECTION_SET_COUNT, size=len(self._points))
        self._vertices_to_faces = build_interpolation_matrix(np.array(1 / 3), mesh.faces, self._vertex_count)
        self._first_corners = np.ascontiguousarray(mesh.faces[:, 0])

        sky, lamp, on_table = np.tile([light.sky, light.lamp, light.unoccluded_table_irradiance], 2).astype(np.float32)
        table_albedo = np.repeat(TABLE_ALBEDOS, 3).astype(np.float32)
        self._environment_radiance = np.array([on_table * table_albedo, sky])
        # A surface that faces away from the lamp's centre may still receive light from part of its disc.
        directions = _generate_lamp_directions(light, LAMP_INTEGRATION_SAMPLE_COUNT)[DIRECTION_SET_COUNT // 2]
        cosine_sums = (self._normals @ directions.T).clip(0).sum(axis=1, keepdims=True)
        self._unshadowed_direct = cosine_sums * lamp / compute_norms(directions.sum(axis=0))
        self._solve_radiosity(np.concatenate([np.tile(surface.albedo, 2), np.tile(table_albedo, (texel_count, 1))]))

    def bake_dish(self) -> BakedIrradiance:
        """Return the (1, V, 3) irradiance at the dish's vertices."""
        areas_m2 = self._vertices_to_faces.T @ self._ray_caster.mesh.areas_m2
        view_probabilities = (self._normals[: self._vertex_count, 2] + 0.7).clip(0.02)  # Cameras are above the dish.
        importance = np.sqrt(areas_m2) * view_probabilities
        base, residual = self._gather_irradiance(np.arange(self._vertex_count), importance, self._budget.dish_ray_count)
        # One step of edge-preserving (Perona-Malik) diffusion.
        laplacian = self._average_one_ring(residual) - residual
        residual += laplacian / (1 + (laplacian.mean(axis=1, keepdims=True) / VERTEX_NOISE_THRESHOLD) ** 2)
        return BakedIrradiance(*np.dsplit((base + residual).clip(0)[None], 2))

    def bake_table(self) -> BakedIrradiance:
        """Return the (SHADOW_MAP_PX, SHADOW_MAP_PX, 3) irradiance on the table."""
        texel_indices = np.arange(self._vertex_count, len(self._points))
        base, residual = self._gather_irradiance(texel_indices, 1.0, self._budget.table_ray_count)
        shadow_map = (base + residual).reshape(SHADOW_MAP_PX, SHADOW_MAP_PX, -1)
        smoothed_map = cv2.GaussianBlur(shadow_map, (0, 0), TABLE_SMOOTHING_PX)
        return BakedIrradiance(*np.dsplit(np.asarray(smoothed_map).clip(0), 2))

    def _solve_radiosity(self, albedo: FloatArray) -> None:
        """Estimate the outgoing radiance of each point, and the standard deviation of its incoming radiance.

        The last two rows of `_radiance` are the table outside the shadow map, and the sky.
        """
        point_indices = np.arange(len(self._points))
        hit_indices, _ = self._trace_hemisphere(point_indices, RADIOSITY_RAY_COUNT)
        form_factors = build_interpolation_matrix(np.array(1 / RADIOSITY_RAY_COUNT), hit_indices, len(self._points) + 2)
        self._coarse_visibility = self._smooth_values(self._compute_lamp_visibility(point_indices, RADIOSITY_RAY_COUNT))
        self._radiance = np.concatenate([np.zeros_like(albedo), self._environment_radiance])
        direct = self._coarse_visibility * self._unshadowed_direct
        for _ in range(BOUNCE_COUNT):
            self._radiance[:-2] = albedo * (direct + form_factors @ self._radiance)
        brightness = self._radiance.mean(axis=1, keepdims=True)
        variance = self._smooth_values(form_factors @ brightness**2 - (form_factors @ brightness) ** 2)
        self._incoming_std = np.sqrt(variance.clip(MIN_RADIANCE_VARIANCE))[:, 0]

    def _gather_irradiance(
        self, point_indices: IntArray, importance: FloatArray | float, total_ray_count: int
    ) -> tuple[FloatArray, FloatArray]:
        """Return the (N, 6) irradiance from the lamp and the unoccluded environment, and its noisier residual.

        The residual is the effect of nearby geometry. Rays are allocated in proportion to `importance` times the
        standard deviation of the incoming radiance.
        """
        visibility = self._coarse_visibility[point_indices]
        in_penumbra = (visibility[:, 0] > 1e-3) & (visibility[:, 0] < 1 - 1e-3)
        penumbra_indices = point_indices[in_penumbra]
        visibility[in_penumbra] = self._compute_lamp_visibility(penumbra_indices, self._budget.shadow_ray_count)
        # A control variate: the expected fraction of upward rays is exact, so unoccluded surfaces have no noise.
        ambient = self._compute_ambient_irradiance((1 + self._normals[point_indices, 2]) / 2)
        base = visibility * self._unshadowed_direct[point_indices] + ambient
        residual = np.empty_like(base)
        for batch, ray_count in _allocate_rays(total_ray_count, importance * self._incoming_std[point_indices]):
            hit_indices, upward_fractions = self._trace_hemisphere(point_indices[batch], ray_count)
            form_factors = build_interpolation_matrix(np.array(1 / ray_count), hit_indices, len(self._radiance))
            residual[batch] = form_factors @ self._radiance - self._compute_ambient_irradiance(upward_fractions)
        return base, residual

    def _compute_ambient_irradiance(self, sky_fractions: FloatArray) -> FloatArray:
        table_radiance, sky_radiance = self._environment_radiance
        return table_radiance + sky_fractions[:, None] * (sky_radiance - table_radiance)

    def _trace_hemisphere(self, point_indices: IntArray, ray_count: int) -> tuple[IntArray, FloatArray]:
        """Return the (N, ray_count) rows of `_radiance` that the rays hit, and the (N,) fractions of upward rays."""
        # A unit normal plus a uniform point on the unit sphere is a cosine-weighted direction.
        sphere_points = _generate_sphere_points(ray_count).take(self._set_indices[point_indices], axis=0)
        directions = sphere_points + self._normals[point_indices, None]
        origins = self._points[point_indices]
        face_indices = self._ray_caster.cast_rays(origins[:, None], directions).face_indices
        outer_table_index, sky_index = len(self._points), len(self._points) + 1
        hit_indices = np.where(face_indices >= 0, self._first_corners.take(face_indices), sky_index)

        # Intersect the downward rays that miss the dish with the table plane.
        is_upward = directions[..., 2] >= 0
        table_ray_indices = np.flatnonzero((face_indices < 0) & ~is_upward)
        origins = (origins - self._area.centre.astype(np.float32)).take(table_ray_indices // ray_count, axis=0).T
        table_directions = directions.reshape(-1, 3).take(table_ray_indices, axis=0).T
        intersections_m = origins[:2] - table_directions[:2] * (origins[2] / table_directions[2])
        columns, rows = np.floor((intersections_m / self._area.side_m + 0.5) * SHADOW_MAP_PX)
        in_map = (np.minimum(columns, rows) >= 0) & (np.maximum(columns, rows) < SHADOW_MAP_PX)
        texel_indices = self._vertex_count + rows * SHADOW_MAP_PX + columns
        hit_indices.put(table_ray_indices, np.where(in_map, texel_indices, outer_table_index).astype(np.int32))
        return hit_indices, is_upward.mean(axis=1, dtype=np.float32)

    def _compute_lamp_visibility(self, point_indices: IntArray, ray_count: int) -> FloatArray:
        """Return the (N, 1) unoccluded fraction of each point's direct irradiance, from `ray_count` shadow rays."""
        direction_sets = _generate_lamp_directions(self._light, ray_count)
        visibility = np.zeros((len(point_indices), 1), np.float32)
        for batch in split_into_batches(np.flatnonzero(self._unshadowed_direct[point_indices, 0] > 0), ray_count):
            batch_indices = point_indices[batch]
            directions = direction_sets.take(self._set_indices[batch_indices], axis=0)
            # Each part of the disc contributes in proportion to its cosine of incidence.
            cosines = np.einsum("prk,pk->pr", directions, self._normals[batch_indices]).clip(1e-6)
            is_occluded = self._ray_caster.test_occlusion(self._points[batch_indices, None], directions)
            visibility[batch, 0] = np.average(~is_occluded, axis=1, weights=cosines)
        return visibility

    def _smooth_values(self, values: FloatArray) -> FloatArray:
        """Average (N, 1) `values` at all bake points over their neighbourhoods."""
        vertex_values, texel_values = np.split(values, [self._vertex_count])
        smoothed_texels = cv2.blur(texel_values.reshape(SHADOW_MAP_PX, -1), (5, 5)).reshape(-1, 1)
        return np.concatenate([self._average_one_ring(vertex_values), smoothed_texels])

    def _average_one_ring(self, values: FloatArray) -> FloatArray:
        """Average (V, C) vertex `values` over the faces incident to each vertex."""
        to_faces = self._vertices_to_faces
        return to_faces.T @ (to_faces @ values) / to_faces.sum(axis=0).clip(1e-6)[:, None]


def _allocate_rays(total_ray_count: int, weights: FloatArray) -> Iterator[tuple[IntArray, int]]:
    """Yield batches of indices into `weights`, with the power-of-two ray count of each point in the batch."""
    exponents = np.log2((total_ray_count * weights / weights.sum()).clip(*GATHER_RAY_COUNT_RANGE)).round().astype(int)
    for exponent in np.unique(exponents):
        ray_count = 2 ** int(exponent)
        for batch in split_into_batches(np.flatnonzero(exponents == exponent), ray_count):
            yield batch, ray_count


def _compute_texel_centres(area: ShadowMapArea) -> FloatArray:
    offsets_m = ((np.arange(SHADOW_MAP_PX) + 0.5) / SHADOW_MAP_PX - 0.5) * area.side_m
    return area.centre + np.stack(np.meshgrid(offsets_m, offsets_m, [0]), axis=-1).reshape(-1, 3)


def _generate_fibonacci_spirals(sample_count: int) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return (DIRECTION_SET_COUNT, sample_count) stratified fractions in (0, 1), and azimuth cosines and sines."""
    set_indices, sample_indices = np.arange(DIRECTION_SET_COUNT)[:, None], np.arange(sample_count)
    azimuths_rad = GOLDEN_ANGLE_RAD * (sample_indices + sample_count * set_indices)
    fractions = (sample_indices + (set_indices + 0.5) / DIRECTION_SET_COUNT) / sample_count
    return fractions, np.cos(azimuths_rad), np.sin(azimuths_rad)


def _generate_lamp_directions(light: Light, sample_count: int) -> FloatArray:
    """Return (DIRECTION_SET_COUNT, sample_count, 3) directions distributed uniformly in the lamp's cone."""
    fractions, cosines, sines = _generate_fibonacci_spirals(sample_count)
    heights = 1 - fractions * (1 - np.cos(light.lamp_radius_rad))
    radii = np.sqrt(1 - heights**2)
    local_directions = np.stack([radii * cosines, radii * sines, heights], axis=-1)
    return (local_directions @ make_rotation_to_z(light.direction)[:3, :3]).astype(np.float32)


def _generate_sphere_points(sample_count: int) -> FloatArray:
    """Return (DIRECTION_SET_COUNT, sample_count, 3) points distributed uniformly on the unit sphere."""
    fractions, cosines, sines = _generate_fibonacci_spirals(sample_count)
    radii = 2 * np.sqrt(fractions * (1 - fractions))
    return np.stack([radii * cosines, radii * sines, 2 * fractions - 1], axis=-1).astype(np.float32)
