"""Colour, compression and limits of glTF files."""

import json
import struct
from base64 import b64encode

import DracoPy
import meshopt
import numpy as np
import pytest
import trimesh
from scipy.spatial import KDTree

from foodscan.errors import ScanError
from foodscan.ingest import limits
from foodscan.ingest.assets import find_assets
from foodscan.ingest.formats.draco import read_element_count
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.ingest.reader import read_scan
from foodscan.pipeline.checkpoints import load_scan, save_scan
from support import format_samples as samples
from support.format_samples import BOX_TRIANGLES, BOX_VERTICES, BOX_VOLUME_M3, assert_uniform_colour, format_diagnostics

COMPONENT_TYPES = {"uint8": 5121, "uint16": 5123, "uint32": 5125, "float32": 5126}
DRACO = "KHR_draco_mesh_compression"


class GltfBuilder:
    """One box, with a material and a texture that the material does not use yet."""

    def __init__(self, path, image_format="PNG"):
        self.path, self.binary, self.material = path, b"", {}
        self.primitive = {"attributes": {}, "material": 0}
        self.document = {"asset": {"version": "2.0"}, "scenes": [{"nodes": [0]}], "nodes": [{"mesh": 0}]}
        self.document |= {"meshes": [{"primitives": [self.primitive]}], "materials": [self.material]}
        self.document |= {"accessors": [], "bufferViews": [], "textures": [{"source": 0}]}
        self.set_attribute("POSITION", np.float32(BOX_VERTICES))
        self.primitive["indices"] = self.add_accessor(np.uint32(BOX_TRIANGLES).reshape(-1, 1))
        self.document["images"] = [{"bufferView": self.add_view(samples.encode_texture(image_format))}]

    def add_view(self, content):
        self.document["bufferViews"].append({"buffer": 0, "byteOffset": len(self.binary), "byteLength": len(content)})
        self.binary += content + bytes(-len(content) % 4)
        return len(self.document["bufferViews"]) - 1

    def add_accessor(self, values, **fields):
        fields |= {"bufferView": self.add_view(values.tobytes()), "componentType": COMPONENT_TYPES[values.dtype.name]}
        fields |= {"count": len(values), "type": "SCALAR" if values.shape[1] == 1 else f"VEC{values.shape[1]}"}
        self.document["accessors"].append(fields)
        return len(self.document["accessors"]) - 1

    def set_attribute(self, name, values):
        """Store `values`, or one value for all vertices. Integers are normalised."""
        values = np.tile(values, (len(BOX_VERTICES), 1)) if values.ndim == 1 else values
        self.primitive["attributes"][name] = self.add_accessor(values, normalized=values.dtype.kind == "u")

    def use_texture(self, uv, **texture_info):
        self.set_attribute("TEXCOORD_0", np.float32(uv))
        self.material["pbrMetallicRoughness"] = {"baseColorTexture": {"index": 0, **texture_info}}

    def replace_with_draco(self, content):
        attribute_ids = {entry["attribute_type"]: entry["unique_id"] for entry in DracoPy.decode(content).attributes}
        attributes = {"POSITION": attribute_ids[DracoPy.AttributeType.POSITION]}
        if "TEXCOORD_0" in self.primitive["attributes"]:
            attributes["TEXCOORD_0"] = attribute_ids[DracoPy.AttributeType.TEX_COORD]
        self.primitive["extensions"] = {DRACO: {"bufferView": self.add_view(content), "attributes": attributes}}
        self.document["extensionsRequired"] = [DRACO]
        for accessor in self.document["accessors"]:
            del accessor["bufferView"]

    def write(self):
        self.document.setdefault("buffers", [{"byteLength": len(self.binary)}])
        text = json.dumps(self.document).encode()
        text += b" " * (-len(text) % 4)
        chunks = (
            struct.pack("<I4s", len(text), b"JSON") + text + struct.pack("<I4s", len(self.binary), b"BIN") + self.binary
        )
        self.path.write_bytes(struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks)
        return self.path


@pytest.fixture
def gltf(tmp_path):
    return GltfBuilder(tmp_path / "box.glb")


@pytest.mark.parametrize("mode", [0, 4], ids=["points", "triangles"])
@pytest.mark.parametrize("has_material", [False, True])
@pytest.mark.parametrize(
    "colour",
    [np.float32(samples.LINEAR_COLOUR), np.uint16(np.array([*samples.LINEAR_COLOUR, 1]) * 65_535)],
    ids=["float", "uint16"],
)
def test_vertex_colours_are_linear(gltf, colour, has_material, mode):
    gltf.set_attribute("COLOR_0", colour)
    gltf.primitive["mode"] = mode
    if not has_material:
        del gltf.primitive["material"]
    assert_uniform_colour(gltf.write(), samples.SRGB_COLOUR)


