"""The food of a dish whose plate has no scan, measured against an inferred plate. The result always needs review."""

from dataclasses import dataclass, replace

import numpy as np

from foodscan.dataset.records import Piece
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.geometry.image_ops import dilate_mask, fill_holes
from foodscan.geometry.mesh import Meal, Mesh, concatenate_meshes
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import label_objects
from foodscan.geometry.voxel_grid import TRUNCATION_CELLS, SDFGrid
from foodscan.measurement.assembly import clip_to_plate
from foodscan.measurement.dish_map import DishMap
from foodscan.measurement.food_segmentation import (
    MIN_CLEARANCE_M,
    MIN_PIECE_AREA_M2,
    TRANSITION_WIDTH_M,
    DishSegmentation,
)
from foodscan.measurement.hole_filling import triangulate_height_map
from foodscan.measurement.plate_labelling import PlateLabelling, compute_slope_cosines, label_dish
from foodscan.measurement.plate_model import PlateModel
from foodscan.measurement.volume import FoodVolume, compute_volume_cm3
from foodscan.segmentation.table import MAX_CLOSED_NET_AREA_RATIO
from foodscan.units import CM3_PER_M3, MM_PER_M

CLEARANCE_STDS = 1.5
WRINKLE_STDS = 6
# Reconstruction discards a smaller piece as a crumb.
MIN_FOOD_AREA_M2 = 2 * MIN_PIECE_AREA_M2
# The depth below the inferred surface to which food may reach: into the plate, or beside its rim.
MAX_SAG_M = 0.004
# The standard deviation of a food's volume on a known plate, as a fraction.
RECONSTRUCTION_RELATIVE_STD = 0.02


@dataclass(frozen=True, eq=False)
class InferredPlate:
    """A dish's scan, divided into its food and the plate that was inferred from the bare part."""

    dish_map: DishMap
    labelling: PlateLabelling
    plate_scan: Mesh
    """The scan that the empty plate would give: the bare plate, and the inferred surface beneath the food."""
    segmentation: DishSegmentation

    def apply_lift(self, plate: PlateModel, lift: FloatArray) -> ReconstructedPlate:
        """Return the result in the frame of the reconstructed `plate`, to which the (4, 4) `lift` raises the scan."""
        segmentation = replace(
            self.segmentation,
            food=self.segmentation.food.apply_transform(lift),
            uncovered=self.segmentation.uncovered.apply_transform(lift),
            transition=self.segmentation.transition.apply_transform(lift),
        )
        return ReconstructedPlate(plate, segmentation, self, float(lift[2, 3]))

    def measure_food(self, food: Mesh, scale_uncertainty: float) -> FoodVolume:
        """Measure the reconstructed `food`, whose face labels identify its pieces."""
        assert food.labels is not None
        surface, dish_map = self.labelling.surface, self.dish_map
        relative_std = np.hypot(RECONSTRUCTION_RELATIVE_STD, 3 * scale_uncertainty)
        pieces = []
        for label in np.unique(food.labels):
            mesh = food.select_faces(food.labels == label)
            height_stds_m = self.labelling.noise_m + dish_map.sample_bilinear(surface.stds_m, mesh.centroids)
            plate_std_m3 = height_stds_m @ mesh.area_vectors[:, 2].clip(0)
            uncertainty_cm3 = round(2 * float(np.hypot(plate_std_m3, relative_std * mesh.volume_m3)) * CM3_PER_M3, 3)
            pieces.append(
                Piece(mask_value=int(label), volume_cm3=compute_volume_cm3(mesh), uncertainty_cm3=uncertainty_cm3)
            )
        diagnostic = Diagnostic(MeasurementReason.PLATE_INFERRED)
        if surface.occluded_ring_count:
            depth_mm = float(np.ptp(surface.heights_m[dish_map.inside_mask])) * MM_PER_M
            diagnostic = Diagnostic(MeasurementReason.PLATE_DEPTH_ASSUMED, depth_mm=depth_mm)
        uncertainty_cm3 = round(sum(piece.uncertainty_cm3 for piece in pieces), 3)
        return FoodVolume(compute_volume_cm3(food), uncertainty_cm3, None, pieces, [diagnostic])


