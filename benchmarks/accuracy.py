"""Compare `foodscan process` with the ground truth, on sets that contain scans/ and truth.csv.

    python benchmarks/accuracy.py ../shared/phantoms/{clean,rough,coarse,real_shapes}
    foodscan simulate trial --raw --dishes 200 --seed 7 && python benchmarks/accuracy.py trial --by traits

Errors are |volume / true volume − 1| over the `ok` items. `--keep` retains the datasets, so a rerun only reads them.
`--without-plates` withholds plates/, so every plate is inferred. Errors are then over all items that have a volume.
"""

import argparse
import csv
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np

import foodscan

COLUMNS = ("Meals", "`ok`", "Mean", "Median", "90th percentile", "Maximum", "Bias", "Within `uncertainty_cm3`", "Alpha")


def measure_set(set_directory, output_directory, workers):
    """Return a (row of truth.csv, record) pair for every meal."""
    dataset = foodscan.process(
        set_directory / "scans", output_directory, until="measure", workers=workers, progress=False
    )
    with (set_directory / "truth.csv").open() as file:
        return [(truth_row, dataset[truth_row["id"]].record) for truth_row in csv.DictReader(file)]


def link_dishes(set_directory, parent_directory):
    """Return a set in `parent_directory` that has the dishes and the truth of `set_directory`, and no plates."""
    linked_directory = parent_directory / "without_plates" / set_directory.name
    (linked_directory / "scans").mkdir(parents=True, exist_ok=True)
    for name in ("scans/dishes", "truth.csv"):
        (linked_directory / name).unlink(missing_ok=True)
        (linked_directory / name).symlink_to((set_directory / name).resolve())
    return linked_directory


def summarise_errors(meals, statuses):
    """Return the values of `COLUMNS` for the result of `measure_set`, or a subset of it."""
    volumes_cm3 = [
        (float(truth_row["food_volume_cm3"]), record.food_volume_cm3, record.uncertainty_cm3, record.alpha_volume_cm3)
        for truth_row, record in meals
        if record.status in statuses and record.food_volume_cm3 is not None
    ]
    if not volumes_cm3:
        return [len(meals), 0]
    true_cm3, measured_cm3, uncertainty_cm3, alpha_cm3 = np.array(volumes_cm3, float).T
    signed_errors = 100 * (measured_cm3 / true_cm3 - 1)
    errors = np.abs(signed_errors)
    return [
        len(meals),
        len(volumes_cm3),
        *(f"{value:.2f} %" for value in (errors.mean(), np.median(errors), np.quantile(errors, 0.9), errors.max())),
        f"{signed_errors.mean():+.2f} %",
        np.count_nonzero(np.abs(measured_cm3 - true_cm3) <= uncertainty_cm3),
        f"{100 * np.abs(alpha_cm3 / measured_cm3 - 1).mean():.2f} %",
    ]


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", type=Path, nargs="+")
    parser.add_argument("--by", nargs="*", default=[], help="columns of truth.csv; every value in them gets a row")
    parser.add_argument("--keep", type=Path, help="directory in which to retain the datasets")
    parser.add_argument("--without-plates", action="store_true", help="infer every plate")
    parser.add_argument("--workers", type=int)
    arguments = parser.parse_args()
    statuses = ("ok", "review") if arguments.without_plates else ("ok",)
    print_row("Set", COLUMNS[0], "With a volume" if arguments.without_plates else COLUMNS[1], *COLUMNS[2:])
    print_row(*["---"] * (1 + len(COLUMNS)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        for set_directory in arguments.sets:
            parent_directory = arguments.keep or Path(temporary_directory)
            output_directory = parent_directory / set_directory.name
            input_directory = (
                link_dishes(set_directory, parent_directory) if arguments.without_plates else set_directory
            )
            meals = measure_set(input_directory, output_directory, arguments.workers)
            print_row(set_directory.name, *summarise_errors(meals, statuses))
            for column in arguments.by:
                meals_by_value = defaultdict(list)
                for truth_row, record in meals:
                    for value in truth_row[column].split():
                        meals_by_value[value].append((truth_row, record))
                for value in sorted(meals_by_value):
                    print_row(f"`{value}`", *summarise_errors(meals_by_value[value], statuses))


if __name__ == "__main__":
    main()
