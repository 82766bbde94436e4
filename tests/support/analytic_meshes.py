"""Open scans of solids of revolution with closed-form volumes. Profiles are (radius, height) in millimetres."""

from itertools import pairwise

import numpy as np
import trimesh

from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.transforms import make_rotation, make_translation

WHITE, RED = (240, 240, 240), (200, 30, 30)
FLOOR_MM = 5.0
# From the edge of the floor, up the wall and over the rim.
PLATE_EDGE = [(45, FLOOR_MM), (63, 17), (69, 18), (70, 16.5), (69, 15)]
DOME_CM3 = np.pi * 20**2 * (3 * 32 - 20) / 3 / 1e3
CAKE_CM3 = np.pi * 28**2 * 25 / 1e3
BALL_CM3 = 4 / 3 * np.pi * 30**3 / 1e3
SPINNER_CM3 = np.pi * 25**2 * (21 + 9 / 3) / 1e3
SAUCED_CM3 = DOME_CM3 + np.pi * 45.75**2 / 1e3
MUSHROOM_CM3 = np.pi * (2 / 3 * 35**3 + 25**2 * 30) / 1e3
SOUP_CM3 = np.pi * 8 * (45**2 + 45 * 57 + 57**2) / 3 / 1e3


def revolve_profile(profile, colour=WHITE, step_mm=2.0):
    """Revolve a `profile` that runs outwards from the Z axis."""
    profile = np.array(profile, float)
    segments = [
        np.linspace(start, end, int(np.linalg.norm(end - start) // step_mm) + 1, endpoint=False)
        for start, end in pairwise(profile)
    ]
    mesh = trimesh.creation.revolve(np.concatenate([*segments, profile[-1:]])[::-1], sections=160)
    return Mesh.from_uniform_colour(mesh.vertices / 1e3, np.array(mesh.faces), colour)


def make_arc(radius_mm, centre_mm, to_deg):
    """Return the profile of a sphere, from its top to the polar angle `to_deg`."""
    angles = np.radians(np.linspace(0, to_deg, 40))
    return [*zip(radius_mm * np.sin(angles), centre_mm + radius_mm * np.cos(angles), strict=True)]


def make_pot_of_dip(radius_mm, y_mm=0):
    """Return a pot 25 mm tall with a 2 mm wall, filled to 6 mm below its rim."""
    wall = [(radius_mm - 3, 24), (radius_mm - 2, 30), (radius_mm, 30), (radius_mm - 4, FLOOR_MM)]
    pot = concatenate_meshes([revolve_profile([(0, 24), wall[0]], RED), revolve_profile(wall)])
    return pot.apply_transform(make_translation([0, y_mm / 1e3, 0]))


def make_plate():
    return revolve_profile([(0, FLOOR_MM), *PLATE_EDGE])


def make_dome_on_plate():
    """Return the top 20 mm of a sphere of radius 32 mm, on the plate."""
    dome = make_arc(32, FLOOR_MM - 12, np.degrees(np.arccos(12 / 32)))
    return concatenate_meshes([revolve_profile(dome, RED), revolve_profile([dome[-1], *PLATE_EDGE])])


def make_cake_on_plate():
    return revolve_profile([(0, FLOOR_MM + 25), (28, FLOOR_MM + 25), (28, FLOOR_MM), *PLATE_EDGE])


def make_ball_on_plate():
    """Return a sphere on the plate. Its lowest 50° and the plate beneath them are occluded."""
    ball = revolve_profile(make_arc(30, FLOOR_MM + 30, 130), RED)
    return concatenate_meshes([ball, revolve_profile([(20, FLOOR_MM), *PLATE_EDGE])])


def make_spinner_on_plate():
    """Return a cylinder on a shallow cone. The cone is occluded, but most of the plate beneath it is observed."""
    cylinder = revolve_profile([(0, FLOOR_MM + 30), (25, FLOOR_MM + 30), (25, FLOOR_MM + 9)], RED)
    return concatenate_meshes([cylinder, revolve_profile([(6, FLOOR_MM), *PLATE_EDGE])])


def make_sauced_dome():
    """Return the dome on a 1 mm layer of sauce that covers the plate's floor."""
    dome = make_arc(32, FLOOR_MM - 11, np.degrees(np.arccos(12 / 32)))
    sauce = revolve_profile([*dome, (46.5, FLOOR_MM + 1)], RED)
    return concatenate_meshes([sauce, revolve_profile([(46.5, FLOOR_MM + 1), *PLATE_EDGE[1:]])])


def make_mushroom_on_table():
    """Return a hemisphere on a cylinder, whose top it occludes."""
    cap, stem = revolve_profile(make_arc(35, 30, 90)), revolve_profile([(25, 24), (25, 0)])
    return concatenate_meshes([cap, stem, make_table(25)])


def make_soup_in_plate():
    return revolve_profile([(0, FLOOR_MM + 8), (57, FLOOR_MM + 8), *PLATE_EDGE[1:]])


def make_ball_on_table():
    return concatenate_meshes([revolve_profile(make_arc(30, 30, 130), RED), make_table(20)])


def make_table(inner_mm=66):
    return revolve_profile([(inner_mm, 0), (130, 0)], (120, 80, 40), 4)


def apply_random_pose(mesh, rng):
    return mesh.apply_transform(make_translation(rng.uniform(-1, 1, 3)) @ make_rotation(rng.normal(0, 2, 3)))


def shuffle_vertices(mesh, rng):
    order = rng.permutation(len(mesh.vertices))
    return Mesh(mesh.vertices[order], np.argsort(order)[rng.permutation(mesh.faces)], mesh.colours[order])


def save_mesh(mesh, path, units_per_m=1.0):
    path.parent.mkdir(parents=True, exist_ok=True)
    trimesh.Trimesh(mesh.vertices * units_per_m, mesh.faces, vertex_colors=mesh.colours, process=False).export(path)
    return path
