"""The exporter base class, and conversions that several formats use."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, get_args

import numpy as np

from foodscan.dataset.reader import Dataset, Item, View
from foodscan.dataset.records import Record, Split
from foodscan.geometry.arrays import BoolArray, FloatArray
from foodscan.geometry.camera import Camera
from foodscan.geometry.mesh import PLATE_LABEL
from foodscan.geometry.sensor_noise import add_sensor_noise
from foodscan.geometry.transforms import make_rotation
from foodscan.seeding import create_rng

SPLITS: tuple[Split, ...] = get_args(Split)
Z_UP_TO_Y_UP = make_rotation([-np.pi / 2, 0, 0]).round()
# Stands for an item's colour images in `Exporter.required_files`.
RGB_IMAGES = "RGB images"


@dataclass(frozen=True)
class Exporter(ABC):
    """Writes `items` into the empty `output_directory`, in one format."""

    dataset: Dataset
    items: Sequence[Item]
    output_directory: Path
    sensor_noise: bool = False
    licence: str | None = None
    credits: Sequence[str] = ()

    required_files: ClassVar[tuple[str, ...]] = ()
    """The files that every item must have, in the order in which they are checked."""
    exports_depth: ClassVar[bool] = False

    @abstractmethod
    def write_item(self, index: int, item: Item) -> Any:
        """Write the files of `items[index]`, and return its entry for `write_index`. Calls run in parallel threads."""

    @abstractmethod
    def write_index(self, entries: Sequence[Any]) -> list[str]:
        """Write the files that describe the entire export, and return notes for the user."""

    def prepare_path(self, *parts: str) -> Path:
        """Return a path in `output_directory`, after creating its parent directories."""
        path = self.output_directory.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_json(self, content: object, *parts: str) -> None:
        """Write `content` to the path that `parts` form in `output_directory`."""
        self.prepare_path(*parts).write_text(json.dumps(content) + "\n", encoding="utf-8")

    def create_item_rng(self, item: Item, *key: str) -> np.random.Generator:
        """Return a generator that depends only on the dataset's seed, the item's id and `key`."""
        return create_rng(self.dataset.header.pipeline.get("seed", 0), item.record.id, *key)

    def compute_depth_m(self, item: Item, view: View) -> FloatArray:
        """Return the (H, W) depth of `view`, with simulated RealSense noise if `sensor_noise` is set."""
        if not self.sensor_noise:
            return view.depth_m
        return add_sensor_noise(view.depth_m, view.camera, self.create_item_rng(item, view.name, "sensor noise"))


def get_object_categories(item: Item) -> dict[int, str]:
    """Return the categories of the plate and of every piece of food, by mask value."""
    record = item.record
    plate_category = {PLATE_LABEL: "plate"} if record.kind == "dish" else {}
    return plate_category | {piece.mask_value: piece.category or get_food_category(record) for piece in record.pieces}


def get_food_category(record: Record) -> str:
    """Return the category of `record`, or "food" if it has none."""
    return record.category or "food"


def compute_half_pixel_intrinsics(camera: Camera) -> FloatArray:
    """Return the (3, 3) intrinsics in the convention that centres the first pixel at (0.5, 0.5)."""
    return camera.K + np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])


def compute_bounding_box(mask: BoolArray) -> list[int]:
    """Return [left, top, width, height] of a non-empty (H, W) `mask`."""
    columns, rows = (np.flatnonzero(mask.any(axis=axis)).tolist() for axis in (0, 1))
    return [columns[0], rows[0], columns[-1] - columns[0] + 1, rows[-1] - rows[0] + 1]
