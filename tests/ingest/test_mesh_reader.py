"""Reading of intact and corrupt mesh files, zip archives and directories."""

import json
import shutil
import struct
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
import trimesh
from PIL import Image

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.errors import ScanError
from foodscan.geometry.mesh import sample_surface
from foodscan.geometry.topology import find_boundary_vertices
from foodscan.ingest import archives, limits
from foodscan.ingest.reader import read_scan
from support.analytic_meshes import RED, make_cake_on_plate, make_dome_on_plate, make_plate, save_mesh

BOX_VOLUME_M3 = 0.06 * 0.04 * 0.02
BOX_QUADS = [(1, 2, 4, 3), (5, 7, 8, 6), (1, 5, 6, 2), (3, 4, 8, 7), (1, 3, 7, 5), (2, 6, 8, 4)]
APPLE_DOUBLE_MAGIC = b"\x00\x05\x16\x07"


@pytest.fixture
def export_directory(tmp_path):
    """Model.obj: a box of quads with a UV seam at every edge, red on top and blue elsewhere."""
    directory = tmp_path / "box"
    directory.mkdir()
    lines = ["mtllib Model.mtl", "usemtl surface"]
    lines += [f"v {x} {y} {z}" for x in (0, 0.06) for y in (0, 0.04) for z in (0, 0.02)]
    lines += [f"vt {0.1 + 0.1 * index} {0.9 if index == 5 else 0.1}" for index in range(6)]
    lines += ["f " + " ".join(f"{corner}/{index + 1}" for corner in quad) for index, quad in enumerate(BOX_QUADS)]
    (directory / "Model.obj").write_text("\n".join(lines) + "\n")
    (directory / "Model.mtl").write_text("newmtl surface\nmap_Kd Model.jpg\n")
    Image.fromarray(np.uint8([[[255, 0, 0]], [[0, 0, 255]]])).resize((64, 64), 0).save(directory / "Model.jpg")
    return directory


def assert_textured_box(scan):
    mesh = scan.mesh
    assert mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    assert not find_boundary_vertices(mesh).any()
    bottom_colour, top_colour = (np.median(mesh.colours[mesh.vertices[:, 2] == z], axis=0) for z in mesh.bounds[:, 2])
    assert top_colour == pytest.approx([255, 0, 0], abs=8)
    assert bottom_colour == pytest.approx([0, 0, 255], abs=8)
    assert not scan.diagnostics


def assert_untextured_box(scan, texture_name):
    assert scan.mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    assert scan.diagnostics == (Diagnostic(ScanReason.TEXTURE_MISSING, file_name=texture_name),)


def make_png_header(size_px):
    """Return a square 16-bit PNG that declares `size_px` and has no pixel data."""
    header = b"IHDR" + struct.pack(">IIBBBBB", size_px, size_px, 16, 0, 0, 0, 0)
    chunks = (
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in (header, b"IDAT")
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks)


def test_textured_quad_obj_is_welded_and_baked(export_directory):
    assert_textured_box(read_scan(export_directory / "Model.obj"))


def test_structure_export_is_read_from_directory_and_zip(export_directory, tmp_path):
    Image.new("RGB", (8, 8), "green").save(export_directory / "Preview.jpg")
    (export_directory / "._Model.obj").write_bytes(APPLE_DOUBLE_MAGIC)
    assert_textured_box(read_scan(export_directory))
    shutil.make_archive(tmp_path / "Model", "zip", tmp_path, export_directory.name)
    assert_textured_box(read_scan(tmp_path / "Model.zip"))


def test_assets_are_resolved_case_insensitively(export_directory):
    for path in list(export_directory.iterdir()):
        path.rename(path.with_name(path.name.upper()))
    assert_textured_box(read_scan(export_directory / "MODEL.OBJ"))


