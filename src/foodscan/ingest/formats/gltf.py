"""glTF 2.0 and GLB. trimesh decodes the accessors, Draco data and node hierarchy.

Materials are resolved here, because trimesh ignores texture transforms, samplers and all UV sets but the first, and
rounds linear colours to 8 bits.
"""

import json
from dataclasses import dataclass, replace
from importlib import import_module
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from trimesh.exchange.gltf import load_gltf
from trimesh.scene.transforms import SceneGraph

from foodscan.errors import ScanError
from foodscan.geometry.arrays import FloatArray, UInt8Array
from foodscan.geometry.srgb import to_srgb
from foodscan.ingest.assets import resolve_asset
from foodscan.ingest.formats import EXPORT_AGAIN, check_vertex_indices
from foodscan.ingest.formats.gltf_container import (
    DRACO_EXTENSION,
    GltfContainer,
    JsonObject,
    decode_data_uri,
    read_container,
)
from foodscan.ingest.mesh_parts import Material, MeshFile, MeshPart, WrapMode
from foodscan.ingest.textures import TextureLoader

_WRAP_MODES: dict[int | None, WrapMode] = {33071: "clamp", 33648: "mirror"}
# trimesh returns an attribute unmodified if its name starts with an underscore.
_UV_ATTRIBUTE, _COLOUR_ATTRIBUTE = "_FOODSCAN_UV", "_FOODSCAN_COLOUR"


@dataclass(frozen=True)
class _ColourSource:
    """The material inputs that determine a primitive's colour."""

    factor: list[float] | None
    """Linear RGB or RGBA."""
    texture_info: JsonObject | None
    uses_vertex_colours: bool = True

    @property
    def texture_transform(self) -> JsonObject:
        return (self.texture_info or {}).get("extensions", {}).get("KHR_texture_transform", {})

    @property
    def uv_attribute(self) -> str:
        return f"TEXCOORD_{self.texture_transform.get('texCoord', (self.texture_info or {}).get('texCoord', 0))}"


def read_file(path: Path) -> MeshFile:
    """Return one part for each primitive of each node in the default scene."""
    container = read_container(path)
    primitives = [primitive for mesh in container.document.get("meshes", []) for primitive in mesh["primitives"]]
    sources = [_select_colour_source(container.document, primitive) for primitive in primitives]
    for primitive, source in zip(primitives, sources, strict=True):
        _prepare_primitive(primitive, source, container.document["accessors"])
    scene = _decode_scene(container)
    loader = TextureLoader()
    parts_by_name = {
        name: _convert_primitive(geometry, primitive, source, container, loader)
        for (name, geometry), primitive, source in zip(scene["geometry"].items(), primitives, sources, strict=True)
        if "entities" not in geometry  # Lines have no surface.
    }
    graph = SceneGraph(base_frame=scene["base_frame"])
    for edge in scene["graph"]:
        graph.update(**edge)
    instances = (graph[node] for node in graph.nodes_geometry)
    parts = [parts_by_name[name].apply_transform(transform) for transform, name in instances if name in parts_by_name]
    return MeshFile(parts, loader.diagnostics, up_hint=np.array([0.0, 1.0, 0.0]))


def _select_colour_source(document: JsonObject, primitive: JsonObject) -> _ColourSource:
    """Return the base colour, or the emission if the material stores a scan's colour there to disable shading."""
    material = document["materials"][primitive["material"]] if "material" in primitive else {}
    if specular := material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness"):
        base = _ColourSource(specular.get("diffuseFactor"), specular.get("diffuseTexture"))
    else:
        metallic = material.get("pbrMetallicRoughness", {})
        base = _ColourSource(metallic.get("baseColorFactor"), metallic.get("baseColorTexture"))
    emissive_factor = material["emissiveFactor"] if any(material.get("emissiveFactor", ())) else None
    emission = _ColourSource(emissive_factor, material.get("emissiveTexture"), uses_vertex_colours=False)
    is_black = base.factor is not None and not any(base.factor[:3])
    is_uniform = base.texture_info is None and "COLOR_0" not in primitive["attributes"]
    if emission.texture_info is not None:
        return emission if is_black or is_uniform else base
    return emission if emission.factor and (is_black or (is_uniform and base.factor is None)) else base


def _prepare_primitive(primitive: JsonObject, source: _ColourSource, accessors: list[JsonObject]) -> None:
    """Add aliases under which trimesh returns the colour attributes of `primitive`, and reject what it misreads."""
    attributes = primitive["attributes"]
    for alias, name in ((_UV_ATTRIBUTE, source.uv_attribute), (_COLOUR_ATTRIBUTE, "COLOR_0")):
        if name in attributes:
            attributes[alias] = attributes[name]
    indices = (primitive.get("indices"), *map(attributes.get, ("POSITION", _UV_ATTRIBUTE, _COLOUR_ATTRIBUTE)))
    if any("sparse" in accessors[index] for index in indices if index is not None):
        raise ScanError("The file has a sparse accessor, which is not supported. Export it without, or as OBJ or PLY.")
    if DRACO_EXTENSION in primitive.get("extensions", {}):
        import_module("DracoPy")  # trimesh would suppress the ImportError, and return zeros.


