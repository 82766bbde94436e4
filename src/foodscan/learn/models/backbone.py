"""The ResNet backbone of the image networks, from timm."""

from pathlib import Path

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from foodscan.errors import SetupError, UsageError
from foodscan.learn.options import BackboneOptions

RESNET_STAGE_COUNT = 4
EARLY_LAYER_PREFIXES = ("conv1", "bn1", "layer1")


def build_resnet(options: BackboneOptions, stage_count: int = RESNET_STAGE_COUNT) -> tuple[nn.Module, list[int]]:
    """Return an untrained ResNet that outputs a feature map per stage (strides 4, 8, …), and their channel counts."""
    resnet = timm.create_model(options.backbone, features_only=True, out_indices=tuple(range(1, stage_count + 1)))
    for name, parameter in resnet.named_parameters():
        parameter.requires_grad_(not (options.freeze_early and name.startswith(EARLY_LAYER_PREFIXES)))
    return resnet, resnet.feature_info.channels()  # type: ignore[union-attr, operator]


def normalise_images(images: Tensor) -> Tensor:
    """Return (B, 3, H, W) `images` in [0, 1] standardised with the ImageNet statistics, in channels-last layout."""
    mean = images.new_tensor(IMAGENET_DEFAULT_MEAN)[:, None, None]
    std = images.new_tensor(IMAGENET_DEFAULT_STD)[:, None, None]
    return ((images - mean) / std).contiguous(memory_format=torch.channels_last)


def load_resnet_weights(resnet: nn.Module, options: BackboneOptions) -> None:
    """Initialise `resnet` from `options.backbone_weights`."""
    source, architecture = options.backbone_weights, options.backbone
    if source == "random":
        return
    weights = _download_weights(architecture) if source == "pretrained" else _read_weights(source)
    try:
        resnet.load_state_dict({key: tensor for key, tensor in weights.items() if hasattr(resnet, key.split(".")[0])})
    except RuntimeError as error:
        raise UsageError(
            f"The weights in {source} do not match the {architecture} architecture. "
            "Set the option `backbone` to their architecture."
        ) from error


def _download_weights(architecture: str) -> dict[str, Tensor]:
    try:
        return timm.create_model(f"{architecture}.a1_in1k", pretrained=True).state_dict()
    except Exception as error:  # The hub client propagates the exceptions of its HTTP library.
        raise SetupError(
            f"Failed to download the {architecture} weights ({error}). Download model.safetensors from "
            f"huggingface.co/timm/{architecture}.a1_in1k on another machine, and set the option `backbone_weights` "
            "to its path."
        ) from error


def _read_weights(path: str) -> dict[str, Tensor]:
    try:
        return timm.models.load_state_dict(str(Path(path).expanduser()), weights_only=True)
    except Exception as error:  # Each file format's parser raises its own exception types.
        raise UsageError(
            f"{path} is missing or is not a tensor-only weights file. Pass a .safetensors file."
        ) from error
