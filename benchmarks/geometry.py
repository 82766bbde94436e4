"""Compare the time of `foodscan process --until measure` with that of a baseline script, including start-up.

    python benchmarks/geometry.py ../shared/phantoms/clean ../shared/baseline/recipe.py

CPU time is the total of a command and all its workers. Memory is the peak of its largest process.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

FOODSCAN = Path(sys.executable).with_name("foodscan")
API_SCRIPT = "import sys, foodscan; print(len(foodscan.process(*sys.argv[1:], until='measure')))"


def profile_command(*command):
    """Return a command's CPU seconds, its peak memory in GB and the last line of its output."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        last_line = process.stdout.read().splitlines()[-1]
        _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        sys.exit(f"{command} failed: {last_line}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6, last_line


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("set", type=Path, help="a directory that contains scans/ and truth.csv")
    parser.add_argument("baseline", type=Path, help="the baseline script")
    arguments = parser.parse_args()
    scan_directory = arguments.set / "scans"
    with tempfile.TemporaryDirectory() as cli_directory, tempfile.TemporaryDirectory() as api_directory:
        command = FOODSCAN, "process", scan_directory, "--out", cli_directory, "--until", "measure"
        profiles = {
            "`foodscan process`": profile_command(*command),
            "`foodscan.process`": profile_command(sys.executable, "-c", API_SCRIPT, scan_directory, api_directory),
            "Rerun": profile_command(*command),
            "Baseline": profile_command(sys.executable, arguments.baseline, arguments.set),
        }
    baseline_s, _, baseline_errors = profiles["Baseline"]
    print("| | CPU s | Speed-up | GB |\n|---|---|---|---|")
    for name, (cpu_s, peak_gb, _) in profiles.items():
        print(f"| {name} | {cpu_s:.1f} | {baseline_s / cpu_s:.1f} | {peak_gb:.2f} |")
    print(f"\nErrors of the baseline: {baseline_errors}")


if __name__ == "__main__":
    main()
