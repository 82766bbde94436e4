"""The worker's job for one scan: load it, run the measurement stages and save the results."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from foodscan.calibration.selection import NO_CALIBRATION
from foodscan.dataset.layout import PREVIEW_FILE, SCAN_FILE, SCAN_GLB_FILE, STAGE_NAMES, StageName, get_plate_mesh_name
from foodscan.dataset.records import Measurement, Record, StageRecord
from foodscan.dataset.status import derive_status
from foodscan.dataset.writer import get_meal_meshes_by_file_name
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.diagnostics.scan import ScanReason
from foodscan.ingest.reader import read_scan
from foodscan.ingest.scan import Scan
from foodscan.ingest.unit_inference import select_size_range_m
from foodscan.io.files import encode_ply
from foodscan.measurement.plate_model import PlateModel, compute_rim_radius_mm
from foodscan.measurement.plate_registration import is_rim_similar
from foodscan.measurement.results import MeasurementInput, StageOutput
from foodscan.measurement.scale import measure_scaled_scan
from foodscan.pipeline import checkpoints
from foodscan.pipeline.cache import hash_contents
from foodscan.pipeline.jobs import MeasureJob, PlateSummary
from foodscan.rendering.scan_texture import encode_scan_texture
from foodscan.segmentation.plate_outline import Rim
from foodscan.units import UP_AXES


@dataclass(frozen=True)
class _PlateSearch:
    """Loads the candidate plates for one scan, and records the radii that the scan's fingerprint depends on."""

    job: MeasureJob
    radii_mm: set[float] = field(default_factory=set)

    def find_by_radius(self, rim: Rim) -> Iterator[tuple[str, PlateModel]]:
        radius_mm = compute_rim_radius_mm(rim)
        self.radii_mm.add(radius_mm)
        return self._load_similar_plates(self.job.select_similar_plates([radius_mm]), rim)

    def find_requested(self, rim: Rim) -> Iterator[tuple[str, PlateModel]]:
        return self._load_similar_plates(self.job.select_requested_plates(), rim)

    def _load_similar_plates(self, plates: list[PlateSummary], rim: Rim) -> Iterator[tuple[str, PlateModel]]:
        """Yield the id and model of each of `plates` whose rim resembles `rim`."""
        for plate in plates:
            cache_path = self.job.get_plate_cache_path(plate.id)
            if is_rim_similar(rim, checkpoints.load_plate_rim(cache_path)):
                mesh_path = self.job.context.writer.get_plate_path(plate.id)
                yield plate.id, checkpoints.load_plate_model(cache_path, mesh_path)


def measure_scan(job: MeasureJob) -> Record:
    """Run the scan's stages up to `measure` or `job.context.until`, whichever is first. Return the saved record."""
    scan = _ingest_scan(job)
    width_m = job.scale_reference if isinstance(job.scale_reference, float) else None
    calibration = job.calibrations.select_for_scan(
        NO_CALIBRATION if width_m else job.row.calibration, scan.device, scan.serial
    )
    search = _PlateSearch(job)
    inputs = MeasurementInput(
        kind=job.record.kind,
        mesh=scan.mesh,
        options=job.context.options.geometry,
        up=np.array(UP_AXES[job.row.up]) if job.row.up else scan.up,
        up_hint=scan.up_hint,
        scale_factor=calibration.correction.factor,
        scale_uncertainty=calibration.correction.uncertainty,
        metres_per_unit=scan.metres_per_unit,
        is_unit_declared=job.row.units is not None,
        is_mesh_file=scan.device == "mesh",
        requested_plate_id=job.row.plate,
        find_plates=search.find_by_radius if job.row.plate is None else search.find_requested,
        find_other_plates=search.find_by_radius,
        flat_base=job.row.flat_base,
    )
    unit_guess = next((finding for finding in scan.diagnostics if finding.code is ScanReason.UNIT_GUESSED), None)
    output = measure_scaled_scan(
        inputs, job.context.until, width_m=width_m, requested_plate=_load_scale_plate(job), unit_guess=unit_guess
    )
    diagnostics = [
        *(diagnostic for diagnostic in scan.diagnostics if diagnostic is not unit_guess),
        *calibration.diagnostics,
        *output.diagnostics,
        *_diagnose_plate(job, output.measurement.plate_ids),
    ]
    measurement = output.measurement.model_copy(
        update={"calibration": calibration.correction.id, "searched_radii_mm": sorted(search.radii_mm)}
    )
    return _save_results(job, scan, output, measurement.add_diagnostics(diagnostics))


def _ingest_scan(job: MeasureJob) -> Scan:
    scan = checkpoints.load_scan(job.scan_cache_path, job.ingest_fingerprint)
    if scan is None:
        size_range_m = select_size_range_m(job.scale_reference, is_unit_declared=job.row.units is not None)
        scan = read_scan(job.path, job.row.units, job.context.options.fusion, job.intrinsics_path, size_range_m)
        # A textured meal is read again instead: that is faster than caching its images. A plate's texture is not used.
        if job.record.kind == "plate" or not scan.textured_parts:
            scan = checkpoints.save_scan(job.scan_cache_path, scan, job.ingest_fingerprint)
    return scan