@pytest.mark.parametrize("file_name", ["box.glb", "box.gltf"])
def test_gltf_texture_is_baked(export_directory, tmp_path, file_name):
    mesh = trimesh.load_mesh(export_directory / "Model.obj", process=False)
    # trimesh would otherwise write a baseColorFactor of 0.4, which darkens the texture.
    mesh.visual.material = trimesh.visual.material.PBRMaterial(baseColorTexture=mesh.visual.material.image)
    mesh.export(tmp_path / file_name)
    assert_textured_box(read_scan(tmp_path / file_name))


@pytest.mark.parametrize("corrupt_file", [lambda path: path.unlink(), lambda path: path.write_bytes(b"not an image")])
def test_unreadable_texture_is_reported_and_geometry_is_intact(export_directory, corrupt_file):
    corrupt_file(export_directory / "Model.jpg")
    assert_untextured_box(read_scan(export_directory), "Model.jpg")


def test_oversized_texture_is_skipped(export_directory):
    (export_directory / "Model.jpg").write_bytes(make_png_header(30_000))
    assert_untextured_box(read_scan(export_directory), "Model.jpg")


def test_texture_outside_scan_directory_is_not_read(export_directory):
    (export_directory / "Model.jpg").rename(export_directory.with_name("Model.jpg"))
    (export_directory / "Model.mtl").write_text("newmtl surface\nmap_Kd ../Model.jpg\n")
    assert_untextured_box(read_scan(export_directory), "../Model.jpg")


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
def test_vertex_colours_are_read(tmp_path, suffix):
    mesh = read_scan(save_mesh(make_dome_on_plate(), tmp_path / f"dome{suffix}")).mesh
    assert tuple(mesh.colours[mesh.vertices[:, 2].argmax()]) == RED


def test_point_cloud_without_normals_is_oriented_outwards(tmp_path):
    dish = make_cake_on_plate()
    trimesh.PointCloud(sample_surface(dish, 30_000, np.random.default_rng(0))[0]).export(tmp_path / "cloud.ply")
    net_area_m2 = read_scan(tmp_path / "cloud.ply").mesh.area_vectors.sum(axis=0)
    assert net_area_m2 == pytest.approx(dish.area_vectors.sum(axis=0), abs=0.001)


def test_millimetres_are_detected_and_inches_must_be_declared(tmp_path):
    assert read_scan(save_mesh(make_plate(), tmp_path / "mm.ply", 1000)).metres_per_unit == 0.001
    inches_path = save_mesh(make_plate(), tmp_path / "inches.ply", 1 / 0.0254)
    with pytest.raises(ScanError, match=r"inches\.ply.*`units`"):
        read_scan(inches_path)
    assert read_scan(inches_path, "in").mesh.bounds == pytest.approx(make_plate().bounds, abs=1e-6)


@pytest.mark.parametrize("retained_fraction", [0, 0.001, 0.3, 0.9])
@pytest.mark.parametrize("suffix", [".obj", ".ply", ".stl", ".glb", ".zip"])
def test_truncated_file_is_rejected(tmp_path, suffix, retained_fraction):
    path = save_mesh(make_plate(), tmp_path / "inner" / f"plate{suffix.replace('zip', 'obj')}")
    if suffix == ".zip":
        shutil.make_archive(tmp_path / "plate", "zip", path.parent)
        path = tmp_path / "plate.zip"
    content = path.read_bytes()
    path.write_bytes(content[: int(retained_fraction * len(content))])
    with pytest.raises(ScanError, match=rf"plate\{suffix}.*(truncated|empty).*again"):
        read_scan(path)


def test_raw_structure_recording_is_rejected_with_export_instructions(tmp_path):
    (tmp_path / "lunch.occ").write_bytes(b"log")
    with pytest.raises(ScanError, match=r"lunch\.occ.*Model\.zip"):
        read_scan(tmp_path / "lunch.occ")


def test_oversized_ply_is_rejected_from_its_header(tmp_path):
    (tmp_path / "huge.ply").write_text("ply\nformat ascii 1.0\nelement vertex 900000000\nend_header\n")
    with pytest.raises(ScanError, match="exceeds the limit"):
        read_scan(tmp_path / "huge.ply")


