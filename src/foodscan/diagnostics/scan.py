"""Reason codes of the mesh file reader."""

from foodscan.diagnostics import ReasonCode, Severity
from foodscan.diagnostics.scale import SET_SCALE_HINT


class ScanReason(ReasonCode):
    """A limitation of a scan file that was read successfully."""

    SINGLE_VIEW = (
        "single_view",
        Severity.REVIEW,
        "The scan is a single view exported by the RealSense Viewer, so the far side of the meal was not observed. "
        "Record a full revolution around the meal.",
    )
    TEXTURE_MISSING = (
        "texture_missing",
        Severity.INFO,
        "The scan has no texture, because {file_name} is missing, unreadable or too large. "
        "For colour, copy or export the scan again with that file.",
    )
    COLOUR_UNREADABLE = (
        "colour_unreadable",
        Severity.INFO,
        "Some or all of the scan's colour was not read, because {cause}. "
        "For colour, export the scan as GLB or OBJ with a texture, or as PLY with red, green and blue.",
    )
    UNIT_GUESSED = (
        "unit_guessed",
        Severity.REVIEW,
        "The scan's diagonal is {size:.3g} units, which is implausible in both metres and millimetres, so it was "
        "guessed to be {size_mm:.0f} mm. " + SET_SCALE_HINT,
    )
    FACES_MISSING = (
        "faces_missing",
        Severity.REVIEW,
        "{unreferenced_count:,} of the file's {vertex_count:,} vertices lie beyond its faces, so part of the surface "
        "may be missing. If you deleted those faces, or the file is a point cloud, accept the item. Otherwise copy or "
        "export the scan again.",
    )
