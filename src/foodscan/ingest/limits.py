"""Input size limits. The readers apply them to declared counts, so an oversized file is rejected before decoding."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foodscan.errors import ScanError

MAX_MESH_BYTES = 10**9
MAX_ELEMENT_COUNT = 10**7
# For all the textures of one mesh file. Pillow limits each to 178 million pixels.
MAX_TOTAL_TEXTURE_PIXELS = 16 * 8192 * 8192
MAX_FRAME_PIXELS = 4096 * 4096
# Over half an hour at 30 frames per second.
MAX_FRAME_COUNT = 60_000
_ALLOCATION_LIMIT_LOCK = threading.Lock()
_REDUCE_RESOLUTION = "Export it at a lower resolution: 1 mm is sufficient."


def check_byte_count(size_bytes: int) -> None:
    """Raise `ScanError` if a mesh file, or the data that it decompresses to, is too large."""
    if size_bytes > MAX_MESH_BYTES:
        raise ScanError(
            f"The mesh data is {size_bytes / 1e9:.2f} GB, which exceeds the limit of {MAX_MESH_BYTES / 1e9:.0f} GB. "
            + _REDUCE_RESOLUTION
        )


def check_element_count(element_count: int) -> None:
    """Raise `ScanError` if a mesh file has too many faces or points."""
    if element_count > MAX_ELEMENT_COUNT:
        raise ScanError(
            f"The mesh file has {element_count:,} faces or points, which exceeds the limit of {MAX_ELEMENT_COUNT:,}. "
            + _REDUCE_RESOLUTION
        )


@contextmanager
def limit_allocations() -> Iterator[None]:
    """Raise `ScanError` if the block allocates over `MAX_MESH_BYTES`. Only Linux enforces this.

    This is for a decoder that does not expose its output size. The limit is process-wide, so keep the block short.
    """
    if sys.platform != "linux":
        yield
        return
    import psutil

    process = psutil.Process()
    with _ALLOCATION_LIMIT_LOCK:
        soft_limit, hard_limit = process.rlimit(psutil.RLIMIT_DATA)
        limit_bytes = process.memory_info().data + MAX_MESH_BYTES
        if soft_limit == psutil.RLIM_INFINITY or limit_bytes < soft_limit:
            process.rlimit(psutil.RLIMIT_DATA, (limit_bytes, hard_limit))
        try:
            yield
        except MemoryError as error:
            raise ScanError(
                f"The decompressed mesh data exceeds the limit of {MAX_MESH_BYTES / 1e9:.0f} GB. {_REDUCE_RESOLUTION}"
            ) from error
        finally:
            process.rlimit(psutil.RLIMIT_DATA, (soft_limit, hard_limit))


def check_frame_count(frame_count: float) -> None:
    """Raise `ScanError` if tracking `frame_count` frames would take hours."""
    if frame_count > MAX_FRAME_COUNT:
        raise ScanError(
            f"The scan has {frame_count:,.0f} frames, which exceeds the limit of {MAX_FRAME_COUNT:,} frames. "
            "Record only one revolution of the meal."
        )


def check_frame_size(width: int, height: int, path: Path) -> None:
    """Raise `ScanError` if the frame at `path` is larger than that of any depth camera."""
    if width * height > MAX_FRAME_PIXELS:
        raise make_frame_size_error(f"{path} ({width} × {height})")


def make_frame_size_error(subject: str) -> ScanError:
    """Return the error for `subject`, an image or a stream, that exceeds `MAX_FRAME_PIXELS`."""
    return ScanError(f"{subject} exceeds the limit of {MAX_FRAME_PIXELS:,} pixels per frame. Export smaller frames.")
