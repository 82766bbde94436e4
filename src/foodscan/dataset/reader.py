"""Reads a dataset, without importing a 3D library or executing code from its files."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from PIL import Image

from foodscan.dataset import layout
from foodscan.dataset.records import FORMAT_VERSION, Header, Record, Split
from foodscan.errors import DatasetError, UsageError
from foodscan.geometry.arrays import BoolArray, FloatArray, UInt8Array
from foodscan.geometry.camera import Camera
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, Meal, Mesh
from foodscan.io.files import read_mesh, read_model
from foodscan.paths import AnyPath


@dataclass(frozen=True)
class View:
    """The images rendered from one camera."""

    name: str
    camera: Camera
    rgb: UInt8Array | None
    """(height, width, 3) sRGB, or None if the pipeline renders no RGB."""
    depth_m: FloatArray
    """(height, width) depth along the optical axis, including the table. 0 marks an invalid pixel."""
    mask: UInt8Array
    """(height, width) labels: 0 for the background, 1 for the plate, 2 and above for the pieces of food."""

    def compute_food_points(self) -> FloatArray:
        """Back-project the food pixels with valid depth to (N, 3) points in the item's frame."""
        return self.camera.back_project(self.depth_m)[(self.mask >= FIRST_FOOD_LABEL) & (self.depth_m > 0)]


@dataclass(frozen=True)
class Occupancy:
    """Points labelled as inside or outside the dish and the plate. The field names are the keys of occupancy.npz."""

    points: FloatArray
    """(N, 3) in metres. The first `uniform_count` are uniform in `bounds`; the others are near the surface."""
    dish: BoolArray
    """(N,) whether the point is inside the dish."""
    plate: BoolArray
    """(N,) whether the point is inside the plate."""
    uniform_count: int
    bounds: FloatArray
    """(2, 3) minimum and maximum corner."""


@dataclass(frozen=True)
class Clouds:
    """The food's point clouds, in the item's frame. The field names are the keys of clouds.npz."""

    complete: FloatArray
    """(M, 3) in metres, sampled from the entire watertight surface."""
    partial: FloatArray
    """(views, points, 3) in metres, in the order of the cameras."""


@dataclass(frozen=True)
class Item:
    """One dish or food. Files are read on demand."""

    directory: Path
    record: Record

    def has(self, name: str) -> bool:
        """Return whether a completed stage wrote the file `name`, such as `food.ply`, `views` or `occupancy.npz`."""
        return any(name in stage.files for stage in self.record.stages.values())

    def path(self, name: str) -> Path:
        """Return the path of the file `name`. Raise `DatasetError` if no completed stage wrote it."""
        if not self.has(name):
            reason = self.record.note or "The pipeline does not write that file for this kind of item."
            raise DatasetError(f"Item {self.record.id} has no {name}. {reason}")
        return self.directory / name

    def scan(self) -> Mesh:
        """Read the scanned surface."""
        return read_mesh(self.path(layout.SCAN_FILE))

    def meal(self) -> Meal:
        """Read the watertight meshes."""
        if self.record.kind == "food":
            food_mesh = read_mesh(self.path(layout.FOOD_FILE))
            return Meal(food_mesh, None, food_mesh)
        plate, food = (
            read_mesh(self.path(name)) if self.has(name) else None for name in (layout.PLATE_FILE, layout.FOOD_FILE)
        )
        return Meal(read_mesh(self.path(layout.DISH_FILE)), plate, food)

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        """The cameras by view name, in rendering order."""
        views = json.loads((self.path(layout.VIEWS_DIRECTORY) / layout.CAMERAS_FILE).read_bytes())["views"]
        return {
            view["name"]: Camera(view["width"], view["height"], np.array(view["K"]), np.array(view["world_to_camera"]))
            for view in views
        }

    def get_image_path(self, view_name: str, layer: str) -> Path:
        """Return the path of a view's `rgb`, `depth` or `mask` image."""
        return self.path(layout.VIEWS_DIRECTORY) / layout.get_image_name(view_name, layer)

    def view(self, name: str) -> View:
        """Read the view `name`, which is a key of `cameras`."""
        camera = self.cameras[name]
        rgb = self._read_image(name, "rgb") if self.get_image_path(name, "rgb").exists() else None
        depth_m = self._read_image(name, "depth").astype(np.float32) / layout.DEPTH_STEPS_PER_M
        return View(name, camera, rgb, depth_m, self._read_image(name, "mask"))

    def views(self) -> Iterator[View]:
        """Yield every view, in the order of `cameras`."""
        return map(self.view, self.cameras)

    def occupancy(self) -> Occupancy:
        """Read the occupancy samples."""
        arrays = self._read_arrays(layout.OCCUPANCY_FILE)
        uniform_count = int(arrays["uniform_count"])
        return Occupancy(arrays["points"], arrays["dish"], arrays["plate"], uniform_count, arrays["bounds"])

    def clouds(self) -> Clouds:
        """Read the food's complete and partial point clouds."""
        arrays = self._read_arrays(layout.CLOUDS_FILE)
        return Clouds(arrays["complete"], arrays["partial"])

    def _read_image(self, view_name: str, layer: str) -> np.ndarray:
        with Image.open(self.get_image_path(view_name, layer)) as image:
            return np.array(image)

    def _read_arrays(self, name: str) -> dict[str, np.ndarray]:
        path = self.path(name)
        try:
            with np.load(path) as archive:
                return dict(archive)
        except (BadZipFile, EOFError, ValueError) as error:
            raise DatasetError(f"{path} is corrupt. Delete the file and run `foodscan render`.") from error


class Dataset:
    """A directory written by foodscan. Iteration yields every item, regardless of status, sorted by id."""

    def __init__(self, directory: AnyPath) -> None:
        self.directory = Path(directory)
        self.header = read_header(self.directory)
        record_paths = sorted(self.directory.glob(layout.ITEM_RECORD_GLOB))
        self._items = {path.parent.name: Item(path.parent, read_model(path, Record)) for path in record_paths}

    def __len__(self) -> int:
        return len(self._items)

    def __iter__(self) -> Iterator[Item]:
        return iter(self._items.values())

    def __getitem__(self, item_id: str) -> Item:
        return self._items[item_id]

    def usable(self, split: Split | None = None) -> list[Item]:
        """Return the `ok` and `accepted` items of `split`, or of all splits if `split` is None."""
        return [item for item in self if item.record.usable and split in (None, item.record.split)]

    @cached_property
    def plates(self) -> dict[str, Record]:
        """The records of the reference plates, by id."""
        return {path.stem: read_model(path, Record) for path in sorted(self.directory.glob(layout.PLATE_RECORD_GLOB))}

    def plate(self, plate_id: str) -> Mesh:
        """Read the watertight mesh of the reference plate `plate_id`."""
        return read_mesh(self.directory / layout.PLATES_DIRECTORY / layout.get_plate_mesh_name(plate_id))


def read_header(directory: Path) -> Header:
    """Read dataset.json. Raise `UsageError` if `directory` is not a dataset in a supported format."""
    path = directory / layout.HEADER_FILE
    if not path.is_file():
        raise UsageError(
            f"{directory} is not a dataset: it has no {layout.HEADER_FILE}. Create one with `foodscan process`."
        )
    header = read_model(path, Header)
    if header.format_version > FORMAT_VERSION:
        raise UsageError(
            f"{directory} was written by foodscan {header.foodscan_version} in format version {header.format_version}, "
            f"but this installation reads versions up to {FORMAT_VERSION}. Upgrade foodscan."
        )
    return header
