"""`foodscan estimate`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.estimate_tables import print_comparison_table, print_estimate_table
from foodscan.cli.options import WorkersOption


def run_estimate(
    inputs: Annotated[list[Path], typer.Argument(help="Depth frames, clips, scans or photos, or directories of them.")],
    plates: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Empty reference plates: raw scans, or a dataset.")
    ] = None,
    model: Annotated[
        list[Path] | None,
        typer.Option(metavar="RUN", help="A training run. Repeat to combine segment with point2volume or hungry."),
    ] = None,
    calibration: Annotated[Path | None, typer.Option(metavar="FILE", help="A file from calibrate --out.")] = None,
    intrinsics: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Camera intrinsics (JSON) for all depth images.")
    ] = None,
    food: Annotated[str | None, typer.Option(metavar="NAME", help="The food's name, for mass and nutrients.")] = None,
    nutrients: Annotated[
        Path | None, typer.Option(metavar="TABLE", help="The directory or zip file of a USDA table.")
    ] = None,
    weighed: Annotated[
        Path | None, typer.Option(metavar="DATASET", help="Compute densities from this dataset's mass_g.")
    ] = None,
    after: Annotated[
        list[Path] | None, typer.Option(metavar="INPUT", help="The leftovers, to compute the amount eaten.")
    ] = None,
    truth: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of true volumes to compare with.")] = None,
    plate_diameter_mm: Annotated[float | None, typer.Option(help="For photos: the plate's maximum width.")] = None,
    plate: Annotated[
        str | None, typer.Option(metavar="ID", help="One id from --plates, or none for food without a plate.")
    ] = None,
    units: Annotated[str | None, typer.Option(help="The length unit of the inputs: m, cm, mm, 0.1mm or in.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write each meal's mesh and annotated image here.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all results as a JSON list.")] = False,
    workers: WorkersOption = None,
) -> None:
    """Estimate food volumes and nutrients from one frame, photo or short clip."""
    from foodscan.estimate.ground_truth import Capture, read_ground_truth
    from foodscan.pipeline.estimation import estimate_meals

    ground_truth = None if truth is None else read_ground_truth(truth)
    estimates = estimate_meals(
        inputs,
        plates=plates,
        models=model or (),
        calibration=calibration,
        intrinsics=intrinsics,
        plate_diameter_mm=plate_diameter_mm,
        plate=plate,
        units=units,
        food=food,
        nutrients=nutrients,
        weighed=weighed,
        after=after or (),
        out=out,
        workers=workers,
    )
    for estimate in estimates:
        estimate.true_volume_cm3 = ground_truth.find_volume_cm3(estimate.id) if ground_truth else None
    if as_json:
        typer.echo(json.dumps([estimate.model_dump(mode="json") for estimate in estimates], indent=1))
    else:
        print_estimate_table(estimates, out)
    if ground_truth:
        captures = [
            Capture(estimate.id, estimate.food_volume_cm3, estimate.uncompleted_volume_cm3) for estimate in estimates
        ]
        print_comparison_table(ground_truth.compare_captures(captures), stderr=as_json)
    if any(part.status == "failed" for estimate in estimates for part in estimate.parts):
        raise typer.Exit(1)
