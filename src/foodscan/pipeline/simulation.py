"""`foodscan.simulate_meals` and `foodscan.simulate_scans`."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np

from foodscan.dataset.layout import HEADER_FILE, ITEMS_CSV_FILE, StageName, get_plate_mesh_name
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Dataset
from foodscan.dataset.records import Origin, Piece, Record
from foodscan.dataset.splits import check_holdout_names
from foodscan.dataset.writer import DatasetWriter, get_meal_meshes_by_file_name
from foodscan.errors import FoodscanError, diagnose_error
from foodscan.measurement.volume import compute_volume_cm3
from foodscan.paths import AnyPath
from foodscan.pipeline.cache import compute_stage_fingerprint
from foodscan.pipeline.generated_items import is_generated_item_current, save_generated_item
from foodscan.pipeline.options import resolve_options
from foodscan.pipeline.preflight import format_disk_space_warning
from foodscan.pipeline.reporting import write_report
from foodscan.pipeline.runner import Runner, open_locked_run, open_run
from foodscan.simulate.meals import format_meal_id, generate_meal
from foodscan.simulate.options import SIMULATION_FILE, MealOptions, resolve_simulation_options
from foodscan.simulate.plates import PlateSpec, generate_plate_library
from foodscan.simulate.scan_writer import RawScanWriter

# Increment this whenever the same options generate other meshes, so that the next run regenerates existing items.
GENERATOR_REVISION = 2
SIMULATED_ORIGIN = Origin(kind="simulated")
# Approximate size of one raw scan.
DEFAULT_SCAN_BYTES = 2.5e6
RECORDING_BYTES = {"turntable": 7e6, "orbit": 7e6}


class MealArguments(TypedDict, total=False):
    """The arguments that select the meals. An omitted one takes the directory's saved value, or else its default."""

    dishes: int | None
    """The number of meals."""
    seed: int | None
    categories: str | Sequence[str] | None
    """Food categories, assigned in round-robin order."""
    plates: int | None
    """Size of the plate library."""
    alone: float | None
    """Probability that a food has no plate."""


def simulate_meals(
    out: AnyPath,
    *,
    pipeline: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
    **meal_arguments: Unpack[MealArguments],
) -> Dataset:
    """Generate a dataset of procedural meals with exact volumes. Items that are up to date are skipped.

    Args:
        out: A new or empty directory, or the output of an earlier call.
        pipeline: The name of a bundled pipeline, or the path of a TOML file.
        options: Overrides of the pipeline's options, such as `{"render.views": 8}`.
        workers: The number of concurrent jobs. None uses every core.
        cluster: The address or file of a Dask scheduler.
        progress: Whether to print progress bars and warnings.
        **meal_arguments: `dishes`, `seed`, `categories`, `plates` and `alone`; see `MealArguments`.
    """
    writer = DatasetWriter(Path(out).resolve())
    check_output_path(writer.directory, writes_dataset=True)
    # A first run that is interrupted early leaves these files, but no simulation.json.
    ignored_names = HEADER_FILE, ITEMS_CSV_FILE
    simulation = resolve_simulation_options(writer.directory, raw=False, ignored_names=ignored_names, **meal_arguments)
    saved_pipeline = writer.read_pipeline()
    default_seed = {"seed": simulation.seed} if saved_pipeline is None or pipeline is not None else {}
    pipeline_options = resolve_options(saved_pipeline, pipeline, {**default_seed, **(options or {})})
    with open_run(writer, pipeline_options, StageName.SAMPLE, workers, progress=progress, cluster=cluster) as runner:
        simulation.save(writer.directory)
        records = _generate_missing_items(runner, simulation.meal_options, simulation.dishes)
        _save_plates(writer, simulation.meal_options, records)
        for warning in check_holdout_names(pipeline_options.split, records, pipeline_options.model_dump()):
            runner.print_warning(warning)
        runner.render_items(runner.finalise_records(records))
        write_report(runner)
    return Dataset(writer.directory)


def simulate_scans(
    out: AnyPath,
    *,
    scanner: str | None = None,
    faults: str | Sequence[str] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
    **meal_arguments: Unpack[MealArguments],
) -> Path:
    """Write raw scans of the meals that `simulate_meals` generates, and `out/truth.csv`. Return the scan directory.

    Args:
        scanner: "clean", "rough" or "coarse" for meshes; "turntable", "orbit" or "still" for RGB-D frames.
        faults: "all", or any of "support", "second_plate", "food_beside_plate", "missing_depth", "glare", "drift" and
            "min_range". Each meal's scan gets one of them, which its `traits` in truth.csv name.

    The other parameters are those of `simulate_meals`.

    Raises:
        FoodscanError: Some scans failed. All others are complete.
    """
    directory = Path(out).resolve()
    # A simulated dataset gets the more specific error of `resolve_simulation_options`.
    check_output_path(directory, writes_dataset=(directory / SIMULATION_FILE).exists())
    simulation = resolve_simulation_options(
        directory, raw=True, scanner=scanner and scanner.lower(), faults=faults, **meal_arguments
    )
    assert simulation.scanner is not None
    scan_writer = RawScanWriter(directory, simulation.meal_options, simulation.scanner, simulation.faults)
    with open_locked_run(DatasetWriter(directory), workers, cluster, progress=progress) as runner:
        simulation.save(directory)
        errors = _write_missing_scans(runner, scan_writer, simulation.dishes)
    if errors:
        lines = [f"{scan_id}: {diagnose_error(errors[scan_id])}" for scan_id in sorted(errors)]
        raise FoodscanError("\n".join(["The following scans failed. All others are complete.", *lines]))
    return scan_writer.scan_directory


