"""The result of every scan reader."""

from dataclasses import dataclass
from typing import Literal

from foodscan.diagnostics import Diagnostic
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.mesh import Mesh
from foodscan.ingest.mesh_parts import MeshPart


@dataclass(frozen=True)
class Scan:
    """The surface that a scanner observed, in an arbitrary pose, with or without the table."""

    mesh: Mesh
    """In metres and welded, with normals that point towards the scanner."""
    device: Literal["mesh", "realsense"]
    """The scanner type. A calibration applies to one type only."""
    serial: str | None = None
    """The camera's serial number, if the file records it."""
    metres_per_unit: float = 1.0
    """The factor that was applied to the file's coordinates."""
    up: FloatArray | None = None
    """(3,) up direction, if the reader can determine it, for example from a turntable's axis."""
    middle_frame: tuple[int, list[list[float]]] | None = None
    """For a recording from one side: the index of the middle frame, and its (4, 4) scan-to-camera transform."""
    diagnostics: tuple[Diagnostic, ...] = ()
    """The findings of the reader, or of fusion."""
    up_hint: FloatArray | None = None
    """(3,) unit vector that the file format defines as up. Exporters do not always comply, so `up` outranks it."""
    textured_parts: tuple[MeshPart, ...] = ()
    """The parts of a mesh file that have an image, in the file's units."""
