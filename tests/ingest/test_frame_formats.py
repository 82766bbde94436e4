"""Frame directories in the formats that cameras and phone apps export yield the same frames as the plain layout."""

import json
import shutil
import struct
import zlib

import cv2
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import tifffile
from PIL import ExifTags, Image, ImageOps

from foodscan.errors import ScanError, UsageError
from foodscan.ingest import limits
from foodscan.ingest.discovery import find_scans
from foodscan.ingest.frame_pairing import pair_frame_files
from foodscan.ingest.frame_reader import read_frames
from foodscan.ingest.images import read_photo
from foodscan.pipeline.cache import hash_file_sets
from foodscan.pipeline.estimation import estimate_meals
from support.analytic_meshes import make_plate
from support.rgbd_frames import make_sphere, save_frame

pillow_heif.register_heif_opener()

ROWS, COLUMNS = np.indices((48, 64))
DEPTH_MM = np.where(ROWS + COLUMNS > 5, 450 + 2 * ROWS + COLUMNS, 0).astype(np.uint16)
DEPTH_M = np.where(DEPTH_MM > 0, DEPTH_MM / 1000, np.nan).astype(np.float32)
COLOUR = np.dstack([4 * COLUMNS, 5 * ROWS, np.full_like(ROWS, 90)]).astype(np.uint8)
K = [[60.0, 0, 32.5], [0, 61.0, 23.0], [0, 0, 1]]
TRIPLED_K = [[180.0, 0, 98.5], [0, 183.0, 70.0], [0, 0, 1]]
INTRINSICS = {"width": 64, "height": 48, "intrinsic_matrix": K}


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def write_exr(path, **channels):
    OpenEXR.File({"compression": OpenEXR.ZIP_COMPRESSION}, channels).write(str(path))


def write_loose_frame(directory, depth_name="depth_raw.png", colour_name="rgb.png"):
    directory.mkdir(parents=True, exist_ok=True)
    Image.fromarray(DEPTH_MM).save(directory / depth_name)
    Image.fromarray(COLOUR).save(directory / colour_name)
    return directory


def assert_reference_frame(path):
    (frame,) = read_frames(path)
    np.testing.assert_allclose(frame.depth_m, DEPTH_MM / 1000, atol=3e-4)
    np.testing.assert_allclose(frame.camera.K, K)
    assert np.abs(frame.colour.astype(int) - COLOUR).mean() < 4


@pytest.fixture
def scan_directory(tmp_path):
    directory = tmp_path / "lunch"
    for name, image in (("depth", DEPTH_MM), ("color", COLOUR)):
        (directory / name).mkdir(parents=True)
        Image.fromarray(image).save(directory / name / "0.png")
    write_json(directory / "camera_intrinsic.json", INTRINSICS)
    return directory


PACKED_DEPTH = DEPTH_M.view(np.uint8).reshape(48, 64, 4)
DEPTH_WRITERS = {
    "metres.npy": lambda path: np.save(path, DEPTH_M),
    "float_mm.npy": lambda path: np.save(path, DEPTH_MM.astype(float)[..., None]),
    "big_endian.npy": lambda path: np.save(path, np.asfortranarray(DEPTH_MM.astype(">u2"))),
    "signed.npy": lambda path: np.save(path, np.where(DEPTH_MM > 0, DEPTH_MM.astype(int), -1)),
    "lzw.tif": lambda path: cv2.imwrite(path, DEPTH_MM),
    "float.TIFF": lambda path: tifffile.imwrite(path, DEPTH_M, compression="zlib", predictor=True),
    "half_rotated.tiff": lambda path: tifffile.imwrite(path, DEPTH_M.astype("f2"), extratags=[(274, "H", 1, 6, True)]),
    "red.exr": lambda path: write_exr(path, R=DEPTH_M),
    "grey.exr": lambda path: write_exr(path, R=DEPTH_M, G=DEPTH_M, B=DEPTH_M, A=np.ones_like(DEPTH_M)),
    "red_only.exr": lambda path: write_exr(path, R=DEPTH_M, G=np.zeros_like(DEPTH_M), B=np.zeros_like(DEPTH_M)),
    "z.exr": lambda path: write_exr(path, R=np.ones_like(DEPTH_M), Z=np.nan_to_num(DEPTH_M, nan=1e10)),
    "grey.png": lambda path: cv2.imwrite(path, np.dstack([DEPTH_MM] * 3)),
    "packed_opencv.png": lambda path: cv2.imwrite(path, PACKED_DEPTH),
    "packed_pillow.png": lambda path: Image.fromarray(PACKED_DEPTH).save(path),
}


