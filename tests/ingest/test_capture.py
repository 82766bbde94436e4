"""Live capture, with the SDK's software device and playback device in place of a camera."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pyrealsense2 as rs
import pytest

from foodscan.diagnostics.fusion import FusionReason
from foodscan.errors import ScanError, SetupError, UsageError
from foodscan.geometry.camera import make_look_at_transform
from foodscan.geometry.mesh import concatenate_meshes
from foodscan.ingest.frame_reader import read_frames
from foodscan.ingest.reader import read_rgbd_scan
from foodscan.ingest.realsense import capture
from foodscan.ingest.realsense.aiming import suggest_aim_correction
from foodscan.ingest.realsense.capture import STEADY_FRAME_COUNT, record_meal
from foodscan.ingest.realsense.device import CaptureSettings, configure_close_range, find_camera, open_frame_stream
from foodscan.ingest.realsense.playback import read_recording
from support.rgbd_scenes import ORANGE, Scene, make_cylinder, make_plate, parse_coverage_deg
from support.software_camera import create_software_camera, simulate_live_camera, write_recording

TIMEOUT_S = 600


def make_distant_frame(frame):
    return replace(frame, depth=(frame.depth * 1.6).astype(np.uint16))


def test_recording_starts_at_correct_aim_and_stops_after_revolution(tmp_path, turntable_scene, revolution_frames):
    path, first_frame = tmp_path / "scans/dishes/lunch.db3", revolution_frames[0]
    frames = [make_distant_frame(first_frame)] * 3 + [first_frame] * (STEADY_FRAME_COUNT + 1) + revolution_frames * 2

    with simulate_live_camera(frames) as (device, handle_guidance, messages):
        assert record_meal(device, path, TIMEOUT_S, handle_guidance) == []

    assert messages[0].startswith("Move closer")
    assert any("180° of 360°" in message for message in messages)
    assert "360° of 360°" in messages[-1]
    assert 35 <= len(list(read_frames(path))) <= 40
    scan = read_rgbd_scan(path)
    assert (scan.serial, scan.diagnostics) == ("123", ())
    assert turntable_scene.compute_errors_mm(scan.mesh).std() < 0.12
    assert list(path.parent.iterdir()) == [path]


def test_interrupt_saves_recording_and_reports_incomplete_coverage(tmp_path, revolution_frames):
    frames = [revolution_frames[0]] * (STEADY_FRAME_COUNT + 1) + revolution_frames[:10]

    with simulate_live_camera(frames) as (device, handle_guidance, _):
        (diagnostic,) = record_meal(device, tmp_path / "a.db3", TIMEOUT_S, handle_guidance)

    assert diagnostic.code is FusionReason.INCOMPLETE_COVERAGE
    assert parse_coverage_deg(str(diagnostic)) == 90
    (scan_diagnostic,) = read_rgbd_scan(tmp_path / "a.db3").diagnostics
    assert (scan_diagnostic.code, str(scan_diagnostic)) == (diagnostic.code, str(diagnostic))


def test_nothing_is_saved_if_aim_is_never_correct(tmp_path, revolution_frames):
    with (
        simulate_live_camera([make_distant_frame(revolution_frames[0])] * 3) as (device, handle_guidance, _),
        pytest.raises(ScanError, match="Move closer"),
    ):
        record_meal(device, tmp_path / "a.db3", TIMEOUT_S, handle_guidance)
    assert not list(tmp_path.iterdir())


def test_failed_write_stops_recording_and_saves_nothing(tmp_path):
    """A file size limit makes the SDK's writes fail, as a full disk does. It applies to an entire process."""
    pytest.importorskip("resource")
    script = """
import json, resource, sys
from pathlib import Path
from foodscan.errors import SetupError
from foodscan.ingest.realsense.capture import STEADY_FRAME_COUNT, record_meal
from support.rgbd_scenes import make_turntable_scene
from support.software_camera import simulate_live_camera

frames = list(make_turntable_scene().render_frames(range(0, 300, 10)))
resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))
with simulate_live_camera(frames[:1] * STEADY_FRAME_COUNT + frames) as (device, handle_guidance, messages):
    try:
        record_meal(device, Path(sys.argv[1]), 600, handle_guidance)
    except SetupError as error:
        print(json.dumps([str(error), len(messages) - STEADY_FRAME_COUNT]))
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", script, tmp_path / "a.db3"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=TIMEOUT_S)

    message, recorded_frame_count = json.loads(result.stdout)
    assert re.search(r"Recording stopped at .* could not write .*a\.db3.*disk space", message)
    assert recorded_frame_count < 30
    assert not list(tmp_path.iterdir())


def test_coverage_is_that_of_the_written_file(tmp_path, revolution_frames, monkeypatch):
    monkeypatch.setattr(
        capture, "read_recording", lambda *arguments: (frame for frame in islice(read_recording(*arguments), 6))
    )
    frames = [revolution_frames[0]] * STEADY_FRAME_COUNT + revolution_frames[:12]
    with simulate_live_camera(frames) as (device, handle_guidance, messages):
        (diagnostic,) = record_meal(device, tmp_path / "a.db3", TIMEOUT_S, handle_guidance)
    assert int(re.search(r"\d+", messages[-1])[0]) == pytest.approx(110, abs=3)
    assert parse_coverage_deg(str(diagnostic)) == 50


def test_corrupt_recording_is_not_saved(tmp_path, revolution_frames, monkeypatch):
    def read_truncated_recording(path, metres_per_unit):
        path.write_bytes(path.read_bytes()[:-1000])
        return read_recording(path, metres_per_unit)

    monkeypatch.setattr(capture, "read_recording", read_truncated_recording)
    with (
        simulate_live_camera([revolution_frames[0]] * (STEADY_FRAME_COUNT + 3)) as (device, handle_guidance, _),
        pytest.raises(SetupError, match="failed verification"),
    ):
        record_meal(device, tmp_path / "a.db3", TIMEOUT_S, handle_guidance)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "min_depth_m", "range_m", "expected_prefix"),
    [
        ("D415", 0.45, 0.56, "Move back: the top"),
        ("D415", 0.45, 0.35, "Move back"),
        ("D415", 0.45, 0.68, "The aim is correct"),
        ("D455", 0.34, 0.46, "Move back: the top"),
        ("D435", 0.2, 0.46, "The aim is correct"),
    ],
)
def test_distance_is_judged_at_top_of_tall_food(tmp_path, model, min_depth_m, range_m, expected_prefix):
    meal = concatenate_meshes([make_plate(), make_cylinder(0.05, 0.15, ORANGE)])
    (frame,) = Scene(meal, turntable=False, range_m=range_m, elevation_deg=55).render_frames([0])
    clipped_frame = replace(frame, depth=np.where(frame.depth_m < min_depth_m, 0, frame.depth))
    with (
        simulate_live_camera([clipped_frame], f"RealSense {model}") as (device, handle_guidance, messages),
        pytest.raises(ScanError),
    ):
        record_meal(device, tmp_path / "a.db3", TIMEOUT_S, handle_guidance)
    assert messages[0].startswith(expected_prefix)


def test_tall_food_may_exceed_recommended_distance():
    meal_to_camera = make_look_at_transform(np.array([0.55, 0, 0.55]), np.zeros(3))
    settings = CaptureSettings(1280, 0.55, 0.75, min_depth_m=0.45)
    assert suggest_aim_correction(meal_to_camera, settings, nearest_depth_m=0.5) is None
    assert suggest_aim_correction(meal_to_camera, settings, nearest_depth_m=0.7).startswith("Move closer")


def test_frames_are_streamed_from_playback_device(tmp_path, revolution_frames):
    write_recording(tmp_path / "camera.db3", revolution_frames)
    device = rs.context().load_device(str(tmp_path / "camera.db3"))
    device.set_real_time(False)
    with open_frame_stream(device) as frames:
        streamed_frame = next(frames)
    assert any(np.array_equal(streamed_frame.depth, frame.depth) for frame in revolution_frames)
    assert any(np.array_equal(streamed_frame.colour, frame.colour) for frame in revolution_frames)


@pytest.mark.parametrize(("model", "expected_preset"), [("D405", "default"), ("D435", "high_accuracy")])
def test_writable_options_are_configured_and_restored_after_error(monkeypatch, model, expected_preset):
    camera, loaded_json = create_software_camera(f"RealSense {model}"), []
    sensor, option_range = camera.streams[0][0], rs.option_range()
    option_range.min, option_range.max, option_range.step, option_range.default = 0, 5, 1, 0
    options = rs.option.emitter_enabled, rs.option.visual_preset, rs.option.depth_units
    for option in options[:2]:
        sensor.add_option(option, option_range, True)
    advanced_mode = SimpleNamespace(
        serialize_json=lambda: f"preset {sensor.get_option(rs.option.visual_preset):g}", load_json=loaded_json.append
    )
    monkeypatch.setattr(rs, "serializable_device", lambda _: advanced_mode)

    with suppress(KeyboardInterrupt), configure_close_range(camera.device):
        configured_values = list(map(sensor.get_option, options))
        raise KeyboardInterrupt

    assert configured_values == pytest.approx([1, int(getattr(rs.rs400_visual_preset, expected_preset)), 0.001])
    assert list(map(sensor.get_option, options)) == pytest.approx([0, 0, 0.001])
    assert loaded_json == ["preset 0"]


def test_camera_is_selected_by_serial_number(tmp_path, revolution_frames):
    context, connected_devices = rs.context(), []
    for serial in ("111", "222"):
        write_recording(tmp_path / f"{serial}.db3", [replace(revolution_frames[0], serial=serial)])
        connected_devices.append(context.load_device(str(tmp_path / f"{serial}.db3")))
    assert find_camera("222", context).get_info(rs.camera_info.serial_number) == "222"
    with pytest.raises(UsageError, match="111"):
        find_camera(None, context)


@pytest.mark.parametrize(
    ("camera_centre", "expected_prefix"),
    [((0.2, 0, 0.2), "Move back"), ((0.5, 0, 0.1), "Raise"), ((0.05, 0, 0.5), "Lower")],
)
def test_aim_correction_names_direction(camera_centre, expected_prefix):
    meal_to_camera = make_look_at_transform(np.array(camera_centre), np.zeros(3))
    assert suggest_aim_correction(meal_to_camera, CaptureSettings(848, 0.4, 0.65)).startswith(expected_prefix)


@pytest.mark.skipif(len(rs.context().query_devices()) > 0, reason="a camera is connected")
def test_command_reports_missing_camera_and_does_not_overwrite(tmp_path, run_cli):
    assert "No RealSense camera" in run_cli("capture", tmp_path / "scans", expected_status=1).stderr
    assert not list(tmp_path.iterdir())
    (tmp_path / "a.db3").write_text("an earlier recording")
    assert "already exists" in run_cli("capture", tmp_path / "a.db3", expected_status=2).stderr
