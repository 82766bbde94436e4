"""Boolean operations on the SDFs of food and plate, such that the dish's volume is the sum of their volumes."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array, make_box_slices
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Meal, Mesh
from foodscan.geometry.poisson import fill_cavities, refine_sdf, remove_small_components
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import label_mesh_components
from foodscan.geometry.voxel_grid import TRUNCATION_CELLS, SDFGrid
from foodscan.measurement.food_segmentation import MIN_PIECE_AREA_M2, DishSegmentation
from foodscan.measurement.plate_model import PlateModel

CONTACT_CLOSING_CELLS = 1
CONTACT_EDGE_WIDTH_CELLS = 2.0
MAX_EDGE_OFFSET_CELLS = 1.0
MAX_EDGE_OFFSET_ITERATIONS = 5
MIN_PLATE_DISTANCE_CELLS = 0.2
LIP_CELLS = 7


def clip_to_table(food: SDFGrid, observed: Surfels) -> Meal:
    """Clip the reconstructed `food` to z ≥ 0, and to the columns under its `observed` surface."""
    column_mask = ndimage.binary_fill_holes(_find_covered_columns(food, observed))[..., None]
    values = np.where(column_mask, food.clip_to_positive_z().values, np.float32(TRUNCATION_CELLS))
    sdf, piece_labels = remove_small_components(food.replace_values(values), observed, MIN_PIECE_AREA_M2)
    mesh = _label_pieces(observed.transfer_colours(sdf.extract_isosurface()), sdf, piece_labels)
    return Meal(mesh, None, mesh)


def clip_to_plate(food: SDFGrid, observed: Surfels, segmentation: DishSegmentation, plate: PlateModel) -> Meal:
    """Subtract the plate from the food, and form their union as the dish.

    Args:
        food: The reconstructed food, which extends into the plate.
        observed: The food's observed surface.
        segmentation: Gives the uncovered plate, above which there is no food.
        plate: The plate, on the same lattice as `food`.
    """
    food = food.crop_to_box(food.start - 2, food.end + 2)
    plate_values = plate.sdf.crop_to_box(food.start, food.end).values
    uncovered_top = segmentation.uncovered[segmentation.uncovered.normals[:, 2] > 0]
    uncovered_columns = ndimage.binary_closing(_find_occupied_columns(food, uncovered_top), iterations=2)
    food_values = np.where(uncovered_columns[..., None], food.values, _close_contact_gaps(food.values, plate_values))
    food_values = np.where(
        _find_feasible_nodes(food, observed, uncovered_columns, segmentation.uncovered, plate),
        food.replace_values(food_values).clip_to_positive_z().values,
        TRUNCATION_CELLS,
    )
    difference = food.replace_values(np.maximum(food_values, -plate_values))
    food_sdf, piece_labels = remove_small_components(difference, observed, MIN_PIECE_AREA_M2)
    is_near_food = ndimage.maximum_filter(piece_labels > 0, 3)

    # Away from the food, the dish equals the plate at every node.
    union = np.where(is_near_food, np.minimum(np.minimum(food_values, plate_values), food_sdf.values), plate_values)
    refined_union = refine_sdf(food.replace_values(union), Surfels.concatenate([observed, segmentation.transition]))
    start, end = np.minimum(food.start, plate.sdf.start), np.maximum(food.end, plate.sdf.end)
    dish_sdf = plate.sdf.crop_to_box(start, end)
    dish_sdf.values[make_box_slices(food.start - start, food.end - start)] = np.minimum(
        refined_union.values, plate_values
    )
    dish = fill_cavities(dish_sdf.resolve_ambiguous_cells()).extract_isosurface()

    edge_distances = np.maximum(np.abs(food_values), np.abs(plate_values))
    edge_weights = is_near_food * np.maximum(1 - edge_distances / CONTACT_EDGE_WIDTH_CELLS, 0)
    food_mesh = _extract_with_volume(food_sdf, edge_weights, dish.volume_m3 - plate.mesh.volume_m3)
    return Meal(
        _label_and_colour_dish(dish, food_sdf, piece_labels, observed, segmentation.uncovered, plate),
        plate.mesh,
        _label_pieces(observed.transfer_colours(food_mesh), food_sdf, piece_labels),
    )


def _close_contact_gaps(food_values: FloatArray, plate_values: FloatArray) -> FloatArray:
    """Fill the narrowest vertical gaps between food and plate: food is soft, so its contact angle is not zero."""
    lowered_food = np.roll(food_values, -CONTACT_CLOSING_CELLS, axis=2)
    raised_plate = np.roll(plate_values, CONTACT_CLOSING_CELLS, axis=2)
    return np.minimum(food_values, np.maximum(lowered_food, raised_plate))


def _sample_piece_labels(points: FloatArray, grid: SDFGrid, piece_labels: IntArray) -> IntArray:
    """Return the label of the piece that each point touches, or 0 for none."""
    return piece_labels.take(grid.compute_trilinear_stencil(points)[0]).max(axis=0)


def _convert_to_mask_values(piece_labels: IntArray) -> UInt8Array:
    return np.minimum(piece_labels + (FIRST_FOOD_LABEL - 1), 255).astype(np.uint8)


def _label_pieces(food: Mesh, grid: SDFGrid, piece_labels: IntArray) -> Mesh:
    """Label each component of `food` with its piece, and remove components that belong to none."""
    component_indices = label_mesh_components(food)
    component_labels = np.zeros(component_indices.max() + 1, int)
    np.maximum.at(component_labels, component_indices, _sample_piece_labels(food.vertices, grid, piece_labels))
    face_labels = component_labels[component_indices[food.faces[:, 0]]]
    return replace(food, labels=_convert_to_mask_values(face_labels)).select_faces(face_labels > 0)


def _label_and_colour_dish(
    dish: Mesh, grid: SDFGrid, piece_labels: IntArray, food: Surfels, uncovered: Surfels, plate: PlateModel
) -> Mesh:
    """Label the faces of `dish`, and colour it from its own scan where observed and from the plate's elsewhere."""
    off_plate_indices = np.flatnonzero(plate.sdf.sample_trilinear(dish.vertices) > MIN_PLATE_DISTANCE_CELLS)
    # The dish's SDF is refined once more than the food's, so its surface can lie one node further out.
    dilated_labels = np.where(piece_labels > 0, piece_labels, ndimage.maximum_filter(piece_labels, 3))
    vertex_labels = np.zeros(len(dish.vertices), int)
    vertex_labels[off_plate_indices] = _sample_piece_labels(dish.vertices[off_plate_indices], grid, dilated_labels)
    colours = np.empty_like(dish.colours)
    nearest_indices = uncovered.tree.query(dish.vertices, eps=1.0, distance_upper_bound=3 * grid.cell_m)[1]
    is_uncovered = nearest_indices < len(uncovered)
    colours[is_uncovered] = uncovered.colours[nearest_indices[is_uncovered]]
    for source, vertex_mask in (plate.coarse_surface, ~is_uncovered & (vertex_labels == 0)), (food, vertex_labels > 0):
        colours[vertex_mask] = source.colours[source.find_approximate_nearest(dish.vertices[vertex_mask])]
    median_labels = np.sort(vertex_labels[dish.faces], axis=1)[:, 1]
    return replace(dish, colours=colours, labels=_convert_to_mask_values(median_labels))


