"""The measurement stages, each a function from one typed result to the next, and their order for each kind of scan."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.spatial import KDTree

from foodscan.dataset.layout import STAGE_NAMES, StageName
from foodscan.dataset.records import Kind, Measurement
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.diagnostics.scene import SceneReason
from foodscan.errors import GeometryError
from foodscan.geometry.mesh import PLATE_LABEL, Meal, Mesh
from foodscan.geometry.poisson import convert_indicator_to_sdf, refine_sdf, remove_small_components, solve_indicator
from foodscan.geometry.transforms import make_scaling, make_translation
from foodscan.geometry.voxel_grid import SDFGrid
from foodscan.measurement.assembly import clip_to_plate, clip_to_table
from foodscan.measurement.food_segmentation import MIN_PIECE_AREA_M2
from foodscan.measurement.hole_filling import fill_holes_and_underside
from foodscan.measurement.inferred_plate import InferredPlate, infer_plate
from foodscan.measurement.merging import merge_outputs
from foodscan.measurement.plate_model import PlateModel, compute_rim_radius_mm
from foodscan.measurement.plate_selection import PlateCandidate, align_to_best_plate, rank_plates
from foodscan.measurement.results import (
    AlignedScan,
    CentredScan,
    DenoisedScan,
    FilledScan,
    MeasurementInput,
    ReconstructedScan,
    StageOutput,
    StageResult,
)
from foodscan.measurement.scene_alignment import AlignFunction, align_scene, diagnose_objects, interpret_scan
from foodscan.measurement.surface_completion import CompletedSurface, complete_food_surface
from foodscan.measurement.surface_statistics import estimate_resolution_m
from foodscan.measurement.uncertainty import VolumeEvidence
from foodscan.measurement.volume import compute_volume_cm3, measure_food
from foodscan.measurement.wrapper import infer_wrapper
from foodscan.segmentation.objects import SceneObject
from foodscan.segmentation.orientation import orient_scan
from foodscan.units import MM_PER_M

# The grid for a food on the table has about this many cells along each axis, within the next two limits.
FOOD_CELLS_PER_AXIS = 80
MIN_CELL_M = 0.0005
MAX_NODE_COUNT = 1.2e7
MIN_PLATE_SIZE_M = 0.05
MIN_FOOD_SIZE_M = 0.01


def centre_scan(ingested: StageResult, inputs: MeasurementInput) -> CentredScan:
    """Orient the scan, remove the table, and choose the voxel size."""
    has_plate = inputs.kind != "food"
    oriented = orient_scan(ingested.output.scan, has_plate=has_plate, up=inputs.up, up_hint=inputs.up_hint)
    scene, diagnostics = interpret_scan(oriented, inputs)
    oriented = scene.scan
    scan_to_item = oriented.scan_to_oriented @ ingested.output.scan_to_item
    output = replace(ingested.output, scan=oriented.mesh).update_measurement(scan_to_item=scan_to_item.tolist())
    output = output.add_diagnostics(*diagnostics)
    if oriented.is_up_assumed:
        output = output.add_diagnostics(Diagnostic(MeasurementReason.UP_ASSUMED))
    size_m = np.ptp(oriented.mesh.bounds, axis=0)
    if size_m.max() < (min_size_m := MIN_PLATE_SIZE_M if has_plate else MIN_FOOD_SIZE_M):
        size_mm, limit_mm = float(size_m.max()) * MM_PER_M, min_size_m * MM_PER_M
        raise GeometryError(Diagnostic(MeasurementReason.SCAN_TOO_SMALL, size_mm=size_mm, limit_mm=limit_mm))
    cell_m = inputs.options.cell_mm / MM_PER_M
    if not has_plate:
        cell_m = float(np.clip(np.cbrt(size_m.prod()) / FOOD_CELLS_PER_AXIS, MIN_CELL_M, cell_m))
    cell_m = float(max(cell_m, np.cbrt(size_m.prod() / MAX_NODE_COUNT)))
    return CentredScan.from_scene(output, scene, cell_m, has_rim=inputs.kind != "plate")


def skip_alignment(centred: CentredScan, inputs: MeasurementInput) -> AlignedScan:
    """Keep a plate's own frame, which becomes that of its dishes."""
    return AlignedScan(centred.output, centred)


def check_for_plate(centred: CentredScan, inputs: MeasurementInput) -> AlignedScan:
    """Report a scan in foods/ that contains a known plate."""
    output, candidates = centred.output, _rank_candidates(centred, inputs)
    if candidates and candidates[0].rejection is None:
        output = output.add_diagnostics(Diagnostic(MeasurementReason.FOOD_ON_PLATE, plate_id=candidates[0].plate_id))
    return AlignedScan(output, centred)


