"""What every command that writes a dataset shares: the lock, the executor, progress output and failure records."""

import errno
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path

from rich.console import Console

from foodscan.console import create_console, print_warning
from foodscan.dataset.layout import StageName
from foodscan.dataset.records import INVALIDATED_FINGERPRINT, Measurement, Record
from foodscan.dataset.splits import apply_splits
from foodscan.dataset.status import derive_status
from foodscan.dataset.writer import DatasetWriter
from foodscan.diagnostics import Diagnostic
from foodscan.errors import FoodscanError, SetupError, diagnose_error, prefix_file_name
from foodscan.execution.executor import DEFAULT_TIMEOUT_S, Executor, ProcessExecutor, check_worker_count, run_jobs
from foodscan.execution.lease import grant_lease, revoke_leases
from foodscan.io.files import lock_directory
from foodscan.pipeline.cache import LEASES_DIRECTORY, PHOTO_HASHES_FILE, compute_fingerprint, hash_file_sets
from foodscan.pipeline.context import RunContext
from foodscan.pipeline.edited_files import back_up_edited_files
from foodscan.pipeline.jobs import RenderJob, run_render_job, start_blender
from foodscan.pipeline.options import PipelineOptions
from foodscan.pipeline.preflight import estimate_required_bytes, format_disk_space_warning
from foodscan.rendering.options import BUILT_IN_BACKGROUNDS

# Added to a render job's timeout for every million path-tracing samples.
TIMEOUT_S_PER_MEGASAMPLE = 60.0
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT)


@dataclass(frozen=True)
class Runner:
    """The main process's side of one run on one dataset."""

    context: RunContext
    executor: Executor
    console: Console
    job_counts: Counter[str] = field(default_factory=Counter)
    """The number of jobs that the run has submitted, by title."""

    def run_jobs[Job, Result](
        self, title: str, function: Callable[[Job], Result], jobs: Sequence[Job], timeout_s: float = DEFAULT_TIMEOUT_S
    ) -> Iterator[tuple[Job, Result | Exception]]:
        """Yield every job with its result or exception, under a progress bar labelled `title`.

        An error that would fail every job, such as a missing library or a full disk, is raised instead.
        """
        self.job_counts[title] += len(jobs)
        results = run_jobs(self.executor, function, jobs, title=title, console=self.console, timeout_s=timeout_s)
        with closing(results):
            for job, result in results:
                if isinstance(result, Exception):
                    _raise_if_fatal(result)
                yield job, result

    def print_warning(self, warning: str | None) -> None:
        """Print `warning`, unless it is None."""
        if warning:
            print_warning(self.console, warning)

    def check_disk_space(self, records: Iterable[Record]) -> None:
        """Warn if the disk is too small for the remaining stages of `records`."""
        required_bytes = estimate_required_bytes(self.context, records)
        self.print_warning(format_disk_space_warning(self.context.writer.directory, required_bytes))

    def check_renderer(self) -> None:
        """Raise `SetupError` if the run will need Blender and Blender does not start."""
        options = self.context.options.render
        if self.context.includes_stage(StageName.RENDER) and options.rgb and options.renderer == "cycles":
            list(self.run_jobs("Blender", start_blender, [None]))

    def record_failure(
        self, record: Record, error: Exception | Diagnostic, *, keep_meshes: bool = False, file_name: str | None = None
    ) -> Record:
        """Save and return `record` with status `failed`.

        Args:
            record: The item or plate whose job failed.
            error: The cause, which becomes the record's note and failure code.
            keep_meshes: Whether to retain the measurement and the completed stages. If not, their files are deleted.
            file_name: The input file to name in the note.
        """
        writer = self.context.writer
        if keep_meshes:
            record = writer.reload_record(record)
        else:
            record = record.replace_measurement(Measurement()).model_copy(update={"stages": {}})
        failure = error if isinstance(error, Diagnostic) else diagnose_error(error)
        record = record.replace_failure(failure)
        if file_name is not None:
            record = record.model_copy(update={"failure": prefix_file_name(file_name, str(failure))})
        record = derive_status(record)
        writer.save_record(record)
        writer.remove_stale_files(record)
        return record

    def render_items(self, records: Iterable[Record]) -> None:
        """Render and sample the measured, included items whose views or samples are missing or stale."""
        pending_records = []
        for record in records:
            if StageName.MEASURE not in record.stages:
                continue
            if record.stages[StageName.MEASURE].fingerprint == INVALIDATED_FINGERPRINT:
                self.print_warning(
                    f"Item {record.id} has an edited mesh or record, so it is not rendered. To restore it, run the "
                    "command that created it, such as `foodscan process` on its scan directory."
                )
            elif record.status != "excluded" and self.context.needs_render_job(record):
                pending_records.append(record)
        # The largest meshes start first, so that the workers finish at about the same time.
        pending_records.sort(key=lambda record: -sum(record.stages[StageName.DENOISE].files.values()))
        context = replace(self.context, thread_count=self.executor.get_thread_count(len(pending_records)))
        options = context.options.render
        megasamples = options.views * options.width * options.height * options.samples / 1e6
        timeout_s = DEFAULT_TIMEOUT_S + TIMEOUT_S_PER_MEGASAMPLE * megasamples
        jobs = [RenderJob(context, record) for record in pending_records]
        for job, result in self.run_jobs("Views", run_render_job, jobs, timeout_s):
            if isinstance(result, Exception):
                self.record_failure(job.record, result, keep_meshes=True)

    def finalise_records(self, records: Sequence[Record]) -> list[Record]:
        """Set the split and status of `records`, which are all of the dataset's items, and save those that changed."""
        options = self.context.options
        final_records = [derive_status(record) for record in apply_splits(records, options.split, options.seed)]
        for record in final_records:
            self.context.writer.save_record(record)
        return final_records


