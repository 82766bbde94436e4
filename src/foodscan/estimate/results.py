"""The result models that `estimate_meals` returns and `estimate --json` prints."""

from collections.abc import Iterable
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict

from foodscan.diagnostics import Diagnostic, Severity
from foodscan.errors import prefix_file_name
from foodscan.estimate.nutrition import NutrientValues

Interval = tuple[float, float]
Method = Literal["geometry", "point2volume", "hungry"]


class _Result(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class FoodEstimate(_Result):
    """The estimate of one food."""

    name: str | None = None
    volume_cm3: float
    interval_cm3: Interval
    vnet_volume_cm3: float | None = None
    """With a Point2Volume run, the volume that its VNet predicts."""
    nutrients: NutrientValues | None = None


class Estimate(_Result):
    """The estimate of one meal. Volumes are None if `status` is `failed`."""

    id: str
    food_volume_cm3: float | None = None
    interval_cm3: Interval | None = None
    """The 90 % interval of `food_volume_cm3`."""
    status: Literal["ok", "review", "failed"] = "failed"
    note: str = ""
    reason_codes: list[str] = []
    """The code of each message in `note`, in the same order."""
    foods: list[FoodEstimate] = []
    method: Method = "geometry"
    plate: str | None = None
    """The id of the recognised reference plate."""
    uncompleted_volume_cm3: float | None = None
    """The total volume of the convex hulls of the foods' observed points."""
    true_volume_cm3: float | None = None
    after: Estimate | None = None
    """The leftovers."""
    eaten: Estimate | None = None
    """The meal minus its leftovers."""

    @classmethod
    def from_diagnostics(
        cls, meal_id: str, diagnostics: Iterable[Diagnostic], *, file_name: str | None = None, **fields: Any
    ) -> Self:
        """Return an estimate whose `status`, `note` and `reason_codes` are derived from `diagnostics`.

        Args:
            meal_id: The estimate's `id`.
            diagnostics: The findings. Informational ones are listed last.
            file_name: The input's name, to prefix the note with.
            **fields: The remaining fields.
        """
        ordered = sorted(diagnostics, key=lambda diagnostic: not diagnostic.requires_review)
        severities = {diagnostic.code.severity for diagnostic in ordered}
        note = " ".join(map(str, ordered))
        return cls(
            id=meal_id,
            status="failed" if Severity.FAILURE in severities else "review" if Severity.REVIEW in severities else "ok",
            note=note if file_name is None else prefix_file_name(file_name, note),
            reason_codes=[diagnostic.code.value for diagnostic in ordered],
            **fields,
        )

    @property
    def parts(self) -> list[Estimate]:
        """This estimate, followed by `after` and `eaten` if they are set."""
        return [part for part in (self, self.after, self.eaten) if part is not None]
