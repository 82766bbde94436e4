"""The triangle mesh, the meshes of a dataset item, and surface sampling.

This module depends on NumPy alone, so that datasets open without a 3D library.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    UInt8Array,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
    sum_by_group,
)
from foodscan.geometry.transforms import transform_points

DEFAULT_COLOUR = (200, 200, 200)
PLATE_LABEL = 1
FIRST_FOOD_LABEL = 2


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh whose faces wind anticlockwise when viewed from outside."""

    vertices: FloatArray
    """(V, 3) positions in metres."""
    faces: IntArray
    """(F, 3) vertex indices."""
    colours: UInt8Array
    """(V, 3) sRGB."""
    labels: UInt8Array | None = None
    """(F,) mask value of each face: `PLATE_LABEL`, or `FIRST_FOOD_LABEL` and above for the pieces of food."""

    @classmethod
    def from_uniform_colour(cls, vertices: FloatArray, faces: IntArray, colour: Sequence[int] = DEFAULT_COLOUR) -> Mesh:
        """Return a mesh in which every vertex has the sRGB `colour`."""
        return cls(vertices, faces, np.tile(np.array(colour, np.uint8), (len(vertices), 1)))

    @cached_property
    def corners(self) -> FloatArray:
        """(3, F, 3) positions of the first, second and third vertex of every face."""
        return self.vertices.take(self.faces.T, axis=0)

    @cached_property
    def area_vectors(self) -> FloatArray:
        """(F, 3) outward face normals, scaled by the face areas in m²."""
        first, second, third = self.corners
        return np.cross(second - first, third - first) / 2

    @cached_property
    def areas_m2(self) -> FloatArray:
        """(F,) face areas."""
        return compute_norms(self.area_vectors)

    @cached_property
    def centroids(self) -> FloatArray:
        """(F, 3) face centroids."""
        return self.corners.sum(axis=0) / 3

    @cached_property
    def vertex_normals(self) -> FloatArray:
        """(V, 3) unit normals: the area-weighted means of the normals of the adjacent faces."""
        corner_vectors = self.area_vectors.repeat(3, axis=0)
        return normalise_vectors(sum_by_group(self.faces.ravel(), corner_vectors, len(self.vertices)))

    @cached_property
    def bounds(self) -> FloatArray:
        """(2, 3) minimum and maximum corner of the axis-aligned bounding box."""
        return np.array([[axis.min() for axis in self.vertices.T], [axis.max() for axis in self.vertices.T]])

    @property
    def volume_m3(self) -> float:
        """The volume of a watertight mesh, by the divergence theorem."""
        return float(compute_dot_products(self.centroids - self.bounds[0], self.area_vectors).sum(dtype=float) / 3)

    def apply_transform(self, transform: FloatArray) -> Mesh:
        """Return the mesh after the (4, 4) `transform`, which must not contain a reflection."""
        return replace(self, vertices=transform_points(transform, self.vertices))

    def assign_label(self, label: int) -> Mesh:
        """Return the mesh with the mask value `label` on every face."""
        return replace(self, labels=np.full(len(self.faces), label, np.uint8))

    def flip_faces(self) -> Mesh:
        """Return the mesh with the winding of every face reversed."""
        return replace(self, faces=self.faces[:, ::-1])

    def select_faces(self, face_mask: BoolArray) -> Mesh:
        """Return the submesh of the faces in the (F,) `face_mask`, without unreferenced vertices."""
        faces = self.faces[face_mask]
        is_referenced = np.zeros(len(self.vertices), bool)
        is_referenced[faces] = True
        new_indices = np.cumsum(is_referenced) - 1
        labels = None if self.labels is None else self.labels[face_mask]
        return Mesh(self.vertices[is_referenced], new_indices[faces], self.colours[is_referenced], labels)


@dataclass(frozen=True)
class Meal:
    """The watertight, outward-facing, coloured and labelled meshes of one item.

    +Z is up, the table is the plane z = 0, and the centre of the plate is on the Z axis.
    """

    dish: Mesh
    """The union of plate and food. For food without a plate, this is `food` itself."""
    plate: Mesh | None
    """None for food directly on the table, and for a dish whose plate is unknown."""
    food: Mesh | None
    """None for a dish in which no food could be segmented from the plate."""


def concatenate_meshes(meshes: Sequence[Mesh]) -> Mesh:
    """Return `meshes` as one mesh, without welding. The result has labels only if every input has them."""
    vertex_offsets = np.cumsum([0] + [len(mesh.vertices) for mesh in meshes[:-1]])
    labels = [mesh.labels for mesh in meshes if mesh.labels is not None]
    return Mesh(
        np.concatenate([mesh.vertices for mesh in meshes]),
        np.concatenate([mesh.faces + offset for mesh, offset in zip(meshes, vertex_offsets, strict=True)]),
        np.concatenate([mesh.colours for mesh in meshes]),
        np.concatenate(labels) if len(labels) == len(meshes) else None,
    )


def compute_edge_keys(faces: IntArray) -> IntArray:
    """Return (F, 3) keys of the undirected edges: `min_index << 32 | max_index`. Edge k starts at corner k."""
    starts = faces.astype(np.int64)
    ends = np.roll(starts, -1, axis=1)
    return np.minimum(starts, ends) << 32 | np.maximum(starts, ends)


def sample_surface(mesh: Mesh, count: int, rng: np.random.Generator) -> tuple[FloatArray, IntArray]:
    """Sample points on a mesh, uniformly by area.

    Args:
        mesh: The surface to sample.
        count: Number of samples.
        rng: Source of randomness.

    Returns:
        (count, 3) points in random order, and the (count,) index of the face that contains each point.
    """
    cumulative_areas_m2 = np.cumsum(mesh.areas_m2, dtype=float)
    # Stratified samples cluster less than independent ones.
    area_fractions = (np.arange(count) + rng.random(count)) / count
    face_indices = rng.permutation(np.searchsorted(cumulative_areas_m2, area_fractions * cumulative_areas_m2[-1]))
    barycentric_weights = rng.dirichlet(np.ones(3), count)
    return np.einsum("nc,cnd->nd", barycentric_weights, mesh.corners[:, face_indices]), face_indices
