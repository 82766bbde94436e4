"""Classification of the objects on a table by their shape and colour.

An object is classified only on positive evidence that it is not food. Any other is `UNKNOWN`.
"""

from dataclasses import dataclass
from enum import StrEnum

import cv2
import numpy as np

from foodscan.geometry.arrays import FloatArray, UInt8Array, compute_norms
from foodscan.geometry.mesh import Mesh
from foodscan.segmentation.orientation import MIN_OBJECT_AREA_M2
from foodscan.segmentation.table import MIN_TOLERANCE_M
from foodscan.segmentation.top_view import Silhouette, TopView

# A region is part of the table if it is lower than this, and this near the table's sRGB colour.
MAX_TABLE_RELIEF_M = 0.005
MAX_TABLE_COLOUR_DISTANCE = 30
# The horizontal part of a wall's net vector area is at least this fraction of its total area.
MIN_WALL_PLANARITY = 0.9

MAX_CUP_WIDTH_M = 0.11
MIN_CUP_HEIGHT_M = 0.04
MAX_CUP_FLOOR_M = 0.012
MIN_OBSERVED_FLOOR_FRACTION = 0.2

MIN_CUTLERY_LENGTH_M = 0.07
MIN_CUTLERY_ASPECT_RATIO = 3.5
MAX_CUTLERY_HEIGHT_M = 0.02
# A blade or a sheet is thinner than any breadstick or slice of bread.
MAX_SHEET_THICKNESS_M = 0.005
MIN_METAL_FRACTION = 0.3

MAX_NAPKIN_HEIGHT_M = 0.015
MIN_NAPKIN_LENGTH_M = 0.08
MIN_NAPKIN_RECTANGULARITY = 0.85
# Baked, fried and dairy foods have hues from orange to yellow. A lower saturation is white, grey or black.
FOOD_HUES_DEG = (10, 70)
MIN_SATURATION = 0.13
MAX_NAPKIN_FOOD_FRACTION = 0.15


class ObjectKind(StrEnum):
    """What an object appears to be. The value is its description in a message."""

    BACKGROUND = "a part of the table or a wall"
    CUP = "an empty cup"
    CUTLERY = "cutlery"
    NAPKIN = "a napkin"
    VESSEL = "a plate or bowl"
    UNKNOWN = "an unknown object"

    @property
    def can_be_food(self) -> bool:
        """Whether the object may be food, or contain some."""
        return self in (ObjectKind.VESSEL, ObjectKind.UNKNOWN)


@dataclass(frozen=True, eq=False)
class SceneObject:
    """One object on the table."""

    kind: ObjectKind
    silhouette: Silhouette
    volume_m3: float
    """The volume between its observed surface and the table."""


def classify_objects(mesh: Mesh, table_colour: FloatArray | None) -> list[SceneObject]:
    """Return the objects in an upright `mesh`, largest first. Specks of noise are omitted.

    Args:
        mesh: Surfaces above the table, which is z = 0.
        table_colour: (3,) sRGB, or None if the table was cropped. Each object then rests on its own lowest point.
    """
    if table_colour is not None:
        # The table between two objects is retained as a possible floor of a plate.
        mesh = mesh.select_faces((np.abs(mesh.corners[..., 2]) > MIN_TOLERANCE_M).any(axis=0))
    if mesh.areas_m2.sum() < MIN_OBJECT_AREA_M2:
        return []
    has_colour = bool(np.ptp(mesh.colours, axis=0).any())
    silhouettes = TopView.from_mesh(mesh).find_silhouettes(MIN_OBJECT_AREA_M2)
    return [_classify_object(silhouette, table_colour, has_colour) for silhouette in silhouettes]


def compute_colour_fractions(colours: UInt8Array) -> tuple[float, float]:
    """Return the fractions of the (N, 3) `colours` that are neutral, and that are typical of cooked food."""
    if not len(colours):
        return 0.0, 0.0
    hues_deg, saturations, _ = cv2.cvtColor(colours[None] / np.float32(255), cv2.COLOR_RGB2HSV)[0].T
    is_neutral = saturations < MIN_SATURATION
    has_food_hue = (hues_deg > FOOD_HUES_DEG[0]) & (hues_deg < FOOD_HUES_DEG[1])
    return float(is_neutral.mean()), float(np.mean(has_food_hue & ~is_neutral))


