"""One module for each mesh or point cloud format. Its `read_file(path)` returns a `MeshFile`.

A reader applies the size limits before it decodes, and converts colour as its format defines it. `read_mesh_file`
reports any other exception than `ScanError` as an invalid file.
"""

from foodscan.errors import ScanError
from foodscan.geometry.arrays import IntArray

EXPORT_AGAIN = "Copy or export it again."


def check_vertex_indices(vertex_indices: IntArray, vertex_count: int) -> None:
    """Raise `ScanError` if any of `vertex_indices` is out of range."""
    if vertex_indices.size and not 0 <= vertex_indices.min() <= vertex_indices.max() < vertex_count:
        raise ScanError(f"The file is corrupt: its faces reference vertices that do not exist. {EXPORT_AGAIN}")


def make_truncation_error(evidence: str) -> ScanError:
    """Return the error for a file that ends early, as `evidence` shows."""
    return ScanError(f"The file is truncated: {evidence}. {EXPORT_AGAIN}")
