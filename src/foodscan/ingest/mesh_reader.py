"""Reads a mesh or point cloud file of any supported format, and validates the result."""

import re
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from foodscan.errors import ScanError
from foodscan.ingest.assets import FORMATS_BY_SUFFIX, HEADER_BYTES
from foodscan.ingest.formats import EXPORT_AGAIN, check_vertex_indices
from foodscan.ingest.limits import check_byte_count
from foodscan.ingest.mesh_parts import MeshFile

_DECIMAL_COMMA_COORDINATES = re.compile(rb"(?m)^[ \t]*(?:v |vertex )? *(-?\d+,\d+)[ \t;]+-?\d+,\d")


def read_mesh_file(path: Path) -> MeshFile:
    """Return the meshes in a file, without unreferenced vertices, or else its point clouds.

    Raises:
        ScanError: The file is invalid, exceeds a limit or uses an unsupported feature.
    """
    check_byte_count(path.stat().st_size)
    _check_decimal_separator(path)
    # Some of the parsers are slow to import, so each is imported on first use.
    reader = import_module(f"foodscan.ingest.formats.{FORMATS_BY_SUFFIX[path.suffix.lower()]}")
    try:
        mesh_file: MeshFile = reader.read_file(path)
    except ScanError, ImportError, MemoryError:
        raise
    except Exception as error:  # The parsers raise arbitrary exception types on malformed input.
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise ScanError(
            f"The file is not valid {path.suffix[1:].upper()}, or is truncated ({detail}). {EXPORT_AGAIN}"
        ) from error
    for part in mesh_file.parts:
        check_vertex_indices(part.faces, len(part.vertices))
    meshes = [part.select_faces() for part in mesh_file.parts if len(part.faces)]
    parts = meshes or [part for part in mesh_file.parts if len(part.vertices)]
    if not parts:
        raise ScanError(f"The file contains no faces or points: it is empty or incomplete. {EXPORT_AGAIN}")
    return replace(mesh_file, parts=parts)


def _check_decimal_separator(path: Path) -> None:
    with path.open("rb") as file:
        match = _DECIMAL_COMMA_COORDINATES.search(file.read(HEADER_BYTES))
    if match:
        raise ScanError(
            f"The coordinates have decimal commas ({match[1].decode()}), but the format requires decimal points. "
            "Set the decimal separator to a point in the exporting computer's regional settings, and export it again."
        )
