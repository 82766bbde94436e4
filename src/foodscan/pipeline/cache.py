"""Fingerprints of the inputs of a result, so that a rerun recomputes only what changed, and the cache's file names."""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from pydantic import RootModel
from pydantic_core import to_json

from foodscan.dataset.layout import STAGE_NAMES, StageName
from foodscan.dataset.writer import DatasetWriter
from foodscan.errors import DatasetError
from foodscan.io.files import hash_bytes, read_model, write_model

# Increment a stage's revision whenever its output changes for the same input, diagnostics included. The next run then
# recomputes that stage, and whatever depends on it, for existing items.
STAGE_REVISIONS = {
    StageName.INGEST: 1,
    StageName.CENTRE: 1,
    StageName.ALIGN: 1,
    StageName.FILL: 1,
    StageName.RECONSTRUCT: 1,
    StageName.DENOISE: 1,
    StageName.MEASURE: 1,
    StageName.RENDER: 1,
    StageName.SAMPLE: 1,
}
# The same for the measurement of calibration cubes, which is not a stage of any item.
CALIBRATION_REVISION = 1

# Paths in a dataset's cache directory.
SCAN_HASHES_FILE = "hashes.json"
VERIFIED_FILES_FILE = "verified.json"
PHOTO_HASHES_FILE = "photos.json"
INGESTED_SCANS_DIRECTORY = "ingested"
PLATE_MODELS_DIRECTORY = "plate-models"
LEASES_DIRECTORY = "leases"
# Checkpoints of earlier releases, whose arrays have other names.
_OBSOLETE_DIRECTORIES = ("items", "plates", "closed")


def compute_fingerprint(*inputs: object) -> str:
    """Return a hash of `inputs`, which are JSON values, dataclasses or pydantic models."""
    return hash_bytes(to_json(inputs))


def compute_stage_fingerprint(stage: StageName, *inputs: object) -> str:
    """Return a hash of `inputs` and of the revisions of `stage` and the stages before it.

    Rendering and sampling omit the geometry's revisions. Their inputs include a hash of the meshes, so views remain
    valid when a new revision produces the same meshes.
    """
    stage_index, render_index = STAGE_NAMES.index(stage), STAGE_NAMES.index(StageName.RENDER)
    first_index = render_index if stage_index >= render_index else 0
    revisions = [STAGE_REVISIONS[name] for name in STAGE_NAMES[first_index : stage_index + 1]]
    return compute_fingerprint(revisions, *inputs)


def hash_contents(contents: Mapping[str, bytes]) -> str:
    """Return a hash of the values of `contents`, which maps file names to their bytes."""
    return hash_bytes(b"".join(contents.values()))


def hash_file_sets(
    file_sets: Sequence[Sequence[Path]], cache_path: Path | None = None, *, update_cache: bool = True
) -> list[str]:
    """Return one SHA-256 for every set of files. For a set of one file, this is the file's own hash.

    Args:
        file_sets: The files of each input, such as a mesh with its textures.
        cache_path: A JSON file of hashes by file metadata, so that unchanged files are not read again.
        update_cache: Whether to add new hashes to that file. It keeps the old ones, which other directories need.
    """
    hashes_by_key = read_json_cache(cache_path, str) if cache_path else {}
    keys_by_path = {path: _compute_metadata_key(path) for paths in file_sets for path in paths}
    uncached_paths = [path for path, key in keys_by_path.items() if key not in hashes_by_key]
    with ThreadPoolExecutor() as thread_pool:
        for path, file_hash in zip(uncached_paths, thread_pool.map(_hash_file, uncached_paths), strict=True):
            hashes_by_key[keys_by_path[path]] = file_hash
    if cache_path and update_cache and uncached_paths:
        write_model(cache_path, RootModel(hashes_by_key))
    return [_combine_hashes([hashes_by_key[keys_by_path[path]] for path in paths]) for paths in file_sets]


def read_json_cache[Value](path: Path, value_type: type[Value]) -> dict[str, Value]:
    """Return the JSON object at `path`, or an empty dict if the file is missing or corrupt."""
    with suppress(FileNotFoundError, DatasetError):
        return read_model(path, RootModel[dict[str, value_type]]).root  # type: ignore[valid-type]
    return {}


def read_checkpoint_fingerprint(path: Path) -> str | None:
    """Return the fingerprint of an ingested scan's checkpoint, or None if the file is missing or corrupt."""
    with suppress(FileNotFoundError, BadZipFile, EOFError, KeyError, ValueError), np.load(path) as arrays:
        return str(arrays["fingerprint"])
    return None


def remove_obsolete_checkpoints(writer: DatasetWriter) -> None:
    """Delete the checkpoints that an earlier release wrote and this one cannot read."""
    for name in _OBSOLETE_DIRECTORIES:
        shutil.rmtree(writer.get_cache_path(name), ignore_errors=True)


def _compute_metadata_key(path: Path) -> str:
    with suppress(OSError):
        stat = path.stat()
        return f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {path.name!a}"
    return f"missing {path.name!a}"


def _hash_file(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
    return ""  # The job that reads the file reports the error.


def _combine_hashes(hashes: Sequence[str]) -> str:
    return hashes[0] if len(hashes) == 1 else hashlib.sha256("".join(hashes).encode()).hexdigest()
