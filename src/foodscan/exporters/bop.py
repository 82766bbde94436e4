"""The BOP format: millimetres, +Z up, OpenCV cameras. An item is a scene, and its plate and pieces are the objects."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import trimesh
from PIL import Image
from scipy.spatial.distance import cdist

from foodscan.dataset.layout import DEPTH_STEPS_PER_M, VIEWS_DIRECTORY
from foodscan.dataset.reader import Item, View
from foodscan.exporters.base import RGB_IMAGES, Exporter, compute_bounding_box, get_object_categories
from foodscan.geometry.arrays import BoolArray, FloatArray, compute_norms
from foodscan.geometry.camera import Camera, PixelWindow
from foodscan.geometry.mesh import PLATE_LABEL, Mesh
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import make_scaling, make_translation
from foodscan.units import MM_PER_M

DEPTH_SCALE = MM_PER_M / DEPTH_STEPS_PER_M
EMPTY_BOX = [-1, -1, -1, -1]
# Rows of the pairwise distance matrix that are in memory at once.
DISTANCE_BATCH_SIZE = 256


@dataclass(frozen=True)
class _SceneObject:
    object_id: int
    mask_value: int
    mesh: Mesh
    """In the item's frame."""

    @cached_property
    def ray_caster(self) -> RayCaster:
        return RayCaster(self.mesh)

    @property
    def model_to_world(self) -> FloatArray:
        return make_translation(self.mesh.bounds.mean(axis=0))


class BOPExporter(Exporter):
    """Writes the object models, and one scene directory per item."""

    required_files = (VIEWS_DIRECTORY, RGB_IMAGES)
    exports_depth = True

    @cached_property
    def _first_object_ids(self) -> list[int]:
        return list(accumulate((len(get_object_categories(item)) for item in self.items), initial=1))

    def write_item(self, index: int, item: Item) -> dict[int, dict[str, Any]]:
        """Write one scene and its models. Return their entries of models_info.json."""
        meal, objects, models_info = item.meal(), [], {}
        assert meal.food is not None and meal.food.labels is not None
        categories = get_object_categories(item)
        for object_id, (mask_value, category) in enumerate(categories.items(), self._first_object_ids[index]):
            # If the plate has no scan, only its faces in the dish mesh are known.
            mesh = (meal.plate or meal.dish) if mask_value == PLATE_LABEL else meal.food
            if mesh is not meal.plate:
                mesh = mesh.select_faces(np.asarray(mesh.labels) == mask_value)
            objects.append(_SceneObject(object_id, mask_value, mesh))
            models_info[object_id] = self._write_model(objects[-1]) | {"item": item.record.id, "category": category}
        scene_path = item.record.split, f"{index:06d}"
        view_entries = [
            self._write_view(scene_path, image_id, item, view, objects) for image_id, view in enumerate(item.views())
        ]
        for file_stem in view_entries[0]:
            content = {image_id: entries[file_stem] for image_id, entries in enumerate(view_entries)}
            self.write_json(content, *scene_path, f"{file_stem}.json")
        return models_info

    def write_index(self, entries: Sequence[dict[int, dict[str, Any]]]) -> list[str]:
        """Write models_info.json, and the first view's camera. Every scene lists the cameras of its own images."""
        models_info = {object_id: info for entry in entries for object_id, info in entry.items()}
        self.write_json(models_info, "models", "models_info.json")
        camera = next(iter(self.items[0].cameras.values()))
        (fx, _, cx), (_, fy, cy), _ = camera.K.tolist()
        image_format = {"width": camera.width, "height": camera.height, "depth_scale": DEPTH_SCALE}
        self.write_json(image_format | {"fx": fx, "fy": fy, "cx": cx, "cy": cy}, "camera.json")
        return []

    def _write_model(self, scene_object: _SceneObject) -> dict[str, Any]:
        """Write the centred mesh in millimetres, and return its bounding box and diameter."""
        model = scene_object.mesh.apply_transform(make_scaling(MM_PER_M) @ np.linalg.inv(scene_object.model_to_world))
        attributes: dict[str, Any] = {"vertex_normals": model.vertex_normals, "vertex_colors": model.colours}
        path = self.prepare_path("models", f"obj_{scene_object.object_id:06d}.ply")
        trimesh.Trimesh(model.vertices, model.faces, process=False, **attributes).export(path, vertex_normal=True)
        keys = [f"{quantity}_{axis}" for quantity in ("min", "size") for axis in "xyz"]
        values = np.append(model.bounds[0], np.ptp(model.bounds, axis=0)).tolist()
        return dict(zip(keys, values, strict=True)) | {"diameter": _compute_diameter(model.vertices)}

    def _write_view(
        self, scene_path: tuple[str, str], image_id: int, item: Item, view: View, objects: Sequence[_SceneObject]
    ) -> dict[str, Any]:
        """Write one view's images. Return its entries in the scene's JSON files, by file stem."""
        camera, image_name = view.camera, f"{image_id:06d}.png"
        shutil.copyfile(item.get_image_path(view.name, "rgb"), self.prepare_path(*scene_path, "rgb", image_name))
        quantised_depth = np.rint(self.compute_depth_m(item, view) * DEPTH_STEPS_PER_M)
        quantised_depth[quantised_depth > np.iinfo(np.uint16).max] = 0
        Image.fromarray(quantised_depth.astype(np.uint16)).save(self.prepare_path(*scene_path, "depth", image_name))
        object_poses, object_infos = [], []
        for object_index, scene_object in enumerate(objects):
            model_to_camera = camera.world_to_camera @ scene_object.model_to_world
            object_poses.append({"obj_id": scene_object.object_id} | _format_pose(model_to_camera, "m2c"))
            visible_mask = view.mask == scene_object.mask_value
            amodal_mask, info = _render_amodal_mask(scene_object, camera, visible_mask)
            object_infos.append(info | {"px_count_valid": int((amodal_mask & (quantised_depth > 0)).sum())})
            for directory, mask in (("mask", amodal_mask), ("mask_visib", visible_mask)):
                path = self.prepare_path(*scene_path, directory, f"{image_id:06d}_{object_index:06d}.png")
                Image.fromarray(mask * np.uint8(255)).save(path)
        intrinsics = {"cam_K": camera.K.ravel().tolist(), "depth_scale": DEPTH_SCALE}
        return {
            "scene_camera": intrinsics | _format_pose(camera.world_to_camera, "w2c"),
            "scene_gt": object_poses,
            "scene_gt_info": object_infos,
        }


