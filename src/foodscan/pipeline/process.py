"""`foodscan.process` and `foodscan.render`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foodscan.console import IS_COMMAND_LINE
from foodscan.dataset.layout import STAGE_NAMES, StageName
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Dataset, read_header
from foodscan.dataset.splits import assign_splits, check_holdout_names, describe_duplicates
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import UsageError
from foodscan.ingest.discovery import find_scans
from foodscan.paths import AnyPath
from foodscan.pipeline.cache import remove_obsolete_checkpoints
from foodscan.pipeline.changes import RunChanges, collect_changes
from foodscan.pipeline.measuring import measure_batch, merge_records
from foodscan.pipeline.options import PipelineOptions, resolve_options
from foodscan.pipeline.provenance import Batch, resolve_batch
from foodscan.pipeline.reporting import write_report
from foodscan.pipeline.runner import open_run

_GEOMETRY_OPTION_PREFIXES = ("fusion.", "calibration.", "geometry.")


class ProcessedDataset(Dataset):
    """A dataset, and what the `process` call that returned it has changed."""

    def __init__(self, directory: AnyPath, changes: RunChanges) -> None:
        super().__init__(directory)
        self.changes = changes


def process(
    scans: AnyPath,
    out: AnyPath = "dataset",
    *,
    pipeline: str | Path | None = None,
    options: Mapping[str, Any] | None = None,
    until: str = StageName.SAMPLE,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
) -> ProcessedDataset:
    """Add a directory of raw scans to a dataset, recomputing only what changed since the last run.

    The scans may use the plates and calibrations of the dataset's other scan directories, whose items are not changed.
    A scan that cannot be processed raises no exception: its item has status `failed`, and a note.

    Args:
        scans: The directory that contains plates/, dishes/ and foods/.
        out: The dataset directory.
        pipeline: The name of a built-in pipeline, or a TOML file. None uses the dataset's saved options.
        options: Overrides by dotted key, as in `{"render.views": 8}`.
        until: The last stage to run. Volumes are available after "measure".
        workers: The number of items to process in parallel. None uses one worker per core.
        cluster: The address or file of a Dask scheduler whose workers share this machine's storage.
        progress: Whether to print progress bars and warnings.
    """
    if until not in STAGE_NAMES:
        raise UsageError(f"Unknown stage “{until}”. Set `until=` to one of {', '.join(STAGE_NAMES)}.")
    scan_directory, writer = find_scans(Path(scans)), DatasetWriter(Path(out).resolve())
    check_output_path(writer.directory, writes_dataset=True, scan_directories=[scan_directory.path])
    batch = resolve_batch(scan_directory, writer)
    pipeline_options = resolve_options(writer.read_pipeline(), pipeline, options)
    split_warnings = _check_splits(batch, writer, pipeline_options)
    with open_run(
        writer,
        pipeline_options,
        StageName(until),
        workers,
        progress=progress,
        cluster=cluster,
        input_directories=[scan_directory.path.absolute()],
    ) as runner:
        remove_obsolete_checkpoints(writer)
        for warning in [*batch.scans.warnings, *split_warnings]:
            runner.print_warning(warning)
        records = runner.finalise_records(measure_batch(runner, batch))
        for warning in describe_duplicates(records):
            runner.print_warning(warning)
        # Other directories' items are rendered only to keep the dataset uniform, not for a new revision.
        runner.render_items(
            record for record in records if batch.owns_record(record) or not runner.context.has_complete_outputs(record)
        )
        write_report(runner)
        changes = collect_changes(runner.context, batch, records)
        if not IS_COMMAND_LINE.get():  # The command prints the summary after its table.
            runner.console.print("\n".join(changes.format_lines()), soft_wrap=True)
    return ProcessedDataset(writer.directory, changes)


def render(
    dataset: AnyPath,
    *,
    options: Mapping[str, Any] | None = None,
    workers: int | None = None,
    cluster: str | None = None,
    progress: bool = True,
) -> Dataset:
    """Regenerate a dataset's views and samples with other options. The geometry is unchanged.

    Args:
        dataset: The dataset directory.
        options: Overrides of the dataset's saved options by dotted key, as in `{"render.views": 8}`.
        workers: The number of items to process in parallel. None uses one worker per core.
        cluster: The address or file of a Dask scheduler whose workers share this machine's storage.
        progress: Whether to print progress bars and warnings.
    """
    writer = DatasetWriter(Path(dataset).resolve())
    saved_options = read_header(Path(dataset)).pipeline
    check_output_path(writer.directory, writes_dataset=True)
    for key in options or {}:
        if key.startswith(_GEOMETRY_OPTION_PREFIXES):
            raise UsageError(f"Option {key} changes the geometry, which `render` does not. Set it with `process`.")
    pipeline_options = resolve_options(saved_options, None, options)
    saved_records = [*writer.read_plate_records(), *writer.read_item_records()]
    split_warnings = check_holdout_names(pipeline_options.split, saved_records, saved_options)
    with open_run(writer, pipeline_options, StageName.SAMPLE, workers, progress=progress, cluster=cluster) as runner:
        for warning in split_warnings:
            runner.print_warning(warning)
        records = runner.finalise_records(writer.read_item_records())
        runner.check_disk_space(record for record in records if StageName.MEASURE in record.stages)
        runner.render_items(records)
        write_report(runner)
    return Dataset(writer.directory)


def _check_splits(batch: Batch, writer: DatasetWriter, options: PipelineOptions) -> list[str]:
    """Raise `UsageError`, before anything is written, if the splits are contradictory. Return warnings about them."""
    items = merge_records(batch, writer.read_item_records(), batch.scans.select_entries("dish", "food"), {}, [])
    plates = merge_records(batch, writer.read_plate_records(), batch.scans.select_entries("plate"), {}, [])
    # Duplicates are linked again once the scans are hashed.
    assign_splits([item.model_copy(update={"duplicate_of": None}) for item in items], options.split, options.seed)
    return check_holdout_names(options.split, [*plates, *items], writer.read_pipeline())
