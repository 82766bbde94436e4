"""Point2Volume's preprocessing of a partial point cloud. Training and inference share it, so their inputs match."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from foodscan.errors import GeometryError
from foodscan.geometry.arrays import FloatArray, average_by_group
from foodscan.geometry.topology import compute_voxel_indices

# The paper does not specify these three values. A voxel is about two RealSense pixels at the paper's camera height.
VOXEL_M = 0.002
NEIGHBOUR_COUNT = 16
OUTLIER_THRESHOLD_STDS = 2.0


@dataclass(frozen=True)
class PreparedCloud:
    """A network's input, at metric scale."""

    points: FloatArray
    """(count, 3) positions in metres, relative to `centroid`."""
    centroid: FloatArray
    """(3,) offset to subtract from the complete cloud, and to add to a prediction."""


def prepare_cloud(points: FloatArray, count: int, rng: np.random.Generator) -> PreparedCloud:
    """Downsample a cloud by voxel, remove its outliers, centre it and resample it to a fixed size.

    Args:
        points: (N, 3) points in metres.
        count: Number of output points.
        rng: Source of randomness for resampling.

    Raises:
        GeometryError: `points` is empty.
    """
    if len(points) == 0:
        raise GeometryError(
            "The point cloud is empty: no pixel in the mask has valid depth. Check the mask, or capture the view from "
            "above."
        )
    inliers = remove_statistical_outliers(compute_voxel_means(points, VOXEL_M))
    # The paper centres first. Centring last prevents outliers from biasing the centroid.
    centroid = inliers.mean(axis=0)
    return PreparedCloud(resample_rows(inliers - centroid, count, rng), centroid)


def compute_voxel_means(points: FloatArray, voxel_m: float) -> FloatArray:
    """Return the (M, 3) mean of the (N, 3) `points` in each occupied voxel of edge length `voxel_m`."""
    voxel_indices, voxel_count = compute_voxel_indices(points, voxel_m, centred=False)
    return average_by_group(voxel_indices, points, voxel_count)


def remove_statistical_outliers(points: FloatArray) -> FloatArray:
    """Return the (N, 3) `points` without those whose mean distance to their nearest neighbours is unusually large."""
    if len(points) <= NEIGHBOUR_COUNT:
        return points
    mean_distances_m = KDTree(points).query(points, NEIGHBOUR_COUNT + 1)[0][:, 1:].mean(axis=1)
    # The paper's equation 5 omits the mean, which would make every point of a uniform cloud an outlier.
    return points[mean_distances_m <= mean_distances_m.mean() + OUTLIER_THRESHOLD_STDS * mean_distances_m.std()]


def resample_rows(rows: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return exactly `count` of the `rows` in random order. No row repeats until all have been used."""
    return rows[np.resize(rng.permutation(len(rows)), count)]
