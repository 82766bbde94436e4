"""Selects a live RealSense camera, configures it for close range, and streams its frames."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from foodscan.errors import SetupError, UsageError
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.ingest.realsense.streams import COLOUR_CONVERSIONS, FrameConverter, get_device_info, load_sdk

# A revolution needs fewer than a hundred keyframes, so a higher rate only enlarges the recording.
FRAMES_PER_S = 15
# Millimetre steps are coarser than the noise at 0.5 m. With this unit, 16 bits still cover 6.5 m.
DEPTH_METRES_PER_UNIT = 0.0001
FRAME_TIMEOUT_MS = 5000
_QUEUE_CAPACITY = 4


@dataclass(frozen=True)
class CaptureSettings:
    """The best resolution, preset and working distance of one camera model for scanning a plate."""

    width_px: int
    min_distance_m: float
    max_distance_m: float
    """Distances are to the table under the meal. Tall food may require more."""
    min_depth_m: float = 0.2
    """The minimum range at `width_px`: a nearer surface is outside the disparity search, and has no depth."""
    preset: str = "high_accuracy"
    """A member of the SDK's `rs400_visual_preset`."""


# Keyed by a pattern for the device name. The minimum range is proportional to focal length × stereo baseline.
_SETTINGS_BY_MODEL = {
    # Without a projector, a plain plate is below the texture threshold of High Accuracy, and of High Density too.
    "D40[15]": CaptureSettings(848, 0.25, 0.45, min_depth_m=0.07, preset="default"),
    "D41[05]": CaptureSettings(1280, 0.55, 0.75, min_depth_m=0.45),
    "D45[567]|D555": CaptureSettings(848, 0.45, 0.7, min_depth_m=0.34),
}
_DEFAULT_SETTINGS = CaptureSettings(848, 0.4, 0.65)


def find_camera(serial: str | None = None, context: Any = None) -> Any:
    """Return a connected camera.

    Args:
        serial: The camera's serial number. If None, exactly one camera must be connected.
        context: The SDK context to query. If None, a new one is created.
    """
    try:
        devices = list((context or load_sdk().context()).query_devices())
    except RuntimeError as error:
        raise SetupError(f"No RealSense camera is accessible ({error}). Check the USB connection.") from error
    if not devices:
        raise SetupError(
            "No RealSense camera was found. Connect one to a USB 3 port, and close the RealSense Viewer. "
            "On Linux, also install librealsense's udev rules. The SDK no longer supports the L515."
        )
    matching_devices = [device for device in devices if serial in (None, get_device_info(device, "serial_number"))]
    if len(matching_devices) != 1:
        serials = ", ".join(str(get_device_info(device, "serial_number")) for device in devices)
        raise UsageError(f"Select a camera with `serial=`. The connected cameras are: {serials}.")
    return matching_devices[0]


def get_capture_settings(device: Any) -> CaptureSettings:
    """Return the settings for the model of `device`."""
    name = get_device_info(device, "name") or ""
    return next(
        (settings for model, settings in _SETTINGS_BY_MODEL.items() if re.search(model, name)), _DEFAULT_SETTINGS
    )


@contextmanager
def configure_close_range(device: Any) -> Iterator[None]:
    """Set the close-range options that `device` supports, and restore their previous values on exit."""
    rs = load_sdk()
    option_values = [
        (rs.option.emitter_enabled, 1),  # A white plate has no texture for stereo matching.
        (rs.option.depth_units, DEPTH_METRES_PER_UNIT),
        (rs.option.auto_exposure_priority, 0),  # Otherwise dim light lengthens the exposure and causes motion blur.
    ]
    advanced_controls = None
    if get_device_info(device, "product_line") == "D400":
        # The preset comes first, because it overwrites other options.
        preset = getattr(rs.rs400_visual_preset, get_capture_settings(device).preset)
        option_values.insert(0, (rs.option.visual_preset, int(preset)))
        # The SDK reports the preset of a newly opened camera as Custom, and setting Custom changes nothing. Only the
        # advanced-mode JSON restores the controls that a preset overwrites.
        with suppress(RuntimeError):
            advanced_controls = rs.serializable_device(device).serialize_json()
    new_values, previous_values = [], []
    for sensor, (option, value) in product(device.sensors, option_values):
        with suppress(RuntimeError):
            if sensor.supports(option) and not sensor.is_option_read_only(option):
                previous_values.append((sensor, option, sensor.get_option(option)))
                new_values.append((sensor, option, value))
    try:
        _set_options(new_values)
        yield
    finally:
        _set_options(previous_values)
        if advanced_controls is not None:
            _call_ignoring_sdk_errors(lambda: rs.serializable_device(device).load_json(advanced_controls))


