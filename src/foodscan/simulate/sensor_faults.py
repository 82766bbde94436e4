"""The faults of a virtual scanner that remove or distort its depth readings."""

from dataclasses import dataclass, replace

import numpy as np

from foodscan.geometry.arrays import UP, BoolArray, FloatArray, compute_dot_products
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels

# A point this near a sample of a surface lies on that surface.
SAMPLE_RADIUS_M = 0.001


@dataclass(frozen=True, eq=False)
class SensorFaults:
    """The faults of one scan, in the frame of its subject. The default is none."""

    undetectable: Surfels | None = None
    """Dense samples of the surfaces that return no depth, but still occlude."""
    range_margin_m: float = np.inf
    """The distance from the camera's minimum range to the centre of the subject. Nearer surfaces return no depth."""
    curvature_per_m: FloatArray | None = None
    """(2, 2) Hessian of the vertical displacement that drift adds to a fused scan."""

    def has_depth(self, points: FloatArray) -> BoolArray:
        """Return the (N,) mask of the (N, 3) surface `points` that are not `undetectable`."""
        if self.undetectable is None:
            return np.ones(len(points), bool)
        return ~self.undetectable.has_neighbour_within(points, SAMPLE_RADIUS_M)

    def apply_drift(self, mesh: Mesh) -> Mesh:
        """Return `mesh` sheared vertically, which preserves every volume."""
        if self.curvature_per_m is None:
            return mesh
        positions_m = mesh.vertices[:, :2]
        displacements_m = compute_dot_products(positions_m @ self.curvature_per_m, positions_m) / 2
        return replace(mesh, vertices=mesh.vertices + np.outer(displacements_m, UP))


NO_SENSOR_FAULTS = SensorFaults()
