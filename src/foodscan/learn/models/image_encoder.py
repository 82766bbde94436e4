"""The image encoder of Hungry Networks: a global latent code and, optionally, pixel-aligned features."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from foodscan.learn.models.backbone import build_resnet, normalise_images
from foodscan.learn.normalisation import TABLE_Z
from foodscan.learn.options import HungryOptions

LATENT_SIZE = 256
PIXEL_FEATURE_SIZE = 48
# The coarsest feature map is pooled to a grid of this size, because global pooling discards spatial layout.
LAYOUT_GRID_SIZE = 4
# The camera head predicts offsets from these values.
NOMINAL_ELEVATION_RAD = 1
NOMINAL_ZOOM = 1.6
NOMINAL_PERSPECTIVE = 0.6
LOOK_AT_POINT = (0, 0, TABLE_Z + 0.1)


@dataclass(frozen=True)
class ImageEncoding:
    """The encoder's output for B images."""

    latent: Tensor
    """(B, LATENT_SIZE)."""
    feature_map: Tensor | None = None
    """(B, PIXEL_FEATURE_SIZE, H, W)."""
    camera_parameters: Tensor | None = None
    """(B, 6) elevation, roll, x and y translation, zoom and perspective, as offsets from their nominal values."""

    def project_points(self, points: Tensor) -> Tensor:
        """Return the (B, N, 2) image coordinates, in [-1, 1], of (B, N, 3) `points` in the upright cube."""
        assert self.camera_parameters is not None
        elevation, roll, offset_x, offset_y, zoom, perspective = self.camera_parameters[..., None].unbind(dim=1)
        elevation = elevation + NOMINAL_ELEVATION_RAD
        x, y, z = (points - points.new_tensor(LOOK_AT_POINT)).unbind(dim=2)
        camera_y = -y * elevation.sin() - z * elevation.cos()
        camera_z = y * elevation.cos() - z * elevation.sin()
        scale = (NOMINAL_ZOOM + zoom) / (1 + (NOMINAL_PERSPECTIVE + perspective) * camera_z).clamp(min=0.2)
        rotated_x = x * roll.cos() - camera_y * roll.sin()
        rotated_y = x * roll.sin() + camera_y * roll.cos()
        return torch.stack([rotated_x * scale + offset_x, rotated_y * scale + offset_y], dim=2)

    def sample_features(self, points: Tensor) -> Tensor:
        """Return the (B, N, PIXEL_FEATURE_SIZE) features at the projections of (B, N, 3) `points`."""
        assert self.feature_map is not None
        grid = self.project_points(points).detach()[:, :, None]
        return functional.grid_sample(self.feature_map, grid, padding_mode="border", align_corners=False)[..., 0].mT


class ImageEncoder(nn.Module):
    """A ResNet with a latent head and, with `pixel_features`, a feature pyramid and a camera head."""

    def __init__(self, options: HungryOptions) -> None:
        super().__init__()
        self.options = options
        self.backbone, channel_counts = build_resnet(options)
        self.code = nn.Linear(channel_counts[-1], LATENT_SIZE)
        if options.pixel_features:
            self.levels = nn.ModuleList(nn.Conv2d(count, PIXEL_FEATURE_SIZE, 1) for count in channel_counts)
            self.layout = nn.Sequential(
                nn.AdaptiveAvgPool2d(LAYOUT_GRID_SIZE),
                nn.Flatten(),
                nn.Linear(PIXEL_FEATURE_SIZE * LAYOUT_GRID_SIZE**2, LATENT_SIZE),
                nn.ReLU(),
            )
            self.camera = nn.Linear(LATENT_SIZE, 6)

    def forward(self, images: Tensor) -> ImageEncoding:
        """Encode (B, 3, H, W) `images` with values in [0, 1]."""
        stage_maps = self.backbone(normalise_images(images))
        latent = self.code(stage_maps[-1].mean(dim=(2, 3)))
        if not self.options.pixel_features:
            return ImageEncoding(latent)
        *lateral_maps, feature_map = (
            convolution(stage_map) for convolution, stage_map in zip(self.levels, stage_maps, strict=True)
        )
        layout = self.layout(feature_map)
        for lateral_map in reversed(lateral_maps):
            feature_map = lateral_map + functional.interpolate(feature_map, scale_factor=2, mode="bilinear")
        with torch.autocast(images.device.type, enabled=False):
            return ImageEncoding(latent + layout, feature_map.float(), self.camera(layout.float()) / 10)
