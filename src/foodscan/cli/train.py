"""`foodscan train`."""

from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.options import DeviceOption, MinutesOption, collect_overrides


def run_train(
    network: Annotated[
        str,
        typer.Argument(
            metavar="hungry|point2volume|segment", help="Volume from RGB, volume from depth, or instance masks."
        ),
    ],
    datasets: Annotated[
        list[Path], typer.Argument(help="One or more dataset directories from process, simulate or augment.")
    ],
    preset: Annotated[
        str | None, typer.Option(metavar="cpu|paper", help="Default: cpu, which takes at most an hour on two cores.")
    ] = None,
    minutes: MinutesOption = None,
    init: Annotated[Path | None, typer.Option(metavar="RUN", help="Fine-tune a finished run.")] = None,
    backbone_weights: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="Load the ResNet weights from a file instead of downloading them."),
    ] = None,
    assignments: Annotated[
        list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one option, such as decoder=fc.")
    ] = None,
    device: DeviceOption = None,
    out: Annotated[Path | None, typer.Option(metavar="RUN", help="The run directory. Default: runs/NETWORK.")] = None,
) -> None:
    """Train a network. Repeat the command to resume an interrupted run."""
    from foodscan.learn.training import train

    options = collect_overrides(assignments, {"minutes": minutes, "backbone_weights": backbone_weights})
    run_directory = train(network, datasets, out, preset=preset, options=options, init=init, device=device)
    typer.echo(f"The weights and plots are in {run_directory}. Next: foodscan evaluate {run_directory}")
