"""Parses a JSON file of camera intrinsics, and adapts it to the resolution and unit of a depth image."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import AliasChoices, BaseModel, Field, model_validator

from foodscan.errors import ScanError
from foodscan.geometry.camera import Camera, make_pinhole_camera
from foodscan.ingest.rgbd_files import INTRINSIC_MATRIX_KEYS, MAX_INTRINSICS_BYTES
from foodscan.settings import format_validation_error

EXPECTED_INTRINSICS = (
    'Intrinsics are a JSON file such as camera_intrinsic.json: {"width": 640, "height": 480, "intrinsic_matrix": '
    "[[fx, 0, cx], [0, fy, cy], [0, 0, 1]]}."
)
# An uncropped image has its principal point within this fraction of its size from its centre.
_MAX_PRINCIPAL_POINT_OFFSET = 0.08


class ImageSize(NamedTuple):
    """The resolution of an image, in pixels."""

    width: int
    height: int

    @classmethod
    def from_image(cls, image: np.ndarray) -> ImageSize:
        """Return the size of a (height, width, ...) array."""
        return cls(image.shape[1], image.shape[0])

    def __str__(self) -> str:
        return f"{self.width} × {self.height}"

    def has_aspect_ratio_of(self, other: ImageSize) -> bool:
        """Return whether resizing the larger size gives the smaller one, up to rounding."""
        smaller, larger = sorted([self, other])
        return abs(smaller.width * larger.height - smaller.height * larger.width) < max(larger)


class _IntrinsicsFile(BaseModel, allow_inf_nan=False, coerce_numbers_to_str=True):
    """The JSON schema, with the key names that Open3D, OpenCV, ROS and the RealSense SDK use."""

    intrinsic_matrix: list[float] = Field(
        min_length=9, max_length=9, validation_alias=AliasChoices(*INTRINSIC_MATRIX_KEYS)
    )
    width: int | None = Field(None, gt=0, validation_alias=AliasChoices("width", "w", "image_width"))
    height: int | None = Field(None, gt=0, validation_alias=AliasChoices("height", "h", "image_height"))
    depth_scale: float | None = Field(None, gt=0, validation_alias=AliasChoices("depth_scale", "depth_units"))
    serial_number: str | None = None

    @model_validator(mode="before")
    @classmethod
    def flatten_matrix(cls, document: Any) -> Any:
        """Convert nested rows, a top-level matrix, or separate fx, fy, cx and cy to a flat `intrinsic_matrix`."""
        if not isinstance(document, dict):
            document = {"intrinsic_matrix": document}
        matrix = next((document[key] for key in INTRINSIC_MATRIX_KEYS if key in document), None)
        if matrix is None and "fx" in document:
            cx, cy = document.get("cx", document.get("ppx")), document.get("cy", document.get("ppy"))
            matrix = [document["fx"], 0, cx, 0, document.get("fy"), cy, 0, 0, 1]
        return document if matrix is None else document | {"intrinsic_matrix": np.ravel(matrix).tolist()}


@dataclass(frozen=True)
class Intrinsics:
    """The validated contents of an intrinsics file."""

    path: Path = field(compare=False)
    focal_lengths_px: tuple[float, float]
    principal_point_px: tuple[float, float]
    size: ImageSize | None
    """The resolution that the file declares."""
    metres_per_unit: float | None
    """The depth unit that the file declares."""
    serial: str | None

    def build_camera(self, depth_size: ImageSize, colour_size: ImageSize | None) -> Camera:
        """Return the camera of a depth image. The intrinsics may be for its resolution or for the colour image's."""
        source_size = self._resolve_size([depth_size, colour_size or depth_size])
        # Without colour images, the file may still describe the colour stream that was not exported.
        is_known_size = colour_size is None or source_size in (depth_size, colour_size)
        if not is_known_size or not source_size.has_aspect_ratio_of(depth_size):
            colour_clause = f" and the colour is {colour_size}" if colour_size else ""
            raise ScanError(
                f"The depth is {depth_size}{colour_clause}, but the intrinsics in {self.path} are for {source_size}. "
                "Export depth aligned to colour, with the intrinsics of the aligned frames."
            )
        scale = np.divide(depth_size, source_size)
        # Pixel centres are at integer coordinates, so the image corner, which resizing preserves, is at -0.5.
        principal_point_px = scale * self.principal_point_px + (scale - 1) / 2
        return make_pinhole_camera(*depth_size, *(scale * self.focal_lengths_px), *principal_point_px)

    def _resolve_size(self, image_sizes: Sequence[ImageSize]) -> ImageSize:
        """Return the resolution that the matrix refers to. Some apps write the depth size with the colour matrix."""
        for size in filter(None, [self.size, *image_sizes]):
            if np.abs(np.divide(self.principal_point_px, size) - 0.5).max() <= _MAX_PRINCIPAL_POINT_OFFSET:
                return size
        if self.size and np.less(self.principal_point_px, self.size).all():  # The images were cropped.
            return self.size
        cx, cy = self.principal_point_px
        raise ScanError(
            f"The principal point ({cx:g}, {cy:g}) in {self.path} is not near the centre of the {image_sizes[0]} depth "
            "image. Set width and height in that file to the resolution that its matrix is for."
        )


def read_intrinsics(path: Path) -> Intrinsics:
    """Return the intrinsics in the JSON file `path`, or raise `ScanError`."""
    try:
        with path.open("rb") as file:
            contents = _IntrinsicsFile.model_validate(json.loads(file.read(MAX_INTRINSICS_BYTES)))
    except (ValueError, RecursionError) as error:
        reason = format_validation_error(error) if isinstance(error, ValueError) else "excessive nesting"
        raise ScanError(f"{path} has invalid intrinsics ({reason}). {EXPECTED_INTRINSICS}") from error
    # Open3D and ARKit write the matrix in column-major order. The position of the zeros identifies a row-major one.
    matrix = np.reshape(contents.intrinsic_matrix, (3, 3))
    (fx, _, cx), (_, fy, cy), _ = (matrix.T if matrix[2, :2].any() else matrix).tolist()
    if min(fx, fy, cx, cy) <= 1:
        raise ScanError(
            f"{path} has fx={fx:g}, fy={fy:g}, cx={cx:g} and cy={cy:g}, but all must be positive numbers of pixels. "
            f"{EXPECTED_INTRINSICS}"
        )
    size = ImageSize(contents.width, contents.height) if contents.width and contents.height else None
    # Open3D's `depth_scale` is units per metre, and the RealSense SDK's is the reciprocal. No unit exceeds a metre.
    metres_per_unit = contents.depth_scale and min(contents.depth_scale, 1 / contents.depth_scale)
    return Intrinsics(path, (fx, fy), (cx, cy), size, metres_per_unit, contents.serial_number or None)


def select_intrinsics(paths: Sequence[Path], depth_size: ImageSize) -> Intrinsics:
    """Return the intrinsics in one or more files. If they differ, exactly one must be for `depth_size`."""
    candidates = list(dict.fromkeys(map(read_intrinsics, paths)))
    candidates = [intrinsics for intrinsics in candidates if intrinsics.size == depth_size] or candidates
    if len(candidates) > 1:
        raise ScanError(
            f"{candidates[0].path} and {candidates[1].path.name} contain different intrinsics. Rename the one for the "
            "depth images to camera_intrinsic.json."
        )
    return candidates[0]
