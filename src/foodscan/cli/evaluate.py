"""`foodscan evaluate`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from foodscan.cli.options import DeviceOption

# The heading and the number of decimal places of each metric's column.
METRIC_COLUMNS = {
    "volume_accuracy": ("accuracy %", 1),
    "vnet_volume_accuracy": ("VNet %", 1),
    "baseline_volume_accuracy": ("baseline %", 1),
    "volume_error_cm3": ("error cm³", 1),
    "chamfer_mm": ("Chamfer mm", 2),
    "iou_dish": ("IoU dish", 3),
    "iou_plate": ("IoU plate", 3),
    "pieces": ("pieces", 0),
    "mask_iou": ("mask IoU", 3),
    "recall": ("recall %", 1),
    "naming_accuracy": ("class accuracy %", 1),
}
UNIT_CUBE_METRIC_LABELS = {
    "volume_error_unit_cube": "volume error",
    "chamfer_l1_dish": "dish Chamfer-L1",
    "chamfer_l1_plate": "plate Chamfer-L1",
    "plate_consistency": "plate consistency",
}


def run_evaluate(
    run: Annotated[Path, typer.Argument(help="A run directory from train.")],
    dataset: Annotated[Path | None, typer.Option(help="Default: the run's training datasets.")] = None,
    split: Annotated[str | None, typer.Option(metavar="train|val|test", help="Default: test.")] = None,
    views: Annotated[int, typer.Option(min=1, help="Number of views per item.")] = 4,
    as_json: Annotated[bool, typer.Option("--json", help="Print all metrics as JSON.")] = False,
    device: DeviceOption = None,
) -> None:
    """Compute the papers' metrics for a trained network."""
    from foodscan.learn.evaluation import evaluate

    result = evaluate(run, dataset, split=split, views=views, device=device)
    if as_json:
        typer.echo(json.dumps(result, indent=1))
    else:
        _print_metric_table(result)
        _print_footnotes(result)


def _print_metric_table(result: dict[str, Any]) -> None:
    from rich.table import Column, Table

    from foodscan.console import create_console

    columns = {key: column for key, column in METRIC_COLUMNS.items() if key in result}
    table = Table("category", *(Column(heading, justify="right") for heading, _ in columns.values()), box=None)
    rows = [(name if row["seen"] else f"{name} (unseen)", row) for name, row in result["categories"].items()]
    for name, row in [*rows, ("all" if "pieces" in result else "mean", result)]:
        cells = (f"{row[key]:.{decimal_places}f}" for key, (_, decimal_places) in columns.items())
        table.add_row(name, *cells, style="bold" if row is result else None)
    create_console().print(table)


def _print_footnotes(result: dict[str, Any]) -> None:
    if metrics := [f"{label} {result[key]:.4f}" for key, label in UNIT_CUBE_METRIC_LABELS.items() if key in result]:
        typer.echo(f"\nIn the unit cube: {', '.join(metrics)}.")
        typer.echo("An image has no metric scale, so volumes use the true dish's size. The baseline does not use it.")
    if "food_iou" in result:
        typer.echo(
            f"\nIoU of all food: {result['food_iou']:.3f}. False positives: {result['false_finds']:.2f} per view."
        )
        typer.echo(
            "A piece is detected if a mask has IoU > 0.5 with it. A missed piece has IoU 0 and is misclassified."
        )
    typer.echo(
        f"\nComputed from {result['views']} views of the {result['items']} items in the {result['split']} split."
    )
