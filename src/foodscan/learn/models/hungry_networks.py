"""Hungry Networks (Naritomi and Yanai, figure 2): one image encoder, and occupancy decoders for dish and plate."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from foodscan.learn.models.backbone import load_resnet_weights
from foodscan.learn.models.image_encoder import LATENT_SIZE, PIXEL_FEATURE_SIZE, ImageEncoder, ImageEncoding
from foodscan.learn.normalisation import TABLE_Z
from foodscan.learn.options import HungryOptions

# Frequencies of the positional encoding, in cycles per unit length.
FOURIER_FREQUENCIES = (1.0, 2.0, 4.0)
# The camera is supervised by the reprojection error of a sample's first points, which are its near-surface ones.
REPROJECTION_POINT_COUNT = 32
REPROJECTION_LOSS_WEIGHT = 2.0


class ConditionalLinear(nn.Module):
    """A linear layer whose input is scaled and shifted by the latent code, as in Occupancy Networks."""

    def __init__(self, options: HungryOptions, output_size: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(options.width, affine=False) if options.batch_norm else nn.Identity()
        self.modulation = nn.Linear(LATENT_SIZE, 2 * options.width)
        self.linear = nn.Linear(options.width, output_size)
        nn.init.zeros_(self.modulation.weight)
        nn.init.zeros_(self.modulation.bias)

    def modulate_features(self, features: Tensor, latent: Tensor) -> Tensor:
        """Return (B, N, width) `features` after normalisation, conditioning and ReLU."""
        scale, bias = self.modulation(latent)[:, None].chunk(2, dim=2)
        return torch.addcmul(bias, self.norm(features.flatten(0, 1)).view_as(features), 1 + scale).relu_()

    def forward(self, features: Tensor, latent: Tensor) -> Tensor:
        """Map (B, N, width) `features` to (B, N, output_size)."""
        return self.linear(self.modulate_features(features, latent))


class OccupancyDecoder(nn.Module):
    """A residual MLP from per-point features to occupancy logits."""

    def __init__(self, options: HungryOptions, input_size: int) -> None:
        super().__init__()
        self.as_layer = options.layers
        self.first = nn.Linear(input_size, options.width)
        self.hidden = nn.ModuleList(ConditionalLinear(options, options.width) for _ in range(2 * options.blocks))
        self.last = ConditionalLinear(options, 3 if options.layers else 1)

    def forward(self, inputs: Tensor, heights: Tensor, latent: Tensor) -> Tensor:
        """Return (B, N) logits.

        Args:
            inputs: (B, N, input_size) per-point features.
            heights: (B, N) z coordinates of the points.
            latent: (B, LATENT_SIZE) image codes.
        """
        features = self.first(inputs)
        for inner_layer, outer_layer in zip(self.hidden[::2], self.hidden[1::2], strict=True):
            features = features + outer_layer(inner_layer(features, latent), latent)
        features = self.last.modulate_features(features, latent)
        with torch.autocast(inputs.device.type, enabled=False):
            outputs = self.last.linear(features.float())
        if not self.as_layer:
            return outputs[..., 0]
        # A plate's thickness is 1 % of its width, so its occupancy has high frequencies. These three fields are smooth.
        mid_height, half_thickness, sharpness = outputs.unbind(dim=2)
        inside_distance = half_thickness / 30 - (heights - (TABLE_Z + 0.05) - mid_height / 20).abs()
        return inside_distance * 600 * (sharpness / 4 - 2).sigmoid()


class HungryNetworks(nn.Module):
    """Predicts the dish and plate occupancy of query points from one image."""

    def __init__(self, options: HungryOptions) -> None:
        super().__init__()
        self.options = options
        self.encoder = ImageEncoder(options)
        input_size = 4 * (1 + 2 * len(FOURIER_FREQUENCIES)) if options.layers else 3
        if options.pixel_features:
            input_size += PIXEL_FEATURE_SIZE
        self.dish = OccupancyDecoder(options, input_size)
        self.plate = OccupancyDecoder(options, input_size)

    def load_backbone_weights(self) -> None:
        """Initialise the ResNet from `options.backbone_weights`."""
        load_resnet_weights(self.encoder.backbone, self.options)

    def decode_logits(self, encoding: ImageEncoding, points: Tensor) -> Tensor:
        """Return the (B, N, 2) occupancy logits of dish and plate at (B, N, 3) `points`."""
        inputs = _encode_positions(points) if self.options.layers else points
        if self.options.pixel_features:
            inputs = torch.cat([inputs, encoding.sample_features(points)], dim=2)
        dish, plate = (decoder(inputs, points[..., 2], encoding.latent) for decoder in (self.dish, self.plate))
        return torch.stack([torch.maximum(dish, plate) if self.options.layers else dish, plate], dim=2)

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms: the paper's equation 7, plus optional volume and reprojection losses."""
        points, occupancy = batch["points"], batch["occupied"]
        encoding = self.encoder(batch["image"])
        logits = self.decode_logits(encoding, points)
        entropies = functional.binary_cross_entropy_with_logits(logits, occupancy, reduction="none").mean(dim=(0, 1))
        dish, plate = logits.sigmoid().unbind(dim=2)
        losses = {"dish": entropies[0], "plate": entropies[1]}
        losses["consistency"] = self.options.consistency_weight * (plate - dish).relu().mean()
        if self.options.volume_weight:
            true_food_counts = (occupancy[..., 0] - occupancy[..., 1]).sum(dim=1)
            count_errors = ((dish - plate).sum(dim=1) - true_food_counts).abs()
            relative_errors = count_errors / (true_food_counts.clamp(min=0) + points.shape[1] / 50)
            losses["volume"] = self.options.volume_weight * relative_errors.mean()
        if self.options.pixel_features:
            anchors = points[:, :REPROJECTION_POINT_COUNT]
            homogeneous = (functional.pad(anchors, (0, 1), value=1)[:, :, None] * batch["to_image"][:, None]).sum(dim=3)
            residuals = encoding.project_points(anchors) - homogeneous[..., :2] / homogeneous[..., 2:]
            losses["camera"] = REPROJECTION_LOSS_WEIGHT * residuals.abs().mean()
        return losses


def _encode_positions(points: Tensor) -> Tensor:
    """Return the Fourier features of x, y, z and the distance from the Z axis, for (B, N, 3) `points`."""
    coordinates = torch.cat([points, points[..., :2].norm(dim=2, keepdim=True)], dim=2)
    phases = torch.cat([coordinates * (2 * torch.pi * frequency) for frequency in FOURIER_FREQUENCIES], dim=2)
    return torch.cat([4 * coordinates, phases.sin() / 2, phases.cos() / 2], dim=2)
