"""Measure training throughput in samples per second: a baseline loop, the trainer, the model only, the loader only.

    python benchmarks/training_speed.py DATASET NETWORK... [--presets cpu paper] [--seconds 5] [--items 8]

The baseline uses the same models and loaders, but runs in float32 and differentiates the dense distance matrix.
"""

import argparse
import time
from contextlib import suppress
from itertools import repeat
from unittest import mock

import torch

import foodscan
from foodscan.learn.devices import open_device_context
from foodscan.learn.registry import get_network_spec
from foodscan.learn.runs import RunMetadata
from foodscan.learn.trainer import Trainer, iterate_batches

WARM_UP_STEPS = {"cpu": 1, "cuda": 30}


class StepTimer:
    """A step callback that measures `steps_per_s` after warm-up, and raises TimeoutError after `duration_s`."""

    def __init__(self, device, duration_s):
        self.device = device
        self.duration_s = duration_s
        self.step_count = -WARM_UP_STEPS[device.type]

    def get_synchronised_time_s(self):
        torch.ones(1, device=self.device).item()  # Waits for queued GPU kernels.
        return time.perf_counter()

    def __call__(self, _=None):
        self.step_count += 1
        if self.step_count == 0:
            self.start_time_s = self.get_synchronised_time_s()
        elif self.step_count > 0 and time.perf_counter() - self.start_time_s > self.duration_s:
            self.steps_per_s = self.step_count / (self.get_synchronised_time_s() - self.start_time_s)
            raise TimeoutError


def compute_dense_chamfer_distance(first, second):
    distances = torch.cdist(first, second)
    return distances.min(dim=2).values.mean(dim=1) + distances.min(dim=1).values.mean(dim=1)


def run_baseline_loop(spec, samples, context, on_step):
    model = spec.build_model(samples.options).to(context.device)
    optimiser = torch.optim.Adam(model.parameters(), samples.options.learning_rate)
    with mock.patch("foodscan.learn.models.point2volume.compute_chamfer_distance", compute_dense_chamfer_distance):
        for batch in iterate_batches(samples, 0, context):
            optimiser.zero_grad()
            loss = sum(model(batch).values())
            loss.backward()
            optimiser.step()
            on_step(loss.item())


def run_trainer(spec, samples, context, on_step):
    model = spec.build_model(samples.options).to(context.device, memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(model.parameters(), fused=True)
    trainer = Trainer(RunMetadata.model_construct(history=[]), model, optimiser, context)
    trainer.fit(samples, spec.samples_class([], samples.options), on_step, on_checkpoint=lambda: None)


def run_model_only(spec, samples, context, on_step):
    def repeat_first_batch(*arguments):
        return repeat(next(iterate_batches(*arguments)))

    with mock.patch("foodscan.learn.trainer.iterate_batches", repeat_first_batch):
        run_trainer(spec, samples, context, on_step)


def run_loader_only(spec, samples, context, on_step):
    for batch in iterate_batches(samples, 0, context):
        on_step(batch)


def measure_samples_per_s(run_loop, spec, samples, context, duration_s):
    timer = StepTimer(context.device, duration_s)
    with suppress(TimeoutError):
        run_loop(spec, samples, context, timer)
    return timer.steps_per_s * samples.options.batch_size


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("networks", nargs="+")
    parser.add_argument("--presets", nargs="+", default=["cpu", "paper"])
    parser.add_argument("--seconds", type=float, default=5, help="duration of each measurement")
    parser.add_argument("--items", type=int, default=8, help="number of items to load")
    arguments = parser.parse_args()
    items = foodscan.Dataset(arguments.dataset).usable()[: arguments.items]
    print("| Network | Preset | Baseline | foodscan | Speed-up | Model only | Loader only |\n" + "|---" * 7 + "|")
    with open_device_context(None) as context:
        for spec in map(get_network_spec, arguments.networks):
            for preset in arguments.presets:
                samples = spec.samples_class(items, spec.resolve_options({"least_steps": 10**6}, preset), training=True)
                samples.warm_cache(context.loader_worker_count or 1)
                baseline_rate, trainer_rate, model_rate, loader_rate = (
                    measure_samples_per_s(run_loop, spec, samples, context, arguments.seconds)
                    for run_loop in (run_baseline_loop, run_trainer, run_model_only, run_loader_only)
                )
                print(
                    f"| `{spec.name}` | `{preset}` | {baseline_rate:,.0f} | {trainer_rate:,.0f} "
                    f"| {trainer_rate / baseline_rate:.1f} | {model_rate:,.0f} | {loader_rate:,.0f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
