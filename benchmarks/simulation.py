"""Time `foodscan simulate` end to end, including start-up and file output.

    python benchmarks/simulation.py [--meals 32] [--foods 200]

CPU time is the total of the command and all its workers. The time for Point2Volume's 4,000 foods is extrapolated from
`--foods`.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FOODSCAN = Path(sys.executable).with_name("foodscan")
POINT2VOLUME_FOOD_COUNT = 4000
WORKER_COUNT = 2


def get_child_cpu_s():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def profile_simulation(meal_count, *flags):
    """Return the CPU seconds, wall-clock seconds and megabytes per meal of one run."""
    with tempfile.TemporaryDirectory() as directory:
        command = [FOODSCAN, "simulate", directory, f"--dishes={meal_count}", f"--workers={WORKER_COUNT}", *flags]
        start_cpu_s, start_wall_s = get_child_cpu_s(), time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        cpu_s, wall_s = get_child_cpu_s() - start_cpu_s, time.perf_counter() - start_wall_s
        size_mb = sum(path.stat().st_size for path in Path(directory).rglob("*")) / 1e6
    return cpu_s / meal_count, wall_s / meal_count, size_mb / meal_count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--meals", type=int, default=32)
    parser.add_argument("--foods", type=int, default=200)
    arguments = parser.parse_args()
    runs = {
        "A meal with 25 raycast views and all samples": (arguments.meals, "--renderer", "raycast"),
        "A clean raw scan, with the plate scans amortised": (arguments.meals, "--raw"),
        "A food with 20 partial clouds": (arguments.foods, "--plates", "0", "--pipeline", "point2volume"),
    }
    print("| Unit | Meal count | CPU s | Wall s | MB |\n|---|---|---|---|---|")
    for title, (meal_count, *flags) in runs.items():
        cpu_s, wall_s, size_mb = profile_simulation(meal_count, *flags)
        print(f"| {title} | {meal_count} | {cpu_s:.3f} | {wall_s:.3f} | {size_mb:.1f} |", flush=True)
    print(
        f"\nPoint2Volume's {POINT2VOLUME_FOOD_COUNT} foods, extrapolated from {arguments.foods}: "
        f"{POINT2VOLUME_FOOD_COUNT * cpu_s / WORKER_COUNT / 60:.1f} CPU minutes per core on {WORKER_COUNT} cores, "
        f"{POINT2VOLUME_FOOD_COUNT * wall_s / 60:.1f} wall-clock minutes"
    )


if __name__ == "__main__":
    main()
