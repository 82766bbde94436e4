"""The worker job of `augment`: one interpolated cloud to a watertight mesh. Workers do not import PyTorch."""

from dataclasses import dataclass

import numpy as np

from foodscan.dataset.layout import FOOD_FILE
from foodscan.dataset.records import Piece, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.augmentation import AugmentationReason
from foodscan.geometry.alpha_shape import extract_alpha_surface
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Mesh
from foodscan.geometry.poisson import convert_indicator_to_sdf, refine_sdf, remove_small_components, solve_indicator
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.volume import compute_volume_cm3
from foodscan.pipeline.generated_items import save_generated_item

GRID_RESOLUTION = 40
# A volume further than this factor from the parents' weighted geometric mean indicates that the alpha shape's probe
# sphere entered through a gap in the cloud.
MAX_VOLUME_RATIO = 2.0


@dataclass(frozen=True)
class InterpolationJob:
    """One interpolated cloud, and the record of its item."""

    writer: DatasetWriter
    record: Record
    points: FloatArray
    """(M, 3) in metres."""
    expected_cm3: float
    fingerprint: str


def run_interpolation_job(job: InterpolationJob) -> Record:
    """Mesh and measure the job's cloud, save the item, and return its record."""
    cell_m = float(np.cbrt(np.ptp(job.points, axis=0).prod())) / GRID_RESOLUTION
    alpha_surface = extract_alpha_surface(job.points)
    food = _remesh_surface(alpha_surface, cell_m).assign_label(FIRST_FOOD_LABEL)
    volume_cm3 = compute_volume_cm3(food)

    record = job.record.model_copy()
    record.food_volume_cm3 = volume_cm3
    record.alpha_volume_cm3 = compute_volume_cm3(alpha_surface)
    record.uncertainty_cm3 = 0.0
    record.pieces = [
        Piece(mask_value=FIRST_FOOD_LABEL, category=record.category, volume_cm3=volume_cm3, uncertainty_cm3=0)
    ]
    if not 1 / MAX_VOLUME_RATIO < volume_cm3 / job.expected_cm3 < MAX_VOLUME_RATIO:
        diagnostic = Diagnostic(
            AugmentationReason.IMPLAUSIBLE_INTERPOLATED_VOLUME,
            volume_cm3=volume_cm3,
            expected_cm3=job.expected_cm3,
            max_ratio=MAX_VOLUME_RATIO,
        )
        record = record.add_diagnostics([diagnostic])
    return save_generated_item(job.writer, record, {FOOD_FILE: food}, job.fingerprint)


def _remesh_surface(alpha_surface: Mesh, cell_m: float) -> Mesh:
    """Return the Poisson reconstruction of `alpha_surface`, which removes its non-manifold vertices and edges."""
    surfels = Surfels.from_mesh(subdivide_mesh(alpha_surface, 1.5 * cell_m))
    sdf = refine_sdf(convert_indicator_to_sdf(solve_indicator(surfels, cell_m)), surfels)
    sdf, _ = remove_small_components(sdf.clip_to_positive_z(), surfels, surfels.area_m2 / 20)
    return sdf.extract_isosurface()
