"""Selection of the calibration that applies to a scan. A calibration is never applied to another scanner's data."""

from dataclasses import dataclass

from foodscan.calibration.scale import Calibration
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.calibration import CalibrationReason
from foodscan.identifiers import normalise_id

NO_CALIBRATION = "none"


@dataclass(frozen=True)
class ScaleCorrection:
    """The result of one file in `calibration/`. The default instance applies no correction."""

    id: str | None = None
    factor: float = 1.0
    uncertainty: float = 0.0
    """The standard error of `factor`."""
    device: str | None = None
    serial: str | None = None
    failure: str | None = None
    """The error message, if the calibration could not be computed."""

    @classmethod
    def from_calibration(cls, calibration: Calibration, calibration_id: str | None = None) -> ScaleCorrection:
        """Return the correction that `calibration` defines, with the id `calibration_id`."""
        return cls(
            calibration_id, calibration.scale, calibration.scale_uncertainty, calibration.device, calibration.serial
        )

    def is_compatible_with(self, device: str, serial: str | None) -> bool:
        """Return whether this calibration could be from the given scanner. A failed one could be from any scanner."""
        return self.device in (None, device) and not is_serial_mismatch(self.serial, serial)


@dataclass(frozen=True)
class CalibrationSelection:
    """The correction for one scan, and the diagnostics of its selection."""

    correction: ScaleCorrection = ScaleCorrection()
    diagnostics: tuple[Diagnostic, ...] = ()


@dataclass(frozen=True)
class CalibrationSet:
    """All calibrations of a scan directory."""

    corrections: tuple[ScaleCorrection, ...] = ()

    def select_for_scan(self, requested_id: str | None, device: str, serial: str | None) -> CalibrationSelection:
        """Select the requested calibration, or else the only one from the scan's scanner.

        Args:
            requested_id: The scan's value in the `calibration` column of scans.csv.
            device: The kind of scanner that produced the scan.
            serial: The serial number of the scan's camera, if known.
        """
        if requested_id is not None:
            return self._select_by_id(requested_id, serial)
        candidates = [correction for correction in self.corrections if correction.is_compatible_with(device, serial)]
        exact_matches = [candidate for candidate in candidates if serial is not None and candidate.serial == serial]
        candidates = exact_matches or candidates
        if len(candidates) > 1:
            calibration_ids = ", ".join(f"`{candidate.id}`" for candidate in candidates)
            return _skip_correction(CalibrationReason.AMBIGUOUS, calibration_ids=calibration_ids)
        if not candidates:
            return _skip_correction(CalibrationReason.NOT_APPLICABLE) if self.corrections else CalibrationSelection()
        (correction,) = candidates
        if correction.failure or correction.serial == serial:
            return _select_unless_failed(correction)
        diagnostic = Diagnostic(CalibrationReason.SERIAL_UNVERIFIED, calibration_id=str(correction.id))
        return CalibrationSelection(correction, (diagnostic,))

    def _select_by_id(self, requested_id: str, serial: str | None) -> CalibrationSelection:
        """Select the calibration `requested_id`, which may include a file extension."""
        corrections_by_id = {normalise_id(correction.id or ""): correction for correction in self.corrections}
        normalised_id = normalise_id(requested_id)
        correction = corrections_by_id.get(normalised_id) or corrections_by_id.get(normalised_id.rpartition(".")[0])
        if correction is None:
            if normalised_id == NO_CALIBRATION:
                return CalibrationSelection()
            return _skip_correction(CalibrationReason.NOT_FOUND, calibration_id=requested_id)
        if is_serial_mismatch(correction.serial, serial):
            return _skip_correction(
                CalibrationReason.SERIAL_MISMATCH,
                calibration_id=str(correction.id),
                calibration_serial=str(correction.serial),
                scan_serial=str(serial),
            )
        return _select_unless_failed(correction)


def select_specified_calibration(
    calibration: Calibration | None, device: str, serial: str | None
) -> CalibrationSelection:
    """Select the calibration that was passed to `estimate_meals`, unless it is from another scanner.

    Args:
        calibration: The specified calibration, or None for no correction.
        device: The kind of scanner that produced the input.
        serial: The serial number of the input's camera, if known.
    """
    if calibration is None:
        return CalibrationSelection()
    correction = ScaleCorrection.from_calibration(calibration)
    if not correction.is_compatible_with(device, serial):
        return _skip_correction(
            CalibrationReason.SCANNER_MISMATCH,
            scan_scanner=_format_scanner(device, serial),
            calibration_scanner=_format_scanner(calibration.device, calibration.serial),
        )
    if correction.serial == serial:
        return CalibrationSelection(correction)
    return CalibrationSelection(correction, (Diagnostic(CalibrationReason.SCANNER_UNVERIFIED),))


def is_serial_mismatch(first_serial: str | None, second_serial: str | None) -> bool:
    """Return whether both serial numbers are known, and differ."""
    return bool(first_serial and second_serial and first_serial != second_serial)


def _select_unless_failed(correction: ScaleCorrection) -> CalibrationSelection:
    if correction.failure:
        return _skip_correction(CalibrationReason.FAILED, calibration_id=str(correction.id))
    return CalibrationSelection(correction)


def _skip_correction(reason: CalibrationReason, **values: str) -> CalibrationSelection:
    return CalibrationSelection(diagnostics=(Diagnostic(reason, **values),))


def _format_scanner(device: str, serial: str | None) -> str:
    if device == "mesh":
        return "a mesh scanner"
    return f"RealSense camera {serial}" if serial else "a RealSense camera"
