"""Zip archives and directories that contain one mesh, as the Structure apps export them."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from foodscan.errors import ScanError
from foodscan.ingest.assets import CLOUD_FORMATS_BY_SUFFIX, MESH_SUFFIXES, find_assets, is_system_file, list_user_files

MAX_EXTRACTED_BYTES = 4 * 10**9
MAX_MEMBER_COUNT = 50_000


@contextmanager
def extract_archive(path: Path, max_size_bytes: int | None = None) -> Iterator[Path]:
    """Yield a temporary directory with the contents of the zip archive at `path`.

    `zipfile` writes nothing outside that directory, and no more than each member's declared size.

    Args:
        path: The archive.
        max_size_bytes: The limit on the extracted size. None selects `MAX_EXTRACTED_BYTES`.
    """
    with TemporaryDirectory(prefix="foodscan-") as temporary_directory:
        try:
            # macOS writes UTF-8 names without the flag that declares them.
            with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
                members = archive.infolist()
                _check_extracted_size(members, max_size_bytes or MAX_EXTRACTED_BYTES)
                for member in members:
                    member.filename = member.filename.replace("\\", "/")  # PowerShell writes backslashes.
                archive.extractall(temporary_directory, members)
        except UnicodeDecodeError as error:
            raise ScanError(
                "The archive has a file name that is not UTF-8. Extract it, and use the directory as the scan."
            ) from error
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ScanError(
                f"The archive is truncated, corrupt or encrypted ({error}). Copy or export it again."
            ) from error
        root = Path(temporary_directory)
        children = [child for child in root.iterdir() if not is_system_file(child.name)]
        yield children[0] if len(children) == 1 and children[0].is_dir() else root


def find_mesh_file(directory: Path) -> Path | None:
    """Return the only mesh under `directory`. Of several formats of that mesh, the first in `MESH_SUFFIXES` is used."""
    mesh_paths = [path for path in list_user_files(directory) if path.suffix.lower() in MESH_SUFFIXES]
    # Photogrammetry exports add point clouds to the mesh, and a USD stage may consist of several layers.
    mesh_paths = [path for path in mesh_paths if path.suffix.lower() not in CLOUD_FORMATS_BY_SUFFIX] or mesh_paths
    if len(mesh_paths) > 1:
        asset_paths = {asset_path for path in mesh_paths for asset_path in find_assets(path)}
        mesh_paths = [path for path in mesh_paths if path not in asset_paths]
    if len({path.with_suffix("") for path in mesh_paths}) > 1:
        names = ", ".join(str(path.relative_to(directory)) for path in mesh_paths[:4])
        raise ScanError(
            f"The scan contains several meshes ({names}). Store each scan in its own file, zip archive or directory."
        )
    return min(mesh_paths, key=lambda path: MESH_SUFFIXES.index(path.suffix.lower()), default=None)


def _check_extracted_size(members: list[zipfile.ZipInfo], max_size_bytes: int) -> None:
    size_bytes = sum(member.file_size for member in members)
    if size_bytes > max_size_bytes or len(members) > MAX_MEMBER_COUNT:
        raise ScanError(
            f"The archive expands to {size_bytes / 1e9:.1f} GB in {len(members)} files, which exceeds the limit of "
            f"{max_size_bytes / 1e9:.0f} GB or {MAX_MEMBER_COUNT} files. Extract it, and keep only the scan."
        )
