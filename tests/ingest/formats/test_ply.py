"""Colour properties, textures and polygons of PLY files."""

import numpy as np
import pytest
from plyfile import PlyData, PlyElement

from foodscan.errors import ScanError
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.ingest.reader import read_scan
from support import format_samples as samples
from support.format_samples import BOX_QUADS, BOX_TRIANGLES, BOX_VERTICES, BOX_VOLUME_M3, format_diagnostics

COLOUR = np.uint8(samples.SRGB_COLOUR)
MIXED_POLYGONS = [*BOX_QUADS[:5], *BOX_TRIANGLES[10:]]
ENCODINGS = pytest.mark.parametrize("encoding", [{"text": True}, {"byte_order": "<"}, {"byte_order": ">"}], ids=str)


def make_element(name, row_count, columns):
    """Return an element. Each of `columns` is an array, one scalar for all rows, or a list of arrays."""
    list_types = {
        key: np.asarray(column[0]).dtype.str[1:] for key, column in columns.items() if isinstance(column, list)
    }
    rows = np.empty(
        row_count, [(key, object if key in list_types else column.dtype) for key, column in columns.items()]
    )
    for key, column in columns.items():
        rows[key] = np.fromiter(column, object) if key in list_types else column
    return PlyElement.describe(rows, name, val_types=list_types)


def write_ply(path, vertex_columns=None, polygons=None, face_columns=None, vertices=BOX_VERTICES, **options):
    columns = dict(zip("xyz", vertices.T, strict=True)) | (vertex_columns or {})
    elements = [make_element("vertex", len(vertices), columns)]
    if polygons is not None:
        columns = {"vertex_indices": [np.int32(polygon) for polygon in polygons]} | (face_columns or {})
        elements.append(make_element("face", len(polygons), columns))
    PlyData(elements, **options).write(path)
    return path


@pytest.fixture
def ply_path(tmp_path):
    return tmp_path / "box.ply"


@pytest.mark.parametrize("polygons", [None, BOX_TRIANGLES], ids=["cloud", "mesh"])
@pytest.mark.parametrize(
    ("names", "values"),
    [
        ("red green blue", COLOUR),
        ("Red Green Blue", np.float32(COLOUR / 255)),
        ("red green blue", np.float32(COLOUR)),
        ("red green blue", np.uint16(COLOUR) * 257),
        ("diffuse_red diffuse_green diffuse_blue", COLOUR),
        ("r g b", COLOUR),
        ("f_dc_0 f_dc_1 f_dc_2", np.float32((COLOUR / 255 - 0.5) / 0.28209479)),
        ("rgb", np.uint32([0x00BC5907]).view(np.float32)),
    ],
)
def test_colour_properties_are_read(ply_path, names, values, polygons):
    write_ply(ply_path, dict(zip(names.split(), values, strict=True)), polygons)
    samples.assert_uniform_colour(ply_path, samples.SRGB_COLOUR)


def test_unknown_colour_property_is_reported(ply_path):
    assert "packed_color" in format_diagnostics(write_ply(ply_path, {"packed_color": np.uint32(1)}))


@ENCODINGS
@pytest.mark.parametrize(
    "polygons",
    [BOX_TRIANGLES, BOX_QUADS, MIXED_POLYGONS, MIXED_POLYGONS[::-1]],
    ids=["triangles", "quads", "quads_first", "triangles_first"],
)
def test_polygons_and_face_colours_are_read(ply_path, polygons, encoding):
    face_columns = dict(zip(("red", "green", "blue"), COLOUR, strict=True))
    vertices = np.vstack([BOX_VERTICES, BOX_VERTICES + 100])  # Half are unreferenced.
    write_ply(ply_path, None, polygons, face_columns, vertices, **encoding)
    assert read_scan(ply_path).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    samples.assert_uniform_colour(ply_path, samples.SRGB_COLOUR)
    ply_path.write_bytes(ply_path.read_bytes()[:-25])
    with pytest.raises(ScanError, match="truncated"):
        read_scan(ply_path)


@pytest.mark.parametrize("step", [1, -1])
def test_concave_polygon_keeps_its_area(ply_path, step):
    l_shape = 0.01 * np.array([(3, 0, 0), (3, 1, 0), (1, 1, 0), (1, 3, 0), (0, 3, 0), (0, 0, 0)])
    mesh = read_scan(write_ply(ply_path, polygons=[np.arange(6)], vertices=l_shape[::step])).mesh
    assert mesh.areas_m2.sum() == pytest.approx(5e-4)


@ENCODINGS
@pytest.mark.parametrize("polygons", [BOX_TRIANGLES, MIXED_POLYGONS], ids=["triangles", "mixed"])
def test_each_face_uses_its_own_texture(ply_path, polygons, encoding):
    texture_path = ply_path.with_name("ご飯 0.png")
    texture_path.write_bytes(samples.encode_texture())
    ply_path.with_name("second.ppm").write_bytes(b"P6 1 1 255\n" + COLOUR.tobytes())
    face_columns = {
        "texcoord": [np.float32([0.25, 0.75] * len(polygon)) for polygon in polygons],
        "texnumber": np.arange(len(polygons), dtype=np.uint8) % 2,
    }
    write_ply(
        ply_path, None, polygons, face_columns, comments=["TextureFile first", "TextureFile second.ppm"], **encoding
    )
    ply_path.write_bytes(ply_path.read_bytes().replace(b"first", texture_path.name.encode()))
    assert samples.read_baked_colours(ply_path) == {samples.TOP_LEFT, samples.SRGB_COLOUR}
    texture_path.unlink()
    assert "ご飯 0.png is missing" in format_diagnostics(ply_path)
    assert read_scan(ply_path).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)


def test_vertex_texture_coordinates_are_read(ply_path):
    ply_path.with_name("atlas.png").write_bytes(samples.encode_texture())
    uv_columns = {"s": np.float32(0.75), "t": np.float32(0.25)}
    write_ply(ply_path, uv_columns, BOX_QUADS, comments=["TextureFile atlas.png"])
    samples.assert_uniform_colour(ply_path, samples.BOTTOM_RIGHT)


def test_undeclared_column_is_rejected(ply_path):
    write_ply(ply_path, {"quality": np.float32(1)}, text=True)
    ply_path.write_bytes(ply_path.read_bytes().replace(b"property float quality\n", b""))
    with pytest.raises(ScanError, match="more data than its header declares"):
        read_mesh_file(ply_path)
