"""The tables of `foodscan estimate`: volumes and nutrients, and the comparison with ground truth."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from foodscan.cli.tables import STATUS_COLOURS

if TYPE_CHECKING:
    from rich.table import Table

    from foodscan.estimate.ground_truth import GroundTruthComparison, VolumeStatistics
    from foodscan.estimate.results import Estimate, FoodEstimate

# The heading and the number of decimals for each field of `NutrientValues`.
NUTRIENT_COLUMNS = {
    "mass_g": ("mass\ng", 0),
    "energy_kcal": ("energy\nkcal", 0),
    "protein_g": ("prot.\ng", 1),
    "fat_g": ("fat\ng", 1),
    "carbohydrate_g": ("carb.\ng", 1),
}
# A narrower terminal cannot fit both the plate column and the nutrient columns.
MIN_FULL_TABLE_WIDTH = 100


def print_estimate_table(estimates: Sequence[Estimate], output_directory: Path | None) -> None:
    """Print each meal and its foods, then the notes, then the source of each food's nutrients."""
    from rich.text import Text

    from foodscan.console import create_console

    console = create_console()
    console.print(_build_estimate_table(estimates, console.width))

    labels_by_note = defaultdict(list)
    for estimate in estimates:
        for label, part in _label_parts(estimate):
            full_label = label if part is estimate else f"{estimate.id} {label.strip()}"
            labels_by_note[part.status, part.note].append(full_label)
    for (status, note), labels in labels_by_note.items():
        if note:
            heading = f"{', '.join(labels)} ({status}): "
            console.print(Text.assemble("\n", (heading, STATUS_COLOURS[status]), note), soft_wrap=True)
    foods = [food for estimate in estimates for part in estimate.parts for food in part.foods]
    for line in dict.fromkeys(_format_nutrient_source(food) for food in foods if food.name):
        console.print(f"\n{line}", soft_wrap=True)
    if output_directory is not None and foods:
        console.print(f"\nMeshes and annotated images are in {output_directory}", soft_wrap=True)


def print_comparison_table(comparison: GroundTruthComparison, *, stderr: bool) -> None:
    """Print each food's true and estimated volumes, as in Point2Volume's table IV, and the omitted captures."""
    from rich.table import Column, Table

    from foodscan.console import create_console

    headings = "captures", "true cm³", "uncompleted cm³", "accuracy %", "completed cm³", "accuracy %"
    numeric_columns = (Column(heading.replace(" ", "\n"), justify="right", no_wrap=True) for heading in headings)
    table = Table(Column("food", overflow="fold"), *numeric_columns, box=None, pad_edge=False)
    for row in comparison.rows:
        table.add_row(
            row.food,
            str(len(row.capture_ids)),
            _format_number(row.true_volume_cm3),
            *_format_statistics(row.uncompleted),
            *_format_statistics(row.completed),
        )
    mean_cells = _format_number(comparison.uncompleted_accuracy_pct), "", _format_number(comparison.accuracy_pct)
    table.add_row("mean", "", "", "", *mean_cells, style="bold")
    console = create_console(stderr=stderr)
    if comparison.rows:
        console.print("", table, "")
    lines = [f"True volumes are from {comparison.source}."]
    if comparison.error_pct is not None:
        lines.append(
            "Accuracy refers to each food's mean volume. The mean absolute error of a single capture is "
            f"{comparison.error_pct:.1f} %."
        )
    if comparison.unmeasured_ids:
        lines.append(f"No estimate, so omitted from the means: {', '.join(comparison.unmeasured_ids)}.")
    if comparison.unmatched_ids:
        lines.append(f"No true volume: {', '.join(comparison.unmatched_ids)}. Add a row for each id.")
    console.print("\n".join(lines + comparison.notes), soft_wrap=True)


def _build_estimate_table(estimates: Sequence[Estimate], terminal_width: int) -> Table:
    from rich.table import Column, Table
    from rich.text import Text

    labelled_parts = [labelled_part for estimate in estimates for labelled_part in _label_parts(estimate)]
    has_nutrients = any(food.nutrients for _, part in labelled_parts for food in part.foods)
    nutrient_columns = NUTRIENT_COLUMNS if has_nutrients else {}
    is_wide_enough = not has_nutrients or terminal_width >= MIN_FULL_TABLE_WIDTH
    plate_columns = ["plate"] if is_wide_enough and any(part.plate for _, part in labelled_parts) else []
    headings = ["food cm³", "90 %\ninterval" if has_nutrients else "90 % interval"]
    headings += [heading for heading, _ in nutrient_columns.values()]
    numeric_columns = (Column(heading, justify="right") for heading in headings)
    table = Table(Column("id", overflow="fold"), *plate_columns, *numeric_columns, "status", box=None)
    for label, part in labelled_parts:
        if len(part.foods) == 1 and part.foods[0].name:
            label += f" ({part.foods[0].name})"
        table.add_row(
            label,
            *[part.plate or ""] * len(plate_columns),
            *_format_volume(part.food_volume_cm3, part.interval_cm3),
            *_format_nutrient_totals(part.foods, nutrient_columns),
            Text(part.status, STATUS_COLOURS[part.status]),
        )
        for food_number, food in enumerate(part.foods if len(part.foods) > 1 else (), 1):
            table.add_row(
                f"  {food.name or f'food {food_number}'}",
                *[""] * len(plate_columns),
                *_format_volume(food.volume_cm3, food.interval_cm3),
                *_format_nutrient_totals([food], nutrient_columns),
                style="dim",
            )
    return table


def _label_parts(estimate: Estimate) -> Iterator[tuple[str, Estimate]]:
    """Yield the row label and the estimate of the meal, its leftovers and the amount eaten."""
    yield estimate.id, estimate
    if estimate.after and estimate.eaten:
        yield from ((" left", estimate.after), (" eaten", estimate.eaten))


def _format_volume(volume_cm3: float | None, interval_cm3: tuple[float, float] | None) -> tuple[str, str]:
    if volume_cm3 is None or interval_cm3 is None:
        return "", ""
    return f"{volume_cm3:.1f}", "{:.0f} to {:.0f}".format(*interval_cm3)


def _format_nutrient_totals(foods: Sequence[FoodEstimate], columns: dict[str, tuple[str, int]]) -> Iterator[str]:
    """Yield the total of each nutrient, or an empty cell if it is unknown for any of `foods`."""
    for field_name, (_, decimals) in columns.items():
        amounts = [getattr(food.nutrients, field_name, None) for food in foods]
        yield "" if None in amounts or not amounts else f"{sum(filter(None, amounts)):.{decimals}f}"


def _format_nutrient_source(food: FoodEstimate) -> str:
    nutrients = food.nutrients
    if nutrients is None:
        return f"{food.name}: no nutrient table has this name. Specify a name with --food, or a table with --nutrients."
    density = "No density" if nutrients.density_g_cm3 is None else f"{nutrients.density_g_cm3:.2f} g/cm³"
    return f"{food.name}: {nutrients.entry} ({nutrients.source}). {density}: {nutrients.density_source}."


def _format_statistics(statistics: VolumeStatistics | None) -> tuple[str, str]:
    if statistics is None:
        return "", ""
    std_suffix = "" if statistics.std_cm3 is None else f" ± {statistics.std_cm3:.1f}"
    return f"{statistics.mean_cm3:.1f}{std_suffix}", _format_number(statistics.accuracy_pct)


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.1f}"