def align_dish(centred: CentredScan, inputs: MeasurementInput) -> AlignedScan:
    """Select the dish's plate, and move the dish into that plate's frame."""
    candidates = _rank_candidates(centred, inputs)
    if not candidates or candidates[0].rejection is not None:
        mismatch = (
            Diagnostic(MeasurementReason.NO_MATCHING_PLATE)
            if inputs.requested_plate_id is None
            else Diagnostic(MeasurementReason.REQUESTED_PLATE_MISMATCH, plate_id=inputs.requested_plate_id)
        )
        rejections = [candidate.rejection for candidate in candidates[:1] if candidate.rejection]
        return AlignedScan(centred.output.add_diagnostics(mismatch, *rejections), centred)
    alignment = align_to_best_plate(centred.mesh, candidates, inputs.thresholds.plate_match)
    registration = alignment.selected.registration
    output = centred.output.apply_transform(registration.dish_to_plate).update_measurement(
        plate=alignment.selected.plate_id,
        plate_to_item=np.eye(4).tolist(),
        fit_rms_mm=round(registration.rms_m * MM_PER_M, 3),
    )
    return AlignedScan(output, centred, alignment)


def fill_entire_scan(aligned: AlignedScan, inputs: MeasurementInput) -> FilledScan:
    """Complete a plate, or a dish as a single solid, and rest its inferred underside on z = 0."""
    surface = fill_holes_and_underside(aligned.centred.mesh, aligned.centred.cell_m)
    lift = make_translation([0, 0, -float(np.quantile(surface.combined.points[:, 2], 0.002))])
    surface = CompletedSurface(surface.observed.apply_transform(lift), surface.inferred.apply_transform(lift))
    return FilledScan(aligned.output.apply_transform(lift), aligned, surface, aligned.centred.cell_m, lift)


def fill_food(aligned: AlignedScan, inputs: MeasurementInput) -> FilledScan:
    """Complete a food on the table, or on its wrapper."""
    centred = aligned.centred
    is_base_counted = inputs.flat_base == "food" or any(
        diagnostic.code in (MeasurementReason.FOOD_ON_PLATE, SceneReason.BASE_COUNTED)
        for diagnostic in aligned.output.diagnostics
    )
    if not is_base_counted and (wrapper := infer_wrapper(centred.mesh, is_table_observed=centred.is_table_observed)):
        return _fill_on_inferred_plate(aligned, wrapper, inputs)
    scan_with_table = _apply_calibration(inputs).apply_transform(centred.ingested_to_centred)
    surface = complete_food_surface(centred.mesh, scan_with_table, None, centred.cell_m)
    return FilledScan(aligned.output, aligned, surface, centred.cell_m, np.eye(4))


def fill_dish(aligned: AlignedScan, inputs: MeasurementInput) -> FilledScan:
    """Complete the food on the dish's plate, or the entire dish if no plate is matched or inferred."""
    if aligned.alignment is None:
        inferred = infer_plate(aligned.centred.mesh, is_table_observed=aligned.centred.is_table_observed)
        if inferred is not None:
            return _fill_on_inferred_plate(aligned, inferred, inputs)
        output = aligned.output.add_diagnostics(Diagnostic(MeasurementReason.PLATE_NOT_INFERRED))
        return fill_entire_scan(replace(aligned, output=output), inputs)
    selected, food = aligned.alignment.selected, aligned.alignment.segmentation.food
    dish_to_plate, cell_m = selected.registration.dish_to_plate, selected.plate.sdf.cell_m
    if not len(food.faces):
        output = aligned.output.add_diagnostics(Diagnostic(MeasurementReason.NO_FOOD, plate_id=selected.plate_id))
        return FilledScan(output, aligned, None, cell_m, dish_to_plate)
    surface = complete_food_surface(food, aligned.centred.mesh.apply_transform(dish_to_plate), selected.plate, cell_m)
    return FilledScan(aligned.output, aligned, surface, cell_m, dish_to_plate)


def reconstruct_surface(filled: FilledScan, inputs: MeasurementInput) -> ReconstructedScan:
    """Run Poisson reconstruction on the completed surface."""
    indicator = None if filled.surface is None else solve_indicator(filled.surface.combined, filled.cell_m)
    return ReconstructedScan(filled.output, filled, indicator)


