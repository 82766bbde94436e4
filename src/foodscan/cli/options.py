"""Options that several commands share."""

from typing import Annotated

import typer

PipelineOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME|FILE",
        help="default, hungry-networks, point2volume or a TOML file. Default: the dataset's saved options.",
    ),
]
OverridesOption = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Override one option, such as render.views=8.")
]
WorkersOption = Annotated[
    int | None, typer.Option(min=1, help="Number of items to process in parallel. Default: one per core.")
]
ClusterOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Scheduler address or scheduler file of a Dask cluster with shared storage."),
]
RendererOption = Annotated[
    str | None, typer.Option(metavar="cycles|raycast", help="Blender's path tracer, or the much faster ray caster.")
]
MinutesOption = Annotated[float | None, typer.Option(help="Time budget. The training schedule is scaled to fit it.")]
DeviceOption = Annotated[
    str | None, typer.Option(help="PyTorch device, such as cpu or cuda:1. Default: a GPU if available.")
]


def collect_overrides(assignments: list[str] | None, flags: dict[str, object]) -> dict[str, object]:
    """Return the `--set` `assignments` by option key, updated with those `flags` whose value is not None."""
    from foodscan.settings import parse_overrides

    return parse_overrides(assignments or []) | {key: value for key, value in flags.items() if value is not None}