@pytest.mark.parametrize("file_name", DEPTH_WRITERS)
@pytest.mark.parametrize("depth_scale", [{}, {"depth_scale": 1000}])
def test_depth_formats_give_the_same_distances(scan_directory, file_name, depth_scale):
    (scan_directory / "depth/0.png").unlink()
    DEPTH_WRITERS[file_name](scan_directory / "depth" / file_name)
    write_json(scan_directory / "camera_intrinsic.json", INTRINSICS | depth_scale)
    assert_reference_frame(scan_directory)


def test_metric_depth_is_preferred_to_its_visualisation(scan_directory):
    np.save(scan_directory / "depth/0.npy", DEPTH_M)
    Image.fromarray(COLOUR).convert("RGBA").save(scan_directory / "depth/0.png")
    assert_reference_frame(scan_directory)
    (scan_directory / "depth/0.npy").unlink()
    with pytest.raises(ScanError, match="false-colour"):
        list(read_frames(scan_directory))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".heic", ".tiff", ".webp"])
def test_colour_is_read_in_sensor_order_and_photos_upright(scan_directory, suffix, orientation):
    (scan_directory / "color/0.png").unlink()
    image, path = Image.fromarray(COLOUR), scan_directory / f"color/0{suffix}"
    image.getexif()[ExifTags.Base.Orientation] = orientation
    image.save(path, exif=image.getexif().tobytes())
    assert_reference_frame(scan_directory)
    assert np.abs(read_photo(path).astype(int) - ImageOps.exif_transpose(image)).mean() < 4


@pytest.mark.parametrize("suffix", [".jpg", ".heic"])
def test_orientation_is_applied_if_depth_is_upright(scan_directory, suffix):
    (scan_directory / "color/0.png").unlink()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(COLOUR)).save(scan_directory / f"color/0{suffix}", exif=exif.tobytes())
    assert_reference_frame(scan_directory)


@pytest.mark.parametrize(
    "document",
    [
        INTRINSICS,
        INTRINSICS | {"intrinsic_matrix": np.transpose(K).tolist()},
        INTRINSICS | {"depth_scale": 0.001},
        INTRINSICS | {"intrinsic_matrix": TRIPLED_K},
        {"width": 192, "height": 144, "intrinsic_matrix": TRIPLED_K},
        {"w": 192, "h": 144, "K": np.transpose(TRIPLED_K).ravel().tolist()},
        {"fx": 60, "fy": 61, "ppx": 32.5, "ppy": 23},
        TRIPLED_K,
    ],
)
def test_intrinsics_are_for_depth_or_for_larger_colour(scan_directory, document):
    Image.fromarray(COLOUR).resize((192, 144)).save(scan_directory / "color/0.png")
    write_json(scan_directory / "camera_intrinsic.json", document)
    assert_reference_frame(scan_directory)


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"width": 192, "height": 144, "intrinsic_matrix": TRIPLED_K}, "are for 192 × 144"),
        ({"intrinsic_matrix": TRIPLED_K}, "principal point"),
        ({"intrinsic_matrix": [[1, 2], [3]]}, "invalid intrinsics"),
        ({"intrinsic_matrix": [[0.9, 0, 0.5], [0, 1.2, 0.5], [0, 0, 1]]}, "numbers of pixels"),
        ({"depth_scale": 1}, "depth_scale .* units per metre"),
    ],
)
def test_inconsistent_intrinsics_are_rejected(scan_directory, overrides, expected_message):
    write_json(scan_directory / "camera_intrinsic.json", INTRINSICS | overrides)
    with pytest.raises(ScanError, match=expected_message):
        list(read_frames(scan_directory))


