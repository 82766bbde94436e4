"""Selection of a dish's plate: ranks the candidates, and rejects those that do not match."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.measurement import PlateMismatchReason
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.registration import find_correspondences
from foodscan.geometry.surfels import Surfels
from foodscan.measurement.deformation import Deformation, fit_deformations
from foodscan.measurement.food_segmentation import DishSegmentation, segment_dish, select_uncovered_surfels
from foodscan.measurement.plate_model import PlateModel
from foodscan.measurement.plate_registration import (
    ColourMatch,
    RegistrationResult,
    compute_outline_distance_m,
    compute_rim_drop_m,
    register_by_colour,
    register_coarse,
    register_fine,
)
from foodscan.measurement.thresholds import PlateMatchTolerances
from foodscan.segmentation.plate_outline import Rim
from foodscan.units import MM_PER_M

FINE_SPACING_M = 0.003
COARSE_SURFEL_COUNT = 1000
# Plates with at least this fraction of the best coarse score proceed to fine registration.
MIN_SCORE_RATIO = 0.8
MAX_CANDIDATE_COUNT = 4
MAX_PLATE_SEPARATION_M = 0.03


@dataclass(frozen=True)
class PlateCandidate:
    """A dish registered to one plate."""

    plate_id: str
    plate: PlateModel
    registration: RegistrationResult
    deformation: Deformation
    stretched_deformation: Deformation
    """The deformation under the hypothesis that `plate` only resembles the dish's plate."""
    rejection: Diagnostic | None
    """Why this cannot be the dish's plate, or None if it can."""
    colours: ColourMatch
    film: Surfels
    """The dish's surfels on a thin layer that has the plate's colour, which `deformation` ignores."""

    @property
    def stretch_chi_square(self) -> float:
        """The significance of the difference between the plate's proportions and the dish's."""
        return float(((self.stretched_deformation.stretch / self.stretched_deformation.stretch_std) ** 2).sum())


@dataclass(frozen=True)
class PlateAlignment:
    """A dish on its selected plate."""

    selected: PlateCandidate
    alternatives: list[PlateCandidate]
    """Other plates that match equally well. Identical plates add no uncertainty."""
    segmentation: DishSegmentation

    def compute_plate_uncertainties_m3(self, contact: Surfels, exposed: Surfels) -> tuple[float, float]:
        """Return the change in volume if the true plate is one of `alternatives`, and if it is a similar unscanned one.

        Args:
            contact: The part of the reconstructed food's surface that rests on the plate.
            exposed: The remainder of that surface.
        """
        selected = self.selected
        covered_plate = replace(contact, normals=-contact.normals)
        plate_to_dish = np.linalg.inv(selected.registration.dish_to_plate)

        def compute_gap_volume_m3(candidate: PlateCandidate) -> float:
            surface = covered_plate.apply_transform(candidate.registration.dish_to_plate @ plate_to_dish)
            matches = find_correspondences(surface, candidate.plate.surface, MAX_PLATE_SEPARATION_M)
            return float(matches.areas_m2 @ matches.residuals_m)

        alternative_m3 = max(
            (abs(compute_gap_volume_m3(other) - compute_gap_volume_m3(selected)) for other in self.alternatives),
            default=0.0,
        )
        stretched_m3, stretched_std_m3 = selected.stretched_deformation.compute_swept_volume_m3(covered_plate)
        corrected_m3, _ = selected.deformation.compute_swept_volume_m3(exposed)
        return alternative_m3, max(abs(stretched_m3 - corrected_m3) - 2 * stretched_std_m3, 0.0)


