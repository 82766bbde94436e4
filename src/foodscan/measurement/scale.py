"""The metric scale of a scan: from `width_mm`, from its scanned plate, or from its unit, whose size is then checked."""

from dataclasses import replace

import numpy as np

from foodscan.dataset.layout import StageName
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.diagnostics.scale import ScaleReason
from foodscan.errors import GeometryError, diagnose_error
from foodscan.geometry.transforms import make_scaling
from foodscan.measurement.plate_model import PlateModel
from foodscan.measurement.results import MeasurementInput, StageOutput
from foodscan.measurement.stages import run_stages
from foodscan.segmentation.plate_outline import compute_max_width_m, measure_plate_width_m
from foodscan.units import METRES_PER_UNIT, MM_PER_M

MAX_SCALE_ITERATIONS = 4
# The tolerances that separate a meal from its table are metric, so a larger correction repeats the separation.
MAX_FINAL_CORRECTION = 0.1
# The standard error of a width between two scanned edges.
WIDTH_STD_M = 0.0003
MM_PER_CM = 10


def measure_scaled_scan(
    inputs: MeasurementInput,
    until: StageName,
    *,
    width_m: float | None = None,
    requested_plate: PlateModel | None = None,
    unit_guess: Diagnostic | None = None,
) -> StageOutput:
    """Determine the scan's scale, and run the measurement stages up to `until`.

    Args:
        inputs: The ingested scan.
        until: The last stage to run.
        width_m: The true greatest horizontal width of the plate, or of a food without one. It overrides all else.
        requested_plate: The plate that scans.csv names. It scales a dish that does not match it at the file's scale.
        unit_guess: The reader's diagnostic, if `inputs.metres_per_unit` is only a guess.
    """
    if width_m is not None:
        output = run_stages(_scale_to_width(inputs, width_m), until)
        return output.add_diagnostics(*_check_max_size(output, inputs, inputs.thresholds.size.max_food_volume_cm3))
    if inputs.is_unit_declared:
        return run_stages(inputs, until)
    if requested_plate is not None and inputs.is_mesh_file:
        scaled_output = _measure_at_plate_scale(inputs, until, requested_plate, unit_guess is None)
        if scaled_output is not None:
            return scaled_output
    try:
        output = run_stages(inputs, until)
    except GeometryError as error:
        if _get_rejected_size_m(error) is None or not _is_read_in_millimetres(inputs):
            raise
        output = run_stages(_rescale(inputs, MM_PER_CM), until)
        unit_guess = Diagnostic(ScaleReason.CENTIMETRES_ASSUMED, size_mm=_compute_size_m(output) * MM_PER_M)
    if unit_guess is not None:
        return output.add_diagnostics(unit_guess)
    max_volume_cm3 = inputs.thresholds.size.max_undeclared_volume_cm3
    return output.add_diagnostics(*_check_ambiguity(output, inputs), *_check_max_size(output, inputs, max_volume_cm3))


def _measure_at_plate_scale(
    inputs: MeasurementInput, until: StageName, plate: PlateModel, has_plausible_unit: bool
) -> StageOutput | None:
    """Return the dish scaled to `plate`, or None if it needs no scaling or does not match the plate after it."""
    limits, width_m = inputs.thresholds.size, measure_plate_width_m(plate.observed.points)
    min_correction = limits.max_metric_error if has_plausible_unit else 0
    try:
        scaled = _scale_to_width(inputs, width_m, min_correction)
        if scaled is inputs or not run_stages(scaled, StageName.ALIGN).measurement.plate_ids:
            return None
    except GeometryError:
        return None
    factor = scaled.metres_per_unit / (inputs.metres_per_unit * inputs.scale_factor)
    # Plates of one set can have the same proportions, so a metric scan of one matches another after scaling.
    may_be_metric = has_plausible_unit and 1 / limits.max_plate_set_ratio < factor < limits.max_plate_set_ratio
    diagnostic = Diagnostic(
        ScaleReason.PLATE_SCALE_AMBIGUOUS if may_be_metric else ScaleReason.SCALED_TO_PLATE,
        plate_id=str(inputs.requested_plate_id),
        width_mm=width_m * MM_PER_M,
        original_width_mm=width_m / factor * MM_PER_M,
    )
    return run_stages(scaled, until).add_diagnostics(diagnostic)


