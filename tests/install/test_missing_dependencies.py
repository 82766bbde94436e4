"""The messages for missing libraries and programs."""

import os
import re
import sys
from pathlib import Path

import pytest

from foodscan.errors import SetupError
from foodscan.paths import get_bundled_directory
from foodscan.pipeline import health
from foodscan.rendering.cycles_renderer import BlenderProcess

OLD_BLENDER = """
import runpy, sys
from unittest.mock import Mock

sys.modules.update(bpy=Mock(app=Mock(version_string="3.0.1")), mathutils=Mock())
runpy.run_path(sys.argv[1], run_name="__main__")
"""
BLENDER_WITHOUT_NUMPY = """print("ModuleNotFoundError: No module named 'numpy'\\n\\nError: script failed"); exit(1)"""


@pytest.fixture
def hide_modules(tmp_path, monkeypatch):
    """A function that makes modules unimportable in the processes that a test starts."""

    def write_sitecustomize(*names):
        (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({names}))")
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)

    return write_sitecustomize


def test_command_names_missing_library(run_cli, hide_modules, tmp_path):
    hide_modules("cv2", "embreex", "manifold3d", "open3d", "scipy", "skimage", "trimesh")
    assert "process" in run_cli("--help").stdout
    assert re.search(r"failed to import \(.*scipy", run_cli("calibrate", tmp_path, expected_status=1).stderr)


def test_doctor_requires_only_training_libraries_on_training_server(run_cli, hide_modules):
    hide_modules("embreex", "manifold3d", "open3d", "timm")
    report = run_cli("doctor", expected_status=1).stdout
    assert "ERROR training     The networks require packages that are not installed: timm." in report
    assert "pip install --group training" in report
    assert "note  processing" in report
    assert "1 to fix" in report


@pytest.mark.parametrize(
    ("error_text", "expected_fix"),
    [
        ("libXi.so.6: cannot open shared object file: No such file or directory", "apt-get install libegl1"),
        ("libnew.so.2: cannot open shared object file: No such file or directory", "apt-file search libnew.so.2"),
        ("No module named 'trimesh'", "-m pip install foodscan"),
        ("numpy.dtype size changed", "new virtual environment"),
    ],
)
def test_import_error_has_suggested_fix(error_text, expected_fix):
    assert expected_fix in health.suggest_import_fix(error_text)


def test_unsupported_blender_version_is_rejected():
    with pytest.raises(SetupError, match=r"Blender 3\.0\.1, which is too old.*3\.4 or later.*raycast"):
        BlenderProcess([sys.executable, "-c", OLD_BLENDER, str(get_bundled_directory("blender") / "worker.py")])


def test_blender_start_error_includes_stdout():
    with pytest.raises(SetupError, match=r"failed to start.*No module named 'numpy'"):
        BlenderProcess([sys.executable, "-c", BLENDER_WITHOUT_NUMPY])


def test_process_checks_for_blender_before_measuring(run_cli, hide_modules, tmp_path, monkeypatch):
    hide_modules("bpy")
    monkeypatch.setenv("PATH", str(tmp_path))
    scans = Path(__file__).parents[2] / "examples" / "scans"
    assert "renderer=raycast" in run_cli("process", scans, "--out", tmp_path / "out", expected_status=1).stderr
    assert not list(tmp_path.rglob("*.ply"))
