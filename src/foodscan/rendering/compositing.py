"""Rendering of the table, and alpha compositing of the dish over it in linear RGB."""

from typing import Any

import cv2
import numpy as np

from foodscan.geometry.arrays import FloatArray, UInt8Array
from foodscan.geometry.camera import Camera, PixelWindow
from foodscan.geometry.srgb import to_srgb
from foodscan.rendering.backgrounds import TableTexture
from foodscan.rendering.light_baking import BakedIrradiance
from foodscan.rendering.lighting import SHADOW_MAP_PX, Light, LinearImage, ShadowMapArea

# Cycles' pixel filter, sampled at intervals of half a pixel.
AREA_SAMPLE_TAPS = np.array([0.093, 0.407, 0.407, 0.093], np.float32)
# The same filter for point samples, which are not already averaged over their subpixel.
POINT_SAMPLE_TAPS = np.array([0.108, 0.392, 0.392, 0.108], np.float32)
# Fraction of the shadow map's side over which it blends into the unoccluded table.
SHADOW_FADE_FRACTION = 0.08
# Over this range of pixel footprints the texture fades to its mean colour, since it would otherwise alias.
TEXTURE_FADE_RANGE_TEXELS = (20.0, 80.0)


class BackgroundRenderer:
    """Renders the table with one dish's shadow.

    Args:
        light: The light that `shadow_map` was baked for.
        area: The part of the table that `shadow_map` covers.
        shadow_map: (SHADOW_MAP_PX, SHADOW_MAP_PX, 3) irradiance.
    """

    def __init__(self, light: Light, area: ShadowMapArea, shadow_map: BakedIrradiance) -> None:
        self._area = area
        self._unoccluded_irradiance = unoccluded = light.unoccluded_table_irradiance.astype(np.float32)
        border_distances_px = np.minimum(np.arange(SHADOW_MAP_PX), np.arange(SHADOW_MAP_PX)[::-1])
        ramp = (border_distances_px / (SHADOW_FADE_FRACTION * SHADOW_MAP_PX)).clip(0, 1)
        weights = np.outer(ramp, ramp)[..., None].astype(np.float32)
        self._shadow_map = BakedIrradiance(
            unoccluded + weights * (shadow_map.with_dark_table - unoccluded),
            unoccluded + weights * (shadow_map.with_bright_table - unoccluded),
        )

    def render_table(self, camera: Camera, table: TableTexture) -> LinearImage:
        """Return the (height, width, 3) linear image of `table` from `camera`, without the dish."""
        texel_m = self._area.side_m / SHADOW_MAP_PX
        table_to_map = np.diag([1 / texel_m, 1 / texel_m, 1])
        table_to_map[:2, 2] = (SHADOW_MAP_PX - 1) / 2 - self._area.centre[:2] / texel_m
        shadow_map = self._shadow_map.interpolate_for_table(table.mean_colour)
        # The map is coarser than the image, and linear interpolation would widen the penumbra.
        irradiance = _warp_table_image(
            shadow_map, table_to_map, camera, cv2.INTER_CUBIC, borderValue=self._unoccluded_irradiance.tolist()
        )
        texels = _render_texture(camera, table, self._area.centre)
        texels = cv2.cvtColor(texels, cv2.COLOR_GRAY2RGB) if texels.ndim == 2 else texels
        return irradiance * cv2.transform(texels, np.column_stack([np.diag(table.gain), table.base]))


def composite_over_background(
    dish_image: LinearImage, window: PixelWindow, background: LinearImage, exposure: float
) -> UInt8Array:
    """Return the (height, width, 3) sRGB image of the dish over the background.

    Args:
        dish_image: Premultiplied RGBA, at twice the resolution of `window`.
        window: The pixels of `background` that `dish_image` covers.
        background: (height, width, 3) linear RGB.
        exposure: Factor applied before the conversion to sRGB.
    """
    image, dish_image = background.copy(), apply_pixel_filter(dish_image)
    transparency = cv2.cvtColor(1 - dish_image[..., 3], cv2.COLOR_GRAY2RGB)
    image[window] = image[window] * transparency + cv2.cvtColor(dish_image, cv2.COLOR_RGBA2RGB)
    return to_srgb(image * exposure)


def apply_pixel_filter(supersampled_image: LinearImage, taps: FloatArray = AREA_SAMPLE_TAPS) -> LinearImage:
    """Filter `supersampled_image` with the separable `taps`, and halve its resolution."""
    filtered_image = cv2.sepFilter2D(supersampled_image, -1, taps, taps, anchor=(1, 1))
    return cv2.resize(filtered_image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_NEAREST)


def _warp_table_image(
    image: LinearImage, table_to_image: FloatArray, camera: Camera, interpolation: int, **border_options: Any
) -> LinearImage:
    """Warp an `image` on the plane z = 0 into `camera` by the plane-induced homography."""
    pixel_to_table = np.linalg.inv(camera.K @ camera.world_to_camera[:3, [0, 1, 3]])
    flags = interpolation | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(
        image, table_to_image @ pixel_to_table, (camera.width, camera.height), flags=flags, **border_options
    )


def _render_texture(camera: Camera, table: TableTexture, centre: FloatArray) -> LinearImage:
    """Return the texel values in each pixel, from the mipmap level that suits the distance to `centre`."""
    camera_centre, directions = camera.generate_rays(*camera.compute_pixel_grid())
    finest_texel_m = table.size_m / max(table.mipmaps[0].shape[:2])
    pixel_m = np.linalg.norm(camera_centre - centre) / camera.K[0, 0]
    texture = table.mipmaps[int(np.clip(np.log2(pixel_m / finest_texel_m), 0, len(table.mipmaps) - 1))]

    size = np.array(texture.shape[1::-1])
    texel_m = table.size_m / size.max()
    cosine, sine = np.cos(table.angle_rad) / texel_m, np.sin(table.angle_rad) / texel_m
    table_to_texture = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
    table_to_texture[:2, 2] = table.offset * size - 0.5
    # The pixel filter's support extends past the image border.
    padded_window = PixelWindow(slice(-1, camera.height + 1), slice(-1, camera.width + 1))
    padded_camera = camera.crop_to_window(padded_window).double_resolution()
    image = _warp_table_image(texture, table_to_texture, padded_camera, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    image = apply_pixel_filter(image, POINT_SAMPLE_TAPS)[1:-1, 1:-1]

    # A pixel's footprint on the table is unbounded towards the horizon.
    footprints_texels = camera_centre[2] / (camera.K[0, 0] * texel_m) / np.minimum(directions[..., 2], -1e-6) ** 2
    fade_start, fade_end = TEXTURE_FADE_RANGE_TEXELS
    fade = ((footprints_texels - fade_start) / (fade_end - fade_start)).clip(0, 1).astype(np.float32)
    return image + (fade if image.ndim == 2 else fade[..., None]) * (table.mipmaps[-1][0, 0] - image)