def _scale_to_width(inputs: MeasurementInput, width_m: float, min_correction: float = 0) -> MeasurementInput:
    """Return `inputs` scaled to `width_m`, or `inputs` itself if its relative error is below `min_correction`."""
    scaled = inputs
    for _ in range(MAX_SCALE_ITERATIONS):
        factor = width_m / _measure_width_m(scaled)
        if scaled is inputs and abs(factor - 1) < min_correction:
            return inputs
        # The width replaces the calibration.
        scaled = replace(
            _rescale(scaled, factor * scaled.scale_factor), scale_factor=1.0, scale_uncertainty=WIDTH_STD_M / width_m
        )
        if abs(factor - 1) < MAX_FINAL_CORRECTION:
            return scaled
    raise GeometryError(Diagnostic(ScaleReason.WIDTH_UNSTABLE, width_mm=width_m * MM_PER_M))


def _measure_width_m(inputs: MeasurementInput) -> float:
    """Return the greatest horizontal width of the scan's plate, or of its food if it has no plate."""
    try:
        points = run_stages(inputs, StageName.CENTRE).scan.vertices
    except GeometryError as error:
        if (size_m := _get_rejected_size_m(error)) is None:
            raise
        return size_m
    return compute_max_width_m(points) if inputs.kind == "food" else measure_plate_width_m(points)


def _get_rejected_size_m(error: GeometryError) -> float | None:
    """Return the size of the scan if `error` rejects it as too small."""
    diagnostic = diagnose_error(error)
    is_too_small = diagnostic.code is MeasurementReason.SCAN_TOO_SMALL
    return float(diagnostic.values["size_mm"]) / MM_PER_M if is_too_small else None


def _rescale(inputs: MeasurementInput, factor: float) -> MeasurementInput:
    mesh = inputs.mesh.apply_transform(make_scaling(factor))
    return replace(inputs, mesh=mesh, metres_per_unit=inputs.metres_per_unit * factor)


def _is_read_in_millimetres(inputs: MeasurementInput) -> bool:
    return inputs.is_mesh_file and inputs.metres_per_unit == METRES_PER_UNIT["mm"]


def _compute_size_m(output: StageOutput) -> float:
    return float(np.ptp(output.scan.bounds, axis=0).max())


def _check_ambiguity(output: StageOutput, inputs: MeasurementInput) -> list[Diagnostic]:
    """Report a scan that was read in millimetres, and would also be a plausible meal in centimetres."""
    limits, size_m = inputs.thresholds.size, _compute_size_m(output)
    volume_cm3 = output.measurement.food_volume_cm3 or 0
    is_plausible_in_cm = (
        np.ptp(inputs.mesh.bounds, axis=0).max() * MM_PER_CM < limits.max_table_width_m
        and size_m * MM_PER_CM < limits.max_width_m
        and volume_cm3 * MM_PER_CM**3 < limits.max_food_volume_cm3
    )
    if not (_is_read_in_millimetres(inputs) and is_plausible_in_cm):
        return []
    return [Diagnostic(ScaleReason.AMBIGUOUS_UNITS, size_mm=size_m * MM_PER_M)]


def _check_max_size(output: StageOutput, inputs: MeasurementInput, max_volume_cm3: float) -> list[Diagnostic]:
    """Report a meal that is too large for its scale to be right."""
    if output.stage == StageName.INGEST:  # The scan still includes its table.
        return []
    size_m, volume_cm3 = _compute_size_m(output), output.measurement.food_volume_cm3 or 0
    max_width_m = inputs.thresholds.size.max_width_m
    if volume_cm3 > max_volume_cm3:
        return [
            Diagnostic(ScaleReason.IMPLAUSIBLE_SIZE, size_m=size_m, volume_cm3=volume_cm3, limit_cm3=max_volume_cm3)
        ]
    if size_m > max_width_m and inputs.is_mesh_file:
        return [Diagnostic(ScaleReason.IMPLAUSIBLE_WIDTH, size_m=size_m, limit_m=max_width_m)]
    return []