@dataclass(frozen=True)
class ReconstructedPlate:
    """An inferred plate as a solid, and the dish's segmentation in its frame."""

    model: PlateModel
    segmentation: DishSegmentation
    source: InferredPlate
    lift_m: float
    """The height of the scan's z = 0 in this frame."""

    def assemble_meal(self, food: SDFGrid, observed: Surfels) -> Meal:
        """Clip the reconstructed `food`, whose `observed` surface is given, to the plate, which is not stored."""
        x_m, y_m, z_m = food.compute_axes_m()
        columns = np.dstack(np.broadcast_arrays(x_m[..., 0], y_m[..., 0])).reshape(-1, 2)
        heights_m = self.source.dish_map.sample_bilinear(self.source.labelling.surface.heights_m, columns)
        # Food that overhangs the rim would otherwise be extrapolated down to the table.
        min_heights_m = heights_m.reshape(*food.values.shape[:2], 1) + self.lift_m - MAX_SAG_M
        depths = np.minimum((min_heights_m - z_m) / food.cell_m, TRUNCATION_CELLS).astype(np.float32)
        clipped = food.replace_values(np.maximum(food.values, depths))
        return replace(clip_to_plate(clipped, observed, self.segmentation, self.model), plate=None)


def infer_plate(dish: Mesh, *, is_table_observed: bool) -> InferredPlate | None:
    """Divide the upright scan `dish` into plate and food. Return None if either is not detected."""
    if (dish_map := DishMap.from_mesh(dish)) is None:
        return None
    is_open = np.linalg.norm(dish.area_vectors.sum(axis=0)) > MAX_CLOSED_NET_AREA_RATIO * dish.areas_m2.sum()
    labelling = label_dish(dish_map, is_table_observed=is_table_observed, is_base_real=bool(is_open))
    if labelling is None:
        return None

    surface, heights_m = Surfels.from_mesh(dish), labelling.surface.heights_m
    cosines = dish_map.sample_bilinear(compute_slope_cosines(heights_m, dish_map.cell_m), surface.points)
    distances_m = (surface.points[:, 2] - dish_map.sample_bilinear(heights_m, surface.points)) * cosines
    clearance_m = max(MIN_CLEARANCE_M, CLEARANCE_STDS * labelling.noise_m)
    food_mask = labelling.food_mask
    food_columns = dilate_mask(food_mask | (fill_holes(food_mask) & ~dish_map.observed_mask), 1)
    is_in_columns = dish_map.sample_bilinear(food_columns.astype(float), surface.points) > 0.5
    # A wrinkle beneath an overhang is not visible from above, so the fitted surface does not follow it.
    wrinkle_heights_m = WRINKLE_STDS * labelling.noise_m * labelling.match_plate_colour(dish.colours)
    is_food = is_in_columns & (distances_m > np.maximum(clearance_m, wrinkle_heights_m))
    food = dish.select_faces(is_food[dish.faces].all(axis=1))
    if (
        not len(food.faces)
        or np.bincount(label_objects(food)[food.faces[:, 0]], food.areas_m2).max() < MIN_FOOD_AREA_M2
    ):
        return None

    uncovered = surface[~is_food & (np.abs(distances_m) < np.maximum(2 * clearance_m, wrinkle_heights_m))]
    top = uncovered[uncovered.normals[:, 2] > 0]
    transition = top[surface[is_food].has_neighbour_within(top.points, TRANSITION_WIDTH_M)]
    perforation_mask = labelling.perforation_mask & ~food_columns
    if perforation_mask.any():
        perforations = Surfels.from_mesh(_triangulate_patch(dish_map, labelling, perforation_mask))
        uncovered = Surfels.concatenate([uncovered, perforations])
    # The inferred surface also replaces the fillet that a scanner adds around the food.
    is_replaced = is_food | (is_in_columns & (distances_m > -2 * clearance_m) & (surface.normals[:, 2] > 0))
    bare_plate = dish.select_faces(~is_replaced[dish.faces].any(axis=1))
    patch = _triangulate_patch(dish_map, labelling, food_columns | perforation_mask)
    segmentation = DishSegmentation(food, uncovered, transition, 0.0)
    return InferredPlate(dish_map, labelling, concatenate_meshes([bare_plate, patch]), segmentation)


def _triangulate_patch(dish_map: DishMap, labelling: PlateLabelling, patch_mask: BoolArray) -> Mesh:
    """Return the inferred surface over `patch_mask`, in the median colour of the bare plate."""
    grid_xy, heights_m = dish_map.points[..., :2], labelling.surface.heights_m
    patch = triangulate_height_map(grid_xy, heights_m, patch_mask, dish_map.radii < 1, dish_map.cell_m)
    colour = np.median(dish_map.colours[dish_map.observed_mask & ~labelling.food_mask], axis=0)
    return Mesh.from_uniform_colour(patch.vertices, patch.faces, colour.astype(int).tolist())
