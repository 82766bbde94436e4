"""Every type of RGB-D input yields the frames that were saved, or an error that names the cause."""

import json
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from foodscan.diagnostics.fusion import FusionReason
from foodscan.errors import ScanError, UsageError
from foodscan.geometry.camera import make_pinhole_camera
from foodscan.geometry.transforms import make_rotation, make_translation
from foodscan.ingest.frame_reader import read_frames
from foodscan.ingest.reader import read_rgbd_scan
from foodscan.ingest.realsense.playback import pair_by_timestamp
from foodscan.ingest.realsense.streams import load_sdk
from foodscan.ingest.rgbd_files import find_snapshot_sidecars, is_rgbd
from support.rgbd_scenes import SMALL_CAMERA, write_frame_directory
from support.software_camera import SoftwareCamera, SoftwareSensor, write_recording

REAL_BAG = "real/realsense/d435_single_frame.bag"
DEPTH_SENSOR = SoftwareSensor(SMALL_CAMERA, "z16")


def assert_frames_equal(actual_frames, expected_frames):
    assert len(actual_frames) == len(expected_frames)
    for actual, expected in zip(actual_frames, expected_frames, strict=True):
        assert np.array_equal(actual.depth, expected.depth)
        assert np.array_equal(actual.colour, expected.colour)
        assert actual.camera.K.ravel().tolist() == pytest.approx(expected.camera.K.ravel().tolist())
        assert actual.metres_per_unit == pytest.approx(expected.metres_per_unit)


@pytest.mark.parametrize("frame_count", [1, 3, 30])
def test_slow_consumer_receives_every_recorded_frame(tmp_path, revolution_frames, frame_count):
    expected_frames = [
        replace(frame, metres_per_unit=0.0001, serial="0123") for frame in revolution_frames[:frame_count]
    ]
    write_recording(tmp_path / "lunch #1 é.db3", expected_frames)
    actual_frames = []
    for frame in read_frames(tmp_path):
        actual_frames.append(frame)
        time.sleep(0.3 if len(actual_frames) == 1 else 0)
    assert_frames_equal(actual_frames, expected_frames)
    assert actual_frames[0].serial == "0123"
    assert [path.name for path in tmp_path.iterdir()] == ["lunch #1 é.db3"]


@pytest.mark.parametrize("file_name", ["A.DB3", "a.bag"])
def test_depth_only_recording_with_wrong_suffix_is_read(tmp_path, revolution_frames, file_name):
    expected_frames = [replace(frame, colour=None) for frame in revolution_frames[:3]]
    write_recording(tmp_path / "a.db3", expected_frames)
    renamed_path = (tmp_path / "a.db3").rename(tmp_path / file_name)
    assert_frames_equal(list(read_frames(renamed_path)), expected_frames)


def test_real_bag_has_intrinsics_but_no_meal(shared_directory):
    frame, _ = read_frames(shared_directory / REAL_BAG)
    assert frame.camera.K[0, 0] == pytest.approx(390.43, abs=0.01)
    assert (frame.depth == 0).mean() == pytest.approx(0.067, abs=0.001)
    # The colour camera has a narrower field of view than the depth camera.
    assert frame.colour[200:280, 280:360].any(axis=2).all()
    assert not frame.colour[:, :40].any()
    with pytest.raises(ScanError, match="contains no meal"):
        read_rgbd_scan(shared_directory / REAL_BAG)


