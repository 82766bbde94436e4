"""Distinguishes a command's earlier output from the user's files, in a directory that may hold both."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import RootModel

from foodscan.errors import DatasetError, UsageError
from foodscan.io.files import hash_bytes, read_model, write_model

# Stands for any content. It remains in the index only if the process is killed while it writes.
_PENDING_HASH = "pending"


def check_files_are_replaceable(index_path: Path, paths: Sequence[Path]) -> None:
    """Raise `UsageError` if one of `paths` exists, unless `track_output_files` recorded it with that content."""
    hashes_by_name = _read_index(index_path)
    for path in filter(Path.exists, paths):
        if not path.is_file() or hashes_by_name.get(path.name) not in (_PENDING_HASH, hash_bytes(path.read_bytes())):
            cause = "was edited after foodscan wrote it" if path.name in hashes_by_name else "is not foodscan's output"
            raise UsageError(
                f"{path} {cause}, and would be overwritten. Move that file, or choose another directory for `out=`."
            )


@contextmanager
def track_output_files(index_path: Path, paths: Sequence[Path]) -> Iterator[None]:
    """Record in `index_path` the hashes of those `paths` that exist after the block, even if it is interrupted."""
    other_hashes = _read_index(index_path)
    for path in paths:
        other_hashes.pop(path.name, None)
    write_model(index_path, RootModel(other_hashes | {path.name: _PENDING_HASH for path in paths}))
    try:
        yield
    finally:
        hashes = {path.name: hash_bytes(path.read_bytes()) for path in paths if path.is_file()}
        write_model(index_path, RootModel(other_hashes | hashes))


def _read_index(index_path: Path) -> dict[str, str]:
    with suppress(FileNotFoundError, DatasetError):
        return read_model(index_path, RootModel[dict[str, str]]).root
    return {}
