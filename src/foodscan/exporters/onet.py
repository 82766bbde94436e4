"""The ShapeNet format of Occupancy Networks: +Y up, with the longest side of the bounding box scaled to 1."""

import re
from collections.abc import Sequence

import numpy as np
from PIL import Image

from foodscan.dataset.layout import OCCUPANCY_FILE, VIEWS_DIRECTORY
from foodscan.dataset.reader import Item
from foodscan.exporters.base import RGB_IMAGES, SPLITS, Z_UP_TO_Y_UP, Exporter, compute_half_pixel_intrinsics
from foodscan.geometry.arrays import BoolArray, FloatArray, compute_dot_products, normalise_vectors
from foodscan.geometry.mesh import Mesh, sample_surface
from foodscan.geometry.raycasting import RayCaster
from foodscan.geometry.transforms import make_scaling, make_translation, transform_points

# The loader reads an empty split list as one unnamed sample. A single category makes an empty list least likely.
CATEGORY = "meals"
IMAGE_DIRECTORY = "img_choy2016"
# Edge length of the cube that contains the uniform query points.
PADDED_CUBE_EDGE = 1.1
SURFACE_POINT_COUNT = 100_000
VOXEL_RESOLUTION = 32
MAX_BINVOX_RUN_LENGTH = 255
JPEG_QUALITY = 95


class ONetExporter(Exporter):
    """Writes one model per dish, with the occupancy of the dish and of the plate at the same query points."""

    required_files = (VIEWS_DIRECTORY, RGB_IMAGES, OCCUPANCY_FILE)

    def write_item(self, index: int, item: Item) -> str:
        """Write one model's directory, and return its name."""
        # The loader uses the name in a glob pattern, so metacharacters are percent-encoded.
        model_name = re.sub(r"[][*?%]", lambda match: f"%{ord(match[0]):02X}", item.record.id)
        occupancy = item.occupancy()
        bounds = occupancy.bounds.astype(float)
        centre = transform_points(Z_UP_TO_Y_UP, bounds.mean(axis=0))
        scale = np.ptp(bounds, axis=0).max() / PADDED_CUBE_EDGE
        world_to_unit_cube = make_scaling(1 / scale) @ make_translation(-centre) @ Z_UP_TO_Y_UP
        uniform_rows = slice(occupancy.uniform_count)
        np.savez(
            self.prepare_path(CATEGORY, model_name, "points.npz"),
            points=transform_points(world_to_unit_cube, occupancy.points[uniform_rows]).astype(np.float32),
            occupancies=np.packbits(occupancy.dish[uniform_rows]),
            plate_occupancies=np.packbits(occupancy.plate[uniform_rows]),
            loc=centre,
            scale=scale,
        )
        dish = item.meal().dish.apply_transform(world_to_unit_cube)
        points, face_indices = sample_surface(dish, SURFACE_POINT_COUNT, self.create_item_rng(item, "surface points"))
        np.savez(
            self.prepare_path(CATEGORY, model_name, "pointcloud.npz"),
            loc=centre,
            scale=scale,
            points=points.astype(np.float32),
            normals=normalise_vectors(dish.area_vectors[face_indices]).astype(np.float32),
        )
        binvox = _encode_binvox(_voxelise_mesh(dish, points), centre, scale)
        self.prepare_path(CATEGORY, model_name, "model.binvox").write_bytes(binvox)
        self._write_images(item, model_name)
        return model_name

    def write_index(self, entries: Sequence[str]) -> list[str]:
        """Write the list of models of every split."""
        for split in SPLITS:
            model_names = [name for name, item in zip(entries, self.items, strict=True) if item.record.split == split]
            # The loader would read a trailing newline as an unnamed sample.
            self.prepare_path(CATEGORY, f"{split}.lst").write_bytes("\n".join(model_names).encode())
        return []

    def _write_images(self, item: Item, model_name: str) -> None:
        matrices = {}
        for index, (view_name, camera) in enumerate(item.cameras.items()):
            with Image.open(item.get_image_path(view_name, "rgb")) as image:
                path = self.prepare_path(CATEGORY, model_name, IMAGE_DIRECTORY, f"{index:03d}.jpg")
                image.save(path, quality=JPEG_QUALITY, subsampling=0)
            matrices[f"world_mat_{index}"] = (camera.world_to_camera @ Z_UP_TO_Y_UP.T)[:3]
            matrices[f"camera_mat_{index}"] = compute_half_pixel_intrinsics(camera)
        np.savez(self.prepare_path(CATEGORY, model_name, IMAGE_DIRECTORY, "cameras.npz"), **matrices)


def _voxelise_mesh(mesh: Mesh, surface_points: FloatArray) -> BoolArray:
    """Return the (x, y, z) grid of the unit cube's voxels that are inside `mesh` or contain a surface point."""
    shape = (VOXEL_RESOLUTION,) * 3
    voxel_centres = (np.indices(shape).reshape(3, -1).T + 0.5) / VOXEL_RESOLUTION - 0.5
    up = np.array([0.0, 1.0, 0.0])
    hit_faces = RayCaster(mesh).cast_rays(voxel_centres, up).face_indices
    # A ray that starts inside the mesh hits a back face.
    voxels = ((hit_faces >= 0) & (compute_dot_products(mesh.area_vectors[hit_faces], up) > 0)).reshape(shape)
    surface_voxels = ((surface_points + 0.5) * VOXEL_RESOLUTION).astype(int).clip(0, VOXEL_RESOLUTION - 1)
    voxels[tuple(surface_voxels.T)] = True
    return voxels


def _encode_binvox(voxels: BoolArray, centre: FloatArray, scale: float) -> bytes:
    """Return a binvox file: run-length encoded (value, count) pairs, in which y varies fastest, then z."""
    values = voxels.transpose(0, 2, 1).ravel()
    run_starts = np.union1d(np.flatnonzero(np.diff(values)) + 1, np.arange(0, len(values), MAX_BINVOX_RUN_LENGTH))
    runs = np.column_stack([values[run_starts], np.diff(run_starts, append=len(values))]).astype(np.uint8)
    x, y, z = centre - scale / 2
    dimensions = " ".join(map(str, voxels.shape))
    return f"#binvox 1\ndim {dimensions}\ntranslate {x} {y} {z}\nscale {scale}\ndata\n".encode() + runs.tobytes()
