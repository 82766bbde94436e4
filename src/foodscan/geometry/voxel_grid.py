"""Signed distance fields (SDFs) on voxel grids, narrow bands and isosurface extraction. Values are negative inside."""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from scipy.fft import next_fast_len
from skimage.measure import marching_cubes

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, make_box_slices
from foodscan.geometry.mesh import Mesh

# A value closer to zero would place several vertices on one node, and produce zero-area faces.
MIN_ABS_VALUE_CELLS = 0.01
TRUNCATION_CELLS = 2.0
_CELL_CORNERS = np.array(list(product((0, 1), repeat=3)))


@dataclass(frozen=True, eq=False)
class SDFGrid:
    """A truncated SDF on a box of a global lattice.

    Lattice node (i, j, k) is at (i + ½, j + ½, k + ½) × `cell_m`, so grids with the same `cell_m` are aligned.
    """

    values: FloatArray
    """(X, Y, Z) float32 signed distances, in cells. They are accurate only near the surface."""
    start: IntArray
    """(3,) lattice index of the first node."""
    cell_m: float

    @classmethod
    def from_points(cls, points: FloatArray, cell_m: float, margin_cells: int) -> SDFGrid:
        """Return an empty grid that encloses (N, 3) `points` and `margin_cells`, padded to a fast FFT size."""
        start = np.floor(points.min(axis=0) / cell_m).astype(int) - margin_cells
        end = np.ceil(points.max(axis=0) / cell_m).astype(int) + margin_cells
        shape = [next_fast_len(int(size), real=True) for size in end - start]
        return cls(np.full(shape, TRUNCATION_CELLS, np.float32), start, cell_m)

    @property
    def end(self) -> IntArray:
        """(3,) lattice index one past the last node."""
        return self.start + self.values.shape

    def replace_values(self, values: FloatArray) -> SDFGrid:
        """Return a grid with the same box and the (X, Y, Z) `values`."""
        return replace(self, values=values.astype(np.float32, copy=False))

    def compute_axes_m(self) -> list[FloatArray]:
        """Return the x, y and z coordinates of the nodes, shaped to broadcast against `values`."""
        return [(axis + 0.5) * self.cell_m for axis in np.ogrid[make_box_slices(self.start, self.end)]]

    def crop_to_box(self, start: IntArray, end: IntArray) -> SDFGrid:
        """Return the grid on the lattice box from `start` to `end`, padded with empty space where necessary."""
        values = np.full(end - start, TRUNCATION_CELLS, np.float32)
        overlap_start = np.maximum(start, self.start)
        overlap_end = np.maximum(overlap_start, np.minimum(end, self.end))
        overlap = self.values[make_box_slices(overlap_start - self.start, overlap_end - self.start)]
        values[make_box_slices(overlap_start - start, overlap_end - start)] = overlap
        return SDFGrid(values, start, self.cell_m)

    def find_nearest_nodes(self, points: FloatArray) -> tuple[IntArray, ...]:
        """Return the index into `values` of the node nearest to each of the (N, 3) `points`."""
        nodes = np.floor(points / self.cell_m).astype(int) - self.start
        return tuple(np.clip(nodes, 0, np.array(self.values.shape) - 1).T)

    def compute_trilinear_stencil(self, points: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the (8, N) flat indices and (8, N) trilinear weights of the nodes around (N, 3) `points`."""
        shape = np.array(self.values.shape)
        grid_coordinates = np.clip(points / self.cell_m - 0.5 - self.start, 0, shape - 1.001).T
        base_nodes = grid_coordinates.astype(int)
        fractions = (grid_coordinates - base_nodes).astype(np.float32)
        x_weights, y_weights, z_weights = (np.stack([1 - fraction, fraction]) for fraction in fractions)
        weights = (x_weights[:, None, None] * y_weights[:, None] * z_weights).reshape(8, -1)
        strides = np.array([shape[1] * shape[2], shape[2], 1])
        return (_CELL_CORNERS @ strides)[:, None] + strides @ base_nodes, weights

    def sample_trilinear(self, points: FloatArray) -> FloatArray:
        """Return the (N,) interpolated values, in cells, at (N, 3) `points`."""
        node_indices, weights = self.compute_trilinear_stencil(points)
        return (self.values.take(node_indices) * weights).sum(axis=0)

    def scatter_add(self, node_indices: IntArray, amounts: FloatArray) -> FloatArray:
        """Return a new array shaped like `values`, with `amounts` accumulated at the flat `node_indices`."""
        sums = np.zeros(self.values.size, np.float32)
        np.add.at(sums, node_indices.ravel(), amounts.ravel().astype(np.float32, copy=False))
        return sums.reshape(self.values.shape)

    def clip_to_positive_z(self) -> SDFGrid:
        """Return the intersection of the solid with the half-space z > 0."""
        half_space_sdf = -self.compute_axes_m()[2] / self.cell_m
        return self.replace_values(np.maximum(self.values, half_space_sdf, dtype=np.float32))

    def resolve_ambiguous_cells(self) -> SDFGrid:
        """Return the grid with the minimal changes that make its marching cubes surface closed and manifold."""
        values = np.copysign(np.maximum(np.abs(self.values), MIN_ABS_VALUE_CELLS), self.values)
        for axis in range(3):
            layers = values.swapaxes(0, axis)
            layers[[0, -1]] = np.maximum(layers[[0, -1]], MIN_ABS_VALUE_CELLS)
        is_inside = values < 0
        has_changed = True
        while has_changed:
            has_changed = False
            for axis in range(3):
                has_changed |= _fill_ambiguous_faces(is_inside.swapaxes(0, axis))
        values[is_inside & (values > 0)] = -MIN_ABS_VALUE_CELLS
        return self.replace_values(values)

    def extract_isosurface(self) -> Mesh:
        """Return the closed, outward-facing zero level set, by marching cubes.

        Call `resolve_ambiguous_cells` first if the mesh must be manifold.

        Raises:
            GeometryError: No node is inside the solid.
        """
        is_inside = self.values < 0
        if not is_inside.any():
            raise GeometryError("The scanned surface encloses no volume. Scan it again from all sides.")
        occupied_layers = [np.flatnonzero(is_inside.any(axis=other_axes)) for other_axes in ((1, 2), (0, 2), (0, 1))]
        start, end = np.array([(layers[0] - 1, layers[-1] + 2) for layers in occupied_layers]).T
        cropped_grid = self.crop_to_box(self.start + start, self.start + end)
        vertices, faces, _, _ = marching_cubes(cropped_grid.values, 0.0, method="lorensen")
        return Mesh.from_uniform_colour((vertices + (cropped_grid.start + 0.5)) * self.cell_m, faces)


def _fill_ambiguous_faces(is_inside: BoolArray) -> bool:
    """Fill, in place, the cell faces normal to axis 0 whose corner signs alternate. Return whether there were any.

    Marching cubes can produce cracks or non-manifold edges at such faces.
    """
    corners = is_inside[:, :-1, :-1], is_inside[:, 1:, :-1], is_inside[:, 1:, 1:], is_inside[:, :-1, 1:]
    is_ambiguous = (corners[0] != corners[1]) & (corners[0] == corners[2]) & (corners[1] == corners[3])
    if not is_ambiguous.any():
        return False
    corners[0][is_ambiguous] = corners[1][is_ambiguous] = True
    return True


def compute_narrow_band(seed_mask: BoolArray, *, before: int = 2, after: int = 2) -> BoolArray:
    """Return the (X, Y, Z) mask of the nodes near a surface: `seed_mask` dilated by a box.

    Args:
        seed_mask: (X, Y, Z) mask of the nodes at the surface.
        before: Extent of the band towards lower indices on each axis, in nodes.
        after: Extent of the band towards higher indices on each axis, in nodes.
    """
    band = seed_mask.copy()
    for axis in range(3):
        layers = np.moveaxis(band, axis, 0)
        for _ in range(after):
            layers[1:] |= layers[:-1]
        for _ in range(before):
            layers[:-1] |= layers[1:]
    return band


def extract_observed_isosurface(values: FloatArray, *, complete_cells_only: bool = False) -> Mesh | None:
    """Extract the faces of the zero level set whose vertices all lie between observed nodes.

    Args:
        values: (X, Y, Z) float32 signed distances, with NaN at unobserved nodes.
        complete_cells_only: Also skip the cells that have any unobserved corner.

    Returns:
        An open mesh in voxel coordinates, or None if it would be empty.
    """
    if not ((values < 0).any() and (values > 0).any()):
        return None
    is_observed = cell_mask = np.isfinite(values)
    if complete_cells_only:
        for axis in range(3):
            cell_mask = cell_mask & np.roll(cell_mask, 1, axis)  # scikit-image reads a cell's mask at its last corner.
    finite_values = np.where(is_observed, values, np.float32(1))
    vertices, faces, *_ = marching_cubes(finite_values, 0.0, mask=cell_mask, allow_degenerate=False)
    lower_nodes, upper_nodes = tuple(np.floor(vertices).astype(int).T), tuple(np.ceil(vertices).astype(int).T)
    is_valid_vertex = is_observed[lower_nodes] & is_observed[upper_nodes]
    mesh = Mesh.from_uniform_colour(vertices.astype(float), faces).select_faces(is_valid_vertex[faces].all(axis=1))
    return mesh if len(mesh.faces) else None
