"""Reads the element count from a Draco header. DracoPy has no way to get it without decompressing the mesh."""

import struct
from io import BytesIO

# Magic number, major and minor version, geometry type, encoding method, flags.
_HEADER = struct.Struct("<5s4BH")
_POINT_CLOUD_TYPE = 0
_SEQUENTIAL_METHOD = 0
_METADATA_FLAG = 0x8000


def read_element_count(content: bytes) -> int:
    """Return the number of faces or points that the Draco bitstream in `content` decompresses to."""
    stream = BytesIO(content)
    magic, major, minor, geometry_type, method, flags = _HEADER.unpack(stream.read(_HEADER.size))
    # KHR_draco_mesh_compression specifies version 2.2. Earlier versions have another layout.
    if magic != b"DRACO" or (major, minor) < (2, 2):
        raise ValueError("the compressed data is not a Draco bitstream of version 2.2 or later")
    if flags & _METADATA_FLAG:
        for _ in range(_read_varint(stream)):
            _read_varint(stream)  # The attribute's id.
            _skip_metadata(stream)
        _skip_metadata(stream)
    if geometry_type == _POINT_CLOUD_TYPE:
        return int.from_bytes(stream.read(4), "little")
    if method == _SEQUENTIAL_METHOD:
        face_count, vertex_count = _read_varint(stream), _read_varint(stream)
    else:
        stream.read(1)  # The Edgebreaker traversal type.
        vertex_count, face_count = _read_varint(stream), _read_varint(stream)
    return max(face_count, vertex_count // 3)


def _read_varint(stream: BytesIO) -> int:
    value = 0
    for shift in range(0, 35, 7):
        (byte,) = stream.read(1)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value
    raise ValueError("a count in the Draco header exceeds 32 bits")


def _skip_metadata(stream: BytesIO) -> None:
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])  # The entry's name.
        stream.read(_read_varint(stream))  # Its value.
    for _ in range(_read_varint(stream)):
        stream.read(stream.read(1)[0])  # The name of the nested metadata.
        _skip_metadata(stream)
