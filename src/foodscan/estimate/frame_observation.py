"""Builds the observation of an RGB-D frame: locates the meal, crops to it and fits the table plane."""

from dataclasses import replace

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.estimate import EstimateReason
from foodscan.errors import GeometryError
from foodscan.estimate.observation import DepthObservation
from foodscan.geometry.arrays import UP, compute_norms
from foodscan.geometry.image_ops import downsample_image
from foodscan.geometry.planes import Plane, refine_plane
from foodscan.geometry.rgbd import DownsampledFrame, RGBDFrame, back_project_valid_pixels, compute_nan_masked_depth
from foodscan.geometry.transforms import transform_points
from foodscan.segmentation.meal_region import MAX_MEAL_DISTANCE_M, find_meal_region

# A frame with smaller pixels is downsampled: a stereo camera resolves no finer detail.
MIN_PIXEL_SIZE_M = 0.0005
# The crop includes this margin around the meal, so that adjacent objects are detected.
CROP_MARGIN_M = 0.07
TABLE_FIT_STRIDE = 3
NO_MEAL_DIAGNOSTIC = Diagnostic(EstimateReason.NO_MEAL_IN_VIEW, max_distance_m=MAX_MEAL_DISTANCE_M)


def observe_frame(frame: RGBDFrame) -> DepthObservation:
    """Return the region of `frame` that contains the meal, in table coordinates.

    Raises:
        GeometryError: The frame has no depth, or no object stands on a table at its centre.
    """
    if not frame.depth.any():
        raise GeometryError(Diagnostic(EstimateReason.NO_VALID_DEPTH))
    region = find_meal_region(DownsampledFrame.from_frame(frame))
    if region is None:
        raise GeometryError(NO_MEAL_DIAGNOSTIC)
    factor = int(np.ceil(MIN_PIXEL_SIZE_M * frame.camera.K[0, 0] / compute_norms(region.to_camera[:3, 3])))
    camera = replace(frame.camera.downsample(factor), world_to_camera=region.to_camera)
    colour = None if frame.colour is None else downsample_image(frame.colour, factor)
    depth_m = np.nan_to_num(downsample_image(compute_nan_masked_depth(frame), factor))
    window = camera.compute_box_window(region.radius_m + CROP_MARGIN_M, region.height_m)
    return _refit_table_plane(DepthObservation(camera, depth_m, colour, region.noise_m).crop_to_window(window))


def _refit_table_plane(observation: DepthObservation) -> DepthObservation:
    """Refit the table near the meal, because depth distortion warps a wide table by 1 to 2 mm."""
    camera_points = back_project_valid_pixels(observation.raw_depth_m, observation.camera, TABLE_FIT_STRIDE)
    points = transform_points(observation.camera.camera_to_world, camera_points.T.astype(float))
    table = Plane(np.zeros(3), UP, tolerance_m=3 * observation.noise_m)
    if table.find_inliers(points).sum() < len(points) / 10:
        return observation
    table = refine_plane(table, points, iteration_count=1)
    return observation.align_to_plane(table.origin, table.normal)
