"""The `geometry` options of a pipeline."""

from typing import Literal

from pydantic import Field

from foodscan.settings import Settings


class GeometryOptions(Settings):
    """How scans are reconstructed as watertight meshes. The defaults need no tuning."""

    cell_mm: float = Field(1.5, ge=0.75, le=3)
    """The voxel size, and so the vertex spacing of the meshes. Small foods on the table get a finer grid."""
    dish: Literal["union", "alone"] = "union"
    """`union` joins the food to the reconstructed plate; `alone` reconstructs the dish's scan, as in the paper."""
