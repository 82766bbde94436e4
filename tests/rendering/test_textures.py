"""A scan's texture reaches the item's GLB and its views."""

import json
import shutil
import struct
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from PIL import Image

import foodscan
from foodscan.geometry.mesh import Meal, Mesh
from foodscan.geometry.srgb import to_linear, to_srgb
from foodscan.geometry.subdivision import subdivide_mesh
from foodscan.ingest.mesh_parts import Material, MeshPart
from foodscan.rendering.glb import encode_glb
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.part_sampler import PartSampler
from foodscan.rendering.scan_texture import ERASED_LEVEL, encode_scan_texture, read_scan_texture
from foodscan.rendering.texture_transfer import convert_to_part, transfer_texture
from foodscan.rendering.views import render_views
from support.workspaces import COARSE_OPTIONS, process_scans, use_serial_executor

SIDE_M, HEIGHT_M = 0.06, 0.02
SIZE_PX = 256
UP = np.array([0.0, 0.0, 1.0])


def compute_pattern(points, period_m=0.003):
    """Return sRGB waves along X and Y, too fine for the vertices of the meshes here."""
    waves = 128 + 80 * np.sin(2 * np.pi * points[..., :2] / period_m)
    return np.concatenate([waves, np.full_like(waves[..., :1], 60)], axis=-1)


def make_box():
    box = trimesh.creation.box(bounds=[[0, 0, 0], [SIDE_M, SIDE_M, HEIGHT_M]])
    return subdivide_mesh(Mesh.from_uniform_colour(box.vertices, box.faces, (10, 20, 200)), 0.004).assign_label(2)


def make_textured_top(period_m=0.003):
    """Return the box's top as two charts. They meet at x = 0.3 SIDE_M, and are swapped in the atlas."""
    u, v = np.meshgrid((np.arange(SIZE_PX) + 0.5) / SIZE_PX, 1 - (np.arange(SIZE_PX) + 0.5) / SIZE_PX)
    # Each chart has a gutter of 0.05 in u.
    x = np.where(u < 0.65, (u - 0.05) / 0.8 + 0.3, (u - 0.7) / 0.8)
    image = compute_pattern(np.stack([x, v], axis=-1) * SIDE_M, period_m).round().astype(np.uint8)
    vertices = np.array([[x * SIDE_M, y * SIDE_M, HEIGHT_M] for x in (0, 0.3, 1) for y in (0, 1)])
    faces = np.array([[0, 2, 3], [0, 3, 1], [2, 4, 5], [2, 5, 3]])
    uvs = vertices[faces, :2] / SIDE_M * [0.8, 1]
    uvs[..., 0] += np.array([0.7, 0.7, -0.19, -0.19])[:, None]
    return MeshPart(vertices, faces, corner_uvs=uvs, material=Material(None, image, ("clamp", "clamp")))


def transfer_to_box(part):
    return transfer_texture(make_box(), Mesh.from_uniform_colour(part.vertices, part.faces), [part])


def sample_from_outside(parts, points, normal=UP):
    sampler = PartSampler(parts)
    return to_srgb(sampler.sample_albedo(sampler.ray_caster.cast_rays(points + normal, -normal))).astype(float)


def sample_top_points(height_m=HEIGHT_M):
    points = np.random.default_rng(0).uniform(0.005, SIDE_M - 0.005, (4000, 3))
    points[:, 2] = height_m
    return points


def read_document(content):
    return json.loads(content[20 : 20 + struct.unpack_from("<I", content, 12)[0]])


def test_texture_is_exact_within_charts_and_across_seams():
    points, source = sample_top_points(), make_textured_top()
    parts = transfer_to_box(source)
    errors = np.abs(sample_from_outside(parts, points) - compute_pattern(points))
    assert errors.mean() < 2 and errors.max() < 15  # Vertex colours are wrong by 50 on average.
    assert parts[0].material.image is source.material.image


def test_unobserved_faces_keep_vertex_colours():
    colours = sample_from_outside(transfer_to_box(make_textured_top()), sample_top_points(0), -UP)
    assert np.abs(colours - (10, 20, 200)).max() <= 1


