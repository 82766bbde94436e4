"""USD stages and USDZ packages, parsed by usd-core."""

import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Tf, Usd, UsdGeom, UsdShade

from foodscan.errors import ScanError
from foodscan.geometry.arrays import IntArray
from foodscan.geometry.polygons import triangulate_polygons
from foodscan.geometry.srgb import to_srgb
from foodscan.ingest import limits
from foodscan.ingest.archives import extract_archive
from foodscan.ingest.assets import USD_LAYER_SUFFIXES, resolve_asset
from foodscan.ingest.formats import check_vertex_indices
from foodscan.ingest.formats.usd_materials import TIME, MaterialResolver
from foodscan.ingest.mesh_parts import Material, MeshFile, MeshPart, average_corner_colours
from foodscan.ingest.textures import TextureLoader
from foodscan.units import UP_AXES

# The corners of a quad.
_MAX_VALUES_PER_ELEMENT = 4


def read_file(path: Path) -> MeshFile:
    """Return one part for each material of each visible mesh, and for each point cloud."""
    if path.suffix.lower() != ".usdz":
        return _read_stage(path, path.parent)
    # Extraction applies the size limit, and lets textures resolve as they do for the other formats.
    with extract_archive(path, limits.MAX_MESH_BYTES) as directory, zipfile.ZipFile(path) as archive:
        # The first layer of a package is its root.
        name = next((name for name in archive.namelist() if name.lower().endswith(USD_LAYER_SUFFIXES)), "")
        # If the package has one top-level directory, `directory` is that one.
        root_path = resolve_asset(directory, name) or resolve_asset(directory, name.partition("/")[2])
        if root_path is None:
            raise ValueError("the package contains no USD layer")
        return _read_stage(root_path, directory)


