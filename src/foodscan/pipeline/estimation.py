"""`foodscan.estimate_meals`: validates the arguments, runs one job for each meal, and adds leftovers and nutrients."""

import pickle
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console

from foodscan.calibration.scale import Calibration, load_calibration
from foodscan.console import adapt_to_interface, create_console, print_warning
from foodscan.dataset.protection import check_output_path
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import ScanError, UsageError, diagnose_error
from foodscan.estimate.estimator import Estimator
from foodscan.estimate.inputs import VALID_INPUTS_HINT, list_meals
from foodscan.estimate.leftovers import accept_empty_plate, compute_eaten, pair_leftovers
from foodscan.estimate.nutrition import Pantry
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.estimate.results import Estimate
from foodscan.execution.executor import Executor, ProcessExecutor, SerialExecutor, check_worker_count, run_jobs
from foodscan.identifiers import normalise_id
from foodscan.ingest.discovery import ScanEntry
from foodscan.ingest.intrinsics import read_intrinsics
from foodscan.ingest.rgbd_files import is_colour_image
from foodscan.io.output_tracking import check_files_are_replaceable, track_output_files
from foodscan.paths import AnyPath, normalise_paths
from foodscan.pipeline.reference_plates import load_reference_plates
from foodscan.units import METRES_PER_UNIT, MM_PER_M

MIN_PLATE_DIAMETER_MM = 40
MAX_PLATE_DIAMETER_MM = 700
NO_PLATE = "none"
# The hashes of the images and meshes in an output directory that may be overwritten.
OUTPUT_INDEX_FILE = ".estimates"
# Starting worker processes takes as long as estimating this many frames.
MAX_SERIAL_MEAL_COUNT = 16

_MealJob = tuple[int, ScanEntry]


