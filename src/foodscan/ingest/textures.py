"""Decodes the images that a mesh file references, and records the colour data that could not be read."""

import warnings
from collections.abc import Callable, Hashable
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.geometry.arrays import UInt8Array
from foodscan.ingest import limits

# Pillow's other formats include EPS, which runs an interpreter.
_IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "TIFF", "BMP", "GIF", "PPM", "DDS", "JPEG2000", "TGA")


class TextureLoader:
    """Decodes each image of one mesh file once, up to `MAX_TOTAL_TEXTURE_PIXELS`."""

    def __init__(self) -> None:
        self._images: dict[Hashable, UInt8Array | None] = {}
        self._pixel_count = 0
        self._diagnostics: dict[str, Diagnostic] = {}

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The first finding of each reason code."""
        return tuple(self._diagnostics.values())

    def load_file(self, name: str, path: Path | None) -> UInt8Array | None:
        """Return the sRGB image at `path`. If `path` is None or unreadable, report `name` and return None."""
        return self.load_image(name, path, lambda: path)

    def load_image(
        self, name: str, key: Hashable, get_source: Callable[[], Path | BytesIO | None]
    ) -> UInt8Array | None:
        """Return an sRGB image. If it is missing or unreadable, report `name` and return None.

        Args:
            name: The image's name in the mesh file.
            key: Identifies the image in the cache.
            get_source: Returns the encoded image, or None if it is missing. It is called once for each `key`.
        """
        if key not in self._images:
            source = get_source()
            self._images[key] = None if source is None else self._decode_image(source)
        if self._images[key] is None:
            self.report_missing_file(name)
        return self._images[key]

    def report_missing_file(self, name: str) -> None:
        """Record that the image or material library `name` is missing or unreadable."""
        self._diagnostics.setdefault(ScanReason.TEXTURE_MISSING, Diagnostic(ScanReason.TEXTURE_MISSING, file_name=name))

    def report_unreadable_colour(self, cause: str) -> None:
        """Record that the file has colour data that cannot be used. `cause` completes "because …"."""
        self._diagnostics.setdefault(
            ScanReason.COLOUR_UNREADABLE, Diagnostic(ScanReason.COLOUR_UNREADABLE, cause=cause)
        )

    def report_missing_uvs(self, name: str) -> None:
        """Record that the image `name` is assigned to faces without texture coordinates."""
        self.report_unreadable_colour(f"the faces that use {name} have no texture coordinates")

    def _decode_image(self, source: Path | BytesIO) -> UInt8Array | None:
        try:
            with warnings.catch_warnings(action="ignore"), Image.open(source, formats=_IMAGE_FORMATS) as image:
                self._pixel_count += image.width * image.height
                if self._pixel_count > limits.MAX_TOTAL_TEXTURE_PIXELS:
                    return None
                return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))
        except OSError, ValueError, SyntaxError, Image.DecompressionBombError:
            return None
