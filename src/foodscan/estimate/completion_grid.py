"""The view-aligned, anisotropic voxel grid on which food is completed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from foodscan.estimate.occlusion_volume import OcclusionVolume
from foodscan.geometry.arrays import FloatArray, IntArray
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.transforms import make_rotation, make_translation, transform_points
from foodscan.geometry.voxel_grid import TRUNCATION_CELLS, SDFGrid

NODE_COUNT = 130_000
# The volume of thin food is most sensitive to its height, so the grid is finer along z.
CELL_ASPECT = np.array([1.0, 1.0, 0.6])
MARGIN_M = 0.004


@dataclass(frozen=True)
class CompletionGrid:
    """Nodes around the food, in view coordinates: Z is up, and +X is the camera's horizontal viewing direction."""

    view_to_table: FloatArray
    origin_m: FloatArray
    """(3,) position of node (0, 0, 0), in view coordinates."""
    spacing_m: FloatArray
    """(3,) cell size along each axis."""
    shape: tuple[int, ...]

    @classmethod
    def from_occlusion_volume(cls, volume: OcclusionVolume) -> CompletionGrid:
        """Return a grid of about `NODE_COUNT` nodes that covers every possible position of the food."""
        view_direction = volume.food_points.mean(axis=0) - volume.observation.camera_centre
        view_to_table = make_rotation([0, 0, np.arctan2(view_direction[1], view_direction[0])])
        view_points = transform_points(view_to_table.T, volume.food_points)
        lower_m, upper_m = view_points.min(axis=0), view_points.max(axis=0)
        cotangent = np.hypot(*view_direction[:2]) / -view_direction[2]
        floor_height_m, rim_height_m = volume.support.height_range_m
        # Food may lie behind its observed surface, and also in front of it where a higher rim occludes it.
        front_margin_m = cotangent * max(rim_height_m - lower_m[2], 0)
        lower_m = np.array([lower_m[0] - front_margin_m, lower_m[1], floor_height_m]) - MARGIN_M
        upper_m = upper_m + np.array([cotangent * upper_m[2] / 2, 0, 0]) + MARGIN_M
        spacing_m = np.cbrt(((upper_m - lower_m) / CELL_ASPECT).prod() / NODE_COUNT) * CELL_ASPECT
        return cls(view_to_table, lower_m, spacing_m, tuple(np.ceil((upper_m - lower_m) / spacing_m).astype(int) + 1))

    @cached_property
    def nodes(self) -> FloatArray:
        """(X, Y, Z, 3) node positions in table coordinates."""
        indices = np.moveaxis(np.indices(self.shape, np.float32), 0, -1)
        return transform_points(self.grid_to_table.astype(np.float32), indices)

    @cached_property
    def grid_to_table(self) -> FloatArray:
        """(4, 4) transform from grid coordinates, in cells, to table coordinates."""
        return self.view_to_table @ make_translation(self.origin_m) @ np.diag([*self.spacing_m, 1])

    def to_grid_coordinates(self, points: FloatArray) -> FloatArray:
        """Convert (..., 3) `points` from table coordinates to cells."""
        return transform_points(np.linalg.inv(self.grid_to_table), points)

    def find_nearest_nodes(self, grid_points: FloatArray) -> tuple[IntArray, ...]:
        """Return the indices, one array for each axis, of the nodes nearest to (N, 3) `grid_points` in cells."""
        return tuple(np.rint(grid_points).astype(int).clip(0, np.array(self.shape) - 1).T)

    def extract_isosurface(self, sdf_m: FloatArray) -> Mesh:
        """Return the watertight zero level set of the (X, Y, Z) `sdf_m`, in table coordinates."""
        values = (sdf_m / self.spacing_m[0]).clip(-TRUNCATION_CELLS, TRUNCATION_CELLS).astype(np.float32)
        mesh = SDFGrid(values, np.zeros(3, int), 1.0).resolve_ambiguous_cells().extract_isosurface()
        return mesh.apply_transform(self.grid_to_table @ make_translation([-0.5] * 3))
