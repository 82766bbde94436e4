"""An item's scan.glb: the textured faces of its scan, from which the render stage textures the watertight mesh."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foodscan.errors import DatasetError, ScanError
from foodscan.geometry.arrays import FloatArray, UInt8Array
from foodscan.ingest.mesh_parts import MeshPart
from foodscan.ingest.mesh_reader import read_mesh_file
from foodscan.rendering.glb import Z_UP_TO_Y_UP, encode_glb

# A point of the watertight mesh takes its colour from the scan only if the scan is this near along its normal.
MAX_PROJECTION_DISTANCE_M = 0.003
# Unused texels are erased in squares of this size, which is a multiple of JPEG's block size.
BLOCK_SIZE_PX = 16
ERASED_LEVEL = 128
# Texture coordinates that exceed [0, 1] by less than this are rounding errors, not tiling.
UV_TOLERANCE = 1e-3


def encode_scan_texture(parts: Sequence[MeshPart], scan_to_item: FloatArray, bounds: FloatArray) -> bytes | None:
    """Return the content of scan.glb, or None if no textured face is near the meal.

    Datasets are published, so the surroundings of the meal are removed from both the faces and the images.

    Args:
        parts: The textured parts, in the coordinates of the scan's file.
        scan_to_item: (4, 4) transform from those coordinates.
        bounds: (2, 3) minimum and maximum corner of the meal's observed surface, in the item's frame.
    """
    parts = [_crop_to_bounds(part.apply_transform(scan_to_item), bounds) for part in parts]
    parts_by_image: dict[int, list[MeshPart]] = {}
    for part in parts:
        if len(part.faces):
            parts_by_image.setdefault(id(part.material.image), []).append(part)
    cropped_parts = []
    for image_parts in parts_by_image.values():
        image = _erase_unused_texels(image_parts)
        cropped_parts += [replace(part, material=replace(part.material, image=image)) for part in image_parts]
    return encode_glb(cropped_parts) if cropped_parts else None


def read_scan_texture(path: Path) -> list[MeshPart]:
    """Return the parts of the scan.glb at `path`, in the item's frame. Raise `DatasetError` if it is unreadable."""
    message = f"The texture file {path} is missing or corrupt. Run `foodscan process` to regenerate the file."
    try:
        parts = read_mesh_file(path).parts
    except (ScanError, FileNotFoundError) as error:
        raise DatasetError(message) from error
    if any(part.corner_uvs is None for part in parts):
        raise DatasetError(message)
    return [part.apply_transform(Z_UP_TO_Y_UP.T) for part in parts]


def _crop_to_bounds(part: MeshPart, bounds: FloatArray) -> MeshPart:
    """Return the finite faces of `part` whose bounding boxes are within the projection distance of `bounds`."""
    offsets_m = np.hstack([bounds[0] - part.vertices, part.vertices - bounds[1]])
    # Cohen-Sutherland outcodes: a face is outside if all of its vertices are beyond the same plane.
    outcodes = np.packbits(offsets_m > MAX_PROJECTION_DISTANCE_M, axis=1)[:, 0]
    is_outside = np.bitwise_and.reduce(outcodes[part.faces], axis=1) > 0
    is_finite = np.isfinite(part.vertices).all(axis=1)[part.faces].all(axis=1)
    return replace(part, normals=None).select_faces(is_finite & ~is_outside)


def _erase_unused_texels(parts: Sequence[MeshPart]) -> UInt8Array:
    """Return the image that `parts` share, without the blocks that are over one block from every face's UV bounds."""
    image = parts[0].material.image
    assert image is not None
    uvs = np.concatenate([part.corner_uvs for part in parts if part.corner_uvs is not None])
    if not (np.abs(uvs - 0.5) < 0.5 + UV_TOLERANCE).all():  # The image is tiled.
        return image
    size_px = np.array(image.shape[1::-1])
    blocks = (uvs * [1, -1] + [0, 1]).swapaxes(0, 1) * (size_px / BLOCK_SIZE_PX)
    column_count, row_count = block_counts = -(-size_px // BLOCK_SIZE_PX)
    left, top = (np.floor(blocks.min(axis=0)) - 1).clip(0, block_counts).astype(int).T
    right, bottom = (np.ceil(blocks.max(axis=0)) + 1).clip(0, block_counts).astype(int).T
    # The prefix sums of these differences count the bounding boxes that cover each block.
    differences = np.zeros((row_count + 1, column_count + 1), int)
    for rows, columns, sign in ((top, left, 1), (top, right, -1), (bottom, left, -1), (bottom, right, 1)):
        np.add.at(differences, (rows, columns), sign)
    is_unused = differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1] == 0
    image = image.copy()
    for row in np.flatnonzero(is_unused.any(axis=1)):
        column_mask = is_unused[row].repeat(BLOCK_SIZE_PX)[: size_px[0]]
        image[row * BLOCK_SIZE_PX : (row + 1) * BLOCK_SIZE_PX, column_mask] = ERASED_LEVEL
    return image
