"""The render stage: RGB, depth and mask images of one meal from many cameras."""

from collections.abc import Iterator, Sequence

import numpy as np

from foodscan.dataset.reader import View
from foodscan.geometry.arrays import FloatArray, UInt8Array
from foodscan.geometry.camera import Camera, PixelWindow
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Meal, Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.ingest.mesh_parts import MeshPart
from foodscan.rendering.backgrounds import TableTexture, create_table_sampler
from foodscan.rendering.camera_rig import CameraRig
from foodscan.rendering.compositing import BackgroundRenderer, composite_over_background
from foodscan.rendering.cycles_renderer import CyclesRenderer, build_scene_arguments
from foodscan.rendering.light_baking import LightBaker
from foodscan.rendering.lighting import ShadowMapArea, sample_light
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.part_sampler import PartSampler
from foodscan.rendering.quality import select_ray_budget
from foodscan.rendering.raycast_renderer import RaycastRenderer
from foodscan.rendering.surface import ShadingSurface
from foodscan.seeding import create_rng

# Depth is stored as 16-bit multiples of 0.1 mm.
MAX_DEPTH_M = 6.5535
# The albedo that lights the dish from below when the background is white.
DEFAULT_TABLE_COLOUR = np.full(3, 0.6)


def render_views(
    meal: Meal,
    options: RenderOptions,
    seed: tuple[int | str, ...],
    thread_count: int,
    textured_parts: Sequence[MeshPart] | None = None,
) -> Iterator[View]:
    """Yield `options.views` views of `meal`.

    Args:
        meal: The item's meshes. The faces of `meal.dish` must have labels.
        options: Image size, renderer and the ranges of the camera parameters.
        seed: Key of the random cameras, light and tables. The views do not depend on earlier calls.
        thread_count: Threads for ray casting and Cycles. Does not affect the result.
        textured_parts: `meal.dish` with its texture, from `transfer_texture`. None renders its vertex colours.
    """
    rig = CameraRig(meal.dish, options, create_rng(*seed, "cameras"))
    ray_caster = RayCaster(meal.dish, thread_count)
    scene_renderer = SceneRenderer(meal.dish, options, seed, thread_count, textured_parts) if options.rgb else None
    for view_index in range(options.views):
        for use_max_elevation in (False, True):  # A bowl's wall can occlude its food from a low camera.
            camera = rig.sample_camera(view_index, use_max_elevation=use_max_elevation)
            window = rig.compute_window(camera)
            depth_m, mask = render_depth_and_mask(ray_caster, camera, window)
            if meal.food is None or mask.max() >= FIRST_FOOD_LABEL:
                break
        rgb = scene_renderer.render_rgb(camera, window, view_index) if scene_renderer else None
        yield View(f"{view_index:03d}", camera, rgb, depth_m, mask)


def render_depth_and_mask(ray_caster: RayCaster, camera: Camera, window: PixelWindow) -> tuple[FloatArray, UInt8Array]:
    """Return (height, width) depth in metres and face labels. The table at z = 0 has label 0.

    Casts one ray through each pixel centre, since anti-aliased depth would produce flying pixels.

    Args:
        ray_caster: Holds the labelled dish.
        camera: The viewpoint.
        window: The pixels in which the dish can appear.
    """
    assert ray_caster.mesh.labels is not None
    camera_centre, directions = camera.generate_rays(*camera.compute_pixel_grid())
    depth_m = camera_centre[2] / np.maximum(-directions[..., 2], np.float32(1e-9))
    hits = ray_caster.cast_rays(camera_centre, directions[window])
    is_hit = hits.face_indices >= 0
    np.copyto(depth_m[window], hits.distances, where=is_hit)
    depth_m[depth_m > MAX_DEPTH_M] = 0
    mask = np.zeros(depth_m.shape, np.uint8)
    mask[window] = ray_caster.mesh.labels.take(hits.face_indices) * is_hit
    return depth_m, mask


class SceneRenderer:
    """Renders one dish under one light, with a random table and exposure for each view.

    Args:
        dish: The mesh to render. Its irradiance is baked on construction.
        options: Renderer, backgrounds and lighting.
        seed: Key of the random light and tables.
        thread_count: Threads for ray casting and Cycles.
        textured_parts: `dish` with its texture, or None. Indirect light always uses the vertex colours.
    """

    def __init__(
        self,
        dish: Mesh,
        options: RenderOptions,
        seed: tuple[int | str, ...],
        thread_count: int,
        textured_parts: Sequence[MeshPart] | None = None,
    ) -> None:
        self._options, self._seed = options, seed
        self._sample_table = create_table_sampler(options)
        self.light = sample_light(options.light_variation, create_rng(*seed, "light"))
        shadow_area = ShadowMapArea.from_dish(dish)
        surface = ShadingSurface.from_mesh(dish, select_ray_budget(options), thread_count)
        baker = LightBaker(surface, self.light, shadow_area)
        self._background_renderer = BackgroundRenderer(self.light, shadow_area, baker.bake_table())
        texture = PartSampler(textured_parts, thread_count) if textured_parts else None
        raycast_renderer = RaycastRenderer(surface, baker, texture)
        self.dish_renderer: RaycastRenderer | CyclesRenderer = raycast_renderer
        if options.renderer == "cycles":
            scene_arguments = build_scene_arguments(dish, self.light, options, thread_count)
            self.dish_renderer = CyclesRenderer(raycast_renderer, scene_arguments)

    def sample_table_and_exposure(self, view_index: int) -> tuple[TableTexture | None, float]:
        """Return the table (None for a white background) and the linear exposure factor of view `view_index`."""
        rng = create_rng(*self._seed, "table", 0 if self._options.same_scene else view_index)
        return self._sample_table(rng), 2 ** (self._options.exposure_stops * rng.uniform(-1, 1))

    def render_rgb(self, camera: Camera, window: PixelWindow, view_index: int) -> UInt8Array:
        """Return the (height, width, 3) sRGB image of view `view_index`. The dish is rendered only in `window`."""
        table, exposure = self.sample_table_and_exposure(view_index)
        if table is None:
            table_colour = DEFAULT_TABLE_COLOUR
            background = np.full((camera.height, camera.width, 3), 1 / exposure, np.float32)
        else:
            table_colour = table.mean_colour
            background = self._background_renderer.render_table(camera, table)
        dish_image = self.dish_renderer.render_dish(camera.crop_to_window(window), table_colour)
        return composite_over_background(dish_image, window, background, exposure)