def rank_plates(
    dish: Mesh, rim: Rim, plates: Iterable[tuple[str, PlateModel]], tolerances: PlateMatchTolerances
) -> list[PlateCandidate]:
    """Register `dish` to each plate, and return the best few candidates, most probable first and rejected ones last.

    Args:
        dish: The upright scan.
        rim: The rim of `dish`.
        plates: Ids and models. At most `MAX_CANDIDATE_COUNT` + 1 of them are held in memory.
        tolerances: The limits beyond which a candidate is rejected.
    """
    fine_surfels = Surfels.from_mesh(dish).downsample_by_voxel(FINE_SPACING_M)
    coarse_surfels = fine_surfels.downsample_to_count(COARSE_SURFEL_COUNT)
    shortlist: list[tuple[str, PlateModel, RegistrationResult]] = []
    for plate_id, plate in plates:
        shortlist.append((plate_id, plate, register_coarse(coarse_surfels, rim, plate)))
        shortlist = sorted(shortlist, key=lambda entry: -entry[2].score_m2)[:MAX_CANDIDATE_COUNT]
    candidates = [
        _evaluate_candidate(fine_surfels, plate_id, plate, coarse, tolerances)
        for rank, (plate_id, plate, coarse) in enumerate(shortlist)
        if rank == 0 or coarse.score_m2 > MIN_SCORE_RATIO * shortlist[0][2].score_m2
    ]
    min_chi_square = min((other.stretch_chi_square for other in candidates if other.rejection is None), default=0.0)
    return sorted(
        candidates,
        key=lambda candidate: (
            candidate.rejection is not None,
            not candidate.colours.is_explained,
            _is_significantly_worse(candidate, min_chi_square, tolerances),
            -candidate.registration.score_m2,
        ),
    )


def align_to_best_plate(
    dish: Mesh, candidates: list[PlateCandidate], tolerances: PlateMatchTolerances
) -> PlateAlignment:
    """Move `dish` onto the first of `candidates`, correct its deformation, and segment it into food and plate."""
    selected, *others = candidates
    alternatives = [
        other
        for other in others
        if other.rejection is None and not _is_significantly_worse(other, selected.stretch_chi_square, tolerances)
    ]
    registered = dish.apply_transform(selected.registration.dish_to_plate)
    corrected = replace(registered, vertices=selected.deformation.displace_points(registered.vertices))
    noise_m = selected.deformation.noise_m
    segmentation = segment_dish(corrected, selected.plate, noise_m, selected.colours.cast, selected.film)
    return PlateAlignment(selected, alternatives, segmentation)


def _is_significantly_worse(
    candidate: PlateCandidate, best_chi_square: float, tolerances: PlateMatchTolerances
) -> bool:
    return candidate.stretch_chi_square > best_chi_square + tolerances.significance_stds**2


def _evaluate_candidate(
    dish: Surfels, plate_id: str, plate: PlateModel, coarse: RegistrationResult, tolerances: PlateMatchTolerances
) -> PlateCandidate:
    fit, colours, reference_mask = register_by_colour(dish, plate, register_fine(dish, plate, coarse))
    registered = dish.apply_transform(fit.dish_to_plate)
    uncovered, film = select_uncovered_surfels(registered[reference_mask], plate, colours.cast)
    deformation, stretched = fit_deformations(uncovered, plate.observed)
    width_stretch, depth_stretch = np.abs(stretched.stretch) - tolerances.significance_stds * stretched.stretch_std
    outline_distance_m, rim_drop_m = (
        compute_outline_distance_m(registered[reference_mask], plate),
        compute_rim_drop_m(registered, plate),
    )
    upper_limits = (
        (PlateMismatchReason.RIM_COVERAGE, 1 - fit.rim_coverage, 1 - tolerances.min_rim_coverage),
        (PlateMismatchReason.OUTLINE, outline_distance_m * MM_PER_M, tolerances.max_outline_distance_m * MM_PER_M),
        (PlateMismatchReason.RIM_HEIGHT, rim_drop_m * MM_PER_M, tolerances.max_rim_drop_m * MM_PER_M),
        (PlateMismatchReason.WIDTH, width_stretch, tolerances.max_stretch[0]),
        (PlateMismatchReason.DEPTH, depth_stretch, tolerances.max_stretch[1]),
        (PlateMismatchReason.DISH_BELOW_PLATE, fit.conflict_ratio, tolerances.max_below_surface_ratio),
        (PlateMismatchReason.WALL_SLOPE, fit.parallel_coverage, tolerances.max_parallel_coverage),
        (PlateMismatchReason.RESIDUAL, fit.rms_m * MM_PER_M, tolerances.max_rms_m * MM_PER_M),
    )
    rejections = (
        Diagnostic(code, plate_id=plate_id, value=float(value), limit=limit)
        for code, value, limit in upper_limits
        if value > limit
    )
    return PlateCandidate(plate_id, plate, fit, deformation, stretched, next(rejections, None), colours, film)
