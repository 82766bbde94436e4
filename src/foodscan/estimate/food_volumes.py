"""The geometric method: detects the dish, completes each food, and computes volumes and uncertainties."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import GeometryError
from foodscan.estimate.dish_detection import DetectedDish, detect_dish
from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.occlusion_volume import OcclusionVolume
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.estimate.quality import check_dish
from foodscan.estimate.shape_completion import complete_foods
from foodscan.estimate.uncertainty import compute_volume_std_cm3
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, subsample_indices
from foodscan.geometry.mesh import Mesh
from foodscan.units import CM3_PER_M3

HULL_POINT_COUNT = 1500
# A smaller shape is noise or a crumb.
MIN_FOOD_VOLUME_CM3 = 0.5


class NoFoodError(GeometryError):
    """No food rises above the support. `args` are diagnostics: the failure, then its possible causes."""

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


@dataclass(frozen=True)
class FoodLabels:
    """An instance segmentation of the foods in an image."""

    image: IntArray
    """(height, width) indices into `names`."""
    names: Sequence[str | None]


@dataclass(frozen=True)
class CompletedPiece:
    """One completed food."""

    mesh: Mesh
    volume_cm3: float
    std_cm3: float
    mask: BoolArray | None = None
    """(height, width) pixels of this food; None for a prediction from a photo."""
    name: str | None = None
    vnet_volume_cm3: float | None = None


@dataclass(frozen=True)
class VolumeResult:
    """The foods of one meal, largest first."""

    pieces: list[CompletedPiece]
    plate_id: str | None = None
    uncompleted_volume_cm3: float | None = None
    """The total volume of the convex hulls of the foods' observed points."""
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def volume_cm3(self) -> float:
        """The total volume."""
        return sum(piece.volume_cm3 for piece in self.pieces)

    @property
    def std_cm3(self) -> float:
        """The standard deviation of the total. The foods share a plate and a camera, so errors are fully correlated."""
        return sum(piece.std_cm3 for piece in self.pieces)


def measure_observation(
    observation: DepthObservation, plates: Sequence[ReferencePlate] | None = (), food_labels: FoodLabels | None = None
) -> tuple[VolumeResult, DetectedDish]:
    """Return the volumes of the foods in `observation`, and the segmentation that they are based on.

    Args:
        observation: The meal, in table coordinates.
        plates: The reference plates, or None if the food has no plate.
        food_labels: Separates and names foods that touch.

    Raises:
        GeometryError: No object stands on the table, or (as `NoFoodError`) no food rises above the support.
    """
    dish = detect_dish(observation, plates)
    observation = dish.observation
    shapes = []
    if (dish.food_mask & observation.valid_mask).any():
        label_image = food_labels.image if food_labels else None
        shapes = complete_foods(OcclusionVolume(observation, dish.support, dish.food_mask), label_image)
    pieces = []
    for shape in shapes:
        volume_cm3 = shape.mesh.volume_m3 * CM3_PER_M3
        if volume_cm3 > MIN_FOOD_VOLUME_CM3:
            std_cm3 = compute_volume_std_cm3(shape.mesh, observation, dish.support)
            name = food_labels.names[food_labels.image[shape.mask][0]] if food_labels else None
            pieces.append(CompletedPiece(shape.mesh, volume_cm3, std_cm3, shape.mask, name))

    diagnostics = check_dish(dish, plates)
    if not pieces:
        # A plate counts as empty only if no check suggests that food was missed.
        causes = [diagnostic for diagnostic in diagnostics if diagnostic.requires_review]
        is_empty_plate = dish.support.has_plate and not causes
        code = EstimateReason.EMPTY_PLATE if is_empty_plate else EstimateReason.NO_FOOD_ABOVE_SUPPORT
        raise NoFoodError(Diagnostic(code, min_volume_cm3=MIN_FOOD_VOLUME_CM3), *causes)
    pieces.sort(key=lambda piece: -piece.volume_cm3)
    uncompleted_volume_cm3 = sum(
        _compute_hull_volume_cm3(observation.points[shape.mask & observation.valid_mask]) for shape in shapes
    )
    return VolumeResult(pieces, dish.support.plate_id, uncompleted_volume_cm3, diagnostics), dish


def _compute_hull_volume_cm3(points: FloatArray) -> float:
    """Return the volume of the convex hull of (N, 3) `points`, or 0 if they are degenerate."""
    with suppress(QhullError, ValueError):
        hull = ConvexHull(points[subsample_indices(len(points), HULL_POINT_COUNT)].astype(np.float64))
        return float(hull.volume) * CM3_PER_M3
    return 0.0
