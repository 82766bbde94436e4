"""Wavefront OBJ and its MTL material libraries, parsed by trimesh."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from trimesh.exchange.obj import load_obj, parse_mtl

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.geometry.arrays import compute_norms
from foodscan.geometry.mesh import Mesh, concatenate_meshes
from foodscan.geometry.polygons import triangulate_polygons
from foodscan.geometry.srgb import to_linear
from foodscan.geometry.topology import find_boundary_vertices, weld_vertices
from foodscan.ingest.assets import (
    find_material_libraries,
    parse_texture_statement,
    read_text_asset,
    resolve_asset,
    resolve_material_texture,
)
from foodscan.ingest.formats import make_truncation_error
from foodscan.ingest.limits import check_element_count
from foodscan.ingest.mesh_parts import Material, MeshFile, MeshPart, WrapMode, quantise_colours
from foodscan.ingest.textures import TextureLoader

# Exporters may write a few vertices that no face references.
_MAX_UNREFERENCED_FRACTION = 0.1
# A vertex within this many median edge lengths of a surface could be its neighbour in a missing face.
_NEIGHBOUR_RADIUS_EDGES = 1.5
# Unreferenced vertices continue a surface if they neighbour its boundary this many times as often as its interior.
_MIN_BOUNDARY_PREFERENCE = 4
# With more of its vertices on the boundary of a gap, a surface is too fragmented for that comparison.
_MAX_GAP_BOUNDARY_FRACTION = 0.2


def read_file(path: Path) -> MeshFile:
    """Return one part for each material, or a point cloud if the file has no faces."""
    text = _normalise_statements(read_text_asset(path))
    vertex_count = text.count("\nv ")
    check_element_count(max(vertex_count, text.count("\nf ")))
    _check_last_face(text)
    loader = TextureLoader()
    definitions = _read_material_definitions(path.parent, text, loader)
    loaded = _parse_geometry(text, list(definitions))
    geometries = list(loaded["geometry"].values()) if "geometry" in loaded else [loaded]
    # The range of the vertex colours is a property of the file, not of one part.
    colour_arrays = [geometry["vertex_colors"] for geometry in geometries if "vertex_colors" in geometry]
    if colour_arrays:
        split_indices = np.cumsum([len(array) for array in colour_arrays])[:-1]
        colour_arrays = np.split(quantise_colours(np.concatenate(colour_arrays)), split_indices)
    parts = []
    for index, geometry in enumerate(geometries):
        part = MeshPart(geometry["vertices"], colours=colour_arrays[index] if colour_arrays else None)
        if "faces" in geometry:
            part = _build_mesh(part, geometry, definitions, path.parent, loader)
            has_colour = part.colours is not None or part.material.image is not None
            if not has_colour and not definitions and not loader.diagnostics and "\nusemtl " in text:
                loader.report_unreadable_colour("no material library defines the materials that the faces use")
        parts.append(part)
    return MeshFile(parts, (*loader.diagnostics, *_check_unreferenced_vertices(text, parts, vertex_count)))


def _normalise_statements(text: str) -> str:
    """Rewrite the valid syntax that trimesh misreads: tabs, indentation, trailing comments and relative indices."""
    text = "\n" + text.replace("\t", " ")
    # Both patterns start with a rare literal, so a file that needs no rewriting is scanned quickly.
    if not re.search(r"\n(?: |f +-)", text) and not re.search(r"#(?<= #)", text):
        return text
    text = re.sub(r"\n +", "\n", text)
    text = re.sub(r"(\n(?:v[tn]?|f) [^#\n]*)#.*", r"\1", text)
    if not re.search(r"\nf +-", text):
        return text
    # A negative index counts back from its own line, but trimesh counts back from the end of the file.
    lines, counts = text.split("\n"), {"v": 0, "vt": 0, "vn": 0}
    for line_index, line in enumerate(lines):
        keyword, _, arguments = line.partition(" ")
        if keyword in counts:
            counts[keyword] += 1
        elif keyword == "f":
            corners = (zip(corner.split("/"), counts.values(), strict=False) for corner in arguments.split())
            lines[line_index] = "f " + " ".join(
                "/".join(str(count + 1 + int(index)) if index[:1] == "-" else index for index, count in corner)
                for corner in corners
            )
    return "\n".join(lines)


def _parse_geometry(text: str, material_names: list[str]) -> dict[str, Any]:
    # trimesh records a part's material only if the library defines it, so it gets a library of names alone.
    library = "".join(f"newmtl {name}\n" for name in material_names)
    file: Any = SimpleNamespace(read=lambda: text)  # StringIO would copy the text, at four bytes per character.
    return load_obj(file, resolver=defaultdict(lambda: library))


def _read_material_definitions(directory: Path, text: str, loader: TextureLoader) -> dict[str, dict[str, Any]]:
    """Return the statements of each material by lower-case keyword, and the path of its library under "path"."""
    definitions: dict[str, dict[str, Any]] = {}
    for name in find_material_libraries(text):
        if (path := resolve_asset(directory, name)) is None:
            loader.report_missing_file(name)
            continue
        # trimesh takes the options of `map_Kd` for part of the file name, but keeps an unknown statement's words.
        library = re.sub(r"(?mi)^([ \t]*)map_Kd\b", r"\1texture", read_text_asset(path))
        definitions |= {name: {**statements, "path": path} for name, statements in parse_mtl(library).items()}
    return definitions


def _build_mesh(
    cloud: MeshPart,
    geometry: dict[str, Any],
    definitions: dict[str, dict[str, Any]],
    directory: Path,
    loader: TextureLoader,
) -> MeshPart:
    """Return `cloud` with the faces of `geometry`, coloured by the first of: texture, vertex colours, `Kd`."""
    polygons, visual = geometry["faces"], geometry["visual"]
    triangles, _ = triangulate_polygons(cloud.vertices, polygons.ravel(), np.full(len(polygons), polygons.shape[1]))
    mesh = replace(cloud, faces=polygons.ravel()[triangles])
    definition = None if visual is None else definitions.get(visual.material.name)
    # A library with one material applies to faces that have no `usemtl`.
    if definition is None and len(definitions) == 1:
        (definition,) = definitions.values()
    if definition is None:
        if definitions and mesh.colours is None:
            loader.report_unreadable_colour("some faces use a material that the material library does not define")
        return mesh
    diffuse = to_linear(quantise_colours(np.resize(definition["kd"], 3))) if "kd" in definition else None
    if "texture" not in definition:
        return mesh if mesh.colours is not None else replace(mesh, material=Material(diffuse))

    name, options = parse_texture_statement(" ".join(definition["texture"]))
    if visual is None or visual.uv is None:
        loader.report_missing_uvs(name)
        return mesh
    if (image := loader.load_file(name, resolve_material_texture(directory, definition["path"], name))) is None:
        return mesh
    scale, offset = (
        [float(value) for value in [*options.get(option, []), default, default][:2]]
        for option, default in (("s", "1"), ("o", "0"))
    )
    wrap_mode: WrapMode = "clamp" if options.get("clamp") == ["on"] else "repeat"
    # `Kd` multiplies the texture. But a grey `Kd` is the exporter's default for untextured shading, not a tint.
    tint = diffuse if diffuse is not None and np.ptp(diffuse) else None
    corner_uvs = (visual.uv * scale + offset).astype(np.float32).take(mesh.faces, axis=0)
    return replace(mesh, colours=None, corner_uvs=corner_uvs, material=Material(tint, image, (wrap_mode, wrap_mode)))


def _check_last_face(text: str) -> None:
    """Raise `ScanError` if `text` ends inside a face statement."""
    keyword, *corners = text[text.rfind("\n") :].split() or [""]
    index_counts = {len([index for index in corner.split("/") if index]) for corner in corners}
    if keyword == "f" and (len(corners) < 3 or len(index_counts) > 1):
        raise make_truncation_error("its last face is incomplete")


def _check_unreferenced_vertices(text: str, parts: list[MeshPart], vertex_count: int) -> tuple[Diagnostic, ...]:
    """Detect missing faces. OBJ declares no counts, so a truncated file still parses, and gives a partial volume.

    Faces that were deleted in an editor leave the same evidence. So the file is rejected only if its last line is
    also unterminated, and otherwise needs review.
    """
    meshes = [Mesh.from_uniform_colour(part.vertices, part.faces) for part in parts if len(part.faces)]
    # trimesh lists the copies of a vertex on a UV seam consecutively.
    referenced_count = sum(1 + int(np.diff(mesh.vertices, axis=0).any(axis=1).sum()) for mesh in meshes)
    is_terminated = text.endswith("\n")
    if vertex_count - referenced_count <= vertex_count * (_MAX_UNREFERENCED_FRACTION if is_terminated else 0):
        return ()
    if meshes:
        vertices = _parse_geometry(text.replace("\nf ", "\n# "), [])["vertices"]
        if not _is_surface_continued(concatenate_meshes(meshes), vertices):
            return ()
    unreferenced_count = vertex_count - referenced_count
    if not is_terminated:
        raise make_truncation_error(f"it ends inside a line, and {unreferenced_count:,} vertices have no faces")
    return (Diagnostic(ScanReason.FACES_MISSING, unreferenced_count=unreferenced_count, vertex_count=vertex_count),)


def _is_surface_continued(mesh: Mesh, vertices: np.ndarray) -> bool:
    """Return whether those of `vertices` that are not on `mesh` adjoin its open boundary, and not its interior."""
    mesh = mesh.select_faces(np.isfinite(mesh.centroids).all(axis=1))
    edge_length = float(np.median(compute_norms(mesh.corners[1] - mesh.corners[0])))
    mesh = weld_vertices(mesh, edge_length / 1000)
    is_boundary = find_boundary_vertices(mesh)
    if not is_boundary.any():
        return False
    vertices = vertices[np.isfinite(vertices).all(axis=1)]
    distances, _ = KDTree(mesh.vertices).query(vertices, distance_upper_bound=edge_length / 100)
    radius = _NEIGHBOUR_RADIUS_EDGES * edge_length
    distances, _ = KDTree(vertices[np.isinf(distances)]).query(mesh.vertices, distance_upper_bound=radius)
    has_neighbour = np.isfinite(distances)
    if (has_neighbour & is_boundary).mean() > _MAX_GAP_BOUNDARY_FRACTION:
        return True
    distances, _ = KDTree(mesh.vertices[is_boundary]).query(mesh.vertices, distance_upper_bound=2 * radius)
    is_interior = np.isinf(distances)
    interior_fraction = has_neighbour[is_interior].sum() / max(1, is_interior.sum())
    return bool(has_neighbour[is_boundary].mean() > _MIN_BOUNDARY_PREFERENCE * interior_fraction)
