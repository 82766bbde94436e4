"""Surfels (oriented points with an area), and nearest-neighbour queries on them.

Registration and surface reconstruction operate on surfels, so they do not depend on mesh connectivity.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    UInt8Array,
    compute_dot_products,
    compute_norms,
    find_argmin_by_group,
    normalise_vectors,
    sum_by_group,
)
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.topology import compute_voxel_indices
from foodscan.geometry.transforms import transform_points

# Excludes the opposite side of a thin wall when the normals in a voxel are averaged.
MIN_SAME_SIDE_COSINE = 0.5
# The first two negative powers of the plastic number.
R2_SEQUENCE_STEPS = (0.7548776662, 0.5698402910)


@dataclass(frozen=True)
class SurfaceOffsets:
    """The offsets of N query points from their nearest surfels."""

    nearest_indices: IntArray
    """(N,) surfel indices; 0 where no surfel is within the search radius."""
    normal_distance_m: FloatArray
    """(N,) signed distance along the surfel's normal; infinite where no surfel is within the search radius."""
    tangential_distance_m: FloatArray
    """(N,) distance in the surfel's tangent plane, which is large only beyond the boundary of the surface."""


@dataclass(frozen=True, eq=False)
class Surfels:
    """A surface represented by N oriented points."""

    points: FloatArray
    """(N, 3) positions in metres."""
    normals: FloatArray
    """(N, 3) outward unit normals."""
    areas_m2: FloatArray
    """(N,) surface area that each point represents."""
    colours: UInt8Array
    """(N, 3) sRGB."""

    @classmethod
    def from_mesh(cls, mesh: Mesh) -> Surfels:
        """Return one surfel for each vertex of `mesh`, in the same order."""
        area_vectors = sum_by_group(mesh.faces.ravel(), mesh.area_vectors.repeat(3, axis=0), len(mesh.vertices)) / 3
        return cls(mesh.vertices, normalise_vectors(area_vectors), compute_norms(area_vectors), mesh.colours)

    @classmethod
    def from_samples(cls, mesh: Mesh, count: int) -> Surfels:
        """Return `count` surfels of equal area, distributed deterministically over the faces of `mesh`."""
        cumulative_areas_m2, indices = np.cumsum(mesh.areas_m2, dtype=float), np.arange(count)
        area_m2 = cumulative_areas_m2[-1] / count
        face_indices = np.searchsorted(cumulative_areas_m2, (indices + 0.5) * area_m2)
        # The sorted pairs of a low-discrepancy sequence divide the unit interval into barycentric weights.
        low, high = np.sort(np.outer(R2_SEQUENCE_STEPS, indices) % 1, axis=0)[..., None]
        first, second, third = mesh.corners.take(face_indices, axis=1)
        return cls(
            points=low * first + (high - low) * second + (1 - high) * third,
            normals=normalise_vectors(mesh.area_vectors[face_indices]),
            areas_m2=np.full(count, area_m2),
            colours=mesh.colours[mesh.faces[face_indices, 0]],
        )

    @classmethod
    def concatenate(cls, sets: Sequence[Surfels]) -> Surfels:
        """Return the surfels of all `sets`, in order."""
        return cls(*(np.concatenate([getattr(surfels, field.name) for surfels in sets]) for field in fields(cls)))

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, selection: BoolArray | IntArray) -> Surfels:
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return Surfels(*(getattr(self, field.name).take(indices, axis=0) for field in fields(self)))

    @property
    def area_m2(self) -> float:
        """The total area."""
        return float(self.areas_m2.sum())

    @cached_property
    def tree(self) -> KDTree:
        """A k-d tree of `points`."""
        return KDTree(self.points, balanced_tree=False, compact_nodes=False)

    def apply_transform(self, transform: FloatArray) -> Surfels:
        """Return the surfels after the (4, 4) rigid `transform`."""
        points = transform_points(transform, self.points)
        return replace(self, points=points, normals=self.normals @ transform[:3, :3].T)

    def downsample_by_voxel(self, voxel_m: float) -> Surfels:
        """Return one surfel for each occupied voxel of edge length `voxel_m`. The total area is preserved."""
        voxel_indices, voxel_count = compute_voxel_indices(self.points, voxel_m)
        positive_areas_m2 = self.areas_m2 + 1e-15
        voxel_areas_m2 = np.bincount(voxel_indices, positive_areas_m2, voxel_count).astype(float, copy=False)
        moments = sum_by_group(voxel_indices, self.points * positive_areas_m2[:, None], voxel_count)
        centroids = moments / voxel_areas_m2[:, None]
        # The centroid of a curved patch lies off the surface, so the nearest surfel represents the voxel.
        distances_m = compute_norms(self.points - centroids[voxel_indices])
        representatives = self[find_argmin_by_group(voxel_indices, distances_m, voxel_count)]
        is_same_side = compute_dot_products(self.normals, representatives.normals[voxel_indices]) > MIN_SAME_SIDE_COSINE
        normal_sums = sum_by_group(voxel_indices, self.normals * (self.areas_m2 * is_same_side)[:, None], voxel_count)
        return Surfels(representatives.points, normalise_vectors(normal_sums), voxel_areas_m2, representatives.colours)

    def downsample_to_count(self, count: int) -> Surfels:
        """Return approximately `count` evenly spaced surfels."""
        return self.downsample_by_voxel(np.sqrt(self.area_m2 / count))

    def compute_offsets(self, points: FloatArray, search_radius_m: float = np.inf) -> SurfaceOffsets:
        """Return the offset of each query point from its nearest surfel.

        Args:
            points: (N, 3) query points.
            search_radius_m: Maximum distance to a surfel. A small radius is much faster.
        """
        distances_m, nearest_indices = self.tree.query(points, distance_upper_bound=search_radius_m)
        has_neighbour = nearest_indices < len(self)
        nearest_indices = np.where(has_neighbour, nearest_indices, 0)
        offsets_m = points - self.points.take(nearest_indices, axis=0)
        normal_distance_m = compute_dot_products(offsets_m, self.normals.take(nearest_indices, axis=0))
        tangential_distance_m = np.sqrt(np.maximum(distances_m**2 - normal_distance_m**2, 0))
        return SurfaceOffsets(
            nearest_indices, np.where(has_neighbour, normal_distance_m, np.inf), tangential_distance_m
        )

    def has_neighbour_within(self, points: FloatArray, search_radius_m: float) -> BoolArray:
        """Return the (N,) mask of the (N, 3) `points` that have a surfel within `search_radius_m`."""
        return np.isfinite(self.tree.query(points, distance_upper_bound=search_radius_m)[0])

    def find_approximate_nearest(self, points: FloatArray) -> IntArray:
        """Return the (N,) index of a surfel that is at most twice as far from each point as its nearest surfel.

        For distant `points`, this is several times faster than an exact search.
        """
        return self.tree.query(points, eps=1.0)[1]

    def transfer_colours(self, mesh: Mesh) -> Mesh:
        """Return `mesh` with each vertex in the colour of its approximate nearest surfel."""
        return replace(mesh, colours=self.colours[self.find_approximate_nearest(mesh.vertices)])
