import pytest

from foodscan.dataset.layout import StageName
from foodscan.measurement.options import GeometryOptions
from foodscan.measurement.results import MeasurementInput
from foodscan.measurement.stages import run_stages
from support import analytic_meshes


@pytest.fixture(scope="session")
def measure_mesh():
    """A function that runs the measurement stages on a mesh in memory."""

    def run_on_mesh(mesh, kind, plates=None, until=StageName.MEASURE, **overrides):
        fields = {
            "kind": kind,
            "mesh": mesh,
            "options": GeometryOptions(),
            "up": None,
            "scale_factor": 1.0,
            "scale_uncertainty": 0.0,
            "metres_per_unit": 1.0,
            "is_unit_declared": False,
            "is_mesh_file": True,
            "requested_plate_id": None,
            "find_plates": lambda rim: (plates or {}).items(),
        }
        return run_stages(MeasurementInput(**fields | overrides), until)

    return run_on_mesh


@pytest.fixture(scope="session")
def plate(measure_mesh):
    return measure_mesh(analytic_meshes.make_plate(), "plate").plate
