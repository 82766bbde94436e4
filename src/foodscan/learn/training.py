"""`foodscan.train`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch
from rich.console import Console

from foodscan.console import create_console, create_progress_bar
from foodscan.dataset.protection import check_output_path
from foodscan.dataset.reader import Dataset, Item
from foodscan.errors import UsageError
from foodscan.io.files import lock_directory
from foodscan.learn import runs
from foodscan.learn.devices import DeviceContext, open_device_context
from foodscan.learn.items import compute_mean_volumes_cm3, get_content_id, get_piece_categories
from foodscan.learn.options import UNNAMED_CATEGORY, NetworkName, TrainingOptions
from foodscan.learn.plots import save_loss_curves, save_predictions
from foodscan.learn.registry import PUBLIC_NETWORKS, NetworkSpec, get_network_spec
from foodscan.learn.runs import Checkpoint, RunMetadata
from foodscan.learn.samples import SampleDataset
from foodscan.learn.trainer import Trainer
from foodscan.paths import AnyPath, normalise_paths

# The run directory inside a dataset written by `augment`.
AUTOENCODER_DIRECTORY = NetworkName.AUTOENCODER.value


def train(
    network: str,
    datasets: AnyPath | Sequence[AnyPath],
    out: AnyPath | None = None,
    *,
    preset: str | None = None,
    options: Mapping[str, Any] | None = None,
    init: AnyPath | None = None,
    device: str | None = None,
    progress: bool = True,
) -> Path:
    """Train a network and return the run directory. Repeating the call resumes an interrupted run.

    Args:
        network: `hungry`, `point2volume` or `segment`.
        datasets: One or more dataset directories, whose training splits are combined.
        out: The run directory. Defaults to `runs/<network>`.
        preset: `cpu` or `paper`. Defaults to the options of `init` if there is one, and otherwise to `cpu`.
        options: Overrides of the preset, such as `{"minutes": 20}`.
        init: A finished run to fine-tune.
        device: A PyTorch device, such as `cpu` or `cuda:1`. Defaults to a GPU if one is available.
        progress: Whether to print progress to standard error.
    """
    if network.lower() not in PUBLIC_NETWORKS:
        choices = f"{', '.join(PUBLIC_NETWORKS[:-1])} or {PUBLIC_NETWORKS[-1]}"
        raise UsageError(f"Unknown network “{network}”. Choose {choices}.")
    spec, overrides = get_network_spec(network.lower()), dict(options or {})
    if spec.has_classifier and "categories" in overrides:
        raise UsageError(
            "The option `categories` is derived from the training items and cannot be set. "
            "Name the foods in the `category` column of scans.csv."
        )
    initial_run = runs.load_finished_run(Path(init)) if init else None
    if initial_run and initial_run.metadata.network != spec.name:
        raise UsageError(
            f"{init} is a {initial_run.metadata.network} run, so it cannot initialise {spec.name}. "
            f"Pass a {spec.name} run as `init=`."
        )
    if initial_run and preset is None:
        overrides = initial_run.metadata.options | overrides
    training_options = spec.resolve_options(overrides, preset or "cpu")
    opened_datasets = [Dataset(path) for path in normalise_paths(datasets)]
    run_directory = Path(out or f"runs/{spec.name}")
    check_output_path(run_directory, source_datasets=opened_datasets)
    train_network(
        spec,
        opened_datasets,
        run_directory,
        training_options,
        initial_run=initial_run,
        device=device,
        progress=progress,
    )
    return run_directory


def train_network(
    spec: NetworkSpec,
    datasets: Sequence[Dataset],
    run_directory: Path,
    options: TrainingOptions,
    *,
    initial_run: Checkpoint | None = None,
    device: str | None,
    progress: bool,
) -> None:
    """Start or resume the run in `run_directory`, and train to the end of its schedule. See `train` for the rest."""
    held_out_categories = options.held_out_categories
    for dataset in datasets:
        if not spec.select_items([dataset], "train", held_out_categories):
            raise spec.create_no_items_error(dataset, "train")
    items = spec.select_items(datasets, "train", held_out_categories)
    initial_metadata = initial_run.metadata if initial_run else None
    if spec.has_classifier:
        options = options.model_copy(update={"categories": _list_categories(items, initial_metadata)})
    metadata = _create_metadata(spec, datasets, items, run_directory, options, initial_metadata)
    checkpoint = runs.load_existing_run(run_directory, metadata)

    with (
        open_device_context(device) as context,
        lock_directory(run_directory) if context.is_main_process else nullcontext(),
    ):
        console = create_console(stderr=True, quiet=not (progress and context.is_main_process))
        if (run_directory / runs.WEIGHTS_FILE).exists():
            console.print(f"The run in {run_directory} is already finished.", soft_wrap=True)
            return
        trainer = create_trainer(
            checkpoint.metadata if checkpoint else metadata, context, checkpoint=checkpoint, initial_run=initial_run
        )
        action = f"Resuming at step {trainer.metadata.steps}" if checkpoint else "Training"
        console.print(f"{action} on {len(items)} item{'s' * (len(items) != 1)}, on {context.device}.")
        if held_out_count := len(spec.select_items(datasets, "train")) - len(items):
            console.print(
                f"Holding out {held_out_count} item{'s' * (held_out_count != 1)} of "
                f"{' and '.join(held_out_categories)}. Set the option `unseen` to [] to train on all categories."
            )
        training_samples = spec.samples_class(items, options, training=True)
        validation_samples = spec.samples_class(spec.select_items(datasets, "val", held_out_categories), options)
        _fit_and_save(trainer, run_directory, training_samples, validation_samples, console)


def _list_categories(items: Sequence[Item], initial_metadata: RunMetadata | None) -> tuple[str, ...]:
    """Return the class names. Those of the initial run come first, so that its class weights keep their rows."""
    known_categories = initial_metadata.options["categories"] if initial_metadata else [UNNAMED_CATEGORY]
    item_categories = {category for item in items for category in get_piece_categories(item).values()}
    return (*known_categories, *sorted(item_categories.difference(known_categories)))


def _create_metadata(
    spec: NetworkSpec,
    datasets: Sequence[Dataset],
    items: Sequence[Item],
    run_directory: Path,
    options: TrainingOptions,
    initial_metadata: RunMetadata | None,
) -> RunMetadata:
    inherited_volumes_cm3 = initial_metadata.mean_volumes_cm3 if initial_metadata else {}
    return RunMetadata(
        network=spec.name,
        options=options.model_dump(mode="json"),
        datasets=[os.path.relpath(dataset.directory.resolve(), run_directory.resolve()) for dataset in datasets],
        items_fingerprint=runs.compute_items_fingerprint(items, initial_metadata),
        mean_volumes_cm3=inherited_volumes_cm3 | compute_mean_volumes_cm3(items),
        on_plates=2 * sum(item.record.kind == "dish" for item in items) > len(items),
        learnt=sorted({*map(get_content_id, items), *_list_inherited_content_ids(datasets, initial_metadata)}),
    )


def _list_inherited_content_ids(datasets: Sequence[Dataset], initial_metadata: RunMetadata | None) -> list[str]:
    """Return the items that influence the weights indirectly: through the initial run, or a dataset's autoencoder."""
    content_ids = list(initial_metadata.learnt) if initial_metadata else []
    for dataset in datasets:
        if (path := dataset.directory / AUTOENCODER_DIRECTORY / runs.WEIGHTS_FILE).exists():
            content_ids += runs.load_checkpoint(path).metadata.learnt
    return content_ids