def test_base_colour_and_vertex_colours_multiply_the_texture():
    points, source = sample_top_points(), make_textured_top()
    material = replace(source.material, base_colour=np.array([0.5, 1, 1]))
    colours = np.tile(np.uint8([255, 128, 255]), (len(source.vertices), 1))
    parts = transfer_to_box(replace(source, colours=colours, material=material))
    expected = to_srgb(to_linear(compute_pattern(points).round().astype(np.uint8)) * [0.5, 0.2159, 1])
    assert np.abs(sample_from_outside(parts, points) - expected).mean() < 2


def test_glb_is_watertight_in_metres_with_y_up(tmp_path):
    (tmp_path / "box.glb").write_bytes(encode_glb(transfer_to_box(make_textured_top())))
    parts = trimesh.load_scene(tmp_path / "box.glb", process=False).dump()
    mesh = trimesh.Trimesh(**trimesh.triangles.to_kwargs(np.concatenate([part.triangles for part in parts])))
    assert mesh.is_watertight and len(mesh.faces) == len(make_box().faces)
    assert mesh.volume == pytest.approx(SIDE_M**2 * HEIGHT_M)
    np.testing.assert_allclose(mesh.bounds, [[0, 0, -SIDE_M], [SIDE_M, HEIGHT_M, 0]], atol=1e-7)
    visual = parts[0].visual
    colours = trimesh.visual.color.uv_to_interpolated_color(visual.uv, visual.material.baseColorTexture)
    assert np.abs(colours[:, :3] - compute_pattern(parts[0].vertices[:, [0, 2]] * [1, -1])).mean() < 12


def test_glb_vertex_colours_are_linear():
    content = encode_glb([convert_to_part(make_box())])
    document = read_document(content)
    accessor = document["accessors"][document["meshes"][0]["primitives"][0]["attributes"]["COLOR_0"]]
    offset = len(content) - document["buffers"][0]["byteLength"]
    offset += document["bufferViews"][accessor["bufferView"]]["byteOffset"]
    assert struct.unpack_from("<3f", content, offset) == pytest.approx([0.00304, 0.00700, 0.57758], abs=1e-5)


@pytest.mark.skipif(not shutil.which("blender"), reason="Requires the blender executable.")
def test_blender_imports_glb(tmp_path):
    (tmp_path / "box.glb").write_bytes(encode_glb(transfer_to_box(make_textured_top())))
    # Blender 3.4's importer uses an alias that later NumPy releases removed.
    script = (
        "import bpy, numpy; numpy.bool = bool; bpy.ops.import_scene.gltf(filepath='box.glb'); "
        "print('imported', len(bpy.context.object.data.polygons), [image.size[0] for image in bpy.data.images])"
    )
    command = ["blender", "--background", "--factory-startup", "--python-expr", script]
    output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    assert f"imported {len(make_box().faces)} [{SIZE_PX}," in output


def test_surroundings_are_removed_from_faces_and_image(tmp_path):
    bounds = np.array([[0.025, 0, 0], [SIDE_M, SIDE_M, HEIGHT_M]])
    (tmp_path / "scan.glb").write_bytes(encode_scan_texture([make_textured_top()], np.eye(4), bounds))
    (part,) = read_scan_texture(tmp_path / "scan.glb")
    assert len(part.faces) == 2 and part.material.image.shape == (SIZE_PX, SIZE_PX, 3)
    assert (part.material.image[:, -64:] == ERASED_LEVEL).all()
    assert encode_scan_texture([make_textured_top()], np.eye(4), bounds + 1) is None


@pytest.mark.parametrize("renderer", ["raycast", "cycles"])
def test_views_show_texture(renderer):
    box = make_box()
    options = RenderOptions(views=1, width=96, height=96, elevation_deg=(80, 80), renderer=renderer, gpu=False)
    (plain,) = render_views(Meal(box, None, box), options.model_copy(update={"rgb": False}), (0,), 1)
    (view,) = render_views(Meal(box, None, box), options, (0,), 1, transfer_to_box(make_textured_top(0.005)))
    assert np.array_equal(view.depth_m, plain.depth_m) and np.array_equal(view.mask, plain.mask)
    points = view.camera.back_project(view.depth_m)
    is_top = (np.abs(points[..., :2] - SIDE_M / 2) < 0.025).all(axis=-1) & (view.mask > 0)
    expected = compute_pattern(points[is_top], 0.005)
    for channel in (0, 1):
        assert np.corrcoef(view.rgb[is_top][:, channel], expected[:, channel])[0, 1] > 0.97


