"""Backups of the generated files that a user has edited."""

from pathlib import Path

from foodscan.dataset import layout
from foodscan.io.files import hash_bytes, write_bytes


def save_backup(dataset_directory: Path, path: Path) -> Path:
    """Copy the dataset file `path` to the backup directory, and return the copy's path.

    The copy's name contains a hash of its content, so it never replaces the backup of another edit.
    """
    content = path.read_bytes()
    backup_path = dataset_directory / layout.BACKUP_DIRECTORY / path.relative_to(dataset_directory)
    backup_path = backup_path.with_stem(f"{path.stem}.{hash_bytes(content)}")
    write_bytes(backup_path, content)
    return backup_path


def format_backup_warning(path: Path, backup_path: Path) -> str:
    """Return the warning that `path` was edited, and is backed up at `backup_path`."""
    is_metadata = path.suffix == ".csv" or path.name == layout.RECORD_FILE
    fix = " Enter your own values and columns in scans.csv." if is_metadata else ""
    return f"{path} was edited, but foodscan regenerates that file. The edited version is kept as {backup_path}.{fix}"
