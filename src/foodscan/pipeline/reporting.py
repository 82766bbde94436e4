"""`foodscan.make_report`, and the last step of every run: writing report.html and its missing previews."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from foodscan.dataset.layout import REPORT_FILE, VIEWS_DIRECTORY, StageName
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Item, read_header
from foodscan.dataset.records import Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import DatasetError, diagnose_error
from foodscan.io.files import read_mesh, read_model, write_model
from foodscan.paths import AnyPath
from foodscan.pipeline.cache import compute_fingerprint
from foodscan.pipeline.runner import Runner, open_locked_run
from foodscan.pipeline.sources import Source, read_source_index
from foodscan.report.files import ReportFiles, get_preview_mesh_paths
from foodscan.report.manifest_copy import ManifestCopy
from foodscan.report.page import ReportEntry, build_page

# Part of every preview's key. Increment it when the content or the encoding of previews changes.
PREVIEW_REVISION = 1
MAX_PREVIEW_WARNINGS = 5


@dataclass(frozen=True)
class PreviewJob:
    """The preview of one item or plate, to be written under `key`."""

    report_files: ReportFiles
    key: str
    item: Item


def make_report(dataset: AnyPath, *, workers: int | None = None, progress: bool = True) -> Path:
    """Update a dataset's report.html and its previews, and return the page's path. Nothing else is modified.

    Args:
        dataset: The dataset directory.
        workers: The number of worker processes that generate previews. None selects it automatically.
        progress: Whether to print progress bars and warnings.
    """
    read_header(Path(dataset))  # Rejects any other directory before the lock file is created in it.
    check_output_path(Path(dataset), writes_dataset=True)
    with open_locked_run(DatasetWriter(Path(dataset).resolve()), workers, progress=progress) as runner:
        return write_report(runner)


def save_manifest_copy(writer: DatasetWriter, scan_directory: Path, source_index: int) -> None:
    """Copy scans.csv for the report. Call this at the start of a run, so that an interruption leaves no stale copy."""
    path = ReportFiles(writer.directory).get_manifest_copy_path(source_index)
    write_model(path, ManifestCopy.from_scan_directory(scan_directory))


def write_report(runner: Runner) -> Path:
    """Write the report from the stored records, and return the page's path."""
    writer = runner.context.writer
    report_files = ReportFiles(writer.directory)
    items = [writer.get_item(record) for record in writer.read_item_records()]
    plates = [writer.get_item(record) for record in writer.read_plate_records()]
    items_by_key = {
        _compute_preview_key(item.record): item for item in [*items, *plates] if get_preview_mesh_paths(item)
    }
    errors_by_key = _write_missing_previews(runner, report_files, items_by_key)
    source_index = read_source_index(writer)

    def build_entry(item: Item) -> ReportEntry:
        key = _compute_preview_key(item.record)
        assets: dict[str, Any] = {"views": _serialise_views(report_files, item)}
        if key in errors_by_key:
            assets["preview_error"] = errors_by_key[key]
        else:
            assets["preview"] = _serialise_preview(report_files, key) if key in items_by_key else None
        return ReportEntry(item.record, assets, source_index.find_index(item.record.origin.directory) or 0)

    page = build_page(
        [build_entry(item) for item in items],
        [build_entry(plate) for plate in plates],
        read_header(writer.directory).failed_calibrations,
        [
            (PurePosixPath(source.directory or "").name, _read_manifest_copy(report_files, index))
            for index, source in enumerate(source_index.sources or [Source(directory=None)])
        ],
    )
    writer.write_derived_file(REPORT_FILE, page, runner.print_warning)
    # The previous page refers to the stale previews, so they are deleted only after it has been replaced.
    report_files.remove_stale_previews(items_by_key)
    return report_files.page_path


def run_preview_job(job: PreviewJob) -> None:
    """Generate and write one preview. Runs in a worker process."""
    from foodscan.report.previews import build_preview

    meshes = {layer: read_mesh(path) for layer, path in get_preview_mesh_paths(job.item).items()}
    job.report_files.write_preview(job.key, *build_preview(job.key, meshes))


def _write_missing_previews(
    runner: Runner, report_files: ReportFiles, items_by_key: Mapping[str, Item]
) -> dict[str, str]:
    """Return the error message of each preview that failed, by key. The next run retries those."""
    jobs = [
        PreviewJob(report_files, key, item) for key, item in items_by_key.items() if not report_files.has_preview(key)
    ]
    errors_by_key = {}
    for job, result in runner.run_jobs("Report", run_preview_job, jobs):
        if isinstance(result, Exception):
            message = str(diagnose_error(result))
            # The page may be sent to other people, so it must contain no path outside the dataset.
            relative_message = message.replace(str(report_files.dataset_directory), ".")
            errors_by_key[job.key] = f"The preview could not be generated. {relative_message}"
            if len(errors_by_key) <= MAX_PREVIEW_WARNINGS:
                runner.print_warning(f"The report has no preview of {job.item.record.id}. {message}")
    return errors_by_key


def _compute_preview_key(record: Record) -> str:
    """Return a hash that changes with the meshes of `record`, but not with its metadata or views."""
    mesh_stages = (StageName.INGEST, StageName.DENOISE)
    fingerprints = [record.stages[stage].fingerprint for stage in mesh_stages if stage in record.stages]
    return compute_fingerprint(PREVIEW_REVISION, record.kind, record.id, fingerprints, record.scan_to_item)


def _serialise_preview(report_files: ReportFiles, key: str) -> dict[str, str]:
    return {
        "key": key,
        "script": report_files.get_url(report_files.get_preview_path(key, "js")),
        "thumbnail": report_files.get_url(report_files.get_preview_path(key, "jpg")),
    }


def _serialise_views(report_files: ReportFiles, item: Item) -> dict[str, Any] | None:
    """Return the location and names of the item's views, or None if they are missing or corrupt."""
    with suppress(DatasetError, OSError, ValueError):
        # An Item caches its cameras. Reading from a copy bounds the memory use for thousands of items.
        view_names = list(replace(item).cameras)
        has_rgb = item.get_image_path(view_names[0], "rgb").exists()
        return {"directory": report_files.get_url(item.path(VIEWS_DIRECTORY)), "names": view_names, "has_rgb": has_rgb}
    return None


def _read_manifest_copy(report_files: ReportFiles, source_index: int) -> ManifestCopy | None:
    with suppress(FileNotFoundError, DatasetError):
        return read_model(report_files.get_manifest_copy_path(source_index), ManifestCopy)
    return None