def _format_pose(transform: FloatArray, key_suffix: str) -> dict[str, Any]:
    rotation, translation_mm = transform[:3, :3].ravel(), transform[:3, 3] * MM_PER_M
    return {f"cam_R_{key_suffix}": rotation.tolist(), f"cam_t_{key_suffix}": translation_mm.tolist()}


def _render_amodal_mask(
    scene_object: _SceneObject, camera: Camera, visible_mask: BoolArray
) -> tuple[BoolArray, dict[str, Any]]:
    """Return the (H, W) mask of the object without occluders, and its bounding boxes and pixel counts."""
    # As in bop_toolkit, the canvas extends one image width and height beyond the image on every side.
    image_size = np.array([camera.width, camera.height])
    pixels = camera.project(scene_object.mesh.vertices).clip(-image_size, 2 * image_size - 1).T
    left, top = np.floor(pixels.min(axis=1)).astype(int)
    right, bottom = np.ceil(pixels.max(axis=1)).astype(int) + 1
    camera_rays = camera.crop_to_window(PixelWindow(slice(top, bottom), slice(left, right))).compute_pixel_rays()
    directions = camera_rays.reshape(-1, 3) @ camera.world_to_camera[:3, :3]
    hits = scene_object.ray_caster.cast_rays(camera.camera_to_world[:3, 3], directions)

    canvas = np.pad(visible_mask, [(camera.height,) * 2, (camera.width,) * 2])
    window = canvas[camera.height + top : camera.height + bottom, camera.width + left : camera.width + right]
    window |= (hits.face_indices >= 0).reshape(window.shape)
    total_px, visible_px = int(canvas.sum()), int(visible_mask.sum())
    # BOP's boxes are one pixel smaller than COCO's.
    info = {
        "bbox_obj": np.subtract(compute_bounding_box(canvas), [*image_size, 1, 1]).tolist()
        if visible_px
        else EMPTY_BOX,
        "bbox_visib": np.subtract(compute_bounding_box(visible_mask), [0, 0, 1, 1]).tolist()
        if visible_px
        else EMPTY_BOX,
        "px_count_all": total_px,
        "px_count_visib": visible_px,
        "visib_fract": visible_px / max(total_px, 1),
    }
    return canvas[camera.height : -camera.height, camera.width : -camera.width], info


def _compute_diameter(points: FloatArray) -> float:
    """Return the maximum pairwise distance of (N, 3) `points` that are centred near the origin."""
    radii = compute_norms(points)
    lower_bound = compute_norms(points - points[radii.argmax()]).max()
    # By the triangle inequality, only points far enough from the origin can be endpoints of a longer chord.
    candidates = points[radii + radii.max() >= lower_bound * (1 - 1e-9)]
    batch_maxima = (
        cdist(candidates[start : start + DISTANCE_BATCH_SIZE], candidates[start:]).max()
        for start in range(0, len(candidates), DISTANCE_BATCH_SIZE)
    )
    return float(max(batch_maxima))
