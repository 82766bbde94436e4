"""Geometry, units, materials and limits of USD stages and USDZ packages."""

import subprocess
import sys
import zipfile

import pytest
from pxr import Sdf, Usd, UsdGeom, UsdShade, Vt

from foodscan.errors import ScanError
from foodscan.ingest import limits
from foodscan.ingest.assets import find_assets
from foodscan.ingest.reader import read_scan
from support import format_samples as samples
from support.format_samples import BOX_QUADS, BOX_VERTICES, BOX_VOLUME_M3, assert_uniform_colour, format_diagnostics

TYPES = Sdf.ValueTypeNames


@pytest.fixture
def stage():
    """A box in centimetres, which is USD's default unit."""
    stage = Usd.Stage.CreateInMemory()
    mesh = UsdGeom.Mesh.Define(stage, "/Scan/Box")
    mesh.CreatePointsAttr(100 * BOX_VERTICES)
    mesh.CreateFaceVertexCountsAttr([4] * len(BOX_QUADS))
    mesh.CreateFaceVertexIndicesAttr(BOX_QUADS.ravel().tolist())
    return stage


@pytest.fixture
def mesh(stage):
    return UsdGeom.Mesh.Get(stage, "/Scan/Box")


@pytest.fixture
def write_usdz(stage, tmp_path):
    def write_package(prefix="", compression=zipfile.ZIP_STORED):
        stage.GetRootLayer().Export(str(tmp_path / "scan.usdc"))
        with zipfile.ZipFile(tmp_path / "box.usdz", "w", compression) as archive:
            archive.write(tmp_path / "scan.usdc", prefix + "scan.usdc")
            archive.writestr(prefix + "0/atlas.png", samples.encode_texture())
        return tmp_path / "box.usdz"

    return write_package


def define_shader(material, shader_id):
    shader = UsdShade.Shader.Define(material.GetPrim().GetStage(), material.GetPath().AppendChild(shader_id))
    shader.CreateIdAttr(shader_id)
    return shader


def connect_shader(material, consumer, input_name, shader_id, value_type):
    shader = define_shader(material, shader_id)
    consumer.CreateInput(input_name, value_type).ConnectToSource(shader.CreateOutput("result", value_type))
    return shader


def bind_material(prim):
    material = UsdShade.Material.Define(prim.GetStage(), f"/Materials/{prim.GetName()}")
    surface = define_shader(material, "UsdPreviewSurface")
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", TYPES.Token))
    UsdShade.MaterialBindingAPI.Apply(prim).Bind(material)
    return material, surface


def bind_texture(mesh, file_name="0/atlas.png", input_name="diffuseColor", translation=(0, 0)):
    """Bind a texture whose indexed UVs are in its top left quadrant before `translation`."""
    primvar = UsdGeom.PrimvarsAPI(mesh).CreatePrimvar("UVMap", TYPES.TexCoord2fArray, "faceVarying")
    primvar.Set([(0, 0), (0.25, 0.75)])
    primvar.SetIndices([1] * BOX_QUADS.size)
    material, surface = bind_material(mesh.GetPrim())
    texture = connect_shader(material, surface, input_name, "UsdUVTexture", TYPES.Float3)
    texture.CreateInput("file", TYPES.Asset).Set(file_name)
    transform = connect_shader(material, texture, "st", "UsdTransform2d", TYPES.Float2)
    transform.CreateInput("translation", TYPES.Float2).Set(translation)
    reader = connect_shader(material, transform, "in", "UsdPrimvarReader_float2", TYPES.Float2)
    primvar_name = material.CreateInput("stPrimvarName", TYPES.Token)
    primvar_name.Set("UVMap")
    reader.CreateInput("varname", TYPES.Token).ConnectToSource(primvar_name)


def test_stage_unit_and_up_axis_are_honoured(stage, write_usdz):
    scan = read_scan(write_usdz())
    assert (scan.mesh.volume_m3, scan.up_hint.tolist()) == (pytest.approx(BOX_VOLUME_M3), [0, 1, 0])
    UsdGeom.SetStageMetersPerUnit(stage, 0.02)
    UsdGeom.SetStageUpAxis(stage, "Z")
    scan = read_scan(write_usdz())
    assert (scan.mesh.volume_m3, scan.up_hint.tolist()) == (pytest.approx(8 * BOX_VOLUME_M3), [0, 0, 1])
    assert read_scan(write_usdz(), "cm").mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)


