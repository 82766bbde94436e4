"""STL, parsed by trimesh."""

from pathlib import Path

from trimesh.exchange.stl import load_stl

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.ingest.assets import HEADER_BYTES
from foodscan.ingest.formats import make_truncation_error
from foodscan.ingest.limits import check_element_count
from foodscan.ingest.mesh_parts import MeshFile, MeshPart

_BINARY_FACE_BYTES = 50


def read_file(path: Path) -> MeshFile:
    """Return one part for each solid."""
    with path.open("rb") as file:
        # An ASCII face is so long that the file reaches MAX_MESH_BYTES first.
        if b"facet" not in file.read(HEADER_BYTES):
            check_element_count(path.stat().st_size // _BINARY_FACE_BYTES)
        file.seek(0)
        loaded = load_stl(file)
    solids = loaded["geometry"].values() if "geometry" in loaded else [loaded]
    if not solids:
        raise make_truncation_error("it contains no complete solid")
    parts = [MeshPart(solid["vertices"].astype(float), solid["faces"]) for solid in solids]
    if "face_attributes" in loaded and loaded["face_attributes"]["stl"].any():
        return MeshFile(parts, (Diagnostic(ScanReason.COLOUR_UNREADABLE, cause="STL has no standard colour encoding"),))
    return MeshFile(parts)
