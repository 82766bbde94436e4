"""Measure how `foodscan process --pipeline hungry-networks --renderer raycast` scales, on simulated raw scans.

    python benchmarks/scaling.py scratch/                                 # every row, on an idle machine
    python benchmarks/scaling.py scratch/ faces plates --subset-size 4

| Row | Runs |
|---|---|
| full | The full set |
| rerun | A second run of the full set, with nothing changed |
| dishes | A tenth of the dishes, and the full set |
| workers | That tenth with two workers, and with one |
| faces | A subset of the dishes, and the same surfaces with ten times as many faces |
| plates | That subset with a tenth of the plates, and with all plates |

The scans are cached in the directory, and generated if they are missing. The datasets are temporary.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from foodscan.geometry.mesh import Mesh
from foodscan.io.files import encode_ply, read_mesh

FOODSCAN = Path(sys.executable).with_name("foodscan")
PROCESS_FLAGS = ("--pipeline", "hungry-networks", "--renderer", "raycast")
ROW_NAMES = ("full", "rerun", "dishes", "workers", "faces", "plates")
POLL_INTERVAL_S = 0.05


@dataclass(frozen=True)
class RunProfile:
    """The resource use of one run. The `main_` fields exclude the workers."""

    wall_s: float
    cpu_s: float
    main_cpu_s: float
    main_memory_mb: float
    status_counts: str


class BenchmarkRun(NamedTuple):
    name: str
    profile: RunProfile
    directory: Path


def profile_process(directory, *flags):
    """Run `foodscan process` on `directory`/scans, and poll its resource use."""
    dataset_directory = directory / "dataset"
    command = [FOODSCAN, "process", directory / "scans", "--out", dataset_directory, *PROCESS_FLAGS, *flags]
    start_times, start_s, main_cpu_s, main_bytes = psutil.Process().cpu_times(), time.monotonic(), 0.0, 0
    with tempfile.TemporaryFile("w+") as log:
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                main_cpu_s, main_bytes = sum(process.cpu_times()[:2]), max(main_bytes, process.memory_info().rss)
            time.sleep(POLL_INTERVAL_S)
        wall_s, end_times = time.monotonic() - start_s, psutil.Process().cpu_times()
        log.seek(0)
        if process.returncode:
            sys.exit(log.read())
    child_cpu_s = sum(end_times[2:4]) - sum(start_times[2:4])
    statuses = Counter(row["status"] for row in read_rows(dataset_directory / "items.csv"))
    status_counts = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    return RunProfile(wall_s, child_cpu_s, main_cpu_s, main_bytes / 1e6, status_counts)


def read_rows(csv_path):
    with csv_path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def subdivide_tenfold(mesh):
    """Return the same surface with ten times as many faces: nine per face, with every 18th of those split in three."""
    lattice = [(i, j) for i in range(4) for j in range(4 - i)]
    indices = {point: index for index, point in enumerate(lattice)}
    subfaces = [[indices[i, j], indices[i + 1, j], indices[i, j + 1]] for i, j in lattice if i + j < 3]
    subfaces += [[indices[i + 1, j], indices[i + 1, j + 1], indices[i, j + 1]] for i, j in lattice if i + j < 2]
    barycentric_weights = np.array([(3 - i - j, i, j) for i, j in lattice]) / 3
    attributes = (barycentric_weights @ np.hstack([mesh.vertices, mesh.colours])[mesh.faces]).reshape(-1, 6)
    faces = (len(lattice) * np.arange(len(mesh.faces))[:, None, None] + subfaces).reshape(-1, 3)

    split_faces, faces = faces[::18], np.delete(faces, np.s_[::18], axis=0)
    centroid_indices = len(attributes) + np.arange(len(split_faces))
    fans = [np.column_stack([split_faces[:, k], split_faces[:, k - 2], centroid_indices]) for k in range(3)]
    faces = np.vstack([faces, *fans])
    attributes = np.vstack([attributes, attributes[split_faces].mean(axis=1)])

    positions = attributes[:, :3].astype(np.float32)
    _, unique_indices, welded_indices = np.unique(positions, axis=0, return_index=True, return_inverse=True)
    colours = attributes[unique_indices, 3:].round().astype(np.uint8)
    return Mesh(attributes[unique_indices, :3], welded_indices.ravel()[faces], colours)


class ScalingBenchmark:
    """`measure_NAME` returns the runs of row NAME. A run that several rows use is executed once."""

    def __init__(self, raw_directory, temporary_directory, subset_size):
        self._scan_directory, self._temporary_directory = raw_directory / "scans", temporary_directory
        plates_by_dish = {row["id"]: row["plate"] for row in read_rows(raw_directory / "truth.csv")}
        self._plate_ids = tuple(sorted(path.stem for path in self._scan_directory.glob("plates/*.ply")))
        self._dish_ids = tuple(plates_by_dish)
        self._tenth_dish_ids = self._dish_ids[: max(1, len(self._dish_ids) // 10)]
        # The subset consists of dishes on the most frequently used tenth of the plates.
        plate_counts = Counter(plates_by_dish.values()).most_common(-(-len(self._plate_ids) // 10))
        self._subset_plate_ids = tuple(plate_id for plate_id, _ in plate_counts)
        eligible_ids = [dish_id for dish_id, plate_id in plates_by_dish.items() if plate_id in self._subset_plate_ids]
        self._subset_dish_ids = tuple(eligible_ids[:subset_size])
        self._get_run = cache(self._execute_run)

    def _execute_run(self, dish_ids, plate_ids, worker_count=2, subdivide=False):
        directory = Path(tempfile.mkdtemp(dir=self._temporary_directory))
        for subdirectory, scan_ids in (("dishes", dish_ids), ("plates", plate_ids)):
            (directory / "scans" / subdirectory).mkdir(parents=True)
            for scan_id in scan_ids:
                source = self._scan_directory / subdirectory / f"{scan_id}.ply"
                content = encode_ply(subdivide_tenfold(read_mesh(source))) if subdivide else source.read_bytes()
                (directory / "scans" / subdirectory / source.name).write_bytes(content)
        name = f"{len(dish_ids)} dishes, {len(plate_ids)} plates" + ", ten times the faces" * subdivide
        name += f", {worker_count} worker{'s' * (worker_count > 1)}"
        return BenchmarkRun(name, profile_process(directory, f"--workers={worker_count}"), directory)

    def measure_full(self):
        return [self._get_run(self._dish_ids, self._plate_ids)]

    def measure_rerun(self):
        (run,) = self.measure_full()
        return [run._replace(profile=profile_process(run.directory))]

    def measure_dishes(self):
        return [self._get_run(self._tenth_dish_ids, self._plate_ids), *self.measure_full()]

    def measure_workers(self):
        scan_ids = self._tenth_dish_ids, self._plate_ids
        return [self._get_run(*scan_ids), self._get_run(*scan_ids, worker_count=1)]

    def measure_faces(self):
        scan_ids = self._subset_dish_ids, self._subset_plate_ids
        return [self._get_run(*scan_ids), self._get_run(*scan_ids, subdivide=True)]

    def measure_plates(self):
        return [self._get_run(self._subset_dish_ids, ids) for ids in (self._subset_plate_ids, self._plate_ids)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("rows", nargs="*", default=ROW_NAMES, help="default: all")
    parser.add_argument("--dishes", type=int, default=240, help="number of dishes in the full set")
    parser.add_argument("--plates", type=int, default=38, help="number of plates in the full set")
    parser.add_argument("--subset-size", type=int, default=8, help="number of dishes in the rows faces and plates")
    arguments = parser.parse_args()
    if unknown_rows := set(arguments.rows) - set(ROW_NAMES):
        parser.error(f"unknown row {min(unknown_rows)}; choose from {', '.join(ROW_NAMES)}")
    raw_directory = arguments.directory / f"{arguments.dishes}-dishes-{arguments.plates}-plates"
    flags = "--raw", "--alone=0", f"--dishes={arguments.dishes}", f"--plates={arguments.plates}"
    subprocess.run([FOODSCAN, "simulate", raw_directory, *flags], check=True, stdout=subprocess.DEVNULL)
    print("| Row | Run | Wall s | Ratio | CPU s | Main process, CPU s | Main process, MB | Items |")
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory(dir=arguments.directory) as temporary_directory:
        benchmark = ScalingBenchmark(raw_directory, Path(temporary_directory), arguments.subset_size)
        for row_name in arguments.rows:
            runs = getattr(benchmark, f"measure_{row_name}")()
            for name, profile, _ in runs:
                ratio = f"{profile.wall_s / runs[0].profile.wall_s:.2f}" if len(runs) > 1 else ""
                total_cells = f"{profile.wall_s:.1f} | {ratio} | {profile.cpu_s:.1f}"
                main_cells = f"{profile.main_cpu_s:.1f} | {profile.main_memory_mb:.0f}"
                print(f"| {row_name} | {name} | {total_cells} | {main_cells} | {profile.status_counts} |", flush=True)


if __name__ == "__main__":
    main()
