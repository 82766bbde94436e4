"""Writes real `.db3` recordings without a camera, through the RealSense SDK's software device."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from foodscan.geometry.camera import Camera
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.ingest.realsense.capture import write_recording_atomically
from foodscan.ingest.realsense.streams import load_sdk
from support.rgbd_scenes import SMALL_CAMERA

FRAMES_PER_S = 30
_BYTES_PER_PIXEL = {"z16": 2, "rgb8": 3, "bgr8": 3, "yuyv": 2}


@dataclass(frozen=True)
class SoftwareSensor:
    """One imager of a software camera."""

    camera: Camera
    """Its `world_to_camera` transforms from the depth imager's coordinate frame."""
    pixel_format: str
    """The SDK's format name: `z16` for depth, and `rgb8`, `bgr8` or `yuyv` for colour."""
    distortion: Sequence[float] = (0, 0, 0, 0, 0)
    """Brown-Conrady coefficients."""


class SoftwareCamera:
    """A RealSense device whose images the caller supplies. The first sensor is depth, and a second is colour."""

    def __init__(self, sensors: Sequence[SoftwareSensor], metres_per_unit: float, serial: str | None = None) -> None:
        rs = load_sdk()
        self.device = rs.software_device()
        self._metres_per_unit, self._frame_number = metres_per_unit, 0
        if serial:
            self.device.register_info(rs.camera_info.serial_number, serial)
        self.streams = [self.create_stream(sensor, index) for index, sensor in enumerate(sensors)]
        depth_sensor, depth_profile = self.streams[0]
        depth_sensor.add_read_only_option(rs.option.depth_units, metres_per_unit)
        for sensor, (_, profile) in zip(sensors[1:], self.streams[1:], strict=True):
            extrinsics = rs.extrinsics()
            extrinsics.rotation = sensor.camera.world_to_camera[:3, :3].T.ravel().tolist()
            extrinsics.translation = sensor.camera.world_to_camera[:3, 3].tolist()
            depth_profile.register_extrinsics_to(profile, extrinsics)

    def send_images(self, *images: np.ndarray) -> None:
        """Send the next image of each stream."""
        rs = load_sdk()
        self._frame_number += 1
        for image, (sensor, profile) in zip(images, self.streams, strict=True):
            frame = rs.software_video_frame()
            frame.bpp = _BYTES_PER_PIXEL[profile.format().name]
            frame.pixels, frame.stride = np.ascontiguousarray(image), frame.bpp * profile.width()
            frame.timestamp, frame.domain = self._frame_number * 1e3 / FRAMES_PER_S, rs.timestamp_domain.hardware_clock
            frame.frame_number, frame.profile, frame.depth_units = self._frame_number, profile, self._metres_per_unit
            sensor.on_video_frame(frame)

    @contextmanager
    def record_to(self, path: Path) -> Iterator[None]:
        """Write the images that are sent inside the context to the `.db3` file `path`."""
        with write_recording_atomically(path) as partial_path:
            recorder = load_sdk().recorder(str(partial_path), self.device)
            for sensor, profile in self.streams:
                sensor.open(profile)
                sensor.start(lambda frame: None)
            try:
                yield
            finally:
                for sensor, _ in self.streams:
                    sensor.stop()
                    sensor.close()
                del recorder  # The destructor finalises the file.

    def create_stream(self, sensor: SoftwareSensor, index: int) -> tuple[Any, Any]:
        """Add a depth (`index` 0) or colour (1) stream without extrinsics, and return its SDK sensor and profile."""
        rs = load_sdk()
        intrinsics, stream = rs.intrinsics(), rs.video_stream()
        (intrinsics.fx, _, intrinsics.ppx), (_, intrinsics.fy, intrinsics.ppy), _ = sensor.camera.K
        intrinsics.width = stream.width = sensor.camera.width
        intrinsics.height = stream.height = sensor.camera.height
        intrinsics.model, intrinsics.coeffs = rs.distortion.brown_conrady, list(sensor.distortion)
        stream.type, stream.index, stream.uid = (rs.stream.depth, rs.stream.color)[index], 0, index
        stream.fmt, stream.bpp = getattr(rs.format, sensor.pixel_format), _BYTES_PER_PIXEL[sensor.pixel_format]
        stream.fps, stream.intrinsics = FRAMES_PER_S, intrinsics
        sdk_sensor = self.device.add_sensor(("Stereo Module", "RGB Camera")[index])
        return sdk_sensor, sdk_sensor.add_video_stream(stream, True).as_video_stream_profile()


def create_software_camera(name="RealSense D435"):
    """Return a D400 camera with the resolution of `SMALL_CAMERA`."""
    camera = SoftwareCamera([SoftwareSensor(SMALL_CAMERA, "z16"), SoftwareSensor(SMALL_CAMERA, "rgb8")], 0.001, "123")
    camera.device.register_info(load_sdk().camera_info.name, name)
    camera.device.register_info(load_sdk().camera_info.product_line, "D400")
    return camera


@contextmanager
def simulate_live_camera(frames, name="RealSense D435"):
    """Yield a device, a guidance callback, and the list of messages that the callback receives.

    Each call of the callback sends the next of `frames`. After the last frame, it raises `KeyboardInterrupt`.
    """
    camera, messages, has_started, pending_frames = (
        create_software_camera(name),
        [],
        threading.Event(),
        iter(frames[1:]),
    )

    def repeat_first_frame():
        while not has_started.wait(0.3):
            if all(sensor.get_active_streams() for sensor, _ in camera.streams):
                camera.send_images(frames[0].depth, frames[0].colour)

    def handle_guidance(message):
        has_started.set()
        startup_thread.join()
        messages.append(message)
        if (frame := next(pending_frames, None)) is None:
            raise KeyboardInterrupt
        camera.send_images(frame.depth, frame.colour)

    startup_thread = threading.Thread(target=repeat_first_frame)
    startup_thread.start()
    try:
        yield camera.device, handle_guidance, messages
    finally:
        has_started.set()
        startup_thread.join()


def write_recording(path: Path, frames: Iterable[RGBDFrame]) -> None:
    """Write one or more `frames` from a single camera to the `.db3` file `path`."""
    frames = iter(frames)
    first_frame = next(frames)
    pixel_formats = ("z16",) if first_frame.colour is None else ("z16", "rgb8")
    sensors = [SoftwareSensor(first_frame.camera, pixel_format) for pixel_format in pixel_formats]
    camera = SoftwareCamera(sensors, first_frame.metres_per_unit, first_frame.serial)
    with camera.record_to(path):
        for frame in chain([first_frame], frames):
            camera.send_images(*(image for image in (frame.depth, frame.colour) if image is not None))