@pytest.mark.parametrize("colour_format", ["rgb8", "bgr8", "yuyv"])
def test_colour_is_registered_to_depth_pixels(tmp_path, colour_format):
    depth_to_colour = make_translation([0.015, 0.002, 0.001]) @ make_rotation([0.02, -0.03, 0.04])
    colour_camera = replace(make_pinhole_camera(424, 240, 300, 302, 210, 122), world_to_camera=depth_to_colour)
    distortion = (0.2, -0.1, 0, 0, 0)
    depth = np.full((240, 320), 400, np.uint16)
    marker_point = SMALL_CAMERA.back_project(depth / 1000)[60, 280]
    rotation_vector, translation_m = cv2.Rodrigues(depth_to_colour[:3, :3])[0], depth_to_colour[:3, 3]
    marker_px = cv2.projectPoints(marker_point, rotation_vector, translation_m, colour_camera.K, distortion)[0].ravel()
    rgb = np.zeros((240, 424, 3), np.uint8)
    rgb[..., 0] = 250 * np.exp(-np.square(np.indices((424, 240)).T - marker_px).sum(axis=2) / 50)
    image = {
        "rgb8": rgb,
        "bgr8": rgb[..., ::-1],
        "yuyv": cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_YUY2).view(np.uint16)[..., 0],
    }[colour_format]
    camera = SoftwareCamera([DEPTH_SENSOR, SoftwareSensor(colour_camera, colour_format, distortion)], 0.001)
    with camera.record_to(tmp_path / "a.db3"):
        camera.send_images(depth, image)

    (frame,) = read_frames(tmp_path / "a.db3")

    assert np.array_equal(frame.depth, depth)
    assert np.argwhere(frame.colour[..., 0] > 100).mean(axis=0) == pytest.approx([60, 280], abs=0.6)


@pytest.mark.parametrize("is_aligned", [True, False])
def test_colour_without_extrinsics_is_used_only_if_aligned(tmp_path, revolution_frames, is_aligned):
    frame = revolution_frames[0]
    camera = SoftwareCamera([DEPTH_SENSOR], 0.001)
    colour_camera = SMALL_CAMERA if is_aligned else make_pinhole_camera(320, 240, 400, 400, 160, 120)
    camera.streams.append(camera.create_stream(SoftwareSensor(colour_camera, "rgb8"), 1))
    with camera.record_to(tmp_path / "a.db3"):
        camera.send_images(frame.depth, frame.colour)
    assert_frames_equal(list(read_frames(tmp_path)), [frame if is_aligned else replace(frame, colour=None)])


def test_depth_is_undistorted_without_interpolation(tmp_path):
    depth, distortion = np.full((240, 320), 500, np.uint16), (0.3, 0, 0, 0, 0)
    ray = SMALL_CAMERA.compute_pixel_rays()[30, 290]
    marker_px = cv2.projectPoints(ray, np.zeros(3), np.zeros(3), SMALL_CAMERA.K, distortion)[0].ravel()
    cv2.circle(depth, np.rint(marker_px).astype(int), 5, 400, -1)
    camera = SoftwareCamera([SoftwareSensor(SMALL_CAMERA, "z16", distortion)], 0.001)
    with camera.record_to(tmp_path / "a.db3"):
        camera.send_images(depth)

    (frame,) = read_frames(tmp_path / "a.db3")

    assert np.argwhere(frame.depth == 400).mean(axis=0) == pytest.approx([30, 290], abs=0.7)
    assert set(np.unique(frame.depth)) <= {0, 400, 500}


def test_no_frame_is_dropped_when_second_sensor_starts_late(tmp_path, revolution_frames, shared_directory, monkeypatch):
    write_recording(tmp_path / "a.db3", revolution_frames[:8])

    def add_delay(method):
        def call_with_delay(*arguments, **keyword_arguments):
            method(*arguments, **keyword_arguments)
            time.sleep(0.1)

        return call_with_delay

    sensor_class = load_sdk().sensor
    for method_name in ("open", "start"):
        monkeypatch.setattr(sensor_class, method_name, add_delay(getattr(sensor_class, method_name)))

    assert_frames_equal(list(read_frames(tmp_path / "a.db3")), revolution_frames[:8])
    assert [frame.colour is not None for frame in read_frames(shared_directory / REAL_BAG)] == [True, True]


def test_empty_colour_stream_drops_no_depth_frame(tmp_path, revolution_frames):
    expected_frames = [replace(frame, colour=None) for frame in revolution_frames[:12]]
    camera = SoftwareCamera([DEPTH_SENSOR, SoftwareSensor(SMALL_CAMERA, "rgb8")], 0.001)
    with camera.record_to(tmp_path / "a.db3"):
        colour_stream = camera.streams.pop()
        for frame in expected_frames:
            camera.send_images(frame.depth)
        camera.streams.append(colour_stream)
    assert_frames_equal(list(read_frames(tmp_path)), expected_frames)


