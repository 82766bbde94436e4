"""Random table textures: procedural, or from the user's photos."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from foodscan.errors import UsageError
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.srgb import to_linear
from foodscan.rendering.lighting import LinearImage
from foodscan.rendering.options import RenderOptions
from foodscan.rendering.patterns import MATERIALS, PATTERN_SIZE_M
from foodscan.seeding import create_rng

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff")
MAX_PHOTO_PX = 1024
# Patterns are slow to generate, so each process caches this many. Colour, scale and pose are sampled for each view.
PATTERNS_PER_MATERIAL = 6


@dataclass(frozen=True)
class TableTexture:
    """A texture that tiles the plane z = 0 with mirrored repeats. Its albedo is `base + gain × texel`."""

    mipmaps: list[LinearImage]
    """(height, width) or (height, width, 3) levels, from full resolution down to one texel."""
    base: FloatArray
    gain: FloatArray
    size_m: float
    """Length of the texture's longer side."""
    angle_rad: float
    offset: FloatArray
    """(2,) texture coordinates of the world origin."""

    @property
    def mean_colour(self) -> FloatArray:
        """(3,) linear RGB."""
        return self.base + self.gain * self.mipmaps[-1][0, 0]


def list_background_photos(directory: Path | str) -> list[Path]:
    """Return the sorted photos in `directory` and its subdirectories, excluding hidden files.

    Raises:
        UsageError: `directory` is not a directory, or contains no photo.
    """
    directory = Path(directory)
    if not directory.is_dir():
        raise UsageError(
            f"render.backgrounds is {directory}, which is not a directory. Specify a directory of photos, "
            "`procedural` or `white`."
        )
    photo_paths = sorted(
        path
        for path in directory.rglob("*")
        if path.suffix.lower() in PHOTO_SUFFIXES
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(directory).parts)
    )
    if not photo_paths:
        raise UsageError(
            f"The backgrounds directory {directory} contains no photo. Add {', '.join(PHOTO_SUFFIXES)} files."
        )
    return photo_paths


def create_table_sampler(options: RenderOptions) -> Callable[[np.random.Generator], TableTexture | None]:
    """Return a function that samples a table from `options.backgrounds`. For `white`, it returns None."""
    if options.backgrounds == "white":
        return lambda _: None
    if options.backgrounds == "procedural":
        return _sample_procedural_table
    photo_paths = list_background_photos(options.backgrounds)
    return lambda rng: _sample_photo_table(photo_paths[rng.integers(len(photo_paths))], options.photo_size_m, rng)


def _sample_procedural_table(rng: np.random.Generator) -> TableTexture:
    material_index = int(rng.integers(len(MATERIALS)))
    dark_colour, bright_colour = to_linear(MATERIALS[material_index].sample_palette(rng))
    mipmaps = _generate_pattern_mipmaps(material_index, int(rng.integers(PATTERNS_PER_MATERIAL)))
    size_m = PATTERN_SIZE_M * rng.uniform(0.7, 1.3)
    return TableTexture(mipmaps, dark_colour, bright_colour - dark_colour, size_m, *_sample_angle_and_offset(rng))


def _sample_photo_table(path: Path, size_m: float, rng: np.random.Generator) -> TableTexture:
    mipmaps = _load_photo_mipmaps(path, path.stat().st_mtime_ns)
    base, gain = np.zeros(3, np.float32), np.ones(3, np.float32)
    return TableTexture(mipmaps, base, gain, size_m, *_sample_angle_and_offset(rng))


def _sample_angle_and_offset(rng: np.random.Generator) -> tuple[float, FloatArray]:
    return rng.uniform(0, 2 * np.pi), rng.uniform(0.3, 0.7, 2)


@cache
def _generate_pattern_mipmaps(material_index: int, variant_index: int) -> list[LinearImage]:
    rng = create_rng("table pattern", material_index, variant_index)
    return _build_mipmaps(MATERIALS[material_index].generate_pattern(rng).astype(np.float32))


@lru_cache(maxsize=8)
def _load_photo_mipmaps(path: Path, _mtime_ns: int) -> list[LinearImage]:
    """Return the mipmaps of the photo at `path`. `_mtime_ns` is only part of the cache key."""
    try:
        with Image.open(path) as photo:
            photo.thumbnail((MAX_PHOTO_PX, MAX_PHOTO_PX))
            return _build_mipmaps(to_linear(np.asarray(ImageOps.exif_transpose(photo).convert("RGB"))))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise UsageError(
            f"The background photo {path} cannot be read ({error}). Remove the file, or save it again."
        ) from error


def _build_mipmaps(texture: LinearImage) -> list[LinearImage]:
    levels = [texture]
    while max(size := levels[-1].shape[1::-1]) > 1:
        levels.append(cv2.resize(levels[-1], [max(side // 2, 1) for side in size], interpolation=cv2.INTER_AREA))
    return levels