def _read_stage(path: Path, directory: Path) -> MeshFile:
    """Read the stage whose root layer is at `path`. Its other layers and its textures must be under `directory`."""
    layers = _open_layers(path, directory)
    stage = Usd.Stage.Open(layers[0])
    prims = list(_iterate_visible_geometry(stage))
    element_count = 0
    for prim in prims:
        point_count = len(_read_array(prim.GetAttribute("points").Get))
        if prim.IsA(UsdGeom.Mesh):
            element_count += max(len(_read_array(prim.GetAttribute("faceVertexCounts").Get)), point_count // 3)
        else:
            element_count += point_count
        limits.check_element_count(element_count)
    loader = TextureLoader()
    resolver, transforms = MaterialResolver(directory, loader), UsdGeom.XformCache(TIME)
    parts, triangle_count = [], 0
    for prim in prims:
        # USD multiplies row vectors.
        transform = np.array(transforms.GetLocalToWorldTransform(prim)).T
        for part in _read_mesh(UsdGeom.Mesh(prim), resolver) if prim.IsA(UsdGeom.Mesh) else [_read_points(prim)]:
            parts.append(part.apply_transform(transform))
            triangle_count += len(part.faces)
        limits.check_element_count(triangle_count)
    up_hint = np.array(UP_AXES["+" + UsdGeom.GetStageUpAxis(stage).lower()])
    return MeshFile(parts, loader.diagnostics, UsdGeom.GetStageMetersPerUnit(stage), up_hint)


def _open_layers(root_path: Path, directory: Path) -> list[Sdf.Layer]:
    """Return the root layer and those that it references. USD itself would skip a missing one, or open any path."""
    paths, layers = [root_path.absolute()], []
    for path in paths:
        limits.check_byte_count(path.stat().st_size)
        if (layer := Sdf.Layer.FindOrOpen(str(path))) is None:
            raise ValueError(f"{path.name} is not a USD layer")
        layers.append(layer)
        for reference in filter(None, layer.GetCompositionAssetDependencies()):
            referenced_path = (path.parent / reference).resolve()
            is_layer = referenced_path.suffix.lower() in USD_LAYER_SUFFIXES and referenced_path.is_file()
            if not is_layer or not referenced_path.is_relative_to(directory.resolve()):
                raise ScanError(
                    f"The stage references {reference}, which is not a USD layer inside the scan. "
                    "Export it as one flattened USDZ file."
                )
            if referenced_path not in paths:
                paths.append(referenced_path)
    return layers


def _iterate_visible_geometry(stage: Usd.Stage) -> Iterator[Usd.Prim]:
    for prim in stage.Traverse(Usd.TraverseInstanceProxies()):
        if not (prim.IsA(UsdGeom.Gprim) or prim.IsA(UsdGeom.PointInstancer)) or prim.IsA(UsdGeom.Curves):
            continue
        imageable = UsdGeom.Imageable(prim)
        if imageable.ComputeVisibility(TIME) == "invisible" or imageable.ComputePurpose() in ("guide", "proxy"):
            continue
        if not (prim.IsA(UsdGeom.Mesh) or prim.IsA(UsdGeom.Points)):
            raise ScanError(
                f"The stage has a {prim.GetTypeName()} at {prim.GetPath()}, but only Mesh and Points are supported. "
                "Convert it to a mesh, and export it again."
            )
        yield prim


def _read_array(get_value: Callable[[Usd.TimeCode], Any]) -> np.ndarray:
    """Return the array that `get_value` decompresses. USD has no way to get its length first."""
    try:
        with limits.limit_allocations():
            value = get_value(TIME)
    except Tf.ErrorException as error:  # USD reports a failed allocation as corruption.
        raise ScanError(
            f"An array is corrupt, or its decompressed size exceeds the limit of {limits.MAX_MESH_BYTES / 1e9:.0f} GB. "
            "Export the scan again, at a lower resolution if it is large."
        ) from error
    array = np.asarray(() if value is None else value)
    limits.check_element_count(len(array) // _MAX_VALUES_PER_ELEMENT)
    return array


def _read_points(prim: Usd.Prim) -> MeshPart:
    points = _read_array(prim.GetAttribute("points").Get).astype(float).reshape(-1, 3)
    colours = _read_array(UsdGeom.Gprim(prim).GetDisplayColorPrimvar().ComputeFlattened)
    return MeshPart(points, colours=to_srgb(np.broadcast_to(colours, points.shape)) if len(colours) else None)


def _read_mesh(mesh: UsdGeom.Mesh, resolver: MaterialResolver) -> Iterator[MeshPart]:
    vertices = _read_array(mesh.GetPointsAttr().Get).astype(float).reshape(-1, 3)
    vertex_indices = _read_array(mesh.GetFaceVertexIndicesAttr().Get).astype(int)
    corner_counts = _read_array(mesh.GetFaceVertexCountsAttr().Get).astype(int)
    if corner_counts.sum() != len(vertex_indices) or (corner_counts < 0).any():
        raise ValueError(f"faceVertexCounts does not match faceVertexIndices in {mesh.GetPath()}")
    check_vertex_indices(vertex_indices, len(vertices))
    triangles, polygon_indices = triangulate_polygons(vertices, vertex_indices, corner_counts)
    if mesh.GetOrientationAttr().Get() == "leftHanded":
        triangles = triangles[:, ::-1]

    # Index 0 is the mesh's own binding, and -1 marks the polygons that are holes.
    subsets = UsdShade.MaterialBindingAPI(mesh).GetMaterialBindSubsets()
    binding_indices = np.zeros(len(corner_counts), int)
    for index, subset in enumerate(subsets, 1):
        binding_indices[_read_array(subset.GetIndicesAttr().Get).astype(int)] = index
    binding_indices[_read_array(mesh.GetHoleIndicesAttr().Get).astype(int)] = -1
    for index, bound_prim in enumerate([mesh, *subsets]):
        face_mask = binding_indices[polygon_indices] == index
        if face_mask.any():
            corners = triangles[face_mask]
            part = MeshPart(vertices, vertex_indices[corners])
            indices = {"faceVarying": corners, "uniform": polygon_indices[face_mask, None]}
            indices |= {"vertex": part.faces, "varying": part.faces, "constant": np.zeros((1, 1), int)}
            yield _apply_material(part, mesh, bound_prim.GetPrim(), indices, resolver).select_faces()


def _apply_material(
    part: MeshPart,
    mesh: UsdGeom.Mesh,
    bound_prim: Usd.Prim,
    primvar_indices: dict[str, IntArray],
    resolver: MaterialResolver,
) -> MeshPart:
    """Return `part` with the colour of the material that is bound to `bound_prim`, or else with its display colour.

    `primvar_indices` maps each interpolation to the index of every corner's value, broadcastable to (F, 3).
    """

    def read_corner_values(name: str) -> np.ndarray | None:
        primvar = UsdGeom.PrimvarsAPI(mesh).FindPrimvarWithInheritance(name)
        if not primvar or not len(values := _read_array(primvar.ComputeFlattened)):
            return None
        corner_values = np.atleast_2d(values)[primvar_indices[primvar.GetInterpolation()]]
        return np.broadcast_to(corner_values, (*part.faces.shape, corner_values.shape[-1]))

    source = resolver.resolve_material(bound_prim)
    if source.material.image is not None:
        if (uvs := read_corner_values(source.primvar_name)) is not None:
            corner_uvs = uvs[..., :2] @ source.uv_transform[:2, :2].T + source.uv_transform[:2, 2]
            return replace(part, corner_uvs=corner_uvs.astype(np.float32), material=source.material)
        resolver.loader.report_missing_uvs(f"the primvar {source.primvar_name}")
    elif source.material.base_colour is not None:
        return replace(part, material=source.material)
    colour_primvar_name = source.primvar_name if source.material.image is None else "displayColor"
    if (colours := read_corner_values(colour_primvar_name)) is None:
        return part
    linear_colours = average_corner_colours(part.faces, colours[..., :3], len(part.vertices))
    return replace(part, colours=to_srgb(linear_colours), material=Material())
