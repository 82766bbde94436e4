"""An item's preview: decimated and quantised meshes, with the scan's residuals against the watertight surfaces.

Increment `PREVIEW_REVISION` in pipeline/reporting.py whenever the output of this module or of thumbnails.py changes.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from foodscan.geometry.arrays import FloatArray, IntArray, compute_dot_products, compute_norms
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import decimate_mesh
from foodscan.report.thumbnails import render_thumbnail
from foodscan.units import MM_PER_M

# The page uses 16-bit vertex indices.
MAX_VERTEX_COUNTS = {"scan": 14_000, "food": 9000, "plate": 7000, "dish": 12_000}
POSITION_STEP_COUNT = 2**16 - 1
RESIDUAL_STEP_COUNT = 2**8 - 1
# The page's colour map saturates well below this.
MAX_RESIDUAL_M = 0.005
# Queries are offset along the normal, so that a point inside a thin plate matches the side with the same orientation.
QUERY_OFFSET_M = 0.001


def build_preview(key: str, meshes: Mapping[str, Mesh]) -> tuple[bytes, bytes]:
    """Return the script that passes the meshes to the page, and a JPEG thumbnail.

    Args:
        key: The preview's identifier, which the script passes to `receivePreview`.
        meshes: Full-resolution meshes by layer name. The names are keys of `MAX_VERTEX_COUNTS`.
    """
    layers = {name: decimate_mesh(mesh, MAX_VERTEX_COUNTS[name]) for name, mesh in meshes.items()}
    encoded_layers = {name: _encode_mesh(mesh) for name, mesh in layers.items()}
    watertight_names = [name for name in meshes if name != "scan"]
    # The `dish` layer is present only if no plate was registered, and then there is no fit to display.
    if "scan" in layers and watertight_names and "dish" not in layers:
        surface = Surfels.concatenate([Surfels.from_mesh(meshes[name]) for name in watertight_names])
        residuals_mm = compute_residuals_m(layers["scan"], surface)[:, None] * MM_PER_M
        encoded_layers["scan"]["residuals_mm"] = _encode_array(residuals_mm, RESIDUAL_STEP_COUNT)
    script = f"receivePreview({json.dumps(key)}, {json.dumps(encoded_layers)});\n"
    return script.encode(), render_thumbnail([layers[name] for name in watertight_names or layers])


def compute_residuals_m(scan: Mesh, surface: Surfels) -> FloatArray:
    """Return the (V,) point-to-plane distances of the scan's vertices, positive outside `surface`.

    Args:
        scan: The scanned mesh.
        surface: Surfels of the watertight meshes, with outward normals.

    Returns:
        Distances clipped to ±`MAX_RESIDUAL_M`.
    """
    query_points = scan.vertices + QUERY_OFFSET_M * scan.vertex_normals
    nearest = surface[surface.tree.query(query_points, eps=0.2)[1]]
    offsets_m = scan.vertices - nearest.points
    normal_distances_m = compute_dot_products(offsets_m, nearest.normals)
    # The point-to-plane distance is meaningless far from the surface, as on a fork that was omitted from the food.
    is_distant = compute_norms(offsets_m) > 2 * MAX_RESIDUAL_M
    return np.where(
        is_distant,
        np.copysign(MAX_RESIDUAL_M, normal_distances_m),
        normal_distances_m.clip(-MAX_RESIDUAL_M, MAX_RESIDUAL_M),
    )


def _encode_mesh(mesh: Mesh) -> dict[str, Any]:
    return {
        "vertices": _encode_array(mesh.vertices),
        "colours": _encode_array(mesh.colours),
        "faces": _encode_array(mesh.faces),
    }


def _encode_array(values: FloatArray | IntArray, step_count: int = POSITION_STEP_COUNT) -> dict[str, Any]:
    """Encode (N, D) `values` for web/previews.js. Integers are exact; floats are quantised to `step_count` steps."""
    offset, step = 0.0, 1.0
    if values.dtype.kind == "f":
        offset, step = float(values.min()), float(np.ptp(values)) / step_count or 1.0
    quantised = np.rint((values - offset) / step).astype(np.int64)
    # Adjacent rows are similar, so delta coding compresses well, and better with the low and high bytes separated.
    deltas = np.diff(quantised, axis=0, prepend=0).T.astype("<u2").ravel()
    compressed = zlib.compress(deltas.view(np.uint8).reshape(-1, 2).T.tobytes(), 1)
    data = base64.b64encode(compressed).decode()
    return {"column_count": values.shape[1], "offset": offset, "step": step, "data": data}
