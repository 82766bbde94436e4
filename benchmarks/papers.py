"""Run the ablations of both papers on any datasets, with foodscan's extensions disabled except in its own rows.

    python benchmarks/papers.py runs/tables --meals DATASET --foods DATASET [--sizes cpu|paper] [--minutes MINUTES]

`--meals` is for Hungry Networks. It should come from the hungry-networks pipeline, whose dish and plate meshes are
inconsistent as in the paper. `--foods` is for Point2Volume. By default each run completes its preset's schedule; runs
of a few minutes are too short to rank the methods. Runs are saved in the output directory, and a second call resumes.
"""

import argparse
from pathlib import Path

import foodscan
from foodscan.learn.options import NetworkName
from foodscan.learn.registry import get_network_spec

# A `str.format` template for each column, filled from the result of `evaluate`.
HUNGRY_COLUMNS = {
    "IoU, dish": "{iou_dish:.3f}",
    "IoU, plate": "{iou_plate:.3f}",
    "Chamfer-L1, dish": "{chamfer_l1_dish:.4f}",
    "Chamfer-L1, plate": "{chamfer_l1_plate:.4f}",
    "Plate consistency": "{plate_consistency:.4f}",
    "Volume error": "{volume_error_unit_cube:.4f}",
}
POINT2VOLUME_COLUMNS = {
    "Chamfer, mm": "{chamfer_mm:.2f}",
    "Alpha shape, %": "{volume_accuracy:.1f}",
    "Alpha shape, S.D.": "{volume_accuracy_sd:.1f}",
    "Held out, %": "{unseen[volume_accuracy]:.1f}",
    "VNet, %": "{vnet_volume_accuracy:.1f}",
}
# (backbone, consistency_weight, background): the distinct rows of Hungry Networks' tables 2 to 4.
HUNGRY_ABLATIONS = [
    *(("resnet34", weight, False) for weight in (0, 20, 50)),
    *((backbone, 20, background) for background in (False, True) for backbone in ("resnet18", "resnet50")),
]
# (decoder, is_augmented): Point2Volume's tables II and III. "foodscan" is the default configuration.
POINT2VOLUME_ABLATIONS = [("fc", False), ("unet", False), ("unet", True), ("foodscan", False), ("foodscan", True)]


def train_and_evaluate(arguments, run_name, spec, datasets, overrides):
    options = dict(spec.paper_preset.hyperparameters) if arguments.sizes == "paper" else {}
    if arguments.minutes is not None:
        options["minutes"] = arguments.minutes
    run = foodscan.train(spec.name, datasets, arguments.out / run_name, options=options | overrides, progress=False)
    return foodscan.evaluate(run, datasets[0], views=arguments.views, progress=False)


def print_header(*headings):
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")


def print_row(labels, columns, result):
    values = {"unseen": {"volume_accuracy": float("nan")}} | result
    cells = [*map(str, labels), *(template.format_map(values) for template in columns.values())]
    print(f"| {' | '.join(cells)} |", flush=True)


def run_hungry_ablations(arguments):
    spec, datasets = get_network_spec(NetworkName.HUNGRY), [arguments.meals]
    print_header("Encoder", "λ3", "Background", *HUNGRY_COLUMNS)
    for backbone, weight, background in HUNGRY_ABLATIONS:
        overrides = spec.paper_preset.method | {
            "backbone": backbone,
            "consistency_weight": weight,
            "background": background,
        }
        result = train_and_evaluate(arguments, f"{backbone}_{weight}_{background}", spec, datasets, overrides)
        print_row((backbone, weight, "yes" if background else "no"), HUNGRY_COLUMNS, result)
    print_row(
        ("foodscan", 20, "yes"), HUNGRY_COLUMNS, train_and_evaluate(arguments, "foodscan_hungry", spec, datasets, {})
    )


def run_point2volume_ablations(arguments):
    """Print the means over categories. `foodscan evaluate` on a saved run prints each category."""
    spec = get_network_spec(NetworkName.POINT2VOLUME)
    augmented_dataset = foodscan.augment(
        arguments.foods, arguments.out / "blends", shapes=arguments.shapes, minutes=arguments.minutes, progress=False
    )
    print_header("Decoder", "Augmented", *POINT2VOLUME_COLUMNS)
    for decoder, is_augmented in POINT2VOLUME_ABLATIONS:
        overrides = {} if decoder == "foodscan" else spec.paper_preset.method | {"decoder": decoder}
        datasets = [arguments.foods, augmented_dataset.directory] if is_augmented else [arguments.foods]
        result = train_and_evaluate(arguments, f"{decoder}_{is_augmented}", spec, datasets, overrides)
        print_row((decoder, "yes" if is_augmented else "no"), POINT2VOLUME_COLUMNS, result)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path)
    parser.add_argument("--meals", type=Path)
    parser.add_argument("--foods", type=Path)
    parser.add_argument("--minutes", type=float, help="time limit of each run (default: the preset's)")
    parser.add_argument("--sizes", choices=("cpu", "paper"), default="cpu", help="model size and schedule")
    parser.add_argument("--views", type=int, default=1, help="views per test item")
    parser.add_argument("--shapes", type=int, default=40, help="interpolated shapes per category")
    arguments = parser.parse_args()
    if arguments.meals:
        run_hungry_ablations(arguments)
    if arguments.foods:
        run_point2volume_ablations(arguments)


if __name__ == "__main__":
    main()
