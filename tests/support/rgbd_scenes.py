"""Synthetic RGB-D recordings of analytic solids, with known poses. The meal frame has Z up and its base at z = 0."""

import json
import re
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
import open3d
import pytest
import trimesh

from foodscan.geometry.arrays import normalise_vectors
from foodscan.geometry.camera import Camera, make_look_at_transform, make_pinhole_camera
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.geometry.sensor_noise import D415, StereoSensor, add_sensor_noise
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points

SMALL_CAMERA = make_pinhole_camera(320, 240, 340, 340, 161.5, 118)
DISC_HEIGHT_M = 0.025
REVOLUTION_ANGLES_DEG = np.arange(0, 360, 10)
WHITE, ORANGE, GREY, BROWN = (235, 235, 230), (210, 120, 50), (110, 110, 130), (150, 110, 70)


def convert_trimesh(shape, colour, position=(0, 0, 0)):
    return Mesh.from_uniform_colour(np.array(shape.vertices) + position, np.array(shape.faces), colour)


def make_box(size, colour, position=(0, 0, 0)):
    return convert_trimesh(trimesh.creation.box(size), colour, np.add(position, [0, 0, size[2] / 2]))


def make_cylinder(radius, height, colour, position=(0, 0, 0)):
    shape = trimesh.creation.cylinder(radius, height, sections=96)
    return convert_trimesh(shape, colour, np.add(position, [0, 0, height / 2]))


def make_ball(radius, colour, position):
    return convert_trimesh(trimesh.creation.icosphere(4, radius), colour, np.add(position, [0, 0, radius]))


def make_plate(radius=0.11, height=0.022):
    """Return a circular, white plate whose floor is at z = 5 mm."""
    profile = [(0, 0), (0.6 * radius, 0), (radius, height - 0.004), (radius, height), (0.6 * radius, 0.005), (0, 0.005)]
    return convert_trimesh(trimesh.creation.revolve(profile, sections=96), WHITE)


def make_rubiks_cube(edge):
    """Return 27 blocks, separated by grooves, around a core."""
    pitch, groove = edge / 3, edge / 50
    sizes = [pitch - groove / 2, pitch - groove, pitch - groove / 2]
    centres = np.array([-1, 0, 1]) * (pitch + groove / 4)
    blocks = [
        make_box([sizes[i], sizes[j], sizes[k]], ORANGE, (centres[i], centres[j], (edge - sizes[k]) / 2 + centres[k]))
        for i, j, k in np.ndindex(3, 3, 3)
    ]
    return concatenate_meshes([*blocks, make_box([edge - 2 * groove] * 3, GREY, (0, 0, groove))])


def make_meal(colour=ORANGE):
    box = make_box((0.05, 0.035, 0.03), colour, (0.025, 0.015, 0.005))
    ball = make_ball(0.02, colour, (-0.03, -0.02, 0.005))
    return concatenate_meshes([make_plate(), box, ball])


class _SceneObject(NamedTuple):
    mesh: Mesh
    is_patterned: bool
    is_fixed_to_meal: bool