def estimate_meals(
    inputs: AnyPath | Iterable[AnyPath],
    *,
    plates: AnyPath | None = None,
    models: AnyPath | Iterable[AnyPath] = (),
    calibration: AnyPath | None = None,
    intrinsics: AnyPath | None = None,
    plate_diameter_mm: float | None = None,
    plate: str | None = None,
    units: str | None = None,
    food: str | None = None,
    nutrients: AnyPath | None = None,
    weighed: AnyPath | None = None,
    after: AnyPath | Iterable[AnyPath] = (),
    out: AnyPath | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> list[Estimate]:
    """Estimate the volume and nutrients of the food in frames, clips, scans or photos.

    Args:
        inputs: The meals' files or frame directories, or directories that contain several.
        plates: A dataset or a directory of scans with the empty reference plates. Otherwise plates are inferred.
        models: Training runs: one of point2volume or hungry, one of segment, or one of each.
        calibration: A file written by `calibrate`.
        intrinsics: A JSON file of camera intrinsics for all depth images in `inputs` and `after`, overriding their own.
        plate_diameter_mm: The plate's maximum width, which sets the scale of photos.
        plate: The id of the one reference plate to use, or "none" for food without a plate.
        units: The length unit of the inputs: m, cm, mm, 0.1mm or in.
        food: The name of every food, for its mass and nutrients.
        nutrients: The directory or zip file of a USDA table.
        weighed: A dataset whose `mass_g` values provide densities.
        after: The leftovers of each meal, paired by id or by position.
        out: The directory for each meal's mesh and annotated image.
        workers: The number of worker processes; None uses every core.
        progress: Whether to print progress and warnings to stderr.

    Returns:
        One estimate for each meal, in input order. An input that is unreadable or contains no food does not raise: its
        estimate has status `failed`, with a note and reason codes.

    Raises:
        UsageError: An argument is invalid.
    """
    console = create_console(stderr=True, quiet=not progress)
    check_worker_count(workers)
    if units is not None and units not in METRES_PER_UNIT:
        raise UsageError(f"`units=` is {units!r}, but must be one of {', '.join(METRES_PER_UNIT)}.")
    input_paths, leftover_paths = normalise_paths(inputs), normalise_paths(after)
    pantry = Pantry.open(nutrients, weighed)
    if food is not None:
        pantry.find(food)  # Rejects an unknown name before any meal is estimated.
    estimator = Estimator(
        run_directories=normalise_paths(models),
        calibration=None if calibration is None else _load_calibration_argument(Path(calibration)),
    )
    if not input_paths:
        raise UsageError(f"No inputs were specified. {VALID_INPUTS_HINT}")
    has_plate = plate is None or normalise_id(plate) != NO_PLATE
    if plate is not None and has_plate and plates is None:
        raise UsageError("`plate=` selects one of the reference plates, so it requires `plates=`.")
    if plate_diameter_mm is not None and not estimator.uses_photos:
        raise UsageError(
            "`plate_diameter_mm=` applies only to photos. Pass a run of `foodscan train hungry` with `models=`."
        )

    intrinsics_path = None if intrinsics is None else _check_intrinsics_argument(Path(intrinsics))
    row_overrides = ({"units": units} if units else {}) | ({} if has_plate else {"kind": "food"})
    meals = _collect_meals(input_paths, estimator, row_overrides, intrinsics_path, console)
    leftovers = pair_leftovers(
        meals, _collect_meals(leftover_paths, estimator, row_overrides, intrinsics_path, console)
    )
    if has_plate and plates is None:
        _warn_of_unused_plates(input_paths, console)
    if out is not None:
        read_only_paths = [*input_paths, *leftover_paths, *normalise_paths(plates or ())]
        _check_output_directory(Path(out), [*meals, *leftovers], read_only_paths)
        estimator.output_directory = Path(out).resolve()
    if has_plate and plates is not None:
        estimator.plates = _select_plates(load_reference_plates(Path(plates), workers, console, intrinsics_path), plate)
    estimator.plate_width_m = _resolve_plate_width_m(plate_diameter_mm, estimator.plates)
    if estimator.uses_photos and estimator.plate_width_m is None and all(is_colour_image(meal.path) for meal in meals):
        raise UsageError(Diagnostic(EstimateReason.PHOTO_WITHOUT_SCALE))

    with ExitStack() as stack:
        if out is not None:
            output_paths = _list_output_paths(Path(out), [*meals, *leftovers])
            stack.enter_context(track_output_files(Path(out, OUTPUT_INDEX_FILE), output_paths))
        all_estimates = _run_meal_jobs(estimator, [*meals, *leftovers], workers, console)
    # Leftovers have the category of their meal.
    for meal, estimate in zip([*meals, *meals[: len(leftovers)]], all_estimates, strict=True):
        for food_estimate in estimate.foods:
            food_estimate.name = food or food_estimate.name or meal.row.category
    estimates, leftover_estimates = all_estimates[: len(meals)], all_estimates[len(meals) :]
    for estimate, leftover_estimate in zip(estimates, leftover_estimates, strict=False):
        estimate.after = accept_empty_plate(leftover_estimate)
        estimate.eaten = compute_eaten(estimate, estimate.after)
    for estimate in estimates:
        for part in estimate.parts:
            part.note = adapt_to_interface(part.note)
            _add_nutrients(part, pantry)
    return estimates


def _load_calibration_argument(path: Path) -> Calibration:
    try:
        return load_calibration(path)
    except (ScanError, OSError) as error:
        raise UsageError(f"Cannot load `calibration=`: {error}") from error


def _check_intrinsics_argument(path: Path) -> Path:
    """Return `path` as an absolute path, or raise `UsageError` if it has no valid intrinsics."""
    try:
        read_intrinsics(path)
    except (ScanError, OSError) as error:
        raise UsageError(f"Cannot load `intrinsics=`: {error}") from error
    return path.absolute()


def _collect_meals(
    paths: Sequence[Path],
    estimator: Estimator,
    row_overrides: dict[str, str],
    intrinsics_path: Path | None,
    console: Console,
) -> list[ScanEntry]:
    if not paths:
        return []
    meals, warnings = list_meals(paths, include_photos=estimator.uses_photos)
    for warning in warnings:
        print_warning(console, warning)
    return [
        replace(meal, row=meal.row.model_copy(update=row_overrides), intrinsics_path=intrinsics_path) for meal in meals
    ]


def _warn_of_unused_plates(input_paths: Sequence[Path], console: Console) -> None:
    for path in input_paths:
        if (path / "plates").is_dir():
            print_warning(
                console, f'The plates in {path} are not used. For more accurate volumes, pass `plates="{path}"`.'
            )


def _list_output_paths(directory: Path, meals: Sequence[ScanEntry]) -> list[Path]:
    return [directory / f"{meal.id}.{suffix}" for meal in meals for suffix in ("ply", "png")]


def _check_output_directory(directory: Path, meals: Sequence[ScanEntry], input_paths: Sequence[Path]) -> None:
    """Raise `UsageError` if an output would be written into an input, over a foreign file or over another output."""
    if directory.is_file():
        raise UsageError(f"`out=` is {directory}, which is a file. Specify a directory.")
    output_paths = _list_output_paths(directory, meals)
    modified_paths = {ancestor for path in map(Path.resolve, output_paths) for ancestor in (path, *path.parents)}
    if not modified_paths.isdisjoint(map(Path.resolve, input_paths)):
        raise UsageError(f"`out=` is {directory}, which overlaps the read-only inputs. Choose another directory.")
    check_output_path(directory)
    check_files_are_replaceable(directory / OUTPUT_INDEX_FILE, output_paths)
    for meal_id, count in Counter(normalise_id(meal.id) for meal in meals).items():
        if count > 1:
            raise UsageError(
                f"{count} inputs have the id {meal_id}, so their files in `out=` would overwrite each other. Rename "
                "all but one."
            )


def _select_plates(plates: list[ReferencePlate], plate_id: str | None) -> list[ReferencePlate]:
    selected = [plate for plate in plates if plate_id is None or normalise_id(plate.id) == normalise_id(plate_id)]
    if not selected:
        valid_ids = ", ".join(plate.id for plate in plates)
        raise UsageError(f"`plate=` is “{plate_id}”, but must be one of the reference plates: {valid_ids}.")
    return selected


def _resolve_plate_width_m(diameter_mm: float | None, plates: Sequence[ReferencePlate]) -> float | None:
    if diameter_mm is None:
        return plates[0].max_width_m if len(plates) == 1 else None
    if not MIN_PLATE_DIAMETER_MM <= diameter_mm <= MAX_PLATE_DIAMETER_MM:
        raise UsageError(
            f"`plate_diameter_mm=` is {diameter_mm:g}, but must be from {MIN_PLATE_DIAMETER_MM} to "
            f"{MAX_PLATE_DIAMETER_MM}. Specify it in millimetres, such as 260."
        )
    return diameter_mm / MM_PER_M


def _run_meal_jobs(
    estimator: Estimator, meals: Sequence[ScanEntry], workers: int | None, console: Console
) -> list[Estimate]:
    """Return the estimates in the order of `meals`. An error fails only the meal that raised it."""
    estimates = {}
    with ExitStack() as stack:
        process_executor = stack.enter_context(ProcessExecutor(workers))
        executor: Executor
        # Networks run serially, because PyTorch already uses every core.
        if process_executor.worker_count == 1 or len(meals) <= MAX_SERIAL_MEAL_COUNT or estimator.run_directories:
            executor, job_function = SerialExecutor(), partial(_run_meal_job, estimator)
        else:
            # The plates take megabytes, so each worker loads them once rather than with every job.
            estimator_path = Path(stack.enter_context(TemporaryDirectory(prefix="foodscan-")), "estimator")
            estimator_path.write_bytes(pickle.dumps(estimator))
            executor, job_function = process_executor, partial(_run_meal_job_in_worker, estimator_path)
            meals = [replace(meal, path=meal.path.absolute()) for meal in meals]
        jobs = list(enumerate(meals))
        for (index, meal), result in run_jobs(
            executor, job_function, jobs, title="Meals", console=console, transient=True
        ):
            if isinstance(result, Exception):
                result = Estimate.from_diagnostics(meal.id, [diagnose_error(result)], file_name=meal.path.name)
            estimates[index] = result
    return [estimates[index] for index in range(len(meals))]


def _run_meal_job(estimator: Estimator, job: _MealJob) -> Estimate:
    _, meal = job
    return estimator.estimate_meal(meal)


def _run_meal_job_in_worker(estimator_path: Path, job: _MealJob) -> Estimate:
    return _run_meal_job(_load_estimator(estimator_path), job)


@cache
def _load_estimator(path: Path) -> Estimator:
    return pickle.loads(path.read_bytes())


def _add_nutrients(estimate: Estimate, pantry: Pantry) -> None:
    for food in estimate.foods:
        # A name from a network or from scans.csv may be missing from every nutrient table.
        with suppress(UsageError):
            food.nutrients = pantry.find(food.name).portion(food.volume_cm3) if food.name else None