def _write_missing_scans(runner: Runner, scan_writer: RawScanWriter, meal_count: int) -> dict[str, Exception]:
    """Scan the missing meals, and then the missing plates. Return the errors by scan id."""
    complete_scans = scan_writer.find_complete_scans()
    missing_indices = [index for index in range(meal_count) if format_meal_id(index) not in complete_scans]
    required_bytes = len(missing_indices) * RECORDING_BYTES.get(scan_writer.scanner, DEFAULT_SCAN_BYTES)
    runner.print_warning(format_disk_space_warning(scan_writer.directory, required_bytes))
    errors = {}
    for index, error in runner.run_jobs("Meals", scan_writer.write_meal_scan, missing_indices):
        if error is not None:
            errors[format_meal_id(index)] = error

    complete_scans = scan_writer.find_complete_scans()
    plate_ids = (plate_id for scan in complete_scans.values() for plate_id in (scan.plate, scan.second_plate))
    plates = _select_reference_plates(scan_writer.options, plate_ids)
    missing_plates = [plate for plate in plates if plate.id not in complete_scans]
    for plate, error in runner.run_jobs("Plates", scan_writer.write_plate_scan, missing_plates):
        if error is not None:
            errors[plate.id] = error
    scan_writer.write_truth_csv()
    return errors


def _generate_missing_items(runner: Runner, options: MealOptions, meal_count: int) -> list[Record]:
    """Generate the meals whose meshes are missing or stale. Return the records of all items in the dataset."""
    context, fingerprint = runner.context, _compute_meal_fingerprint(options)
    records = {record.id: record for record in context.writer.read_item_records()}
    missing_indices = [
        index
        for index in range(meal_count)
        if not is_generated_item_current(context, records.get(format_meal_id(index)), fingerprint)
    ]
    for item_id in map(format_meal_id, missing_indices):
        records[item_id] = Record(id=item_id, kind="dish", origin=SIMULATED_ORIGIN)
    runner.check_disk_space(records.values())
    for index, result in runner.run_jobs("Meals", partial(_generate_item, context.writer, options), missing_indices):
        item_id = format_meal_id(index)
        records[item_id] = runner.record_failure(records[item_id], result) if isinstance(result, Exception) else result
    return [records[item_id] for item_id in sorted(records)]


def _generate_item(writer: DatasetWriter, options: MealOptions, index: int) -> Record:
    simulated = generate_meal(options, index)
    record = Record(
        id=simulated.id,
        kind="dish" if simulated.plate else "food",
        origin=SIMULATED_ORIGIN,
        category=simulated.category,
        plate=simulated.plate.id if simulated.plate else None,
        food_volume_cm3=round(simulated.food_volume_cm3, 3),
        uncertainty_cm3=0.0,
        pieces=[
            Piece(
                mask_value=piece.label,
                category=piece.category,
                volume_cm3=round(piece.volume_cm3, 3),
                uncertainty_cm3=0,
                plate=simulated.plate.id if simulated.plate else None,
            )
            for piece in simulated.pieces
        ],
    )
    if simulated.plate:
        record.dish_volume_cm3 = compute_volume_cm3(simulated.meal.dish)
        record.plate_volume_cm3 = compute_volume_cm3(simulated.plate.mesh)
        record.plate_to_item = np.eye(4).tolist()
    meshes = get_meal_meshes_by_file_name(simulated.meal, record.kind)
    return save_generated_item(writer, record, meshes, _compute_meal_fingerprint(options))


def _save_plates(writer: DatasetWriter, options: MealOptions, item_records: Iterable[Record]) -> None:
    for plate in _select_reference_plates(options, (record.plate for record in item_records)):
        record = Record(
            id=plate.id, kind="plate", origin=SIMULATED_ORIGIN, plate_volume_cm3=compute_volume_cm3(plate.mesh)
        )
        save_generated_item(
            writer, record, {get_plate_mesh_name(plate.id): plate.mesh}, _compute_meal_fingerprint(options)
        )


def _select_reference_plates(options: MealOptions, plate_ids: Iterable[str | None]) -> list[PlateSpec]:
    """Return the plates with `plate_ids`, and their near duplicates."""
    plates = generate_plate_library(options.seed, options.plates)
    selected_ids = set(plate_ids) - {None}
    selected_ids |= {plate.similar_plate_id for plate in plates if plate.similar_plate_id and plate.id in selected_ids}
    return [plate for plate in plates if selected_ids & {plate.id, plate.similar_plate_id}]


def _compute_meal_fingerprint(options: MealOptions) -> str:
    return compute_stage_fingerprint(StageName.MEASURE, GENERATOR_REVISION, options)
