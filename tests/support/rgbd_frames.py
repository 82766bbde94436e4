"""Synthetic RGB-D frames of solids with known volumes. Length arguments are in millimetres."""

from dataclasses import replace

import numpy as np
import trimesh

from foodscan.geometry.camera import make_look_at_transform, make_pinhole_camera
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.geometry.sensor_noise import add_sensor_noise
from foodscan.geometry.transforms import make_rotation, make_translation
from foodscan.simulate.scan_writer import write_frames
from support.analytic_meshes import FLOOR_MM, RED, revolve_profile

CAMERA = make_pinhole_camera(640, 480, 615, 615, 321, 238)
CAMERA_DISTANCE_M = 0.5
TABLE_COLOUR = (120, 80, 40)
BOWL_PROFILE_MM = [(0, 6), (30, 6), (70, 56), (73, 56), (33, 0)]
BOWL_SOUP_CM3 = np.pi * 40 * (30**2 + 30 * 62 + 62**2) / 3 / 1e3


def translate_mesh(mesh, x=0, y=0, z=0):
    return mesh.apply_transform(make_translation(np.array([x, y, z]) / 1e3))


def place_solid(shape, x=0, y=0, base_height_mm=FLOOR_MM):
    """Return the trimesh `shape` as a mesh whose lowest point is at `base_height_mm`, and its volume in cm³."""
    mesh = Mesh.from_uniform_colour(shape.vertices / 1e3, np.array(shape.faces), RED)
    return translate_mesh(mesh, x, y, base_height_mm - shape.bounds[0, 2]), shape.volume / 1e3


def make_sphere(radius_mm, **position):
    return place_solid(trimesh.creation.icosphere(4, radius_mm), **position)


def make_bowl_of_soup():
    return concatenate_meshes([revolve_profile(BOWL_PROFILE_MM), revolve_profile([(0, 46), (62, 46)], RED)])


def render_frame(*meshes, elevation_deg=55, azimuth_deg=20, roll_deg=0, scale=1.0, seed=0):
    """Return a frame of `meshes` on a table, with D415 noise. Every depth is multiplied by `scale`."""
    table_vertices = np.array([[-9, -9, 0], [9, -9, 0], [0, 9, 0.0]])
    scene = concatenate_meshes([*meshes, Mesh.from_uniform_colour(table_vertices, np.array([[0, 1, 2]]), TABLE_COLOUR)])
    orbit = make_rotation([0, 0, np.radians(azimuth_deg)]) @ make_rotation([0, -np.radians(elevation_deg), 0])
    camera_centre = CAMERA_DISTANCE_M * orbit[:3, 0]
    world_to_camera = make_rotation([0, 0, np.radians(roll_deg)]) @ make_look_at_transform(camera_centre, np.zeros(3))
    camera = replace(CAMERA, world_to_camera=world_to_camera)
    rays = camera.compute_pixel_rays().reshape(-1, 3) @ world_to_camera[:3, :3]
    hits = RayCaster(scene).cast_rays(camera_centre, rays)
    true_depth_m = np.nan_to_num(hits.distances, posinf=0).reshape(camera.height, camera.width)
    depth_m = add_sensor_noise(true_depth_m * scale, camera, np.random.default_rng(seed))
    colour = scene.colours[scene.faces[hits.face_indices, 0]].reshape(camera.height, camera.width, 3)
    return RGBDFrame(np.rint(depth_m * 1e3).astype(np.uint16), 0.001, CAMERA, colour)


def save_frame(directory, *meshes, **view_options):
    """Write a frame directory with one frame of `meshes`, and return `directory`."""
    write_frames(directory, [render_frame(*meshes, **view_options)])
    return directory
