"""Derives a food's density from the household measure that best matches its outer volume as served."""

import math
import re
from collections import defaultdict
from enum import IntEnum
from fractions import Fraction
from statistics import median_high
from typing import NamedTuple

from foodscan.console import adapt_to_interface
from foodscan.dataset.records import PLAUSIBLE_DENSITY_G_CM3
from foodscan.estimate.nutrition.name_matching import tokenise_name
from foodscan.estimate.nutrition.records import Density, HouseholdMeasure, TableEntry

CM3_PER_CUBIC_INCH = 2.54**3
CM3_PER_CUP = 231 / 16 * CM3_PER_CUBIC_INCH
# A lone diameter describes a sphere only if that gives the density of fruit. A pancake's gives a tenth of it.
SPHERE_DENSITY_RANGE_G_CM3 = (0.6, 1.2)
# The mass of a smaller measure, such as a spoon, has a larger relative rounding error.
MIN_PRECISE_VOLUME_CM3 = CM3_PER_CUP / 5
_CM3_BY_UNIT_PATTERN = {
    "cubic inch(?:es)?": CM3_PER_CUBIC_INCH,
    "cups?": CM3_PER_CUP,
    "tbsp|tablespoons?": CM3_PER_CUP / 16,
    "tsp|teaspoons?": CM3_PER_CUP / 48,
    "fl oz": CM3_PER_CUP / 8,
    "pints?": CM3_PER_CUP * 2,
    "quarts?": CM3_PER_CUP * 4,
    "ml|milliliters?": 1.0,
    "liters?": 1000.0,
}
_NUMBER_PATTERN = r"(?:\d+[- ])?\d+/[1-9]\d*|\d*\.?\d+"
_SERVING_PATTERN = r"(?:serving|can|bottle|jigger|glass|drink|bowl|cocktail|container)\b\D*?"
# The mass is not that of the measure's contents, or the measure is not level.
_UNRELIABLE_MEASURE = re.compile(
    r"yield|make|plus|capacity|heaping|rounded|with ice|in shell|raw dim|\bof\b.*\"|\bring|\btube"
)
_CUT_FOOD = re.compile(
    "slice|chop|dice|cube|piece|shred|grate|crumb|crush|ground|section|halves|quarter|chunk|strip|sliver|ball|flake|round"
)
_BARE_CUP = re.compile(rf"(?:{_NUMBER_PATTERN}) cups?(?:, nfs)?")
_WHOLE_PIECE = re.compile(r"1 (?:fruit|whole|each|small|medium|large|regular|melon|head)\b")
# A heavier piece does not pack into a cup, so a cup of that food is cut.
_MAX_UNCUT_PIECE_G = 40
# Solid fruits that are served whole and eaten with their skin, so that nearly all of their volume is edible.
_WHOLE_FRUIT_TOKENS = tokenise_name("apple apricot fig guava nectarine peach pear persimmon plum quince tomato")
# The whole fruits in built_in.csv range from 0.79 to 1.01 g/cm³, and peach is near the middle.
_WHOLE_FRUIT_DENSITY = Density(
    0.92,
    "rough: the table has no volume of the uncut fruit, so this is borrowed from peach (NDB 09236), of which 1 medium "
    '(2-2/3" dia) weighs 150 g; for a pile of pieces, put "cut" before the name',
)


class MeasureKind(IntEnum):
    """The kinds of household measure, in order of preference."""

    CUBIC_INCH = 0
    SIZED_PIECE = 1
    BULK_VOLUME = 2
    SPHERE = 3
    MASHED = 4
    CUT = 5


class MeasureVolume(NamedTuple):
    """The volume parsed from a household measure's text."""

    kind: MeasureKind
    volume_cm3: float


_SOURCE_SUFFIXES = {
    MeasureKind.SPHERE: ", modelled as a sphere",
    MeasureKind.MASHED: ", with no air gaps, as in an uncut piece",
    MeasureKind.CUT: "; this applies to a pile of such pieces, and an uncut piece is denser",
}
_NO_VOLUME_MEASURE = (
    "the table has no volume measure for this food, so its mass is unknown; "
    "choose another entry, or specify a dataset with weighed scans of the food (`weighed=`)"
)


def derive_density(entry: TableEntry, allowed_kinds: tuple[MeasureKind, ...] = tuple(MeasureKind)) -> Density:
    """Return the density from the best measure of `entry`, or the upper median of several equally good ones.

    Args:
        entry: The food. If it has no usable measure, `g_cm3` of the result is None.
        allowed_kinds: Measures of other kinds are ignored.
    """
    is_bare_cup_cut = _is_whole_fruit(entry) or _has_large_raw_pieces(entry)
    candidates_by_rank: dict[tuple[MeasureKind, bool], list[tuple[float, str]]] = defaultdict(list)
    for measure in entry.measures:
        volume = parse_measure_volume(measure)
        if volume and is_bare_cup_cut and _BARE_CUP.fullmatch(measure.text.lower()):
            volume = volume._replace(kind=MeasureKind.CUT)
        if volume and volume.kind in allowed_kinds:
            source = f"{measure.text} ({volume.volume_cm3:.3g} cm³) weighs {measure.mass_g:g} g"
            source += _SOURCE_SUFFIXES.get(volume.kind, "")
            rank = volume.kind, volume.volume_cm3 < MIN_PRECISE_VOLUME_CM3
            candidates_by_rank[rank].append((measure.mass_g / volume.volume_cm3, source))
    if not candidates_by_rank:
        return Density(None, adapt_to_interface(_NO_VOLUME_MEASURE))
    return Density(*median_high(candidates_by_rank[min(candidates_by_rank)]))


