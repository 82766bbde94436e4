"""The top side of a plate that has no scan: a radial profile plus a smooth deformation, fitted to the bare plate."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, sparse
from scipy.interpolate import BSpline

from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.measurement.dish_map import DishMap

KNOT_SPACING_M = 0.014
MAX_KNOTS_PER_AXIS = 28
# Regularisation weights, in units of observed cells.
PROFILE_CURVATURE_WEIGHT = 0.5
DEFORMATION_CURVATURE_WEIGHT = 3.0
DEFORMATION_SIZE_WEIGHT = 0.1

MIN_CELLS_PER_RING = 8
# The top of the rim is within this many outermost rings.
RIM_RING_COUNT = 3
LEVEL_TOLERANCE_M = 0.0007
# A floor is at least this many level rings.
MIN_FLOOR_RING_COUNT = 3
SLOPE_RING_COUNT = 4

# The prior on the floor's height above the table: the plate's foot plus its thickness.
FLOOR_HEIGHT_M = 0.006
FLOOR_HEIGHT_STD_M = 0.0025
# Without a table, the prior is on the floor's radius, relative to the rim's. Scanners miss only the lowest part.
FLOOR_RADIUS_FRACTION = 0.35
MAX_DEPTH_BELOW_SCAN_M = 0.02
NO_TABLE_RELATIVE_STD = 0.3
# The depth of a possible well inside a level ring, relative to the radius of that ring.
BRIM_RELATIVE_STD = 0.02
# An underside that descends faster is not parallel to the top side.
MAX_WALL_SLOPE = 5.0
# The standard deviation of an occluded wall's height, as a fraction of its drop.
WALL_RELATIVE_STD = 0.1
# The range of the ratio of an occluded wall's horizontal run to its drop.
WALL_RUN_RATIO_RANGE = (0.8, 3.5)
# The wall covers at most this fraction of the remaining radius, so that the plate has a floor.
MAX_WALL_RUN_FRACTION = 0.85


@dataclass(frozen=True)
class PlateSurface:
    """The plate's top side on the grid of a `DishMap`, including the part that food occludes."""

    heights_m: FloatArray
    deformation_m: FloatArray
    """(X, Y) the part of `heights_m` that is not a function of the radius."""
    occluded_ring_count: int
    """The number of central rings whose height is assumed. It is 0 if the floor is observed."""
    stds_m: FloatArray
    """(X, Y) the standard deviation that those assumptions add to `heights_m`."""


