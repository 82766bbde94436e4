"""Transfers a scan's texture to the watertight mesh, whose vertices and faces do not change.

Each point of the mesh is projected onto the scan along its normal. A face that projects into one chart of the scan's
atlas references the scan's own image. A face that crosses a seam or the scan's boundary is resampled into a cell of a
second image, at the same resolution. A face that the scanner did not observe keeps its vertex colours.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foodscan.geometry.arrays import (
    BoolArray,
    FloatArray,
    IntArray,
    UInt8Array,
    compute_dot_products,
    normalise_vectors,
)
from foodscan.geometry.mesh import Mesh
from foodscan.geometry.raycasting import RayCaster, RayHits, split_into_batches
from foodscan.geometry.srgb import to_linear, to_srgb
from foodscan.geometry.subdivision import compute_edge_lengths
from foodscan.ingest.mesh_parts import Material, MeshPart
from foodscan.rendering.part_sampler import PartSampler
from foodscan.rendering.scan_texture import MAX_PROJECTION_DISTANCE_M

# A ray starts this far behind its point, so that it hits a surface that passes through the point.
RAY_OFFSET_M = 1e-5
# A face is within one chart if its interpolated and projected UVs at the centroid agree to the larger of these.
MAX_UV_ERROR_PX = 0.5
MAX_UV_ERROR_M = 5e-5
# Bounds the time and memory of resampling. Beyond it, the cells have a lower resolution than the scan.
MAX_RESAMPLED_TEXEL_COUNT = 4096**2
MAX_CELL_SIZE_PX = 256
# Repeats a cell's edge texels, so that a viewer's filtering does not blend neighbouring cells.
GUTTER_PX = 1
# Resampling interpolates twice, which blurs the texture unless the cells have a higher resolution.
OVERSAMPLING_FACTOR = 1.4


def convert_to_part(mesh: Mesh) -> MeshPart:
    """Return `mesh` as a part with its vertex colours and normals."""
    return MeshPart(mesh.vertices, mesh.faces, mesh.colours, mesh.vertex_normals)


def transfer_texture(mesh: Mesh, scan: Mesh, scan_parts: Sequence[MeshPart], thread_count: int = 1) -> list[MeshPart]:
    """Return parts that contain each face of `mesh` exactly once.

    Args:
        mesh: The watertight mesh.
        scan: The meal's observed surface, with outward normals and without the table.
        scan_parts: The textured parts of the scan's file, in the same frame.
        thread_count: Threads for ray casting. Does not affect the result.
    """
    sampler, normals = PartSampler(scan_parts, thread_count), mesh.vertex_normals
    scan_faces = _project_points(RayCaster(scan, thread_count), mesh.vertices, normals).face_indices
    # Otherwise the underside of a thin plate would take the texture of its top, or of the table.
    is_observed = (scan_faces >= 0) & (compute_dot_products(scan.area_vectors[scan_faces], normals) > 0)
    vertex_hits = _project_points(sampler.ray_caster, mesh.vertices, normals)
    corner_parts = np.where(is_observed, sampler.get_part_indices(vertex_hits), -1)[mesh.faces]
    is_textured = (corner_parts >= 0).any(axis=1)
    untextured_parts = [] if is_textured.all() else [_select_faces(convert_to_part(mesh), mesh.faces[~is_textured])]
    if not is_textured.any():
        return untextured_parts

    faces, corner_parts = mesh.faces[is_textured], corner_parts[is_textured]
    corner_uvs = sampler.interpolate_uvs(vertex_hits)[faces]
    centroid_hits = _project_points(sampler.ray_caster, mesh.centroids[is_textured], normals[faces].sum(axis=1))
    part_indices = sampler.get_part_indices(centroid_hits)
    images = [part.material.image for part in scan_parts]
    image_sizes_px: IntArray = np.array([list(image.shape[1::-1]) for image in images if image is not None])
    texel_sizes_m = _compute_texel_sizes_m(sampler, image_sizes_px)[vertex_hits.face_indices[faces]]
    texel_sizes_m = np.where(corner_parts >= 0, texel_sizes_m, np.inf).min(axis=1)
    uv_errors = corner_uvs.mean(axis=1) - sampler.interpolate_uvs(centroid_hits)
    uv_errors_px = np.linalg.norm(uv_errors * image_sizes_px[part_indices], axis=1)
    is_in_chart = (part_indices >= 0) & (corner_parts == part_indices[:, None]).all(axis=1)
    is_in_chart &= uv_errors_px < np.maximum(MAX_UV_ERROR_PX, MAX_UV_ERROR_M / texel_sizes_m)

    parts, vertex_colours = [], to_srgb(sampler.interpolate_vertex_colours(vertex_hits))
    for part_index in np.unique(part_indices[is_in_chart]).tolist():
        source, face_mask = scan_parts[part_index], is_in_chart & (part_indices == part_index)
        colours = None if source.colours is None else vertex_colours
        part = MeshPart(mesh.vertices, faces, colours, normals, corner_uvs[face_mask], source.material)
        parts.append(_select_faces(part, faces[face_mask]))
    if not is_in_chart.all():
        parts.append(_resample_faces(mesh, faces[~is_in_chart], texel_sizes_m[~is_in_chart], sampler))
    return parts + untextured_parts


def _project_points(ray_caster: RayCaster, points: FloatArray, normals: FloatArray) -> RayHits:
    """Return the nearer hit along and against each of (N, 3) `normals`, within `MAX_PROJECTION_DISTANCE_M`."""
    directions = normalise_vectors(normals) * np.array([1, -1], np.float32)[:, None, None]
    hits = ray_caster.cast_rays(points - RAY_OFFSET_M * directions, directions)
    is_first_nearer = hits.distances[0] <= hits.distances[1]
    face_indices, distances_m, u, v = (
        np.where(is_first_nearer, *values) for values in (hits.face_indices, hits.distances, hits.u, hits.v)
    )
    return RayHits(np.where(distances_m < MAX_PROJECTION_DISTANCE_M, face_indices, -1), distances_m, u, v)


def _compute_texel_sizes_m(sampler: PartSampler, image_sizes_px: IntArray) -> FloatArray:
    """Return the (F,) edge length of a texel on each face of the scan, given each part's (2,) image size."""
    pixel_counts = image_sizes_px.prod(axis=1).repeat([len(part.faces) for part in sampler.parts])
    uv_areas = np.abs(np.linalg.det(sampler.corner_uvs[:, 1:] - sampler.corner_uvs[:, :1])) / 2
    return np.sqrt(sampler.ray_caster.mesh.areas_m2 / np.maximum(uv_areas * pixel_counts, 1e-9)).clip(1e-6)


