"""Mesh booleans, by manifold3d, that combine overlapping portions and a plate into one meal."""

from collections.abc import Sequence
from dataclasses import replace

import manifold3d
import numpy as np
from scipy.spatial import KDTree

from foodscan.geometry.arrays import DOWN
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, PLATE_LABEL, Meal, Mesh, concatenate_meshes
from foodscan.geometry.raycasting import RayCaster

# Triangles thinner than this fraction of the meal's size could self-intersect after rounding to float32.
RELATIVE_PRECISION = 1e-6


def compute_booleans(portions: Sequence[Mesh], plate: Mesh) -> tuple[Meal, list[float]]:
    """Return the meal, and the volume of every portion in m³.

    The dish is the union of all solids, and the food is the union of `portions` minus `plate`. Where two portions
    overlap, the shared volume counts towards the earlier one.
    """
    portions = [mesh.assign_label(label) for label, mesh in enumerate(portions, FIRST_FOOD_LABEL)]
    plate_solid = _to_manifold(plate)
    portion_union, cumulative_volumes_m3 = manifold3d.Manifold(), [0.0]
    for mesh in portions:
        portion_union += _to_manifold(mesh)
        food_solid = portion_union - plate_solid
        cumulative_volumes_m3.append(food_solid.volume())
    food = _restore_cut_face_attributes(_to_mesh(food_solid), concatenate_meshes(portions))
    return Meal(_to_mesh(portion_union + plate_solid), plate, food), np.diff(cumulative_volumes_m3).tolist()


def _to_manifold(mesh: Mesh) -> manifold3d.Manifold:
    """Convert a single-label mesh, with its colours and label as vertex properties, which booleans preserve."""
    assert mesh.labels is not None
    properties = np.column_stack([mesh.vertices, mesh.colours, np.full(len(mesh.vertices), mesh.labels[0])])
    return manifold3d.Manifold(manifold3d.Mesh64(properties, np.ascontiguousarray(mesh.faces, np.uint64)))


def _to_mesh(solid: manifold3d.Manifold) -> Mesh:
    """Convert `solid`, and weld the vertices that manifold3d duplicates along property seams."""
    output = solid.with_precision(RELATIVE_PRECISION).remove_degenerates().to_mesh64()
    properties, faces = np.asarray(output.vert_properties), np.asarray(output.tri_verts, np.int64)
    welded_indices = np.arange(len(properties))
    welded_indices[output.merge_from_vert] = output.merge_to_vert
    colours = np.rint(properties[:, 3:6]).astype(np.uint8)
    labels = np.rint(properties[faces[:, 0], 6]).astype(np.uint8)
    # Selecting all faces drops the unreferenced vertices.
    return Mesh(properties[:, :3], welded_indices[faces], colours, labels).select_faces(np.ones(len(faces), bool))


def _restore_cut_face_attributes(food: Mesh, portions: Mesh) -> Mesh:
    """Return `food` with the faces that it inherited from the plate coloured and labelled as their portions."""
    assert food.labels is not None and portions.labels is not None
    is_cut = food.labels == PLATE_LABEL
    is_downward = portions.area_vectors[:, 2] < 0
    nearest_indices = KDTree(portions.centroids[is_downward], balanced_tree=False).query(food.centroids[is_cut])[1]
    source_faces = np.flatnonzero(is_downward)[nearest_indices]
    # A sauce extends below adjacent portions, so the nearest face is ambiguous. Use the first portion that contains
    # the cut face.
    for label in np.unique(portions.labels)[::-1]:
        portion_mask = portions.labels == label
        hits = RayCaster(portions.select_faces(portion_mask)).cast_rays(food.centroids[is_cut], DOWN)
        hit_faces = np.flatnonzero(portion_mask)[hits.face_indices]
        source_faces = np.where((hits.face_indices >= 0) & is_downward[hit_faces], hit_faces, source_faces)
    colours, labels = food.colours.copy(), food.labels.copy()
    colours[food.faces[is_cut]] = portions.colours[portions.faces[source_faces]]
    labels[is_cut] = portions.labels[source_faces]
    return replace(food, colours=colours, labels=labels)