def denoise_plate(reconstructed: ReconstructedScan, inputs: MeasurementInput) -> DenoisedScan:
    """Refine the plate's SDF, and build the model that its dishes use."""
    filled = reconstructed.filled
    assert filled.surface is not None and reconstructed.indicator is not None
    sdf, mesh = _extract_solid(reconstructed.indicator, filled.surface)
    scan = filled.aligned.centred.mesh.apply_transform(filled.centred_to_item)
    plate = PlateModel.from_scan(scan, filled.surface.inferred, sdf, mesh)
    return DenoisedScan(replace(reconstructed.output, plate=plate), filled)


def denoise_food(reconstructed: ReconstructedScan, inputs: MeasurementInput) -> DenoisedScan:
    """Refine the food's SDF, and clip it to the table."""
    filled = reconstructed.filled
    assert filled.surface is not None and reconstructed.indicator is not None
    food_sdf, output = _convert_and_refine(reconstructed.indicator, filled.surface), reconstructed.output
    if (wrapper := filled.inferred_plate) is None:
        return DenoisedScan(replace(output, meal=clip_to_table(food_sdf, filled.surface.observed)), filled)
    food = wrapper.assemble_meal(food_sdf, filled.surface.observed).food
    assert food is not None
    # The wrapper takes the place of the table.
    drop = make_translation([0, 0, -food.bounds[0, 2]])
    food = food.apply_transform(drop)
    return DenoisedScan(replace(output.apply_transform(drop), meal=Meal(food, None, food)), filled)


def denoise_dish(reconstructed: ReconstructedScan, inputs: MeasurementInput) -> DenoisedScan:
    """Refine the food's SDF, clip it to the plate, and form their union."""
    filled, indicator = reconstructed.filled, reconstructed.indicator
    centred, alignment = filled.aligned.centred, filled.aligned.alignment
    if alignment is None:
        assert filled.surface is not None and indicator is not None
        if filled.inferred_plate is None:
            _, dish = _extract_solid(indicator, filled.surface)
            return DenoisedScan(replace(reconstructed.output, meal=Meal(dish, None, None)), filled)
        food_sdf = _convert_and_refine(indicator, filled.surface)
        meal = filled.inferred_plate.assemble_meal(food_sdf, filled.surface.observed)
    else:
        plate = alignment.selected.plate
        meal = Meal(plate.mesh, plate.mesh, None)
        if filled.surface is not None and indicator is not None:
            food_sdf = _convert_and_refine(indicator, filled.surface)
            meal = clip_to_plate(food_sdf, filled.surface.observed, alignment.segmentation, plate)
    if inputs.options.dish == "alone":
        surface = fill_holes_and_underside(centred.mesh.apply_transform(filled.centred_to_item), filled.cell_m)
        _, dish = _extract_solid(solve_indicator(surface.combined, filled.cell_m), surface)
        meal = replace(meal, dish=_transfer_labels(meal.dish, dish))
    return DenoisedScan(replace(reconstructed.output, meal=meal), filled)


def measure_plate(denoised: DenoisedScan, inputs: MeasurementInput) -> StageResult:
    """Measure the plate's volume and rim radius."""
    plate = denoised.output.plate
    assert plate is not None
    volume_cm3, radius_mm = compute_volume_cm3(plate.mesh), compute_rim_radius_mm(plate.rim)
    return StageResult(denoised.output.update_measurement(plate_volume_cm3=volume_cm3, rim_radius_mm=radius_mm))


def measure_meal(denoised: DenoisedScan, inputs: MeasurementInput) -> StageResult:
    """Measure the volumes of a dish or a food, and the food's uncertainty."""
    output, filled, meal = denoised.output, denoised.filled, denoised.output.meal
    assert meal is not None
    if inputs.kind == "dish":
        plate_volume_cm3 = meal.plate and compute_volume_cm3(meal.plate)
        output = output.update_measurement(
            dish_volume_cm3=compute_volume_cm3(meal.dish), plate_volume_cm3=plate_volume_cm3
        )
    if meal.food is not None and filled.inferred_plate is not None:
        volume = filled.inferred_plate.source.measure_food(meal.food, inputs.scale_uncertainty)
        if inputs.kind == "food":
            volume = replace(volume, diagnostics=[Diagnostic(MeasurementReason.WRAPPER_EXCLUDED)])
    elif meal.food is not None and filled.surface is not None:
        aligned = filled.aligned
        evidence = VolumeEvidence(
            filled.surface.observed,
            aligned.alignment,
            filled.cell_m,
            aligned.centred.is_table_observed,
            inputs.scale_uncertainty,
            estimate_resolution_m(output.scan),
        )
        volume = measure_food(meal.food, evidence, inputs.thresholds)
    else:
        return StageResult(output)
    output = replace(output, measurement=volume.update_measurement(output.measurement))
    return StageResult(output.add_diagnostics(*volume.diagnostics))


