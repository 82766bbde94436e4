"""Meals of analytic solids, whose depth and occupancy are known without ray casting."""

import numpy as np
import trimesh

from foodscan.geometry.mesh import FIRST_FOOD_LABEL, PLATE_LABEL, Meal, Mesh, concatenate_meshes
from foodscan.geometry.transforms import make_translation
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.views import render_views

RED, LIGHT_GREY = (200, 20, 20), (220, 220, 220)
BALL_CENTRE, BALL_RADIUS_M = np.array([0.03, -0.01, 0.034]), 0.03
SLAB_CENTRE, SLAB_SIZE = np.array([0, 0, 0.002]), np.array([0.2, 0.16, 0.004])


def make_labelled_mesh(shape, centre, colour, label):
    mesh = Mesh.from_uniform_colour(shape.vertices, shape.faces, colour)
    return mesh.apply_transform(make_translation(centre)).assign_label(label)


def make_ball(centre=BALL_CENTRE, radius_m=BALL_RADIUS_M):
    return make_labelled_mesh(trimesh.creation.icosphere(4, radius_m), centre, RED, FIRST_FOOD_LABEL)


def make_slab(centre=SLAB_CENTRE, subdivision_count=0):
    box = trimesh.creation.box(SLAB_SIZE)
    for _ in range(subdivision_count):
        box = box.subdivide()
    return make_labelled_mesh(box, centre, LIGHT_GREY, PLATE_LABEL)


def assemble_meal(plate, food):
    return Meal(concatenate_meshes([plate, food]), plate, food)


def make_ball_on_slab():
    return assemble_meal(make_slab(), make_ball())


def compute_ball_sdf_m(points):
    """Return the signed distances from the default ball, negative inside."""
    return np.linalg.norm(points - BALL_CENTRE, axis=-1) - BALL_RADIUS_M


def compute_slab_sdf_m(points):
    """Return the signed Chebyshev distances from the default slab, negative inside."""
    return (np.abs(points - SLAB_CENTRE) - SLAB_SIZE / 2).max(axis=-1)


def render_small_views(meal, seed=0, thread_count=1, **overrides):
    defaults = {"views": 2, "width": 80, "height": 64, "renderer": "raycast", "gpu": False}
    return list(render_views(meal, RenderOptions(**defaults | overrides), (seed, "test"), thread_count))