def test_conflicting_intrinsics_files_are_rejected(scan_directory):
    (scan_directory / "camera_intrinsic.json").rename(scan_directory / "left.json")
    write_json(scan_directory / "right.json", INTRINSICS | {"depth_scale": 4000})
    with pytest.raises(ScanError, match="different intrinsics"):
        list(read_frames(scan_directory))


def test_unsupported_colour_format_is_named(scan_directory):
    (scan_directory / "color/0.png").rename(scan_directory / "color/0.dng")
    with pytest.raises(ScanError, match=r"0\.dng is not in a supported image format"):
        list(read_frames(scan_directory))


@pytest.mark.parametrize("file_name", ["metres.npy", "lzw.tif", "float.TIFF", "red.exr", "grey.png"])
def test_oversized_or_truncated_depth_is_rejected(scan_directory, monkeypatch, file_name):
    (scan_directory / "depth/0.png").unlink()
    path = scan_directory / "depth" / file_name
    DEPTH_WRITERS[file_name](path)
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_FRAME_PIXELS", DEPTH_MM.size - 1)
        with pytest.raises(ScanError, match="exceeds the limit"):
            list(read_frames(scan_directory))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    with pytest.raises(ScanError, match="truncated"):
        list(read_frames(scan_directory))


@pytest.mark.parametrize("stream", ["depth", "color"])
@pytest.mark.parametrize("side_px", [5000, 60_000])
def test_size_in_header_is_rejected_before_decoding(scan_directory, stream, side_px):
    path = scan_directory / stream / "0.png"
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side_px, side_px) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(ScanError, match="exceeds the limit"):
        list(read_frames(scan_directory))


@pytest.mark.parametrize(
    ("array", "expected_message"), [(np.array([[{}]]), "not an image"), (np.ones((9, 48, 64)), "not one image")]
)
def test_pickled_or_stacked_array_is_rejected(scan_directory, array, expected_message):
    np.save(scan_directory / "depth/0.npy", array)
    with pytest.raises(ScanError, match=expected_message):
        list(read_frames(scan_directory))


@pytest.mark.parametrize(
    ("depth_names", "colour_names", "expected_pairs"),
    [
        ("0 1 2 4", "0 2 3 4", "0:0 2:2 4:4"),
        ("0 1 2 3", "1 2 3 4", "1:1 2:2 3:3"),
        ("depth_01 depth_02 depth_03", "rgb1 rgb3", "depth_01:rgb1 depth_03:rgb3"),
        ("d0 d1 d2", "c0 c2", "d0:c0 d2:c2"),
        ("front left top", "back front left", "front:front left:left"),
        ("0 1 2 3 4 5 6", "0 3 6", "0:0 3:3 6:6"),
        ("7.5 7.25 7.75 8.0", "7.26 7.77 8.01 8.26", "7.25:7.26 7.75:7.77 8.0:8.01"),
        ("0_9000 1_9033 2_9100", "0_9002 1_9068 2_9101", "0_9000:0_9002 2_9100:2_9101"),
        (
            "20260101_115959_950 20260101_115959_990 20260101_120000_030",
            "20260101_115959_960 20260101_120000_000",
            "20260101_115959_950:20260101_115959_960 20260101_115959_990:20260101_120000_000",
        ),
        ("1 2 3", "71 72 73", "1:71 2:72 3:73"),
    ],
)
def test_files_are_paired_by_name_then_time_then_order(tmp_path, depth_names, colour_names, expected_pairs):
    depth_paths, colour_paths = (
        [tmp_path / f"{name}.png" for name in names.split()] for names in (depth_names, colour_names)
    )
    pairs = pair_frame_files(depth_paths, colour_paths)
    assert [f"{depth.stem}:{colour.stem}" for depth, colour in pairs] == expected_pairs.split()


