"""PyTorch datasets of partial and complete food point clouds."""

from dataclasses import dataclass, replace

import numpy as np

from foodscan.dataset.reader import Item, View
from foodscan.errors import DatasetError
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.cloud_preparation import prepare_cloud, resample_rows
from foodscan.geometry.sensor_noise import add_sensor_noise
from foodscan.geometry.transforms import transform_points
from foodscan.learn.normalisation import (
    make_camera_cloud_transform,
    make_principal_axes_transform,
    make_upright_cloud_transform,
    sample_cloud_augmentation,
)
from foodscan.learn.options import CloudOptions, Point2VolumeOptions
from foodscan.learn.samples import SampleDataset
from foodscan.seeding import create_rng
from foodscan.units import CM3_PER_M3

# The cached clouds have this many times the points of one sample, so that each epoch draws a different subset.
INPUT_OVERSAMPLING = 2
TARGET_OVERSAMPLING = 4


@dataclass(frozen=True)
class _InputCloud:
    """The network's input for one view, before resampling and augmentation."""

    points: FloatArray
    """(N, 3) in the item's frame."""
    to_frame: FloatArray
    """(4, 4) from the item's frame to the network's."""

    @property
    def nbytes(self) -> int:
        return self.points.nbytes


class CloudSamples(SampleDataset[CloudOptions]):
    """Point2Volume's samples. A view in which no food is visible is replaced by the item's next view.

    Keys:
        partial: (input_points, 3) visible surface, in the network's frame.
        complete: (output_points, 3) complete surface, in the network's frame.
        volume: Food volume, in cubic units of the network's frame.
        cm3_per_unit: Factor from those units to cm³.
        to_frame: (4, 4) transform from the item's frame in metres to the network's frame.
    """

    options = Point2VolumeOptions()

    @property
    def _is_augmented(self) -> bool:
        return self.training and self.options.gravity

    def _load_cached_data(self, item: Item, view_name: str) -> tuple[_InputCloud, FloatArray]:
        key = item.directory, view_name
        input_cloud = self._cache.get_or_compute(key, lambda: self._prepare_input_cloud(item, view_name))
        return input_cloud, self._load_complete_cloud(item)

    def _build_sample(self, item: Item, view_name: str, rng: np.random.Generator) -> dict[str, FloatArray | float]:
        input_cloud, complete = self._load_cached_data(item, view_name)
        partial, to_frame = input_cloud.points, input_cloud.to_frame
        if self._is_augmented:
            to_frame = (
                sample_cloud_augmentation(transform_points(to_frame, partial), self.options.stretch, rng) @ to_frame
            )
        cm3_per_unit = CM3_PER_M3 / abs(np.linalg.det(to_frame))
        return {
            "partial": transform_points(to_frame, resample_rows(partial, self.options.input_points, rng)),
            "complete": transform_points(to_frame, resample_rows(complete, self.options.output_points, rng)),
            "volume": (item.record.food_volume_cm3 or 0.0) / cm3_per_unit,
            "cm3_per_unit": cm3_per_unit,
            "to_frame": to_frame,
        }

    def _load_complete_cloud(self, item: Item) -> FloatArray:
        point_count = TARGET_OVERSAMPLING * self.options.output_points
        return self._cache.get_or_compute(item.directory, lambda: item.clouds().complete[:point_count].copy())

    def _prepare_input_cloud(self, item: Item, view_name: str) -> _InputCloud:
        view_names, options = list(item.cameras), self.options
        for view_index in np.roll(range(len(view_names)), -view_names.index(view_name)):
            if options.sensor_noise:
                points = _simulate_noisy_points(item.view(view_names[view_index]), item)
            else:
                points = item.clouds().partial[view_index]
            if len(points) and np.isfinite(points).all():
                point_count = min(INPUT_OVERSAMPLING * options.input_points, len(points))
                cloud = prepare_cloud(points, point_count, np.random.default_rng(0))
                points = (cloud.points + cloud.centroid).astype(np.float32)
                camera = item.cameras[view_names[view_index]]
                if options.gravity:
                    return _InputCloud(points, make_upright_cloud_transform(points, camera))
                return _InputCloud(points, make_camera_cloud_transform(cloud.centroid, camera))
        raise DatasetError(
            f"No food is visible in any view of {item.directory}. Exclude the item, or increase `render.elevation_deg`."
        )


class AutoencoderSamples(CloudSamples):
    """One sample per item, whose `partial` is also the complete cloud. Canonical alignment makes shapes interpolate."""

    @property
    def _is_augmented(self) -> bool:
        return False

    def _list_view_names(self, item: Item) -> list[str]:
        return list(item.cameras)[:1]

    def _prepare_input_cloud(self, item: Item, view_name: str) -> _InputCloud:
        complete = self._load_complete_cloud(item)
        return _InputCloud(complete, make_principal_axes_transform(complete))


def _simulate_noisy_points(view: View, item: Item) -> FloatArray:
    """Return the food points of `view`, back-projected from depth with simulated RealSense noise."""
    depth_m = add_sensor_noise(view.depth_m, view.camera, create_rng(item.record.id, view.name, "sensor noise"))
    return replace(view, depth_m=depth_m).compute_food_points()
