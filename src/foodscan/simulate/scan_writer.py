"""Writes simulated raw scans in the directory layout that `process` reads, and their ground truth."""

import csv
import io
import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from numpy.random import Generator
from PIL import Image
from pydantic import BaseModel, Field

from foodscan.dataset.layout import CACHE_DIRECTORY
from foodscan.errors import DatasetError
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.io.files import encode_ply, get_partial_path, get_size_bytes, read_model, write_bytes, write_model
from foodscan.seeding import create_rng
from foodscan.simulate.faults import ScanSubject, prepare_meal_subject, prepare_plate_subject
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.mesh_scanner import SCANNER_PROFILES, scan_mesh
from foodscan.simulate.options import FaultName, MealOptions, ScannerName
from foodscan.simulate.plates import PlateSpec

# Probability that a mesh scan includes the table, by subdirectory.
TABLE_PROBABILITY = {"dishes": 0.3, "foods": 0.7}
# Probability of clutter in a dish's scan that includes the table.
CLUTTER_PROBABILITY = 0.4
TRUTH_FILE = "truth.csv"
TRUTH_COLUMNS = ("id", "plate", "category", "food_volume_cm3", "traits")
# Open3D's layout of a recording.
COLOUR_DIRECTORY, DEPTH_DIRECTORY, INTRINSICS_FILE = "color", "depth", "camera_intrinsic.json"


class ScanGroundTruth(BaseModel):
    """The ground truth of one scan. It is written last, so it also marks the scan as complete."""

    id: str
    plate: str | None = None
    second_plate: str | None = Field(None, exclude_if=lambda plate_id: plate_id is None)
    category: str | None = None
    food_volume_cm3: float | None = None
    """None for an empty plate."""
    traits: str = ""
    sizes: dict[str, int]
    """Size in bytes of every file or directory of the scan, by its path relative to `scans/`."""


