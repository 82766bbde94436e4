"""Options of RGB-D fusion."""

from pydantic import Field

from foodscan.settings import Settings

MAX_MARGIN_MM = 50


class FusionOptions(Settings):
    """Options for RealSense recordings and directories of RGB-D frames."""

    voxel_mm: float = Field(1.5, ge=0.75, le=5)
    """Voxel size of the TSDF, and so the triangle size of the fused mesh."""
    max_views: int = Field(90, ge=24, le=360)
    """Maximum number of keyframes to fuse. They are distributed over the viewpoints, and bound memory use."""
    margin_mm: float = Field(25, ge=10, le=MAX_MARGIN_MM)
    """Width of the table or turntable surface retained around the meal."""
    min_turn_deg: float = Field(330, ge=0, le=360)
    """A recording that covers a smaller angle around the meal is flagged for review."""
