"""Detects the item and plate files that a user has edited, and backs them up before a run can overwrite them."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import RootModel

from foodscan.dataset import layout
from foodscan.dataset.backups import format_backup_warning, save_backup
from foodscan.dataset.layout import StageName
from foodscan.dataset.records import INVALIDATED_FINGERPRINT, Record, StageRecord
from foodscan.dataset.writer import DatasetWriter, is_record_edited
from foodscan.errors import DatasetError
from foodscan.io.files import get_size_bytes, hash_bytes, read_model, write_model
from foodscan.pipeline.cache import VERIFIED_FILES_FILE, compute_fingerprint, read_json_cache

MAX_WARNING_COUNT = 10
# Records of earlier releases have no hashes. Their views and samples count as edited if they are this much newer than
# the record, which is written last. The margin allows for a copy that does not preserve modification times.
MAX_UNHASHED_FILE_DELAY_S = 2.0
# In the JSON chunk of every GLB that `encode_glb` writes.
_GLB_GENERATOR = b'"generator": "foodscan"'
_MESH_FILES = (layout.SCAN_FILE, layout.DISH_FILE, layout.PLATE_FILE, layout.FOOD_FILE)


def back_up_edited_files(writer: DatasetWriter, print_warning: Callable[[str], object]) -> None:
    """Back up every edited file, and invalidate the stage that wrote it, so that the file is regenerated.

    Only the files of records whose file metadata has changed since the last call are read.
    """
    cache_path = writer.get_cache_path(VERIFIED_FILES_FILE)
    verified_signatures, signatures = read_json_cache(cache_path, str), {}
    backups = []
    for record_path in writer.list_record_paths():
        key, signature = record_path.relative_to(writer.directory).as_posix(), _compute_signature(record_path)
        if signature != verified_signatures.get(key):
            edited_paths, invalidated_record = _inspect_record(writer, record_path)
            backups += [(path, save_backup(writer.directory, path)) for path in edited_paths]
            if invalidated_record is not None:
                writer.save_record(invalidated_record)
                continue
        signatures[key] = signature
    write_model(cache_path, RootModel(signatures))
    for path, backup_path in backups[:MAX_WARNING_COUNT]:
        print_warning(format_backup_warning(path, backup_path))
    if len(backups) > MAX_WARNING_COUNT:
        backup_directory = writer.directory / layout.BACKUP_DIRECTORY
        print_warning(f"Another {len(backups) - MAX_WARNING_COUNT} edited files are backed up in {backup_directory}.")


def _compute_signature(record_path: Path) -> str:
    """Return a hash of the metadata of a record's files. Unlike the modification time, `st_ctime` cannot be reset."""
    stats = []
    if record_path.name == layout.RECORD_FILE:
        for directory in (record_path.parent, record_path.parent / layout.VIEWS_DIRECTORY):
            with suppress(OSError), os.scandir(directory) as entries:
                stats += [entry.stat(follow_symlinks=False) for entry in entries]
    else:
        stats = [path.stat() for path in (record_path, record_path.with_suffix(".ply")) if path.exists()]
    metadata = sorted((stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats)
    return compute_fingerprint(metadata, layout.ITEM_FILES)  # A new generated file may replace one of the user's.


def _inspect_record(writer: DatasetWriter, record_path: Path) -> tuple[list[Path], Record | None]:
    """Return the edited files of a record, and the record with their stages invalidated, if there are any."""
    edited_paths = [record_path] if is_record_edited(record_path.read_bytes()) else []
    try:
        record = read_model(record_path, Record)
    except DatasetError:  # The item is processed again.
        return _select_non_empty_files([record_path]), None
    if writer.get_record_path(record) != record_path:  # The user has renamed or copied the record.
        return [], None
    listed_names = {name for stage in record.stages.values() for name in stage.files}
    if record.kind != "plate" and StageName.MEASURE in record.stages:
        edited_paths += _select_non_empty_files(record_path.parent / name for name in {*_MESH_FILES} - listed_names)

    # The geometry stages always run together, and these hold their fingerprint.
    geometry_stages = {StageName.CENTRE, StageName.MEASURE} & record.stages.keys() or {StageName.INGEST}
    invalid_stages: set[str] = set(geometry_stages) if edited_paths else set()
    for name, stage in record.stages.items():
        is_geometry = name not in (StageName.RENDER, StageName.SAMPLE)
        if paths := list(_iterate_modified_files(record_path, stage, check_mtime=not is_geometry)):
            edited_paths += paths
            invalid_stages |= geometry_stages if is_geometry else {name}
    # A user may have converted a mesh to GLB under the same name, before the stage that writes it has run.
    glb_paths = _select_non_empty_files(record_path.parent / name for name in {*layout.GLB_FILES} - listed_names)
    edited_paths += [path for path in glb_paths if _GLB_GENERATOR not in path.read_bytes()]
    stages = {
        name: stage.model_copy(update={"fingerprint": INVALIDATED_FINGERPRINT}) if name in invalid_stages else stage
        for name, stage in record.stages.items()
    }
    return edited_paths, record.model_copy(update={"stages": stages}) if invalid_stages else None


def _iterate_modified_files(record_path: Path, stage: StageRecord, *, check_mtime: bool) -> Iterator[Path]:
    """Yield the files that differ from those that `stage` wrote, including additions to its directories."""
    record_directory = record_path.parent
    max_mtime_s = record_path.stat().st_mtime + MAX_UNHASHED_FILE_DELAY_S
    for name, expected_size in stage.files.items():
        stage_path = record_directory / name
        is_resized = get_size_bytes(stage_path) != expected_size
        for path in _select_non_empty_files(stage_path.rglob("[!.]*") if stage_path.is_dir() else [stage_path]):
            if stage.hashes:
                if hash_bytes(path.read_bytes()) != stage.hashes.get(path.relative_to(record_directory).as_posix()):
                    yield path
            elif is_resized or (check_mtime and path.stat().st_mtime > max_mtime_s):
                yield path


def _select_non_empty_files(paths: Iterable[Path]) -> list[Path]:
    """A missing file, or one that a power failure has emptied, has no content to back up."""
    return sorted(path for path in paths if path.is_file() and path.stat().st_size)
