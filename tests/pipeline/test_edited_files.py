"""A run backs up every generated file that the user has edited."""

import json
import os
import shutil

import pytest

import foodscan
from foodscan.errors import DatasetError
from foodscan.pipeline import edited_files
from support.processes import read_file_contents
from support.workspaces import create_workspace, process_scans, use_serial_executor


@pytest.fixture(scope="module")
def reference_workspace(tmp_path_factory):
    return create_workspace(tmp_path_factory.mktemp("reference"))


@pytest.fixture
def workspace(reference_workspace, tmp_path):
    return shutil.copytree(reference_workspace, tmp_path / "workspace")


def find_dataset_file(workspace, pattern):
    (path,) = (workspace / "dataset").glob(pattern)
    return path


def edit_last_byte(path):
    """Change a file, but not its size or modification time. Return the new content."""
    stat, content = path.stat(), path.read_bytes()
    path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    return path.read_bytes()


def read_backups(workspace):
    return list(read_file_contents(workspace / "dataset/edited").values())


@pytest.mark.parametrize(
    "pattern",
    ["items.csv", "report.html", "plates/plate.ply", "items/*/food.ply", "items/*/clouds.npz", "items/*/*/*.mask.png"],
)
def test_edit_of_equal_size_is_backed_up_and_file_is_regenerated(workspace, capsys, pattern):
    process_scans(workspace)
    path = find_dataset_file(workspace, pattern)
    original_content, edited_content = path.read_bytes(), edit_last_byte(path)

    process_scans(workspace)

    assert capsys.readouterr().err.count(f"Warning: {path} was edited") == 1
    assert read_backups(workspace) == [edited_content]
    assert path.read_bytes() == original_content
    process_scans(workspace)
    assert "Warning" not in capsys.readouterr().err


def test_edited_record_is_backed_up_and_remeasured(workspace):
    path = workspace / "dataset/items/dome/item.json"
    original_content = path.read_bytes()
    edited_content = json.dumps(json.loads(original_content) | {"food_volume_cm3": 1.0}).encode()
    path.write_bytes(edited_content)

    process_scans(workspace)

    assert read_backups(workspace) == [edited_content]
    assert path.read_bytes() == original_content


def test_render_backs_up_added_files_and_every_version_of_items_csv(workspace):
    dataset_directory = workspace / "dataset"
    (dataset_directory / "items/dome/views/corrected.png").write_bytes(b"added")
    shutil.rmtree(dataset_directory / ".cache")
    for content in (b"first", b"second"):
        (dataset_directory / "items.csv").write_bytes(content)
        with use_serial_executor():
            foodscan.render(dataset_directory, options={"render.views": 2})
    assert sorted(read_backups(workspace)) == [b"added", b"first", b"second"]


def test_edited_mesh_is_neither_rendered_nor_exported(workspace, capsys):
    edit_last_byte(workspace / "dataset/items/dome/food.ply")
    with pytest.raises(DatasetError, match=r"food\.ply is missing or modified"):
        foodscan.export(workspace / "dataset", workspace / "release", "release")

    with use_serial_executor():
        dataset = foodscan.render(workspace / "dataset", options={"render.views": 2})

    assert len(dataset["dome"].cameras) == 1
    assert "dome has an edited mesh or record" in capsys.readouterr().err


@pytest.mark.parametrize("is_edited", [False, True])
def test_files_without_stored_hashes_are_backed_up_only_if_edited(workspace, is_edited):
    (workspace / "dataset/.hashes.json").unlink()
    record_path, table_path = workspace / "dataset/items/dome/item.json", workspace / "dataset/items.csv"
    record = json.loads(record_path.read_bytes())
    del record["checksum"]
    for stage in record["stages"].values():
        del stage["hashes"]
    record_path.write_text(json.dumps(record))
    expected_backups = []
    if is_edited:
        table_path.write_text(table_path.read_text().replace("\n", ",cook\n"))
        mask_path = find_dataset_file(workspace, "items/*/*/*.mask.png")
        expected_backups = [table_path.read_bytes(), edit_last_byte(mask_path)]
        os.utime(mask_path, (0, record_path.stat().st_mtime + 60))

    process_scans(workspace)

    assert sorted(read_backups(workspace)) == sorted(expected_backups)


def test_up_to_date_rerun_hashes_no_item_file(workspace, monkeypatch):
    process_scans(workspace, options={"render.views": 2})
    monkeypatch.setattr(edited_files, "hash_bytes", lambda _: pytest.fail("An unchanged file was read."))
    assert process_scans(workspace)["dome"].record.status == "ok"
