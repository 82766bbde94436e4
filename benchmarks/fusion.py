"""Compare fusion with Open3D's dense SLAM, and measure its memory use on a recording ten times as long.

    python benchmarks/fusion.py [--only slam|length]

Times are CPU seconds on one thread. Both methods get the same decoded frames and the same voxel size. On synthetic
recordings, errors are the distances from the fused vertices of the meal to the true surface, after rigid registration.
The phantom recordings in ../shared are also timed, if they exist.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import chain, repeat
from pathlib import Path

import cv2
import numpy as np
import open3d

from foodscan.fusion.options import FusionOptions
from foodscan.fusion.reconstruction import fuse_frames
from foodscan.geometry.camera import make_pinhole_camera
from foodscan.geometry.transforms import transform_points
from foodscan.ingest.frame_reader import read_frames

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "tests"))
from support.rgbd_scenes import Scene, make_meal  # noqa: E402
from support.software_camera import FRAMES_PER_S, write_recording  # noqa: E402

ANGLES_DEG = np.arange(0, 360, 5)
VGA_CAMERA = make_pinhole_camera(640, 480, 615, 615, 321.5, 238)
# Open3D integrates every pixel, so depth beyond the meal is truncated for a fair comparison.
MAX_DEPTH_M = 0.7
# Runs in a new process, so that the peak memory is that of reading alone.
READ_SCRIPT = """
import pathlib, sys, time
import foodscan.fusion.reconstruction, foodscan.ingest.frame_reader  # Lazy imports must not be timed.
from foodscan.ingest.reader import read_rgbd_scan
start_s = time.process_time()
scan = read_rgbd_scan(pathlib.Path(sys.argv[1]))
assert not any(diagnostic.requires_review for diagnostic in scan.diagnostics)
peak_kb = pathlib.Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]
print(time.process_time() - start_s, int(peak_kb) / 1024)
"""


def run_dense_slam(frames):
    """Run the loop of Open3D's dense SLAM example, and return the (V, 3) vertices in the first camera's frame."""
    slam, Tensor, device = open3d.t.pipelines.slam, open3d.core.Tensor, open3d.core.Device("CPU:0")
    camera, depth_scale, pose = frames[0].camera, 1 / frames[0].metres_per_unit, Tensor(np.eye(4))
    model = slam.Model(FusionOptions().voxel_mm / 1000, 16, 10_000, pose, device)
    input_frame, model_frame = (slam.Frame(camera.height, camera.width, Tensor(camera.K), device) for _ in range(2))
    for index, frame in enumerate(frames):
        input_frame.set_data_from_image("depth", open3d.t.geometry.Image(Tensor(frame.depth)))
        input_frame.set_data_from_image("color", open3d.t.geometry.Image(Tensor(frame.colour)))
        if index:
            pose = pose @ model.track_frame_to_model(input_frame, model_frame, depth_scale, MAX_DEPTH_M).transformation
        model.update_frame_pose(index, pose)
        model.integrate(input_frame, depth_scale, MAX_DEPTH_M)
        model.synthesize_model_frame(model_frame, depth_scale, 0.1, MAX_DEPTH_M)
    return model.extract_trianglemesh().vertex.positions.numpy()


def time_fusion(fuse, frames):
    """Return the result of `fuse(frames)`, and its CPU seconds."""
    start_s = time.process_time()
    result = fuse(frames)
    return result, time.process_time() - start_s


def load_recordings():
    """Yield every recording's name, its frames, and its scene or None."""
    for name in ("turntable", "orbit"):
        scene = Scene(make_meal(), turntable=name == "turntable", camera=VGA_CAMERA)
        yield f"synthetic {name}", list(scene.render_frames(ANGLES_DEG)), scene
        for directory in (ROOT.parent / "shared/phantoms" / name).glob("scans/dishes/*"):
            yield f"phantom {name}", list(read_frames(directory)), None


def compare_with_slam():
    print("| Recording | foodscan s | Open3D s | Ratio | foodscan RMS mm | Open3D RMS mm |\n|---|---|---|---|---|---|")
    for name, frames, scene in load_recordings():
        result, foodscan_s = time_fusion(fuse_frames, frames)
        open3d_vertices, open3d_s = time_fusion(run_dense_slam, frames)
        rms_cells = "– | –"
        if scene:
            points = transform_points(np.linalg.inv(scene.compute_pose(0)), open3d_vertices)
            is_meal = (points[:, 2] > 0.003) & (np.hypot(*points[:, :2].T) < scene.subject.bounds[1, 0] + 0.01)
            errors_by_method = scene.compute_errors_mm(result.mesh), scene.compute_aligned_errors_mm(points[is_meal])
            rms_cells = " | ".join(f"{np.sqrt(np.square(errors_mm).mean()):.3f}" for errors_mm in errors_by_method)
        print(f"| {name} | {foodscan_s:.2f} | {open3d_s:.1f} | {open3d_s / foodscan_s:.1f} | {rms_cells} |", flush=True)


def compare_recording_lengths():
    frames = list(Scene(make_meal(), turntable=True, camera=VGA_CAMERA).render_frames(ANGLES_DEG))
    print("| Frames in the .db3 | Duration, s | Reading and fusion, s | Peak memory, MB |\n|---|---|---|---|")
    for revolution_count in (1, 10):
        with tempfile.TemporaryDirectory() as temporary_directory:
            recording_path = Path(temporary_directory) / "meal.db3"
            write_recording(recording_path, chain.from_iterable(repeat(frames, revolution_count)))
            output = subprocess.check_output([sys.executable, "-c", READ_SCRIPT, recording_path])
        cpu_s, peak_mb = map(float, output.split())
        frame_count = revolution_count * len(frames)
        print(f"| {frame_count} | {frame_count / FRAMES_PER_S:.1f} | {cpu_s:.2f} | {peak_mb:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=["slam", "length"])
    arguments = parser.parse_args()
    cv2.setNumThreads(1)
    open3d.utility.set_max_threads(1)
    if arguments.only != "length":
        compare_with_slam()
    if arguments.only != "slam":
        compare_recording_lengths()
