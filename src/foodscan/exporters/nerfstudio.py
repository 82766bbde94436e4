"""nerfstudio's transforms.json: metres, +Z up, OpenGL cameras."""

import shutil
from collections.abc import Sequence

import numpy as np
from PIL import Image

from foodscan.dataset.layout import VIEWS_DIRECTORY
from foodscan.dataset.reader import Item
from foodscan.exporters.base import RGB_IMAGES, Exporter, compute_half_pixel_intrinsics
from foodscan.units import MM_PER_M

OPENCV_TO_OPENGL = np.diag([1.0, -1.0, -1.0, 1.0])


class NerfstudioExporter(Exporter):
    """Writes one scene per item, with masks of the dish."""

    required_files = (VIEWS_DIRECTORY, RGB_IMAGES)
    exports_depth = True

    def write_item(self, index: int, item: Item) -> None:
        """Write one scene."""
        scene_path, frames = (item.record.split, item.record.id), []
        for view in item.views():
            camera = view.camera
            image_path, mask_path = f"images/{view.name}.png", f"masks/{view.name}.png"
            shutil.copyfile(item.get_image_path(view.name, "rgb"), self.prepare_path(*scene_path, image_path))
            Image.fromarray((view.mask > 0) * np.uint8(255)).save(self.prepare_path(*scene_path, mask_path))
            # A PNG would quantise the depth to 1 mm.
            depth_path = f"depths/{view.name}.npy"
            depth_mm = (self.compute_depth_m(item, view) * MM_PER_M).astype(np.float32)
            np.save(self.prepare_path(*scene_path, depth_path), depth_mm)
            (fx, _, cx), (_, fy, cy), _ = compute_half_pixel_intrinsics(camera).tolist()
            frames.append(
                {"file_path": image_path, "mask_path": mask_path, "depth_file_path": depth_path}
                | {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "w": camera.width, "h": camera.height}
                | {"transform_matrix": (camera.camera_to_world @ OPENCV_TO_OPENGL).tolist()}
            )
        self.write_json({"camera_model": "OPENCV", "frames": frames}, *scene_path, "transforms.json")

    def write_index(self, entries: Sequence[None]) -> list[str]:
        """Return a note if a scene's views are not photometrically consistent. The format has no index."""
        if self.dataset.header.pipeline.get("render", {}).get("same_scene"):
            return []
        return [
            "The table and the exposure differ between the views of an item. "
            "For a consistent scene, run `render` with render.same_scene=true in `options=`."
        ]
