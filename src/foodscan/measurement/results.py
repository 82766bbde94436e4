"""The input of the measurement stages, and the typed result of each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from foodscan.dataset.layout import StageName
from foodscan.dataset.records import FlatBase, Kind, Measurement
from foodscan.diagnostics import Diagnostic
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Meal, Mesh
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.geometry.voxel_grid import SDFGrid
from foodscan.measurement.inferred_plate import ReconstructedPlate
from foodscan.measurement.options import GeometryOptions
from foodscan.measurement.plate_model import PlateModel, compute_rim_radius_mm
from foodscan.measurement.plate_selection import PlateAlignment
from foodscan.measurement.surface_completion import CompletedSurface
from foodscan.measurement.thresholds import ReviewThresholds
from foodscan.segmentation.plate_outline import Rim, find_rim
from foodscan.segmentation.scene import Scene

MAX_EDGE_CELLS = 1.8


@dataclass(frozen=True, kw_only=True)
class MeasurementInput:
    """One ingested scan, and everything else that its measurement depends on."""

    kind: Kind
    mesh: Mesh
    """In metres, in any pose, before calibration."""
    options: GeometryOptions
    up: FloatArray | None
    up_hint: FloatArray | None = None
    """The up axis of the file format, which applies where the geometry shows none."""
    scale_factor: float
    scale_uncertainty: float
    metres_per_unit: float
    is_unit_declared: bool
    is_mesh_file: bool
    requested_plate_id: str | None
    find_plates: Callable[[Rim], Iterable[tuple[str, PlateModel]]]
    """Returns the id and model of each plate whose rim is similar to the argument."""
    find_other_plates: Callable[[Rim], Iterable[tuple[str, PlateModel]]] | None = None
    """The same without the restriction to `requested_plate_id`, for the further plates of a scan."""
    flat_base: FlatBase | None = None
    """What the flat base under a food is, if scans.csv specifies it."""
    thresholds: ReviewThresholds = field(default_factory=ReviewThresholds)


@dataclass(frozen=True)
class StageOutput:
    """What is saved for an item if the run stops after `stage`."""

    stage: StageName
    scan: Mesh
    """The observed surface, in the item's frame."""
    measurement: Measurement
    diagnostics: tuple[Diagnostic, ...] = ()
    preview: Mesh | None = None
    """The intermediate surface of the `fill` or `reconstruct` stage."""
    meal: Meal | None = None
    plate: PlateModel | None = None

    @property
    def scan_to_item(self) -> FloatArray:
        """(4, 4) from the coordinates of the scan's file to the frame of `scan`."""
        return np.array(self.measurement.scan_to_item)

    def update_measurement(self, **fields: Any) -> StageOutput:
        """Return a copy with other values for `fields` of `measurement`."""
        return replace(self, measurement=self.measurement.model_copy(update=fields))

    def add_diagnostics(self, *diagnostics: Diagnostic) -> StageOutput:
        """Return a copy with `diagnostics` appended."""
        return replace(self, diagnostics=(*self.diagnostics, *diagnostics))

    def apply_transform(self, transform: FloatArray) -> StageOutput:
        """Return a copy with `scan` moved by the (4, 4) `transform`."""
        moved = replace(self, scan=self.scan.apply_transform(transform))
        return moved.update_measurement(scan_to_item=(transform @ self.scan_to_item).tolist())


@dataclass(frozen=True)
class StageResult:
    """Base class of the stages' results, and the result of `ingest`."""

    output: StageOutput

    def build_preview(self) -> Mesh | None:
        """Return the intermediate surface to save if the run stops at this result."""
        return None


@dataclass(frozen=True)
class CentredScan(StageResult):
    """The scan upright at the origin, without the table."""

    mesh: Mesh
    """`output.scan`, subdivided to the resolution of the grid."""
    cell_m: float
    rim: Rim | None
    """None for a plate, whose rim is found once it is reconstructed."""
    scene: Scene

    @classmethod
    def from_scene(cls, output: StageOutput, scene: Scene, cell_m: float, *, has_rim: bool) -> CentredScan:
        """Subdivide the meal of `scene`, which is `output.scan`, and find its rim if `has_rim`."""
        mesh = subdivide_mesh(scene.scan.mesh, MAX_EDGE_CELLS * cell_m, curved=True)
        rim = find_rim(mesh.vertices) if has_rim else None
        output = output.update_measurement(rim_radius_mm=rim and compute_rim_radius_mm(rim))
        return cls(output, mesh, cell_m, rim, scene)

    @property
    def is_table_observed(self) -> bool:
        """If False, the table's height is extrapolated."""
        return self.scene.scan.is_table_observed

    @property
    def ingested_to_centred(self) -> FloatArray:
        """(4, 4) from the calibrated scan to this frame."""
        return self.scene.scan.scan_to_oriented

    def select_scene(self, scene: Scene) -> CentredScan:
        """Return the result for another interpretation, or another plate, of the same scan."""
        output = self.output.apply_transform(scene.scan.scan_to_oriented @ np.linalg.inv(self.ingested_to_centred))
        return self.from_scene(replace(output, scan=scene.scan.mesh), scene, self.cell_m, has_rim=True)


@dataclass(frozen=True)
class AlignedScan(StageResult):
    """The scan, and the plate that it lies on."""

    centred: CentredScan
    alignment: PlateAlignment | None = None
    """None for a plate, a food, and a dish that matches no plate."""


@dataclass(frozen=True)
class FilledScan(StageResult):
    """The surface to reconstruct: the food's, or the entire scan's if no plate is matched or inferred."""

    aligned: AlignedScan
    surface: CompletedSurface | None
    """None for a dish with no food."""
    cell_m: float
    centred_to_item: FloatArray
    inferred_plate: ReconstructedPlate | None = None
    """Under a dish that matches no plate, or the wrapper under a food."""

    def build_preview(self) -> Mesh | None:
        """Return the completed surface as a point cloud."""
        if self.surface is None:
            return None
        surfels = self.surface.combined
        return Mesh(surfels.points, np.empty((0, 3), int), surfels.colours)


@dataclass(frozen=True)
class ReconstructedScan(StageResult):
    """The Poisson reconstruction of `filled.surface`."""

    filled: FilledScan
    indicator: SDFGrid | None

    def build_preview(self) -> Mesh | None:
        """Return the indicator's isosurface."""
        return None if self.indicator is None else self.indicator.resolve_ambiguous_cells().extract_isosurface()


@dataclass(frozen=True)
class DenoisedScan(StageResult):
    """The watertight meshes, which are in `output.meal` or `output.plate`."""

    filled: FilledScan
