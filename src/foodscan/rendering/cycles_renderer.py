"""The Cycles renderer: a client of blender/worker.py.

Blender runs in a separate process, since its shared libraries conflict with Open3D's.
"""

import base64
import importlib.util
import io
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from typing import Any

import cv2
import numpy as np

from foodscan.errors import FoodscanError, SetupError
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.camera import Camera
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.srgb import to_linear
from foodscan.io.files import encode_npz
from foodscan.paths import get_bundled_directory
from foodscan.rendering.lighting import Light, ShadowMapArea
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.raycast_renderer import RaycastRenderer

# Distinguishes the worker's responses from Blender's other output. blender/worker.py describes the protocol.
RESPONSE_PREFIX = b"foodscan:"
LOG_TAIL_LINE_COUNT = 3
MIN_BLENDER_VERSION = (3, 4)
# The denoising kernel averages this many samples, which leaves less noise than one sRGB level.
SAMPLES_PER_KERNEL = 400
# Keeps the ratio of two irradiances near 1 where both are near 0.
IRRADIANCE_EPSILON = 0.01

_INSTALL_HINT = "Install Blender {}.{} or later".format(*MIN_BLENDER_VERSION)
_FALLBACK_HINT = "or set render.renderer=raycast with `options=` to render without Blender."


class BlenderProcess:
    """A running worker. It exits when its stdin closes, so it never outlives this process.

    Args:
        command: Starts the worker script; see `build_worker_command`.

    Raises:
        SetupError: Blender fails to start, or is older than `MIN_BLENDER_VERSION`.
    """

    def __init__(self, command: list[str]) -> None:
        self.loaded_scene: object = None
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (open for the lifetime of the worker)
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._log)
        self.close = weakref.finalize(self, _close_process, self.process, self._log)
        try:
            self.version = str(self.send_request("get_version"))
        except FoodscanError as error:
            raise SetupError(
                f"Blender failed to start: {self._describe_exit()}.",
                f"Run `foodscan doctor` for the fix, {_FALLBACK_HINT}",
            ) from error
        if tuple(map(int, re.findall(r"\d+", self.version))) < MIN_BLENDER_VERSION:
            self.close()
            raise SetupError(
                f"{command[0]} is Blender {self.version}, which is too old.", f"{_INSTALL_HINT}, {_FALLBACK_HINT}"
            )

    def send_request(self, method_name: str, **arguments: Any) -> np.ndarray:
        """Call the worker's method `method_name` with `arguments`, converted to arrays, and return its result."""
        assert self.process.stdin and self.process.stdout
        payload = encode_npz(request=method_name, **arguments)
        try:
            with suppress(OSError):  # A terminated worker is reported below, with its log.
                self.process.stdin.write(base64.b64encode(payload) + b"\n")
                self.process.stdin.flush()
            for line in self.process.stdout:
                if line.startswith(RESPONSE_PREFIX) and line.endswith(b"\n"):
                    return np.load(io.BytesIO(base64.b64decode(line.removeprefix(RESPONSE_PREFIX))))
                self._log.write(line.lstrip())  # Blender 3 reports script errors on stdout.
        except BaseException:
            # An unread response would be matched to the next request.
            self.process.kill()
            self.process.wait()
            raise
        # This message is stored as an item's note, so it names no parameter or flag.
        raise FoodscanError(
            f"Blender crashed: {self._describe_exit()}. Run again, or set the pipeline option render.renderer=raycast "
            "to render without Blender."
        )

    def _describe_exit(self) -> str:
        """Wait for the worker to exit, and return its exit status and the last lines of its log."""
        exit_status = self.process.wait()
        self._log.seek(0)
        lines = [line.strip() for line in self._log.read().decode(errors="replace").splitlines() if line.strip()]
        return "; ".join([f"exit status {exit_status}", *lines[-LOG_TAIL_LINE_COUNT:]])


def _close_process(process: subprocess.Popen, log: io.IOBase) -> None:
    with suppress(OSError, ValueError):
        process.communicate()
    log.close()