def _extract_with_volume(sdf: SDFGrid, edge_weights: FloatArray, target_volume_m3: float) -> Mesh:
    """Extract the food's mesh, offsetting its contact edge to restore the wedge that is thinner than a cell."""

    def extract_with_offset(offset_cells: float) -> Mesh:
        offset_sdf = sdf.replace_values(sdf.values - np.float32(offset_cells) * edge_weights)
        return offset_sdf.resolve_ambiguous_cells().extract_isosurface()

    offsets_cells, mesh = [0.0, MAX_EDGE_OFFSET_CELLS], sdf.extract_isosurface()
    volumes_m3 = [mesh.volume_m3, extract_with_offset(MAX_EDGE_OFFSET_CELLS).volume_m3]
    for _ in range(MAX_EDGE_OFFSET_ITERATIONS):
        if abs(target_volume_m3 - mesh.volume_m3) < target_volume_m3 / 2000 or target_volume_m3 < volumes_m3[0]:
            break
        offsets_cells.append(float(np.interp(target_volume_m3, np.sort(volumes_m3), np.sort(offsets_cells))))
        mesh = extract_with_offset(offsets_cells[-1])
        volumes_m3.append(mesh.volume_m3)
    return mesh


def _find_feasible_nodes(
    food: SDFGrid, observed: Surfels, uncovered_columns: BoolArray, uncovered: Surfels, plate: PlateModel
) -> BoolArray:
    """Mark the nodes that can hold food: neither beneath the plate nor in `uncovered_columns`."""
    covered_columns = _find_covered_columns(food, observed)
    plate_columns = (plate.sdf.crop_to_box(food.start, food.end).values < 0).any(axis=2)
    columns = covered_columns | (plate_columns | ndimage.binary_fill_holes(covered_columns)) & ~uncovered_columns
    # Food that ends at the rim does not continue down the outside of the uncovered lip.
    lip_columns = ndimage.binary_dilation(_find_occupied_columns(food, uncovered), iterations=LIP_CELLS)
    columns &= plate_columns | ~lip_columns | ndimage.binary_closing(_find_occupied_columns(food, observed))
    is_beneath = plate.sdf.replace_values(-1.0 * plate.beneath_mask).crop_to_box(food.start, food.end).values < 0
    return columns[..., None] & ~is_beneath


def _find_covered_columns(grid: SDFGrid, surface: Surfels) -> BoolArray:
    """Mark the (X, Y) columns under `surface`, with a margin of three cells."""
    column_mask = _find_occupied_columns(grid, surface)
    return ndimage.binary_dilation(ndimage.binary_closing(column_mask, iterations=3) | column_mask, iterations=3)


def _find_occupied_columns(grid: SDFGrid, surface: Surfels) -> BoolArray:
    column_mask = np.zeros(grid.values.shape[:2], bool)
    column_mask[grid.find_nearest_nodes(surface.points)[:2]] = True
    return column_mask