def derive_served_density(entry: TableEntry) -> Density:
    """Return the density of `entry` as it is usually served. For a fruit such as a pear, that is uncut."""
    if not _is_whole_fruit(entry):
        return derive_density(entry)
    uncut_kinds = MeasureKind.CUBIC_INCH, MeasureKind.SIZED_PIECE, MeasureKind.SPHERE, MeasureKind.MASHED
    density = derive_density(entry, uncut_kinds)
    return density if density.g_cm3 else _WHOLE_FRUIT_DENSITY


def parse_measure_volume(measure: HouseholdMeasure) -> MeasureVolume | None:
    """Return the volume that the text of `measure` states, or None if there is none or the density is implausible."""
    match = re.fullmatch(rf"(?P<quantity>{_NUMBER_PATTERN}) +(?P<unit>.*)", measure.text.lower())
    if not match or _UNRELIABLE_MEASURE.search(match["unit"]):
        return None
    unit_volume = _parse_volume_unit(match["unit"]) or _parse_dimensions(match["unit"])
    if unit_volume is None:
        return None
    volume_cm3 = unit_volume.volume_cm3 * _parse_mixed_number(match["quantity"])
    is_sphere = unit_volume.kind is MeasureKind.SPHERE
    min_g_cm3, max_g_cm3 = SPHERE_DENSITY_RANGE_G_CM3 if is_sphere else PLAUSIBLE_DENSITY_G_CM3
    is_plausible = min_g_cm3 * volume_cm3 < measure.mass_g < max_g_cm3 * volume_cm3
    return MeasureVolume(unit_volume.kind, volume_cm3) if is_plausible else None


def _is_whole_fruit(entry: TableEntry) -> bool:
    name_tokens, tokens = tokenise_name(entry.description.partition(",")[0]), tokenise_name(entry.description)
    is_cut = tokens & tokenise_name("chopped diced sliced salad")
    return bool(name_tokens) and name_tokens <= _WHOLE_FRUIT_TOKENS and "raw" in tokens and not is_cut


def _has_large_raw_pieces(entry: TableEntry) -> bool:
    return "raw" in tokenise_name(entry.description) and any(
        _WHOLE_PIECE.match(measure.text.lower()) and measure.mass_g > _MAX_UNCUT_PIECE_G for measure in entry.measures
    )


def _parse_volume_unit(text: str) -> MeasureVolume | None:
    """Parse a unit of volume, such as `cup, sliced` or `can (12 fl oz)`."""
    for unit_pattern, unit_cm3 in _CM3_BY_UNIT_PATTERN.items():
        if match := re.match(rf"(?:{_SERVING_PATTERN}({_NUMBER_PATTERN}) ?)?(?:{unit_pattern})\b", text):
            if text.startswith("cubic"):
                kind = MeasureKind.CUBIC_INCH
            elif re.search("mashed|pureed|melted|pulp", text):
                kind = MeasureKind.MASHED
            else:
                kind = MeasureKind.CUT if _CUT_FOOD.search(text) else MeasureKind.BULK_VOLUME
            return MeasureVolume(kind, unit_cm3 * _parse_mixed_number(match[1] or "1"))
    return None


def _parse_dimensions(text: str) -> MeasureVolume | None:
    """Parse lengths in inches as a box, a cylinder or a sphere."""
    lengths = re.findall(rf'({_NUMBER_PATTERN}) ?(?:"|in\.) ?(dia|sq|)', text)
    diameters, sides = list[float](), list[float]()
    for number, qualifier in lengths:
        if qualifier == "dia":
            diameters.append(_parse_mixed_number(number))
        else:
            sides += [_parse_mixed_number(number)] * (2 if qualifier == "sq" else 1)
    is_tapered = re.search("fruit|melon|long", text) and not re.search("link|sausage|frank", text)
    if re.search(r'" ?(to|-) ?\d', text):  # A range for a single length.
        return None
    if len(sides) == 3 and not diameters:
        return MeasureVolume(MeasureKind.SIZED_PIECE, math.prod(sides) * CM3_PER_CUBIC_INCH)
    if len(diameters) == len(sides) == 1 and not is_tapered:
        return MeasureVolume(MeasureKind.SIZED_PIECE, math.pi / 4 * diameters[0] ** 2 * sides[0] * CM3_PER_CUBIC_INCH)
    if len(diameters) == 1 and not sides:
        kind = MeasureKind.SIZED_PIECE if "sphere" in text else MeasureKind.SPHERE
        return MeasureVolume(kind, math.pi / 6 * diameters[0] ** 3 * CM3_PER_CUBIC_INCH)
    return None


def _parse_mixed_number(text: str) -> float:
    """Parse `.5`, `3/4` or `2-1/2`."""
    return float(sum(map(Fraction, re.split("[- ]", text))))
