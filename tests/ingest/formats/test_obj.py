"""Materials, syntax variants and truncation of OBJ files."""

import numpy as np
import pytest
import trimesh

from foodscan.diagnostics.scan import ScanReason
from foodscan.errors import ScanError
from foodscan.geometry.mesh import DEFAULT_COLOUR
from foodscan.ingest.assets import find_assets
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.ingest.reader import read_scan
from support import format_samples as samples
from support.format_samples import BOX_QUADS, BOX_VERTICES, BOX_VOLUME_M3, assert_uniform_colour, format_diagnostics


def format_obj(vertices=BOX_VERTICES, faces=BOX_QUADS + 1, vertex_suffix="", corner_suffix=""):
    lines = [f"v {x} {y} {z} {vertex_suffix}" for x, y, z in vertices]
    lines += ["f " + " ".join(f"{index}{corner_suffix}" for index in face) for face in faces]
    return "\n".join(lines) + "\n"


@pytest.fixture
def write_box(tmp_path):
    """Return a function that writes a box whose UVs are in the texture's top left quadrant."""

    def write_files(statements, vertex_suffix="", libraries='"day 1.mtl"', corner_suffix="/1"):
        (tmp_path / "day 1.png").write_bytes(samples.encode_texture())
        (tmp_path / "day 1.mtl").write_text(f"newmtl unused\nKd 0 1 0\nnewmtl Material #1\n{statements}\n")
        geometry = format_obj(vertex_suffix=vertex_suffix, corner_suffix=corner_suffix)
        (tmp_path / "box.obj").write_text(f"mtllib {libraries}\nusemtl Material #1\nvt 0.25 0.75\n{geometry}")
        return tmp_path / "box.obj"

    return write_files


@pytest.mark.parametrize(
    ("statements", "expected_colour"),
    [
        ('map_Kd "day 1.png"', samples.TOP_LEFT),
        ("\tmap_kd -bm 1.0 -blendu on -mm 0 1 C:\\scans\\day 1.png", samples.TOP_LEFT),
        ('map_Kd -o 0.5 0 0 "day 1.png"', samples.TOP_RIGHT),
        ("map_Kd -s 3 0.4 -o 0 day 1.png", samples.BOTTOM_RIGHT),
        ("map_Kd -clamp on -o 1 day 1.png", samples.TOP_RIGHT),
        ("Kd 0.8 0.8 0.8\nmap_Kd day 1.png", samples.TOP_LEFT),
        ("Kd 1 0 1\nmap_Kd day 1.png", (200, 0, 30)),
    ],
)
def test_texture_options_and_quoted_names_are_read(write_box, statements, expected_colour):
    path = write_box(statements)
    assert_uniform_colour(path, expected_colour)
    assert [asset.name for asset in find_assets(path)] == ["day 1.mtl", "day 1.png"]


@pytest.mark.parametrize(
    ("statements", "vertex_suffix", "expected_colour"),
    [
        ("Kd 0.8 0.4 0", "", (204, 102, 0)),
        ("Kd 0.4", "", (102, 102, 102)),
        ("Kd 0.8 0.8 0.8", "0.8 0.4 0", (204, 102, 0)),
        ("Kd 0.8 0.8 0.8", "204 102 0", (204, 102, 0)),
        ("map_Kd day 1.png", "0.8 0.4 0", samples.TOP_LEFT),
    ],
)
def test_texture_outranks_vertex_colours_which_outrank_kd(write_box, statements, vertex_suffix, expected_colour):
    assert_uniform_colour(write_box(statements, vertex_suffix), expected_colour)


def test_library_in_subdirectory_and_second_library_are_read(write_box, tmp_path):
    path = write_box("map_Kd ../day 1.png", libraries="first.mtl materials/day 1.mtl")
    (tmp_path / "first.mtl").write_text("newmtl first\n")
    (tmp_path / "materials").mkdir()
    (tmp_path / "day 1.mtl").move_into(tmp_path / "materials")
    assert_uniform_colour(path, samples.TOP_LEFT)


def test_unreadable_colour_is_reported(write_box):
    path = write_box("map_Kd absent.png", "204 102 0")
    assert samples.read_baked_colours(path) == {(204, 102, 0)}
    assert "absent.png is missing" in format_diagnostics(path)
    assert "absent.mtl is missing" in format_diagnostics(write_box("", libraries="absent.mtl"))
    assert "no texture coordinates" in format_diagnostics(write_box("map_Kd day 1.png", corner_suffix=""))
    assert samples.read_baked_colours(path) == {DEFAULT_COLOUR}


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + format_obj().replace("\n", "\r\n"),
        format_obj().replace(" ", "\t").replace("\nf", "\n  f"),
        format_obj().replace("\n", " # comment\n"),
        format_obj().rstrip(),
        format_obj(faces=[*(BOX_QUADS[:5] + 1), *(samples.BOX_TRIANGLES[10:] + 1)]),
        format_obj(np.vstack([BOX_VERTICES, 100 + BOX_VERTICES])),
        format_obj(np.vstack([BOX_VERTICES, BOX_VERTICES / 2])).rstrip(),
    ],
    ids=["bom_crlf", "tabs", "comments", "unterminated", "mixed_polygons", "unreferenced", "unreferenced_unterminated"],
)
def test_valid_syntax_is_read(tmp_path, text):
    (tmp_path / "box.obj").write_bytes(text.encode())
    scan = read_scan(tmp_path / "box.obj")
    assert scan.mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    assert not scan.diagnostics


def test_relative_indices_count_back_from_their_line(tmp_path):
    text = format_obj(faces=BOX_QUADS - 8) + format_obj(2 * BOX_VERTICES + 0.1, BOX_QUADS - 8)
    (tmp_path / "boxes.obj").write_text(text)
    assert read_scan(tmp_path / "boxes.obj").mesh.volume_m3 == pytest.approx(9 * BOX_VOLUME_M3)


def test_decimal_commas_are_named(tmp_path):
    (tmp_path / "box.obj").write_text(format_obj().replace(".", ","))
    with pytest.raises(ScanError, match=r"box\.obj.*decimal commas"):
        read_scan(tmp_path / "box.obj")


def test_missing_faces_are_distinguished_from_unreferenced_vertices(tmp_path):
    path, sphere = tmp_path / "dome.obj", trimesh.creation.icosphere(4, radius=0.05)
    upper_face_mask = sphere.triangles_center[:, 2] > 0
    is_in_narrow_band = sphere.triangles_center[:, 2] % 0.025 < 0.008
    for face_mask in (is_in_narrow_band, upper_face_mask):
        path.write_text(format_obj(sphere.vertices, sphere.faces[face_mask] + 1))
        assert [diagnostic.code for diagnostic in read_mesh_file(path).diagnostics] == [ScanReason.FACES_MISSING]
    path.write_text(path.read_text().rstrip())
    with pytest.raises(ScanError, match="truncated"):
        read_mesh_file(path)
    dome = sphere.submesh([upper_face_mask], append=True)
    for extra_vertices in (dome.vertices, np.random.default_rng(0).uniform(*dome.bounds, (1000, 3))):
        path.write_text(format_obj(np.vstack([dome.vertices, extra_vertices]), dome.faces + 1))
        assert not read_mesh_file(path).diagnostics


@pytest.mark.parametrize("removed_length", [2, 3, 9])
def test_incomplete_last_face_is_rejected(write_box, removed_length):
    path = write_box("")
    path.write_text(path.read_text()[:-removed_length])
    with pytest.raises(ScanError, match="truncated: its last face"):
        read_mesh_file(path)
