"""An empty plate, reconstructed once for all the dishes that are served on it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.voxel_grid import SDFGrid
from foodscan.measurement.layers import has_colour
from foodscan.measurement.plate_interpolation import interpolate_plate_top
from foodscan.segmentation.plate_outline import Rim, find_rim
from foodscan.units import MM_PER_M

COARSE_SPACING_M = 0.004
LIP_WIDTH_CELLS = 2


@dataclass(frozen=True, eq=False)
class PlateModel:
    """A plate with Z up, resting on z = 0 and centred on the Z axis. Every dish on it uses the same frame."""

    observed: Surfels
    interpolated_top: Surfels
    """The surface that spans holes in the top side, such as a thin floor that was removed with the table."""
    sdf: SDFGrid
    mesh: Mesh
    """The isosurface of `sdf`."""
    rim: Rim

    @classmethod
    def from_scan(cls, scan: Mesh, inferred: Surfels, sdf: SDFGrid, mesh: Mesh) -> PlateModel:
        """Build the model from the upright `scan`, the `inferred` surface that completes it, and its reconstruction."""
        return cls(Surfels.from_mesh(scan), inferred[inferred.normals[:, 2] > 0], sdf, mesh, find_rim(scan.vertices))

    @cached_property
    def surface(self) -> Surfels:
        """The surface that a dish's scan can contain: `observed`, followed by `interpolated_top`."""
        return Surfels.concatenate([self.observed, self.interpolated_top])

    @cached_property
    def coarse_surface(self) -> Surfels:
        """`observed`, downsampled for coarse registration."""
        return self.observed.downsample_by_voxel(COARSE_SPACING_M)

    @cached_property
    def footprint_mask(self) -> BoolArray:
        """(X, Y) the columns of `sdf` that intersect the plate."""
        return (self.sdf.values < 0).any(axis=2)

    @cached_property
    def beneath_mask(self) -> BoolArray:
        """(X, Y, Z) the nodes of `sdf` between the plate and the table."""
        return ~np.logical_or.accumulate(self.sdf.values < 0, axis=2) & self.footprint_mask[..., None]

    @cached_property
    def inset_m(self) -> FloatArray:
        """(X, Y) the distance of each column of `sdf` inside the plate's outline."""
        return ndimage.distance_transform_edt(self.footprint_mask) * self.sdf.cell_m

    @cached_property
    def top_m(self) -> FloatArray:
        """(X, Y) the height of the top side in each column of `sdf`, or in the nearest one within the outline."""
        values = self.sdf.values
        indices = values.shape[2] - 1 - (values[..., ::-1] < 0).argmax(axis=2, keepdims=True)
        inside, outside = (np.take_along_axis(values, (indices + step) % values.shape[2], 2) for step in (0, 1))
        heights_cells = (indices + inside / np.minimum(inside - outside, -1e-6))[..., 0] + self.sdf.start[2] + 0.5
        nearest = ndimage.distance_transform_edt(~self.footprint_mask, return_distances=False, return_indices=True)
        return heights_cells[*nearest] * self.sdf.cell_m

    @cached_property
    def interpolated_mask(self) -> BoolArray:
        """(X, Y) the columns of `sdf` under `interpolated_top`, except for those at the lip."""
        mask = np.zeros_like(self.footprint_mask)
        mask[self.sdf.find_nearest_nodes(self.interpolated_top.points)[:2]] = True
        return ndimage.binary_closing(mask) & (self.inset_m > LIP_WIDTH_CELLS * self.sdf.cell_m)

    @cached_property
    def top_errors_m(self) -> FloatArray:
        """(X, Y) the largest plausible error of `top_m` that results from interpolation."""
        observed_mask, min_z_m = self.footprint_mask & ~self.interpolated_mask, float(self.observed.points[:, 2].min())
        return interpolate_plate_top(self.top_m, observed_mask, self.footprint_mask, self.sdf.cell_m, min_z_m).errors_m

    @cached_property
    def has_colour(self) -> bool:
        """Whether the plate's scan has colours."""
        return has_colour(self.observed)


def compute_rim_radius_mm(rim: Rim) -> float:
    """Return the mean rim radius as it is stored. Candidate plates are shortlisted by this value."""
    return round(rim.radius_m * MM_PER_M, 1)
