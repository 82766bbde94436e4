"""An upright dish as an image from above: height, colour and slope, and each cell's position relative to the rim."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import (
    UP,
    BoolArray,
    FloatArray,
    IntArray,
    compute_dot_products,
    compute_norms,
    normalise_vectors,
    subsample_indices,
)
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.measurement.hole_filling import DEFAULT_WALL_M
from foodscan.segmentation.plate_outline import fit_outline

MIN_CELL_M = 0.0018
MAX_CELL_COUNT = 40_000
MARGIN_CELLS = 3
RING_WIDTH_M = 0.003
MIN_RING_COUNT = 6
# An outline that a superellipse fits in fewer sectors is replaced by its convex hull.
MIN_SUPERELLIPSE_FRACTION = 0.6
# Food and stray fragments cover less of the silhouette outside the outline, unless the outline is the wrong shape.
MAX_OUTSIDE_FRACTION = 0.02
OUTSIDE_MARGIN_M = 0.003
UNDERSIDE_SAMPLE_COUNT = 4000
MAX_UNDERSIDE_NORMAL_Z = -0.1
MAX_WALL_M = 0.01
MIN_WALL_POINTS_PER_RING = 20


@dataclass(frozen=True, eq=False)
class DishMap:
    """The uppermost surface of a dish on a horizontal grid. All arrays have the leading shape (X, Y)."""

    points: FloatArray
    """(X, Y, 3); z is 0 where `observed_mask` is False."""
    normals: FloatArray
    colours: FloatArray
    observed_mask: BoolArray
    cell_m: float
    radii: FloatArray
    """The distance from the plate's centre, as a fraction of the distance of its outline in that direction."""
    radius_m: float
    """The least distance from the plate's centre to its outline."""
    inner_wall_points: FloatArray
    """(N, 3) the observed underside, offset inwards by the thickness of the plate's wall."""

    @classmethod
    def from_mesh(cls, dish: Mesh) -> DishMap | None:
        """Cast vertical rays at `dish`, which has Z up. Return None if they hit too little of it."""
        lower_m, upper_m = dish.bounds
        cell_m = max(MIN_CELL_M, float(np.sqrt(np.prod((upper_m - lower_m)[:2]) / MAX_CELL_COUNT)))
        half_counts = ((upper_m - lower_m)[:2] / 2 / cell_m).astype(int) + MARGIN_CELLS
        axes_m = [np.arange(-count, count + 1) * cell_m for count in half_counts]
        grid_xy = np.dstack(np.meshgrid(*axes_m, indexing="ij")) + (lower_m + upper_m)[:2] / 2
        origins = np.insert(grid_xy.reshape(-1, 2), 2, upper_m[2] + cell_m, axis=1)
        caster = RayCaster(dish)
        hits = caster.cast_rays(origins, -UP)
        normals = normalise_vectors(dish.area_vectors[hits.face_indices])
        is_observed = (hits.face_indices >= 0) & (normals[:, 2] > 0)
        origins[:, 2] = np.where(is_observed, origins[:, 2] - hits.distances, 0)
        weights = hits.barycentric_weights * is_observed[:, None]
        colours = np.einsum("nc,ncd->nd", weights, dish.colours[dish.faces[hits.face_indices]])
        if np.count_nonzero(is_observed) < (2 * MIN_RING_COUNT) ** 2:
            return None
        shape = grid_xy.shape[:2]
        radii, radius_m = _compute_radii(dish, origins, is_observed)
        return cls(
            origins.reshape(*shape, 3),
            normals.reshape(*shape, 3),
            colours.reshape(*shape, 3),
            is_observed.reshape(shape),
            cell_m,
            radii.reshape(shape),
            radius_m,
            _offset_underside(dish, caster),
        )

    @property
    def heights_m(self) -> FloatArray:
        """The heights above z = 0."""
        return self.points[..., 2]

    @cached_property
    def ring_count(self) -> int:
        """The number of rings of equal width between the centre and the outline."""
        return max(round(self.radius_m / RING_WIDTH_M), MIN_RING_COUNT)

    @property
    def ring_width_m(self) -> float:
        """The width of a ring where it is narrowest."""
        return self.radius_m / self.ring_count

    @cached_property
    def ring_indices(self) -> IntArray:
        """The ring of each cell, from 0 at the centre. It is `ring_count` outside the outline."""
        return np.minimum(self.radii * self.ring_count, self.ring_count).astype(int)

    @cached_property
    def inside_mask(self) -> BoolArray:
        """The observed cells inside the outline."""
        return self.observed_mask & (self.radii < 1)

    @cached_property
    def inner_wall_heights_m(self) -> FloatArray:
        """(R,) the median height of `inner_wall_points` in each ring; infinite where there are too few."""
        ring_indices = (self.sample_bilinear(self.radii, self.inner_wall_points) * self.ring_count).astype(int)
        rings = (self.inner_wall_points[ring_indices == index, 2] for index in range(self.ring_count))
        return np.array([np.median(ring) if len(ring) >= MIN_WALL_POINTS_PER_RING else np.inf for ring in rings])

    def count_by_ring(self, mask: BoolArray) -> IntArray:
        """Return the (R,) number of cells of `mask` in each ring."""
        return np.bincount(self.ring_indices[mask], minlength=self.ring_count + 1)[:-1]

    def compute_ring_quantiles(self, values: FloatArray, mask: BoolArray, quantile: float) -> FloatArray:
        """Return the (R,) `quantile` of `values` over the cells of `mask` in each ring; infinite if there are none."""
        counts = self.count_by_ring(mask)
        sorted_values = np.append(values[mask][np.lexsort([values[mask], self.ring_indices[mask]])], np.inf)
        return np.where(counts, sorted_values[np.cumsum(counts) - counts + (counts * quantile).astype(int)], np.inf)

    def sample_bilinear(self, image: FloatArray, points: FloatArray) -> FloatArray:
        """Return the (N,) values of the (X, Y) `image` at the horizontal positions of (N, 3) `points`."""
        coordinates = (points[:, :2] - self.points[0, 0, :2]) / self.cell_m
        return ndimage.map_coordinates(image, coordinates.T, order=1, mode="nearest")


