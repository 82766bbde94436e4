"""The intermediate form that every mesh and point cloud reader produces."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from foodscan.diagnostics import Diagnostic
from foodscan.geometry.arrays import BoolArray, FloatArray, IntArray, UInt8Array, sum_by_group
from foodscan.geometry.transforms import transform_points

WrapMode = Literal["repeat", "clamp", "mirror"]
# Exporters that write 0 to 1 can overshoot, and no real scan in 0 to 255 is this dark.
_MAX_UNIT_RANGE_VALUE = 2


@dataclass(frozen=True, eq=False)
class Material:
    """The appearance of a part. In linear RGB, its colour is `base_colour` × `image` × the vertex colours."""

    base_colour: FloatArray | None = None
    """(3,) linear RGB."""
    image: UInt8Array | None = None
    """(height, width, 3) sRGB at full resolution, top row first. Materials that use one file share the array."""
    wrap_modes: tuple[WrapMode, WrapMode] = ("repeat", "repeat")
    """For u and v outside [0, 1]."""


@dataclass(frozen=True, eq=False)
class MeshPart:
    """The geometry of one material, in the file's units and coordinate frame."""

    vertices: FloatArray
    """(V, 3)"""
    faces: IntArray = field(default_factory=lambda: np.empty((0, 3), int))
    """(F, 3), and empty for a point cloud."""
    colours: UInt8Array | None = None
    """(V, 3) sRGB vertex colours."""
    normals: FloatArray | None = None
    """(V, 3), for a point cloud that stores them."""
    corner_uvs: FloatArray | None = None
    """(F, 3, 2) float32 coordinates in `material.image`, with the file's texture transform applied.

    (0, 0) is the bottom left corner of the image. None if and only if the material has no image.
    """
    material: Material = Material()

    def apply_transform(self, transform: FloatArray) -> MeshPart:
        """Return the part after the (4, 4) affine `transform`. A reflection reverses the winding."""
        step = 1 if np.linalg.det(transform) > 0 else -1
        return replace(
            self,
            vertices=transform_points(transform, self.vertices),
            faces=self.faces[:, ::step],
            normals=None if self.normals is None else self.normals @ np.linalg.pinv(transform[:3, :3]),
            corner_uvs=None if self.corner_uvs is None else self.corner_uvs[:, ::step],
        )

    def select_faces(self, face_mask: BoolArray | slice = slice(None)) -> MeshPart:
        """Return the faces in the (F,) `face_mask`, by default all, without unreferenced vertices."""
        faces = self.faces[face_mask]
        is_referenced = np.zeros(len(self.vertices), bool)
        is_referenced[faces] = True
        if len(faces) == len(self.faces) and is_referenced.all():
            return self
        return MeshPart(
            self.vertices[is_referenced],
            (np.cumsum(is_referenced) - 1)[faces],
            None if self.colours is None else self.colours[is_referenced],
            corner_uvs=None if self.corner_uvs is None else self.corner_uvs[face_mask],
            material=self.material,
        )


@dataclass(frozen=True)
class MeshFile:
    """The contents of a mesh or point cloud file."""

    parts: list[MeshPart]
    diagnostics: tuple[Diagnostic, ...] = ()
    metres_per_unit: float | None = None
    """The length unit, if the file records it."""
    up_hint: FloatArray | None = None
    """(3,) unit vector that the format defines as up."""
    is_single_view: bool = False
    """Whether the file is a triangulated depth image, in the camera's coordinate frame."""


def quantise_colours(colours: np.ndarray) -> UInt8Array:
    """Return sRGB `colours` in 8 bits. Formats that declare no range store 0 to 1, 0 to 255 or 0 to 65,535."""
    if colours.dtype == np.uint8:
        return colours
    colours = np.nan_to_num(colours, posinf=0)
    max_value = colours.max(initial=0)
    scale = 255.0 if max_value <= _MAX_UNIT_RANGE_VALUE else 1.0 if max_value <= 256 else 255 / 65_535
    return np.rint(colours * scale).clip(0, 255).astype(np.uint8)


def average_corner_colours(faces: IntArray, corner_colours: np.ndarray, vertex_count: int) -> FloatArray:
    """Return the (V, 3) mean of `corner_colours` at each vertex. Their shape is (F, 3, 3), or (F, 1, 3) per face."""
    colours = np.broadcast_to(corner_colours, (*faces.shape, 3)).reshape(-1, 3).astype(float)
    corner_counts = np.bincount(faces.ravel(), minlength=vertex_count)
    return sum_by_group(faces.ravel(), colours, vertex_count) / np.maximum(corner_counts, 1)[:, None]
