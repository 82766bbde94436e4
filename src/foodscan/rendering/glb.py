"""Encodes mesh parts as binary glTF 2.0.

trimesh's exporter writes vertex colours as 8-bit sRGB, where glTF defines them as linear, and writes no samplers.
"""

import io
import json
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from foodscan.geometry.arrays import IntArray, UInt8Array, compute_norms
from foodscan.geometry.srgb import to_linear
from foodscan.ingest.colour_baking import split_uv_seams
from foodscan.ingest.mesh_parts import Material, MeshPart

Z_UP_TO_Y_UP = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
# Without chroma subsampling, this gives an error of about one sRGB level. PNG takes ten times as long to encode.
JPEG_QUALITY = 97

# The OpenGL enumerants that glTF uses.
_WRAP_MODES = {"repeat": 10497, "clamp": 33071, "mirror": 33648}
_UNSIGNED_INT, _FLOAT = 5125, 5126
_ARRAY_BUFFER, _ELEMENT_ARRAY_BUFFER = 34962, 34963
_LINEAR_FILTER = 9729


def encode_glb(parts: Sequence[MeshPart]) -> bytes:
    """Encode `parts`, which are in metres with Z up, as one glTF mesh with Y up and a primitive for each part."""
    builder = _GlbBuilder()
    primitives = [builder.add_primitive(part.apply_transform(Z_UP_TO_Y_UP)) for part in parts]
    document = {
        "asset": {"version": "2.0", "generator": "foodscan"},
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": primitives}],
        "buffers": [{"byteLength": len(builder.buffer)}],
        **builder.arrays,
    }
    json_chunk = json.dumps(document).encode()
    json_chunk += b" " * (-len(json_chunk) % 4)
    chunks: list[bytes | bytearray] = [
        *(struct.pack("<I4s", len(json_chunk), b"JSON"), json_chunk),
        *(struct.pack("<I4s", len(builder.buffer), b"BIN\0"), builder.buffer),
    ]
    return b"".join([struct.pack("<4sII", b"glTF", 2, 12 + sum(map(len, chunks))), *chunks])


class _GlbBuilder:
    """Accumulates the binary chunk, and the document's top-level arrays that refer to it."""

    def __init__(self) -> None:
        self.buffer = bytearray()
        self.arrays: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._image_indices: dict[int, int] = {}

    def add_primitive(self, part: MeshPart) -> dict[str, Any]:
        """Store the attributes and the material of `part`, and return its primitive."""
        vertex_indices: IntArray = np.arange(len(part.vertices))
        faces = part.faces
        attributes, primitive = {}, dict[str, Any]()
        # trimesh ignores the vertex colours of a primitive that has a material, so only a texture gets one.
        if part.corner_uvs is not None:
            vertex_indices, uvs, faces = split_uv_seams(faces, part.corner_uvs, len(part.vertices))
            attributes["TEXCOORD_0"] = self._add_attribute(uvs * [1, -1] + [0, 1])
            primitive["material"] = self._add_material(part.material)
        attributes["POSITION"] = self._add_attribute(part.vertices[vertex_indices], has_bounds=True)
        if part.normals is not None:
            # glTF requires unit normals, even at a vertex whose faces have no area.
            normals = np.where(compute_norms(part.normals)[:, None] > 0.999, part.normals, [0, 1, 0])
            attributes["NORMAL"] = self._add_attribute(normals[vertex_indices])
        if part.colours is not None:
            attributes["COLOR_0"] = self._add_attribute(to_linear(part.colours[vertex_indices]))
        view_index = self._add_view(faces.astype("<u4").tobytes(), target=_ELEMENT_ARRAY_BUFFER)
        indices = self._append_entry(
            "accessors", bufferView=view_index, componentType=_UNSIGNED_INT, count=faces.size, type="SCALAR"
        )
        return primitive | {"attributes": attributes, "indices": indices}

    def _add_attribute(self, values: np.ndarray, *, has_bounds: bool = False) -> int:
        values = values.astype("<f4")
        bounds = {"min": values.min(axis=0).tolist(), "max": values.max(axis=0).tolist()} if has_bounds else {}
        view_index = self._add_view(values.tobytes(), target=_ARRAY_BUFFER)
        count, width = values.shape
        return self._append_entry(
            "accessors", bufferView=view_index, componentType=_FLOAT, count=count, type=f"VEC{width}", **bounds
        )

    def _add_material(self, material: Material) -> int:
        assert material.image is not None
        wrap_s, wrap_t = (_WRAP_MODES[mode] for mode in material.wrap_modes)
        # Mipmaps would blend unrelated charts of an atlas.
        sampler_index = self._append_entry(
            "samplers", wrapS=wrap_s, wrapT=wrap_t, magFilter=_LINEAR_FILTER, minFilter=_LINEAR_FILTER
        )
        texture_index = self._append_entry("textures", sampler=sampler_index, source=self._add_image(material.image))
        properties: dict[str, Any] = {"baseColorTexture": {"index": texture_index}, "metallicFactor": 0}
        if material.base_colour is not None:
            properties["baseColorFactor"] = [*np.nan_to_num(material.base_colour).clip(0, 1).tolist(), 1]
        return self._append_entry("materials", pbrMetallicRoughness=properties)

    def _add_image(self, image: UInt8Array) -> int:
        if id(image) not in self._image_indices:
            stream = io.BytesIO()
            Image.fromarray(image).save(stream, "JPEG", quality=JPEG_QUALITY, subsampling="4:4:4")
            view_index = self._add_view(stream.getvalue())
            self._image_indices[id(image)] = self._append_entry("images", bufferView=view_index, mimeType="image/jpeg")
        return self._image_indices[id(image)]

    def _add_view(self, content: bytes, **properties: int) -> int:
        offset = len(self.buffer)
        self.buffer += content + bytes(-len(content) % 4)
        return self._append_entry("bufferViews", buffer=0, byteOffset=offset, byteLength=len(content), **properties)

    def _append_entry(self, array_name: str, **properties: Any) -> int:
        self.arrays[array_name].append(properties)
        return len(self.arrays[array_name]) - 1
