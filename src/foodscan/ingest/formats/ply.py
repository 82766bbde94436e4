"""PLY meshes, point clouds and Gaussian splats, parsed by plyfile."""

import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path

import numpy as np
from plyfile import PlyData, PlyElement, PlyListProperty

from foodscan.errors import ScanError
from foodscan.geometry.arrays import IntArray, UInt8Array
from foodscan.geometry.polygons import triangulate_polygons
from foodscan.ingest.assets import HEADER_BYTES, find_ply_textures, resolve_asset
from foodscan.ingest.formats import check_vertex_indices, make_truncation_error
from foodscan.ingest.limits import check_element_count
from foodscan.ingest.mesh_parts import Material, MeshFile, MeshPart, average_corner_colours, quantise_colours
from foodscan.ingest.textures import TextureLoader

# The properties of one element, by lower-case name. A list property is (N, length), or an array of N arrays.
Columns = dict[str, np.ndarray]

_VIEWER_COMMENT = b"saved from Realsense Viewer"
_ELEMENT_DECLARATION = re.compile(rb"(?m)^(element\s+\S+\s+)(\d+)")
_CHANNELS = ("red", "green", "blue")
_COLOUR_PROPERTIES = (
    *(tuple(prefix + channel for channel in _CHANNELS) for prefix in ("", "diffuse_", "scalar_", "ambient_")),
    *(tuple(prefix + channel for channel in "rgb") for prefix in ("", "color_", "scalar_")),
)
_COLOUR_LIKE_PROPERTY = re.compile(r"colou?r|rgb|(?:^|_)(?:red|green|blue|hue)|f_dc")
_UV_PROPERTIES = (("texture_u", "texture_v"), ("u", "v"), ("s", "t"), ("texture_s", "texture_t"))
# The spherical harmonic of degree 0, by which a Gaussian splat's `f_dc` coefficients are multiplied.
_SH_DEGREE_0 = 0.5 / np.sqrt(np.pi)


def read_file(path: Path) -> MeshFile:
    """Return a point cloud, or one part for each texture of a mesh."""
    with path.open("rb") as file:
        header_match = re.match(rb"(?s).*?^end_header[ \t]*\r?\n", file.read(HEADER_BYTES), re.MULTILINE)
        if header_match is None:
            raise ValueError("the header has no end_header line")
        header = header_match[0]
        check_element_count(max((int(count) for _, count in _ELEMENT_DECLARATION.findall(header)), default=0))
        file.seek(len(header))
        elements = _read_elements(header, file.read())
    vertex_columns, face_columns = elements.get("vertex", {}), elements.get("face", {})
    if (vertices := _stack_columns(vertex_columns, ("x", "y", "z"))) is None:
        raise ScanError(
            f"The file has no vertices with the properties x, y and z (found: {', '.join(vertex_columns) or 'none'}). "
            "Export it as an uncompressed PLY mesh or point cloud."
        )
    loader = TextureLoader()
    cloud = MeshPart(vertices.astype(float), colours=_convert_colours(vertex_columns, loader))
    if face_columns:
        parts = _build_meshes(cloud, vertex_columns, face_columns, find_ply_textures(header), path.parent, loader)
    else:
        parts = [replace(cloud, normals=_stack_columns(vertex_columns, ("nx", "ny", "nz")))]
    return MeshFile(parts, loader.diagnostics, is_single_view=_VIEWER_COMMENT in header)


def _read_elements(header: bytes, body: bytes) -> dict[str, Columns]:
    """Return the elements that have rows.

    plyfile converts one value at a time, which is 20 to 100 times slower than NumPy. So it reads the body only if
    the lengths of a list property vary, and otherwise supplies the schema.
    """
    # plyfile accepts only ASCII, but a comment may name a texture in any script.
    header = re.sub(rb"(?mi)^(?:comment|obj_info|[ \t\r]*$).*\n", b"", header)
    schema = PlyData.read(BytesIO(_ELEMENT_DECLARATION.sub(rb"\g<1>0", header)))
    row_counts = [int(count) for _, count in _ELEMENT_DECLARATION.findall(header)]
    # Line breaks are ignored, because older RealSense Viewers write one vertex on several lines.
    remaining = memoryview(np.fromstring(body, sep=" ").view(np.uint8) if schema.text else body)
    elements = {}
    for element, row_count in zip(schema.elements, row_counts, strict=True):
        if not row_count:
            continue
        rows = _view_fixed_size_rows(element, row_count, remaining, None if schema.text else schema.byte_order)
        if rows is None:
            ply = PlyData.read(BytesIO(header + body))
            return {
                element.name: {prop.name.lower(): element[prop.name] for prop in element.properties}
                for element in ply.elements
                if element.count
            }
        remaining = remaining[rows.nbytes :]
        elements[element.name] = {
            prop.name.lower(): rows[prop.name].astype(prop.val_dtype, copy=False) for prop in element.properties
        }
    if bytes(remaining).strip(b"" if schema.text else b"\0\r\n "):
        raise ValueError("it has more data than its header declares")
    return elements


