"""Job descriptions, whether they are up to date, and the entry points that the workers call.

The entry points import their libraries lazily, so that the main process starts quickly and uses little memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from zipfile import is_zipfile

from foodscan.calibration.scale import calibrate, load_calibration
from foodscan.calibration.selection import CalibrationSet, ScaleCorrection
from foodscan.dataset.layout import ITEMS_DIRECTORY, StageName, get_plate_name
from foodscan.dataset.records import Measurement, Record
from foodscan.identifiers import normalise_id
from foodscan.ingest.manifest import ManifestRow
from foodscan.pipeline.cache import INGESTED_SCANS_DIRECTORY, PLATE_MODELS_DIRECTORY, compute_stage_fingerprint
from foodscan.pipeline.context import RunContext
from foodscan.units import MM_PER_M

# A plate is a candidate for a dish only if their mean rim radii differ by less than this.
MAX_RIM_RADIUS_DIFFERENCE_MM = 12.0


@dataclass(frozen=True)
class CalibrationJob:
    """One entry of calibration/: a scan of a cube, or a saved calibration."""

    id: str
    path: Path
    cube_edge_mm: float
    units: str | None


@dataclass(frozen=True)
class PlateSummary:
    """What a job needs to know about a reconstructed plate before loading its model."""

    id: str
    fingerprint: str
    rim_radius_mm: float
    review_notes: tuple[str, ...]


@dataclass(frozen=True)
class MeasureJob:
    """The stages from `ingest` to `measure` for one scan."""

    context: RunContext
    record: Record
    path: Path
    row: ManifestRow
    calibrations: CalibrationSet
    plates: tuple[PlateSummary, ...] = ()
    intrinsics_path: Path | None = None
    """Set only for the temporary dataset of `estimate`, so it is not part of any fingerprint."""
    stored_fingerprint: str | None = None
    """For a plate of another scan directory: the fingerprint of its stored scan, which is used whatever its age."""

    @property
    def scan_cache_path(self) -> Path:
        """The checkpoint of the ingested scan. That of a plate is part of the dataset, for other scan directories."""
        if self.record.kind == "plate":
            return self.context.writer.get_plate_scan_path(self.record.id)
        return self.context.writer.get_cache_path(f"{INGESTED_SCANS_DIRECTORY}/{ITEMS_DIRECTORY}/{self.record.id}.npz")

    def get_plate_cache_path(self, plate_id: str) -> Path:
        """Return the checkpoint of a plate's model."""
        return self.context.writer.get_cache_path(f"{PLATE_MODELS_DIRECTORY}/{plate_id}.npz")

    @property
    def ingest_fingerprint(self) -> str:
        """A hash of the scan's files and of the options for reading them."""
        return self.stored_fingerprint or compute_stage_fingerprint(
            StageName.INGEST,
            self.record.origin.sha256,
            self.row.units,
            self.scale_reference,
            self.context.options.fusion,
        )

    @property
    def scale_reference(self) -> float | Literal["plate"] | None:
        """What can scale a scan that has no metric scale: its true width in metres, or the plate that it names."""
        if self.row.width_mm is not None:
            return self.row.width_mm / MM_PER_M
        return "plate" if self.record.kind == "dish" and self.row.plate and not self.row.units else None

    def select_requested_plates(self) -> list[PlateSummary]:
        """Return the plates that the `plate` column names."""
        if self.row.plate is None:
            return []
        requested_ids = normalise_id(self.row.plate), normalise_id(Path(self.row.plate).stem)
        return [
            plate
            for plate in self.plates
            if normalise_id(plate.id) in requested_ids or normalise_id(get_plate_name(plate.id)) in requested_ids
        ]

    def select_similar_plates(self, rim_radii_mm: Sequence[float]) -> list[PlateSummary]:
        """Return the plates whose rim radius is near any of `rim_radii_mm`."""
        return [
            plate
            for plate in self.plates
            if any(abs(plate.rim_radius_mm - radius_mm) < MAX_RIM_RADIUS_DIFFERENCE_MM for radius_mm in rim_radii_mm)
        ]

    def compute_geometry_fingerprint(self, measurement: Measurement) -> str:
        """Return the one fingerprint of the stages from `centre` to `measure`, which always run together.

        Only the plates that were candidates for `measurement` are hashed, so adding a plate invalidates few dishes.
        """
        manifest_values = self.record.kind, self.row.plate, self.row.up, self.row.flat_base, self.row.calibration
        candidates = [*self.select_requested_plates(), *self.select_similar_plates(measurement.searched_radii_mm)]
        plates = [(plate.id, plate.fingerprint) for plate in candidates]
        return compute_stage_fingerprint(
            StageName.MEASURE,
            self.ingest_fingerprint,
            manifest_values,
            self.calibrations,
            self.context.options.geometry,
            plates,
        )

    @property
    def is_up_to_date(self) -> bool:
        """Whether the dataset already holds the results of every geometry stage in this run."""
        context, record = self.context, self.record
        fingerprint = self.compute_geometry_fingerprint(record)
        if StageName.MEASURE not in record.stages:
            scan_stage = StageName.CENTRE if StageName.CENTRE in record.stages else StageName.INGEST
            return context.until in record.stages and context.is_stage_current(record, scan_stage, fingerprint)
        plate_paths = self.get_plate_cache_path(record.id), self.scan_cache_path
        if record.kind == "plate" and not all(map(is_zipfile, plate_paths)):
            return False
        if not context.is_stage_current(record, StageName.MEASURE, fingerprint):
            return False
        file_sizes = record.stages[StageName.DENOISE].files | record.stages[StageName.CENTRE].files
        return context.writer.has_intact_files(record, file_sizes)


@dataclass(frozen=True)
class RenderJob:
    """The `render` and `sample` stages for one measured item."""

    context: RunContext
    record: Record


def run_calibration_job(job: CalibrationJob) -> ScaleCorrection:
    """Load a saved calibration, or measure the scan of a cube."""
    is_saved = job.path.suffix.lower() == ".json"
    calibration = load_calibration(job.path) if is_saved else calibrate(job.path, job.cube_edge_mm, job.units)
    return ScaleCorrection.from_calibration(calibration, job.id)


def run_measure_job(job: MeasureJob) -> Record:
    """Run a scan's geometry stages, and return its saved record."""
    from foodscan.pipeline.measure_job import measure_scan

    return measure_scan(job)


def run_render_job(job: RenderJob) -> Record:
    """Render and sample an item, and return its saved record."""
    from foodscan.pipeline.render_job import render_item

    return render_item(job.context, job.record)


def start_blender(_: object) -> str:
    """Start the Blender process that this worker will render with, and return its version."""
    from foodscan.rendering.cycles_renderer import check_blender

    return check_blender()