@pytest.mark.parametrize(
    "material",
    [
        {"pbrMetallicRoughness": {"baseColorFactor": [*samples.LINEAR_COLOUR, 1]}},
        {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 0, 1]}, "emissiveFactor": samples.LINEAR_COLOUR},
        {"extensions": {"KHR_materials_pbrSpecularGlossiness": {"diffuseFactor": [*samples.LINEAR_COLOUR, 1]}}},
    ],
)
def test_factors_are_linear(gltf, material):
    gltf.material |= material
    assert_uniform_colour(gltf.write(), samples.SRGB_COLOUR)


def test_factor_texture_and_vertex_colours_are_multiplied(gltf):
    gltf.use_texture([0.75, 0.75])
    gltf.material["pbrMetallicRoughness"]["baseColorFactor"] = [0.5, 1, 1, 1]
    gltf.set_attribute("COLOR_0", np.float32([1, 0.25, 1]))
    assert_uniform_colour(gltf.write(), (161, 117, 40))


@pytest.mark.parametrize("base", [{}, {"baseColorFactor": [0, 0, 0, 1]}])
def test_emissive_only_material_supplies_the_texture(gltf, base):
    gltf.use_texture([0.75, 0.25])
    gltf.material |= {"pbrMetallicRoughness": base, "emissiveTexture": {"index": 0}, "emissiveFactor": [1, 1, 1]}
    assert_uniform_colour(gltf.write(), samples.TOP_RIGHT)


@pytest.mark.parametrize(
    ("transform", "expected_colour"),
    [
        ({}, samples.TOP_LEFT),
        ({"offset": [0.5, 0]}, samples.TOP_RIGHT),
        ({"scale": [1, 3]}, samples.BOTTOM_LEFT),
        ({"rotation": np.pi / 2}, samples.BOTTOM_LEFT),
        ({"scale": [1, 3], "rotation": np.pi / 2, "offset": [0, 0.5]}, samples.TOP_RIGHT),
        ({"texCoord": 1}, samples.BOTTOM_RIGHT),
    ],
)
def test_texture_transform_is_applied(gltf, transform, expected_colour):
    gltf.use_texture([0.25, 0.25], extensions={"KHR_texture_transform": transform})
    gltf.set_attribute("TEXCOORD_1", np.uint16([49_151, 49_151]))
    assert_uniform_colour(gltf.write(), expected_colour)


@pytest.mark.parametrize(
    ("wrap_mode", "u", "expected_colour"),
    [(10497, 1.25, samples.TOP_LEFT), (33071, 2.25, samples.TOP_RIGHT), (33648, 1.75, samples.TOP_LEFT)],
)
def test_sampler_wrap_mode_is_applied(gltf, wrap_mode, u, expected_colour):
    gltf.use_texture([u, 0.25])
    gltf.document |= {"samplers": [{"wrapS": wrap_mode}], "textures": [{"source": 0, "sampler": 0}]}
    assert_uniform_colour(gltf.write(), expected_colour)


def test_draco_mesh_with_webp_texture_is_read(tmp_path):
    gltf = GltfBuilder(tmp_path / "box.glb", "WEBP")
    gltf.use_texture([0, 0])
    gltf.document["textures"] = [{"extensions": {"EXT_texture_webp": {"source": 0}}}]
    gltf.replace_with_draco(DracoPy.encode(BOX_VERTICES, BOX_TRIANGLES, tex_coord=0.7 + BOX_VERTICES[:, :2]))
    assert_uniform_colour(gltf.write(), samples.BOTTOM_RIGHT)
    assert read_scan(gltf.path).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3, rel=1e-3)


def test_corrupt_draco_data_is_named(gltf):
    gltf.replace_with_draco(DracoPy.encode(BOX_VERTICES, BOX_TRIANGLES))
    gltf.document["bufferViews"][-1]["byteLength"] = 20
    with pytest.raises(ScanError, match=f"corrupt.*{DRACO}"):
        read_scan(gltf.write())


@pytest.mark.parametrize("options", [{}, {"preserve_order": True}, {"create_metadata": True}])
def test_draco_header_count_outranks_the_accessors(gltf, monkeypatch, options):
    sphere = trimesh.creation.icosphere(3, radius=0.05)
    assert read_element_count(DracoPy.encode(sphere.vertices, **options)) == len(sphere.vertices)
    gltf.replace_with_draco(DracoPy.encode(sphere.vertices, sphere.faces, **options))
    monkeypatch.setattr(limits, "MAX_ELEMENT_COUNT", 1000)
    monkeypatch.delattr(DracoPy, "decode")
    with pytest.raises(ScanError, match=r"1,280 faces.*exceeds the limit"):
        read_scan(gltf.write())


