"""Path arguments of the public functions, and the directories bundled with the package."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path

AnyPath = str | PathLike[str]


def normalise_paths(paths: AnyPath | Iterable[AnyPath]) -> list[Path]:
    """Return one path, or an iterable of paths, as a list."""
    return [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]


def get_bundled_directory(name: str) -> Path:
    """Return the `blender` or `pipelines` directory: inside the package for a wheel, else in the checkout."""
    package_directory = Path(__file__).parent
    wheel_directory = package_directory / "bundled" / name
    return wheel_directory if wheel_directory.is_dir() else package_directory.parents[1] / name
