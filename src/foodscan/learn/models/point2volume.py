"""Point2Volume (Lo, Sun, Qiu and Lo, figure 4): point cloud completion with an FC or UNet decoder, and VNet."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.spatial import ConvexHull
from torch import Tensor, nn

from foodscan.learn.models.chamfer import compute_chamfer_distance
from foodscan.learn.options import CloudOptions, Point2VolumeOptions

# The edge-length regulariser keeps the points evenly spaced. Gaps would let the alpha shape's probe sphere inside.
EDGE_LOSS_WEIGHT = 1.0
EDGE_LOSS_NORMALISER = 3000
CM3_PER_LITRE = 1000


class PointNet(nn.Module):
    """A shared MLP with global max pooling of the last layer, or of every layer."""

    def __init__(self, widths: Sequence[int], *, pool_all_layers: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise([3, *widths]))
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for width in (widths if pool_all_layers else widths[-1:]))

    def forward(self, points: Tensor) -> list[Tensor]:
        """Return the (B, width) features of each pooled layer for (B, N, 3) `points`. The last is the latent vector."""
        activations = [points]
        for layer in self.layers:
            activations.append(layer(activations[-1]).relu_())
        return [
            norm(_apply_global_max_pool(features).float())
            for norm, features in zip(self.norms, activations[-len(self.norms) :], strict=True)
        ]


def _apply_global_max_pool(features: Tensor) -> Tensor:
    """Reduce (B, N, C) to (B, C). `max_pool2d` is several times faster than `amax`, including the backward pass."""
    return nn.functional.max_pool2d(features.mT[..., None], (features.shape[1], 1)).flatten(1)


class CompletionNetwork(nn.Module):
    """Maps a partial point cloud to a complete one. Trained on complete inputs, it is an autoencoder."""

    sphere: Tensor
    """(M, 3) template vertices, to which the decoder adds offsets if `volume_weight` is positive."""
    faces: Tensor
    """(F, 3) template triangles."""

    def __init__(self, options: CloudOptions) -> None:
        super().__init__()
        is_unet = options.decoder == "unet"
        self.options = options
        self.encoder = PointNet(options.encoder_widths, pool_all_layers=is_unet)
        widths = [options.encoder_widths[-1], *options.decoder_widths, 3 * options.output_points]
        # Skip connections pair the encoder's layers, last to first, with the decoder's, first to last.
        skip_count = len(options.encoder_widths) - 1 if is_unet else 0
        layer_count = len(widths) - 1
        self._skips = [
            [index for index in range(skip_count) if min(skip_count - index, layer_count - 1) == layer_index]
            for layer_index in range(layer_count)
        ]
        self.layers = nn.ModuleList(
            nn.Linear(input_width + sum(options.encoder_widths[index] for index in skip_indices), output_width)
            for (input_width, output_width), skip_indices in zip(pairwise(widths), self._skips, strict=True)
        )
        sphere, faces = _create_template_mesh(options.output_points)
        self.register_buffer("sphere", sphere)
        self.register_buffer("faces", faces)

    def decode(self, encoder_features: Sequence[Tensor]) -> Tensor:
        """Return (B, M, 3) points from the encoder's pooled features. The FC decoder reads only the last."""
        features = encoder_features[-1]
        for layer, skip_indices in zip(self.layers, self._skips, strict=True):
            features = layer(torch.cat([features, *(encoder_features[index] for index in skip_indices)], dim=1))
            if layer is not self.layers[-1]:
                features = features.relu()
        points = features.float().unflatten(1, (-1, 3))
        return self.sphere + points / 10 if self.options.volume_weight else points

    def complete(self, points: Tensor) -> Tensor:
        """Return the (B, M, 3) completion of (B, N, 3) `points`."""
        return self.decode(self.encoder(points))

    def compute_losses(self, completed: Tensor, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms of (B, M, 3) `completed` clouds against the ground truth in `batch`."""
        losses = {"chamfer": compute_chamfer_distance(completed, batch["complete"]).mean()}
        if self.options.volume_weight:
            first, second, third = (completed.index_select(1, vertex_indices) for vertex_indices in self.faces.T)
            signed_volumes = (first * torch.cross(second, third, dim=2)).sum(dim=(1, 2)) / 6
            losses["volume"] = self.options.volume_weight * (signed_volumes / batch["volume"] - 1).abs().mean()
            squared_edges = (first - second).square() + (second - third).square() + (third - first).square()
            losses["edges"] = EDGE_LOSS_WEIGHT * squared_edges.sum(dim=(1, 2)).mean() / EDGE_LOSS_NORMALISER
        return losses

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms of `batch`."""
        return self.compute_losses(self.complete(batch["partial"]), batch)


class Point2Volume(nn.Module):
    """The completion network and the VNet volume regressor. They share no weights and no gradients."""

    def __init__(self, options: Point2VolumeOptions) -> None:
        super().__init__()
        self.options = options
        self.completion = CompletionNetwork(options)
        self.vnet = PointNet(options.encoder_widths)
        latent_size = options.encoder_widths[-1]
        self.head = nn.Sequential(
            nn.Linear(latent_size, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1)
        )

    def volume(self, points: Tensor) -> Tensor:
        """Return VNet's (B,) volumes of complete clouds, in cubic units of their coordinate frame.

        Args:
            points: (B, M, 3) complete clouds. Multiply the result by the sample's `cm3_per_unit` for cm³.
        """
        stride = max(1, points.shape[1] // self.options.vnet_points)
        latent = self.vnet(points[:, ::stride])[-1]
        with torch.autocast(points.device.type, enabled=False):
            volumes = self.head(latent)[:, 0]
        return volumes.exp() if self.options.vnet_on_completions else volumes

    def forward(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the weighted loss terms of `batch`."""
        completed = self.completion.complete(batch["partial"])
        if self.options.vnet_on_completions:
            residuals = (self.volume(completed.detach()) / batch["volume"]).log() / 10
        else:
            residuals = (self.volume(batch["complete"]) - batch["volume"]) * batch["cm3_per_unit"] / CM3_PER_LITRE
        return self.completion.compute_losses(completed, batch) | {"vnet": residuals.abs().mean()}


def _create_template_mesh(vertex_count: int) -> tuple[Tensor, Tensor]:
    """Return the vertices and outward faces of a Fibonacci sphere, flattened to resemble a normalised food on z = 0."""
    heights = 1 - (2 * np.arange(vertex_count) + 1) / vertex_count
    azimuths_rad = np.arange(vertex_count) * np.pi * (3 - np.sqrt(5))
    radii = np.sqrt(1 - heights**2)
    points = np.column_stack([radii * np.cos(azimuths_rad), radii * np.sin(azimuths_rad), heights])
    faces = ConvexHull(points).simplices
    faces = np.where(np.linalg.det(points[faces])[:, None] > 0, faces, faces[:, ::-1])
    return torch.tensor(points * [1, 1, 0.6] + [0, 0, 0.6], dtype=torch.float32), torch.tensor(faces, dtype=torch.long)
