"""Accounts for every object in a scan: its supports, each of its plates, and whatever lies beside them."""

from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.diagnostics.scene import SceneReason
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.transforms import transform_points
from foodscan.measurement.results import AlignedScan, CentredScan, MeasurementInput, StageOutput
from foodscan.measurement.thresholds import ReviewThresholds
from foodscan.measurement.wrapper import has_crumpled_wrapper
from foodscan.segmentation.objects import ObjectKind, SceneObject, classify_objects
from foodscan.segmentation.orientation import OrientedScan
from foodscan.segmentation.plate_outline import SECTOR_COUNT, compute_sectors
from foodscan.segmentation.scene import Scene
from foodscan.segmentation.top_view import MIN_VESSEL_WIDTH_M, Silhouette
from foodscan.units import CM3_PER_M3, MM_PER_M

# Any further objects are left unclassified, so the item needs review.
MAX_ALIGNED_OBJECT_COUNT = 16
# A surface within this horizontal distance of a plate or of its food belongs to them.
OUTLINE_MARGIN_M = 0.005
# The underside of a plate is inferred, so it may extend this far below the table.
MAX_PENETRATION_M = 0.015
_PLATE_KINDS = (ObjectKind.VESSEL, ObjectKind.CUP, ObjectKind.UNKNOWN)

AlignFunction = Callable[[CentredScan, MeasurementInput], AlignedScan]


class SceneLayout(NamedTuple):
    """The parts of a scan that are measured separately, and the objects that belong to none of them."""

    parts: list[AlignedScan]
    other_objects: list[SceneObject]


def interpret_scan(scan: OrientedScan, inputs: MeasurementInput) -> tuple[Scene, list[Diagnostic]]:
    """Remove the supports that are evident from the geometry alone, and report those that may be food."""
    scene = Scene(scan)
    if inputs.kind != "food":
        return scene.remove_plate_supports(is_empty=inputs.kind == "plate"), []
    scene = scene.orient_on_board()
    diagnostics: list[Diagnostic] = []
    while inputs.flat_base != "food" and (support := scene.find_board()):
        if has_crumpled_wrapper(scene.scan.mesh, is_table_observed=scene.scan.is_table_observed):
            break
        size_mm = _get_size_mm(support.silhouette)
        if not support.is_removable or (support.has_rim and inputs.flat_base is None):
            return scene, [*diagnostics, Diagnostic(SceneReason.BASE_COUNTED, **size_mm)]
        scene = scene.remove_support(support, has_plate=False)
        if inputs.flat_base == "support":
            return scene, [Diagnostic(SceneReason.SUPPORT_REMOVED, **size_mm)]
        diagnostics.append(Diagnostic(SceneReason.BASE_EXCLUDED, volume_cm3=support.volume_m3 * CM3_PER_M3, **size_mm))
    return scene, diagnostics


def align_scene(centred: CentredScan, inputs: MeasurementInput, align: AlignFunction) -> SceneLayout:
    """Run the `align` stage on every plate of a dish, or on the entire meal of any other kind of scan."""
    scan = centred.scene.scan
    if inputs.kind == "plate":
        return SceneLayout([align(centred, inputs)], [])
    if inputs.kind == "food":
        aligned = _report_counted_objects(align(centred, inputs))
        return SceneLayout([aligned], classify_objects(scan.surroundings, scan.table_colour))

    layout = _align_plates(centred, [inputs], align)
    is_matched = [part.alignment is not None for part in layout.parts]
    if inputs.requested_plate_id is not None and inputs.find_other_plates and any(is_matched) and not all(is_matched):
        # The `plate` column names only one of the plates.
        unrestricted = replace(inputs, requested_plate_id=None, find_plates=inputs.find_other_plates)
        layout = _align_plates(centred, [inputs, unrestricted], align)
    return layout._replace(parts=[_report_part(part, len(layout.parts)) for part in layout.parts])


def diagnose_objects(objects: list[SceneObject], output: StageOutput, thresholds: ReviewThresholds) -> list[Diagnostic]:
    """Report the `objects` that were not measured. Those that may be food need review if they are large enough."""
    diagnostics = [
        Diagnostic(SceneReason.OBJECT_IGNORED, description=other.kind.value, **_get_size_mm(other.silhouette))
        for other in objects
        if not other.kind.can_be_food and other.kind is not ObjectKind.BACKGROUND
    ]
    unclassified = [other for other in objects if other.kind.can_be_food]
    volume_cm3 = sum(other.volume_m3 for other in unclassified) * CM3_PER_M3
    limit_cm3 = thresholds.max_unclassified_fraction * (output.measurement.food_volume_cm3 or 0)
    if volume_cm3 > limit_cm3:
        size_mm = _get_size_mm(max(unclassified, key=lambda other: other.volume_m3).silhouette)
        diagnostics.append(
            Diagnostic(SceneReason.UNCLASSIFIED_OBJECT, volume_cm3=volume_cm3, limit_cm3=limit_cm3, **size_mm)
        )
    return diagnostics


