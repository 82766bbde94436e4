"""The `paper` preset of each network, as overrides of the default options."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class PaperPreset:
    """The configuration in a paper.

    Hyperparameters that the papers omit come from the work they build on: Occupancy Networks, Achlioptas et al., and
    torchvision's Mask R-CNN.
    """

    method: dict[str, Any] = field(default_factory=dict)
    """Overrides that disable foodscan's extensions to the method."""
    hyperparameters: dict[str, Any] = field(default_factory=dict)
    """Overrides of the model size and the schedule."""


HUNGRY_NETWORKS_PAPER = PaperPreset(
    method={
        "anneal": False,
        "gravity": False,
        "volume_weight": 0,
        "near_share": 0,
        "pixel_features": False,
        "layers": False,
        "batch_norm": True,
        "threshold": 0.2,
        "freeze_early": False,
    },
    hyperparameters={
        "image_px": 224,
        "points": 2048,
        "width": 256,
        "blocks": 5,
        "batch_size": 64,
        "learning_rate": 1e-4,
        "epochs": 750,
        "minutes": None,
    },
)

POINT2VOLUME_PAPER = PaperPreset(
    method={"anneal": False, "gravity": False, "stretch": 0, "volume_weight": 0, "vnet_on_completions": False},
    hyperparameters={
        "input_points": 2048,
        "output_points": 2048,
        "vnet_points": 2048,
        "encoder_widths": (64, 128, 128, 256, 128),
        "decoder_widths": (256, 256),
        "batch_size": 100,
        "learning_rate": 5e-4,
        "epochs": 750,
        "minutes": None,
    },
)

MASK_RCNN_PAPER = PaperPreset(
    method={"light": False, "augment": False, "mask_margin": 0, "mask_weight": 1},
    hyperparameters={
        "backbone": "resnet50",
        "image_px": 800,
        "width": 256,
        "proposals": 2000,
        "regions": 512,
        "mask_regions": 128,
        "batch_size": 4,
        "learning_rate": 1e-4,
        "epochs": 26,
        "minutes": None,
    },
)
