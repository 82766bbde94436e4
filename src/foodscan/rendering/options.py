"""Options of the render and sample stages."""

from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from foodscan.settings import Settings

BUILT_IN_BACKGROUNDS = ("procedural", "white")


def _validate_range(limits: tuple[float, float]) -> tuple[float, float]:
    if limits[0] > limits[1]:
        raise ValueError(f"A range is [minimum, maximum], so specify [{limits[1]:g}, {limits[0]:g}]")
    return limits


ImageSizePx = Annotated[int, Field(ge=16, le=2048)]
ElevationDeg = Annotated[float, Field(ge=5, le=90)]
FieldOfViewDeg = Annotated[float, Field(ge=10, le=120)]
FillFraction = Annotated[float, Field(ge=0.1, le=1)]
CameraHeightM = Annotated[float, Field(ge=0.1, le=3)]


class RenderOptions(Settings):
    """The images to render, and their randomisation. A pair is a range that is sampled for each view."""

    views: int = Field(25, ge=1, le=1000)
    """Number of views of each item."""
    width: ImageSizePx = 224
    height: ImageSizePx = 224
    rgb: bool = True
    """If false, render only depth and masks, which do not require Blender."""
    renderer: Literal["cycles", "raycast"] = "cycles"
    """Blender's path tracer, or the faster ray caster with baked lighting."""
    samples: int = Field(8, ge=1, le=4096)
    """Cycles samples per pixel."""
    gpu: bool = True
    """Run Cycles on a GPU if one is available."""

    backgrounds: str = Field("procedural", min_length=1)
    """`procedural` tables and cloths, uniform `white`, or a directory of photos of table tops."""
    photo_size_m: float = Field(0.8, ge=0.05, le=10)
    """Physical length of a background photo's longer side."""
    light_variation: float = Field(1.0, ge=0, le=1)
    """Randomisation of the lamp's direction, intensity, size and colour. 0 is fixed, neutral light."""
    exposure_stops: float = Field(0.4, ge=0, le=3)
    """Maximum exposure offset of a view, in either direction."""
    same_scene: bool = False
    """Use one table and exposure for all views of an item, as multi-view reconstruction requires."""

    framing: Literal["dish", "fixed", "crop"] = "dish"
    """`dish` sets the camera distance so that the dish fills the image; `fixed` puts the camera at `camera_height_m`;
    `crop` does the same, and crops the image to the dish."""
    elevation_deg: Annotated[tuple[ElevationDeg, ElevationDeg], AfterValidator(_validate_range)] = (30.0, 80.0)
    """Angle between the optical axis and the table. 90 is straight down."""
    field_of_view_deg: Annotated[tuple[FieldOfViewDeg, FieldOfViewDeg], AfterValidator(_validate_range)] = (35.0, 55.0)
    """Field of view across the image's shorter side."""
    roll_deg: float = Field(5.0, ge=0, le=180)
    """Maximum rotation of the camera about its optical axis."""
    fill: Annotated[tuple[FillFraction, FillFraction], AfterValidator(_validate_range)] = (0.75, 0.95)
    """Fraction of the image's shorter side that the dish spans. Unused if `framing` is `fixed`."""
    camera_height_m: Annotated[tuple[CameraHeightM, CameraHeightM], AfterValidator(_validate_range)] = (0.7, 0.9)
    """Height of the camera above the table. Unused if `framing` is `dish`."""
    shift_m: float = Field(0.1, ge=0, le=0.5)
    """Maximum translation of the camera along X and along Y. Unused if `framing` is `dish`."""


class SampleOptions(Settings):
    """Sizes of the training samples."""

    occupancy: bool = True
    """If false, omit the occupancy points."""
    uniform_points: int = Field(100_000, ge=1, le=2_000_000)
    """Number of occupancy points sampled uniformly in a cube around the dish."""
    surface_points: int = Field(50_000, ge=0, le=2_000_000)
    """Number of occupancy points near the dish and plate surfaces. Few uniform points fall inside a thin plate."""
    surface_spread_mm: float = Field(3.0, gt=0, le=100)
    """Standard deviation of the offset of those points from the surface."""
    complete_points: int = Field(16_384, ge=1, le=1_000_000)
    """Number of points in the food's complete cloud."""
    partial_points: int = Field(2048, ge=1, le=65_536)
    """Number of points in each view's partial cloud."""
