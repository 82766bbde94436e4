"""The PyTorch dataset of images with occupancy query points."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from foodscan.dataset.reader import Item
from foodscan.geometry.arrays import BoolArray, FloatArray, UInt8Array
from foodscan.geometry.camera import Camera
from foodscan.geometry.transforms import transform_points
from foodscan.learn.normalisation import (
    CUBE_HALF_EXTENT,
    REFLECTION_X,
    make_unit_cube_transform,
    make_upright_cube_transform,
)
from foodscan.learn.options import HungryOptions
from foodscan.learn.samples import SampleDataset, read_view_image

# Each item's cached pool has about this many times the points of one sample.
POOL_OVERSAMPLING = 40
# Fraction of the near points that are near-surface samples. The rest fill the dish's bounding box, where they penalise
# a misplaced surface.
SURFACE_FRACTION = 0.6
BOX_MARGINS_M = np.array([[-0.005], [0.015]])
MAX_ZOOM_JITTER = 0.06
MAX_TRANSLATION_JITTER = 0.06


@dataclass(frozen=True)
class _PointPool:
    """A subset of an item's occupancy points. Each row is (x, y, z, inside dish, inside plate)."""

    uniform_rows: FloatArray
    box_rows: FloatArray
    surface_rows: FloatArray
    sampling_bounds: FloatArray
    dish_bounds: FloatArray
    dish_size_m: float

    @property
    def nbytes(self) -> int:
        return self.uniform_rows.nbytes + self.box_rows.nbytes + self.surface_rows.nbytes


