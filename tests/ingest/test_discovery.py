"""Discovery and classification of the scans in a directory."""

import pytest

from foodscan.ingest.discovery import find_scans


def create_files(directory, *relative_paths):
    for relative_path in relative_paths:
        (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
        (directory / relative_path).write_text("v 0 0 0\n")
    return directory


def test_discovery_ignores_letter_case_and_unrelated_files(tmp_path):
    paths = "Plates/白い皿.PLY", "dishes/my lunch/Model.obj", "dishes/._x.ply", "foods/pear.v2.stl", "loose.glb"
    scans = find_scans(create_files(tmp_path, *paths, "dishes/notes.txt", ".DS_Store"))
    roles = {entry.id: entry.role for entry in scans.entries}
    assert roles == {"白い皿": "plate", "my lunch": "dish", "pear.v2": "food", "loose": "dish"}
    assert ["notes.txt" in warning for warning in scans.warnings] == [True]


def test_duplicate_id_error_names_both_scans(tmp_path):
    (entry,) = find_scans(create_files(tmp_path, "dishes/Cre\u0300me.ply", "foods/crème.obj")).entries
    assert "dishes/" in entry.error_message
    assert "foods/" in entry.error_message


def test_row_of_dish_does_not_apply_to_plate_with_same_id(tmp_path):
    create_files(tmp_path, "plates/rice.ply", "dishes/rice.ply")
    (tmp_path / "scans.csv").write_text("id,decision\nrice,excluded\n")
    decisions = {entry.role: entry.row.decision for entry in find_scans(tmp_path).entries}
    assert decisions == {"plate": None, "dish": "excluded"}


def test_manifest_overrides_role_and_unmatched_row_is_reported(tmp_path):
    create_files(tmp_path, "bowl.ply")
    (tmp_path / "scans.csv").write_text("id,kind\nBowl.ply,plate\nsupper,dish\n")
    scans = find_scans(tmp_path)
    assert [entry.role for entry in scans.entries] == ["plate"]
    assert "supper" in scans.warnings[0]


@pytest.mark.parametrize("file_name", ["scans.xlsx", "scans (1).csv", "Scans.csv.txt"])
def test_misnamed_manifest_is_reported(tmp_path, file_name):
    (warning,) = find_scans(create_files(tmp_path, "lunch.ply", file_name)).warnings
    assert f"{file_name} is not read" in warning
