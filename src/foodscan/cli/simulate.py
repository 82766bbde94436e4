"""`foodscan simulate`."""

from pathlib import Path
from typing import Annotated, Any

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
from foodscan.errors import UsageError


def run_simulate(
    out: Annotated[Path, typer.Argument(help="A new directory, or the output of an earlier run to continue.")],
    dishes: Annotated[int | None, typer.Option(help="Number of meals. Default: 32.")] = None,
    seed: Annotated[int | None, typer.Option(help="Random seed of the meals and plates. Default: 0.")] = None,
    categories: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,…",
            help="Food categories, used in rotation, such as apple,soup. point2volume selects that paper's ten.",
        ),
    ] = None,
    plates: Annotated[
        int | None, typer.Option(help="Number of distinct plates; 0 for foods without plates. Default: 16.")
    ] = None,
    alone: Annotated[
        float | None, typer.Option(help="Fraction of foods that lie directly on the table. Default: 0.15.")
    ] = None,
    raw: Annotated[bool, typer.Option("--raw", help="Write raw scans and truth.csv instead of a dataset.")] = False,
    scanner: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="With --raw: clean, rough or coarse (meshes); turntable, orbit or still (RGB-D)."
        ),
    ] = None,
    faults: Annotated[
        str | None,
        typer.Option(
            metavar="A,B,…",
            help="With --raw: give each scan one of support, second_plate, food_beside_plate, missing_depth, glare, "
            "drift and min_range. all selects them all.",
        ),
    ] = None,
    pipeline: PipelineOption = None,
    assignments: OverridesOption = None,
    renderer: RendererOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Generate procedural meals with exact volumes, as a dataset or as raw scans."""
    if (scanner or faults) and not raw:
        raise UsageError(f"{'--scanner' if scanner else '--faults'} applies only to raw scans. Add --raw.")
    if raw and (pipeline or assignments or renderer):
        raise UsageError("--pipeline, --set and --renderer do not apply to raw scans. Pass them to `foodscan process`.")
    from foodscan.pipeline.simulation import simulate_meals, simulate_scans
    from foodscan.simulate.options import OutputModeError
    from foodscan.simulate.scan_writer import TRUTH_FILE

    arguments: dict[str, Any] = {
        "dishes": dishes,
        "seed": seed,
        "categories": categories,
        "plates": plates,
        "alone": alone,
        "workers": workers,
        "cluster": cluster,
    }
    try:
        if raw:
            scan_directory = simulate_scans(out, scanner=scanner, faults=faults, **arguments)
            truth_path = scan_directory.with_name(TRUTH_FILE)
            typer.echo(f"Wrote the scans to {scan_directory}, and their ground-truth volumes to {truth_path}")
        else:
            options = collect_overrides(assignments, {"render.renderer": renderer})
            print_volume_table(simulate_meals(out, pipeline=pipeline, options=options, **arguments))
    except OutputModeError as error:
        # The library's message names a Python function, where the command line has a flag.
        content, fix = ("a dataset", "Omit --raw") if raw else ("raw scans", "Add --raw")
        raise UsageError(f"{out} contains {content}. {fix}, or choose another directory.") from error
