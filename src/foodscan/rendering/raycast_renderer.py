"""The ray-casting renderer: adaptive supersampling of the albedo under baked per-vertex irradiance."""

import cv2
import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray
from foodscan.geometry.camera import Camera
from foodscan.geometry.interpolation import build_interpolation_matrix
from foodscan.geometry.raycasting import RayCaster, split_into_batches
from foodscan.rendering.compositing import apply_pixel_filter
from foodscan.rendering.light_baking import LightBaker
from foodscan.rendering.lighting import LinearImage
from foodscan.rendering.part_sampler import PartSampler
from foodscan.rendering.surface import ShadingSurface

# Thresholds on the image Laplacian. Above the first, a pixel gets one ray for each of its four subpixels.
DETAIL_THRESHOLD = 0.1
# Above this, a subpixel gets several rays.
EDGE_THRESHOLD = 0.13
# Aliasing is most visible on high-contrast edges such as the silhouette, so they get the most rays.
SILHOUETTE_THRESHOLD = 0.8


class RaycastRenderer:
    """Renders one dish under baked irradiance.

    Args:
        surface: The subdivided dish.
        baker: The light baker of `surface`.
        texture: The same surface with its texture, which replaces the vertex albedo of `surface`.
    """

    def __init__(self, surface: ShadingSurface, baker: LightBaker, texture: PartSampler | None = None) -> None:
        self._surface, self._irradiance, self._texture = surface, baker.bake_dish(), texture

    def render_dish(self, camera: Camera, table_colour: FloatArray) -> FloatArray:
        """Return the (2 height, 2 width, 4) premultiplied RGBA image of the dish on a table of `table_colour`."""
        irradiance = self._irradiance.interpolate_for_table(table_colour)[0]
        colours = irradiance if self._texture else self._surface.albedo * irradiance
        return _render_vertex_colours(self._surface, colours, camera, self._texture)

    def render_irradiance(self, camera: Camera, table_colour: FloatArray) -> FloatArray:
        """Return the (height, width, 4) premultiplied RGBA image of the irradiance on the dish."""
        irradiance = self._irradiance.interpolate_for_table(table_colour)[0]
        return apply_pixel_filter(_render_vertex_colours(self._surface, irradiance, camera))


def _render_vertex_colours(
    surface: ShadingSurface, colours: FloatArray, camera: Camera, texture: PartSampler | None = None
) -> LinearImage:
    """Return the premultiplied RGBA image of (V, 3) linear `colours` × `texture`, at twice `camera`'s resolution."""
    ray_caster = surface.ray_caster
    rgba = cv2.cvtColor(colours[None].astype(np.float32), cv2.COLOR_RGB2RGBA)[0]
    coarse_image = _shade_samples(ray_caster, rgba, texture, camera, *camera.compute_pixel_grid())
    fine_camera = camera.double_resolution()
    fine_size = fine_camera.width, fine_camera.height
    image = cv2.resize(coarse_image, fine_size)

    def resample_subpixels(mask: np.ndarray, sample_count: int, lattice_generator: int) -> None:
        lattice = np.arange(sample_count) * [[1], [lattice_generator]] % sample_count
        offsets = ((lattice + 0.5) / sample_count - 0.5).astype(np.float32)
        for flat_indices in split_into_batches(np.flatnonzero(mask), sample_count):
            centres = np.array(np.divmod(flat_indices, fine_camera.width)[::-1], np.float32)
            columns, rows = centres[:, None] + offsets[..., None]
            samples = _shade_samples(ray_caster, rgba, texture, fine_camera, columns, rows)
            _set_pixels(image, flat_indices, samples.mean(axis=0))

    (detail_mask,) = _threshold_laplacian(coarse_image, DETAIL_THRESHOLD)
    detail_mask = cv2.dilate(detail_mask, np.ones((3, 3), np.uint8))
    resample_subpixels(cv2.resize(detail_mask, fine_size, interpolation=cv2.INTER_NEAREST), 1, 1)
    edge_mask, silhouette_mask = _threshold_laplacian(image, EDGE_THRESHOLD, SILHOUETTE_THRESHOLD)
    resample_subpixels(edge_mask & ~silhouette_mask, *surface.budget.edge_lattice)
    resample_subpixels(silhouette_mask, *surface.budget.silhouette_lattice)
    return image


def _shade_samples(
    ray_caster: RayCaster,
    rgba: FloatArray,
    texture: PartSampler | None,
    camera: Camera,
    columns: FloatArray,
    rows: FloatArray,
) -> FloatArray:
    """Return the (V, 4) vertex `rgba` × `texture` at the hit of each image position's ray, and 0 for a miss."""
    origin, directions = camera.generate_rays(columns, rows)
    hits = ray_caster.cast_rays(origin, directions)
    face_indices = hits.face_indices
    hit_indices = np.flatnonzero(face_indices >= 0)
    u, v = hits.u.take(hit_indices), hits.v.take(hit_indices)
    vertex_indices = ray_caster.mesh.faces.take(face_indices.take(hit_indices), axis=0)
    interpolation = build_interpolation_matrix(np.column_stack([1 - u - v, u, v]), vertex_indices, len(rgba))
    samples = np.zeros((*face_indices.shape, 4), np.float32)
    hit_rgba = interpolation @ rgba
    if texture:  # Its faces are not subdivided, so it needs its own intersections.
        texture_hits = texture.ray_caster.cast_rays(origin, directions.reshape(-1, 3).take(hit_indices, axis=0))
        hit_rgba[:, :3] *= texture.sample_albedo(texture_hits)
    _set_pixels(samples, hit_indices, hit_rgba)
    return samples


def _threshold_laplacian(image: LinearImage, *thresholds: float) -> list[np.ndarray]:
    """Return, for each threshold, a mask that is 255 where the Laplacian of any channel exceeds it in magnitude."""
    laplacian = cv2.Laplacian(np.sqrt(np.abs(image)), -1)  # The square root approximates the sRGB curve.
    return [
        cv2.bitwise_not(cv2.inRange(laplacian, np.full(4, -threshold), np.full(4, threshold)))
        for threshold in thresholds
    ]


def _set_pixels(image: LinearImage, flat_indices: IntArray, rgba: FloatArray) -> None:
    """Set RGBA pixels. Copying each as one 16-byte element is several times faster than copying it as a row."""
    image.view(np.complex128).put(flat_indices, rgba.view(np.complex128))
