"""Network names, and each network's architecture and training options. The defaults are the `cpu` preset."""

from enum import StrEnum, auto
from typing import Annotated, Literal

from pydantic import Field, ValidationInfo, field_validator

from foodscan.settings import Settings

UNNAMED_CATEGORY = "unnamed"
LayerWidths = Annotated[tuple[Annotated[int, Field(ge=1, le=8192)], ...], Field(min_length=1, max_length=16)]


class NetworkName(StrEnum):
    """The networks, as named on the command line and in run.json. registry.py has the specification of each."""

    HUNGRY = auto()
    POINT2VOLUME = auto()
    SEGMENT = auto()
    AUTOENCODER = auto()


class TrainingOptions(Settings):
    """Options common to all networks. Training stops at `epochs` or at `minutes`, whichever comes first."""

    seed: int = 0
    epochs: float = Field(40, gt=0)
    """Passes over every view of every training item."""
    least_steps: int = Field(1000, ge=0)
    """Minimum step count, which extends `epochs` on a small dataset."""
    minutes: float | None = Field(50, gt=0)
    batch_size: int = Field(32, ge=2, le=4096)
    """Samples per device."""
    learning_rate: float = Field(1e-3, gt=0)
    anneal: bool = True
    """Use learning rate warm-up, linear decay to zero, and gradient clipping."""
    mixed_precision: bool = True
    """Use bfloat16 if the device supports it natively."""

    @property
    def held_out_categories(self) -> tuple[str, ...]:
        """Categories that are excluded from training and validation."""
        return ()


class BackboneOptions(TrainingOptions):
    """Options common to the networks with a ResNet backbone."""

    backbone: Literal["resnet18", "resnet34", "resnet50"] = "resnet18"
    backbone_weights: str = "pretrained"
    """`pretrained` (from the Hugging Face hub), `random`, or the path of a timm or torchvision state dict."""
    freeze_early: bool = True
    """Freeze the ResNet's stem and first stage, which reduces the step time by a quarter."""
    image_px: int = Field(128, ge=32, le=1024, multiple_of=32)


class SegmentOptions(BackboneOptions):
    """Mask R-CNN: instance segmentation and classification of the foods in an image."""

    batch_size: int = Field(8, ge=2, le=4096)
    least_steps: int = Field(3000, ge=0)
    categories: tuple[str, ...] = (UNNAMED_CATEGORY,)
    """The class names, which `train` derives from the training items."""
    width: int = Field(64, ge=8, le=1024)
    """Channel count of the feature pyramid and the mask head. The box head is four times as wide."""
    proposals: int = Field(48, ge=1, le=10_000)
    """Region proposals per training image."""
    regions: int = Field(24, ge=4, le=4096)
    """Proposals per image that are sampled to train the box head."""
    mask_regions: int = Field(5, ge=1, le=4096)
    """Maximum number of foreground regions per image that train the mask head."""
    least_score: float = Field(0.5, gt=0, lt=1)
    """Minimum score of a detection."""

    light: bool = True
    """Use three ResNet stages, batch normalisation in the heads, and a class-agnostic term in their outputs."""
    augment: bool = True
    """Augment scale, position and colour in training, and run a second, zoomed pass at inference."""
    mask_margin: float = Field(0.12, ge=0, le=1)
    """Fraction of the box size by which a mask may extend past each side."""
    mask_weight: float = Field(3, gt=0)

    def get_label(self, category: str) -> int:
        """Return the 1-based class label of `category`. An unknown category maps to the first, `unnamed`."""
        return self.categories.index(category) + 1 if category in self.categories else 1


class HungryOptions(BackboneOptions):
    """Hungry Networks: dish and plate meshes from one image."""

    batch_size: int = Field(16, ge=2, le=4096)
    background: bool = True
    """If false, background pixels are set to white."""
    points: int = Field(768, ge=16, le=100_000)
    """Occupancy query points per image."""
    width: int = Field(96, ge=8, le=2048)
    blocks: int = Field(2, ge=1, le=16)
    batch_norm: bool = False
    consistency_weight: float = Field(20, ge=0)
    """The paper's λ3."""
    threshold: float = Field(0.5, gt=0, lt=1)
    """Occupancy probability at which isosurfaces are extracted."""

    gravity: bool = True
    """Predict in a gravity-aligned, viewer-centred frame, and augment with reflections and translations."""
    near_share: float = Field(0.85, ge=0, le=1)
    """Fraction of the query points that lie near the dish. The rest are uniform in the cube."""
    pixel_features: bool = True
    """Estimate the camera, and condition each query point on the image features at its projection."""
    layers: bool = True
    """Decode each solid as a slab with a mid-height and a thickness, and make the dish contain the plate."""
    volume_weight: float = Field(0.3, ge=0)
    """Loss weight of the relative error in the number of points inside the food."""

    @field_validator("pixel_features", "layers")
    @classmethod
    def _require_gravity(cls, is_enabled: bool, info: ValidationInfo) -> bool:
        if is_enabled and not info.data.get("gravity"):
            raise ValueError("this option requires gravity=true")
        return is_enabled


class CloudOptions(TrainingOptions):
    """Options common to the point cloud completion networks."""

    epochs: float = Field(25, gt=0)
    learning_rate: float = Field(2e-3, gt=0)
    decoder: Literal["unet", "fc"] = "unet"
    input_points: int = Field(256, ge=16, le=16_384)
    output_points: int = Field(1024, ge=64, le=16_384)
    encoder_widths: LayerWidths = (64, 128, 256)
    """The last width is the size of the latent vector."""
    decoder_widths: LayerWidths = (512, 512)
    sensor_noise: bool = False
    """Back-project partial clouds from depth with simulated RealSense noise, in training and in evaluation."""

    gravity: bool = True
    """Normalise clouds to a gravity-aligned frame of unit size, and augment with reflections."""
    stretch: float = Field(0.25, ge=0, le=1)
    """With `gravity`, the standard deviation of the logarithm of the random scale along each axis."""
    volume_weight: float = Field(0.3, ge=0)
    """If positive, the output is a deformed sphere mesh, and this weights the relative error of its volume."""


class Point2VolumeOptions(CloudOptions):
    """Point2Volume: completion of a partial cloud, and the VNet volume regressor."""

    unseen: tuple[str, ...] = ("hotdog", "muffin")
    """Categories that are held out of training."""
    vnet_points: int = Field(256, ge=16, le=16_384)
    vnet_on_completions: bool = True
    """Train VNet on completed clouds with a relative error, instead of ground-truth clouds with an absolute error."""

    @property
    def held_out_categories(self) -> tuple[str, ...]:
        return self.unseen


class AutoencoderOptions(CloudOptions):
    """The autoencoder in whose latent space `augment` interpolates."""

    decoder: Literal["unet", "fc"] = "fc"
    input_points: int = Field(512, ge=16, le=16_384)
    encoder_widths: LayerWidths = (64, 128, 128)
    epochs: float = Field(100, gt=0)
    minutes: float | None = Field(10, gt=0)
