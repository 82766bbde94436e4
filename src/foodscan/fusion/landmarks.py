"""Selection of the keyframe points that later frames are aligned to."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray
from foodscan.geometry.rgbd import DownsampledFrame
from foodscan.geometry.transforms import transform_column_points
from foodscan.segmentation.meal_region import MealRegion, compute_min_height_m

MAX_LANDMARK_COUNT = 1500
# The table is tracked this far beyond the meal: nothing else reveals an orbit around an untextured, circular plate.
TABLE_MARGIN_M = 0.08
# Equals a contrast of 1.5 %, which is several times a sensor's noise on an untextured surface.
MIN_TEXTURE_RMS = 0.13
# Noisier depth is smoothed further before normal estimation.
MAX_UNSMOOTHED_NOISE_M = 0.0005
# Side of the image cells in which landmarks vote on whether they are static.
VOTING_CELL_PX = 16
# Squared change of a texture patch, relative to its energy, below which the patch is static.
MAX_STATIC_TEXTURE_CHANGE = 0.1
# Depth changes in standard deviations of the noise.
MAX_STATIC_DEPTH_CHANGE = 3
MIN_MOVING_DEPTH_CHANGE = 5
# (2, 5, 1) row and column offsets of a patch: centre, left, right, top, bottom.
_PATCH_OFFSETS = np.array([[0, 0, 0, -1, 1], [0, -1, 1, 0, 0]])[:, :, None]


@dataclass(frozen=True, eq=False)
class Landmarks:
    """N surface points for either the geometric or the photometric residual."""

    points: FloatArray
    """(3, N) in the scene frame."""
    gradients: FloatArray
    """(3, N) unit normals (geometric), or texture gradients per metre (photometric)."""
    pixels: IntArray
    """(2, N) row and column in the downsampled keyframe."""
    patches: FloatArray
    """(5, N) depth or texture at `_PATCH_OFFSETS`."""

    def __len__(self) -> int:
        return self.points.shape[1]

    def __getitem__(self, selection: BoolArray | IntArray) -> Landmarks:
        indices = np.flatnonzero(selection) if selection.dtype == bool else selection
        return Landmarks(
            self.points.take(indices, axis=1),
            self.gradients.take(indices, axis=1),
            self.pixels.take(indices, axis=1),
            self.patches.take(indices, axis=1),
        )

    @property
    def jacobian(self) -> FloatArray:
        """(6, N) derivatives of the residuals with respect to a twist of the points."""
        (x, y, z), (dx, dy, dz) = self.points, self.gradients
        return np.array([y * dz - z * dy, z * dx - x * dz, x * dy - y * dx, dx, dy, dz])

    def subsample_to_count(self, max_count: int) -> Landmarks:
        """Return at most `max_count` landmarks, at evenly spaced indices."""
        return self[np.linspace(0, len(self) - 1, min(max_count, len(self))).astype(np.intp)]


@dataclass(frozen=True, eq=False)
class LandmarkModel:
    """The landmarks of one keyframe."""

    geometric: Landmarks
    photometric: Landmarks
    origin_depth_m: float
    """Depth of the scene origin in the keyframe."""

    @classmethod
    def from_frame(cls, frame: DownsampledFrame, pose: FloatArray, meal_region: MealRegion) -> Self:
        """Select up to `MAX_LANDMARK_COUNT` landmarks of each kind.

        Args:
            frame: The downsampled keyframe.
            pose: Its (4, 4) scene-to-camera transform.
            meal_region: Limits the landmarks to the meal and the table around it.
        """
        camera_to_scene = np.linalg.inv(pose)
        pixels = 2 * np.array(np.nonzero(np.isfinite(frame.depth_m[1:-1:2, 1:-1:2]))) + 1
        camera_points = frame.camera.back_project_pixels(pixels[1], pixels[0], frame.depth_m[pixels[0], pixels[1]])
        points = transform_column_points(camera_to_scene, camera_points)
        # Far from the meal, use only the table: a wall or a cup would not rotate with a turntable.
        is_table = points[2] < compute_min_height_m(meal_region.noise_m)
        max_radii_m = meal_region.radius_m + np.where(is_table, TABLE_MARGIN_M, TABLE_MARGIN_M / 3)
        in_region = (np.hypot(*points[:2]) < max_radii_m) & (points[2] > -0.01)
        pixels = pixels.compress(in_region, 1)
        camera_points, points = camera_points.compress(in_region, 1), points.compress(in_region, 1)
        rotation = camera_to_scene[:3, :3].astype(np.float32)
        focal_px = frame.camera.K.diagonal()[:2, None].astype(np.float32)

        def compute_gradients(patches: FloatArray) -> FloatArray:
            """Return the (3, N) derivatives of the image value with respect to the scene points."""
            xy_gradients = (patches[2::2] - patches[1::2]) * focal_px / (2 * camera_points[2])
            z_gradients = -(xy_gradients * camera_points[:2]).sum(axis=0) / camera_points[2]
            return rotation @ np.vstack([xy_gradients, z_gradients])

        texture_patches = _extract_patches(frame.texture, pixels)
        photometric = Landmarks(points, compute_gradients(texture_patches), pixels, texture_patches)
        is_textured = np.square(texture_patches).mean(axis=0) > MIN_TEXTURE_RMS**2
        photometric = photometric[is_textured].subsample_to_count(MAX_LANDMARK_COUNT)

        is_noisy = meal_region.noise_m > MAX_UNSMOOTHED_NOISE_M
        smooth_depth_m = _blur_depth(frame.depth_m) if is_noisy else frame.depth_m
        normals = compute_gradients(_extract_patches(smooth_depth_m, pixels)) - rotation[:, 2:]
        unit_normals = normals / np.sqrt(np.square(normals).sum(axis=0))
        geometric = Landmarks(points, unit_normals, pixels, _extract_patches(frame.depth_m, pixels))
        geometric = _sample_informative_landmarks(geometric[np.isfinite(normals[0])])
        return cls(geometric, photometric, float(pose[2, 3]))

    def select_moving_photometric(self, frame: DownsampledFrame) -> Landmarks:
        """Return the photometric landmarks that moved in `frame`. Static ones would mask a turntable's motion."""
        reference_patches = self.photometric.patches
        patches = _extract_patches(frame.texture, self.photometric.pixels)
        changes = np.square(patches - reference_patches).sum(axis=0) / np.square(reference_patches).sum(axis=0)
        static_fractions = _compute_static_fractions(self.photometric, changes, MAX_STATIC_TEXTURE_CHANGE)
        return self.photometric[(changes >= MAX_STATIC_TEXTURE_CHANGE) & (static_fractions < 0.4)]

    def select_moving_geometric(self, frame: DownsampledFrame, noise_m: float) -> tuple[Landmarks, Landmarks]:
        """Return the geometric landmarks outside the static background, and those that certainly moved in `frame`.

        `noise_m` is the standard deviation of the depth noise at the scene origin.
        """
        landmarks, reference_depths_m = self.geometric, self.geometric.patches[0]
        # Stereo depth noise grows with the square of the depth.
        stds_m = noise_m * np.square(np.maximum(reference_depths_m / self.origin_depth_m, 1))
        changes = np.abs(frame.depth_m[tuple(landmarks.pixels)] - reference_depths_m) / stds_m
        is_static = _compute_static_fractions(landmarks, changes, MAX_STATIC_DEPTH_CHANGE) > 0.75
        has_moved = ~is_static & (changes > MIN_MOVING_DEPTH_CHANGE)
        # No background object can lie within the circle that the meal sweeps.
        radii_m = np.hypot(*landmarks.points[:2])
        swept_radius_m = np.quantile(radii_m[has_moved], 0.95) if has_moved.any() else 0
        is_background = is_static & (radii_m > swept_radius_m)
        # Surfaces that are invariant under rotation about Z cannot bias it, and they constrain the other directions.
        is_rotation_invariant = np.abs(landmarks.jacobian[2]) < 1e-4
        return landmarks[~is_background | is_rotation_invariant], landmarks[has_moved]


