"""Time every command except `capture` and `augment`, and its Python function, on a small and a large input.

    python benchmarks/commands.py ../shared/phantoms/miscalibrated/scans/calibration/*.ply

The inputs are simulated, with a seed that was not used for tuning. Times are wall-clock seconds. A command's time
includes start-up. A function's is that of a second call in this process, or of the first if it starts its own workers.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from accuracy import print_row

import foodscan

FOODSCAN = Path(sys.executable).with_name("foodscan")
SEED = 31
PIPELINE_OPTIONS = {"render.renderer": "raycast", "split.test": 0, "split.val": 0}
TRAINING_OPTIONS = {"epochs": 1, "least_steps": 20}


def format_overrides(options):
    return [f"--set={key}={value}" for key, value in options.items()]


def time_call(function, /, *arguments, **keywords):
    """Return the wall-clock seconds of one call."""
    start_s = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_s


def time_command(*arguments):
    return time_call(subprocess.run, [FOODSCAN, *map(str, arguments)], check=True, capture_output=True)


def time_jobs(directory, meal_count):
    """Yield every job's name, its command's time and its function's time. The two write to separate directories."""
    cli_directory, api_directory = directory / "command", directory / "function"
    yield (
        "`simulate --raw`",
        time_command("simulate", cli_directory / "raw", "--raw", f"--dishes={meal_count}", f"--seed={SEED}"),
        time_call(foodscan.simulate_scans, api_directory / "raw", dishes=meal_count, seed=SEED, progress=False),
    )
    scan_directory = cli_directory / "raw/scans"
    cli_dataset, api_dataset = cli_directory / "dataset", api_directory / "dataset"
    for name, until in (("`process --until measure`", "measure"), ("Views and samples", "sample"), ("Rerun", "sample")):
        yield (
            name,
            time_command(
                "process", scan_directory, "--out", cli_dataset, "--until", until, *format_overrides(PIPELINE_OPTIONS)
            ),
            time_call(
                foodscan.process, scan_directory, api_dataset, options=PIPELINE_OPTIONS, until=until, progress=False
            ),
        )
    yield (
        "`render --views 4`",
        time_command("render", cli_dataset, "--views=4"),
        time_call(foodscan.render, api_dataset, options={"render.views": 4}, progress=False),
    )
    for dataset in (cli_dataset, api_dataset):
        shutil.rmtree(dataset / "report")
    yield "`report`", time_command("report", cli_dataset), time_call(foodscan.make_report, api_dataset, progress=False)
    for format in ("onet", "pcn", "bop", "coco", "nerfstudio", "release"):
        yield (
            f"`export --format {format}`",
            time_command("export", cli_dataset, cli_directory / format, "--format", format),
            time_call(foodscan.export, api_dataset, api_directory / format, format),
        )
    for network in ("point2volume", "hungry", "segment"):
        cli_run, api_run = cli_directory / network, api_directory / network
        yield (
            f"`train {network}`, at least 20 steps",
            time_command("train", network, cli_dataset, "--out", cli_run, *format_overrides(TRAINING_OPTIONS)),
            time_call(foodscan.train, network, api_dataset, api_run, options=TRAINING_OPTIONS, progress=False),
        )
        yield (
            f"`evaluate` of {network}, one view per item",
            time_command("evaluate", cli_run, "--split=train", "--views=1"),
            time_call(foodscan.evaluate, api_run, split="train", views=1, progress=False),
        )
    frame_directory = foodscan.simulate_scans(
        directory / "frames", dishes=meal_count, seed=SEED, scanner="still", progress=False
    )
    foodscan.estimate_meals(frame_directory, progress=False)
    for name, plates in (
        ("`estimate`", None),
        ("`estimate --plates`, raw scans", frame_directory),
        ("`estimate --plates`, a dataset", cli_dataset),
    ):
        yield (
            name,
            time_command("estimate", frame_directory, *([f"--plates={plates}"] if plates else [])),
            time_call(foodscan.estimate_meals, frame_directory, plates=plates, progress=False),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cube", type=Path, help="a scan of a 70 mm cube")
    parser.add_argument("--meals", type=int, nargs="+", default=[2, 20])
    arguments = parser.parse_args()
    print_row(
        "Job", *(f"{count} meals: {interface}" for count in arguments.meals for interface in ("command", "function"))
    )
    print_row(*["---"] * (1 + 2 * len(arguments.meals)))
    with tempfile.TemporaryDirectory() as temporary_directory:
        timings_by_size = [time_jobs(Path(temporary_directory, str(count)), count) for count in arguments.meals]
        for timings in zip(*timings_by_size, strict=True):
            print_row(
                timings[0][0], *(f"{duration_s:.1f}" for _, *durations_s in timings for duration_s in durations_s)
            )
    foodscan.calibrate(arguments.cube)
    function_s = time_call(foodscan.calibrate, arguments.cube)
    print_row("`calibrate`", f"{time_command('calibrate', arguments.cube):.1f}", f"{function_s:.1f}")
    for argument in ("doctor", "--help"):
        print_row(f"`{argument}`", f"{time_command(argument):.2f}")


if __name__ == "__main__":
    main()