StageFunction = Callable[[Any, MeasurementInput], StageResult]
MEASUREMENT_STAGES = STAGE_NAMES[STAGE_NAMES.index(StageName.CENTRE) : STAGE_NAMES.index(StageName.MEASURE) + 1]
# One function for each of `MEASUREMENT_STAGES`.
STAGE_FUNCTIONS: dict[Kind, tuple[StageFunction, ...]] = {
    "plate": (centre_scan, skip_alignment, fill_entire_scan, reconstruct_surface, denoise_plate, measure_plate),
    "dish": (centre_scan, align_dish, fill_dish, reconstruct_surface, denoise_dish, measure_meal),
    "food": (centre_scan, check_for_plate, fill_food, reconstruct_surface, denoise_food, measure_meal),
}


def run_stages(inputs: MeasurementInput, until: StageName) -> StageOutput:
    """Run the stages for `inputs.kind`, up to and including `until` or `measure`, whichever is earlier."""
    scan_to_item = make_scaling(inputs.scale_factor * inputs.metres_per_unit).tolist()
    measurement = Measurement(scale_factor=inputs.scale_factor, scan_to_item=scan_to_item)
    stage = StageName.INGEST
    results: Sequence[StageResult] = [StageResult(StageOutput(stage, _apply_calibration(inputs), measurement))]
    other_objects: list[SceneObject] = []
    for next_stage, run_stage in zip(MEASUREMENT_STAGES, STAGE_FUNCTIONS[inputs.kind], strict=True):
        if stage == until:
            break
        stage = next_stage
        if isinstance(results[0], CentredScan):
            # From here on, each plate of the scan has its own result.
            results, other_objects = align_scene(results[0], inputs, cast("AlignFunction", run_stage))
        else:
            results = [run_stage(result, inputs) for result in results]
    outputs = [replace(result.output, stage=stage, preview=result.build_preview()) for result in results]
    output = merge_outputs(outputs, inputs.thresholds)
    return output.add_diagnostics(*diagnose_objects(other_objects, output, inputs.thresholds))


def _fill_on_inferred_plate(aligned: AlignedScan, inferred: InferredPlate, inputs: MeasurementInput) -> FilledScan:
    """Reconstruct the `inferred` plate as if it had been scanned empty, and complete the food on it."""
    centred = aligned.centred
    filled_plate = fill_entire_scan(replace(aligned, centred=replace(centred, mesh=inferred.plate_scan)), inputs)
    model, lift = (
        denoise_plate(reconstruct_surface(filled_plate, inputs), inputs).output.plate,
        filled_plate.centred_to_item,
    )
    assert model is not None
    plate = inferred.apply_lift(model, lift)
    surface = complete_food_surface(plate.segmentation.food, centred.mesh.apply_transform(lift), model, centred.cell_m)
    return FilledScan(filled_plate.output, aligned, surface, centred.cell_m, lift, plate)


def _apply_calibration(inputs: MeasurementInput) -> Mesh:
    return inputs.mesh.apply_transform(make_scaling(inputs.scale_factor))


def _rank_candidates(centred: CentredScan, inputs: MeasurementInput) -> list[PlateCandidate]:
    assert centred.rim is not None
    dish = centred.scene.remove_covered_table(centred.mesh)
    return rank_plates(dish, centred.rim, inputs.find_plates(centred.rim), inputs.thresholds.plate_match)


def _convert_and_refine(indicator: SDFGrid, surface: CompletedSurface) -> SDFGrid:
    return refine_sdf(convert_indicator_to_sdf(indicator), surface.combined)


def _extract_solid(indicator: SDFGrid, surface: CompletedSurface) -> tuple[SDFGrid, Mesh]:
    """Return the refined SDF of a plate or an entire dish, and its coloured mesh."""
    sdf = _convert_and_refine(indicator, surface).clip_to_positive_z()
    sdf, _ = remove_small_components(sdf, surface.observed, MIN_PIECE_AREA_M2)
    return sdf, surface.combined.transfer_colours(sdf.extract_isosurface()).assign_label(PLATE_LABEL)


def _transfer_labels(source: Mesh, target: Mesh) -> Mesh:
    assert source.labels is not None
    tree = KDTree(source.centroids, balanced_tree=False, compact_nodes=False)
    return replace(target, labels=source.labels[tree.query(target.centroids, eps=1.0)[1]])
