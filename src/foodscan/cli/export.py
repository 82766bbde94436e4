"""`foodscan export`."""

from pathlib import Path
from typing import Annotated

import typer


def run_export(
    dataset: Annotated[Path, typer.Argument(help="A dataset directory, written by process or simulate.")],
    out: Annotated[Path, typer.Argument(help="A new or empty directory.")],
    format: Annotated[str, typer.Option(metavar="NAME", help="onet, pcn, bop, coco, nerfstudio or release.")],
    sensor_noise: Annotated[
        bool, typer.Option("--sensor-noise", help="Add simulated RealSense noise to depth (pcn, bop and nerfstudio).")
    ] = False,
    licence: Annotated[
        str | None,
        typer.Option("--licence", "--license", help="Licence for a release's data card, such as “CC BY 4.0”."),
    ] = None,
    credit: Annotated[list[str] | None, typer.Option(help="One line of a release's credits. Repeatable.")] = None,
) -> None:
    """Export the ok and accepted items in another tool's format, or as a release for publication."""
    from foodscan.console import adapt_to_interface, create_console, create_progress_bar
    from foodscan.exporters.api import export

    with create_progress_bar(create_console(stderr=True), transient=True) as progress_bar:
        task_id = progress_bar.add_task("Exporting", total=None)
        result = export(
            dataset,
            out,
            format.lower(),
            sensor_noise=sensor_noise,
            licence=licence,
            credits=credit or (),
            on_progress=lambda completed, total: progress_bar.update(task_id, completed=completed, total=total),
        )
    for note in result.notes:
        typer.echo(adapt_to_interface(note), err=True)
    typer.echo(f"Exported {len(result.ids)} item{'s' * (len(result.ids) != 1)} to {result.directory}")
