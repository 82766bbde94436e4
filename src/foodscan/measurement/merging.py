"""Combines the separately measured plates of one scan into one item."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from foodscan.dataset.records import Measurement, PlatePose
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason, UncertaintyReason
from foodscan.diagnostics.scene import SceneReason
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Meal, Mesh, concatenate_meshes
from foodscan.measurement.results import StageOutput
from foodscan.measurement.thresholds import ReviewThresholds

MAX_MASK_VALUE = 255
# The parts share one scan, so their errors are correlated and their uncertainties add linearly too.
_FOOD_FIELDS = ("food_volume_cm3", "uncertainty_cm3", "alpha_volume_cm3")
_SOLID_FIELDS = ("dish_volume_cm3", "plate_volume_cm3")


def merge_outputs(outputs: Sequence[StageOutput], thresholds: ReviewThresholds) -> StageOutput:
    """Return one output in the frame of the first plate that has food, with the total volumes."""
    outputs = sorted(
        map(_record_piece_plates, outputs),
        key=lambda output: (output.measurement.plate is None, output.measurement.food_volume_cm3 is None),
    )
    if len(outputs) == 1:
        return outputs[0]
    first, measurements = outputs[0], [output.measurement for output in outputs]
    transforms = [first.scan_to_item @ np.linalg.inv(output.scan_to_item) for output in outputs]
    label_counts = [max((piece.mask_value for piece in part.pieces), default=1) - 1 for part in measurements]
    label_offsets = np.cumsum([0, *label_counts[:-1]]).tolist()

    def merge_meshes(meshes: Iterable[Mesh | None]) -> Mesh | None:
        moved = [
            _offset_labels(mesh.apply_transform(transform), offset)
            for mesh, transform, offset in zip(meshes, transforms, label_offsets, strict=True)
            if mesh is not None
        ]
        return concatenate_meshes(moved) if moved else None

    meals = [output.meal for output in outputs if output.meal is not None]
    meal = None
    if meals and (dish := merge_meshes(part.dish for part in meals)):
        plate = merge_meshes(part.plate for part in meals) if all(part.plate for part in meals) else None
        meal = Meal(dish, plate, merge_meshes(part.food for part in meals))
    measurement = _merge_measurements(measurements, transforms, label_offsets)
    return replace(
        first,
        scan=merge_meshes(output.scan for output in outputs) or first.scan,
        preview=merge_meshes(output.preview for output in outputs),
        meal=meal,
        measurement=measurement,
        diagnostics=_merge_diagnostics(outputs, measurement, thresholds),
    )


def _record_piece_plates(output: StageOutput) -> StageOutput:
    plate_id, pieces = output.measurement.plate, output.measurement.pieces
    return output.update_measurement(pieces=[piece.model_copy(update={"plate": plate_id}) for piece in pieces])


def _offset_labels(mesh: Mesh, offset: int) -> Mesh:
    if mesh.labels is None:
        return mesh
    labels = np.minimum(mesh.labels + offset * (mesh.labels >= FIRST_FOOD_LABEL), MAX_MASK_VALUE)
    return replace(mesh, labels=labels.astype(np.uint8))


def _merge_measurements(
    parts: Sequence[Measurement], transforms: Sequence[FloatArray], label_offsets: Sequence[int]
) -> Measurement:
    def sum_field(name: str, summed_parts: Sequence[Measurement]) -> float | None:
        values = [getattr(part, name) for part in summed_parts]
        return round(sum(values), 3) if values and None not in values else None

    parts_with_food = [part for part in parts if part.food_volume_cm3 is not None]
    return parts[0].model_copy(
        update={
            **{name: sum_field(name, parts_with_food) for name in _FOOD_FIELDS},
            **{name: sum_field(name, parts) for name in _SOLID_FIELDS},
            "fit_rms_mm": max((part.fit_rms_mm for part in parts if part.fit_rms_mm is not None), default=None),
            "pieces": [
                piece.model_copy(update={"mask_value": min(piece.mask_value + offset, MAX_MASK_VALUE)})
                for part, offset in zip(parts, label_offsets, strict=True)
                for piece in part.pieces
            ],
            "other_plates": [
                PlatePose(id=part.plate, plate_to_item=(transform @ part.plate_to_item).tolist())
                for part, transform in zip(parts[1:], transforms[1:], strict=True)
                if part.plate is not None and part.plate_to_item is not None
            ],
        }
    )


def _merge_diagnostics(
    outputs: Sequence[StageOutput], total: Measurement, thresholds: ReviewThresholds
) -> tuple[Diagnostic, ...]:
    """Return the parts' diagnostics once each, without those that do not hold for the `total`."""
    diagnostics = list(
        {str(diagnostic): diagnostic for output in outputs for diagnostic in output.diagnostics}.values()
    )
    if total.food_volume_cm3 is not None and total.uncertainty_cm3 is not None:
        is_precise = total.uncertainty_cm3 <= thresholds.max_relative_uncertainty * total.food_volume_cm3
        diagnostics = [
            diagnostic
            for diagnostic in diagnostics
            if diagnostic.code is not MeasurementReason.NO_FOOD
            and not (is_precise and isinstance(diagnostic.code, UncertaintyReason))
        ]
    return (*diagnostics, Diagnostic(SceneReason.SEVERAL_PLATES, plate_count=len(outputs)))