@contextmanager
def open_frame_stream(device: Any) -> Iterator[Iterator[RGBDFrame]]:
    """Start `device`, and yield an iterator of its latest frames, which ends after `FRAME_TIMEOUT_MS` without one."""
    rs = load_sdk()
    selected_profiles = _select_profiles(device)
    queue = rs.frame_queue(_QUEUE_CAPACITY)
    with ExitStack() as stack:
        for sensor_index, sensor in enumerate(device.sensors):
            # A D405 produces depth and colour with one sensor, which must be opened once for both.
            if profiles := [profile for index, profile in selected_profiles if index == sensor_index]:
                sensor.open(profiles)
                stack.callback(_call_ignoring_sdk_errors, sensor.close)
                # A positional queue is treated as a Python callback, which waits for the GIL.
                sensor.start(queue=queue)
                stack.callback(_call_ignoring_sdk_errors, sensor.stop)
        yield _iterate_latest_frames(queue, FrameConverter(device, [profile for _, profile in selected_profiles]))


def _set_options(option_values: list[tuple[Any, Any, float]]) -> None:
    """Apply each (sensor, option, value)."""
    for sensor, option, value in option_values:
        # Firmware may list an option and still reject it. The recording stores the effective values.
        with suppress(RuntimeError):
            sensor.set_option(option, value)


def _select_profiles(device: Any) -> list[tuple[int, Any]]:
    """Return the sensor index and the best profile for depth, and then for colour."""
    rs, width_px = load_sdk(), get_capture_settings(device).width_px
    available = [(index, profile) for index, sensor in enumerate(device.sensors) for profile in sensor.profiles]
    selected = []
    for stream, formats in ((rs.stream.depth, ["z16"]), (rs.stream.color, list(COLOUR_CONVERSIONS))):
        candidates = [
            (_compute_profile_cost(profile, width_px, formats), sensor_index, profile)
            for sensor_index, profile in available
            if profile.stream_type() == stream and profile.format().name in formats
        ]
        if not candidates:
            raise SetupError(
                f"{get_device_info(device, 'name')} has no supported {stream.name} stream. Use a D405, D415 or D435."
            )
        _, sensor_index, profile = min(candidates, key=lambda candidate: candidate[0])
        selected.append((sensor_index, profile))
    return selected


def _compute_profile_cost(profile: Any, width_px: int, formats: list[str]) -> tuple[int, ...]:
    """Return a sort key that is lowest for a 16:9 image of `width_px`, at `FRAMES_PER_S`, in the first of `formats`."""
    video_profile = profile.as_video_stream_profile()
    # Over USB 2, high resolutions run at a few frames per second, which is too slow for tracking.
    is_too_slow = profile.fps() < 2 * FRAMES_PER_S / 3
    # The height term excludes high-speed modes such as 848 × 100.
    size_error_px = abs(video_profile.width() - width_px) + abs(video_profile.height() - width_px * 9 // 16)
    return is_too_slow, size_error_px, abs(profile.fps() - FRAMES_PER_S), formats.index(profile.format().name)


def _iterate_latest_frames(queue: Any, converter: FrameConverter) -> Iterator[RGBDFrame]:
    images_by_stream: dict[str, np.ndarray] = {}
    while True:
        has_frame, sdk_frame = queue.try_wait_for_frame(FRAME_TIMEOUT_MS)
        if not has_frame:
            return
        while sdk_frame:
            images_by_stream[sdk_frame.profile.stream_type().name] = np.array(sdk_frame.get_data())
            sdk_frame = queue.poll_for_frame()
        if len(images_by_stream) == 2:
            yield converter.build_frame(images_by_stream.pop("depth"), images_by_stream.pop("color"))


def _call_ignoring_sdk_errors(cleanup: Callable[[], object]) -> None:
    """Call `cleanup`. A disconnected camera cannot be stopped, but its recording must still be finalised."""
    with suppress(RuntimeError):
        cleanup()
