"""`foodscan calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from foodscan.errors import UsageError


def run_calibrate(
    scan: Annotated[Path, typer.Argument(exists=True, help="A scan of a Rubik's cube, in any supported format.")],
    cube_edge_mm: Annotated[float, typer.Option(help="True edge length of the cube. A standard cube is 57 mm.")] = 70,
    units: Annotated[str | None, typer.Option(help="Length unit of the scan, as in scans.csv.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the calibration as JSON.")] = False,
    out: Annotated[
        Path | None, typer.Option(dir_okay=False, help="Output file, such as scans/calibration/scanner.json.")
    ] = None,
) -> None:
    """Estimate a scanner's scale factor from its scan of a cube."""
    if out is not None and out.suffix.lower() != ".json":
        raise UsageError(f"A calibration is saved as JSON, so --out must end in .json, but is {out.name}.")

    from foodscan.calibration.scale import calibrate, check_calibration_path, save_calibration

    if out is not None:
        check_calibration_path(out)
    calibration = calibrate(scan, cube_edge_mm, units)
    if out is not None:
        save_calibration(calibration, out)
        typer.echo(f"Saved {out}.", err=True)
    if as_json:
        typer.echo(calibration.model_dump_json(indent=2))
        return
    typer.echo(f"Edge:    {calibration.edge_mm:.2f} mm measured, {calibration.cube_edge_mm:g} mm true")
    typer.echo(
        f"Scale:   {calibration.scale:.4f} ± {calibration.scale_uncertainty:.4f} (true length / measured length)"
    )
    typer.echo(f"Volumes: corrected by {calibration.scale**3 - 1:+.1%}")
