"""Instructions that bring the camera to a distance and elevation at which the entire meal has depth."""

import numpy as np

from foodscan.fusion.poses import compute_camera_centres
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.rgbd import RGBDFrame, back_project_valid_pixels
from foodscan.geometry.transforms import transform_column_points
from foodscan.ingest.realsense.device import CaptureSettings
from foodscan.segmentation.meal_region import MAX_MEAL_HEIGHT_M

# Lower views miss the inside of a bowl, and higher ones miss the sides of the food.
MIN_ELEVATION_DEG = 25
MAX_ELEVATION_DEG = 65
# A surface that is clipped by the minimum range is still observed up to that range, so it violates this margin.
MIN_DEPTH_MARGIN_M = 0.03
# The operator is asked to move closer only if there is this much room, so that two instructions never conflict.
MIN_APPROACH_M = 0.05
_SAMPLE_STRIDE_PX = 4
# The nearest few samples may be false stereo matches.
_OUTLIER_FRACTION = 0.005


def compute_nearest_depth_m(frame: RGBDFrame, meal_to_camera: FloatArray, radius_m: float) -> float:
    """Return the depth of the meal's nearest observed surface, usually the food's top, or infinity if there is none.

    Args:
        frame: A live frame.
        meal_to_camera: (4, 4) transform from the meal region's coordinate frame to the camera's.
        radius_m: The radius of the meal region.
    """
    points = back_project_valid_pixels(frame.depth_m, frame.camera, _SAMPLE_STRIDE_PX)
    x, y, z = transform_column_points(np.linalg.inv(meal_to_camera), points)
    depths_m = points[2, (np.hypot(x, y) < radius_m) & (z < MAX_MEAL_HEIGHT_M)]
    return float(np.quantile(depths_m, _OUTLIER_FRACTION)) if depths_m.size else np.inf


def suggest_aim_correction(
    meal_to_camera: FloatArray, settings: CaptureSettings, nearest_depth_m: float = np.inf
) -> str | None:
    """Return an instruction to move the camera, or None if its distance and elevation are within range.

    Args:
        meal_to_camera: (4, 4) transform from the meal region's coordinate frame to the camera's.
        settings: The working distance and minimum range of the camera model.
        nearest_depth_m: From `compute_nearest_depth_m`.
    """
    camera_centre = compute_camera_centres(meal_to_camera)
    distance_m = float(np.linalg.norm(camera_centre))
    elevation_deg = np.degrees(np.arcsin(camera_centre[2] / distance_m))
    clearance_m = nearest_depth_m - settings.min_depth_m - MIN_DEPTH_MARGIN_M
    if clearance_m < 0:
        return (
            f"Move back: the top of the meal is at most {nearest_depth_m * 100:.0f} cm away, and "
            f"{_format_min_range(settings)}."
        )
    if distance_m < settings.min_distance_m or (distance_m > settings.max_distance_m and clearance_m > MIN_APPROACH_M):
        direction = "back" if distance_m < settings.min_distance_m else "closer"
        return (
            f"Move {direction}: the meal is {distance_m * 100:.0f} cm away "
            f"(recommended: {settings.min_distance_m * 100:.0f} to {settings.max_distance_m * 100:.0f} cm)."
        )
    if not MIN_ELEVATION_DEG <= elevation_deg <= MAX_ELEVATION_DEG:
        action = "Raise" if elevation_deg < MIN_ELEVATION_DEG else "Lower"
        return f"{action} the camera: its elevation above the table is {elevation_deg:.0f}° (recommended: 30° to 45°)."
    return None


def suggest_moving_back(frame: RGBDFrame, settings: CaptureSettings) -> str | None:
    """Return an instruction if the minimum range explains why no meal was detected or tracked in `frame`."""
    height, width = frame.depth.shape
    central_depth_m = frame.depth_m[height // 4 : -height // 4, width // 4 : -width // 4]
    is_valid = central_depth_m > 0
    is_near_limit = is_valid & (central_depth_m < settings.min_depth_m + MIN_DEPTH_MARGIN_M)
    if is_near_limit.mean() > _OUTLIER_FRACTION or is_valid.mean() < 0.5:
        return f"Move back: the centre of the image lacks depth, and {_format_min_range(settings)}."
    return None


def _format_min_range(settings: CaptureSettings) -> str:
    return f"this camera measures nothing nearer than {settings.min_depth_m * 100:.0f} cm"
