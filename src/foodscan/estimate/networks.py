"""Inference with trained networks. This is the only module of the package that imports PyTorch."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import GeometryError, UsageError
from foodscan.estimate.food_volumes import CompletedPiece, FoodLabels, VolumeResult
from foodscan.estimate.observation import DepthObservation
from foodscan.estimate.occlusion_volume import OcclusionVolume
from foodscan.estimate.results import Method
from foodscan.estimate.support_surface import SupportSurface
from foodscan.geometry.alpha_shape import extract_alpha_surface
from foodscan.geometry.arrays import UInt8Array
from foodscan.geometry.cloud_preparation import prepare_cloud
from foodscan.geometry.image_ops import dilate_mask, fill_from_nearest
from foodscan.geometry.transforms import make_scaling, make_translation, transform_points
from foodscan.learn.mesh_extraction import extract_mesh, predict_occupancy_grids
from foodscan.learn.normalisation import make_camera_cloud_transform, make_upright_cloud_transform
from foodscan.learn.options import UNNAMED_CATEGORY, NetworkName
from foodscan.learn.photo_samples import letterbox_image
from foodscan.learn.runs import RunMetadata, load_finished_run
from foodscan.segmentation.plate_outline import compute_max_width_m
from foodscan.units import CM3_PER_M3

# Bound on the error of a predicted mask's boundary.
MAX_MASK_ERROR_PX = 8
MIN_COMPLETION_POINT_COUNT = 50
# The relative standard deviation of Hungry Networks' volumes on held-out renders. It is higher on real photos.
PHOTO_RELATIVE_STD = 0.25


@dataclass(frozen=True)
class Networks:
    """The loaded training runs: at most one for each network."""

    models: dict[NetworkName, Any]
    metadata: dict[NetworkName, RunMetadata]

    @classmethod
    def from_runs(cls, run_directories: Sequence[Path]) -> Networks:
        """Load finished runs, or raise `UsageError` if they cannot be combined."""
        checkpoints = [load_finished_run(directory) for directory in run_directories]
        names = [checkpoint.metadata.network for checkpoint in checkpoints]
        has_two_volume_networks = {NetworkName.HUNGRY, NetworkName.POINT2VOLUME} <= set(names)
        if NetworkName.AUTOENCODER in names or len(set(names)) < len(names) or has_two_volume_networks:
            raise UsageError(
                f"`models=` specifies runs of {' and '.join(names)}. Pass one run of point2volume or hungry, "
                "one run of segment, or one of each."
            )
        return cls(
            {checkpoint.metadata.network: checkpoint.build_network() for checkpoint in checkpoints},
            {checkpoint.metadata.network: checkpoint.metadata for checkpoint in checkpoints},
        )

    @property
    def method(self) -> Method:
        """The method that determines the volume."""
        if NetworkName.HUNGRY in self.models:
            return "hungry"
        return "point2volume" if NetworkName.POINT2VOLUME in self.models else "geometry"

    def segment_foods(self, rgb: UInt8Array) -> FoodLabels | None:
        """Return the foods in a (height, width, 3) image, or None without a segmentation run. Label 0 is no food."""
        if NetworkName.SEGMENT not in self.models:
            return None
        from foodscan.learn.segmenting import find_foods

        detections = find_foods(self.models[NetworkName.SEGMENT], rgb)
        label_image = np.zeros(rgb.shape[:2], int)
        for label, detection in enumerate(detections, 1):
            label_image[detection.mask] = label
        names = [None if detection.category == UNNAMED_CATEGORY else detection.category for detection in detections]
        food_mask = label_image > 0
        dilated_labels = fill_from_nearest(label_image, food_mask) * dilate_mask(food_mask, MAX_MASK_ERROR_PX)
        return FoodLabels(dilated_labels, [None, *names])

    @torch.no_grad()
    def complete_piece(
        self, piece: CompletedPiece, observation: DepthObservation, support: SupportSurface
    ) -> CompletedPiece:
        """Return `piece` as Point2Volume completes it, or unchanged if it has too few valid pixels.

        The difference from the geometric volume is added to `std_cm3` in quadrature.
        """
        assert piece.mask is not None
        if np.count_nonzero(piece.mask & observation.valid_mask) < MIN_COMPLETION_POINT_COUNT:
            return piece
        model = self.models[NetworkName.POINT2VOLUME]
        observed_points = OcclusionVolume(observation, support, piece.mask).food_points.astype(float)
        cloud = prepare_cloud(observed_points, model.options.input_points, np.random.default_rng(0))
        points = cloud.points + cloud.centroid
        if model.options.gravity:
            # A network that was trained on food without plates expects the support at z = 0.
            is_plate_unexpected = support.has_plate and not self.metadata[NetworkName.POINT2VOLUME].on_plates
            floor_height_m = piece.mesh.bounds[0, 2] if is_plate_unexpected else 0.0
            to_upright = make_upright_cloud_transform(points, observation.camera)
            table_to_network = to_upright @ make_translation([0, 0, -floor_height_m])
        else:
            table_to_network = make_camera_cloud_transform(cloud.centroid, observation.camera)
        partial_cloud = torch.tensor(transform_points(table_to_network, points), dtype=torch.float32)[None]
        completed_cloud = model.completion.complete(partial_cloud)
        completed_points = transform_points(np.linalg.inv(table_to_network), completed_cloud[0].numpy().astype(float))
        mesh = extract_alpha_surface(completed_points)
        volume_cm3 = mesh.volume_m3 * CM3_PER_M3
        return replace(
            piece,
            mesh=mesh,
            volume_cm3=volume_cm3,
            std_cm3=float(np.hypot(piece.std_cm3, volume_cm3 - piece.volume_cm3)),
            vnet_volume_cm3=float(model.volume(completed_cloud)) * CM3_PER_M3 / np.linalg.det(table_to_network),
        )

    def measure_photo(self, rgb: UInt8Array, plate_width_m: float) -> VolumeResult:
        """Return the food that Hungry Networks reconstructs from a photo.

        Args:
            rgb: (height, width, 3) photo of one dish.
            plate_width_m: The plate's maximum width, which sets the scale.
        """
        model = self.models[NetworkName.HUNGRY]
        image = torch.tensor(letterbox_image(rgb, model.options.image_px, np.eye(3))).permute(2, 0, 1) / 255
        dish_grid, plate_grid = predict_occupancy_grids(model, image)
        dish, plate, food = map(extract_mesh, (dish_grid, plate_grid, np.minimum(dish_grid, -plate_grid)))
        if dish is None or plate is None or food is None or dish.volume_m3 <= plate.volume_m3:
            raise GeometryError(Diagnostic(EstimateReason.NO_FOOD_IN_PHOTO))
        scale = plate_width_m / compute_max_width_m(plate.vertices)
        to_origin = make_translation([*-plate.bounds.mean(axis=0)[:2], -dish.bounds[0, 2]])
        food_mesh = food.apply_transform(make_scaling(scale) @ to_origin)
        volume_cm3 = (dish.volume_m3 - plate.volume_m3) * scale**3 * CM3_PER_M3
        piece = CompletedPiece(food_mesh, volume_cm3, PHOTO_RELATIVE_STD * volume_cm3)
        return VolumeResult([piece], diagnostics=[Diagnostic(EstimateReason.PHOTO_ONLY_ESTIMATE)])
