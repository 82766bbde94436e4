"""Estimates the disk space that a run needs."""

import shutil
from collections.abc import Iterable
from pathlib import Path

from rich.filesize import decimal

from foodscan.dataset.layout import GLB_FILES, StageName
from foodscan.dataset.records import Record
from foodscan.pipeline.context import RunContext
from foodscan.pipeline.options import PipelineOptions

# Mean sizes over simulated meals. The dish, plate and food meshes, at a cell size of `REFERENCE_CELL_MM`:
MESH_BYTES = 6.5e6
REFERENCE_CELL_MM = 1.5
# The size of an untextured dish.glb, relative to those meshes:
GLB_SIZE_RATIO = 0.65
# scan.ply, its checkpoint and its preview in the report:
SCAN_BYTES = 4.4e6
RGB_BYTES_PER_PIXEL = 1.5
DEPTH_BYTES_PER_PIXEL = 0.5
# Three float32 coordinates; an occupancy point also has two labels.
POINT_BYTES = 12
LABEL_BYTES = 2


def estimate_required_bytes(context: RunContext, records: Iterable[Record]) -> float:
    """Return approximately how much the dataset will grow when the run has processed `records`."""
    options = context.options
    mesh_bytes = MESH_BYTES * (REFERENCE_CELL_MM / options.geometry.cell_mm) ** 2
    stages_after_measure = (
        (StageName.RENDER, _estimate_view_bytes(options), context.compute_render_fingerprint),
        (StageName.SAMPLE, _estimate_sample_bytes(options), context.compute_sample_fingerprint),
    )
    total_bytes = 0.0
    for record in records:
        if StageName.MEASURE not in record.stages:
            total_bytes += SCAN_BYTES if record.origin.kind == "scan" else 0
            total_bytes += mesh_bytes if context.includes_stage(StageName.DENOISE) else 0
        if record.kind == "plate" or record.decision == "excluded" or record.scan_gone:
            continue
        if context.includes_stage(StageName.RENDER) and StageName.RENDER not in record.stages:
            total_bytes += GLB_SIZE_RATIO * mesh_bytes
        for stage, stage_bytes, compute_expected_fingerprint in stages_after_measure:
            if not context.includes_stage(stage):
                continue
            stage_record = record.stages.get(stage)
            if stage_record is None:
                total_bytes += stage_bytes
            elif stage_record.fingerprint != compute_expected_fingerprint(record):
                total_bytes += stage_bytes - sum(
                    size for name, size in stage_record.files.items() if name not in GLB_FILES
                )
    return total_bytes


def format_disk_space_warning(directory: Path, required_bytes: float) -> str | None:
    """Return a warning if the disk of `directory` has less than `required_bytes` free."""
    free_bytes = shutil.disk_usage(directory).free
    if required_bytes <= free_bytes:
        return None
    return (
        f"This run needs about {decimal(round(required_bytes))}, but the disk of {directory} has "
        f"{decimal(free_bytes)} free. If the disk fills, the run stops: free some space and run the command again."
    )


def _estimate_view_bytes(options: PipelineOptions) -> float:
    render = options.render
    bytes_per_pixel = DEPTH_BYTES_PER_PIXEL + (RGB_BYTES_PER_PIXEL if render.rgb else 0)
    return render.views * render.width * render.height * bytes_per_pixel


def _estimate_sample_bytes(options: PipelineOptions) -> float:
    sample = options.sample
    cloud_point_count = sample.complete_points + options.render.views * sample.partial_points
    occupancy_point_count = sample.uniform_points + sample.surface_points if sample.occupancy else 0
    return POINT_BYTES * cloud_point_count + (POINT_BYTES + LABEL_BYTES) * occupancy_point_count
