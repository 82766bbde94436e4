"""A scanner's scale factor, computed from its scan of a cube of known size, and the calibration file."""

import json
import math
from pathlib import Path
from typing import Literal

from pydantic import Field

from foodscan.dataset.protection import check_output_path
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.calibration import CalibrationReason
from foodscan.errors import GeometryError, ScanError, UsageError, diagnose_error
from foodscan.io.files import write_model
from foodscan.paths import AnyPath
from foodscan.settings import Settings, format_validation_error
from foodscan.units import METRES_PER_UNIT, MM_PER_M

# The cube in the paper.
DEFAULT_CUBE_EDGE_MM = 70.0
STANDARD_CUBE_EDGE_MM = 57.0
# No functioning scanner has a larger scale error, so a larger correction means that `cube_edge_mm` is wrong.
MAX_CORRECTION = 0.1


class CalibrationOptions(Settings):
    """Options for the scans in `calibration/`."""

    cube_edge_mm: float = Field(DEFAULT_CUBE_EDGE_MM, gt=0)
    """The true edge length of the cube."""


class Calibration(Settings):
    """The scale factor for one scanner's lengths."""

    format_version: Literal[1] = 1
    scale: float = Field(ge=1 - MAX_CORRECTION, le=1 + MAX_CORRECTION)
    """True length / measured length."""
    scale_uncertainty: float = Field(ge=0)
    """The standard error of `scale`, excluding any error in `cube_edge_mm`."""
    edge_mm: float = Field(gt=0)
    """The measured edge length."""
    cube_edge_mm: float = Field(gt=0)
    """The true edge length."""
    device: Literal["mesh", "realsense"]
    serial: str | None = None
    """The camera's serial number, if the scan records it."""


def calibrate(path: AnyPath, cube_edge_mm: float = DEFAULT_CUBE_EDGE_MM, units: str | None = None) -> Calibration:
    """Compute a scanner's scale factor from its scan of a Rubik's cube.

    Args:
        path: A scan in any supported format: a mesh, a point cloud, a zip, a recording or a directory of frames.
        cube_edge_mm: The true edge length of the cube. A standard Rubik's cube is 57 mm.
        units: The scan's length unit: `m`, `cm`, `mm`, `0.1mm` or `in`. If None, it is inferred from the scan.

    Returns:
        The calibration. Multiply the scanner's lengths by its `scale`, and its volumes by `scale ** 3`.

    Raises:
        ScanError: The scan is unreadable, shows no cube, or needs a correction of more than 10 %.
        UsageError: `cube_edge_mm` or `units` is invalid.
    """
    # The main process imports this module for its options and file format, and must load no 3D library.
    from foodscan.calibration.cube import measure_cube
    from foodscan.ingest.reader import read_scan

    path = Path(path)
    if units is not None and units not in METRES_PER_UNIT:
        raise UsageError(f"`units=` is {units!r}, but must be one of {', '.join(METRES_PER_UNIT)}.")
    if not 0 < cube_edge_mm < math.inf:
        raise UsageError(
            f"`cube_edge_mm=` is {cube_edge_mm:g}, but must be the cube's edge length in millimetres, such as 57."
        )

    scan = read_scan(path, units)
    if reasons := " ".join(str(diagnostic) for diagnostic in scan.diagnostics if diagnostic.requires_review):
        raise ScanError(Diagnostic(CalibrationReason.SCAN_FLAGGED, file_name=path.name, reasons=reasons))
    try:
        cube = measure_cube(scan.mesh)
    except GeometryError as error:
        diagnostic = diagnose_error(error)
        raise ScanError(Diagnostic(diagnostic.code, **diagnostic.values | {"subject": f"`{path.name}`"})) from error

    edge_mm = cube.edge_m * MM_PER_M
    scale = cube_edge_mm / edge_mm
    if abs(scale - 1) > MAX_CORRECTION:
        raise ScanError(
            Diagnostic(
                CalibrationReason.CORRECTION_TOO_LARGE,
                file_name=path.name,
                edge_mm=edge_mm,
                cube_edge_mm=cube_edge_mm,
                correction_percent=100 * (scale - 1),
                limit_percent=100 * MAX_CORRECTION,
                standard_edge_mm=STANDARD_CUBE_EDGE_MM,
            )
        )
    return Calibration(
        scale=scale,
        scale_uncertainty=scale * cube.uncertainty_m / cube.edge_m,
        edge_mm=edge_mm,
        cube_edge_mm=cube_edge_mm,
        device=scan.device,
        serial=scan.serial,
    )


def check_calibration_path(path: Path) -> None:
    """Raise `UsageError` if `path` is in a protected directory, or is an existing file other than a calibration."""
    check_output_path(path, writes_scan=path.resolve().parent.name.lower() in ("calibration", "calibrations"))
    if path.exists():
        try:
            load_calibration(path)
        except ScanError as error:
            raise UsageError(
                f"{path} is not a calibration, and would be overwritten. Delete it, or set `out=` to another file."
            ) from error


def save_calibration(calibration: Calibration, path: Path) -> None:
    """Write `calibration` to the JSON file `path`, atomically. Raise `UsageError` as `check_calibration_path` does."""
    check_calibration_path(path)
    write_model(path, calibration)


def load_calibration(path: Path) -> Calibration:
    """Read a file that `save_calibration` wrote. Raise `ScanError` if its contents are invalid."""
    try:
        return Calibration.model_validate(json.loads(path.read_bytes()))
    except ValueError as error:
        raise ScanError(
            f"`{path.name}` is not a valid calibration file ({format_validation_error(error)}). "
            "Create it again with `foodscan calibrate SCAN --out FILE`."
        ) from error