@pytest.mark.parametrize(
    ("clock_offset_ms", "file_order"),
    [(2, "dcdcdcdc"), (2, "ddcdcdcc"), (2, "ccdcdcdd"), (1e9, "dcdcdcdc"), (-1e9, "dcdcdcdc")],
)
def test_frames_are_paired_by_timestamp_unless_clocks_differ(clock_offset_ms, file_order):
    def generate_sdk_frames(stream_name, first_value, start_ms):
        profile = SimpleNamespace(stream_type=lambda: SimpleNamespace(name=stream_name))
        for index in range(4):
            yield SimpleNamespace(
                profile=profile, timestamp=start_ms + 33 * index, get_data=lambda index=index: first_value + index
            )

    streams = {"d": generate_sdk_frames("depth", 0, 0), "c": generate_sdk_frames("color", 50, clock_offset_ms)}
    pairs = pair_by_timestamp([next(streams[letter]) for letter in file_order], has_colour=True)
    assert [(int(depth), int(colour)) for depth, colour in pairs] == [(index, 50 + index) for index in range(4)]


@pytest.mark.parametrize("removed_bytes", [1, 1000, 200_000, 10**9])
def test_truncated_db3_is_rejected(tmp_path, revolution_frames, removed_bytes):
    path = tmp_path / "a.db3"
    write_recording(path, revolution_frames[:5])
    path.write_bytes(path.read_bytes()[:-removed_bytes])
    with pytest.raises(ScanError, match=r"a\.db3 is truncated"):
        list(read_frames(path))


def test_truncated_bag_is_rejected(tmp_path, shared_directory):
    (tmp_path / "a.bag").write_bytes((shared_directory / REAL_BAG).read_bytes()[:-2000])
    with pytest.raises(ScanError, match=r"a\.bag is truncated"):
        list(read_frames(tmp_path / "a.bag"))


def test_failed_recording_leaves_no_file(tmp_path, revolution_frames):
    def fail_after_first_frame():
        yield revolution_frames[0]
        raise OSError("disk full")

    with pytest.raises(OSError, match="disk full"):
        write_recording(tmp_path / "a.db3", fail_after_first_frame())
    with pytest.raises(UsageError, match=r"a\.db3"):
        write_recording(tmp_path / "a.bag", revolution_frames)
    assert not list(tmp_path.iterdir())


def test_frame_directory_with_layout_variations_is_read_in_natural_order(tmp_path, revolution_frames):
    write_frame_directory(tmp_path, revolution_frames[:12])
    (tmp_path / "depth/._0.png").write_bytes(b"resource fork")
    (tmp_path / "depth").rename(tmp_path / "Depth")
    (tmp_path / "color").rename(tmp_path / "RGB")
    (tmp_path / "config.json").write_text("{}")
    intrinsics = {"width": 320, "height": 240, "intrinsic_matrix": SMALL_CAMERA.K.ravel().tolist()}
    (tmp_path / "camera_intrinsic.json").write_text(json.dumps(intrinsics), encoding="utf-8-sig")
    assert is_rgbd(tmp_path)
    assert_frames_equal(list(read_frames(tmp_path)), revolution_frames[:12])


def test_depth_scale_is_units_per_metre_and_can_be_overridden(tmp_path, revolution_frames):
    path = write_frame_directory(tmp_path, revolution_frames[:1]) / "camera_intrinsic.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"depth_scale": 10000, "serial_number": "77"}))
    frame = next(read_frames(tmp_path))
    assert (frame.metres_per_unit, frame.serial) == (0.0001, "77")
    assert next(read_frames(tmp_path, 0.001)).metres_per_unit == 0.001