def _compute_static_fractions(landmarks: Landmarks, changes: FloatArray, max_change: float) -> FloatArray:
    """Return the fraction of each landmark's cell with `changes` below `max_change`. A single change may be noise."""
    rows, columns = landmarks.pixels // VOTING_CELL_PX
    cell_indices = rows * (columns.max(initial=0) + 1) + columns
    static_counts = np.bincount(cell_indices, changes < max_change)
    valid_counts = np.bincount(cell_indices, np.isfinite(changes))
    return (static_counts / np.maximum(valid_counts, 1))[cell_indices]


def _blur_depth(depth_m: FloatArray) -> np.ndarray:
    return cv2.GaussianBlur(depth_m, (5, 5), 2)


def _extract_patches(image: FloatArray, pixels: IntArray) -> FloatArray:
    width = image.shape[1]
    return image.take(pixels[0] * width + pixels[1] + _PATCH_OFFSETS[0] * width + _PATCH_OFFSETS[1])


def _sample_informative_landmarks(landmarks: Landmarks) -> Landmarks:
    """Importance-sample geometric landmarks that constrain yaw and horizontal translation, as level ones do not."""
    if not len(landmarks):
        return landmarks
    radial_axes = landmarks.points[:2] / np.maximum(np.hypot(*landmarks.points[:2]), 1e-6)
    tangential_axes = np.array([-radial_axes[1], radial_axes[0]])
    radial, tangential = ((landmarks.gradients[:2] * axes).sum(axis=0) for axes in (radial_axes, tangential_axes))
    # Noise in the normals would make a table or a circular plate appear to constrain yaw. Most landmarks lie on one
    # or the other, so the median tangential component measures that noise.
    noise_threshold = 4.5 * np.median(np.abs(tangential))
    radial *= np.hypot(radial, tangential) > noise_threshold
    tangential *= np.abs(tangential) > noise_threshold
    normals = np.vstack([radial * radial_axes + tangential * tangential_axes, landmarks.gradients[2]])
    cumulative_weights = np.cumsum(0.03 + np.square(radial) / 2 + 2 * np.abs(tangential))
    sample_positions = (np.arange(MAX_LANDMARK_COUNT) + 0.5) * cumulative_weights[-1] / MAX_LANDMARK_COUNT
    return replace(landmarks, gradients=normals)[np.unique(np.searchsorted(cumulative_weights, sample_positions))]
