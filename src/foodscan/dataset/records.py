"""The JSON models of dataset.json, item.json and plates/<id>.json. Their field names are the stored keys."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from foodscan.diagnostics import Diagnostic

FORMAT_VERSION = 1
# Replaces the fingerprint of a stage whose files a user has edited.
INVALIDATED_FINGERPRINT = "invalidated"
# The densities of popcorn and of solid sugar.
PLAUSIBLE_DENSITY_G_CM3 = (0.02, 1.6)

Kind = Literal["plate", "dish", "food"]
FlatBase = Literal["food", "support"]
Split = Literal["train", "val", "test"]
Status = Literal["ok", "review", "failed", "accepted", "excluded"]
Decision = Literal["accepted", "excluded"]
Matrix = list[list[float]]


class _StoredModel(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Origin(_StoredModel):
    """The provenance of an item or a plate."""

    kind: Literal["scan", "simulated", "augmented"]
    directory: str | None = None
    """The scan directory that contained `source`. This local path is omitted from the report and from releases."""
    source: str | None = None
    """The scan's path, relative to the scan directory."""
    sha256: str | None = None
    parents: list[str] = []
    """The ids of the items that an augmented item was interpolated from, or the original of a recalibrated plate."""


class Piece(_StoredModel):
    """One connected piece of food."""

    mask_value: int
    category: str | None = None
    volume_cm3: float
    uncertainty_cm3: float
    plate: str | None = None
    """The id of the plate that the piece lies on."""


class PlatePose(_StoredModel):
    """A further plate in a scan that contains several."""

    id: str
    plate_to_item: Matrix
    """The transform from the coordinates of plates/<id>.ply."""


class StageRecord(_StoredModel):
    """A completed stage."""

    fingerprint: str
    """A hash of every input that the stage's result depends on."""
    options: dict[str, Any] = {}
    files: dict[str, int] = {}
    """The size in bytes of each file or directory that the stage wrote."""
    hashes: dict[str, str] = {}
    """The `hash_bytes` of each of those files, and of each file in those directories. Earlier releases wrote none."""


class Measurement(_StoredModel):
    """The result of the geometry stages. An unknown volume is None."""

    plate: str | None = None
    food_volume_cm3: float | None = None
    uncertainty_cm3: float | None = None
    """The half-width of an approximate 95 % interval around `food_volume_cm3`."""
    alpha_volume_cm3: float | None = None
    dish_volume_cm3: float | None = None
    plate_volume_cm3: float | None = None
    fit_rms_mm: float | None = None
    pieces: list[Piece] = []
    scale_factor: float = 1.0
    """The calibration's ratio of true length to measured length."""
    calibration: str | None = None
    scan_to_item: Matrix | None = None
    """The transform from the raw file's coordinates, including the unit conversion and `scale_factor`."""
    plate_to_item: Matrix | None = None
    """The transform from the coordinates of plates/<plate>.ply."""
    other_plates: list[PlatePose] = []
    """The item's plates besides `plate`, which defines its frame."""
    rim_radius_mm: float | None = None
    searched_radii_mm: list[float] = []
    """The rim radii by which plates were looked up. Adding a plate near one of them invalidates the result."""
    doubts: list[str] = []
    """The messages of the diagnostics that require review."""
    remarks: list[str] = []
    """The messages of the informational diagnostics."""
    diagnostic_codes: list[str] = []
    """The reason codes of `doubts`, then of `remarks`. Records from before the codes existed have only messages."""

    @property
    def plate_ids(self) -> list[str]:
        """`plate`, if it is known, and the ids of `other_plates`."""
        return [*filter(None, [self.plate]), *(plate.id for plate in self.other_plates)]

    def add_diagnostics(self, diagnostics: Iterable[Diagnostic]) -> Self:
        """Return a copy with the messages and codes of `diagnostics` added."""
        doubts, remarks, codes = list(self.doubts), list(self.remarks), list(self.diagnostic_codes)
        for diagnostic in diagnostics:
            if diagnostic.requires_review:
                codes.insert(len(doubts), diagnostic.code.value)
                doubts.append(str(diagnostic))
            else:
                codes.append(diagnostic.code.value)
                remarks.append(str(diagnostic))
        return self.model_copy(update={"doubts": doubts, "remarks": remarks, "diagnostic_codes": codes})


class Baseline(_StoredModel):
    """The state of a scan's record when `process` last summarised it."""

    food_volume_cm3: float | None = None
    scan_gone: bool = False
    inputs: dict[str, str] = {}
    """A hash of each kind of input to the volume. Empty until the record has been reported as added."""


class Record(Measurement):
    """One dish, food or plate."""

    id: str
    kind: Kind
    origin: Origin
    category: str | None = None
    group: str | None = None
    duplicate_of: str | None = None
    """The id of an earlier item with a byte-identical scan, whose split this item shares."""
    split: Split = "train"
    chosen_split: Split | None = None
    """The split that scans.csv specifies."""
    status: Status = "review"
    note: str = ""
    reason_codes: list[str] = []
    """The codes of the messages in `note`. `derive_status` sets these with `status` and `note`."""
    failure: str | None = None
    failure_code: str | None = None
    decision: Decision | None = None
    scan_gone: bool = False
    """Whether the scan has been removed from the scan directory."""
    accepted_volume_cm3: float | None = None
    """The value of `food_volume_cm3` when the user accepted the item."""
    accepted_sha256: str | None = None
    """The value of `origin.sha256` when the user accepted the item."""
    mass_g: float | None = None
    reference_volume_cm3: float | None = None
    columns: dict[str, str] = {}
    """The user-defined columns of scans.csv."""
    stages: dict[str, StageRecord] = {}
    """The completed stages, by `StageName`."""
    baseline: Baseline | None = None

    @property
    def usable(self) -> bool:
        """Whether the item may be used for training and export."""
        return self.status in ("ok", "accepted")

    def replace_measurement(self, measurement: Measurement) -> Self:
        """Return a copy with every `Measurement` field taken from `measurement`."""
        return self.model_copy(update={name: getattr(measurement, name) for name in Measurement.model_fields})

    def replace_failure(self, failure: Diagnostic | None) -> Self:
        """Return a copy with the message and code of `failure`. None clears both."""
        message, code = (None, None) if failure is None else (str(failure), failure.code.value)
        return self.model_copy(update={"failure": message, "failure_code": code})

    def remove_source_directory(self) -> Self:
        """Return a copy without `origin.directory`, for output that is published."""
        return self.model_copy(update={"origin": self.origin.model_copy(update={"directory": None})})


class Header(_StoredModel):
    """The content of dataset.json."""

    format_version: int = FORMAT_VERSION
    foodscan_version: str
    pipeline: dict[str, Any]
    """The resolved value of every option."""
    files: list[str] = []
    """The union of the items' file names. A food has no plate.ply, and a dish on an unknown plate has no food.ply."""
    failed_calibrations: dict[str, str] = {}
    """The error message of each rejected calibration, by id."""