def _offset_underside(dish: Mesh, caster: RayCaster) -> FloatArray:
    """Return (N, 3) points of the underside, offset by the wall's thickness where both of its sides are observed."""
    face_indices = np.flatnonzero(dish.area_vectors[:, 2] < MAX_UNDERSIDE_NORMAL_Z * dish.areas_m2)
    face_indices = face_indices[subsample_indices(len(face_indices), UNDERSIDE_SAMPLE_COUNT)]
    points, normals = dish.centroids[face_indices], normalise_vectors(dish.area_vectors[face_indices])
    if not len(points):
        return points
    hits = caster.cast_rays(points - normals * 1e-5, -normals)
    is_opposite = compute_dot_products(normalise_vectors(dish.area_vectors[hits.face_indices]), normals) < -0.9
    thicknesses_m = hits.distances[is_opposite & (hits.distances < MAX_WALL_M)]
    return points - normals * (np.median(thicknesses_m) if len(thicknesses_m) else DEFAULT_WALL_M)


def _compute_radii(dish: Mesh, points: FloatArray, is_observed: BoolArray) -> tuple[FloatArray, float]:
    """Return the (N,) normalised radii of (N, 3) `points`, and the least radius of the plate's outline."""
    outline = fit_outline(dish.vertices)
    if outline is not None and outline.inlier_fraction >= MIN_SUPERELLIPSE_FRACTION:
        radii = outline.compute_normalised_radius(points)
        is_at_rim_height = is_observed & (np.abs(points[:, 2] - outline.height_m) < OUTSIDE_MARGIN_M)
        is_outside = is_at_rim_height & (radii > 1 + OUTSIDE_MARGIN_M / outline.radius_m)
        if is_outside.sum() < MAX_OUTSIDE_FRACTION * is_observed.sum():
            return radii, outline.radius_m
    hull = cv2.convexHull(dish.vertices[:, :2].astype(np.float32))
    corners = cv2.approxPolyDP(hull, MIN_CELL_M / 10, closed=True)[:, 0].astype(float)
    centre_m = points[is_observed, :2].mean(axis=0)
    edges = np.roll(corners, -1, axis=0) - corners
    normals = edges[:, ::-1] * [1, -1] / compute_norms(edges)[:, None]
    distances_m = ((corners - centre_m) * normals).sum(axis=1)
    return ((points[:, :2] - centre_m) @ (normals.T / distances_m)).max(axis=1), float(np.abs(distances_m).min())
