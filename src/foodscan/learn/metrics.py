"""The volume and surface metrics of the Hungry Networks and Point2Volume papers."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch import Tensor

from foodscan.dataset.reader import Item
from foodscan.geometry.alpha_shape import compute_alpha_volume_m3
from foodscan.geometry.mesh import Mesh, sample_surface
from foodscan.geometry.transforms import transform_points
from foodscan.learn.devices import DeviceContext
from foodscan.learn.items import ALL_CATEGORIES, get_category, select_view_indices
from foodscan.learn.mesh_extraction import RESOLUTIONS, extract_mesh, predict_occupancy_grids
from foodscan.learn.models.chamfer import compute_chamfer_distance
from foodscan.learn.models.point2volume import Point2Volume
from foodscan.learn.normalisation import CUBE_HALF_EXTENT, make_unit_cube_transform
from foodscan.learn.runs import RunMetadata
from foodscan.units import CM3_PER_M3

if TYPE_CHECKING:
    from foodscan.learn.models.hungry_networks import HungryNetworks

SURFACE_POINT_COUNT = 100_000
# A tenth of the source points is enough to estimate a mean distance.
QUERY_STRIDE = 10
# The distance assigned to an empty prediction: the side of the unit cube.
EMPTY_MESH_DISTANCE = 1.0
MM_PER_CM = 10


@dataclass(frozen=True)
class SampleScore:
    """The predicted volumes and the metrics of one view."""

    volume_cm3: float
    metrics: dict[str, float]
    vnet_volume_cm3: float | None = None


def evaluate_point2volume(
    model: Point2Volume, items: Iterable[Item], view_count: int, metadata: RunMetadata, context: DeviceContext
) -> dict[str, Any]:
    """Return Point2Volume's metrics over `view_count` views of each item."""
    return _evaluate_volume_network(score_cloud_sample, model, items, view_count, metadata, context)


def evaluate_hungry_networks(
    model: HungryNetworks, items: Iterable[Item], view_count: int, metadata: RunMetadata, context: DeviceContext
) -> dict[str, Any]:
    """Return the Hungry Networks metrics over `view_count` views of each item."""
    return _evaluate_volume_network(score_photo_sample, model, items, view_count, metadata, context)


@torch.no_grad()
def score_cloud_sample(model: Point2Volume, sample: Mapping[str, Tensor], item: Item) -> SampleScore:
    """Return the alpha-shape volume, the VNet volume and the Chamfer distance of one completed cloud."""
    completed = model.completion.complete(sample["partial"][None])
    cm3_per_unit = float(sample["cm3_per_unit"])
    true_points = transform_points(sample["to_frame"].cpu().numpy(), item.clouds().complete)
    chamfer_distance = float(compute_chamfer_distance(completed, completed.new_tensor(true_points)[None]))
    return SampleScore(
        volume_cm3=compute_alpha_volume_m3(completed[0].cpu().numpy().astype(float)) * cm3_per_unit,
        vnet_volume_cm3=float(model.volume(completed)) * cm3_per_unit,
        metrics={"chamfer_mm": MM_PER_CM * chamfer_distance * float(np.cbrt(cm3_per_unit))},
    )


@torch.no_grad()
def score_photo_sample(model: HungryNetworks, sample: Mapping[str, Tensor], item: Item) -> SampleScore:
    """Return the IoU, Chamfer-L1, plate consistency and volume of the meshes predicted from one image.

    Distances are in the paper's unit cube. The metric scale of the volume comes from the true dish.
    """
    meal, occupancy, rng = item.meal(), item.occupancy(), np.random.default_rng(0)
    to_frame, to_cube = sample["to_frame"].cpu().numpy().astype(float), make_unit_cube_transform(meal.dish.bounds)
    uniform = slice(occupancy.uniform_count)
    query_points = transform_points(to_frame, occupancy.points[uniform])
    grid_coordinates = (query_points / CUBE_HALF_EXTENT + 1) * RESOLUTIONS[-1] / 2
    metrics, surfaces, volumes = {}, {}, {}
    for name, grid in zip(("dish", "plate"), predict_occupancy_grids(model, sample["image"]), strict=True):
        predicted = ndimage.map_coordinates(grid, grid_coordinates.T, order=1, cval=-1) > 0
        expected = getattr(occupancy, name)[uniform]
        metrics[f"iou_{name}"] = (predicted & expected).sum() / max((predicted | expected).sum(), 1)

        surface, volumes[name] = None, 0.0
        if mesh := extract_mesh(grid):
            mesh = mesh.apply_transform(to_cube @ np.linalg.inv(to_frame))
            surface, volumes[name] = _build_surface_tree(mesh, rng), mesh.volume_m3
        surfaces[name] = surface
        true_surface = _build_surface_tree(getattr(meal, name).apply_transform(to_cube), rng)
        accuracy = _compute_mean_distance(surface, true_surface)
        completeness = _compute_mean_distance(true_surface, surface)
        metrics[f"chamfer_l1_{name}"] = (accuracy + completeness) / 2

    cm3_per_unit = CM3_PER_M3 / np.linalg.det(to_cube)
    food_volume = volumes["dish"] - volumes["plate"]
    metrics["plate_consistency"] = _compute_mean_distance(surfaces["plate"], surfaces["dish"])
    metrics["volume_error_unit_cube"] = abs(food_volume - (item.record.food_volume_cm3 or 0.0) / cm3_per_unit)
    return SampleScore(food_volume * cm3_per_unit, metrics)


