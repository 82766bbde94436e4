"""Estimates one meal: reads the input, measures it by geometry or with networks, and builds the result."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from foodscan.calibration.scale import Calibration
from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import GeometryError, ScanError, diagnose_error
from foodscan.estimate.dish_detection import detect_dish
from foodscan.estimate.food_volumes import CompletedPiece, NoFoodError, VolumeResult, measure_observation
from foodscan.estimate.inputs import read_observation
from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.overlay import draw_overlay, render_background
from foodscan.estimate.plate_recognition import ReferencePlate
from foodscan.estimate.quality import check_interval
from foodscan.estimate.results import Estimate, FoodEstimate, Interval, Method
from foodscan.estimate.uncertainty import compute_interval_cm3
from foodscan.geometry.arrays import UInt8Array
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.ingest.discovery import ScanEntry
from foodscan.ingest.images import read_photo
from foodscan.ingest.rgbd_files import is_colour_image
from foodscan.io.files import encode_ply, write_bytes
from foodscan.segmentation.plate_outline import compute_max_width_m

if TYPE_CHECKING:
    from foodscan.estimate.networks import Networks

COLOUR_SURFEL_COUNT = 4000


@dataclass
class Estimator:
    """The configuration that all meals of one call share."""

    plates: Sequence[ReferencePlate] = ()
    run_directories: Sequence[Path] = ()
    """Finished training runs."""
    calibration: Calibration | None = None
    plate_width_m: float | None = None
    """The plate's maximum width, which sets the scale of photos."""
    output_directory: Path | None = None
    """If set, each meal's mesh and annotated image are written here."""

    @cached_property
    def networks(self) -> Networks | None:
        """The networks of `run_directories`. Loaded lazily, since PyTorch is slow to import."""
        if not self.run_directories:
            return None
        from foodscan.estimate.networks import Networks

        return Networks.from_runs(self.run_directories)

    @property
    def method(self) -> Method:
        """The method that determines the volume."""
        return self.networks.method if self.networks else "geometry"

    @property
    def uses_photos(self) -> bool:
        """Whether the volume is predicted from a colour image, so that photos are valid inputs."""
        return self.method == "hungry"

    def estimate_meal(self, meal: ScanEntry) -> Estimate:
        """Return the estimate of `meal`. Its status is `failed` if the input is unreadable or contains no food."""
        try:
            result, background = self._measure_input(meal)
        except (ScanError, GeometryError) as error:
            diagnostics = error.args if isinstance(error, NoFoodError) else [diagnose_error(error)]
            return Estimate.from_diagnostics(meal.id, diagnostics, file_name=meal.path.name)
        estimate = self._build_estimate(meal.id, result)
        if self.output_directory is not None:
            _write_outputs(self.output_directory, estimate, result.pieces, background)
        return estimate

    def measure_observation(self, observation: DepthObservation, *, has_plate: bool = True) -> VolumeResult:
        """Return the foods in `observation`, measured by `method`. `has_plate=False` disables plate detection."""
        if self.uses_photos:
            return self._measure_colour_image(observation)
        networks = self.networks
        food_labels = None
        if networks and observation.colour is not None:
            food_labels = networks.segment_foods(observation.colour)
        result, dish = measure_observation(observation, self.plates if has_plate else None, food_labels)
        pieces = result.pieces
        if networks and networks.method == "point2volume":
            pieces = [networks.complete_piece(piece, dish.observation, dish.support) for piece in pieces]
        if self.output_directory is not None:
            food_surfels = dish.observation.sample_surfels(dish.food_mask, COLOUR_SURFEL_COUNT)
            pieces = [replace(piece, mesh=food_surfels.transfer_colours(piece.mesh)) for piece in pieces]
        return replace(result, pieces=pieces)

    def _measure_input(self, meal: ScanEntry) -> tuple[VolumeResult, UInt8Array]:
        """Return the foods of `meal`, and the background image for its overlay."""
        if meal.error_message:
            raise ScanError(meal.error_message)
        if meal.path.is_file() and is_colour_image(meal.path):
            if not self.uses_photos:
                raise ScanError(Diagnostic(EstimateReason.PHOTO_WITHOUT_MODEL))
            photo = read_photo(meal.path)
            return self._measure_photo(photo, self.plate_width_m), photo
        observation, input_diagnostics = read_observation(meal.path, meal.row, self.calibration, meal.intrinsics_path)
        result = self.measure_observation(observation, has_plate=meal.row.kind != "food")
        return replace(result, diagnostics=[*input_diagnostics, *result.diagnostics]), render_background(observation)

    def _measure_colour_image(self, observation: DepthObservation) -> VolumeResult:
        """Measure the colour image as a photo. The depth provides only the plate's width."""
        if observation.colour is None:
            raise ScanError(Diagnostic(EstimateReason.MODEL_REQUIRES_COLOUR))
        dish = detect_dish(observation, self.plates)
        if not dish.support.has_plate:
            raise GeometryError(Diagnostic(EstimateReason.MODEL_REQUIRES_PLATE))
        observed_width_m = compute_max_width_m(dish.observation.points[dish.dish_mask & observation.valid_mask])
        return self._measure_photo(observation.colour, self.plate_width_m or observed_width_m)

    def _measure_photo(self, photo: UInt8Array, plate_width_m: float | None) -> VolumeResult:
        assert self.networks is not None
        if plate_width_m is None:
            raise ScanError(Diagnostic(EstimateReason.PHOTO_WITHOUT_SCALE))
        result = self.networks.measure_photo(photo, plate_width_m)
        food_labels = self.networks.segment_foods(photo)
        names = set(food_labels.names[1:]) if food_labels else set()
        return replace(result, pieces=[replace(result.pieces[0], name=names.pop() if len(names) == 1 else None)])

    def _compute_interval_cm3(self, volume_cm3: float, std_cm3: float) -> Interval:
        """Return the 90 % interval, including the uncertainty of the calibration."""
        # Volume is cubic in length, so its relative uncertainty is three times that of the scale.
        relative_scale_std = 3 * self.calibration.scale_uncertainty if self.calibration else 0.0
        return compute_interval_cm3(volume_cm3, float(np.hypot(std_cm3, relative_scale_std * volume_cm3)))

    def _build_estimate(self, meal_id: str, result: VolumeResult) -> Estimate:
        interval_cm3 = self._compute_interval_cm3(result.volume_cm3, result.std_cm3)
        diagnostics = list(result.diagnostics)
        # A wide interval is reported only if there is no more specific reason for review.
        if not any(diagnostic.requires_review for diagnostic in diagnostics):
            diagnostics += check_interval(result.volume_cm3, interval_cm3)
        foods = [
            FoodEstimate(
                name=piece.name,
                volume_cm3=round(piece.volume_cm3, 1),
                interval_cm3=self._compute_interval_cm3(piece.volume_cm3, piece.std_cm3),
                vnet_volume_cm3=piece.vnet_volume_cm3 and round(piece.vnet_volume_cm3, 1),
            )
            for piece in result.pieces
        ]
        return Estimate.from_diagnostics(
            meal_id,
            diagnostics,
            food_volume_cm3=round(result.volume_cm3, 1),
            interval_cm3=interval_cm3,
            foods=foods,
            method=self.method,
            plate=result.plate_id,
            uncompleted_volume_cm3=result.uncompleted_volume_cm3 and round(result.uncompleted_volume_cm3, 1),
        )


def _write_outputs(
    directory: Path, estimate: Estimate, pieces: Sequence[CompletedPiece], background: UInt8Array
) -> None:
    png_buffer = io.BytesIO()
    draw_overlay(background, pieces, estimate).save(png_buffer, "png", compress_level=1)
    write_bytes(directory / f"{estimate.id}.png", png_buffer.getvalue())
    write_bytes(directory / f"{estimate.id}.ply", encode_ply(concatenate_meshes([piece.mesh for piece in pieces])))