@contextmanager
def open_run(
    writer: DatasetWriter,
    options: PipelineOptions,
    until: StageName,
    workers: int | None,
    *,
    progress: bool,
    cluster: str | None = None,
    input_directories: Sequence[Path] = (),
) -> Iterator[Runner]:
    """Create or reopen a dataset, lock it and start an executor. On exit, no worker is still writing.

    Args:
        writer: The dataset.
        options: The pipeline, which is saved in the dataset.
        until: The last stage to run.
        workers: The number of concurrent jobs. None uses every core, or the entire cluster.
        progress: Whether to print progress bars and warnings.
        cluster: The address or file of a Dask scheduler. None runs the jobs in local processes.
        input_directories: The directories that the jobs read, which a cluster's workers must be able to access.
    """
    photo_paths = []
    if options.render.rgb and options.render.backgrounds not in BUILT_IN_BACKGROUNDS:
        from foodscan.rendering.backgrounds import list_background_photos

        photo_paths = list_background_photos(options.render.backgrounds)
        input_directories = [*input_directories, Path(options.render.backgrounds)]
    context = RunContext(writer, options, until)
    console = create_console(stderr=True, quiet=not progress)
    dataset_lock = writer.open_dataset(options.model_dump(mode="json"), partial(print_warning, console))
    with _open_runner(context, dataset_lock, workers, cluster, input_directories, console) as runner:
        print_new_warning = cache(runner.print_warning)
        back_up_edited_files(writer, print_new_warning)
        photo_hashes = hash_file_sets([photo_paths], writer.get_cache_path(PHOTO_HASHES_FILE)) if photo_paths else []
        yield replace(runner, context=replace(context, backgrounds_fingerprint=compute_fingerprint(photo_hashes)))
        # Verifying the new files now, while they are in the page cache, spares the next run from reading them.
        if runner.job_counts.total():
            back_up_edited_files(writer, print_new_warning)


def open_locked_run(
    writer: DatasetWriter, workers: int | None, cluster: str | None = None, *, progress: bool
) -> AbstractContextManager[Runner]:
    """Like `open_run`, but with default options, and without writing dataset.json or items.csv."""
    context = RunContext(writer, PipelineOptions())
    console = create_console(stderr=True, quiet=not progress)
    return _open_runner(context, lock_directory(writer.directory), workers, cluster, (), console)


@contextmanager
def _open_runner(
    context: RunContext,
    directory_lock: AbstractContextManager[object],
    workers: int | None,
    cluster: str | None,
    input_directories: Sequence[Path],
    console: Console,
) -> Iterator[Runner]:
    """Connect to any cluster before entering `directory_lock`, so that a wrong address creates no files."""
    check_worker_count(workers)
    output_directory = context.writer.directory
    lease_directory = context.writer.get_cache_path(LEASES_DIRECTORY)
    with _report_interruptions(output_directory, console), ExitStack() as stack:
        if cluster is not None:
            # Dask is optional, and slow to import.
            from foodscan.execution.dask_executor import DaskExecutor, connect_to_scheduler

            client = stack.enter_context(connect_to_scheduler(cluster))
        stack.enter_context(directory_lock)
        revoke_leases(lease_directory)
        executor: Executor
        if cluster is None:
            executor = stack.enter_context(ProcessExecutor(workers))
        else:
            stack.callback(revoke_leases, lease_directory)
            lease = grant_lease(lease_directory)
            executor = DaskExecutor(client, workers, lease, output_directory, input_directories, console.print)
        yield Runner(context, executor, console)


def _raise_if_fatal(error: Exception) -> None:
    if isinstance(error, SetupError) or (isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS):
        raise error
    if isinstance(error, ImportError):
        raise SetupError(f"A required library failed to import ({error}). Run `foodscan doctor` for the fix.")


@contextmanager
def _report_interruptions(output_directory: Path, console: Console) -> Iterator[None]:
    """Tell the user how to resume after Ctrl-C or a full disk."""
    try:
        yield
    except KeyboardInterrupt:
        console.print("Interrupted. Run the same command again to resume.")
        raise
    except OSError as error:
        if error.errno not in DISK_FULL_ERRNOS:
            raise
        raise FoodscanError(
            f"The disk is full, either at {output_directory} or at the temporary directory. "
            "Free some space and run the same command again to resume."
        ) from error
