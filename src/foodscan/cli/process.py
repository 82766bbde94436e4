"""`foodscan process`."""

from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.options import (
    ClusterOption,
    OverridesOption,
    PipelineOption,
    RendererOption,
    WorkersOption,
    collect_overrides,
)
from foodscan.cli.tables import print_volume_table


def run_process(
    scans: Annotated[Path, typer.Argument(help="Directory that contains plates/, dishes/ and foods/.")],
    out: Annotated[Path, typer.Option(help="Dataset directory.")] = Path("dataset"),
    pipeline: PipelineOption = None,
    assignments: OverridesOption = None,
    until: Annotated[
        str, typer.Option(metavar="STAGE", help="Last stage to run. Volumes are available after measure.")
    ] = "sample",
    renderer: RendererOption = None,
    cube_edge_mm: Annotated[float | None, typer.Option(help="True edge length of the cube in calibration/.")] = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Add a directory of raw scans to a dataset. A rerun processes only what changed."""
    from foodscan.pipeline.process import process

    overrides = collect_overrides(assignments, {"render.renderer": renderer, "calibration.cube_edge_mm": cube_edge_mm})
    dataset = process(scans, out, pipeline=pipeline, options=overrides, until=until, workers=workers, cluster=cluster)
    print_volume_table(dataset, dataset.changes)
