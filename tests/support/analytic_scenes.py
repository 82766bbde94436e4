"""Scans of several objects on a table, rasterised from height functions. Lengths are in millimetres."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.transforms import make_translation
from support.analytic_meshes import RED, WHITE, make_arc, revolve_profile

WOOD, CRUST, STEEL, BLUE = (120, 80, 40), (200, 140, 70), (170, 172, 176), (60, 90, 160)
BUN_RADIUS_MM = 30
BUN_CM3 = 2 / 3 * np.pi * BUN_RADIUS_MM**3 / 1e3


@dataclass(frozen=True)
class Layer:
    """A solid on the table, whose `compute_height_mm` maps x and y to a height, or to 0 outside it."""

    compute_height_mm: Callable
    colour: tuple[int, int, int]


def make_box(length_mm, width_mm, height_mm, colour, x_mm=0, y_mm=0):
    return Layer(lambda x, y: height_mm * ((abs(x - x_mm) < length_mm / 2) & (abs(y - y_mm) < width_mm / 2)), colour)


def make_disc(radius_mm, height_mm, colour):
    return Layer(lambda x, y: height_mm * (np.hypot(x, y) < radius_mm), colour)


def make_tray(length_mm, width_mm):
    """Return a tray with a floor at 3 mm and a rim at 18 mm."""

    def compute_height_mm(x, y):
        inset_mm = np.minimum(length_mm / 2 - abs(x), width_mm / 2 - abs(y))
        return np.interp(inset_mm, [0, 0.1, 5, 15], [0, 18, 18, 3])

    return Layer(compute_height_mm, BLUE)


def make_table_scan(*layers, covered_discs=(), half_size_mm=(130, 130), has_table=True):
    """Return the table and `layers`, without what the (x, y, radius) `covered_discs` occlude."""
    x, y = np.meshgrid(*(np.arange(-half_mm, half_mm + 1, 2.5) for half_mm in half_size_mm), indexing="ij")
    layers = [Layer(lambda x, y: 0 * x, WOOD), *layers]
    heights_mm = np.array([layer.compute_height_mm(x, y).ravel() for layer in layers])
    vertices = np.column_stack([x.ravel(), y.ravel(), heights_mm.max(axis=0)]) / 1e3
    indices = np.arange(x.size).reshape(x.shape)
    quads = np.stack([indices[:-1, :-1], indices[1:, :-1], indices[1:, 1:], indices[:-1, 1:]], axis=-1).reshape(-1, 4)
    colours = np.array([layer.colour for layer in layers], np.uint8)[heights_mm.argmax(axis=0)]
    mesh = Mesh(vertices, np.concatenate([quads[:, :3], quads[:, [0, 2, 3]]]), colours)
    is_visible = has_table | (mesh.centroids[:, 2] > 0)
    for x_mm, y_mm, radius_mm in covered_discs:
        is_visible &= np.hypot(*(mesh.centroids[:, :2] * 1e3 - [x_mm, y_mm]).T) > radius_mm
    return mesh.select_faces(is_visible)


def move_mesh(mesh, x_mm=0, y_mm=0, z_mm=0):
    return mesh.apply_transform(make_translation(np.array([x_mm, y_mm, z_mm]) / 1e3))


def make_bun():
    return revolve_profile(make_arc(BUN_RADIUS_MM, 0, 90), CRUST)


def make_bun_on(*layers, height_mm=0, **options):
    """Return a scan of the bun at `height_mm`, on `layers`."""
    table = make_table_scan(*layers, covered_discs=[(0, 0, BUN_RADIUS_MM)], **options)
    return concatenate_meshes([table, move_mesh(make_bun(), z_mm=height_mm)])


def make_cup(level_mm):
    """Return a cup 70 mm tall, whose inside is flat at `level_mm`."""
    inside = revolve_profile([(0, level_mm), (28, level_mm)], RED, 4)
    return concatenate_meshes([inside, revolve_profile([(28, level_mm), (30, 70), (34, 70), (31, 0)], WHITE, 4)])