@dataclass(frozen=True, eq=False)
class PlateSurfaceFitter:
    """Fits plate surfaces to successive masks of one dish."""

    dish_map: DishMap
    is_table_observed: bool

    def fit_surface(
        self, plate_mask: BoolArray, weights: FloatArray, deformation_m: FloatArray, stiffness: float
    ) -> PlateSurface | None:
        """Return the surface through the cells of `plate_mask`, or None if they form no ring.

        Args:
            plate_mask: (X, Y) the bare plate.
            weights: (X, Y) the weight of each cell.
            deformation_m: (X, Y) the deformation of the previous fit, which is removed to locate the floor.
            stiffness: A factor on the deformation's regularisation.
        """
        dish_map, ring_count = self.dish_map, self.dish_map.ring_count
        medians_m = dish_map.compute_ring_quantiles(dish_map.heights_m - deformation_m, plate_mask, 0.5)
        medians_m[dish_map.count_by_ring(plate_mask) < MIN_CELLS_PER_RING] = np.inf
        if np.isinf(medians_m).all():
            return None
        # The outermost ring falls away towards the edge, so it counts only in a bowl that is full to its rim.
        lowest_rings = _find_lowest_rings(medians_m[:-1] if np.isfinite(medians_m[:-1]).any() else medians_m)
        is_floor_observed = len(lowest_rings) >= MIN_FLOOR_RING_COUNT
        # The profile is constant inside this ring, because it would otherwise follow a circular heap of white food.
        start_ring = int(lowest_rings[-2] if is_floor_observed else lowest_rings[0])
        fit_mask = plate_mask & (is_floor_observed | (dish_map.ring_indices >= start_ring))

        positions = (dish_map.radii * ring_count - 0.5).clip(start_ring, ring_count - 1)
        profile_basis = BSpline.design_matrix(positions[fit_mask], np.r_[0, :ring_count, ring_count - 1], 1)
        design = sparse.hstack([profile_basis, self._deformation_basis[np.flatnonzero(fit_mask)]], format="csr")
        weighted_transpose = (design * weights[fit_mask][:, None]).T.tocsr()
        second_differences = np.diff(np.eye(ring_count)[start_ring:], 2, axis=0)
        profile_penalty = PROFILE_CURVATURE_WEIGHT * second_differences.T @ second_differences + 1e-7 * np.eye(
            ring_count
        )
        normal_matrix = (weighted_transpose @ design).toarray() + linalg.block_diag(
            profile_penalty, stiffness * self._deformation_penalty
        )
        solution = linalg.cho_solve(linalg.cho_factor(normal_matrix), weighted_transpose @ dish_map.heights_m[fit_mask])

        profile_m, floor_std_m = solution[:ring_count], 0.0
        profile_m[:start_ring] = profile_m[start_ring]
        deformation_m = (self._deformation_basis @ solution[ring_count:]).reshape(plate_mask.shape)
        if not is_floor_observed:
            # The underside's heights include the mean deformation, so the profile must too.
            mean_deformation_m = deformation_m[fit_mask].mean()
            profile_m, deformation_m = profile_m + mean_deformation_m, deformation_m - mean_deformation_m
            food_heights_m = dish_map.heights_m[dish_map.inside_mask & (dish_map.ring_indices <= start_ring)]
            profile_m, floor_std_m = self._complete_profile(
                profile_m, start_ring, float(np.quantile(food_heights_m, 0.01))
            )
        elif self.is_table_observed:
            # A level ring around a wide heap may be a brim, inside which the plate descends again.
            floor_std_m = max(profile_m[start_ring] - FLOOR_HEIGHT_M, 0) / 2
        else:
            floor_std_m = BRIM_RELATIVE_STD * lowest_rings[0] * dish_map.ring_width_m
        heights_m = np.interp(dish_map.radii * ring_count - 0.5, np.arange(ring_count), profile_m) + deformation_m
        stds_m = floor_std_m * (dish_map.ring_indices < lowest_rings[0])
        return PlateSurface(heights_m, deformation_m, 0 if is_floor_observed else start_ring, stds_m)

    @cached_property
    def _axis_bases(self) -> list[sparse.csr_array]:
        """The quadratic B-splines along X and along Y."""
        bases = []
        for cell_count in self.dish_map.radii.shape:
            span_count = min(int(cell_count * self.dish_map.cell_m / KNOT_SPACING_M) + 1, MAX_KNOTS_PER_AXIS)
            bases.append(
                BSpline.design_matrix(np.linspace(0, span_count, cell_count), np.arange(-2, span_count + 3.0), 2)
            )
        return bases

    @cached_property
    def _deformation_basis(self) -> sparse.csr_array:
        """(X · Y, K + 2) the tensor-product splines, followed by the two tilts."""
        offsets = self.dish_map.points[..., :2].reshape(-1, 2)
        tilts = sparse.csr_array((offsets - offsets.mean(axis=0)) / self.dish_map.radius_m)
        return sparse.hstack([sparse.kron(*self._axis_bases), tilts], format="csr")

    @cached_property
    def _deformation_penalty(self) -> FloatArray:
        """The thin-plate energy of the splines, and their magnitude, so that they decay beneath the food."""
        x_terms, y_terms = (
            [(differences := np.diff(np.eye(basis.shape[1]), order, axis=0)).T @ differences for order in range(3)]
            for basis in self._axis_bases
        )
        bending = (
            np.kron(x_terms[2], y_terms[0]) + 2 * np.kron(x_terms[1], y_terms[1]) + np.kron(x_terms[0], y_terms[2])
        )
        spline_penalty = DEFORMATION_CURVATURE_WEIGHT * bending + DEFORMATION_SIZE_WEIGHT * np.eye(len(bending))
        return linalg.block_diag(spline_penalty, 1e-3 * np.eye(2))

    def _complete_profile(self, profile_m: FloatArray, start_ring: int, max_floor_m: float) -> tuple[FloatArray, float]:
        """Continue the wall along the plate's underside, and then as a parabola that is tangent to the floor.

        Args:
            profile_m: (R,) ring heights, which are observed from `start_ring` outwards.
            start_ring: The innermost ring of bare plate.
            max_floor_m: The height of the lowest food, which the floor cannot exceed.

        Returns:
            The (R,) heights, and the standard deviation of those that are assumed.
        """
        profile_m, ring_width_m = profile_m.copy(), self.dish_map.ring_width_m
        wall_heights_m = self.dish_map.inner_wall_heights_m
        # Near the table, the underside is the plate's foot.
        min_wall_height_m = 1.5 * FLOOR_HEIGHT_M if self.is_table_observed else -np.inf
        while start_ring > 1 and wall_heights_m[start_ring - 1] > min_wall_height_m:
            outer_height_m = min(profile_m[start_ring], wall_heights_m[start_ring])
            if abs(outer_height_m - wall_heights_m[start_ring - 1]) > MAX_WALL_SLOPE * ring_width_m:
                break
            start_ring -= 1
            profile_m[start_ring] = min(wall_heights_m[start_ring], profile_m[start_ring + 1])

        radii_m = (np.arange(len(profile_m)) + 0.5) * ring_width_m
        start_height_m, start_radius_m = profile_m[start_ring], radii_m[start_ring]
        # The innermost ring has few bare cells, so a secant to its neighbour is mostly noise.
        outer_rings = slice(
            start_ring + (1 if start_ring >= len(profile_m) - 2 * RIM_RING_COUNT else 2),
            start_ring + 1 + SLOPE_RING_COUNT,
        )
        slope = float(
            ((profile_m[outer_rings] - start_height_m) / (radii_m[outer_rings] - start_radius_m)).max(initial=1e-3)
        )
        if start_ring >= len(profile_m) - RIM_RING_COUNT:
            # The wall is too steep or too short to show its slope, but it descends at least to the food.
            slope = max(slope, (start_height_m - max_floor_m) / (2 * ring_width_m))
        max_run_m = MAX_WALL_RUN_FRACTION * start_radius_m
        if self.is_table_observed:
            drop_m, floor_std_m = start_height_m - FLOOR_HEIGHT_M, FLOOR_HEIGHT_STD_M
            if start_ring < len(profile_m) - 2 * RIM_RING_COUNT:
                # A wall that has levelled out is already the floor, however high the plate's foot.
                drop_m = min(drop_m, slope * max_run_m / 2)
        else:
            floor_radius_m = min(FLOOR_RADIUS_FRACTION * self.dish_map.radius_m, start_radius_m / 2)
            drop_m = min(slope * (start_radius_m - floor_radius_m) / 2, start_height_m + MAX_DEPTH_BELOW_SCAN_M)
            floor_std_m = NO_TABLE_RELATIVE_STD * drop_m
        drop_m = max(drop_m, start_height_m - max_floor_m, 1e-4)
        run_m = min(drop_m * np.clip(2 / slope, *WALL_RUN_RATIO_RANGE), max_run_m)
        run_fractions = np.maximum(1 - (start_radius_m - radii_m[:start_ring]) / run_m, 0)
        profile_m[:start_ring] = start_height_m - drop_m * (1 - run_fractions**2)
        return profile_m, float(np.hypot(floor_std_m, WALL_RELATIVE_STD * drop_m))


def _find_lowest_rings(heights_m: FloatArray) -> np.ndarray:
    """Return the indices of the (R,) ring heights that are level with the second lowest, or that are lower."""
    finite_heights_m = np.sort(heights_m[np.isfinite(heights_m)])
    return np.flatnonzero(heights_m < finite_heights_m[:2][-1] + LEVEL_TOLERANCE_M)
