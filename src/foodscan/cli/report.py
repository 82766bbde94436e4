"""`foodscan report`."""

from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.options import WorkersOption


def run_report(
    dataset: Annotated[Path, typer.Argument(help="A dataset directory written by process, simulate or augment.")],
    workers: WorkersOption = None,
) -> None:
    """Write report.html: a 3D view of every item, sorted by review priority, with plots and checks."""
    from foodscan.pipeline.reporting import make_report

    typer.echo(f"The report is in {make_report(dataset, workers=workers)}")
