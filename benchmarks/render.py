"""Compare both renderers with Cycles at BlenderProc's default settings.

    python benchmarks/render.py [--items DATASET ID ...] [--references DIRECTORY]

Requires Linux and Blender 4. Times are CPU seconds on one thread, in a worker like the pipeline's, without the GPU.
PSNR is computed in sRGB on the final image, against the complete scene path traced to convergence, so it includes
compositing errors. The dishes are two simulated meals, and optionally items of a dataset. One dish takes about four
minutes, or one minute if its reference images are cached.
"""

import argparse
import hashlib
import re
import resource
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import open3d

from foodscan import Dataset
from foodscan.dataset.layout import DEPTH_STEPS_PER_M
from foodscan.execution.executor import ProcessExecutor
from foodscan.geometry.srgb import to_srgb
from foodscan.rendering.cycles_renderer import (
    BlenderProcess,
    build_scene_arguments,
    build_worker_command,
    get_blender_process,
)
from foodscan.rendering.lighting import sample_light
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.views import SceneRenderer, render_views
from foodscan.seeding import create_rng
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.options import MealOptions

SEED = (0, "benchmark")
SIMULATED_CATEGORIES = ("mixed", "burger")
REFERENCE_SAMPLE_COUNT = 1024
# The baseline is too slow to render every view.
COMPARED_VIEW_INDICES = (0, 1)
TIMEOUT_S = 7200


def get_cpu_s():
    """Return the CPU time of this process and of its terminated children."""
    child_usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + child_usage.ru_utime + child_usage.ru_stime


def read_peak_memory_gb(pid):
    """Return the peak resident set size of a running process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e9


def compute_psnr(images, references):
    return 10 * np.log10(255**2 / np.mean((np.array(images, float) - references) ** 2))


@contextmanager
def open_baseline_worker(meal, options):
    """Yield a Blender process that runs render_baseline.py, with the same scene as the renderers."""
    blender = BlenderProcess(build_worker_command(str(Path(__file__).with_name("render_baseline.py"))))
    light = sample_light(options.light_variation, create_rng(*SEED, "light"))
    blender.send_request("load_scene", **build_scene_arguments(meal.dish, light, options, 1))
    yield blender
    blender.close()


def render_full_scene(blender, camera):
    size = camera.width, camera.height
    return blender.send_request("render_scene", size=size, intrinsics=camera.K, camera_to_world=camera.camera_to_world)


def path_trace_views(meal, options, views, configuration_request, **arguments):
    """Return the compared views as complete scenes in linear RGB, and their mean CPU seconds."""
    scene_renderer = SceneRenderer(meal.dish, options.model_copy(update={"renderer": "raycast"}), SEED, 1)
    images, durations_s = [], []
    with open_baseline_worker(meal, options) as blender:
        # A tiny warm-up frame excludes scene construction from the timings.
        blender.send_request("render_scene", size=(4, 4), intrinsics=np.eye(3), camera_to_world=np.eye(4))
        blender.send_request(configuration_request, **arguments)
        for view_index in COMPARED_VIEW_INDICES:
            table, exposure = scene_renderer.sample_table_and_exposure(view_index)
            rgba = np.float32(np.append(table.base, 1) + np.append(table.gain, 0) * table.mipmaps[0][..., None])
            blender.send_request(
                "set_table_texture", rgba=rgba, size_m=table.size_m, angle_rad=table.angle_rad, offset=table.offset
            )
            start_s = blender.send_request("get_cpu_s")
            images.append(exposure * render_full_scene(blender, views[view_index].camera))
            durations_s.append(blender.send_request("get_cpu_s") - start_s)
    return np.array(images), np.mean(durations_s)


def load_reference_images(meal, options, views, cache_directory):
    """Return the converged sRGB images. They are rendered only if `cache_directory` lacks them."""
    poses = [views[view_index].camera.world_to_camera for view_index in COMPARED_VIEW_INDICES]
    scene_bytes = b"".join(array.tobytes() for array in (meal.dish.vertices, meal.dish.colours, *poses))
    path = cache_directory / f"{hashlib.sha256(scene_bytes).hexdigest()[:16]}.npy"
    if not path.exists():
        cache_directory.mkdir(parents=True, exist_ok=True)
        images, _ = path_trace_views(
            meal, options, views, "use_reference_settings", sample_count=REFERENCE_SAMPLE_COUNT
        )
        np.save(path, images)
    return to_srgb(np.load(path))


def profile_renderer(meal, options):
    """Return all views, the CPU seconds per view including baking and Blender's start-up, and the peak memory in GB."""
    start_s = get_cpu_s()
    views = list(render_views(meal, options, SEED, 1))
    memory_gb = read_peak_memory_gb("self")
    if options.renderer == "cycles":
        memory_gb += read_peak_memory_gb(get_blender_process().process.pid)
        get_blender_process().close()
    return views, (get_cpu_s() - start_s) / len(views), memory_gb


