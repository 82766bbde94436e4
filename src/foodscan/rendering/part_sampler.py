"""Looks up the colour of mesh parts at ray intersections."""

from collections.abc import Sequence

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster, RayHits
from foodscan.geometry.srgb import to_linear
from foodscan.ingest.colour_baking import sample_texture
from foodscan.ingest.mesh_parts import MeshPart


class PartSampler:
    """The parts of one surface, with a ray caster whose face indices run through all of them.

    Args:
        parts: Meshes with a texture, vertex colours or both.
        thread_count: Threads for ray casting.
    """

    def __init__(self, parts: Sequence[MeshPart], thread_count: int = 1) -> None:
        self.parts = parts
        meshes = [
            Mesh.from_uniform_colour(part.vertices, part.faces, (255, 255, 255))
            if part.colours is None
            else Mesh(part.vertices, part.faces, part.colours)
            for part in parts
        ]
        self.ray_caster = RayCaster(concatenate_meshes(meshes), thread_count)
        self.corner_uvs = np.concatenate(
            [
                np.zeros((len(part.faces), 3, 2), np.float32) if part.corner_uvs is None else part.corner_uvs
                for part in parts
            ]
        )
        self._face_offsets = np.cumsum([0, *(len(part.faces) for part in parts)])

    def get_part_indices(self, hits: RayHits) -> IntArray:
        """Return the (N,) index of the part that each ray hit, or -1 for a miss."""
        return np.searchsorted(self._face_offsets, hits.face_indices, side="right") - 1

    def interpolate_uvs(self, hits: RayHits) -> FloatArray:
        """Return the (N, 2) texture coordinates at `hits`. They are undefined for a miss."""
        return _interpolate_corners(self.corner_uvs.take(hits.face_indices, axis=0), hits)

    def interpolate_vertex_colours(self, hits: RayHits) -> FloatArray:
        """Return the (N, 3) linear vertex colours at `hits`. They are undefined for a miss."""
        mesh = self.ray_caster.mesh
        corner_colours = mesh.colours.take(mesh.faces.take(hits.face_indices, axis=0), axis=0)
        return _interpolate_corners(to_linear(corner_colours), hits)

    def sample_albedo(self, hits: RayHits) -> FloatArray:
        """Return the (N, 3) linear colours at (N,) `hits`, and 0 for a miss."""
        part_indices = self.get_part_indices(hits)
        albedo = np.zeros((len(part_indices), 3), np.float32)
        for part_index in np.flatnonzero(np.bincount(part_indices + 1)[1:]).tolist():
            part, rows = self.parts[part_index], np.flatnonzero(part_indices == part_index)
            part_hits = RayHits(hits.face_indices[rows], hits.distances[rows], hits.u[rows], hits.v[rows])
            material = part.material
            colours = np.ones(3, np.float32) if material.base_colour is None else material.base_colour
            if part.colours is not None:
                colours = colours * self.interpolate_vertex_colours(part_hits)
            if material.image is not None:
                texels = sample_texture(material.image, self.interpolate_uvs(part_hits), material.wrap_modes)
                colours = colours * to_linear(texels)
            albedo[rows] = colours
        return albedo


def _interpolate_corners(corner_values: FloatArray, hits: RayHits) -> FloatArray:
    weights = np.where(hits.face_indices[:, None] >= 0, hits.barycentric_weights, 0)
    return np.einsum("nc,nck->nk", weights, corner_values)