def _select_faces(part: MeshPart, faces: IntArray) -> MeshPart:
    """Return `part` with (F, 3) `faces` in place of its own, and without unreferenced vertices."""
    vertex_indices, faces = np.unique(faces, return_inverse=True)
    colours = None if part.colours is None else part.colours[vertex_indices]
    normals = None if part.normals is None else part.normals[vertex_indices]
    return replace(part, vertices=part.vertices[vertex_indices], faces=faces, colours=colours, normals=normals)


def _resample_faces(mesh: Mesh, faces: IntArray, texel_sizes_m: FloatArray, sampler: PartSampler) -> MeshPart:
    """Return (F, 3) `faces` of `mesh` with a new image, in which each has the top left half of a square cell."""
    edge_lengths_m = compute_edge_lengths(mesh.vertices, faces)
    # The longest edge is the cell's diagonal, from corner 1 to corner 2.
    faces = np.take_along_axis(faces, (edge_lengths_m.argmax(axis=1)[:, None] + [2, 0, 1]) % 3, axis=1)
    leg_lengths_px = OVERSAMPLING_FACTOR * np.median(edge_lengths_m, axis=1) / texel_sizes_m
    leg_lengths_px = leg_lengths_px.clip(1, MAX_CELL_SIZE_PX - 1)
    scale = min(1, np.sqrt(MAX_RESAMPLED_TEXEL_COUNT / np.square(leg_lengths_px + 1.5).sum()))
    cell_sizes_px = np.ceil(leg_lengths_px * scale).astype(int) + 1
    origins_px, (width, height) = _pack_cells(cell_sizes_px + 2 * GUTTER_PX)
    image = np.full((height, width, 3), mesh.colours[faces[:, 0]].mean(axis=0), np.uint8)
    for size_px in np.unique(cell_sizes_px).tolist():
        offsets_px = np.arange(size_px + 2 * GUTTER_PX)
        for batch in split_into_batches(np.flatnonzero(cell_sizes_px == size_px), size_px**2):
            left, top = origins_px[batch].T[..., None, None]
            cells = _sample_cells(mesh, faces[batch], size_px, sampler)
            cells = np.pad(cells, [(0, 0), (GUTTER_PX, GUTTER_PX), (GUTTER_PX, GUTTER_PX), (0, 0)], "edge")
            image[top + offsets_px[:, None], left + offsets_px] = cells
    corner_offsets_px = (cell_sizes_px - 1)[:, None, None] * np.array([[0, 0], [1, 0], [0, 1]])
    corners_px = origins_px[:, None] + GUTTER_PX + 0.5 + corner_offsets_px
    corner_uvs = (corners_px / [width, -height] + [0, 1]).astype(np.float32)
    material = Material(image=image, wrap_modes=("clamp", "clamp"))
    return _select_faces(MeshPart(mesh.vertices, faces, None, mesh.vertex_normals, corner_uvs, material), faces)