def _decode_scene(container: GltfContainer) -> JsonObject:
    """Return trimesh's description of the scene. Each buffer view is passed to it as a buffer of its own."""
    views = [
        {key: view[key] for key in view.keys() & {"byteStride"}} | {"buffer": index, "byteLength": len(content)}
        for index, (view, content) in enumerate(
            zip(container.document.get("bufferViews", []), container.views, strict=True)
        )
    ]
    buffers = {str(index): content for index, content in enumerate(container.views)}
    document: dict[str, Any] = {"accessors": []} | container.document | {"bufferViews": views, "images": []}
    document["buffers"] = [{"uri": uri} for uri in buffers]
    # trimesh omits the mesh of a node that also has a camera.
    document["nodes"] = [{key: node[key] for key in node.keys() - {"camera"}} for node in document.get("nodes", [])]
    return load_gltf(BytesIO(json.dumps(document).encode()), resolver=buffers, skip_materials=True)


def _convert_primitive(
    geometry: JsonObject, primitive: JsonObject, source: _ColourSource, container: GltfContainer, loader: TextureLoader
) -> MeshPart:
    part = MeshPart(geometry["vertices"].astype(float))
    if DRACO_EXTENSION in primitive.get("extensions", {}) and not part.vertices.any():
        raise ScanError(f"The file is corrupt: its {DRACO_EXTENSION} data cannot be decoded. {EXPORT_AGAIN}")
    if "faces" in geometry:
        part = replace(part, faces=geometry["faces"].astype(int).reshape(-1, 3))
        check_vertex_indices(part.faces, len(part.vertices))
    attributes = geometry.get("vertex_attributes", {})
    colours = attributes.get(_COLOUR_ATTRIBUTE, geometry.get("vertex_colors"))
    if colours is not None and source.uses_vertex_colours:
        if len(colours) != len(part.vertices):
            raise ValueError("COLOR_0 and POSITION differ in length")
        part = replace(part, colours=to_srgb(_normalise_integers(colours[:, :3])))
    base_colour = None if source.factor is None else np.array(source.factor[:3], np.float32)
    part = replace(part, material=Material(base_colour))
    if source.texture_info is None:
        return part

    texture = container.document["textures"][source.texture_info["index"]]
    if _UV_ATTRIBUTE not in attributes:
        loader.report_missing_uvs(f"texture {source.texture_info['index']}")
        return part
    if (image := _load_image(texture, container, loader)) is None:
        return replace(part, material=Material())
    uvs = attributes[_UV_ATTRIBUTE]
    if container.document["accessors"][primitive["attributes"][_UV_ATTRIBUTE]].get("normalized"):
        uvs = _normalise_integers(uvs)
    sampler = container.document["samplers"][texture["sampler"]] if "sampler" in texture else {}
    wrap_modes = _WRAP_MODES.get(sampler.get("wrapS"), "repeat"), _WRAP_MODES.get(sampler.get("wrapT"), "repeat")
    corner_uvs = _transform_uvs(uvs, source.texture_transform).take(part.faces, axis=0)
    return replace(part, corner_uvs=corner_uvs, material=Material(base_colour, image, wrap_modes))


def _normalise_integers(values: np.ndarray) -> FloatArray:
    return np.maximum(values / np.iinfo(values.dtype).max, -1) if values.dtype.kind in "iu" else values


def _transform_uvs(uvs: FloatArray, transform: JsonObject) -> FloatArray:
    """Apply a KHR_texture_transform, and move the origin from the top left corner to the bottom left."""
    cosine, sine = np.cos(transform.get("rotation", 0)), np.sin(transform.get("rotation", 0))
    # The rotation is anticlockwise in the image, where v points down.
    uvs = (uvs * np.array(transform.get("scale", 1), float)) @ [[cosine, -sine], [sine, cosine]]
    return ((uvs + transform.get("offset", 0)) * [1, -1] + [0, 1]).astype(np.float32)


def _load_image(texture: JsonObject, container: GltfContainer, loader: TextureLoader) -> UInt8Array | None:
    """Return the image of `texture`. An extension such as EXT_texture_webp supplies it if there is no core image."""
    candidates = [("image", texture), *texture.get("extensions", {}).items()]
    label, index = next(((label, entry["source"]) for label, entry in candidates if "source" in entry), ("", None))
    if index is None:
        loader.report_unreadable_colour("a texture has no image")
        return None
    image = container.document["images"][index]
    uri = image.get("uri", "data:")
    if not uri.startswith("data:"):
        return loader.load_file(uri, resolve_asset(container.directory, uri))
    name = f"embedded image {index}" + ("" if label == "image" else f" ({label})")
    return loader.load_image(name, index, lambda: BytesIO(decode_data_uri(uri) or container.views[image["bufferView"]]))