def test_zip_extraction_is_confined_to_its_directory_and_size_limit(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        archive.writestr("../../outside.txt", "0" * 2000)
    with archives.extract_archive(tmp_path / "scan.zip") as directory:
        assert (directory / "outside.txt").exists()
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 1000)
    with pytest.raises(ScanError, match=r"archive expands to.*exceeds the limit"):
        read_scan(tmp_path / "scan.zip")


@pytest.mark.parametrize("suffix", [".obj", ".stl", ".glb", ".gltf"])
def test_face_limit_applies_to_every_format(tmp_path, monkeypatch, suffix):
    path = tmp_path / f"sphere{suffix}"
    trimesh.creation.icosphere(3, radius=0.05).export(path)  # 1280 faces
    monkeypatch.setattr(limits, "MAX_ELEMENT_COUNT", 1290)
    assert read_scan(path).mesh.volume_m3 == pytest.approx(4 / 3 * np.pi * 0.05**3, rel=0.01)
    monkeypatch.setattr(limits, "MAX_ELEMENT_COUNT", 1270)
    with pytest.raises(ScanError, match="exceeds the limit"):
        read_scan(path)


@pytest.mark.parametrize(
    ("frame_count", "size_px", "expected_limit"),
    [(1, 5000, "pixels per frame"), (1, 30_000, "pixels per frame"), (3, 8, "2 frames")],
)
def test_pixel_and_frame_limits_apply_before_decoding(tmp_path, monkeypatch, frame_count, size_px, expected_limit):
    monkeypatch.setattr(limits, "MAX_FRAME_COUNT", 2)
    (tmp_path / "depth").mkdir()
    for index in range(frame_count):
        (tmp_path / f"depth/{index}.png").write_bytes(make_png_header(size_px))
    intrinsics = {"width": size_px, "height": size_px, "intrinsic_matrix": [600, 0, 0, 0, 600, 0, 320, 240, 1]}
    (tmp_path / "camera_intrinsic.json").write_text(json.dumps(intrinsics))
    with pytest.raises(ScanError, match=f"exceeds the limit.*{expected_limit}"):
        read_scan(tmp_path)


@pytest.mark.parametrize("separator", ["/", "\\"])
def test_texture_is_resolved_in_zip_from_macos_or_powershell(export_directory, tmp_path, separator):
    """macOS writes decomposed UTF-8 without the UTF-8 flag. `zipfile` cannot, so the name is patched in afterwards."""
    (export_directory / "Model.mtl").write_text("newmtl surface\nmap_Kd ご飯.jpg\n", encoding="utf-8")
    encoded_stem = unicodedata.normalize("NFD", "ご飯").encode()
    placeholder_stem = "X" * len(encoded_stem)
    zip_path = tmp_path / "SCAN.ZIP"
    with zipfile.ZipFile(zip_path, "w") as archive:
        for path in export_directory.iterdir():
            archive.write(path, f"box{separator}{path.name.replace('Model.jpg', f'{placeholder_stem}.jpg')}")
        archive.writestr("__MACOSX/box/._Model.obj", APPLE_DOUBLE_MAGIC)
    zip_path.write_bytes(zip_path.read_bytes().replace(placeholder_stem.encode(), encoded_stem))
    assert_textured_box(read_scan(zip_path))


def test_zip_with_legacy_file_name_encoding_is_rejected_with_the_fix(tmp_path):
    with zipfile.ZipFile(tmp_path / "scan.zip", "w") as archive:
        archive.writestr("crXpe.obj", "")
    (tmp_path / "scan.zip").write_bytes((tmp_path / "scan.zip").read_bytes().replace(b"crXpe", "crêpe".encode("cp437")))
    with pytest.raises(ScanError, match=r"scan\.zip.*not UTF-8\. Extract it"):
        read_scan(tmp_path / "scan.zip")


def test_unsupported_suffix_is_named(tmp_path):
    (tmp_path / "lunch.fbx").write_bytes(b"Kaydara FBX Binary")
    for path in (tmp_path / "lunch.fbx", tmp_path):
        with pytest.raises(ScanError, match=r"not in a supported format \(\.fbx\)"):
            read_scan(path)
