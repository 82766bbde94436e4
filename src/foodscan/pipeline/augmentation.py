"""`foodscan.augment`."""

from collections.abc import Sequence
from pathlib import Path
from typing import cast

from foodscan.dataset.layout import StageName
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Dataset
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import UsageError
from foodscan.learn.latent_interpolation import (
    Interpolation,
    decode_interpolation,
    group_parent_candidates,
    sample_interpolations,
)
from foodscan.learn.models.point2volume import CompletionNetwork
from foodscan.learn.options import NetworkName
from foodscan.learn.registry import get_network_spec
from foodscan.learn.runs import load_network
from foodscan.learn.training import AUTOENCODER_DIRECTORY, train_network
from foodscan.paths import AnyPath
from foodscan.pipeline.augmentation_job import InterpolationJob, run_interpolation_job
from foodscan.pipeline.cache import compute_stage_fingerprint
from foodscan.pipeline.generated_items import is_generated_item_current
from foodscan.pipeline.options import resolve_options
from foodscan.pipeline.reporting import write_report
from foodscan.pipeline.runner import Runner, open_run

MAX_SHAPES_PER_CATEGORY = 10_000
# Interpolated shapes have no colour, and only the point cloud networks train on them.
DEPTH_ONLY_OVERRIDES = {"render.rgb": False, "sample.occupancy": False}


def augment(
    dataset: AnyPath,
    out: AnyPath,
    *,
    shapes: int = 100,
    minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    progress: bool = True,
) -> Dataset:
    """Create a dataset of shapes interpolated between pairs of training foods of the same category.

    First trains an autoencoder into `out/autoencoder`. Repeating the call completes any missing work.

    Args:
        dataset: The source dataset.
        out: The output directory: new, empty, or written by an earlier call.
        shapes: Number of new shapes per category.
        minutes: Time limit for training the autoencoder.
        seed: Seed of the autoencoder, the parent pairs and the interpolation weights.
        device: A PyTorch device, such as `cpu` or `cuda:1`. Defaults to a GPU if one is available.
        workers: Number of worker processes. Defaults to one per core.
        progress: Whether to print progress to standard error.
    """
    if not 1 <= shapes <= MAX_SHAPES_PER_CATEGORY:
        raise UsageError(f"`shapes=` is {shapes}, but must be from 1 to {MAX_SHAPES_PER_CATEGORY}.")
    source, writer = Dataset(dataset), DatasetWriter(Path(out).resolve())
    check_output_path(writer.directory, writes_dataset=True, source_datasets=[source])
    if any(record.origin.kind != "augmented" for record in [*writer.read_item_records(), *writer.read_plate_records()]):
        raise UsageError(
            f"{out} contains items that `augment` did not generate. "
            "Choose a new directory for `out=`, and pass both datasets to `train`."
        )
    spec = get_network_spec(NetworkName.AUTOENCODER)
    items_by_category = group_parent_candidates(spec.select_items([source], "train"))
    if not items_by_category:
        raise UsageError(
            f"{dataset} has no category with two single-piece training foods that have point clouds. "
            "Name the foods in the `category` column of scans.csv, and run all stages of `foodscan process`."
        )
    training_options = spec.resolve_options({"seed": seed} | ({} if minutes is None else {"minutes": minutes}))
    pipeline_options = resolve_options(source.header.pipeline, None, DEPTH_ONLY_OVERRIDES | {"seed": seed})
    with open_run(writer, pipeline_options, StageName.SAMPLE, workers, progress=progress) as runner:
        run_directory = writer.directory / AUTOENCODER_DIRECTORY
        train_network(spec, [source], run_directory, training_options, device=device, progress=progress)
        autoencoder = cast(CompletionNetwork, load_network(run_directory))
        records = _generate_items(runner, autoencoder, sample_interpolations(items_by_category, shapes, seed))
        runner.render_items(runner.finalise_records(records))
        write_report(runner)
    return Dataset(writer.directory)


def _generate_items(
    runner: Runner, autoencoder: CompletionNetwork, interpolations: Sequence[Interpolation]
) -> list[Record]:
    """Generate the meshes that are missing or outdated, and return the records of all items in the dataset."""
    writer = runner.context.writer
    records_by_id = {record.id: record for record in writer.read_item_records()}
    jobs = []
    for interpolation in interpolations:
        first, second = (parent.record for parent in interpolation.parents)
        weight = interpolation.weight
        mesh_fingerprints = (parent.stages[StageName.DENOISE].fingerprint for parent in (first, second))
        fingerprint = compute_stage_fingerprint(StageName.MEASURE, *mesh_fingerprints, weight)
        if is_generated_item_current(runner.context, records_by_id.get(interpolation.id), fingerprint):
            continue
        origin = Origin(kind="augmented", parents=[first.id, second.id])
        # In another split, the item would leak its parents' shapes into evaluation.
        record = Record(id=interpolation.id, kind="food", origin=origin, category=first.category, chosen_split="train")
        expected_cm3 = first.pieces[0].volume_cm3 ** (1 - weight) * second.pieces[0].volume_cm3 ** weight
        points = decode_interpolation(autoencoder, interpolation)
        jobs.append(InterpolationJob(writer, record, points, expected_cm3, fingerprint))
    for job, result in runner.run_jobs("Shapes", run_interpolation_job, jobs):
        record = runner.record_failure(job.record, result) if isinstance(result, Exception) else result
        records_by_id[job.record.id] = record
    return [records_by_id[item_id] for item_id in sorted(records_by_id)]
