"""`foodscan.evaluate`."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_args

from rich.console import Console

from foodscan.console import create_console, track_progress
from foodscan.dataset.reader import Dataset, Item
from foodscan.dataset.records import Split
from foodscan.errors import UsageError
from foodscan.learn.devices import DeviceContext, select_device
from foodscan.learn.items import get_content_id
from foodscan.learn.runs import RunMetadata, load_finished_run
from foodscan.paths import AnyPath

# Returns a network's metrics from (model, items, views per item, run metadata, device context).
type Evaluator = Callable[[Any, Iterable[Item], int, RunMetadata, DeviceContext], dict[str, Any]]


def evaluate(
    run: AnyPath,
    dataset: AnyPath | None = None,
    *,
    split: str | None = None,
    views: int = 4,
    device: str | None = None,
    progress: bool = True,
) -> dict[str, Any]:
    """Return the papers' metrics for a finished run, overall and by category.

    Args:
        run: The run's directory or its weights file.
        dataset: The dataset to evaluate on. Defaults to the run's training datasets.
        split: `train`, `val` or `test`. Defaults to `test`, or to `val` if `test` is empty.
        views: Maximum number of views per item.
        device: A PyTorch device, such as `cpu` or `cuda:1`. Defaults to a GPU if one is available.
        progress: Whether to print progress to standard error.
    """
    checkpoint = load_finished_run(Path(run))
    metadata, context = checkpoint.metadata, DeviceContext(select_device(device))
    if metadata.spec.evaluator_entry_point is None:
        raise UsageError(f"{run} is an internal {metadata.network} run. Pass a run created by `foodscan train`.")
    if views < 1:
        raise UsageError(f"`views=` is {views}, but must be at least 1.")
    console = create_console(stderr=True, quiet=not progress)
    directories = [Path(dataset)] if dataset else _locate_training_datasets(Path(run), metadata)
    split, items = _select_evaluation_items(metadata, [Dataset(path) for path in directories], split, console)

    evaluator: Evaluator = resolve_name(metadata.spec.evaluator_entry_point)
    model = checkpoint.build_network().to(context.device)
    tracked_items = track_progress(items, "Evaluating", len(items), console, transient=True)
    metrics = evaluator(model, tracked_items, views, metadata, context)
    return {"network": metadata.network.value, "split": split, "items": len(items), **metrics}


def _locate_training_datasets(run_path: Path, metadata: RunMetadata) -> list[Path]:
    run_directory = run_path.resolve().parent if run_path.is_file() else run_path.resolve()
    directories = [(run_directory / relative_path).resolve() for relative_path in metadata.datasets]
    for directory in directories:
        if not directory.exists():
            raise UsageError(f"The run's dataset is no longer at {directory}. Pass its location as `dataset=`.")
    return directories


def _select_evaluation_items(
    metadata: RunMetadata, datasets: Sequence[Dataset], requested_split: str | None, console: Console
) -> tuple[str, list[Item]]:
    """Return the first non-empty split and its items. Items used in training are dropped from `val` and `test`."""
    if requested_split not in (None, *get_args(Split)):
        raise UsageError(f"`split=` is “{requested_split}”, but must be train, val or test.")
    training_content_ids = set(metadata.learnt)
    splits: list[Any] = [requested_split] if requested_split else ["test", "val"]
    for split in splits:
        candidates = metadata.spec.select_items(datasets, split)
        items = [item for item in candidates if split == "train" or get_content_id(item) not in training_content_ids]
        if skipped_count := len(candidates) - len(items):
            console.print(f"Skipping {skipped_count} {split} item{'s' * (skipped_count != 1)} used in training.")
        if items:
            return split, items
    raise metadata.spec.create_no_items_error(datasets[0], " or ".join(splits))