@dataclass(frozen=True)
class RawScanWriter:
    """Writes scans into `directory`. Workers may use it concurrently, because a job writes only its own scan."""

    directory: Path
    options: MealOptions
    scanner: ScannerName
    faults: tuple[FaultName, ...] = ()

    @property
    def scan_directory(self) -> Path:
        """The directory to pass to `process`."""
        return self.directory / "scans"

    @property
    def _truth_directory(self) -> Path:
        return self.directory / CACHE_DIRECTORY / "truth"

    def write_plate_scan(self, plate: PlateSpec) -> None:
        """Scan the empty `plate`."""
        # Reference plates get a complete scan, even if every meal gets only one frame.
        scanner = "clean" if self.scanner == "still" else self.scanner
        rng = create_rng(self.options.seed, "scan", plate.id)
        sizes = self._write_scan(
            prepare_plate_subject(plate, self.options, self.faults), f"plates/{plate.id}", scanner, rng
        )
        self._save_ground_truth(ScanGroundTruth(id=plate.id, sizes=sizes))

    def write_meal_scan(self, index: int) -> None:
        """Generate and scan meal `index`."""
        simulated, rng = generate_meal(self.options, index), create_rng(self.options.seed, "scan", index)
        subdirectory = "dishes" if simulated.plate else "foods"
        include_table = self.scanner in SCANNER_PROFILES and rng.random() < TABLE_PROBABILITY[subdirectory]
        # Without a plate, clutter could not be distinguished from food.
        include_clutter = include_table and subdirectory == "dishes" and rng.random() < CLUTTER_PROBABILITY
        subject = prepare_meal_subject(simulated, self.options, index, self.faults)
        sizes = self._write_scan(
            subject,
            f"{subdirectory}/{simulated.id}",
            self.scanner,
            rng,
            include_table=include_table,
            include_clutter=include_clutter,
        )
        ground_truth = ScanGroundTruth(
            id=simulated.id,
            plate=simulated.plate.id if simulated.plate else None,
            second_plate=subject.second_plate_id,
            category=simulated.category,
            food_volume_cm3=round(subject.food_volume_cm3, 3),
            traits=" ".join(
                simulated.traits + ("table",) * include_table + ("clutter",) * include_clutter + subject.traits
            ),
            sizes=sizes,
        )
        self._save_ground_truth(ground_truth)

    def find_complete_scans(self) -> dict[str, ScanGroundTruth]:
        """Return the ground truth, by id, of the scans whose files are intact."""
        complete_scans = {}
        for path in sorted(self._truth_directory.glob("[!.]*.json")):
            with suppress(DatasetError):
                ground_truth = read_model(path, ScanGroundTruth)
                if all(get_size_bytes(self.scan_directory / name) == size for name, size in ground_truth.sizes.items()):
                    complete_scans[ground_truth.id] = ground_truth
        return complete_scans

    def write_truth_csv(self) -> None:
        """Write truth.csv, with one row per complete meal scan."""
        buffer = io.StringIO()
        writer = csv.DictWriter(buffer, TRUTH_COLUMNS, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(dict(scan) for scan in self.find_complete_scans().values() if scan.food_volume_cm3 is not None)
        write_bytes(self.directory / TRUTH_FILE, buffer.getvalue().encode())

    def _save_ground_truth(self, ground_truth: ScanGroundTruth) -> None:
        write_model(self._truth_directory / f"{ground_truth.id}.json", ground_truth)

    def _write_scan(
        self, subject: ScanSubject, name: str, scanner: ScannerName, rng: Generator, **scan_options: bool
    ) -> dict[str, int]:
        """Write a scan of `subject` as `name`, and return its `sizes`. `scan_options` go to `scan_mesh`."""
        if scanner in SCANNER_PROFILES:
            relative_paths = [f"{name}.ply"]
            mesh = scan_mesh(subject.mesh, SCANNER_PROFILES[scanner], rng, faults=subject.sensor_faults, **scan_options)
            write_bytes(self.scan_directory / relative_paths[0], encode_ply(mesh))
        else:
            # This imports the renderer, which mesh scans do not need.
            from foodscan.simulate.rgbd_camera import capture_still_frame, record_frames

            relative_paths = [f"{name}/{entry}" for entry in (COLOUR_DIRECTORY, DEPTH_DIRECTORY, INTRINSICS_FILE)]
            frames: Iterable[RGBDFrame]
            if scanner == "still":
                frames = [capture_still_frame(subject.mesh, rng, subject.sensor_faults)]
            else:
                frames = record_frames(
                    subject.mesh, rng, on_turntable=scanner == "turntable", faults=subject.sensor_faults
                )
            write_frames(self.scan_directory / name, frames)
        return {path: get_size_bytes(self.scan_directory / path) for path in relative_paths}


def write_frames(directory: Path, frames: Iterable[RGBDFrame]) -> None:
    """Write `frames` in Open3D's layout. They replace `directory` only once all are written."""
    partial_directory = get_partial_path(directory)
    for name in (COLOUR_DIRECTORY, DEPTH_DIRECTORY):
        (partial_directory / name).mkdir(parents=True, exist_ok=True)
    for index, frame in enumerate(frames):
        assert frame.colour is not None
        Image.fromarray(frame.colour).save(partial_directory / COLOUR_DIRECTORY / f"{index:06d}.jpg", quality=90)
        Image.fromarray(frame.depth).save(partial_directory / DEPTH_DIRECTORY / f"{index:06d}.png", compress_level=1)
    intrinsics = {
        "width": frame.camera.width,
        "height": frame.camera.height,
        "intrinsic_matrix": frame.camera.K.T.ravel().tolist(),
        "depth_scale": 1 / frame.metres_per_unit,
    }
    (partial_directory / INTRINSICS_FILE).write_text(json.dumps(intrinsics))
    if directory.exists():
        shutil.rmtree(directory)
    partial_directory.rename(directory)