def _classify_object(silhouette: Silhouette, table_colour: FloatArray | None, has_colour: bool) -> SceneObject:
    samples, view = silhouette.samples, silhouette.view
    # An object beside a support stands lower than z = 0.
    base_m = float(samples.points[:, 2].min(initial=np.inf if table_colour is None else 0))
    area_vectors = samples.normals * samples.areas_m2[:, None]
    volume_m3 = abs(float(area_vectors[:, 2] @ (samples.points[:, 2] - base_m)))
    # A scanner blends the outline into the table, in both height and colour.
    interior_mask = silhouette.insets >= min(2, int(silhouette.insets.max()))
    heights_m = np.nan_to_num(view.heights_m[interior_mask] - base_m)
    low_m, high_m = np.quantile(heights_m, [0.25, 0.9])
    colours = samples.colours[interior_mask[view.find_cells(samples.points)]]
    if not len(colours):
        colours = samples.colours
    neutral_fraction, food_fraction = compute_colour_fractions(colours)
    length_m, width_m = silhouette.size_m

    is_table = (
        table_colour is not None
        and high_m < MAX_TABLE_RELIEF_M
        and np.median(compute_norms(colours - table_colour)) < MAX_TABLE_COLOUR_DISTANCE
    )
    is_wall = np.hypot(*area_vectors[:, :2].sum(axis=0)) > MIN_WALL_PLANARITY * samples.area_m2
    is_cutlery = (
        length_m > max(MIN_CUTLERY_LENGTH_M, MIN_CUTLERY_ASPECT_RATIO * width_m)
        and high_m < MAX_CUTLERY_HEIGHT_M
        and (neutral_fraction > MIN_METAL_FRACTION if has_colour else low_m < MAX_SHEET_THICKNESS_M)
    )
    is_napkin = (
        high_m < (MAX_NAPKIN_HEIGHT_M if has_colour else MAX_SHEET_THICKNESS_M)
        and food_fraction < MAX_NAPKIN_FOOD_FRACTION
        and (
            (silhouette.rectangularity > MIN_NAPKIN_RECTANGULARITY and length_m > MIN_NAPKIN_LENGTH_M)
            or (high_m < MAX_SHEET_THICKNESS_M and has_colour and neutral_fraction > 1 - MAX_NAPKIN_FOOD_FRACTION)
        )
        and not (silhouette.is_vessel and high_m - low_m > MAX_SHEET_THICKNESS_M)
    )
    conditions = {
        ObjectKind.BACKGROUND: is_table or is_wall,
        ObjectKind.CUTLERY: is_cutlery,
        ObjectKind.NAPKIN: is_napkin,
        ObjectKind.CUP: _is_empty_cup(silhouette, base_m),
        ObjectKind.VESSEL: silhouette.is_vessel,
    }
    kind = next((kind for kind, is_met in conditions.items() if is_met), ObjectKind.UNKNOWN)
    return SceneObject(kind, silhouette, volume_m3)


def _is_empty_cup(silhouette: Silhouette, base_m: float) -> bool:
    """Return whether the object is a narrow, deep vessel whose floor is observed. A drink may return no depth."""
    heights_m = silhouette.view.heights_m - base_m
    if silhouette.size_m[1] > MAX_CUP_WIDTH_M or np.nanmax(heights_m[silhouette.mask]) < MIN_CUP_HEIGHT_M:
        return False
    floor_m = heights_m[silhouette.insets > 0.6 * silhouette.insets.max()]
    is_observed = np.isfinite(floor_m)
    return bool(
        silhouette.is_vessel
        and is_observed.mean() > MIN_OBSERVED_FLOOR_FRACTION
        and np.quantile(floor_m[is_observed], 0.75) < MAX_CUP_FLOOR_M
    )