def _build_surface_tree(mesh: Mesh, rng: np.random.Generator) -> KDTree:
    return KDTree(sample_surface(mesh, SURFACE_POINT_COUNT, rng)[0], balanced_tree=False, compact_nodes=False)


def _compute_mean_distance(source: KDTree | None, target: KDTree | None) -> float:
    """Return the mean distance from the points of `source` to their nearest neighbours in `target`."""
    if source is None or target is None:
        return EMPTY_MESH_DISTANCE
    return float(target.query(source.data[::QUERY_STRIDE], workers=torch.get_num_threads())[0].mean())


def _evaluate_volume_network(
    score_sample: Callable[[Any, Mapping[str, Tensor], Item], SampleScore],
    model: Any,
    items: Iterable[Item],
    view_count: int,
    metadata: RunMetadata,
    context: DeviceContext,
) -> dict[str, Any]:
    """Return the metrics over all categories, over those absent from training, and for each category."""
    mean_volumes_cm3 = metadata.mean_volumes_cm3
    rows_by_category: dict[str, list[dict[str, float]]] = defaultdict(list)
    for item in items:
        samples, category = metadata.spec.samples_class([item], model.options), get_category(item)
        baseline_cm3 = mean_volumes_cm3.get(category, mean_volumes_cm3[ALL_CATEGORIES])
        for index in select_view_indices(item, view_count):
            score = score_sample(model, context.move_to_device(samples[index]), item)
            rows_by_category[category].append(_compute_metric_row(score, item, baseline_cm3))

    result = _compute_macro_averages(list(rows_by_category.values()))
    if held_out_rows := [rows for category, rows in rows_by_category.items() if category not in mean_volumes_cm3]:
        result["unseen"] = _compute_macro_averages(held_out_rows)
    result["categories"] = {
        category: _compute_macro_averages([rows_by_category[category]]) | {"seen": category in mean_volumes_cm3}
        for category in sorted(rows_by_category)
    }
    return result


def _compute_metric_row(score: SampleScore, item: Item, baseline_cm3: float) -> dict[str, float]:
    true_cm3 = item.record.food_volume_cm3 or 0.0
    volumes_cm3 = {
        "volume_accuracy": score.volume_cm3,
        "vnet_volume_accuracy": score.vnet_volume_cm3,
        "baseline_volume_accuracy": baseline_cm3,
    }
    accuracies = {
        name: 100 - 100 * abs(volume_cm3 / true_cm3 - 1)
        for name, volume_cm3 in volumes_cm3.items()
        if volume_cm3 is not None
    }
    return accuracies | {"volume_error_cm3": abs(score.volume_cm3 - true_cm3)} | score.metrics


def _compute_macro_averages(category_rows: Sequence[Sequence[dict[str, float]]]) -> dict[str, Any]:
    """Return the mean of each metric with categories weighted equally, as in Point2Volume's table II."""
    means = {name: fmean(fmean(row[name] for row in rows) for rows in category_rows) for name in category_rows[0][0]}
    accuracy_std = fmean(pstdev(float(row["volume_accuracy"]) for row in rows) for rows in category_rows)
    return {"views": sum(map(len, category_rows)), **means, "volume_accuracy_sd": accuracy_std}
