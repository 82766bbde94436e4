"""Reads every frame of a RealSense recording, `.bag` or `.db3`, through the SDK's playback device.

The SDK's pipeline class is not used. It begins reading as soon as one sensor has started, and drops the other sensor's
frames until that has started too.
"""

import sqlite3
import time
from collections import deque
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from foodscan.errors import ScanError
from foodscan.geometry.rgbd import RGBDFrame
from foodscan.ingest.limits import check_frame_count
from foodscan.ingest.realsense.streams import FrameConverter, load_sdk

_SQLITE_MAGIC = b"SQLite format 3"
# A depth frame stops waiting for its colour frame once the depth stream leads by this many frames.
_MAX_LAG_FRAMES = 4
# A larger difference between timestamps means that the streams use different clocks.
_MAX_CLOCK_OFFSET_MS = 5000
_MIN_FRAME_BYTES = 20_000
_POLL_INTERVAL_MS = 10
# Playback is known to hang on some files. No disk is this slow.
_STALL_TIMEOUT_S = 30
# Playback blocks while the queue is full, but drops frames once 32 of one stream are held.
_QUEUE_CAPACITY = 24


class _TimestampedImage(NamedTuple):
    timestamp_ms: float
    image: np.ndarray


def read_recording(path: Path, metres_per_unit: float | None) -> Generator[RGBDFrame]:
    """Yield every depth frame once, with the colour frame that is nearest in time.

    Args:
        path: A `.bag` or `.db3` file. The format is detected from its content.
        metres_per_unit: Overrides the recorded depth scale.
    """
    try:
        with _open_playable_path(path) as playable_path:
            # A colour stream may be declared and contain no frames.
            for include_colour in (True, False):
                frame_count = yield from _play_recording(playable_path, include_colour, metres_per_unit)
                if frame_count:
                    return
    except (RuntimeError, sqlite3.Error) as error:
        reason = str(error).partition("\n")[0].rpartition("Reason: ")[2]
        raise ScanError(
            f"{path} is truncated or corrupt, or is not a RealSense recording ({reason}). Copy or record it again."
        ) from error
    except ScanError as error:
        raise ScanError(f"{path} cannot be read. {error}") from error
    raise ScanError(f"{path} contains no depth frames. Make a longer recording.")


def pair_by_timestamp(sdk_frames: Iterable[Any], has_colour: bool) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
    """Yield each depth image with the colour image that is nearest in time.

    Args:
        sdk_frames: The frames of both streams, in the order of the file.
        has_colour: Whether there is a colour stream. If so, depth images from well before its start are skipped.
    """
    depth_queue: deque[_TimestampedImage] = deque(maxlen=_MAX_LAG_FRAMES + 1)
    colour_queue: deque[_TimestampedImage] = deque(maxlen=2 * _MAX_LAG_FRAMES)

    def pop_oldest_pair() -> tuple[np.ndarray, np.ndarray | None]:
        depth = depth_queue.popleft()
        if not colour_queue:
            return depth.image, None
        nearest_colour = min(colour_queue, key=lambda colour: abs(colour.timestamp_ms - depth.timestamp_ms))
        return depth.image, nearest_colour.image

    def has_later_colour() -> bool:
        if not colour_queue:
            return False
        return 0 <= colour_queue[-1].timestamp_ms - depth_queue[0].timestamp_ms <= _MAX_CLOCK_OFFSET_MS

    for sdk_frame in sdk_frames:
        is_depth = sdk_frame.profile.stream_type().name == "depth"
        queue = depth_queue if is_depth else colour_queue
        queue.append(_TimestampedImage(sdk_frame.timestamp, np.array(sdk_frame.get_data())))
        if has_colour and not colour_queue:
            continue
        if (
            depth_queue
            and not is_depth
            and abs(depth_queue[-1].timestamp_ms - sdk_frame.timestamp) > _MAX_CLOCK_OFFSET_MS
        ):
            # The clocks differ, so pair by file order.
            while depth_queue:
                yield depth_queue.popleft().image, colour_queue[-1].image
        while depth_queue and (len(depth_queue) > _MAX_LAG_FRAMES or has_later_colour()):
            yield pop_oldest_pair()
    while depth_queue and (colour_queue or not has_colour):
        yield pop_oldest_pair()


def _play_recording(path: Path, include_colour: bool, metres_per_unit: float | None) -> Generator[RGBDFrame, None, int]:
    """Yield the frames, and return their count."""
    frame_count = 0
    with _open_playback(path, include_colour) as (playback, profiles, sdk_frames):
        converter = FrameConverter(playback, profiles, metres_per_unit)
        check_frame_count(_estimate_frame_count(path, playback, profiles))
        for depth, colour in pair_by_timestamp(sdk_frames, has_colour=len(profiles) > 1):
            frame_count += 1
            yield converter.build_frame(depth, colour)
    return frame_count


