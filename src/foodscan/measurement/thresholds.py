"""The thresholds that decide whether a measurement is `ok`. They are part of the method, and are not user options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class PlateMatchTolerances:
    """The limits within which two scans of the same plate agree."""

    min_rim_coverage: float = 0.4
    max_outline_distance_m: float = 0.0015
    max_rim_drop_m: float = 0.0015
    max_stretch: tuple[float, float] = (0.007, 0.025)
    """Relative difference in width, and in depth."""
    significance_stds: float = 3.0
    """A stretch counts only by what it exceeds this many standard deviations."""
    max_below_surface_ratio: float = 0.08
    """Area of the dish beneath the plate's top, divided by the inlier area."""
    max_parallel_coverage: float = 0.6
    max_rms_m: float = 0.001


@dataclass(frozen=True)
class UncertaintyModel:
    """The coefficients of the uncertainty budget. docs/benchmarks.md says how they were set, and their coverage."""

    min_visible_normal_z: float = -0.7
    """A scanner observes any unoccluded surface whose normal points higher, so extrapolating one is suspect."""
    visible_surface_drift: float = 0.5
    """The error of such a surface, as a fraction of its distance from the observed surface."""
    crease_drift: float = 0.15
    """The error beyond a crease, where the slope is assumed, as a fraction of the distance from the crease."""
    max_crease_cosine: float = 0.75
    smooth_occlusion_error: float = 0.08
    """The relative volume error of a spherical food, divided by the extrapolated fraction of its surface."""
    asphericity_gain: float = 5.6
    """Times the squared asphericity of the observed sides, the further such error of a ridged or rough food."""
    reference_resolution_m: float = 0.003
    """A coarser scan blurs ridges and understates asphericity, so the gain grows with the square root of resolution."""
    base_gap_m: float = 0.001
    """The mean air gap that the base of a firm food can occlude on a flat support."""
    min_rigid_aspect_ratio: float = 0.4
    """Mean thickness over base width. A thinner food, such as a pizza, sags onto its support."""
    groove_depth_voxels: float = 2.4
    """A scanner bridges a horizontal crevice to about this depth, and records only a groove."""
    default_noise_m: float = 0.0002
    """The scan noise assumed where no plate is available to measure it on."""


@dataclass(frozen=True)
class SizeLimits:
    """The sizes that a meal can have, against which a scan's scale is checked."""

    max_width_m: float = 0.7
    """The length of a baguette or a serving platter."""
    max_table_width_m: float = 2.5
    max_food_volume_cm3: float = 25_000
    """The volume of a very large watermelon."""
    max_undeclared_volume_cm3: float = 10_000
    """Even a strawberry exceeds this when it is read in a unit ten times too large."""
    max_metric_error: float = 0.015
    """A dish whose width is closer to its plate's than this fraction has a metric scale."""
    max_plate_set_ratio: float = 2.0
    """The largest ratio between the widths of two plates that have the same proportions."""


@dataclass(frozen=True)
class ReviewThresholds:
    """The limits beyond which an item has status `review`."""

    max_relative_uncertainty: float = 0.05
    """The accuracy that `ok` guarantees."""
    max_unclassified_fraction: float = 0.02
    """The volume of the objects beside a meal that may be food, as a fraction of the measured volume."""
    size: SizeLimits = SizeLimits()
    plate_match: PlateMatchTolerances = PlateMatchTolerances()
    uncertainty: UncertaintyModel = UncertaintyModel()
