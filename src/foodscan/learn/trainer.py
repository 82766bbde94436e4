"""The training loop and its batch iterator. A model is any module that maps a batch to its weighted loss terms."""

import math
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched, count, islice
from statistics import fmean

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, Subset, default_collate

from foodscan.errors import FoodscanError
from foodscan.learn.devices import DeviceContext
from foodscan.learn.options import TrainingOptions
from foodscan.learn.runs import RunMetadata
from foodscan.learn.samples import SampleDataset
from foodscan.seeding import create_rng

WARM_UP_FRACTION = 0.03
# The learning rate decays linearly over the last 1 / DECAY_SLOPE of the schedule.
DECAY_SLOPE = 1.5
MAX_GRADIENT_NORM = 1.0
# A checkpoint is due after either interval.
CHECKPOINT_INTERVAL_FRACTION = 0.05
CHECKPOINT_INTERVAL_S = 300.0
MAX_VALIDATION_SAMPLES = 128


@dataclass(frozen=True)
class Trainer:
    """Trains one model, and updates the step count, elapsed time and loss history in `metadata`."""

    metadata: RunMetadata
    model: nn.Module
    optimiser: torch.optim.Optimizer
    context: DeviceContext

    def fit(
        self,
        training_samples: SampleDataset[TrainingOptions],
        validation_samples: SampleDataset[TrainingOptions],
        on_step: Callable[[float], object],
        on_checkpoint: Callable[[], object],
    ) -> None:
        """Train from `metadata.steps` to the end of the schedule.

        Args:
            training_samples: The training set. Its options define the schedule.
            validation_samples: The validation set, which may be empty.
            on_step: Called after each step with the completed fraction of the schedule.
            on_checkpoint: Called after each entry is appended to `metadata.history`.
        """
        metadata, options, context = self.metadata, training_samples.options, self.context
        model = nn.parallel.DistributedDataParallel(self.model) if context.world_size > 1 else self.model
        epoch_steps = options.epochs * len(training_samples) / options.batch_size / context.world_size
        total_steps = max(options.least_steps, epoch_steps)
        if context.loader_worker_count:
            training_samples.warm_cache(context.loader_worker_count)
        start_time_s = time.monotonic() - metadata.seconds
        checkpoint_time_s = metadata.seconds
        torch.manual_seed(int(create_rng(options.seed, metadata.steps, context.rank).integers(2**62)))

        def update_progress() -> float:
            metadata.seconds = context.broadcast_scalar(time.monotonic() - start_time_s)
            return min(1.0, max(metadata.steps / total_steps, metadata.seconds / 60 / (options.minutes or math.inf)))

        progress = checkpoint_progress = update_progress()
        recent_losses: dict[str, list[Tensor]] = defaultdict(list)
        for batch in iterate_batches(training_samples, metadata.steps, context):
            self.optimiser.param_groups[0]["lr"] = _compute_learning_rate(options, progress, total_steps)
            for name, loss in self._run_step(model, batch, options).items():
                recent_losses[name].append(loss.detach())
            metadata.steps += 1
            progress = update_progress()
            on_step(progress)
            if (
                progress == 1
                or progress - checkpoint_progress >= CHECKPOINT_INTERVAL_FRACTION
                or metadata.seconds - checkpoint_time_s >= CHECKPOINT_INTERVAL_S
            ):
                mean_losses = {name: torch.stack(losses).mean().item() for name, losses in recent_losses.items()}
                self._append_history(mean_losses, validation_samples)
                on_checkpoint()
                checkpoint_progress, checkpoint_time_s = progress, metadata.seconds
                recent_losses.clear()
            if progress == 1:
                return

    def _run_step(self, model: nn.Module, batch: dict[str, Tensor], options: TrainingOptions) -> dict[str, Tensor]:
        with self.context.create_autocast(enabled=options.mixed_precision):
            losses = model(batch)
        self.optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        if options.anneal:
            nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM, foreach=True)
        self.optimiser.step()
        return losses

    def _append_history(self, losses: dict[str, float], validation_samples: SampleDataset[TrainingOptions]) -> None:
        total_loss = sum(losses.values())
        if not math.isfinite(total_loss):
            raise FoodscanError(
                f"Training diverged: the loss is {total_loss} at step {self.metadata.steps}. "
                "Reduce the option `learning_rate`, and train into a new `out=` directory."
            )
        entry = {"step": self.metadata.steps, "minutes": self.metadata.seconds / 60, "loss": total_loss} | losses
        if len(validation_samples) and self.context.is_main_process:
            entry["validation"] = self._compute_validation_loss(validation_samples)
        self.metadata.history.append(entry)

    def _compute_validation_loss(self, samples: SampleDataset[TrainingOptions]) -> float:
        subset = Subset(samples, range(0, len(samples), math.ceil(len(samples) / MAX_VALIDATION_SAMPLES)))
        self.model.eval()
        with torch.no_grad(), self.context.create_autocast(enabled=samples.options.mixed_precision):
            batches = map(self.context.move_to_device, DataLoader(subset, samples.options.batch_size))
            loss = fmean(float(sum(self.model(batch).values())) for batch in batches)
        self.model.train()
        return loss


def _compute_learning_rate(options: TrainingOptions, progress: float, total_steps: float) -> float:
    """Return the learning rate at `progress` in [0, 1]: linear warm-up, a plateau, then linear decay to zero."""
    if not options.anneal:
        return options.learning_rate
    warm_up_factor = min(1, (progress + 1 / total_steps) / WARM_UP_FRACTION)
    decay_factor = min(1, DECAY_SLOPE * (1 - progress))
    return options.learning_rate * (warm_up_factor * decay_factor)


@dataclass
class _BatchDataset(Dataset[dict[str, Tensor] | FoodscanError]):
    """Collates a batch of indices. Errors are returned, because `DataLoader` adds a traceback to a raised message."""

    samples: SampleDataset[TrainingOptions]

    def __getitem__(self, indices: Sequence[int]) -> dict[str, Tensor] | FoodscanError:
        try:
            return default_collate([self.samples[index] for index in indices])
        except FoodscanError as error:
            return error


def iterate_batches(
    samples: SampleDataset[TrainingOptions], start_step: int, context: DeviceContext
) -> Iterator[dict[str, Tensor]]:
    """Yield this rank's batches from `start_step` indefinitely, on its device. The order depends only on the seed."""
    options, worker_count = samples.options, context.loader_worker_count
    permutations = (create_rng(options.seed, "epoch", epoch).permutation(len(samples)).tolist() for epoch in count())
    indices = (index for permutation in permutations for index in permutation)
    start_offset = start_step * options.batch_size * context.world_size
    shard_indices = islice(indices, start_offset + context.rank, None, context.world_size)
    for batch in DataLoader(
        _BatchDataset(samples),
        batch_size=None,
        sampler=batched(shard_indices, options.batch_size, strict=True),
        num_workers=worker_count,
        pin_memory=context.device.type == "cuda",
        # Other start methods would copy the sample cache into each worker, and re-import the user's script.
        multiprocessing_context="fork" if worker_count and sys.platform == "linux" else None,
    ):
        if isinstance(batch, FoodscanError):
            raise batch
        yield context.move_to_device(batch)
