"""Helpers for the tests that start, kill and compare runs."""

import time

from foodscan.pipeline.cache import VERIFIED_FILES_FILE

SMALL_OVERRIDES = (
    "render.renderer=raycast",
    "render.views=1",
    "render.width=32",
    "render.height=32",
    "geometry.cell_mm=3",
)
TIMEOUT_S = 120
POLL_INTERVAL_S = 0.02


def read_file_contents(directory):
    """Return the bytes of every file by relative path, including hidden files and the cache, except its timestamps."""
    paths = (path for path in directory.rglob("*") if path.is_file() and path.name != VERIFIED_FILES_FILE)
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def wait_until(predicate):
    """Poll until `predicate()` is true. Fail after `TIMEOUT_S`."""
    deadline_s = time.monotonic() + TIMEOUT_S
    while not predicate():
        assert time.monotonic() < deadline_s, f"The condition was still false after {TIMEOUT_S} s."
        time.sleep(POLL_INTERVAL_S)
