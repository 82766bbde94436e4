"""Compare `foodscan estimate` with ground truth, on directories that contain truth.csv and single frames in scans/.

    foodscan simulate frames --raw --scanner still --dishes 200 --seed 8
    python benchmarks/estimate.py ../shared/phantoms/still frames --model runs/point2volume

Errors are |volume / truth − 1| over all meals, and a failed meal counts as 100 %. "No completion" is the convex hull
of each food's observed points. Times are for one frame and exclude reading it.
"""

import argparse
import csv
import time
from pathlib import Path

import numpy as np
from accuracy import print_row
from rich.console import Console

from foodscan.estimate.estimator import Estimator
from foodscan.estimate.frame_observation import observe_frame
from foodscan.estimate.inputs import list_meals
from foodscan.ingest.frame_reader import read_frames
from foodscan.pipeline.reference_plates import load_reference_plates

COLUMNS = "Mean", "Median", "`ok`", "Mean when `ok`", "In the interval", "Median half-width", "Median time", "Longest"
MAX_TIMED_MEAL_COUNT = 50


def compute_errors_pct(volumes_cm3, true_volumes_cm3):
    return 100 * np.abs(np.array([volume_cm3 or 0 for volume_cm3 in volumes_cm3]) / true_volumes_cm3 - 1)


def measure_duration_s(estimator, meal):
    frame = next(read_frames(meal.path))
    start_s = time.perf_counter()
    estimator.measure_observation(observe_frame(frame), has_plate=meal.role == "dish")
    return time.perf_counter() - start_s


def format_statistics(estimates, true_volumes_cm3, durations_s):
    errors_pct = compute_errors_pct([estimate.food_volume_cm3 for estimate in estimates], true_volumes_cm3)
    is_ok = np.array([estimate.status == "ok" for estimate in estimates])
    lower_cm3, upper_cm3 = np.transpose([estimate.interval_cm3 or (0, 0) for estimate in estimates])
    return (
        f"{errors_pct.mean():.1f} %",
        f"{np.median(errors_pct):.1f} %",
        f"{is_ok.sum()} of {len(is_ok)}",
        f"{errors_pct[is_ok].mean():.1f} %",
        f"{100 * np.mean((lower_cm3 <= true_volumes_cm3) & (true_volumes_cm3 <= upper_cm3)):.0f} %",
        f"{np.median(50 * (upper_cm3 - lower_cm3) / true_volumes_cm3):.1f} %",
        f"{np.median(durations_s):.2f} s",
        f"{max(durations_s):.2f} s",
    )


def benchmark_directory(directory, run_directories):
    with (directory / "truth.csv").open() as file:
        true_volumes_by_id = {row["id"]: float(row["food_volume_cm3"]) for row in csv.DictReader(file)}
    meals, _ = list_meals([directory / "scans"], include_photos=False)
    true_volumes_cm3 = np.array([true_volumes_by_id[meal.id] for meal in meals])
    estimators = {}
    if (directory / "scans/plates").exists():
        estimators["`--plates`"] = Estimator(load_reference_plates(directory / "scans", None, Console(quiet=True)))
    estimators |= {f"`--model {run.name}`": Estimator(run_directories=[run]) for run in run_directories}
    estimators["No plates"] = Estimator()

    estimates_by_method = {}
    for method, estimator in estimators.items():
        estimates = estimates_by_method[method] = [estimator.estimate_meal(meal) for meal in meals]
        measured_meals = [meal for meal, estimate in zip(meals, estimates, strict=True) if estimate.foods]
        durations_s = [measure_duration_s(estimator, meal) for meal in measured_meals[:MAX_TIMED_MEAL_COUNT]]
        print_row(directory.name, method, *format_statistics(estimates, true_volumes_cm3, durations_s))
    hull_volumes_cm3 = [estimate.uncompleted_volume_cm3 for estimate in estimates_by_method["No plates"]]
    errors_pct = compute_errors_pct(hull_volumes_cm3, true_volumes_cm3)
    empty_cells = [""] * (len(COLUMNS) - 2)
    print_row(
        directory.name, "No completion", f"{errors_pct.mean():.1f} %", f"{np.median(errors_pct):.1f} %", *empty_cells
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directories", type=Path, nargs="+")
    parser.add_argument("--model", type=Path, action="append", default=[])
    arguments = parser.parse_args()
    print_row("Set", "Method", *COLUMNS)
    print_row(*["---"] * (2 + len(COLUMNS)))
    for directory in arguments.directories:
        benchmark_directory(directory, arguments.model)


if __name__ == "__main__":
    main()
