"""The Point Cloud Library's PCD format, parsed by Open3D."""

import re
import struct
from pathlib import Path

import numpy as np
import open3d

from foodscan.diagnostics import Diagnostic
from foodscan.diagnostics.scan import ScanReason
from foodscan.ingest.assets import HEADER_BYTES
from foodscan.ingest.formats import make_truncation_error
from foodscan.ingest.limits import check_byte_count, check_element_count
from foodscan.ingest.mesh_parts import MeshFile, MeshPart, quantise_colours

_COLOUR_LIKE_FIELD = re.compile(r"r|g|b|red|green|blue|.*rgb.*|.*colou?r.*", re.IGNORECASE)
# The compressed and the uncompressed size, which precede `binary_compressed` data.
_COMPRESSED_SIZES = struct.Struct("<II")


def read_file(path: Path) -> MeshFile:
    """Return one point cloud."""
    field_names = _check_header(path)
    with open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error):
        cloud = open3d.io.read_point_cloud(path, format="pcd")
    if cloud.is_empty():
        raise ValueError("no points could be decoded")
    part = MeshPart(
        np.array(cloud.points),
        colours=quantise_colours(np.asarray(cloud.colors)) if cloud.has_colors() else None,
        normals=np.array(cloud.normals) if cloud.has_normals() else None,
    )
    if part.colours is None and (names := list(filter(_COLOUR_LIKE_FIELD.fullmatch, field_names))):
        cause = f"the PCD fields {', '.join(names[:3])} are not a known colour encoding"
        return MeshFile([part], (Diagnostic(ScanReason.COLOUR_UNREADABLE, cause=cause),))
    return MeshFile([part])


def _check_header(path: Path) -> list[str]:
    """Return the field names. Open3D allocates what the header declares, and pads a truncated ASCII file."""
    with path.open("rb") as file:
        if (match := re.match(rb"(?ms).*?^DATA [^\n]*\n", file.read(HEADER_BYTES))) is None:
            raise ValueError("the header has no DATA line")
        statements = [line.split() for line in match[0].decode(errors="replace").splitlines() if line.strip()]
        header = {keyword: values for keyword, *values in statements}
        if len(header.keys() - {"#"}) < sum(keyword != "#" for keyword, *_ in statements):
            raise ValueError("the header repeats a keyword")
        width, height, point_count = (int(header.get(keyword, ["0"])[0]) for keyword in ("WIDTH", "HEIGHT", "POINTS"))
        point_count = max(point_count, width * height)
        check_element_count(point_count)
        value_counts = header.get("COUNT", ["1"] * len(header["SIZE"]))
        point_bytes = sum(int(size) * int(count) for size, count in zip(header["SIZE"], value_counts, strict=True))
        check_byte_count(point_count * point_bytes)
        file.seek(match.end())
        if header["DATA"] == ["ascii"]:
            value_count = sum(map(int, value_counts))
            is_complete = sum(len(line.split()) >= value_count for line in file) >= point_count
        else:
            data_bytes = point_count * point_bytes
            if header["DATA"] == ["binary_compressed"]:
                data_bytes, uncompressed_bytes = _COMPRESSED_SIZES.unpack(file.read(_COMPRESSED_SIZES.size))
                check_byte_count(uncompressed_bytes)
                if uncompressed_bytes < point_count * point_bytes:
                    raise ValueError(f"the compressed data has fewer than {point_count:,} points")
            is_complete = file.tell() + data_bytes <= path.stat().st_size
    if not is_complete:
        raise make_truncation_error(f"it has fewer than the {point_count:,} points that its header declares")
    return header["FIELDS"]