@pytest.mark.parametrize("colour_numbers", [range(100, 129), range(5)])
def test_mostly_unpaired_streams_are_rejected(tmp_path, colour_numbers):
    with pytest.raises(ScanError, match=r"30 depth frames .* can be paired"):
        pair_frame_files(
            *([tmp_path / f"{number}.png" for number in numbers] for numbers in (range(30), colour_numbers))
        )


def test_loose_frames_use_only_their_own_colour(tmp_path):
    write_loose_frame(tmp_path / "dishes", "lunch_depth.png", "lunch.heic")
    write_loose_frame(tmp_path / "dishes", "dinner_depth.png", "lunch_depth_color.png")
    write_json(tmp_path / "dishes/camera_intrinsic.json", INTRINSICS)

    scans = find_scans(tmp_path)

    assert ([entry.id for entry in scans.entries], scans.warnings) == (["dinner_depth", "lunch_depth"], [])
    assert next(read_frames(scans.entries[0].path)).colour is None
    assert_reference_frame(scans.entries[1].path)


def test_nearest_ancestor_intrinsics_are_used_and_hashed(tmp_path):
    write_json(tmp_path / "camera_intrinsic.json", INTRINSICS | {"depth_scale": 4000})
    intrinsics_path = write_json(tmp_path / "study/d435.json", INTRINSICS)
    write_json(tmp_path / "study/frames/notes.json", {"operator": "K"})
    directory = write_loose_frame(tmp_path / "study/frames/dish_1")
    shutil.make_archive(directory.with_name("dish_2"), "zip", directory)
    write_loose_frame(directory.parent / "dish_3")
    write_json(directory.parent / "dish_3/camera_intrinsic.json", INTRINSICS)

    def hash_scans():
        return hash_file_sets([entry.list_files() for entry in find_scans(directory.parent).entries])

    assert_reference_frame(directory)
    earlier_hashes = hash_scans()
    write_json(intrinsics_path, INTRINSICS | {"depth_scale": 10_000})
    assert [new != old for new, old in zip(hash_scans(), earlier_hashes, strict=True)] == [True, True, False]


def test_estimate_takes_intrinsics_from_argument_or_ancestor(tmp_path, run_cli):
    sphere, expected_cm3 = make_sphere(30)
    directory = save_frame(tmp_path / "study/frames/lunch", make_plate(), sphere)
    intrinsics_path = next(directory.glob("*.json")).rename(tmp_path / "camera.txt")
    archive_path = shutil.make_archive(tmp_path / "study/zipped", "zip", directory)

    (failed,) = estimate_meals(directory, progress=False)
    (from_argument,) = json.loads(run_cli("estimate", directory, "--intrinsics", intrinsics_path, "--json").stdout)
    intrinsics_path.rename(tmp_path / "study/camera_intrinsic.json")
    from_ancestor = estimate_meals([tmp_path / "study", archive_path], progress=False)

    assert "no camera intrinsics" in failed.note
    assert from_argument["food_volume_cm3"] == pytest.approx(expected_cm3, rel=0.1)
    assert [estimate.id for estimate in from_ancestor] == ["lunch", "zipped", "zipped"]
    assert {estimate.food_volume_cm3 for estimate in from_ancestor} == {from_argument["food_volume_cm3"]}
    with pytest.raises(UsageError, match="intrinsics="):
        estimate_meals(directory, intrinsics=intrinsics_path)


def test_nutrition5k_is_read_as_laid_out(shared_directory):
    entries = find_scans(shared_directory / "real/nutrition5k").entries
    assert len(entries) == len(list((shared_directory / "real/nutrition5k/frames").iterdir())) + 1
    for entry in entries[:3]:
        (frame,) = read_frames(entry.path)
        assert frame.colour.shape == (480, 640, 3)
        assert 0.3 < np.median(frame.depth_m) < 0.5
