"""Detection of a napkin or a paper liner on the plate, which segmentation counts as food.

A sheet is thin, has a uniform thickness, and ends in a step, whereas a sauce tapers. So does a crêpe, so a sheet is
reported only if it also has straight edges, or a colour that such food does not have.
"""

import cv2
import numpy as np
from scipy import ndimage

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import MeasurementReason
from foodscan.geometry.arrays import BoolArray, FloatArray, compute_norms
from foodscan.measurement.dish_top_view import HOLE_MARGIN_M, DishTopView
from foodscan.units import CM3_PER_M3, MM_PER_M

MAX_THICKNESS_M = 0.007
MIN_AREA_M2 = 6e-4
# A scanner blurs a step over this width.
EDGE_WIDTH_M = 0.003
# Within a sheet, the thickness differs from its median by less than this fraction.
THICKNESS_TOLERANCE = 0.35
MIN_UNIFORM_FRACTION = 0.6
MAX_THICKNESS_SLOPE = 0.1
STRAIGHTNESS_TOLERANCE_M = 0.002
MIN_STRAIGHT_EDGE_M = 0.03
# As a fraction of the square root of the area. The chords of a circle are shorter.
MIN_RELATIVE_EDGE_LENGTH = 0.45
MIN_STRAIGHT_FRACTION = 0.5
# Batter, dough and meat have more red than blue, by at least this fraction. White, grey and blue paper does not.
MIN_FOOD_REDNESS = 0.1
# A thinner white layer without straight edges is a film of sauce.
MIN_ROUND_SHEET_THICKNESS_M = 0.0012
# A sheet that is nearly all of the food, such as a slice of cheese, is the meal.
MAX_VOLUME_FRACTION = 0.9


def diagnose_sheets(view: DishTopView, food_volume_m3: float, max_fraction: float) -> list[Diagnostic]:
    """Return a diagnostic if sheets that may not be food are more than `max_fraction` of `food_volume_m3`."""
    cell_m = view.plate.sdf.cell_m
    labels = ndimage.label(view.is_food & (view.distances_m <= HOLE_MARGIN_M))[0]
    thin_areas_m2 = np.bincount(labels.ravel(), (view.thicknesses_m < MAX_THICKNESS_M).ravel()) * cell_m**2
    pieces = (labels == label for label in np.flatnonzero(thin_areas_m2[1:] > MIN_AREA_M2) + 1)
    sheets = [sheet for piece_mask in pieces if (sheet := _measure_sheet(view, piece_mask))]
    volume_m3 = sum(thickness_m * area_m2 for thickness_m, area_m2 in sheets)
    if not max_fraction < volume_m3 / food_volume_m3 < MAX_VOLUME_FRACTION:
        return []
    return [
        Diagnostic(
            MeasurementReason.SHEET_IN_FOOD,
            thickness_mm=max(thickness_m for thickness_m, _ in sheets) * MM_PER_M,
            volume_cm3=volume_m3 * CM3_PER_M3,
            limit_cm3=max_fraction * food_volume_m3 * CM3_PER_M3,
        )
    ]


def _measure_sheet(view: DishTopView, piece_mask: BoolArray) -> tuple[float, float] | None:
    """Return the thickness and the area of the sheet at the base of one piece, or None if it has none."""
    cell_m, thicknesses_m = view.plate.sdf.cell_m, view.thicknesses_m
    piece_mask = ndimage.binary_fill_holes(piece_mask)
    insets_m = ndimage.distance_transform_edt(piece_mask) * cell_m
    thin_mask = (insets_m > EDGE_WIDTH_M) & (thicknesses_m < MAX_THICKNESS_M) & view.is_food
    if thin_mask.sum() * cell_m**2 < MIN_AREA_M2:
        return None
    thickness_m = float(np.median(thicknesses_m[thin_mask]))
    sheet_mask = thin_mask & (np.abs(thicknesses_m - thickness_m) < THICKNESS_TOLERANCE * thickness_m)
    is_edge = insets_m <= EDGE_WIDTH_M + cell_m
    # The edge of a heap or a soup is thin too, but it is a wedge.
    slopes = (
        ndimage.gaussian_gradient_magnitude(thicknesses_m, 1.5)[sheet_mask & (insets_m > 2 * EDGE_WIDTH_M)] / cell_m
    )
    if len(slopes) * cell_m**2 < MIN_AREA_M2 / 2 or np.median(slopes) > MAX_THICKNESS_SLOPE:
        return None
    if any(sheet_mask[mask].sum() < MIN_UNIFORM_FRACTION * mask.sum() for mask in (thin_mask, thin_mask & is_edge)):
        return None
    red, _, blue = np.median(view.surfels.colours[view.surfel_indices[sheet_mask]], axis=0)
    is_paper_coloured = view.plate.has_colour and red - blue < MIN_FOOD_REDNESS * red
    is_paper_coloured &= thickness_m > MIN_ROUND_SHEET_THICKNESS_M
    if not is_paper_coloured and _compute_straight_fraction(piece_mask, sheet_mask, cell_m) < MIN_STRAIGHT_FRACTION:
        return None
    # The sheet continues under the food that stands on it.
    hull = cv2.convexHull(np.argwhere(sheet_mask).astype(np.int32))
    area_cells = cv2.contourArea(hull) + cv2.arcLength(hull, closed=True) * EDGE_WIDTH_M / cell_m
    return thickness_m, min(area_cells, float(piece_mask.sum())) * cell_m**2


def _compute_straight_fraction(piece_mask: BoolArray, sheet_mask: BoolArray, cell_m: float) -> float:
    """Return the fraction of the piece's outline, where it borders on `sheet_mask`, that consists of long lines."""
    contour = max(cv2.findContours(piece_mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0], key=len)
    corners: FloatArray = cv2.approxPolyDP(contour, STRAIGHTNESS_TOLERANCE_M / cell_m, closed=True)[:, 0].astype(float)
    edges = np.roll(corners, -1, axis=0) - corners
    lengths_m = compute_norms(edges) * cell_m
    columns, rows = np.rint(corners + np.linspace(0, 1, 9)[:, None, None] * edges).astype(int).T
    is_near_sheet = ndimage.distance_transform_edt(~sheet_mask)[rows, columns] * cell_m < 2 * EDGE_WIDTH_M + cell_m
    sheet_lengths_m = lengths_m * is_near_sheet.mean(axis=1)
    min_length_m = max(MIN_STRAIGHT_EDGE_M, MIN_RELATIVE_EDGE_LENGTH * np.sqrt(piece_mask.sum()) * cell_m)
    return float(sheet_lengths_m[lengths_m > min_length_m].sum() / max(sheet_lengths_m.sum(), cell_m))
