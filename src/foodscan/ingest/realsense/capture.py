"""Guided recording of a meal, with live feedback on distance, elevation and coverage."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Any

from foodscan.diagnostics import Diagnostic
from foodscan.errors import ScanError, SetupError, UsageError
from foodscan.fusion.options import FusionOptions
from foodscan.fusion.poses import compute_coverage_deg
from foodscan.fusion.quality import check_coverage
from foodscan.fusion.tracker import Tracker
from foodscan.geometry.rgbd import DownsampledFrame, RGBDFrame
from foodscan.ingest.realsense.aiming import compute_nearest_depth_m, suggest_aim_correction, suggest_moving_back
from foodscan.ingest.realsense.device import (
    FRAMES_PER_S,
    CaptureSettings,
    configure_close_range,
    get_capture_settings,
    open_frame_stream,
)
from foodscan.ingest.realsense.playback import read_recording
from foodscan.ingest.realsense.streams import load_sdk
from foodscan.io.files import write_atomically
from foodscan.segmentation.meal_region import find_meal_region

# Recording starts after one second of correct aim, by which time auto-exposure has converged too.
STEADY_FRAME_COUNT = FRAMES_PER_S
# A revolution is complete when no gap between views is wider than this.
MAX_GAP_DEG = 20
# After a failed write, the SDK stops recording, keeps streaming, and only sends a notification with this text.
_RECORDING_STOPPED = "Stopping recording"
_WRITE_FAILURE_FIX = "Nothing was saved. Check the free disk space, and record the meal again."


def record_meal(device: Any, path: Path, timeout_s: float, show_guidance: Callable[[str], object]) -> list[Diagnostic]:
    """Record from correct aim until a full revolution, the timeout or Ctrl-C. Return the file's diagnostics.

    Args:
        device: A camera from `find_camera`.
        path: The `.db3` file to write. It is not created if no meal was recorded, or if a write failed.
        timeout_s: The maximum duration, including the time spent aiming.
        show_guidance: Called once per frame with an instruction for the operator.
    """
    options = FusionOptions()
    tracker, settings = Tracker(options.max_views), get_capture_settings(device)
    aim_guidance = "The camera sent no frames."
    with write_recording_atomically(path) as partial_path:
        with (
            configure_close_range(device),
            _open_recorder(device, partial_path) as (resume_recording, write_errors),
            open_frame_stream(device) as frames,
            suppress(KeyboardInterrupt),
        ):
            deadline_s = time.monotonic() + timeout_s
            frames = takewhile(lambda _: time.monotonic() < deadline_s and not write_errors, frames)
            for aim_guidance in _guide_aiming(frames, settings):
                show_guidance(aim_guidance)
            resume_recording()
            for progress_message in _guide_revolution(frames, settings, tracker):
                show_guidance(progress_message)
        if write_errors:
            coverage_deg = compute_coverage_deg(tracker.odometry_poses, MAX_GAP_DEG)
            raise SetupError(
                f"Recording stopped at {coverage_deg:.0f}° of 360°, because the SDK could not write {path}: "
                f"“{write_errors[0]}”.",
                _WRITE_FAILURE_FIX,
            )
        if tracker.meal_region is None:
            raise ScanError(
                f"Nothing was recorded, because the camera was never aimed at a meal correctly. {aim_guidance}"
            )
        # A second Ctrl-C skips the verification, which `process` repeats, and must not discard the recording.
        with suppress(KeyboardInterrupt):
            tracker = _track_recording(partial_path, options)
    return check_coverage(tracker, options.min_turn_deg)


@contextmanager
def write_recording_atomically(path: Path) -> Iterator[Path]:
    """Yield a hidden path to record to, which is renamed to the `.db3` file `path` on success."""
    if path.suffix != ".db3":
        raise UsageError(f"The RealSense SDK writes only .db3 recordings. Use the name {path.with_suffix('.db3')}.")
    with write_atomically(path) as partial_path:
        partial_path.unlink(missing_ok=True)  # A killed process may have left this file.
        try:
            yield partial_path
        finally:
            for suffix in ("-wal", "-shm", "-journal"):  # SQLite leaves these after a failed write.
                partial_path.with_name(partial_path.name + suffix).unlink(missing_ok=True)


@contextmanager
def _open_recorder(device: Any, path: Path) -> Iterator[tuple[Callable[[], None], list[str]]]:
    """Yield a function that starts the recording, and a list to which the SDK's writer thread appends its errors."""
    write_errors: list[str] = []

    def handle_notification(notification: Any) -> None:
        if _RECORDING_STOPPED in notification.description:
            write_errors.append(notification.description)

    recorder: Any = None
    try:
        # The recorder takes over the callback that a sensor has when it starts.
        for sensor in device.sensors:
            sensor.set_notifications_callback(handle_notification)
        recorder = load_sdk().recorder(str(path), device)
        recorder.pause()
        # A bound method would keep the recorder alive.
        yield lambda: recorder.resume(), write_errors
    except RuntimeError as error:
        raise SetupError(
            f"The camera failed to record ({error}). Close other programs that use it, use a USB 3 port, "
            "and check the free disk space."
        ) from error
    finally:
        recorder = None  # The destructor writes the pending frames and finalises the file.


def _track_recording(path: Path, options: FusionOptions) -> Tracker:
    """Track the frames that the finished file contains, as `process` will. Raise `SetupError` if it is unreadable."""
    tracker = Tracker(options.max_views)
    try:
        with closing(read_recording(path, None)) as frames:
            for frame in frames:
                tracker.track_frame(frame)
    except ScanError as error:
        raise SetupError(f"The recording failed verification: {error}", _WRITE_FAILURE_FIX) from error
    return tracker


def _guide_aiming(frames: Iterator[RGBDFrame], settings: CaptureSettings) -> Iterator[str]:
    """Yield an instruction per frame, until the aim is correct in `STEADY_FRAME_COUNT` consecutive frames."""
    nominal_distance_cm = (settings.min_distance_m + settings.max_distance_m) * 50
    steady_count = 0
    for frame in frames:
        meal_region = find_meal_region(DownsampledFrame.from_frame(frame))
        correction: str | None
        if meal_region is None:
            correction = (
                suggest_moving_back(frame, settings) or f"Aim down at the meal from about {nominal_distance_cm:.0f} cm."
            )
        else:
            nearest_depth_m = compute_nearest_depth_m(frame, meal_region.to_camera, meal_region.radius_m)
            correction = suggest_aim_correction(meal_region.to_camera, settings, nearest_depth_m)
        steady_count = 0 if correction else steady_count + 1
        yield correction or "The aim is correct. Hold the camera still."
        if steady_count == STEADY_FRAME_COUNT:
            return


def _guide_revolution(frames: Iterator[RGBDFrame], settings: CaptureSettings, tracker: Tracker) -> Iterator[str]:
    """Track `frames` and yield the progress after each one, until the coverage is 360°."""
    for frame in frames:
        if tracker.track_frame(frame) and tracker.meal_region is not None:
            nearest_depth_m = compute_nearest_depth_m(frame, tracker.pose, tracker.meal_region.radius_m)
            correction = suggest_aim_correction(tracker.pose, settings, nearest_depth_m)
        else:
            correction = (
                suggest_moving_back(frame, settings) or "Tracking lost: go back a little, and move more slowly."
            )
        coverage_deg = compute_coverage_deg(tracker.odometry_poses, MAX_GAP_DEG)
        if round(coverage_deg) == 360:
            yield "Recorded 360° of 360°. Verifying the file."
            return
        yield f"Recording: {coverage_deg:.0f}° of 360°. {correction or 'Continue the revolution.'}"