@pytest.mark.parametrize(
    ("relative_path", "content", "expected_message"),
    [
        ("camera_intrinsic.json", None, "no camera intrinsics"),
        ("camera_intrinsic.json", b'{"intrinsic_matrix": [1, 2', "invalid intrinsics"),
        ("camera_intrinsic.json", b'{"intrinsic_matrix": [1, 2]}', "at least 9 items"),
        ("depth/1.png", b"", "truncated"),
        ("depth/1.png", np.zeros((240, 320, 3), np.uint8), "false-colour"),
        ("color/1.png", np.zeros((360, 640, 3), np.uint8), "640 × 360, but its depth image is 320 × 240"),
        ("depth/1.png", np.zeros((480, 640), np.uint16), "earlier depth images are 320 × 240"),
    ],
)
def test_invalid_frame_directory_is_rejected(tmp_path, revolution_frames, relative_path, content, expected_message):
    path = write_frame_directory(tmp_path, revolution_frames[:2]) / relative_path
    path.unlink()
    if content is not None:
        path.write_bytes(content if isinstance(content, bytes) else cv2.imencode(".png", content)[1].tobytes())
    assert is_rgbd(tmp_path)
    with pytest.raises(ScanError, match=expected_message):
        list(read_frames(tmp_path))


def test_depth_images_without_intrinsics_or_distances_are_rejected(shared_directory):
    directory = shared_directory / "real/realsense/nutrition5k_dish_1556572657"
    assert not is_rgbd(directory / "rgb.png")
    for path, expected_message in [
        (directory, "no camera intrinsics"),
        (directory / "depth_color.png", "false-colour"),
    ]:
        assert is_rgbd(path)
        with pytest.raises(ScanError, match=expected_message):
            read_rgbd_scan(path)


@pytest.fixture
def snapshot_paths(tmp_path, shared_directory):
    """The depth and metadata files of a writable copy of a Viewer snapshot."""
    shutil.copytree(shared_directory / "viewer", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    return tmp_path / "snapshot_Depth.raw", tmp_path / "snapshot_Depth_metadata.csv"


def test_snapshot_equals_its_source_frame(tmp_path, snapshot_paths, shared_directory):
    depth_path, metadata_path = snapshot_paths
    metadata_path.write_text(metadata_path.read_text(), encoding="utf-8-sig", newline="\r\n")
    for file_name in ("snapshot_2_Depth.png", "snapshot.csv", "snapshot_Infrared 1.raw"):
        (tmp_path / file_name).touch()
    source_frame = next(read_frames(shared_directory / "phantoms/still/scans/dishes/meal_00"))

    sidecar_names = [path.name for path in find_snapshot_sidecars(depth_path)]

    assert sidecar_names == ["snapshot_Color.png", metadata_path.name, "snapshot_Infrared 1.raw"]
    assert_frames_equal(list(read_frames(depth_path)), [replace(source_frame, colour=None)])
    assert read_rgbd_scan(depth_path).diagnostics[0].code is FusionReason.SINGLE_FRAME


def test_d405_snapshot_requires_declared_units(snapshot_paths):
    """The depth unit of a D405 is 0.1 mm, which a snapshot does not record."""
    depth_path, _ = snapshot_paths
    (next(read_frames(depth_path)).depth * 10).tofile(depth_path)
    with pytest.raises(ScanError, match=r"`units`.*D405"):
        read_rgbd_scan(depth_path)
    plate_diameter_m, margin_m = 0.267, 0.05
    width_m = np.ptp(read_rgbd_scan(depth_path, 0.0001).mesh.bounds[:, 0])
    assert width_m == pytest.approx(plate_diameter_m + 2 * margin_m, abs=0.02)


def test_incomplete_snapshot_is_rejected(snapshot_paths):
    depth_path, metadata_path = snapshot_paths
    depth_path.write_bytes(depth_path.read_bytes()[:-2])
    with pytest.raises(ScanError, match="truncated"):
        read_rgbd_scan(depth_path)
    metadata_path.write_text("Resolution x,640\n")
    with pytest.raises(ScanError, match="missing or invalid intrinsics"):
        read_rgbd_scan(depth_path)
    metadata_path.unlink()
    with pytest.raises(ScanError, match="no intrinsics"):
        read_rgbd_scan(depth_path)


def test_directory_with_several_recordings_is_rejected(tmp_path):
    for file_name in ("a.bag", "b.db3"):
        (tmp_path / file_name).touch()
    with pytest.raises(ScanError, match="2 recordings"):
        read_rgbd_scan(tmp_path)


def test_file_classification_does_not_import_numpy():
    script = "import sys, foodscan.ingest.rgbd_files; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
