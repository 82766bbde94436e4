"""The Cycles renderer and the lifecycle of its Blender process."""

import select
import subprocess
import sys

import numpy as np
import pytest

from foodscan.errors import FoodscanError, SetupError
from foodscan.paths import get_bundled_directory
from foodscan.rendering import cycles_renderer
from foodscan.rendering.cycles_renderer import BlenderProcess, build_worker_command, check_blender, get_blender_process
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.views import SceneRenderer
from support.analytic_meals import assemble_meal, make_ball, make_ball_on_slab, make_slab, render_small_views

# Runs the worker in real Blender, with a mock CUDA device that is out of memory.
OUT_OF_MEMORY_GPU_SCRIPT = """
import runpy, types, bpy, _cycles

list_devices = _cycles.available_devices
mock_gpu = ("Card", "CUDA", "CUDA_Card_0000:01:00", False, False, False, False, True, True, False)
_cycles.available_devices = lambda backend: (
    list_devices(backend) + (mock_gpu[: len(list_devices(backend)[0])],) * (backend == "CUDA")
)
other_backends = _cycles.get_device_types()[2:]
_cycles.get_device_types = lambda: (True, True, *other_backends)
real_operators, used_devices = bpy.ops, []

def render_or_fail(**arguments):
    preferences = bpy.context.preferences.addons["cycles"].preferences
    uses_gpu = bpy.context.scene.cycles.device == "GPU" and preferences.has_active_device()
    used_devices.append(preferences.compute_device_type if uses_gpu else "CPU")
    if uses_gpu:
        raise RuntimeError("Error: System is out of GPU memory")
    real_operators.render.render(**arguments)

bpy.ops = types.SimpleNamespace(wm=real_operators.wm, render=types.SimpleNamespace(render=render_or_fail))
worker = runpy.run_path({worker_path!r})
worker["Worker"].get_used_devices = lambda self: used_devices
worker["serve_requests"]()
"""


def test_path_traced_and_baked_irradiance_agree():
    # The vertex normals of an 8-vertex box are tilted across its top face, which Cycles darkens. Scans are dense.
    meal = assemble_meal(make_slab(subdivision_count=5), make_ball())
    (view,) = render_small_views(meal, views=1, rgb=False, framing="crop", roll_deg=180)
    renderer = SceneRenderer(meal.dish, RenderOptions(views=1, samples=128, gpu=False), (0,), 1).dish_renderer
    table_colour = np.array([0.6, 0.3, 0.1])

    traced = renderer.render_irradiance(view.camera, table_colour)
    baked = renderer.guide.render_irradiance(view.camera, table_colour)

    pixels = np.indices(view.mask.shape).reshape(2, -1)
    centroids = [np.average(pixels, axis=1, weights=image[..., 3].ravel()) for image in (traced, baked)]
    assert np.abs(centroids[0] - centroids[1]).max() < 0.02
    assert np.abs(traced[..., 3] - baked[..., 3]).max() < 0.1
    for label in (1, 2):
        mask = view.mask == label
        assert traced[mask].mean(axis=0) == pytest.approx(baked[mask].mean(axis=0), rel=0.01)


def test_blender_process_is_reused_without_retaining_state():
    (first_view,) = render_small_views(make_ball_on_slab(), views=1, renderer="cycles")
    blender = get_blender_process()
    render_small_views(assemble_meal(make_slab(), make_ball([0, 0, 0.05], 0.05)), views=1, renderer="cycles")
    (repeated_view,) = render_small_views(make_ball_on_slab(), views=1, renderer="cycles", thread_count=2)
    assert get_blender_process() is blender
    assert (first_view.rgb == repeated_view.rgb).all()
    assert "bpy" not in sys.modules


def test_gpu_is_selected_and_falls_back_to_cpu_on_failure(monkeypatch, tmp_path):
    (cpu_view,) = render_small_views(make_ball_on_slab(), views=1, renderer="cycles")
    script_path = tmp_path / "out_of_memory_gpu.py"
    worker_path = get_bundled_directory("blender") / "worker.py"
    script_path.write_text(OUT_OF_MEMORY_GPU_SCRIPT.format(worker_path=str(worker_path)))
    blender = BlenderProcess(build_worker_command(str(script_path)))
    monkeypatch.setattr(cycles_renderer, "_blender_process", blender)
    for _ in range(2):
        (view,) = render_small_views(make_ball_on_slab(), views=1, renderer="cycles", gpu=True)
        assert (view.rgb == cpu_view.rgb).all()
    assert blender.send_request("get_used_devices").tolist() == ["CUDA", "CPU", "CPU"]
    blender.close()


def test_crash_reports_its_cause_and_blender_restarts():
    crashed_blender = get_blender_process()
    with pytest.raises(FoodscanError, match=r"Blender crashed.*no_such_request.*raycast"):
        crashed_blender.send_request("no_such_request")
    assert check_blender()[0].isdigit()
    assert get_blender_process() is not crashed_blender


def test_blender_exits_when_its_parent_is_killed():
    # The worker inherits the pipe's write end, so the pipe closes only after both processes have exited.
    script = (
        "import functools, os, subprocess, time; from foodscan.rendering import cycles_renderer;"
        "subprocess.Popen = functools.partial(subprocess.Popen, pass_fds=[os.dup(1)]);"
        "print(cycles_renderer.check_blender(), flush=True); time.sleep(300)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        assert parent.stdout.readline()
        parent.kill()
        assert select.select([parent.stdout], [], [], 60)[0]
        assert parent.stdout.read() == b""


def test_missing_blender_error_names_raycast_renderer(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "bpy", None)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SetupError, match="renderer=raycast"):
        build_worker_command("worker.py")


def test_startup_failure_reports_its_cause():
    with pytest.raises(SetupError, match=r"libXi\.so\.6.*raycast"):
        BlenderProcess([sys.executable, "-c", "raise ImportError('libXi.so.6: cannot open shared object file')"])
