"""The names of a dataset's files and stages. docs/dataset.md describes their content."""

import re
from enum import StrEnum, auto


class StageName(StrEnum):
    """The pipeline's stages, in execution order. The values are the keys of `Record.stages`."""

    INGEST = auto()
    CENTRE = auto()
    ALIGN = auto()
    FILL = auto()
    RECONSTRUCT = auto()
    DENOISE = auto()
    MEASURE = auto()
    RENDER = auto()
    SAMPLE = auto()


STAGE_NAMES = tuple(StageName)

# In the dataset directory.
HEADER_FILE = "dataset.json"
ITEMS_CSV_FILE = "items.csv"
SOURCES_FILE = "sources.json"
CHECKSUMS_FILE = "SHA256SUMS"
REPORT_FILE = "report.html"
REPORT_DIRECTORY = "report"
ITEMS_DIRECTORY = "items"
PLATES_DIRECTORY = "plates"
BACKUP_DIRECTORY = "edited"
DERIVED_HASHES_FILE = ".hashes.json"
CACHE_DIRECTORY = ".cache"

# In items/<id>/.
RECORD_FILE = "item.json"
SCAN_FILE = "scan.ply"
PREVIEW_FILE = "preview.ply"
DISH_FILE = "dish.ply"
PLATE_FILE = "plate.ply"
FOOD_FILE = "food.ply"
SCAN_GLB_FILE = "scan.glb"
DISH_GLB_FILE = "dish.glb"
FOOD_GLB_FILE = "food.glb"
VIEWS_DIRECTORY = "views"
OCCUPANCY_FILE = "occupancy.npz"
CLOUDS_FILE = "clouds.npz"
GLB_FILES = (SCAN_GLB_FILE, DISH_GLB_FILE, FOOD_GLB_FILE)
# Everything that a stage can write for an item.
ITEM_FILES = (
    *(SCAN_FILE, PREVIEW_FILE, DISH_FILE, PLATE_FILE, FOOD_FILE),
    *GLB_FILES,
    *(VIEWS_DIRECTORY, OCCUPANCY_FILE, CLOUDS_FILE),
)

# In items/<id>/views/.
CAMERAS_FILE = "cameras.json"
# Depth images are 16-bit, in units of 0.1 mm.
DEPTH_STEPS_PER_M = 10_000

ITEM_RECORD_GLOB = f"{ITEMS_DIRECTORY}/*/{RECORD_FILE}"
# Hidden files are partial writes.
PLATE_RECORD_GLOB = f"{PLATES_DIRECTORY}/[!.]*.json"


def get_versioned_plate_id(plate_name: str, version: int) -> str:
    """Return the id of a further scan of a plate, from another scan directory. `version` starts at 2."""
    return f"{plate_name}@{version}"


def get_plate_name(plate_id: str) -> str:
    """Return `plate_id` without the suffix of `get_versioned_plate_id`."""
    return re.sub(r"@\d+$", "", plate_id)


def get_plate_mesh_name(plate_id: str) -> str:
    """Return the file name of a plate's watertight mesh, in plates/."""
    return f"{plate_id}.ply"


def get_plate_record_name(plate_id: str) -> str:
    """Return the file name of a plate's record, in plates/."""
    return f"{plate_id}.json"


def get_image_name(view_name: str, layer: str) -> str:
    """Return the file name of a view's `rgb`, `depth` or `mask` image, in views/."""
    return f"{view_name}.{layer}.png"