def _pack_cells(cell_sizes_px: IntArray) -> tuple[IntArray, tuple[int, int]]:
    """Return the (N, 2) left column and top row of square cells, in shelves of equal size, and the image's size."""
    width = max(int(np.sqrt(np.square(cell_sizes_px).sum())), int(cell_sizes_px.max()))
    origins_px, height = np.empty((len(cell_sizes_px), 2), int), 0
    for size_px in np.unique(cell_sizes_px).tolist():
        cell_indices = np.flatnonzero(cell_sizes_px == size_px)
        rows, columns = np.divmod(np.arange(len(cell_indices)), width // size_px)
        origins_px[cell_indices] = np.column_stack([columns * size_px, height + rows * size_px])
        height += int(rows[-1] + 1) * size_px
    return origins_px, (width, height)


def _sample_cells(mesh: Mesh, faces: IntArray, size_px: int, sampler: PartSampler) -> UInt8Array:
    """Return the (F, size_px, size_px, 3) cells of `faces`. A texel that misses the scan takes the vertex colours."""
    rows, columns = np.indices((size_px, size_px))
    # Bilinear filtering reads one texel beyond the diagonal.
    is_sampled: BoolArray = rows + columns <= size_px
    u, v = columns[is_sampled] / (size_px - 1), rows[is_sampled] / (size_px - 1)
    weights = np.column_stack([1 - u - v, u, v]).astype(np.float32)
    points, normals, fallback_colours = (
        (weights @ corner_values.astype(np.float32)).reshape(-1, 3)
        for corner_values in (mesh.vertices[faces], mesh.vertex_normals[faces], to_linear(mesh.colours[faces]))
    )
    hits = _project_points(sampler.ray_caster, points, normals)
    colours = np.where(hits.face_indices[:, None] >= 0, sampler.sample_albedo(hits), fallback_colours)
    cells = np.zeros((len(faces), size_px, size_px, 3), np.uint8)
    cells[:, is_sampled] = to_srgb(colours).reshape(len(faces), -1, 3)
    # The unused half mirrors the face, so that a viewer's mipmaps average plausible colours.
    return np.where(is_sampled[..., None], cells, cells[:, ::-1, ::-1].swapaxes(1, 2))
