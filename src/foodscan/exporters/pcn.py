"""The PCN format, as PoinTr loads it: metres, +Y up, with the food's bounding box centred on the origin."""

import re
from collections.abc import Sequence

import numpy as np

from foodscan.dataset.layout import FOOD_FILE, VIEWS_DIRECTORY
from foodscan.dataset.reader import Item
from foodscan.exporters.base import SPLITS, Z_UP_TO_Y_UP, Exporter, get_food_category
from foodscan.geometry.arrays import FloatArray
from foodscan.geometry.cloud_preparation import prepare_cloud
from foodscan.geometry.mesh import FIRST_FOOD_LABEL, sample_surface
from foodscan.geometry.transforms import make_translation, transform_points
from foodscan.io.files import read_mesh

# PoinTr's loader requires exactly this many points.
COMPLETE_POINT_COUNT = 16_384
# It pads a smaller partial cloud with zeros.
PARTIAL_POINT_COUNT = 2048
# It draws a training sample from this many views.
TRAINING_VIEW_COUNT = 8
# PoinTr's validation runs on the test split, and divides by `n_samples // 10`.
MIN_TEST_ITEM_COUNT = 10


class PCNExporter(Exporter):
    """Writes one complete point cloud per item's food, and one partial cloud per view."""

    required_files = (VIEWS_DIRECTORY,)
    exports_depth = True

    def write_item(self, index: int, item: Item) -> bool:
        """Write one item's clouds. Return False, and write nothing, if its food is visible in no view."""
        record, food = item.record, read_mesh(item.path(FOOD_FILE))
        world_to_model = Z_UP_TO_Y_UP @ make_translation(-food.bounds.mean(axis=0))
        partial_clouds = []
        for view in item.views():
            depth_m = self.compute_depth_m(item, view)
            points = view.camera.back_project(depth_m)[(view.mask >= FIRST_FOOD_LABEL) & (depth_m > 0)]
            if len(points):
                cloud = prepare_cloud(
                    points, PARTIAL_POINT_COUNT, self.create_item_rng(item, view.name, "partial cloud")
                )
                # All partial clouds of a model have the same target, so they must be in its frame.
                partial_clouds.append(_encode_pcd(transform_points(world_to_model, cloud.points + cloud.centroid)))
        if not partial_clouds:
            return False
        taxonomy_id = _get_taxonomy_id(item)
        for view_index in range(max(len(partial_clouds), TRAINING_VIEW_COUNT)):
            path = self.prepare_path(record.split, "partial", taxonomy_id, record.id, f"{view_index:02d}.pcd")
            path.write_bytes(partial_clouds[view_index % len(partial_clouds)])
        complete_points, _ = sample_surface(food, COMPLETE_POINT_COUNT, self.create_item_rng(item, "complete cloud"))
        path = self.prepare_path(record.split, "complete", taxonomy_id, f"{record.id}.pcd")
        path.write_bytes(_encode_pcd(transform_points(world_to_model, complete_points)))
        return True

    def write_index(self, entries: Sequence[bool]) -> list[str]:
        """List the models by category and split. Return notes on omitted items and on a too small test split."""
        categories: dict[str, dict] = {}
        notes = []
        for item, is_written in zip(self.items, entries, strict=True):
            if not is_written:
                notes.append(f"Omitted item {item.record.id}, because its food is not visible in any view.")
                continue
            names = {"taxonomy_id": _get_taxonomy_id(item), "taxonomy_name": get_food_category(item.record)}
            category = categories.setdefault(names["taxonomy_id"], names | {split: [] for split in SPLITS})
            category[item.record.split].append(item.record.id)
        self.write_json([categories[taxonomy_id] for taxonomy_id in sorted(categories)], "PCN.json")
        taxonomy_names = {taxonomy_id: category["taxonomy_name"] for taxonomy_id, category in categories.items()}
        self.write_json(taxonomy_names, "shapenet_synset_dict.json")

        test_item_count = sum(len(category["test"]) for category in categories.values())
        if 0 < test_item_count < MIN_TEST_ITEM_COUNT:
            notes.append(
                f"The test split has {test_item_count} item{'s' * (test_item_count != 1)}, but PoinTr requires "
                f"at least {MIN_TEST_ITEM_COUNT}: its validation divides by `n_samples // 10`, and raises "
                "ZeroDivisionError. Add items, or increase the pipeline option split.test."
            )
        return notes


def _get_taxonomy_id(item: Item) -> str:
    """Return the item's category as a valid directory name."""
    return re.sub(r"\W+", "_", get_food_category(item.record).casefold())


def _encode_pcd(points: FloatArray) -> bytes:
    header = (
        "VERSION 0.7\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nVIEWPOINT 0 0 0 1 0 0 0\nPOINTS {len(points)}\nDATA binary\n"
    )
    return header.encode() + np.asarray(points, "<f4").tobytes()