def _view_fixed_size_rows(
    element: PlyElement, row_count: int, data: memoryview, byte_order: str | None
) -> np.ndarray | None:
    """Return the rows of `element` at the start of `data`, or None if they may differ in size.

    Args:
        element: The schema.
        row_count: The number of rows that the header declares.
        data: Binary rows, or float64 values if `byte_order` is None.
        byte_order: "<" or ">" for binary data.
    """
    fields: list[tuple] = []
    list_lengths = {}
    for prop in element.properties:
        if isinstance(prop, PlyListProperty):
            length_type, value_type = prop.list_dtype(byte_order) if byte_order else (float, float)
            length = int(np.frombuffer(data, length_type, 1, np.dtype(fields).itemsize)[0])
            list_lengths[f"{prop.name} length"] = length
            fields += [(f"{prop.name} length", length_type), (prop.name, value_type, (length,))]
        else:
            fields.append((prop.name, prop.dtype(byte_order) if byte_order else float))
    row_type = np.dtype(fields)
    rows = np.frombuffer(data, row_type, min(row_count, len(data) // row_type.itemsize))
    if any((rows[name] != length).any() for name, length in list_lengths.items()):
        return None
    # The remaining bytes could still hold several rows with shorter lists.
    if len(rows) + (row_type.itemsize if list_lengths else 0) < row_count:
        raise make_truncation_error(f"it has {len(rows):,} of {row_count:,} {element.name} rows")
    return rows if len(rows) == row_count else None


def _stack_columns(columns: Columns, *candidates: tuple[str, ...]) -> np.ndarray | None:
    """Return the first of the `candidates` whose properties all exist, as (N, property count)."""
    names = next((names for names in candidates if columns.keys() >= set(names)), None)
    return None if names is None else np.column_stack([columns[name] for name in names])


def _flatten_lists(column: np.ndarray) -> tuple[np.ndarray, IntArray]:
    """Return the concatenated values of a list property, and the length of each list."""
    if column.ndim == 2:
        return column.ravel(), np.full(len(column), column.shape[1])
    return np.concatenate(column), np.fromiter(map(len, column), int)


def _convert_colours(columns: Columns, loader: TextureLoader) -> UInt8Array | None:
    if (colours := _stack_columns(columns, *_COLOUR_PROPERTIES)) is not None:
        return quantise_colours(colours)
    if (coefficients := _stack_columns(columns, ("f_dc_0", "f_dc_1", "f_dc_2"))) is not None:
        return quantise_colours((0.5 + _SH_DEGREE_0 * coefficients).clip(0, 1))
    packed = columns.get("rgb", columns.get("rgba"))
    if packed is not None and packed.ndim == 1 and packed.dtype.kind in "iuf" and packed.itemsize == 4:
        # PCL stores 0xAARRGGBB in the bits of one 32-bit value.
        return np.ascontiguousarray(packed, packed.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 4)[:, 2::-1]
    if names := [name for name in columns if _COLOUR_LIKE_PROPERTY.search(name)]:
        loader.report_unreadable_colour(f"the PLY properties {', '.join(names[:3])} are not a known colour encoding")
    return None


def _build_meshes(
    cloud: MeshPart,
    vertex_columns: Columns,
    face_columns: Columns,
    texture_names: list[str],
    directory: Path,
    loader: TextureLoader,
) -> list[MeshPart]:
    """Return one part for each readable texture, and one for the other faces, which keep the vertex colours."""
    index_property = "vertex_index" if "vertex_index" in face_columns else "vertex_indices"
    vertex_indices, corner_counts = _flatten_lists(face_columns[index_property])
    vertex_indices = vertex_indices.astype(int)
    check_vertex_indices(vertex_indices, len(cloud.vertices))
    triangles, polygon_indices = triangulate_polygons(cloud.vertices, vertex_indices, corner_counts)
    mesh = replace(cloud, faces=vertex_indices[triangles])
    if mesh.colours is None and (face_colours := _convert_colours(face_columns, loader)) is not None:
        colours = average_corner_colours(mesh.faces, face_colours[polygon_indices, None], len(mesh.vertices))
        mesh = replace(mesh, colours=np.rint(colours).astype(np.uint8))
    if not texture_names:
        return [mesh]

    texture_indices = face_columns.get("texnumber", np.zeros(len(corner_counts))).astype(int)
    uvs = np.zeros((len(vertex_indices), 2), np.float32)
    if "texcoord" in face_columns:
        values, value_counts = _flatten_lists(face_columns["texcoord"])
        has_uvs = value_counts == 2 * corner_counts
        uvs[has_uvs.repeat(corner_counts)] = values[has_uvs.repeat(value_counts)].reshape(-1, 2)
        texture_indices[~has_uvs] = -1
    elif (vertex_uvs := _stack_columns(vertex_columns, *_UV_PROPERTIES)) is not None:
        uvs[:] = vertex_uvs[vertex_indices]
    else:
        loader.report_missing_uvs(texture_names[0])
        return [mesh]
    if texture_indices.max() >= len(texture_names):
        loader.report_unreadable_colour(f"texnumber {texture_indices.max()} has no TextureFile comment")

    parts, is_untextured, corner_uvs = [], np.ones(len(mesh.faces), bool), uvs[triangles]
    for index, name in enumerate(texture_names):
        face_mask = texture_indices[polygon_indices] == index
        if face_mask.any() and (image := loader.load_file(name, resolve_asset(directory, name))) is not None:
            textured_mesh = replace(mesh, colours=None, corner_uvs=corner_uvs, material=Material(image=image))
            parts.append(textured_mesh.select_faces(face_mask))
            is_untextured &= ~face_mask
    return [*parts, mesh.select_faces(is_untextured)]
