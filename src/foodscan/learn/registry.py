"""One `NetworkSpec` per network. To add a network, add a `NetworkName` and an entry in `NETWORK_SPECS`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any

from torch import nn

from foodscan.dataset.layout import CLOUDS_FILE, OCCUPANCY_FILE, PLATE_FILE, VIEWS_DIRECTORY, StageName
from foodscan.dataset.reader import Dataset, Item
from foodscan.dataset.records import Split
from foodscan.errors import UsageError
from foodscan.learn.cloud_samples import AutoencoderSamples, CloudSamples
from foodscan.learn.items import get_category
from foodscan.learn.mask_samples import MaskSamples
from foodscan.learn.options import (
    AutoencoderOptions,
    HungryOptions,
    NetworkName,
    Point2VolumeOptions,
    SegmentOptions,
    TrainingOptions,
)
from foodscan.learn.photo_samples import PhotoSamples
from foodscan.learn.presets import HUNGRY_NETWORKS_PAPER, MASK_RCNN_PAPER, POINT2VOLUME_PAPER, PaperPreset
from foodscan.learn.samples import SampleDataset
from foodscan.settings import check_key, validate_options


@dataclass(frozen=True, kw_only=True)
class NetworkSpec:
    """Everything that training and evaluation need to know about one network.

    The entry points are "module:name" strings that are imported on first use: timm and matplotlib import slowly, and
    evaluation needs 3D libraries that training does not.
    """

    name: NetworkName
    options_class: type[TrainingOptions]
    samples_class: type[SampleDataset[Any]]
    has_required_files: Callable[[Item], bool]
    required_data: str
    """The items that `has_required_files` accepts, for error messages."""
    model_entry_point: str
    """An `nn.Module` class that takes the options, and whose `forward` returns the loss terms of a batch."""
    plotter_entry_point: str
    """A `plots.PredictionPlotter`."""
    evaluator_entry_point: str | None = None
    """An `evaluation.Evaluator`. None marks an internal network, which `train` and `evaluate` do not accept."""
    paper_preset: PaperPreset = field(default_factory=PaperPreset)
    has_backbone: bool = False
    """Whether the model has `load_backbone_weights`."""
    has_classifier: bool = False
    """Whether the option `categories` is derived from the training items, and the model has `extend_class_weights`."""

    def resolve_options(self, overrides: Mapping[str, Any], preset: str = "cpu") -> TrainingOptions:
        """Return the options of the `cpu` or `paper` preset with `overrides` applied."""
        presets = {"cpu": {}, "paper": self.paper_preset.method | self.paper_preset.hyperparameters}
        if preset.lower() not in presets:
            raise UsageError(f"Unknown preset “{preset}”. Choose cpu or paper.")
        for key in overrides:
            check_key(key, list(self.options_class.model_fields))
        return validate_options(self.options_class, {**presets[preset.lower()], **overrides})

    def build_model(self, options: TrainingOptions) -> nn.Module:
        """Return a randomly initialised model."""
        return resolve_name(self.model_entry_point)(options)

    def select_items(
        self, datasets: Iterable[Dataset], split: Split, excluded_categories: Sequence[str] = ()
    ) -> list[Item]:
        """Return the usable items of `split` that have the required files and are not in `excluded_categories`."""
        excluded = {category.casefold() for category in excluded_categories}
        items = (item for dataset in datasets for item in dataset.usable(split))
        return [item for item in items if self.has_required_files(item) and get_category(item) not in excluded]

    def create_no_items_error(self, dataset: Dataset, split: str) -> UsageError:
        """Return the error for a `dataset` in whose `split` `select_items` finds nothing."""
        return UsageError(
            f"{dataset.directory} has no items for {self.name} in its {split} split. The network requires `ok` or "
            f"`accepted` {self.required_data}. Run all stages of `foodscan process`, add meals, or set `split` in "
            "scans.csv."
        )


def _has_rgb_views(item: Item) -> bool:
    return item.has(VIEWS_DIRECTORY) and item.record.stages[StageName.RENDER].options["rgb"]


def _has_occupancy_data(item: Item) -> bool:
    return _has_rgb_views(item) and item.has(PLATE_FILE) and item.has(OCCUPANCY_FILE)


def _has_instance_masks(item: Item) -> bool:
    return _has_rgb_views(item) and bool(item.record.pieces)


def _has_clouds(item: Item) -> bool:
    return item.has(CLOUDS_FILE)


NETWORK_SPECS = {
    spec.name: spec
    for spec in (
        NetworkSpec(
            name=NetworkName.HUNGRY,
            options_class=HungryOptions,
            samples_class=PhotoSamples,
            has_required_files=_has_occupancy_data,
            required_data="dishes with a plate, RGB views and occupancy points, as the default pipeline produces",
            model_entry_point="foodscan.learn.models.hungry_networks:HungryNetworks",
            plotter_entry_point="foodscan.learn.plots:plot_occupancy_slice",
            evaluator_entry_point="foodscan.learn.metrics:evaluate_hungry_networks",
            paper_preset=HUNGRY_NETWORKS_PAPER,
            has_backbone=True,
        ),
        NetworkSpec(
            name=NetworkName.POINT2VOLUME,
            options_class=Point2VolumeOptions,
            samples_class=CloudSamples,
            has_required_files=_has_clouds,
            required_data="foods or dishes with point clouds",
            model_entry_point="foodscan.learn.models.point2volume:Point2Volume",
            plotter_entry_point="foodscan.learn.plots:plot_point2volume_completion",
            evaluator_entry_point="foodscan.learn.metrics:evaluate_point2volume",
            paper_preset=POINT2VOLUME_PAPER,
        ),
        NetworkSpec(
            name=NetworkName.SEGMENT,
            options_class=SegmentOptions,
            samples_class=MaskSamples,
            has_required_files=_has_instance_masks,
            required_data="foods or dishes with RGB views, as the default pipeline produces",
            model_entry_point="foodscan.learn.models.mask_rcnn:FoodMaskRCNN",
            plotter_entry_point="foodscan.learn.plots:plot_instance_masks",
            evaluator_entry_point="foodscan.learn.mask_metrics:evaluate_segmentation",
            paper_preset=MASK_RCNN_PAPER,
            has_backbone=True,
            has_classifier=True,
        ),
        NetworkSpec(
            name=NetworkName.AUTOENCODER,
            options_class=AutoencoderOptions,
            samples_class=AutoencoderSamples,
            has_required_files=_has_clouds,
            required_data="foods or dishes with point clouds",
            model_entry_point="foodscan.learn.models.point2volume:CompletionNetwork",
            plotter_entry_point="foodscan.learn.plots:plot_completion",
        ),
    )
}
PUBLIC_NETWORKS = tuple(name for name, spec in NETWORK_SPECS.items() if spec.evaluator_entry_point)


def get_network_spec(name: str) -> NetworkSpec:
    """Return the specification of the network called `name`."""
    return NETWORK_SPECS[NetworkName(name)]
