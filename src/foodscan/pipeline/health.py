"""Installation checks for `foodscan doctor`. Every probe has its own process, because some libraries conflict."""

import re
import shlex
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.resources import files
from importlib.util import find_spec

PROBE_TIMEOUT_S = 120

# Python statements that print a version on success.
_PROBES = {
    "geometry": "import foodscan.pipeline.measure_job, scipy; print('SciPy', scipy.__version__)",
    "sampling": "import foodscan.pipeline.render_job, embreex; print('embreex', embreex.__version__)",
    "PCD": "import open3d; print('Open3D', open3d.__version__)",
    "Blender": "from foodscan.rendering.cycles_renderer import check_blender; print(check_blender())",
    "RealSense": "import pyrealsense2, importlib.metadata as m; print('pyrealsense2', m.version('pyrealsense2'))",
    "cluster": "import foodscan.execution.dask_executor, distributed; print('Dask', distributed.__version__)",
    "training": (
        "import foodscan.learn.training, torch; "
        "print(f'PyTorch {torch.__version__}, with {torch.cuda.device_count() or \"no\"} CUDA GPU(s)')"
    ),
}
_PROCESSING_PROBES = ("geometry", "sampling", "Blender")
# A probe reports a SetupError by this status. It prints the problem without the fix, since `doctor` has a fuller one.
_SETUP_ERROR_STATUS = 78
_PROBE_SCRIPT = """
import sys
from foodscan.errors import SetupError
try:
    {statement}
except SetupError as error:
    print(error.args[0], file=sys.stderr)
    sys.exit({setup_error_status})
"""
# The dynamic loader's error, which Python passes on only as text.
_MISSING_SHARED_LIBRARY = re.compile(r"(lib[^\s/]+\.so[.\d]*): cannot open shared object")


@dataclass(frozen=True)
class CheckResult:
    """The result of one check."""

    name: str
    detail: str
    """The version on success, or else the error."""
    fix: str | None = None
    """None on success."""
    is_required: bool = True
    """Whether the installation's main task needs this: processing meshes or, without the 3D libraries, training."""


def check_installation() -> Iterator[CheckResult]:
    """Yield the result of every check."""
    if is_for_training_only():
        yield _run_probe("training", is_required=True)
        fix = _format_pip_install("foodscan")
        yield CheckResult("processing", "The 3D libraries are not installed.", fix, is_required=False)
        return
    with ThreadPoolExecutor() as thread_pool:
        yield from thread_pool.map(lambda name: _run_probe(name, is_required=name in _PROCESSING_PROBES), _PROBES)


def is_for_training_only() -> bool:
    """Return whether foodscan was installed with PyTorch and without its 3D libraries."""
    return find_spec("torch") is not None and not any(map(find_spec, ("embreex", "manifold3d", "open3d")))


def system_packages() -> dict[str, str]:
    """Return the Debian package of every system library that foodscan's dependencies load, by library name."""
    lines = (files("foodscan") / "system-libraries.txt").read_text().splitlines()
    return dict(line.split() for line in lines if not line.startswith("#"))


def suggest_import_fix(error_text: str) -> str:
    """Return the fix for a failed import, given Python's or the dynamic loader's `error_text`."""
    if match := _MISSING_SHARED_LIBRARY.search(error_text):
        library_name, packages = match[1], system_packages()
        if library_name not in packages:
            return f"Install the package that provides {library_name}. Find it with `apt-file search {library_name}`."
        return f"Run `sudo apt-get install {' '.join(packages.values())}`; without root, see docs/install.md."
    if "No module named" in error_text:
        return _format_pip_install("foodscan")
    return "Reinstall foodscan in a new virtual environment: see docs/install.md."


def _format_pip_install(*arguments: str) -> str:
    # This interpreter's pip resolves "foodscan" to the installed package, and adds only its missing dependencies.
    return f"Run `{shlex.join([sys.executable, '-m', 'pip', 'install', *arguments])}`."


def _run_probe(name: str, *, is_required: bool) -> CheckResult:
    script = _PROBE_SCRIPT.format(statement=_PROBES[name], setup_error_status=_SETUP_ERROR_STATUS)
    try:
        # -P keeps a file in the working directory from shadowing a library.
        probe = subprocess.run(
            [sys.executable, "-P", "-c", script], capture_output=True, text=True, timeout=PROBE_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        detail = f"The check timed out after {PROBE_TIMEOUT_S} s."
        return CheckResult(name, detail, "Check the free disk space and memory.", is_required)
    if probe.returncode == 0:
        return CheckResult(name, probe.stdout.strip().splitlines()[-1])
    error_lines = probe.stderr.strip().splitlines()
    error_text = error_lines[-1] if error_lines else f"The check crashed with exit status {probe.returncode}."
    fix = _suggest_fix(name, error_text, is_setup_error=probe.returncode == _SETUP_ERROR_STATUS)
    return CheckResult(name, error_text, fix, is_required)


def _suggest_fix(probe_name: str, error_text: str, *, is_setup_error: bool) -> str:
    match probe_name:
        case "RealSense" if sys.platform == "darwin":
            return "pyrealsense2 has no macOS build. Process recordings on Linux or Windows, or export them as frames."
        case "cluster":
            return _format_pip_install("foodscan[cluster]")
        case "training" if "torchvision::" in error_text:  # PyTorch names the operator that failed to register.
            reinstall = _format_pip_install("--force-reinstall", "torch", "torchvision")
            return f"torchvision is incompatible with this version of PyTorch. {reinstall}"
        case "training" if is_setup_error and is_for_training_only():
            return "Run `pip install --group training` in foodscan's directory."
        case "training" if is_setup_error:
            return _format_pip_install("foodscan[train]")
        case "Blender" if is_setup_error and not _MISSING_SHARED_LIBRARY.search(error_text):
            return (
                "Run `sudo apt-get install blender python3-numpy`, or put a current `blender` from blender.org on the "
                "PATH. The `raycast` renderer does not need Blender."
            )
    return suggest_import_fix(error_text)
