"""`foodscan capture`."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from foodscan.errors import UsageError
from foodscan.ingest.rgbd_files import is_recording


def run_capture(
    out: Annotated[
        Path, typer.Argument(help="A file such as scans/dishes/lunch.db3, or a directory for a timestamped file.")
    ],
    seconds: Annotated[
        float, typer.Option(min=1, help="Maximum duration, even if the revolution is incomplete.")
    ] = 120,
    serial: Annotated[str | None, typer.Option(help="Serial number of the camera, if several are connected.")] = None,
) -> None:
    """Record a meal with a RealSense camera, as input for `process`. Stops after a full revolution, or at Ctrl-C."""
    recording_path = out if is_recording(out) else out / f"{datetime.now():%Y-%m-%d_%H-%M-%S}.db3"
    if recording_path.exists():
        raise UsageError(f"{recording_path} already exists. Choose another name, or delete that file first.")

    from foodscan.dataset.protection import check_output_path

    check_output_path(recording_path, writes_scan=True)

    from foodscan.console import create_console, print_warning
    from foodscan.ingest.realsense.capture import record_meal
    from foodscan.ingest.realsense.device import find_camera

    camera, console = find_camera(serial), create_console(stderr=True)
    with console.status("Starting the camera.") as status:
        diagnostics = record_meal(camera, recording_path, seconds, status.update)
    for diagnostic in diagnostics:
        print_warning(console, str(diagnostic))
    typer.echo(recording_path)