def create_trainer(
    metadata: RunMetadata,
    context: DeviceContext,
    *,
    checkpoint: Checkpoint | None = None,
    initial_run: Checkpoint | None = None,
) -> Trainer:
    """Return a trainer that resumes `checkpoint`, or else fine-tunes `initial_run`, or else starts a new model."""
    spec, options = metadata.spec, metadata.parse_options()
    torch.manual_seed(options.seed)
    model: Any = spec.build_model(options)
    if checkpoint:
        checkpoint.restore_model(model)
    elif initial_run:
        if spec.has_classifier:
            initial_run = replace(initial_run, tensors=model.extend_class_weights(initial_run.tensors))
        initial_run.restore_model(model)
    elif spec.has_backbone:
        model.load_backbone_weights()
    model.to(context.device, memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters(), options.learning_rate, fused=True)
    if checkpoint:
        checkpoint.restore_optimiser(optimiser)
    return Trainer(metadata, model, optimiser, context)


def _fit_and_save(
    trainer: Trainer,
    run_directory: Path,
    training_samples: SampleDataset[TrainingOptions],
    validation_samples: SampleDataset[TrainingOptions],
    console: Console,
) -> None:
    metadata, context = trainer.metadata, trainer.context

    def log_and_save_checkpoint() -> None:
        entry = metadata.history[-1]
        losses = ", ".join(f"{name} {entry[name]:.4f}" for name in ("loss", "validation") if name in entry)
        console.print(f"Step {metadata.steps}, {entry['minutes']:.1f} min: {losses}")
        if context.is_main_process:
            runs.save_checkpoint(run_directory / runs.CHECKPOINT_FILE, metadata, trainer.model, trainer.optimiser)
            save_loss_curves(metadata.history, run_directory / runs.CURVES_FILE)

    with create_progress_bar(console, show_percentage=True) as progress_bar:
        task_id = progress_bar.add_task("Training", total=1)
        trainer.fit(
            training_samples,
            validation_samples,
            on_step=lambda fraction: progress_bar.update(task_id, completed=fraction),
            on_checkpoint=log_and_save_checkpoint,
        )
    if context.is_main_process:
        model = trainer.model.eval()
        plot_prediction = resolve_name(metadata.spec.plotter_entry_point)
        samples = validation_samples if len(validation_samples) else training_samples
        save_predictions(plot_prediction, model, samples, context, run_directory / runs.PREDICTIONS_FILE)
        runs.save_checkpoint(run_directory / runs.WEIGHTS_FILE, metadata, model)
        (run_directory / runs.CHECKPOINT_FILE).unlink()
