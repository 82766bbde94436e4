"""Intermediate results that are cached between runs: ingested scans and plate models."""

import json
from contextlib import suppress
from dataclasses import fields, replace
from functools import cache, lru_cache
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from foodscan.diagnostics import Diagnostic, ReasonCode
from foodscan.diagnostics.fusion import FusionReason
from foodscan.diagnostics.scan import ScanReason
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.voxel_grid import SDFGrid
from foodscan.ingest.scan import Scan
from foodscan.io.files import encode_npz, read_mesh, write_bytes
from foodscan.measurement.plate_model import PlateModel
from foodscan.segmentation.plate_outline import Rim

MAX_PLATES_IN_MEMORY = 12
_PLATE_SURFACES = ("observed", "interpolated_top")
_SCAN_REASONS: dict[str, ReasonCode] = {reason.value: reason for reason in (*ScanReason, *FusionReason)}


def save_scan(path: Path, scan: Scan, fingerprint: str) -> Scan:
    """Cache `scan` under `fingerprint`, without its textured parts, and return it as `load_scan` will."""
    scan = replace(scan, textured_parts=())
    metadata = {name: value for name, value in vars(scan).items() if name not in ("mesh", "textured_parts")}
    metadata["diagnostics"] = [(diagnostic.code.value, diagnostic.values) for diagnostic in scan.diagnostics]
    mesh = scan.mesh
    content = encode_npz(
        vertices=mesh.vertices,
        faces=mesh.faces.astype(np.int32),
        colours=mesh.colours,
        metadata=json.dumps(metadata, default=lambda array: array.tolist()),
        fingerprint=fingerprint,
    )
    write_bytes(path, content)
    return replace(scan, mesh=Mesh(mesh.vertices, mesh.faces.astype(int), mesh.colours))


def load_scan(path: Path, expected_fingerprint: str) -> Scan | None:
    """Return the cached scan, or None if the file is missing, corrupt or has another fingerprint."""
    with suppress(FileNotFoundError, BadZipFile, EOFError, KeyError), np.load(path) as arrays:
        if arrays["fingerprint"] == expected_fingerprint:
            metadata = json.loads(str(arrays["metadata"]))
            for name in ("up", "up_hint"):
                metadata[name] = None if metadata[name] is None else np.array(metadata[name])
            metadata["diagnostics"] = tuple(
                Diagnostic(_SCAN_REASONS[code], **values) for code, values in metadata["diagnostics"]
            )
            return Scan(Mesh(arrays["vertices"], arrays["faces"].astype(int), arrays["colours"]), **metadata)
    return None


def save_plate_model(path: Path, plate: PlateModel) -> None:
    """Cache `plate` without its mesh, which is stored in the dataset."""
    surface_arrays = {
        f"{surface}.{field.name}": getattr(getattr(plate, surface), field.name)
        for surface in _PLATE_SURFACES
        for field in fields(Surfels)
    }
    sdf_arrays = {"values": plate.sdf.values, "start": plate.sdf.start, "cell_m": plate.sdf.cell_m}
    rim_arrays = {"to_rim": plate.rim.to_rim, "radii_m": plate.rim.radii_m}
    write_bytes(path, encode_npz(**surface_arrays, **sdf_arrays, **rim_arrays))


@cache
def load_plate_rim(path: Path) -> Rim:
    """Return only the rim of a cached plate, which suffices to reject most candidates."""
    with np.load(path) as arrays:
        return Rim(arrays["to_rim"], arrays["radii_m"])


@lru_cache(MAX_PLATES_IN_MEMORY)
def load_plate_model(path: Path, mesh_path: Path) -> PlateModel:
    """Return a cached plate. Memoising is safe: a worker lasts one run, in which no plate changes after first use."""
    with np.load(path) as arrays:
        observed, interpolated_top = (
            Surfels(*(arrays[f"{surface}.{field.name}"] for field in fields(Surfels))) for surface in _PLATE_SURFACES
        )
        sdf = SDFGrid(arrays["values"], arrays["start"], float(arrays["cell_m"]))
    return PlateModel(observed, interpolated_top, sdf, read_mesh(mesh_path), load_plate_rim(path))
