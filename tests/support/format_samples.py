"""A box and a texture with known values, for the tests of the mesh and point cloud formats."""

from io import BytesIO

import numpy as np
import pytest
from PIL import Image

from foodscan.ingest.colour_baking import bake_colours
from foodscan.ingest.mesh_reader import read_mesh_file

BOX_VOLUME_M3 = 0.06 * 0.04 * 0.02
BOX_VERTICES = np.array([(x, y, z) for x in (0, 0.06) for y in (0, 0.04) for z in (0, 0.02)])
BOX_QUADS = np.array([(0, 1, 3, 2), (4, 6, 7, 5), (0, 4, 5, 1), (2, 3, 7, 6), (0, 2, 6, 4), (1, 5, 7, 3)])
BOX_TRIANGLES = BOX_QUADS[:, [0, 1, 2, 0, 2, 3]].reshape(-1, 3)
# The quadrants of the texture.
TOP_LEFT, TOP_RIGHT, BOTTOM_LEFT, BOTTOM_RIGHT = (200, 30, 30), (30, 200, 30), (30, 30, 200), (220, 220, 40)
# One colour in both encodings, by the transfer function of IEC 61966-2-1.
SRGB_COLOUR, LINEAR_COLOUR = (188, 89, 7), (0.5029, 0.0999, 0.002125)


def encode_texture(image_format="PNG"):
    """Return a lossless 16 × 16 image with four uniform quadrants."""
    quadrants = Image.fromarray(np.uint8([[TOP_LEFT, TOP_RIGHT], [BOTTOM_LEFT, BOTTOM_RIGHT]]))
    buffer = BytesIO()
    quadrants.resize((16, 16), Image.Resampling.NEAREST).save(buffer, image_format, lossless=True)
    return buffer.getvalue()


def read_baked_colours(path):
    """Return the distinct vertex colours of the file at `path`."""
    return {tuple(colour) for part in read_mesh_file(path).parts for colour in bake_colours(part).colours.tolist()}


def assert_uniform_colour(path, expected_colour):
    (colour,) = read_baked_colours(path)
    assert colour == pytest.approx(expected_colour, abs=1)
    assert not read_mesh_file(path).diagnostics


def format_diagnostics(path):
    """Return the code and the message of each diagnostic of the file at `path`, as one string."""
    return " ".join(f"{diagnostic.code}: {diagnostic}" for diagnostic in read_mesh_file(path).diagnostics)
