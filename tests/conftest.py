"""Fixtures available to every test."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
# Test files run in parallel, one on each core.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def shared_directory():
    """The directory of phantoms and third-party scans beside the checkout."""
    directory = ROOT.parent / "shared"
    if not directory.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("requires the test scans in ../shared")
    return directory


@pytest.fixture(scope="session")
def run_cli():
    """A function that runs the installed command, and asserts its exit status and the absence of a traceback."""

    def run_command(*arguments, expected_status=0):
        command = [Path(sys.executable).with_name("foodscan"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "Traceback" not in result.stderr, result.stderr
        assert result.returncode == expected_status, result.stdout + result.stderr
        return result

    return run_command


@pytest.fixture(scope="session")
def turntable_scene():
    from support.rgbd_scenes import make_turntable_scene  # Imports Open3D, which most tests do not need.

    return make_turntable_scene()


@pytest.fixture(scope="session")
def revolution_frames():
    """The frames of a full revolution of `turntable_scene`, in steps of 10°."""
    from support.rgbd_scenes import render_full_revolution

    return render_full_revolution()
