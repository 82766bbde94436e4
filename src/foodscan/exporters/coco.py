"""The COCO instance segmentation format. The plate and every piece of food are instances."""

import shutil
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from foodscan.dataset.layout import VIEWS_DIRECTORY
from foodscan.dataset.reader import Item
from foodscan.exporters.base import RGB_IMAGES, SPLITS, Exporter, compute_bounding_box, get_object_categories
from foodscan.geometry.arrays import BoolArray


class AnnotatedImage(NamedTuple):
    """The COCO entries of one image, before ids are assigned."""

    image: dict[str, Any]
    instances: list[tuple[str, dict[str, Any]]]
    """The category name and the annotation of every instance."""


class COCOExporter(Exporter):
    """Writes one image directory and one annotation file per split."""

    required_files = (VIEWS_DIRECTORY, RGB_IMAGES)

    def write_item(self, index: int, item: Item) -> list[AnnotatedImage]:
        """Copy one item's images, and return their annotations."""
        record, annotated_images = item.record, []
        volumes_cm3 = {piece.mask_value: piece.volume_cm3 for piece in record.pieces}
        for view in item.views():
            file_name, camera = f"{record.id}_{view.name}.png", view.camera
            shutil.copyfile(item.get_image_path(view.name, "rgb"), self.prepare_path(record.split, file_name))
            instances = [
                (category, _encode_instance(mask) | {"volume_cm3": volumes_cm3.get(mask_value)})
                for mask_value, category in get_object_categories(item).items()
                if (mask := view.mask == mask_value).any()
            ]
            image = {"file_name": file_name, "width": camera.width, "height": camera.height, "item": record.id}
            annotated_images.append(AnnotatedImage(image, instances))
        return annotated_images

    def write_index(self, entries: Sequence[list[AnnotatedImage]]) -> list[str]:
        """Write the annotation files. The ids of images, categories and instances start at 1 and span all splits."""
        category_names = sorted({name for item in self.items for name in get_object_categories(item).values()})
        category_ids = {name: category_id for category_id, name in enumerate(category_names, 1)}
        categories = [{"id": category_id, "name": name} for name, category_id in category_ids.items()]
        documents: dict[str, dict[str, Any]] = {
            split: {"info": {}, "licenses": [], "categories": categories, "images": [], "annotations": []}
            for split in SPLITS
        }
        image_id = instance_id = 0
        for item, annotated_images in zip(self.items, entries, strict=True):
            document = documents[item.record.split]
            for image, instances in annotated_images:
                image_id += 1
                document["images"].append({"id": image_id, **image})
                for category, annotation in instances:
                    instance_id += 1
                    ids = {"id": instance_id, "image_id": image_id, "category_id": category_ids[category]}
                    document["annotations"].append(ids | annotation)
        for split, document in documents.items():
            self.write_json(document, "annotations", f"instances_{split}.json")
        return []


def _encode_instance(mask: BoolArray) -> dict[str, Any]:
    """Return the annotation of `mask`, in column-major RLE. Unlike polygons, RLE preserves the holes in a plate."""
    run_starts = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    rle = {"size": list(mask.shape), "counts": np.diff(run_starts, prepend=0, append=mask.size).tolist()}
    return {"bbox": compute_bounding_box(mask), "area": int(mask.sum()), "iscrowd": 0, "segmentation": rle}
