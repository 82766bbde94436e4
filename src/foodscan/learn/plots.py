"""Plots of a run: loss curves, and predictions next to the ground truth."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from torch import Tensor, nn

from foodscan.dataset.reader import Item
from foodscan.geometry.transforms import transform_points
from foodscan.io.files import write_atomically
from foodscan.learn.devices import DeviceContext
from foodscan.learn.items import get_piece_categories
from foodscan.learn.normalisation import CUBE_HALF_EXTENT
from foodscan.learn.options import TrainingOptions
from foodscan.learn.samples import SampleDataset
from foodscan.learn.segmenting import FoodDetection, find_foods

if TYPE_CHECKING:
    from foodscan.learn.models.hungry_networks import HungryNetworks
    from foodscan.learn.models.mask_rcnn import FoodMaskRCNN
    from foodscan.learn.models.point2volume import CompletionNetwork, Point2Volume

EXAMPLE_COUNT = 6
SLICE_HALF_THICKNESS = 0.015
FOOD_COLOUR = "#e0702f"
PLATE_COLOUR = "#5f7f9f"
INPUT_COLOUR = "#222222"

# Draws input, prediction and ground truth on three axes, from (axes, model, sample, item, view name).
type PredictionPlotter = Callable[[Sequence[Axes], Any, Mapping[str, Tensor], Item, str], None]


def save_loss_curves(history: Sequence[Mapping[str, float]], path: Path) -> None:
    """Plot the total loss, its terms and the validation loss against the step."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for name in [name for name in history[-1] if name not in ("step", "minutes")]:
        steps, values = np.transpose([(entry["step"], entry[name]) for entry in history if name in entry])
        if values.any():
            axes.semilogy(steps, values, label=name, linewidth=2.5 if name in ("loss", "validation") else 1)
    axes.set(xlabel="step", ylabel="loss")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    _save_figure(figure, path)


@torch.no_grad()
def save_predictions(
    plot_prediction: PredictionPlotter,
    model: nn.Module,
    samples: SampleDataset[TrainingOptions],
    context: DeviceContext,
    path: Path,
) -> None:
    """Plot `EXAMPLE_COUNT` evenly spaced samples, one per column."""
    figure = Figure((2.4 * EXAMPLE_COUNT, 6), layout="constrained")
    columns = figure.subplots(3, EXAMPLE_COUNT).T
    for column, index in zip(columns, np.linspace(0, len(samples) - 1, EXAMPLE_COUNT).astype(int), strict=True):
        item, view_name = samples.views[index]
        plot_prediction(column, model, context.move_to_device(samples[index]), item, view_name)
        column[0].set_title(item.record.id, parse_math=False)
        for axes in column:
            axes.set(xticks=[], yticks=[], aspect=1)
    for axes, label in zip(columns[0], ("input", "prediction", "truth"), strict=True):
        axes.set_ylabel(label)
    _save_figure(figure, path)


def plot_completion(
    column: Sequence[Axes], model: CompletionNetwork, sample: Mapping[str, Tensor], item: Item, view_name: str
) -> None:
    """Plot the partial, completed and true clouds in side view, which shows the occluded region."""
    completed = model.complete(sample["partial"][None])[0]
    clouds = [cloud.cpu().numpy() for cloud in (sample["partial"], completed, sample["complete"])]
    centre, half_extent = clouds[-1].mean(axis=0), 0.6 * np.ptp(clouds[-1], axis=0).max()
    for axes, cloud, colour in zip(column, clouds, (INPUT_COLOUR, FOOD_COLOUR, PLATE_COLOUR), strict=True):
        axes.scatter(cloud[:, 1] - centre[1], cloud[:, 2] - centre[2], s=1.5, color=colour, linewidths=0)
        axes.set(xlim=(-half_extent, half_extent), ylim=(-half_extent, half_extent))


def plot_point2volume_completion(
    column: Sequence[Axes], model: Point2Volume, sample: Mapping[str, Tensor], item: Item, view_name: str
) -> None:
    """Plot the output of Point2Volume's completion network."""
    plot_completion(column, model.completion, sample, item, view_name)


def plot_instance_masks(
    column: Sequence[Axes], model: FoodMaskRCNN, sample: Mapping[str, Tensor], item: Item, view_name: str
) -> None:
    """Plot the image, and the predicted and true instances with their categories."""
    view = item.view(view_name)
    assert view.rgb is not None
    ground_truth = [
        FoodDetection(view.mask == mask_value, category, 1.0)
        for mask_value, category in get_piece_categories(item).items()
    ]
    column[0].imshow(view.rgb)
    for axes, detections in zip(column[1:], (find_foods(model, view.rgb), ground_truth), strict=True):
        overlay = view.rgb / 255 / 3
        for index, detection in enumerate(detection for detection in detections if detection.mask.any()):
            overlay[detection.mask] = colormaps["tab10"](index % 10)[:3]
            y, x = np.argwhere(detection.mask).mean(axis=0)
            axes.text(x, y, detection.category, color="white", size=8, ha="center", va="center", parse_math=False)
        axes.imshow(overlay)


def plot_occupancy_slice(
    column: Sequence[Axes], model: HungryNetworks, sample: Mapping[str, Tensor], item: Item, view_name: str
) -> None:
    """Plot the image, and the predicted and true occupancy in a vertical slice through the food."""
    column[0].imshow(sample["image"].permute(1, 2, 0).cpu().numpy())
    occupancy = item.occupancy()
    points = transform_points(sample["to_frame"].cpu().numpy(), occupancy.points)
    food_points = points[occupancy.dish & ~occupancy.plate]
    slice_y = np.median(food_points[:, 1]) if len(food_points) else 0
    is_in_slice = np.abs(points[:, 1] - slice_y) < SLICE_HALF_THICKNESS
    slice_points = points[is_in_slice]

    encoding = model.encoder(sample["image"][None])
    logits = model.decode_logits(encoding, sample["points"].new_tensor(slice_points)[None])[0]
    predicted = (logits.sigmoid() > model.options.threshold).cpu().numpy().T
    ground_truth = np.stack([occupancy.dish[is_in_slice], occupancy.plate[is_in_slice]])
    for axes, (dish, plate) in zip(column[1:], (predicted, ground_truth), strict=True):
        for is_inside, colour in ((dish & ~plate, FOOD_COLOUR), (plate, PLATE_COLOUR)):
            axes.scatter(slice_points[is_inside, 0], slice_points[is_inside, 2], s=3, color=colour, linewidths=0)
        axes.set(
            xlim=(-CUBE_HALF_EXTENT, CUBE_HALF_EXTENT), ylim=np.median(slice_points[:, 2]) + np.array([-0.25, 0.55])
        )


def _save_figure(figure: Figure, path: Path) -> None:
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=90)
