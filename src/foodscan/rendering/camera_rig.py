"""Random camera poses and intrinsics around a dish."""

from dataclasses import replace

import numpy as np

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import FloatArray, compute_norms
from foodscan.geometry.camera import Camera, PixelWindow, make_look_at_transform
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.transforms import make_rotation
from foodscan.rendering.options import RenderOptions

# Multiples of this, modulo 1, are a low-discrepancy sequence of any length.
GOLDEN_RATIO_CONJUGATE = (np.sqrt(5) - 1) / 2
# Anti-aliasing widens a silhouette by less than this.
WINDOW_MARGIN_PX = 2


class CameraRig:
    """Samples the cameras of one dish.

    Args:
        dish: The mesh to frame.
        options: Image size, framing and the ranges of the camera parameters.
        rng: Advanced by every call of `sample_camera`.
    """

    def __init__(self, dish: Mesh, options: RenderOptions, rng: np.random.Generator) -> None:
        self._options, self._rng = options, rng
        self._centre = dish.bounds.mean(axis=0, dtype=float)
        self._radius_m = float(compute_norms(dish.vertices - self._centre).max())
        self._homogeneous_vertices = np.vstack([dish.vertices.T, np.ones(len(dish.vertices))]).astype(np.float32, "C")
        self._azimuth_phase, self._elevation_phase = rng.random(2)
        if options.framing != "dish" and dish.bounds[1, 2] >= options.camera_height_m[0]:
            raise GeometryError(
                f"The dish is {dish.bounds[1, 2]:.2f} m tall, but the minimum camera height is "
                f"{options.camera_height_m[0]:.2f} m. Increase render.camera_height_m, or set render.framing=dish."
            )

    def sample_camera(self, view_index: int, *, use_max_elevation: bool = False) -> Camera:
        """Return a random camera. Over all views, azimuths are stratified and elevations have low discrepancy.

        Args:
            view_index: From 0 to `options.views` − 1.
            use_max_elevation: Whether to use the upper limit of `options.elevation_deg`.
        """
        options, rng = self._options, self._rng
        azimuth_rad = 2 * np.pi * (self._azimuth_phase + (view_index + rng.random()) / options.views)
        fraction = 1 if use_max_elevation else (self._elevation_phase + view_index * GOLDEN_RATIO_CONJUGATE) % 1
        elevation_rad = np.radians(np.interp(fraction, (0, 1), options.elevation_deg))
        horizontal = np.array([np.cos(azimuth_rad), np.sin(azimuth_rad), 0])
        camera_direction = horizontal * np.cos(elevation_rad) + [0, 0, np.sin(elevation_rad)]
        half_field_of_view_rad = np.radians(rng.uniform(*options.field_of_view_deg)) / 2
        fill = rng.uniform(*options.fill)

        if options.framing == "dish":
            angular_radius_rad = np.arctan(fill * np.tan(half_field_of_view_rad))
            distance_m = self._radius_m / np.sin(angular_radius_rad)
            # The dish's bounding sphere stays in the image for any translation up to this along X and Y.
            max_offset_m = float(distance_m * np.sin(half_field_of_view_rad) - self._radius_m) / 2**0.5
        else:
            distance_m = (rng.uniform(*options.camera_height_m) - self._centre[2]) / np.sin(elevation_rad)
            max_offset_m = options.shift_m
        target = self._centre + np.append(max_offset_m * rng.uniform(-1, 1, 2), 0)
        camera_centre = target + distance_m * camera_direction
        roll = make_rotation([0, 0, np.radians(options.roll_deg) * rng.uniform(-1, 1)])
        # Rotating the world, not the camera centre, preserves the azimuth of a camera that looks straight down.
        yaw = make_rotation([0, 0, -azimuth_rad - np.pi / 2])
        world_to_camera = roll @ make_look_at_transform(yaw[:3, :3] @ camera_centre, yaw[:3, :3] @ target) @ yaw

        focal_px = min(options.width, options.height) / 2 / np.tan(half_field_of_view_rad)
        intrinsics = [[focal_px, 0, (options.width - 1) / 2], [0, focal_px, (options.height - 1) / 2], [0, 0, 1]]
        camera = Camera(options.width, options.height, np.array(intrinsics), world_to_camera)
        return self._zoom_to_dish(camera, fill) if options.framing == "crop" else camera

    def compute_window(self, camera: Camera) -> PixelWindow:
        """Return the pixels of `camera` in which the dish can appear: at least one, even if it is out of view."""
        size = np.array([camera.width, camera.height])
        lower, upper = self._compute_bounding_box_px(camera)
        start = np.clip(np.floor(lower) - WINDOW_MARGIN_PX, 0, size - 1).astype(int)
        stop = np.clip(np.ceil(upper) + WINDOW_MARGIN_PX + 1, start + 1, size).astype(int)
        return PixelWindow(slice(start[1], stop[1]), slice(start[0], stop[0]))

    def _zoom_to_dish(self, camera: Camera, fill: float) -> Camera:
        """Return `camera` with intrinsics that centre the dish and scale it to the fraction `fill` of the image."""
        lower, upper = self._compute_bounding_box_px(camera)
        size = np.array([camera.width, camera.height])
        zoom = fill * (size / (upper - lower)).min()
        image_to_crop = np.diag([zoom, zoom, 1.0])
        image_to_crop[:2, 2] = (size - 1) / 2 - zoom * (lower + upper) / 2
        return replace(camera, K=image_to_crop @ camera.K)

    def _compute_bounding_box_px(self, camera: Camera) -> tuple[FloatArray, FloatArray]:
        """Return the dish's minimum and maximum (column, row), or the image's if a vertex is behind the camera."""
        projected = (camera.K @ camera.world_to_camera[:3]).astype(np.float32) @ self._homogeneous_vertices
        if projected[2].min() <= 0:
            return np.zeros(2), np.array([camera.width - 1.0, camera.height - 1.0])
        pixels = projected[:2] / projected[2]
        return pixels.min(axis=1), pixels.max(axis=1)
