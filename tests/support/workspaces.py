"""Small datasets of analytic solids, processed in the test's own process."""

from contextlib import nullcontext
from unittest.mock import patch

import foodscan
from foodscan.execution.executor import SerialExecutor
from foodscan.pipeline import checkpoints, runner
from support import analytic_meshes

COARSE_OPTIONS = {
    "geometry.cell_mm": 3,
    "render.views": 1,
    "render.width": 32,
    "render.height": 32,
    "render.rgb": False,
    "sample.uniform_points": 100,
    "sample.surface_points": 100,
}


def use_serial_executor():
    """Return a context manager in which runs start no worker processes."""
    # A worker process lasts one run, and so do these caches.
    checkpoints.load_plate_rim.cache_clear()
    checkpoints.load_plate_model.cache_clear()
    return patch.object(runner, "ProcessExecutor", lambda _: nullcontext(SerialExecutor()))


def process_scans(workspace, scan_directory="week1", **arguments):
    with use_serial_executor():
        return foodscan.process(workspace / scan_directory, workspace / "dataset", **arguments)


def create_workspace(directory):
    """Write week1/, with a plate and the dish `dome`, and process it into dataset/."""
    analytic_meshes.save_mesh(analytic_meshes.make_plate(), directory / "week1/plates/plate.ply")
    analytic_meshes.save_mesh(analytic_meshes.make_dome_on_plate(), directory / "week1/dishes/dome.ply")
    process_scans(directory, options=COARSE_OPTIONS)
    return directory
