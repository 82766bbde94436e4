"""Readers and assertions for tests of complete datasets."""

import csv
import json
from pathlib import Path

import numpy as np
import pymeshlab
import trimesh

ROOT = Path(__file__).parents[2]


def read_rows_by_id(csv_path):
    with csv_path.open(encoding="utf-8") as file:
        return {row["id"]: row for row in csv.DictReader(file)}


def read_reason_codes(dataset_directory, item_id):
    return json.loads((dataset_directory / "items" / item_id / "item.json").read_bytes())["reason_codes"]


def get_mtimes(directory):
    """Return the modification time of each file outside `.cache`, by relative path."""
    paths = (path for path in directory.rglob("*") if path.is_file() and ".cache" not in path.parts)
    return {path.relative_to(directory).as_posix(): path.stat().st_mtime_ns for path in paths}


def assert_watertight(path):
    """Assert with trimesh and PyMeshLab that a mesh file is watertight, outward and free of self-intersections."""
    mesh = trimesh.load_mesh(path, process=False)
    assert trimesh.Trimesh(mesh.vertices, mesh.faces).is_volume, path
    mesh_set = pymeshlab.MeshSet()
    mesh_set.add_mesh(pymeshlab.Mesh(np.array(mesh.vertices), np.array(mesh.faces)))
    mesh_set.compute_selection_by_self_intersections_per_face()
    assert mesh_set.current_mesh().selected_face_number() == 0, path
    return mesh
