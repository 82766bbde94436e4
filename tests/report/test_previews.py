"""Mesh decimation, fit residuals, and the incremental regeneration of previews."""

import shutil

import numpy as np
import pytest
import trimesh

import foodscan
from foodscan.dataset.records import Origin, Record
from foodscan.dataset.writer import DatasetWriter
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.surfels import Surfels
from foodscan.geometry.topology import decimate_mesh
from foodscan.geometry.transforms import make_translation
from foodscan.pipeline.generated_items import save_generated_item
from foodscan.report.previews import compute_residuals_m
from support.analytic_meshes import revolve_profile
from support.assertions import get_mtimes


def make_thin_disc():
    """Return a disc 140 mm in diameter and 2 mm thick."""
    return revolve_profile([(0, 2), (70, 2), (70, 0), (0, 0)], step_mm=1.0)


def test_decimation_preserves_the_thickness_of_a_thin_plate():
    decimated = decimate_mesh(make_thin_disc(), 2000)
    assert 1000 < len(decimated.vertices) <= 2000
    assert decimated.volume_m3 * 1e6 == pytest.approx(np.pi * 7**2 * 0.2, rel=0.05)


@pytest.mark.parametrize(("offset_mm", "expected_mm"), [(0.5, 0.5), (-1.5, -1.5), (30, 5)])
def test_residual_is_measured_from_the_top_surface_even_inside_a_thin_plate(offset_mm, expected_mm):
    scan = revolve_profile([(0, 2), (60, 2)]).apply_transform(make_translation([0, 0, offset_mm / 1e3]))
    residuals_mm = compute_residuals_m(scan, Surfels.from_mesh(make_thin_disc())) * 1e3
    assert residuals_mm == pytest.approx(expected_mm, abs=0.01)


def save_sphere_item(dataset_directory, item_id, radius_m):
    sphere = trimesh.creation.icosphere(2, radius_m)
    record = Record(id=item_id, kind="food", origin=Origin(kind="simulated"), food_volume_cm3=sphere.volume * 1e6)
    writer = DatasetWriter(dataset_directory)
    with writer.open_dataset({}):
        save_generated_item(writer, record, {"food.ply": Mesh.from_uniform_colour(sphere.vertices, sphere.faces)}, "")


def generate_report(dataset_directory):
    """Write the report, and return the content of its files by name."""
    page_path = foodscan.make_report(dataset_directory, workers=1, progress=False)
    return {path.name: path.read_bytes() for path in [page_path, *dataset_directory.glob("report/*")]}


@pytest.fixture(scope="module")
def reference_directory(tmp_path_factory):
    dataset_directory = tmp_path_factory.mktemp("spheres")
    save_sphere_item(dataset_directory, "pea", 0.004)
    save_sphere_item(dataset_directory, "plum", 0.02)
    generate_report(dataset_directory)
    return dataset_directory


@pytest.fixture
def dataset_directory(reference_directory, tmp_path):
    return shutil.copytree(reference_directory, tmp_path / "dataset")


def test_rerun_on_a_moved_dataset_writes_nothing(run_cli, dataset_directory):
    original_mtimes = get_mtimes(dataset_directory)
    assert str(dataset_directory / "report.html") in run_cli("report", dataset_directory).stdout
    assert get_mtimes(dataset_directory) == original_mtimes


def test_only_previews_of_changed_meshes_are_replaced(dataset_directory):
    (dataset_directory / "report/notes.txt").write_text("user file")
    original_mtimes = get_mtimes(dataset_directory / "report")
    save_sphere_item(dataset_directory, "plum", 0.03)

    generate_report(dataset_directory)

    mtimes = get_mtimes(dataset_directory / "report")
    assert len(mtimes) == 5
    unchanged_suffixes = sorted(name.split(".")[1] for name, _ in mtimes.items() & original_mtimes.items())
    assert unchanged_suffixes == ["jpg", "js", "txt"]


def test_interrupted_report_resumes_to_identical_files(dataset_directory, reference_directory):
    partial_script, truncated_script = sorted(dataset_directory.glob("report/*.js"))
    partial_script.rename(partial_script.with_name(f".partial.{partial_script.name}"))
    truncated_script.write_bytes(truncated_script.read_bytes()[:500])
    (dataset_directory / "report.html").unlink()
    assert generate_report(dataset_directory) == generate_report(reference_directory)


def test_corrupt_mesh_affects_only_its_own_preview(run_cli, dataset_directory):
    shutil.rmtree(dataset_directory / "report")
    (dataset_directory / "items/pea/food.ply").write_bytes(b"ply\n")
    assert "no preview of pea" in run_cli("report", dataset_directory, "--workers", 1).stderr
    page = (dataset_directory / "report.html").read_text(encoding="utf-8")
    assert "food.ply is corrupt" in page
    assert str(dataset_directory) not in page
    assert len(get_mtimes(dataset_directory / "report")) == 2


def test_non_dataset_directory_is_rejected_and_unmodified(run_cli, tmp_path):
    assert "is not a dataset" in run_cli("report", tmp_path, expected_status=2).stderr
    assert not list(tmp_path.iterdir())
