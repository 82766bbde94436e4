"""Kill `foodscan process` at random times, rerun it immediately, and compare every file with an uninterrupted run's.

    python benchmarks/kills.py                     # 20 kills, on three simulated meals
    python benchmarks/kills.py --scans my-scans/

The kill methods are used in rotation. The exit status is 1 if any dataset differs.
"""

import argparse
import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

FOODSCAN = Path(sys.executable).with_name("foodscan")
SMALL_OVERRIDES = ("render.renderer=raycast", "render.views=3", "render.width=64", "render.height=64")


def kill_one_worker(pid):
    """Kill one worker of process `pid`. Return False if it currently has none."""
    with suppress(psutil.Error):
        for child in psutil.Process(pid).children():
            if "LokyProcess" in " ".join(child.cmdline()):
                return child.kill()
    return False


KILL_METHODS = {
    "kill -9 of the main process": lambda pid: os.kill(pid, signal.SIGKILL),
    "Ctrl-C": lambda pid: os.killpg(pid, signal.SIGINT),
    "kill -9 of a worker": kill_one_worker,
    "kill -9 of every process": lambda pid: os.killpg(pid, signal.SIGKILL),
    "SIGTERM, as from SLURM": lambda pid: os.killpg(pid, signal.SIGTERM),
}


def hash_files(directory):
    """Return the SHA-256 of every file by relative path, including hidden files, except the cached timestamps."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != "verified.json")
    return {path.relative_to(directory).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in paths}


def run_and_kill(command, kill, delay_s):
    """Start `command`, and call `kill` with its pid after `delay_s`. Return whether that interrupted a process."""
    output_streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, process_group=0, preexec_fn=restore_sigint_handler, **output_streams) as process:
        time.sleep(delay_s)
        if process.poll() is not None:
            return False
        if kill(process.pid) is False:
            os.killpg(process.pid, signal.SIGKILL)
            return False
    return True


def restore_sigint_handler():
    """A shell's background jobs ignore SIGINT, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def run_trials(scan_directory, temporary_directory, kill_count, seed, overrides=SMALL_OVERRIDES):
    """Yield the method and delay of every kill, the file count after it, and the files that differ after a rerun."""
    dataset_directory = temporary_directory / "dataset"
    command = [FOODSCAN, "process", scan_directory, "--out", dataset_directory]
    command += [f"--set={override}" for override in overrides]
    start_s = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    duration_s, expected_hashes, rng = time.monotonic() - start_s, hash_files(dataset_directory), random.Random(seed)
    for index in range(kill_count):
        method_name, kill = list(KILL_METHODS.items())[index % len(KILL_METHODS)]
        shutil.rmtree(dataset_directory)
        while not run_and_kill(command, kill, delay_s := rng.uniform(0, duration_s)):
            shutil.rmtree(dataset_directory, ignore_errors=True)
        file_count = sum(len(file_names) for _, _, file_names in os.walk(dataset_directory))
        subprocess.run(command, check=True, capture_output=True)
        differing_files = sorted({path for path, _ in hash_files(dataset_directory).items() ^ expected_hashes.items()})
        yield method_name, delay_s, f"{file_count} of {len(expected_hashes)}", differing_files


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scans", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    identical_count = 0
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.scans is None:
            command = [FOODSCAN, "simulate", f"{temporary_directory}/raw", "--raw", "--dishes=3", "--plates=2"]
            subprocess.run(command, check=True, capture_output=True)
        scan_directory = arguments.scans or Path(temporary_directory, "raw/scans")
        print("| Method | Delay, s | Files after the kill | Differing files after the rerun |\n|---|---|---|---|")
        trials = run_trials(scan_directory, Path(temporary_directory), arguments.kills, arguments.seed)
        for method_name, delay_s, file_count, differing_files in trials:
            print(
                f"| {method_name} | {delay_s:.1f} | {file_count} | {', '.join(differing_files) or 'none'} |", flush=True
            )
            identical_count += not differing_files
    print(f"\n{identical_count} of {arguments.kills} kills resulted in an identical dataset.")
    sys.exit(identical_count != arguments.kills)


if __name__ == "__main__":
    main()