def _load_scale_plate(job: MeasureJob) -> PlateModel | None:
    """Return the plate that scans.csv names, if it exists and may scale the scan."""
    plates = job.select_requested_plates() if job.scale_reference == "plate" else []
    if not plates:
        return None
    plate_id = plates[0].id
    return checkpoints.load_plate_model(job.get_plate_cache_path(plate_id), job.context.writer.get_plate_path(plate_id))


def _diagnose_plate(job: MeasureJob, plate_ids: list[str]) -> list[Diagnostic]:
    """Flag a dish whose plate is itself flagged for review."""
    return [
        Diagnostic(MeasurementReason.PLATE_NEEDS_REVIEW, plate_id=plate.id, plate_note=" ".join(plate.review_notes))
        for plate in job.plates
        if plate.id in plate_ids and plate.review_notes
    ]


def _save_results(job: MeasureJob, scan: Scan, output: StageOutput, measurement: Measurement) -> Record:
    """Write the meshes and then the record. Views and samples are retained if the meshes are unchanged."""
    writer, options, record = job.context.writer, job.context.options, job.record
    scan_contents, mesh_contents = _encode_scan_files(record, scan, output), _encode_watertight_meshes(record, output)
    mesh_hash = hash_contents(mesh_contents)
    retained_stages = _get_retained_stages(record, mesh_hash)
    # If the job is killed while it writes the files, this record marks them as incomplete.
    writer.save_record(_replace_results(record, Measurement(), {}))

    geometry_fingerprint = job.compute_geometry_fingerprint(measurement)
    completed_stages = STAGE_NAMES[: STAGE_NAMES.index(output.stage) + 1]
    stages: dict[str, StageRecord] = {name: StageRecord(fingerprint=geometry_fingerprint) for name in completed_stages}
    scan_stage = StageName.CENTRE if StageName.CENTRE in stages else StageName.INGEST
    # The stage that writes scan.ply has the geometry's fingerprint, because that file depends on the calibration.
    ingest_fingerprint = geometry_fingerprint if scan_stage == StageName.INGEST else job.ingest_fingerprint
    stages[StageName.INGEST] = StageRecord(fingerprint=ingest_fingerprint, options=options.fusion.model_dump())
    stages[scan_stage] = writer.write_files(record, stages[scan_stage], scan_contents)
    if mesh_contents:
        mesh_stage = StageRecord(fingerprint=mesh_hash, options=options.geometry.model_dump())
        stages[StageName.DENOISE] = writer.write_files(record, mesh_stage, mesh_contents)
    if output.plate is not None:
        checkpoints.save_plate_model(job.get_plate_cache_path(record.id), output.plate)
    record = _replace_results(record, measurement, stages | retained_stages)
    writer.remove_stale_files(record)
    writer.save_record(record)
    return record


def _get_retained_stages(record: Record, mesh_hash: str) -> dict[str, StageRecord]:
    """Return the record's `render` and `sample` stages, if its stored meshes have `mesh_hash`."""
    previous_meshes = record.stages.get(StageName.DENOISE)
    if previous_meshes is None or previous_meshes.fingerprint != mesh_hash:
        return {}
    return {name: record.stages[name] for name in (StageName.RENDER, StageName.SAMPLE) if name in record.stages}


def _replace_results(record: Record, measurement: Measurement, stages: dict[str, StageRecord]) -> Record:
    record = record.replace_measurement(measurement).replace_failure(None)
    return derive_status(record.model_copy(update={"stages": stages}))


def _encode_scan_files(record: Record, scan: Scan, output: StageOutput) -> dict[str, bytes]:
    """Return the files of the observed surface, its texture and any intermediate result. A plate has none."""
    if record.kind == "plate":
        return {}
    meshes = {SCAN_FILE: output.scan, PREVIEW_FILE: output.preview}
    contents = {name: encode_ply(mesh) for name, mesh in meshes.items() if mesh is not None}
    if texture := encode_scan_texture(scan.textured_parts, output.scan_to_item, output.scan.bounds):
        contents[SCAN_GLB_FILE] = texture
    return contents


def _encode_watertight_meshes(record: Record, output: StageOutput) -> dict[str, bytes]:
    """Return the PLY files of the `denoise` stage, or none if the run stopped before it."""
    if output.plate is not None:
        return {get_plate_mesh_name(record.id): encode_ply(output.plate.mesh)}
    if output.meal is not None:
        return {name: encode_ply(mesh) for name, mesh in get_meal_meshes_by_file_name(output.meal, record.kind).items()}
    return {}