def test_meshopt_data_is_decoded_within_the_size_limit(gltf):
    arrays = {"ATTRIBUTES": np.float32(BOX_VERTICES), "TRIANGLES": np.uint32(BOX_TRIANGLES).ravel()}
    for view, (mode, values) in zip(gltf.document["bufferViews"], arrays.items(), strict=False):
        source = gltf.document["bufferViews"][gltf.add_view(meshopt.encode_gltf_buffer(values, mode))]
        extension = source | {"mode": mode, "count": len(values), "byteStride": values.strides[0]}
        view |= {"buffer": 1, "extensions": {"EXT_meshopt_compression": extension}}
    gltf.document |= {"extensionsRequired": ["EXT_meshopt_compression"], "buffers": [{}, {"byteLength": 240}]}
    assert read_scan(gltf.write()).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    extension["count"] = 3 * 10**9
    with pytest.raises(ScanError, match="exceeds the limit"):
        read_scan(gltf.write())


def test_instances_are_transformed_and_count_towards_the_limit(gltf, monkeypatch):
    gltf.document["nodes"].append({"mesh": 0, "scale": [-2, 1, 1], "translation": [-0.01, 0, 0]})
    gltf.document["scenes"][0]["nodes"].append(1)
    assert read_scan(gltf.write()).mesh.volume_m3 == pytest.approx(3 * BOX_VOLUME_M3)
    monkeypatch.setattr(limits, "MAX_ELEMENT_COUNT", 20)
    with pytest.raises(ScanError, match=r"24 faces.*exceeds the limit"):
        read_scan(gltf.path)


@pytest.mark.parametrize(
    ("key", "name"), [("extensionsRequired", "VENDOR_mesh_codec"), ("extensionsUsed", "EXT_mesh_gpu_instancing")]
)
def test_unsupported_extension_is_named(gltf, key, name):
    gltf.document[key] = [name]
    with pytest.raises(ScanError, match=f"extension {name}, which is not supported"):
        read_scan(gltf.write())


def test_unreadable_colour_is_reported(gltf):
    gltf.use_texture([0, 0], texCoord=1)
    assert "no texture coordinates" in format_diagnostics(gltf.write())
    gltf.use_texture([0, 0])
    gltf.document["images"] = [{"bufferView": gltf.add_view(b"\xabKTX 20\xbb"), "mimeType": "image/ktx2"}]
    gltf.document["textures"] = [{"extensions": {"KHR_texture_basisu": {"source": 0}}}]
    assert "KHR_texture_basisu" in format_diagnostics(gltf.write())


def test_textures_beyond_the_pixel_limit_are_reported(gltf, monkeypatch):
    gltf.use_texture([0, 0])
    monkeypatch.setattr(limits, "MAX_TOTAL_TEXTURE_PIXELS", 255)
    assert "texture_missing" in format_diagnostics(gltf.write())


def test_data_uri_and_external_files_are_read(gltf, tmp_path):
    gltf.use_texture([0.25, 0.25])
    texture_path, path = tmp_path / "crêpe 1.png", tmp_path / "box.gltf"
    texture_path.write_bytes(samples.encode_texture())
    gltf.document["images"] = [{"uri": "crêpe%201.png"}]
    gltf.document["buffers"] = [{"uri": "data:application/octet-stream;base64," + b64encode(gltf.binary).decode()}]
    path.write_text(json.dumps(gltf.document))
    assert_uniform_colour(path, samples.TOP_LEFT)
    assert find_assets(path) == [texture_path]
    path.write_text(json.dumps(gltf.document | {"buffers": [{"uri": "box.bin"}]}))
    with pytest.raises(ScanError, match=r"box\.bin is missing"):
        read_mesh_file(path)


def test_up_hint_survives_the_checkpoint(gltf, tmp_path):
    save_scan(tmp_path / "scan.npz", read_scan(gltf.write()), "fingerprint")
    assert load_scan(tmp_path / "scan.npz", "fingerprint").up_hint.tolist() == [0, 1, 0]


def test_real_draco_scan_matches_its_uncompressed_source(shared_directory):
    source, compressed = (
        read_scan(shared_directory / f"real/meals/{name}.glb").mesh for name in ("sushi", "sushi_draco")
    )
    # The compressed copy is translated, and its texture is lossy.
    distances_m, indices = KDTree(source.vertices - source.bounds[0]).query(
        compressed.vertices[::20] - compressed.bounds[0]
    )
    assert np.median(distances_m) < 0.0002
    assert distances_m.max() < 0.0015
    assert np.abs(compressed.colours[::20].astype(int) - source.colours[indices]).mean() < 4