def _align_plates(centred: CentredScan, searches: list[MeasurementInput], align: AlignFunction) -> SceneLayout:
    """Align the objects from the largest down. Each plate that matches is subtracted from the scan."""
    parts: list[AlignedScan] = []
    unmatched: list[tuple[AlignedScan, SceneObject | None]] = []
    candidate, candidate_object = centred, None
    for _ in range(MAX_ALIGNED_OBJECT_COUNT):
        aligned = _align_object(candidate, searches, align, _compute_base_height_m(parts[0]) if parts else -np.inf)
        if aligned.alignment is None:
            unmatched.append((aligned, candidate_object))
        else:
            parts.append(aligned)
        scan, remainder = aligned.centred.scene.scan, _find_remainder(aligned)
        objects = classify_objects(remainder, scan.table_colour)
        candidate_object = next((other for other in objects if _can_be_plate(other)), None)
        if candidate_object is None:
            break
        is_candidate = candidate_object.silhouette.contains_points(remainder.centroids, margin_cells=1)
        scan = replace(scan, mesh=remainder, surroundings=remainder.select_faces(np.zeros_like(is_candidate)))
        candidate = centred.select_scene(Scene(scan).select_meal(is_candidate).remove_plate_supports(is_empty=False))

    for aligned, known_object in unmatched:
        scan = aligned.centred.scene.scan
        # The first object was selected by its size, without being classified.
        unmatched_objects = [known_object] if known_object else classify_objects(scan.mesh, scan.table_colour)
        if not parts or any(other.kind is ObjectKind.VESSEL for other in unmatched_objects[:1]):
            parts.append(aligned)
        else:
            objects += unmatched_objects
    return SceneLayout(parts, objects)


def _can_be_plate(scene_object: SceneObject) -> bool:
    return scene_object.kind in _PLATE_KINDS and scene_object.silhouette.size_m[1] > MIN_VESSEL_WIDTH_M


def _compute_base_height_m(aligned: AlignedScan) -> float:
    """Return the height, in the centred frame, of the base of the matched plate."""
    assert aligned.alignment is not None
    return float(np.linalg.inv(aligned.alignment.selected.registration.dish_to_plate)[2, 3])


def _align_object(
    centred: CentredScan, searches: list[MeasurementInput], align: AlignFunction, cropped_table_m: float
) -> AlignedScan:
    """Return the first interpretation of the object that matches a plate, or else the unmatched `centred`.

    Args:
        centred: The object.
        searches: The inputs to try in turn, which differ in their candidate plates.
        align: The `align` stage.
        cropped_table_m: A lower bound on the table's height, for a scan that does not contain the table.
    """
    for inputs in searches:
        for scene in chain(centred.scene.iterate_plate_hypotheses(), centred.scene.iterate_enclosing_scenes()):
            aligned = align(centred if scene is centred.scene else centred.select_scene(scene), inputs)
            table_m = 0.0 if scene.scan.is_table_observed else cropped_table_m
            if aligned.alignment is not None and _compute_base_height_m(aligned) < table_m - MAX_PENETRATION_M:
                # The crust of a pizza can match the rim of a full bowl, but that bowl would extend through the table.
                aligned = align(aligned.centred, replace(inputs, find_plates=lambda _: ()))
            if aligned.alignment is not None:
                return aligned
            if scene is centred.scene:
                unmatched = aligned
    return unmatched


def _find_remainder(aligned: AlignedScan) -> Mesh:
    """Return the surfaces, in the centred frame, that belong neither to the aligned object's plate nor to its food."""
    scan, alignment = aligned.centred.scene.scan, aligned.alignment
    if alignment is None:
        return scan.surroundings
    mesh = concatenate_meshes([scan.mesh, scan.surroundings])
    points = transform_points(alignment.selected.registration.dish_to_plate, mesh.vertices)
    plate_sectors, plate_radii_m = compute_sectors(alignment.selected.plate.coarse_surface.points)
    outline_m = np.zeros(SECTOR_COUNT)
    np.maximum.at(outline_m, plate_sectors, plate_radii_m)
    sector_indices, radii_m = compute_sectors(points)
    is_outside = radii_m > ndimage.grey_closing(outline_m, 5, mode="wrap")[sector_indices] + OUTLINE_MARGIN_M
    if is_outside.any():
        food_tree = KDTree(alignment.segmentation.food.vertices[:, :2], balanced_tree=False, compact_nodes=False)
        distances_m = food_tree.query(points[is_outside, :2], distance_upper_bound=OUTLINE_MARGIN_M)[0]
        is_outside[is_outside] = np.isinf(distances_m)
    return mesh.select_faces(is_outside[mesh.faces].all(axis=1))


def _report_part(part: AlignedScan, part_count: int) -> AlignedScan:
    """Add the findings about the supports under one plate, and about a further plate that has no scan."""
    scene = part.centred.scene
    diagnostics = [
        Diagnostic(SceneReason.SUPPORT_REMOVED, **_get_size_mm(enclosing.plate_support.silhouette))
        for enclosing in scene.iterate_enclosing_scenes()
        if enclosing.plate_support is not None
    ]
    if part.alignment is None and part_count > 1:
        diagnostics.append(Diagnostic(SceneReason.UNSCANNED_PLATE, **_get_size_mm(scene.silhouettes[0])))
    return replace(part, output=part.output.add_diagnostics(*diagnostics))


def _report_counted_objects(aligned: AlignedScan) -> AlignedScan:
    """Report each separate object in a scan of foods that does not look like food."""
    scene = aligned.centred.scene
    objects = classify_objects(scene.scan.mesh, scene.scan.table_colour) if len(scene.silhouettes) > 1 else []
    diagnostics = [
        Diagnostic(MeasurementReason.TABLEWARE_IN_FOOD, tableware=kind.value)
        for kind in dict.fromkeys(other.kind for other in objects)
        if not kind.can_be_food
    ]
    return replace(aligned, output=aligned.output.add_diagnostics(*diagnostics))


def _get_size_mm(silhouette: Silhouette) -> dict[str, float]:
    length_m, width_m = silhouette.size_m
    return {"length_mm": length_m * MM_PER_M, "width_mm": width_m * MM_PER_M}