def test_instances_are_transformed_and_hidden_prims_are_skipped(stage, write_usdz, monkeypatch):
    instance, hidden = (UsdGeom.Xform.Define(stage, path) for path in ("/Instance", "/Hidden"))
    for xform in (instance, hidden):
        xform.GetPrim().GetReferences().AddInternalReference("/Scan")
        xform.GetPrim().SetInstanceable(True)
    hidden.CreateVisibilityAttr("invisible")
    instance.AddTranslateOp().Set((-1, 0, 0))
    instance.AddScaleOp().Set((-2, 1, 1))
    scan_mesh = read_scan(write_usdz()).mesh
    assert scan_mesh.volume_m3 == pytest.approx(3 * BOX_VOLUME_M3)
    assert scan_mesh.bounds[:, 0] == pytest.approx([-0.13, 0.06])
    monkeypatch.setattr(limits, "MAX_ELEMENT_COUNT", 11)
    with pytest.raises(ScanError, match=r"12 faces.*exceeds the limit"):
        read_scan(write_usdz())


@pytest.mark.parametrize(
    ("interpolation", "count"), [("constant", 1), ("uniform", 6), ("vertex", 8), ("faceVarying", 24)]
)
def test_display_colour_is_linear(mesh, write_usdz, interpolation, count):
    mesh.CreateDisplayColorPrimvar(interpolation).Set([samples.LINEAR_COLOUR] * count)
    assert_uniform_colour(write_usdz(), samples.SRGB_COLOUR)


@pytest.mark.parametrize("prefix", ["", "export/"])
@pytest.mark.parametrize("input_name", ["diffuseColor", "emissiveColor"])
def test_texture_network_is_resolved(mesh, write_usdz, input_name, prefix):
    bind_texture(mesh, input_name=input_name, translation=(0.5, 0))
    assert_uniform_colour(write_usdz(prefix), samples.TOP_RIGHT)


def test_subset_has_its_own_material(mesh, write_usdz):
    bind_texture(mesh)
    subset = UsdShade.MaterialBindingAPI(mesh).CreateMaterialBindSubset("Top", [5])
    bind_material(subset.GetPrim())[1].CreateInput("diffuseColor", TYPES.Color3f).Set(samples.LINEAR_COLOUR)
    assert samples.read_baked_colours(write_usdz()) == {samples.TOP_LEFT, samples.SRGB_COLOUR}
    assert read_scan(write_usdz()).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)


def test_unpackaged_stage_lists_its_texture(stage, mesh, tmp_path):
    bind_texture(mesh, "./atlas.png")
    (tmp_path / "atlas.png").write_bytes(samples.encode_texture())
    stage.GetRootLayer().Export(str(tmp_path / "box.usda"))
    assert_uniform_colour(tmp_path / "box.usda", samples.TOP_LEFT)
    assert find_assets(tmp_path / "box.usda") == [tmp_path / "atlas.png"]


def test_files_outside_the_package_are_not_read(stage, mesh, write_usdz, tmp_path):
    (tmp_path / "outside.png").write_bytes(samples.encode_texture())
    bind_texture(mesh, str(tmp_path / "outside.png"))
    assert "outside.png is missing" in format_diagnostics(write_usdz())
    stage.GetRootLayer().Export(str(tmp_path / "outside.usda"))
    stage.GetRootLayer().subLayerPaths.append(str(tmp_path / "outside.usda"))
    with pytest.raises(ScanError, match=r"outside\.usda, which is not a USD layer inside the scan"):
        read_scan(write_usdz())


def test_unsupported_prim_type_is_named(stage, write_usdz):
    UsdGeom.PointInstancer.Define(stage, "/Peas")
    with pytest.raises(ScanError, match="PointInstancer at /Peas"):
        read_scan(write_usdz())


def test_compressed_package_is_limited_by_its_extracted_size(write_usdz, monkeypatch):
    path = write_usdz(compression=zipfile.ZIP_DEFLATED)
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("padding.bin", bytes(100_000))
    assert read_scan(path).mesh.volume_m3 == pytest.approx(BOX_VOLUME_M3)
    monkeypatch.setattr(limits, "MAX_MESH_BYTES", 50_000)
    with pytest.raises(ScanError, match=r"expands to.*exceeds the limit"):
        read_scan(path)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux enforces the allocation limit.")
def test_compressed_array_is_limited_before_it_is_allocated(mesh, write_usdz):
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray(25_000_000))
    path = write_usdz()
    assert path.stat().st_size < 100_000
    # The limit is on heap growth, so it needs a process without the freed memory of earlier tests.
    script = """
import sys, pathlib, numpy, pytest
from foodscan.ingest import limits, reader
limits.MAX_MESH_BYTES = 20_000_000
with pytest.raises(reader.ScanError, match="decompressed size exceeds the limit"):
    reader.read_scan(pathlib.Path(sys.argv[1]))
assert numpy.ones(5_000_000).all(), "The allocation limit must be restored."
"""
    result = subprocess.run([sys.executable, "-c", script, path], capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("content", [b"PXR-USDC", b"#usda 1.0\ndef Mesh {"])
def test_corrupt_layer_is_rejected(tmp_path, content):
    (tmp_path / "box.usd").write_bytes(content)
    assert find_assets(tmp_path / "box.usd") == []
    with pytest.raises(ScanError, match="not valid USD"):
        read_scan(tmp_path / "box.usd")
