"""The volume of a reconstructed food, its uncertainty, and the checks on both."""

from dataclasses import dataclass

import numpy as np

from foodscan.dataset.records import Measurement, Piece
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason, UncertaintyReason
from foodscan.geometry.alpha_shape import compute_alpha_volume_m3
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.dish_top_view import DishTopView
from foodscan.measurement.sheets import diagnose_sheets
from foodscan.measurement.thresholds import ReviewThresholds
from foodscan.measurement.uncertainty import (
    VolumeEvidence,
    combine_terms_cm3,
    compute_piece_budget,
    compute_thin_layer_term_m3,
)
from foodscan.measurement.unobserved_regions import compute_covered_plate_term_m3, compute_missing_depth_term_m3
from foodscan.segmentation.tableware import detect_tableware
from foodscan.units import CM3_PER_M3

ALPHA_POINT_COUNT = 3000


@dataclass(frozen=True)
class FoodVolume:
    """The measured volume of all the food in one item."""

    volume_cm3: float
    uncertainty_cm3: float
    alpha_volume_cm3: float | None
    pieces: list[Piece]
    diagnostics: list[Diagnostic]

    def update_measurement(self, measurement: Measurement) -> Measurement:
        """Return a copy of `measurement` with these volumes."""
        return measurement.model_copy(
            update={
                "food_volume_cm3": self.volume_cm3,
                "uncertainty_cm3": self.uncertainty_cm3,
                "alpha_volume_cm3": self.alpha_volume_cm3,
                "pieces": self.pieces,
            }
        )


def compute_volume_cm3(mesh: Mesh) -> float:
    """Return the volume of a watertight `mesh`, rounded to a cubic millimetre."""
    return round(mesh.volume_m3 * CM3_PER_M3, 3)


def measure_food(food: Mesh, evidence: VolumeEvidence, thresholds: ReviewThresholds) -> FoodVolume:
    """Measure a reconstructed food.

    Args:
        food: A watertight mesh whose face labels identify its pieces.
        evidence: The observations from which `food` was reconstructed.
        thresholds: The uncertainty model, and the limit above which the result needs review.
    """
    assert food.labels is not None
    pieces, budgets = [], []
    for label in np.unique(food.labels):
        mesh = food.select_faces(food.labels == label)
        budgets.append(budget := compute_piece_budget(mesh, evidence, thresholds.uncertainty))
        pieces.append(
            Piece(mask_value=int(label), volume_cm3=compute_volume_cm3(mesh), uncertainty_cm3=combine_terms_cm3(budget))
        )
    diagnostics = []
    # The pieces share one scan and one registration, so their errors are correlated and add linearly.
    total_budget = {term: sum(budget[term] for budget in budgets) for term in budgets[0]}
    if evidence.alignment is not None:
        total_budget[UncertaintyReason.THIN_LAYER] = compute_thin_layer_term_m3(
            food, evidence.observed, evidence.alignment, evidence.cell_m
        )
        selected = evidence.alignment.selected
        view = DishTopView.from_segmentation(evidence.alignment.segmentation, selected.plate)
        total_budget[UncertaintyReason.MISSING_DEPTH] = compute_missing_depth_term_m3(view)
        if selected.colours.is_covered:
            total_budget[UncertaintyReason.REGISTRATION] += compute_covered_plate_term_m3(view)
        diagnostics += diagnose_sheets(view, food.volume_m3, thresholds.max_unclassified_fraction)
        if not selected.colours.is_explained:
            diagnostics.append(Diagnostic(MeasurementReason.PLATE_COVERED, plate_id=selected.plate_id))
    volume_cm3, uncertainty_cm3 = compute_volume_cm3(food), combine_terms_cm3(total_budget)

    diagnostics += [
        Diagnostic(MeasurementReason.TABLEWARE_IN_FOOD, tableware=name)
        for name in detect_tableware(food, evidence.cell_m)
    ]
    if (fraction := uncertainty_cm3 / volume_cm3) > thresholds.max_relative_uncertainty:
        largest_term = max(total_budget, key=total_budget.__getitem__)
        diagnostics.append(
            Diagnostic(
                largest_term,
                uncertainty_cm3=uncertainty_cm3,
                fraction=fraction,
                limit=thresholds.max_relative_uncertainty,
            )
        )
    alpha_points = Surfels.from_mesh(food).downsample_to_count(ALPHA_POINT_COUNT).points
    alpha_volume_cm3 = round(compute_alpha_volume_m3(alpha_points) * CM3_PER_M3, 3)
    return FoodVolume(volume_cm3, uncertainty_cm3, alpha_volume_cm3, pieces, diagnostics)
