"""Bakes a part's base colour, image and vertex colours into one sRGB colour per vertex."""

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import FloatArray, IntArray, UInt8Array
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.srgb import to_linear, to_srgb
from foodscan.geometry.subdivision import split_long_edges
from foodscan.ingest.mesh_parts import MeshPart, WrapMode


def bake_colours(part: MeshPart, max_textured_edge_m: float = np.inf) -> Mesh:
    """Return `part` with its final vertex colours, or with the default colour if it has no colour data.

    Args:
        part: A mesh or point cloud in metres.
        max_textured_edge_m: A textured part is subdivided to this edge length first, and is split at its UV seams.
    """
    vertices, faces, material = part.vertices, part.faces, part.material
    layers = [] if part.colours is None else [part.colours]
    if material.image is not None and part.corner_uvs is not None:
        vertex_indices, uvs, faces = split_uv_seams(faces, part.corner_uvs, len(vertices))
        attributes = np.hstack([vertices[vertex_indices], uvs, *(to_linear(layer[vertex_indices]) for layer in layers)])
        attributes, faces = split_long_edges(attributes, faces, max_textured_edge_m)
        vertices = attributes[:, :3]
        layers = [to_srgb(attributes[:, 5:])] if layers else []
        layers.append(sample_texture(material.image, attributes[:, 3:5], material.wrap_modes))
    if material.base_colour is None and len(layers) < 2:
        return Mesh(vertices, faces, layers[0]) if layers else Mesh.from_uniform_colour(vertices, faces)
    linear_colours = np.ones((len(vertices), 3), np.float32)
    if material.base_colour is not None:
        linear_colours *= material.base_colour
    for layer in layers:
        linear_colours *= to_linear(layer)
    return Mesh(vertices, faces, to_srgb(linear_colours))


def sample_texture(image: UInt8Array, uvs: FloatArray, wrap_modes: tuple[WrapMode, WrapMode]) -> UInt8Array:
    """Return (N, 3) bilinear samples of `image` at the (N, 2) `uvs`, whose origin is the bottom left corner."""
    height, width = image.shape[:2]
    rows = _convert_to_texels(1 - uvs[:, 1], height, wrap_modes[1])
    columns = _convert_to_texels(uvs[:, 0], width, wrap_modes[0])
    return np.column_stack(
        [
            ndimage.map_coordinates(image[..., channel], (rows, columns), order=1, mode="grid-wrap")
            for channel in range(3)
        ]
    )


def _convert_to_texels(coordinates: FloatArray, size_px: int, wrap_mode: WrapMode) -> FloatArray:
    if wrap_mode == "mirror":
        coordinates = 1 - np.abs(coordinates % 2 - 1)
    texels = coordinates * size_px - 0.5
    return texels if wrap_mode == "repeat" else texels.clip(0, size_px - 1)


def split_uv_seams(faces: IntArray, corner_uvs: FloatArray, vertex_count: int) -> tuple[IntArray, FloatArray, IntArray]:
    """Duplicate the vertices whose corners differ in UV. Return each vertex's source index and UV, and the faces."""
    vertex_indices, corner_uvs = faces.flatten(), np.nan_to_num(corner_uvs, posinf=0, neginf=0).reshape(-1, 2)
    uvs = np.zeros((vertex_count, 2), corner_uvs.dtype)
    uvs[vertex_indices] = corner_uvs
    differs = uvs.take(vertex_indices, axis=0) != corner_uvs
    seam_corners = np.flatnonzero(differs[:, 0] | differs[:, 1])
    source_indices = np.concatenate([np.arange(vertex_count), vertex_indices[seam_corners]])
    vertex_indices[seam_corners] = vertex_count + np.arange(len(seam_corners))
    return source_indices, np.concatenate([uvs, corner_uvs[seam_corners]]), vertex_indices.reshape(-1, 3)