def write_textured_ball(directory, colour):
    """Write foods/ball.obj, whose texture has `colour` everywhere."""
    ball = trimesh.creation.icosphere(3, 0.02)
    directory.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (64, 64), colour).save(directory / "skin.png")
    (directory / "ball.mtl").write_text("newmtl skin\nmap_Kd skin.png\n")
    lines = ["mtllib ball.mtl", "usemtl skin"]
    lines += [f"v {x} {y} {z}\nvt {0.5 + 20 * x} {0.5 + 20 * y}" for x, y, z in ball.vertices]
    lines += ["f " + " ".join(f"{index}/{index}" for index in face) for face in ball.faces + 1]
    (directory / "ball.obj").write_text("\n".join(lines))


@pytest.fixture(scope="module")
def measured_workspace(tmp_path_factory):
    directory = tmp_path_factory.mktemp("textured")
    write_textured_ball(directory / "week1/foods", (200, 40, 10))
    process_scans(directory, options=COARSE_OPTIONS, until="measure")
    return directory


@pytest.fixture
def workspace(measured_workspace, tmp_path):
    return shutil.copytree(measured_workspace, tmp_path / "workspace")


def render_ball(workspace):
    with use_serial_executor():
        return foodscan.render(workspace / "dataset")["ball"]


def test_render_needs_neither_scan_nor_cache_and_release_has_glb(workspace):
    shutil.rmtree(workspace / "week1")
    shutil.rmtree(workspace / "dataset/.cache")
    item = render_ball(workspace)
    parts = trimesh.load_scene(item.path("food.glb")).dump()
    assert parts[0].visual.material.baseColorTexture.size == (64, 64)
    assert parts[0].visual.material.baseColorTexture.getpixel((32, 32)) == pytest.approx((200, 40, 10), abs=2)
    foodscan.export(workspace / "dataset", workspace / "release", format="release")
    assert foodscan.Dataset(workspace / "release")["ball"].path("food.glb").read_bytes().startswith(b"glTF")


@pytest.mark.parametrize("name", ["food.glb", "scan.glb"])
def test_edited_glb_is_backed_up_and_regenerated(workspace, name):
    path = process_scans(workspace)["ball"].path(name)
    content = path.read_bytes()
    path.write_bytes(b"edited")
    process_scans(workspace)
    assert path.read_bytes() == content
    assert [backup.read_bytes() for backup in (workspace / "dataset/edited").rglob("*.glb")] == [b"edited"]


def test_users_own_glb_is_backed_up_before_first_render(workspace):
    (workspace / "dataset/items/ball/food.glb").write_bytes(b"converted by the user")
    assert render_ball(workspace).path("food.glb").read_bytes().startswith(b"glTF")
    assert [path.read_bytes() for path in (workspace / "dataset/edited").rglob("*.glb")] == [b"converted by the user"]


def test_texture_change_between_vertices_regenerates_glb(workspace):
    before = process_scans(workspace)["ball"]
    ply_content, glb_content = before.path("food.ply").read_bytes(), before.path("food.glb").read_bytes()
    Image.new("RGB", (128, 128), (200, 40, 10)).save(workspace / "week1/foods/skin.png")
    after = process_scans(workspace)["ball"]
    assert after.path("food.ply").read_bytes() == ply_content
    assert after.path("food.glb").read_bytes() != glb_content


def test_unreadable_texture_is_reported_and_leaves_no_stale_file(workspace):
    (workspace / "week1/foods/skin.png").write_bytes(b"not an image")
    item = process_scans(workspace)["ball"]
    assert "texture_missing" in item.record.reason_codes and "skin.png" in item.record.note
    assert not (item.directory / "scan.glb").exists()
    assert "images" not in read_document(item.path("food.glb").read_bytes())


def test_corrupt_scan_glb_is_reported_by_name(tmp_path):
    (tmp_path / "scan.glb").write_bytes(encode_glb([make_textured_top()])[:-500])
    with pytest.raises(foodscan.errors.DatasetError, match=r"scan\.glb is missing or corrupt"):
        read_scan_texture(tmp_path / "scan.glb")