def compute_depth_pass_error_mm(meal, options, view):
    """Return the maximum difference from Cycles' depth pass on the dish, excluding depth discontinuities."""
    with open_baseline_worker(meal, options) as blender:
        blender.send_request("use_depth_pass")
        depth_m = render_full_scene(blender, view.camera)[..., 0]
    depth_gradient_m = cv2.morphologyEx(view.depth_m, cv2.MORPH_GRADIENT, np.ones((3, 3)))
    return 1e3 * np.abs(depth_m - view.depth_m)[(view.mask > 0) & (depth_gradient_m < 0.01)].max()


def compute_mesh_error_mm(meal, views):
    """Return the maximum distance from the dish of any back-projected pixel, with depth quantised as in the files."""
    scene = open3d.t.geometry.RaycastingScene(nthreads=1)
    scene.add_triangles(meal.dish.vertices.astype(np.float32), meal.dish.faces.astype(np.uint32))
    points = []
    for view in views:
        stored_depth_m = np.rint(view.depth_m * DEPTH_STEPS_PER_M) / DEPTH_STEPS_PER_M
        points.append(view.camera.back_project(stored_depth_m)[view.mask > 0])
    return 1e3 * scene.compute_distance(np.concatenate(points, dtype=np.float32), nthreads=1).numpy().max()


def compare_renderers(dish_name, meal, cache_directory):
    """Print one dish's rows of the table, and return a summary of its memory use and depth errors."""
    options = RenderOptions(gpu=False)
    # Warm-up: a process generates every table pattern once, for all dishes.
    profile_renderer(meal, RenderOptions(renderer="raycast"))
    profiles = {name: profile_renderer(meal, RenderOptions(renderer=name, gpu=False)) for name in ("cycles", "raycast")}
    views, _, memory_gb = profiles["cycles"]
    baseline_images, baseline_s = path_trace_views(meal, options, views, "use_blenderproc_defaults")
    rows = {"BlenderProc's defaults": (to_srgb(baseline_images), baseline_s)}
    for renderer, (renderer_views, cpu_s, _) in profiles.items():
        rows[renderer] = [renderer_views[view_index].rgb for view_index in COMPARED_VIEW_INDICES], cpu_s
    references = load_reference_images(meal, options, views, cache_directory)

    dish_masks = np.array([views[view_index].mask > 0 for view_index in COMPARED_VIEW_INDICES])
    for renderer, (images, cpu_s) in rows.items():
        image_psnr_db = compute_psnr(images, references)
        dish_psnr_db = compute_psnr(np.array(images)[dish_masks], references[dish_masks])
        time_cells = f"{cpu_s:.3f} | {baseline_s / cpu_s:.1f} ×"
        print(f"| {dish_name} | {renderer} | {time_cells} | {image_psnr_db:.1f} | {dish_psnr_db:.1f} |", flush=True)
    return (
        f"{dish_name}: {len(meal.dish.faces)} faces. The worker and its Blender process peak at {memory_gb:.2f} GB. "
        f"Depth is within {compute_depth_pass_error_mm(meal, options, views[0]):.4f} mm of Cycles' depth pass, "
        f"and within {compute_mesh_error_mm(meal, views):.4f} mm of the mesh as stored."
    )


def compare_dishes(item_arguments, cache_directory):
    """Print the table. `item_arguments` is empty, or a dataset directory followed by item ids."""
    cv2.setNumThreads(1)
    meals = {name: generate_meal(MealOptions(categories=(name,), alone=0), 0).meal for name in SIMULATED_CATEGORIES}
    meals |= {item_id: Dataset(item_arguments[0])[item_id].meal() for item_id in item_arguments[1:]}
    print("| Dish | Renderer | CPU s per view | Speed-up | PSNR, dB | PSNR on the dish, dB |")
    print("|---" * 6 + "|")
    summaries = [compare_renderers(name, meal, cache_directory) for name, meal in meals.items()]
    print("", *summaries, sep="\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--items", nargs="+", default=[], metavar="NAME", help="a dataset, followed by item ids")
    parser.add_argument("--references", type=Path, help="directory in which to cache the converged images")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory, ProcessExecutor(1) as executor:
        run_comparison = partial(compare_dishes, cache_directory=arguments.references or Path(temporary_directory))
        for _, error in executor.execute(run_comparison, [arguments.items], TIMEOUT_S):
            if error:
                raise error
