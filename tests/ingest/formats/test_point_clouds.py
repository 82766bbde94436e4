"""PCD and XYZ point clouds."""

import numpy as np
import open3d
import pytest
import trimesh

from foodscan.errors import ScanError
from foodscan.ingest import limits
from foodscan.ingest.archives import find_mesh_file
from foodscan.ingest.discovery import find_scans
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.ingest.reader import read_scan
from support.format_samples import format_diagnostics

NORMALS = np.array(trimesh.creation.icosphere(4).vertices)
POINTS = 0.03 * NORMALS
COLOURS = np.random.default_rng(0).integers(256, size=POINTS.shape)
INTENSITIES = np.random.default_rng(1).integers(256, size=len(POINTS))
PCD_ENCODINGS = pytest.mark.parametrize("encoding", [{}, {"write_ascii": True}, {"compressed": True}], ids=str)


def write_pcd(path, **encoding):
    cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(POINTS))
    cloud.colors, cloud.normals = map(open3d.utility.Vector3dVector, (COLOURS / 255, NORMALS))
    open3d.io.write_point_cloud(path, cloud, **encoding)
    return path


@PCD_ENCODINGS
def test_pcd_is_read_and_its_truncation_is_detected(tmp_path, encoding):
    path = write_pcd(tmp_path / "sphere.pcd", **encoding)
    (part,) = read_mesh_file(path).parts
    np.testing.assert_allclose(np.hstack([part.vertices, part.normals]), np.hstack([POINTS, NORMALS]), atol=1e-6)
    np.testing.assert_array_equal(part.colours, COLOURS)
    path.write_bytes(path.read_bytes()[:-1000])
    with pytest.raises(ScanError, match=r"sphere\.pcd.*truncated"):
        read_scan(path)


def test_compressed_pcd_is_limited_by_its_decompressed_size(tmp_path, monkeypatch):
    path = write_pcd(tmp_path / "sphere.pcd", compressed=True)
    monkeypatch.setattr(limits, "MAX_MESH_BYTES", path.stat().st_size)
    with pytest.raises(ScanError, match="exceeds the limit"):
        read_scan(path)


@pytest.mark.parametrize(
    ("columns", "header", "delimiter", "has_colours", "has_normals"),
    [
        ([], "", " ", False, False),
        ([INTENSITIES], "x;y;z;intensity", ";", False, False),
        ([COLOURS], "//X,Y,Z,R,G,B", ",", True, False),
        ([COLOURS / 255], "# exported", "\t", True, False),
        ([NORMALS], "", " ", False, True),
        ([INTENSITIES, COLOURS], str(len(POINTS)), " ", True, False),
        ([COLOURS, np.full(len(POINTS), 255)], "", " ", True, False),
        ([COLOURS, NORMALS], "", " ", True, True),
        ([NORMALS, COLOURS], "", " ", True, True),
    ],
)
def test_xyz_columns_are_identified(tmp_path, columns, header, delimiter, has_colours, has_normals):
    path = tmp_path / "sphere.xyz"
    np.savetxt(path, np.column_stack([POINTS, *columns]), "%.7g", delimiter, header=header, comments="")
    (part,) = read_mesh_file(path).parts
    np.testing.assert_allclose(part.vertices, POINTS, atol=1e-6)
    np.testing.assert_array_equal(part.colours, COLOURS if has_colours else None)
    assert (part.normals is not None) == has_normals


def test_unknown_xyz_columns_are_reported(tmp_path):
    np.savetxt(tmp_path / "sphere.xyz", np.hstack([POINTS, POINTS]))
    assert "colour_unreadable" in format_diagnostics(tmp_path / "sphere.xyz")


def test_clouds_are_discovered_and_meshed(tmp_path):
    write_pcd(tmp_path / "first.pcd")
    np.savetxt(tmp_path / "second.XYZ", 1000 * POINTS)
    volumes_m3 = [read_scan(entry.path).mesh.volume_m3 for entry in find_scans(tmp_path).entries]
    assert volumes_m3 == pytest.approx([4 / 3 * np.pi * 0.03**3] * 2, rel=0.02)


def test_mesh_outranks_cloud_in_its_directory(tmp_path):
    for name in ("Model.obj", "tie_points.xyz"):
        (tmp_path / name).touch()
    assert find_mesh_file(tmp_path) == tmp_path / "Model.obj"
