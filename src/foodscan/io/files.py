"""Atomic writes, directory locks, and the JSON, NPZ, PNG and PLY formats. No reader executes code from a file."""

import hashlib
import io
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from PIL import Image
from plyfile import PlyData, PlyElement, PlyParseError
from pydantic import BaseModel, ValidationError

from foodscan.errors import DatasetError, UsageError
from foodscan.geometry.mesh import Mesh

HASH_LENGTH = 16

_LOCK_FILE = Path(".cache", "lock")
_AXES = ("x", "y", "z")
_CHANNELS = ("red", "green", "blue")


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Hold an exclusive lock on `directory`, creating it if necessary. Raise `UsageError` if another run holds it."""
    try:
        lock = FileLock(directory / _LOCK_FILE).acquire(timeout=0)
    except Timeout as error:
        raise UsageError(f"Another foodscan run is writing to {directory}. Wait for that run to finish.") from error
    with lock:
        yield


def check_directory_is_empty(
    directory: Path,
    *,
    ignored_names: Collection[str] = (),
    include_hidden: bool = False,
    expected_content: str | None = None,
) -> None:
    """Raise `UsageError` unless `directory` is empty or does not exist, so that no user file is overwritten.

    Args:
        directory: An output directory in which the caller found no output of an earlier run.
        ignored_names: Entries that may be present.
        include_hidden: Whether entries whose names start with a dot count as content.
        expected_content: What the caller would also have accepted, such as "a dataset". Used in the message.
    """
    if directory.is_file():
        raise UsageError(f"{directory} is a file, not a directory. Choose a new or empty directory.")
    names = {path.name for path in directory.glob("*" if include_hidden else "[!.]*")}.difference(ignored_names)
    if names:
        mismatch = f" and is not {expected_content}" if expected_content else ""
        raise UsageError(
            f"{directory} is not empty (it contains {min(names)}){mismatch}. Choose a new or empty directory."
        )


def get_partial_path(path: Path) -> Path:
    """Return the hidden path that a file or directory has while it is being written."""
    return path.with_name(f".partial.{path.name}")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block completes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = get_partial_path(path)
    try:
        yield partial_path
        partial_path.replace(path)
    finally:
        partial_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    """Write `content` atomically. A file with identical content is not rewritten, and keeps its modification time."""
    if not path.is_file() or path.read_bytes() != content:
        with write_atomically(path) as partial_path:
            partial_path.write_bytes(content)


def encode_model(model: BaseModel) -> bytes:
    """Encode `model` as indented JSON."""
    return model.model_dump_json(indent=1).encode() + b"\n"


def write_model(path: Path, model: BaseModel) -> None:
    """Write `model` atomically as JSON."""
    write_bytes(path, encode_model(model))


def read_model[Model: BaseModel](path: Path, model_type: type[Model]) -> Model:
    """Read a `model_type` from a JSON file. Raise `DatasetError` if the content is invalid."""
    try:
        return model_type.model_validate_json(path.read_bytes())
    except ValidationError as error:
        reason = error.errors()[0]["msg"]
        raise DatasetError(f"{path} is corrupt ({reason}). Restore the file from a backup, or delete it.") from error


def hash_bytes(content: bytes) -> str:
    """Return the first `HASH_LENGTH` hexadecimal digits of the SHA-256 of `content`."""
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def get_size_bytes(path: Path) -> int:
    """Return the size of a file, the total size of a directory's non-hidden files, or -1 if `path` does not exist."""
    if path.is_dir():
        return sum(entry.stat().st_size for entry in os.scandir(path) if not entry.name.startswith("."))
    return path.stat().st_size if path.exists() else -1


def encode_npz(**arrays: Any) -> bytes:
    """Encode `arrays` as NPZ in memory. Writing directly to a full disk makes NumPy print a traceback."""
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def encode_png(image: np.ndarray) -> bytes:
    """Encode an (H, W) or (H, W, 3) image as PNG, with the fastest compression level."""
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def encode_ply(mesh: Mesh) -> bytes:
    """Encode `mesh` as binary PLY. The face property `label` is the face's value in the masks."""
    vertex_dtype = [(axis, "<f4") for axis in _AXES] + [(channel, "u1") for channel in _CHANNELS]
    vertices = np.rec.fromarrays([*mesh.vertices.T, *mesh.colours.T], vertex_dtype)
    label_dtype = [] if mesh.labels is None else [("label", "u1")]
    faces = np.empty(len(mesh.faces), [("vertex_indices", "<i4", 3), *label_dtype])
    ply = PlyData([PlyElement.describe(vertices, "vertex"), PlyElement.describe(faces, "face")], byte_order="<")
    # plyfile supplies only the header: it writes list properties one face at a time, which is 100 times slower.
    face_rows = np.empty(len(faces), [("count", "u1"), *faces.dtype.descr])
    face_rows["count"] = 3
    face_rows["vertex_indices"] = mesh.faces
    if mesh.labels is not None:
        face_rows["label"] = mesh.labels
    return f"{ply.header}\n".encode() + vertices.tobytes() + face_rows.tobytes()


def read_mesh(path: Path) -> Mesh:
    """Read a mesh in the format of `encode_ply`."""
    try:
        ply = PlyData.read(path, known_list_len={"face": {"vertex_indices": 3}})
    except PlyParseError as error:
        raise DatasetError(f"{path} is corrupt ({error}). Run `foodscan process` to regenerate the file.") from error
    vertices, faces = ply["vertex"], ply["face"]
    return Mesh(
        np.column_stack([vertices[axis] for axis in _AXES]).astype(float),
        np.array(faces["vertex_indices"], int).reshape(-1, 3),
        np.column_stack([vertices[channel] for channel in _CHANNELS]),
        np.array(faces["label"]) if "label" in faces else None,
    )
