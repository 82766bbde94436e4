"""`foodscan augment`."""

from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.options import DeviceOption, MinutesOption, WorkersOption
from foodscan.cli.tables import print_volume_table


def run_augment(
    dataset: Annotated[Path, typer.Argument(help="A dataset directory from process or simulate.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="A new output directory, or one to resume.")],
    shapes: Annotated[int, typer.Option(help="Number of new shapes per category.")] = 100,
    minutes: MinutesOption = None,
    seed: Annotated[int, typer.Option(help="Seed of the parent pairs and the interpolation weights.")] = 0,
    device: DeviceOption = None,
    workers: WorkersOption = None,
) -> None:
    """Generate food shapes by interpolating between foods of one category."""
    from foodscan.pipeline.augmentation import augment

    print_volume_table(augment(dataset, out, shapes=shapes, minutes=minutes, seed=seed, device=device, workers=workers))
