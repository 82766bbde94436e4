"""A virtual RealSense D415: turntable recordings, hand-held orbits and single frames."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from foodscan.geometry.arrays import FloatArray, UInt8Array, compute_norms
from foodscan.geometry.camera import Camera, make_look_at_transform, make_pinhole_camera
from foodscan.geometry.mesh import PLATE_LABEL, Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.geometry.sensor_noise import D415, add_sensor_noise
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.rendering.camera_rig import CameraRig
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.views import SceneRenderer, render_depth_and_mask
from foodscan.simulate.revolution import revolve_profile
from foodscan.simulate.sensor_faults import NO_SENSOR_FAULTS, SensorFaults
from foodscan.simulate.textures import generate_periodic_noise, generate_value_noise, jitter_colour
from foodscan.units import MM_PER_M

# The D415's colour camera at 640 × 480, to which its depth is registered.
D415_CAMERA = make_pinhole_camera(640, 480, 615.0, 615.0, 319.5, 239.5)
DEFAULT_FRAME_COUNT = 72
RECORDING_ELEVATION_RANGE_DEG = (38, 52)
STILL_ELEVATION_RANGE_DEG = (40, 70)
RENDER_OPTIONS = RenderOptions(renderer="raycast", light_variation=0.3, exposure_stops=0)


def record_frames(
    subject: Mesh,
    rng: Generator,
    *,
    on_turntable: bool,
    frame_count: int = DEFAULT_FRAME_COUNT,
    faults: SensorFaults = NO_SENSOR_FAULTS,
) -> Iterator[RGBDFrame]:
    """Yield the noisy frames of one revolution.

    Args:
        subject: A watertight mesh that rests on z = 0.
        on_turntable: Whether the subject and its lighting rotate in front of a static camera and table. Otherwise, a
            hand-held camera orbits the subject.
        frame_count: Frames per revolution.
        faults: The readings to remove. Drift does not apply, because frames have no poses.
    """
    turntable = _generate_turntable(subject, rng) if on_turntable else None
    scene = subject
    subject_to_scene: FloatArray = np.eye(4)
    if turntable:
        subject_to_scene = make_translation([*rng.uniform(-0.012, 0.012, 2), turntable.bounds[1, 2]])
        scene = concatenate_meshes([subject.apply_transform(subject_to_scene), turntable])
    seed = (int(rng.integers(2**31)),)
    renderer, ray_caster = SceneRenderer(scene, RENDER_OPTIONS, seed, 1), RayCaster(scene)
    rig = CameraRig(scene, RENDER_OPTIONS, rng)
    poses = _sample_orbit(scene, rng, frame_count, RECORDING_ELEVATION_RANGE_DEG, is_hand_held=not on_turntable)
    cameras = [replace(D415_CAMERA, world_to_camera=pose) for pose in poses]
    static_background = None
    if turntable:
        background_renderer = SceneRenderer(turntable, RENDER_OPTIONS, seed, 1)
        static_background = background_renderer.render_rgb(cameras[0], rig.compute_window(cameras[0]), 0)
    for camera in cameras:
        window = rig.compute_window(camera)
        depth_m, mask = render_depth_and_mask(ray_caster, camera, window)
        colour = renderer.render_rgb(camera, window, 0)
        if static_background is not None:
            colour = np.where(mask[..., None] > 0, colour, static_background)
        depth_m = _remove_readings(depth_m, camera.world_to_camera @ subject_to_scene, subject, faults)
        yield _make_noisy_frame(depth_m, colour, camera, rng)


def capture_still_frame(subject: Mesh, rng: Generator, faults: SensorFaults = NO_SENSOR_FAULTS) -> RGBDFrame:
    """Return one noisy frame of `subject`, from a random azimuth."""
    renderer = SceneRenderer(subject, RENDER_OPTIONS, (int(rng.integers(2**31)),), 1)
    pose = next(_sample_orbit(subject, rng, 1, STILL_ELEVATION_RANGE_DEG, is_hand_held=False))
    camera = replace(D415_CAMERA, world_to_camera=pose @ make_rotation([0, 0, rng.uniform(0, 2 * np.pi)]))
    window = CameraRig(subject, RENDER_OPTIONS, rng).compute_window(camera)
    depth_m, _ = render_depth_and_mask(RayCaster(subject), camera, window)
    depth_m = _remove_readings(depth_m, camera.world_to_camera, subject, faults)
    return _make_noisy_frame(depth_m, renderer.render_rgb(camera, window, 0), camera, rng)


def _remove_readings(
    depth_m: FloatArray, subject_to_camera: FloatArray, subject: Mesh, faults: SensorFaults
) -> FloatArray:
    """Return the exact (height, width) `depth_m` with 0 wherever `faults` prevent a reading."""
    is_valid = depth_m > transform_points(subject_to_camera, subject.bounds.mean(axis=0))[2] - faults.range_margin_m
    if faults.undetectable is not None:
        camera_points = (D415_CAMERA.compute_pixel_rays() * depth_m[..., None]).reshape(-1, 3)
        is_valid &= faults.has_depth(transform_points(np.linalg.inv(subject_to_camera), camera_points)).reshape(
            depth_m.shape
        )
    return depth_m * is_valid


def _make_noisy_frame(depth_m: FloatArray, colour: UInt8Array, camera: Camera, rng: Generator) -> RGBDFrame:
    quantised_depth = np.rint(add_sensor_noise(depth_m, camera, rng) / D415.depth_unit_m)
    return RGBDFrame(quantised_depth.astype(np.uint16), D415.depth_unit_m, D415_CAMERA, colour)


def _sample_orbit(
    scene: Mesh, rng: Generator, frame_count: int, elevation_range_deg: tuple[float, float], *, is_hand_held: bool
) -> Iterator[FloatArray]:
    """Yield (4, 4) world-to-camera transforms around the Z axis, with all of `scene` in the field of view."""
    azimuths_rad = np.linspace(0, 2 * np.pi, frame_count, endpoint=False)
    # Perturbs the elevation, the distance and the three coordinates of the target.
    jitter = is_hand_held * np.column_stack([generate_periodic_noise(rng, azimuths_rad, 1, 3) for _ in range(5)])
    elevations_rad = np.radians(rng.uniform(*elevation_range_deg) + 8 * jitter[:, 0])
    distances_m = max(rng.uniform(0.48, 0.56), 2.9 * compute_norms(scene.vertices).max()) + 0.03 * jitter[:, 1]
    targets = 0.01 * jitter[:, 2:] + [*rng.normal(0, 0.01, 2), scene.bounds[1, 2] / 3]
    for azimuth_rad, elevation_rad, distance_m, target in zip(
        azimuths_rad, elevations_rad, distances_m, targets, strict=True
    ):
        camera_centre = target + distance_m * np.array([np.cos(elevation_rad), 0, np.sin(elevation_rad)])
        yield make_look_at_transform(camera_centre, target) @ make_rotation([0, 0, azimuth_rad])


def _generate_turntable(subject: Mesh, rng: Generator) -> Mesh:
    """Return a textured disc that is wider than `subject`."""
    radius_mm = max(float(compute_norms(subject.vertices[:, :2]).max()) * MM_PER_M + 35, 120)
    height_mm = rng.uniform(15, 30)
    disc = revolve_profile({"base": [(0, 0), (radius_mm, 0)], "top": [(radius_mm, height_mm), (0, height_mm)]}, 2.5)
    disc.blend_colour(jitter_colour(rng, (110, 112, 132), (170, 130, 84), (84, 84, 88)))
    fine_noise = generate_value_noise(rng, disc.points, 7)
    disc.adjust_brightness(0.3 * fine_noise + 0.2 * generate_value_noise(rng, disc.points, 18))
    return disc.to_mesh().assign_label(PLATE_LABEL)