@dataclass
class Scene:
    """A subject on a turntable in front of a stationary camera, or with a hand-held camera orbiting it."""

    subject: Mesh
    turntable: bool
    patterned: bool = True
    """Whether the subject's support is textured. The table under a turntable is always textured."""
    disc_radius_m: float = 0.16
    room: list = field(default_factory=list)
    """Static, textured background meshes."""
    camera: Camera = SMALL_CAMERA
    sensor: StereoSensor = D415
    range_m: float = 0.48
    elevation_deg: float = 42

    def compute_pose(self, angle_deg):
        """Return the meal-to-camera transform at `angle_deg`, with hand-held jitter unless there is a turntable."""
        angle_rad = np.radians(angle_deg)
        jitter = 0 if self.turntable else np.sin(np.array([2.3, 3.1, 4.7, 5.9, 7.3]) * angle_rad + np.arange(5))
        elevation_offset_rad, range_offset_m, x, y, roll_rad = jitter * np.array([0.12, 0.03, 0.015, 0.015, 0.05])
        elevation_rad = np.radians(self.elevation_deg) + elevation_offset_rad
        camera_centre = (self.range_m + range_offset_m) * np.array([np.cos(elevation_rad), 0, np.sin(elevation_rad)])
        look_at = make_look_at_transform(camera_centre, np.array([x, y + 0.01, 0.02]))
        return make_rotation([0, 0, roll_rad]) @ look_at @ make_rotation([0, 0, angle_rad])

    def render_frames(self, angles_deg, seed=0):
        rng = np.random.default_rng(seed)
        height_m = DISC_HEIGHT_M if self.turntable else 0
        table = make_box((3, 3, 0.02), BROWN, (0, 0, -height_m - 0.02))
        objects = [
            _SceneObject(self.subject, is_patterned=False, is_fixed_to_meal=True),
            _SceneObject(table, is_patterned=self.patterned or self.turntable, is_fixed_to_meal=not self.turntable),
        ]
        if self.turntable:
            disc = make_cylinder(self.disc_radius_m, height_m, GREY, (0, 0, -height_m))
            objects.append(_SceneObject(disc, is_patterned=self.patterned, is_fixed_to_meal=True))
        objects += [_SceneObject(mesh, is_patterned=True, is_fixed_to_meal=False) for mesh in self.room]
        for angle_deg in angles_deg:
            yield self._render_frame(objects, angle_deg, rng)

    def _render_frame(self, objects, angle_deg, rng):
        camera_to_meal = np.linalg.inv(self.compute_pose(angle_deg))
        meal_to_room = make_rotation([0, 0, np.radians(angle_deg) * self.turntable])
        meshes = [mesh if is_fixed else mesh.apply_transform(meal_to_room.T) for mesh, _, is_fixed in objects]
        world = concatenate_meshes(meshes)
        object_indices = np.repeat(np.arange(len(objects)), [len(mesh.faces) for mesh in meshes])

        rays = self.camera.compute_pixel_rays().reshape(-1, 3) @ camera_to_meal[:3, :3].T
        hits = RayCaster(world).cast_rays(camera_to_meal[:3, 3], rays)
        depth_m = np.where(hits.distances < 1.5, hits.distances, 0)
        points = camera_to_meal[:3, 3] + rays * depth_m[:, None]
        object_flags = np.array([(is_patterned, is_fixed) for _, is_patterned, is_fixed in objects])
        is_patterned, is_fixed = object_flags[object_indices[hits.face_indices]].T
        local_points = np.where(is_fixed[:, None], points, transform_points(meal_to_room, points))
        pattern = _evaluate_pattern(local_points) * is_patterned

        # The lamp is fixed to the room, so the shading of a rotating meal changes.
        lamp_direction = meal_to_room[:3, :3].T @ normalise_vectors(np.array([1.0, 1, 2]))
        shading = 0.7 + 0.3 * normalise_vectors(world.area_vectors)[hits.face_indices] @ lamp_direction
        exposure = rng.uniform(0.9, 1.0)
        colour = world.colours[world.faces[hits.face_indices, 0]] * (exposure * shading * (1 + pattern))[:, None]
        shape = self.camera.height, self.camera.width
        colour = (colour + rng.normal(0, 2, (len(colour), 1))).clip(1, 255).astype(np.uint8).reshape(*shape, 3)
        depth_m = add_sensor_noise(depth_m.reshape(shape), self.camera, rng, self.sensor)
        return RGBDFrame(np.rint(depth_m * 1000).astype(np.uint16), 0.001, self.camera, colour)

    def compute_errors_mm(self, mesh):
        """Return the signed distances from the subject to `mesh`, fused from a recording that starts at 0°."""
        # The X axis of a fused mesh is the first camera's X axis, projected onto the table.
        camera_x_axis = self.compute_pose(0)[0, :3]
        points = transform_points(make_rotation([0, 0, np.arctan2(camera_x_axis[1], camera_x_axis[0])]), mesh.vertices)
        points[:, 2] -= np.quantile(points[:, 2], 0.02)
        points = points[points[:, 2] > 0.003]
        offset = (points.min(axis=0) + points.max(axis=0) - self.subject.bounds.sum(axis=0)) / 2
        return self.compute_aligned_errors_mm(points - [*offset[:2], 0])

    def compute_aligned_errors_mm(self, points):
        """Return the signed distances from the subject to nearby `points`, after point-to-plane ICP."""
        ground_truth = open3d.t.geometry.RaycastingScene(nthreads=1)
        ground_truth.add_triangles(self.subject.vertices.astype("f4"), self.subject.faces.astype("u4"))
        for stride in [10] * 25 + [1]:
            subset = points[::stride]
            closest = ground_truth.compute_closest_points(subset.astype("f4"))
            normals = closest["primitive_normals"].numpy()
            residuals_m = ((subset - closest["points"].numpy()) * normals).sum(axis=1)
            twist = np.linalg.lstsq(np.hstack([np.cross(subset, normals), normals]), -residuals_m, rcond=1e-3)[0]
            points = transform_points(make_translation(twist[3:]) @ make_rotation(twist[:3]), points)
        return residuals_m * 1000


def _evaluate_pattern(points):
    wave_vectors = np.random.default_rng(7).normal(0, 220, (3, 12)).astype(np.float32)
    return 0.08 * np.sin(points.astype(np.float32) @ wave_vectors + np.arange(12, dtype=np.float32)).sum(axis=1)


def make_turntable_scene():
    return Scene(make_meal(), turntable=True, range_m=0.52)


@cache
def render_full_revolution():
    """Return the 36 frames of one revolution of `make_turntable_scene()`. The list is cached: do not modify it."""
    return list(make_turntable_scene().render_frames(REVOLUTION_ANGLES_DEG))


def parse_coverage_deg(message):
    """Return the coverage in `message`, to ±2°: it is measured about a centre that is accurate to a few millimetres."""
    return pytest.approx(int(re.search(r"covers (\d+)°", message)[1]), abs=2)


def write_frame_directory(directory, frames):
    """Save `frames` in Open3D's layout, and return `directory`."""
    for name in ("depth", "color"):
        (directory / name).mkdir(parents=True)
    for index, frame in enumerate(frames):
        cv2.imwrite(str(directory / "depth" / f"{index}.png"), frame.depth)
        cv2.imwrite(str(directory / "color" / f"{index}.png"), frame.colour[..., ::-1])
    camera = frame.camera
    intrinsics = {"width": camera.width, "height": camera.height, "intrinsic_matrix": camera.K.T.ravel().tolist()}
    (directory / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
    return directory