def _estimate_frame_count(path: Path, playback: Any, profiles: Sequence[Any]) -> float:
    """Return duration × frame rate, capped by the file size, because the duration includes pauses."""
    frames_per_s = next(profile.fps() for profile in profiles if profile.stream_type().name == "depth")
    return min(playback.get_duration().total_seconds() * frames_per_s, path.stat().st_size / _MIN_FRAME_BYTES)


@contextmanager
def _open_playable_path(path: Path) -> Iterator[Path]:
    """Yield `path` or a link to it, with the suffix of its format. The SDK selects by case-sensitive suffix."""
    with path.open("rb") as file:
        suffix = ".db3" if file.read(len(_SQLITE_MAGIC)) == _SQLITE_MAGIC else ".bag"
    if suffix == ".db3":
        _check_database_integrity(path)
    if path.suffix == suffix:
        yield path
        return
    with TemporaryDirectory() as directory:
        link_path = Path(directory, f"recording{suffix}")
        link_path.symlink_to(path.resolve())
        yield link_path


def _check_database_integrity(path: Path) -> None:
    """Raise `RuntimeError` for a truncated or corrupt `.db3`, which the SDK would play without an error."""
    # `immutable` prevents SQLite from writing journal files beside the scan.
    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        (page_count,) = database.execute("PRAGMA page_count").fetchone()
        (page_bytes,) = database.execute("PRAGMA page_size").fetchone()
        if page_count == 0 or path.stat().st_size < page_count * page_bytes:
            raise RuntimeError("the end of the file is missing")
        if database.execute("PRAGMA quick_check(1)").fetchone()[0] != "ok":
            raise RuntimeError("SQLite's integrity check failed")


@contextmanager
def _open_playback(path: Path, include_colour: bool) -> Iterator[tuple[Any, list[Any], Iterator[Any]]]:
    """Yield the playback device, the profiles of the opened streams, and their frames in the order of the file."""
    rs = load_sdk()
    playback, queue = rs.context().load_device(str(path)), rs.frame_queue(_QUEUE_CAPACITY)
    # Real-time playback drops the frames that a slow consumer misses.
    playback.set_real_time(False)
    pending_streams = {rs.stream.depth, rs.stream.color} if include_colour else {rs.stream.depth}
    sensors, profiles = list[Any](), list[Any]()
    for sensor in playback.sensors:
        profiles_by_stream = {
            profile.stream_type(): profile for profile in sensor.profiles if profile.stream_type() in pending_streams
        }
        if profiles_by_stream:
            pending_streams -= profiles_by_stream.keys()
            sensor.open(list(profiles_by_stream.values()))
            sensors.append(sensor)
            profiles += profiles_by_stream.values()
    # Playback stays paused until every sensor has started, and then resumes from the first frame.
    playback.pause()
    try:
        for sensor in sensors:
            sensor.start(queue=queue)
        _wait_for_reader_thread(playback)
        yield playback, profiles, _iterate_sdk_frames(playback, queue)
    finally:
        _stop_sensors(sensors, queue)
        _wait_for_reader_thread(playback)


def _wait_for_reader_thread(playback: Any) -> None:
    """Block until the SDK's reader thread has run its pending commands. It crashes if the device is freed earlier."""
    playback.pause()


def _iterate_sdk_frames(playback: Any, queue: Any) -> Iterator[Any]:
    stopped_status = load_sdk().playback_status.stopped
    playback.resume()
    wait_start_s = time.monotonic()
    while True:
        # The status is read first, so that a frame that arrives just before the end is not missed.
        has_ended = playback.current_status() == stopped_status
        has_frame, sdk_frame = queue.try_wait_for_frame(_POLL_INTERVAL_MS)
        if has_frame:
            yield sdk_frame
            wait_start_s = time.monotonic()
        elif has_ended:
            return
        elif time.monotonic() - wait_start_s > _STALL_TIMEOUT_S:
            raise RuntimeError(f"playback stalled for {_STALL_TIMEOUT_S} s")


def _stop_sensors(sensors: Sequence[Any], queue: Any) -> None:
    """Stop and close `sensors` while draining `queue`, because a sensor that is blocked on a full queue cannot stop."""
    with ThreadPoolExecutor(1) as executor:
        for sensor in sensors:
            stop_future = executor.submit(sensor.stop)
            while not stop_future.done():
                queue.try_wait_for_frame(1)
    for sensor in sensors:
        sensor.close()