_blender_process: BlenderProcess | None = None


def get_blender_process() -> BlenderProcess:
    """Return this process's Blender worker, starting one if none is running."""
    global _blender_process
    if _blender_process is None or _blender_process.process.poll() is not None:
        _blender_process = BlenderProcess(build_worker_command(str(get_bundled_directory("blender") / "worker.py")))
    return _blender_process


def build_worker_command(script_path: str) -> list[str]:
    """Return the command that runs `script_path` with the bpy module, or else with the `blender` executable."""
    if importlib.util.find_spec("bpy"):
        return [sys.executable, script_path]
    if executable := shutil.which("blender"):
        return [executable, "--background", "--factory-startup", "--python-exit-code", "1", "--python", script_path]
    raise SetupError(
        "Cycles requires Blender, but no `blender` executable is on the PATH.", f"{_INSTALL_HINT}, {_FALLBACK_HINT}"
    )


def check_blender() -> str:
    """Start Blender and return its version, or raise `SetupError` with the fix."""
    return get_blender_process().version


def build_scene_arguments(dish: Mesh, light: Light, options: RenderOptions, thread_count: int) -> dict[str, Any]:
    """Return the arguments of the worker's `load_scene` for `dish` under `light`."""
    return {
        "vertices": dish.vertices.astype(np.float32),
        "faces": dish.faces.astype(np.int32),
        "normals": dish.vertex_normals.astype(np.float32),
        "colours": to_linear(dish.colours),
        "table_centre": ShadowMapArea.from_dish(dish).centre,
        "sample_count": options.samples,
        "use_gpu": options.gpu,
        "thread_count": thread_count,
        **vars(light),
    }


class CyclesRenderer:
    """Path traces the irradiance in each view of one dish, and denoises it with the baked irradiance as a guide.

    A few samples per pixel are unbiased but noisy. Their ratio to the baked irradiance is smooth, so blurring that
    ratio removes the noise and no detail. The blur radius decreases as the sample count increases.

    Args:
        guide: The ray-casting renderer of the same dish and light.
        scene_arguments: The result of `build_scene_arguments`.
    """

    def __init__(self, guide: RaycastRenderer, scene_arguments: dict[str, Any]) -> None:
        self.guide, self._scene_arguments = guide, scene_arguments

    def render_dish(self, camera: Camera, table_colour: FloatArray) -> FloatArray:
        """Return the (2 height, 2 width, 4) premultiplied RGBA image of the dish on a table of `table_colour`."""
        traced = self.render_irradiance(camera, table_colour)
        baked = self.guide.render_irradiance(camera, table_colour)
        sigma_px = np.sqrt(SAMPLES_PER_KERNEL / self._scene_arguments["sample_count"] / (4 * np.pi))
        # Each image is weighted by the other's alpha, so that both are averaged over the same pixels.
        blurred_traced = cv2.GaussianBlur(traced * baked[..., 3:], (0, 0), sigma_px) + IRRADIANCE_EPSILON
        blurred_baked = cv2.GaussianBlur(baked * traced[..., 3:], (0, 0), sigma_px) + IRRADIANCE_EPSILON
        correction = cv2.resize(blurred_traced / blurred_baked, None, fx=2, fy=2)
        return self.guide.render_dish(camera, table_colour) * correction

    def render_irradiance(self, camera: Camera, table_colour: FloatArray) -> FloatArray:
        """Return the (height, width, 4) premultiplied RGBA image of the path-traced irradiance on the dish."""
        blender = get_blender_process()
        if blender.loaded_scene is not self._scene_arguments:
            blender.send_request("load_scene", **self._scene_arguments)
            blender.loaded_scene = self._scene_arguments
        return blender.send_request(
            "render_irradiance",
            size=(camera.width, camera.height),
            intrinsics=camera.K,
            camera_to_world=camera.camera_to_world,
            table_colour=table_colour,
        )