class PhotoSamples(SampleDataset[HungryOptions]):
    """The samples of Hungry Networks.

    Keys:
        image: (3, image_px, image_px) RGB values in [0, 1].
        points: (points, 3) query points, in the network's frame.
        occupied: (points, 2) occupancy of dish and plate.
        to_image: (3, 4) projection from the network's frame to image coordinates in [-1, 1].
        to_frame: (4, 4) transform from the item's frame in metres to the network's frame.
    """

    options = HungryOptions()

    def _load_cached_data(self, item: Item, view_name: str) -> _PointPool:
        return self._cache.get_or_compute(item.directory, lambda: _build_point_pool(item, self.options))

    def _build_sample(self, item: Item, view_name: str, rng: np.random.Generator) -> dict[str, FloatArray]:
        camera = item.cameras[view_name]
        pool = self._load_cached_data(item, view_name)
        if self.options.gravity:
            to_frame = make_upright_cube_transform(pool.dish_size_m, camera)
        else:
            to_frame = make_unit_cube_transform(pool.dish_bounds)
        image_transform = np.eye(3)
        if self.options.gravity and self.training:
            image_transform[:2, :2] *= rng.uniform(1 - MAX_ZOOM_JITTER, 1 + MAX_ZOOM_JITTER)
            image_transform[:2, 2] = rng.uniform(-MAX_TRANSLATION_JITTER, MAX_TRANSLATION_JITTER, 2)
            if rng.random() < 0.5:
                to_frame, image_transform = REFLECTION_X @ to_frame, REFLECTION_X[:3, :3] @ image_transform
        image = self._load_image(item, view_name, image_transform)
        item_to_image = image_transform @ _compute_projection_matrix(camera)
        rows = self._sample_query_points(pool, to_frame, rng)
        return {
            "image": image.transpose(2, 0, 1) / np.float32(255),
            "points": transform_points(to_frame, rows[:, :3]),
            "occupied": rows[:, 3:],
            "to_image": item_to_image @ np.linalg.inv(to_frame),
            "to_frame": to_frame,
        }

    def _load_image(self, item: Item, view_name: str, image_transform: FloatArray) -> UInt8Array:
        image = np.array(read_view_image(item, view_name, "rgb"))
        if not self.options.background:
            image[np.asarray(read_view_image(item, view_name, "mask")) == 0] = 255
        return letterbox_image(image, self.options.image_px, image_transform)

    def _sample_query_points(self, pool: _PointPool, to_frame: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return (points, 5) rows in the item's frame: near-surface, then bounding-box, then uniform samples."""
        near_count = round(self.options.near_share * self.options.points)
        surface_count = round(SURFACE_FRACTION * near_count)
        uniform_rows = np.zeros((self.options.points - near_count, 5))
        cube_points = rng.uniform(-CUBE_HALF_EXTENT, CUBE_HALF_EXTENT, (len(uniform_rows), 3))
        uniform_rows[:, :3] = transform_points(np.linalg.inv(to_frame), cube_points)
        # The network's cube may extend past the labelled region. Points outside that region remain unoccupied, and
        # those inside are replaced by labelled points from the intersection.
        is_labelled = _is_inside_bounds(uniform_rows[:, :3], pool.sampling_bounds)
        candidates = rng.choice(pool.uniform_rows, 4 * len(uniform_rows) + 100)
        is_in_cube = (np.abs(transform_points(to_frame, candidates[:, :3])) < CUBE_HALF_EXTENT).all(axis=1)
        uniform_rows[is_labelled] = np.resize(candidates[is_in_cube], (is_labelled.sum(), 5))
        surface_rows = rng.choice(pool.surface_rows, surface_count)
        box_rows = rng.choice(pool.box_rows, near_count - surface_count)
        return np.concatenate([surface_rows, box_rows, uniform_rows])


def letterbox_image(image: UInt8Array, side_px: int, image_transform: FloatArray) -> UInt8Array:
    """Return `image` centred in a white (side_px, side_px, 3) square.

    Args:
        image: (H, W, 3) RGB image of any aspect ratio.
        side_px: Side of the output.
        image_transform: (3, 3) affine transform applied to the square, in coordinates from -1 to 1.
    """
    scale = min(1, side_px / max(image.shape[:2]))
    width, height = (round(scale * size) for size in image.shape[1::-1])
    half_side = max(width, height) / 2
    output_to_normalised = np.array([[2 / side_px, 0, -1], [0, 2 / side_px, -1], [0, 0, 1]])
    normalised_to_source = np.array([[half_side, 0, width / 2], [0, half_side, height / 2]])
    output_to_source = normalised_to_source @ np.linalg.inv(image_transform) @ output_to_normalised
    downsampled = Image.fromarray(image).resize((width, height), Image.Resampling.BILINEAR)
    coefficients = tuple(output_to_source.ravel())
    return np.asarray(
        downsampled.transform(
            (side_px, side_px), Image.Transform.AFFINE, coefficients, Image.Resampling.BILINEAR, fillcolor="white"
        )
    )


def _compute_projection_matrix(camera: Camera) -> FloatArray:
    """Return the (3, 4) projection from the item's frame to letterboxed image coordinates in [-1, 1]."""
    half_side = max(camera.width, camera.height) / 2
    centring = np.array([[1, 0, -(camera.width - 1) / 2], [0, 1, -(camera.height - 1) / 2], [0, 0, half_side]])
    return centring @ camera.K @ camera.world_to_camera[:3] / half_side


def _is_inside_bounds(points: FloatArray, bounds: FloatArray) -> BoolArray:
    return ((points >= bounds[0]) & (points <= bounds[1])).all(axis=1)


def _build_point_pool(item: Item, options: HungryOptions) -> _PointPool:
    def truncate_rows(rows: FloatArray, count: float) -> FloatArray:
        return rows[: round(count) + 100].copy()

    occupancy = item.occupancy()
    all_rows = np.column_stack([occupancy.points, occupancy.dish, occupancy.plate])
    dish_points = occupancy.points[occupancy.dish] if occupancy.dish.any() else occupancy.points
    dish_bounds = np.array([[axis.min() for axis in dish_points.T], [axis.max() for axis in dish_points.T]])
    uniform_rows, surface_rows = np.split(all_rows, [occupancy.uniform_count])
    box_rows = uniform_rows[_is_inside_bounds(uniform_rows[:, :3], dish_bounds + BOX_MARGINS_M)]
    # Stored rows are in random order, except that the dish's surface points precede the plate's.
    surface_rows = surface_rows[np.random.default_rng(0).permutation(len(surface_rows))]
    near_count = POOL_OVERSAMPLING * options.points * options.near_share
    return _PointPool(
        uniform_rows=truncate_rows(uniform_rows, POOL_OVERSAMPLING * options.points - near_count),
        box_rows=truncate_rows(box_rows if len(box_rows) else uniform_rows, (1 - SURFACE_FRACTION) * near_count),
        surface_rows=truncate_rows(surface_rows if len(surface_rows) else uniform_rows, SURFACE_FRACTION * near_count),
        sampling_bounds=occupancy.bounds,
        dish_bounds=dish_bounds,
        dish_size_m=float(max(2 * np.hypot(*dish_points[:, :2].T).max(), dish_bounds[1, 2])),
    )
