"""Local shape statistics of a food's observed surface, which predict the error of what the scan does not resolve."""

from dataclasses import dataclass

import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, compute_norms, normalise_vectors
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels

SAMPLE_SPACING_M = 0.003
# At `SAMPLE_SPACING_M`, this many neighbours span about 15 mm.
NEIGHBOUR_COUNT = 24
MAX_SIDE_NORMAL_Z = 0.7
MAX_WALL_NORMAL_Z = 0.6
# The edges of a decimated mesh can be much longer than any scanner's voxels.
MAX_RESOLUTION_M = 0.006


@dataclass(frozen=True)
class SurfaceStatistics:
    """N evenly spaced samples of a surface, and the shape of the neighbourhood of each."""

    samples: Surfels
    asphericity: FloatArray
    """(N,) RMS difference between the normals and those of the best-fitting sphere or plane. 0.1 on an orange."""
    groove_strength: FloatArray
    """(N,) on a steep wall, how far the normals above and below tilt towards each other. 0 on a convex wall."""

    @classmethod
    def from_surfels(cls, surface: Surfels) -> SurfaceStatistics:
        """Sample `surface`, which has +Z up, and compute the statistics."""
        samples = surface.downsample_by_voxel(SAMPLE_SPACING_M)
        neighbours = samples.tree.query(samples.points, min(NEIGHBOUR_COUNT, len(samples)))[1].reshape(len(samples), -1)
        points, normals = samples.points[neighbours], samples.normals[neighbours]
        mean_normals = normals.mean(axis=1, keepdims=True)

        # On a sphere the normals are a linear function of position, whose slope is the curvature.
        point_offsets, normal_offsets = points - points.mean(axis=1, keepdims=True), normals - mean_normals
        curvatures = (point_offsets * normal_offsets).sum(axis=(1, 2)) / ((point_offsets**2).sum(axis=(1, 2)) + 1e-18)
        residuals = normal_offsets - curvatures[:, None, None] * point_offsets
        asphericity = np.sqrt((residuals**2).sum(axis=2).mean(axis=1))

        wall_normal_z = normalise_vectors(mean_normals)[..., 2]
        tilts, is_above = normals[..., 2] - wall_normal_z, points[..., 2] > samples.points[:, 2:]
        ceiling_tilt, floor_tilt = (-tilts.clip(max=0) * is_above).sum(axis=1), (tilts.clip(0) * ~is_above).sum(axis=1)
        is_wall = np.abs(wall_normal_z[:, 0]) < MAX_WALL_NORMAL_Z
        return cls(samples, asphericity, is_wall * np.minimum(ceiling_tilt, floor_tilt) / (NEIGHBOUR_COUNT / 2))

    def select_samples(self, mask: BoolArray) -> SurfaceStatistics:
        """Return the statistics of the samples in the (N,) `mask`."""
        return SurfaceStatistics(self.samples[mask], self.asphericity[mask], self.groove_strength[mask])

    @property
    def side_asphericity(self) -> float:
        """The mean asphericity of the sides, from which the occluded surface is extrapolated."""
        weights_m2 = self.samples.areas_m2 * (self.samples.normals[:, 2] < MAX_SIDE_NORMAL_Z)
        return float(weights_m2 @ self.asphericity / max(weights_m2.sum(), 1e-12))

    @property
    def groove_area_m2(self) -> float:
        """The area of the walls, weighted by their groove strength."""
        return float(self.samples.areas_m2 @ self.groove_strength)


def estimate_resolution_m(scan: Mesh) -> float:
    """Return the scanner's voxel size. In a mesh from marching cubes, that is the median edge length."""
    edges = scan.vertices[scan.faces[:, 0]] - scan.vertices[scan.faces[:, 1]]
    return min(float(np.median(compute_norms(edges))), MAX_RESOLUTION_M)
