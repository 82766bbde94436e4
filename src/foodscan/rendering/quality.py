"""Ray budgets for light baking and anti-aliasing."""

from dataclasses import dataclass

from foodscan.rendering.options import RenderOptions


@dataclass(frozen=True)
class RayBudget:
    """The sampling effort for one dish. benchmarks/render.py measures its time and its PSNR."""

    edges_per_diagonal: int
    """Edges are bisected until this many span the dish's diagonal, and further where the surface is curved."""
    max_new_vertices: int
    """Without this limit, a fan of sliver triangles would be subdivided into millions of faces."""
    dish_ray_count: int
    """Total over the dish's vertices."""
    table_ray_count: int
    """Total over the texels of the shadow map."""
    shadow_ray_count: int
    """For each point in the penumbra."""
    edge_lattice: tuple[int, int]
    """Size and generator of the Fibonacci lattice that samples each subpixel on an edge."""
    silhouette_lattice: tuple[int, int]
    """The same for the edges of highest contrast."""


FAST_BUDGET = RayBudget(100, 30_000, 1_000_000, 1_000_000, 32, (3, 2), (8, 3))
FINE_BUDGET = RayBudget(170, 120_000, 4_000_000, 3_000_000, 96, (13, 5), (13, 5))
# A fine bake takes as long as Cycles takes for about this many pixels: eight views of the default size.
MIN_FINE_BUDGET_PIXELS = 400_000


def select_ray_budget(options: RenderOptions) -> RayBudget:
    """Return `FINE_BUDGET` if baking with it takes less time than path tracing the views, else `FAST_BUDGET`."""
    pixel_count = options.views * options.width * options.height
    return FINE_BUDGET if options.renderer == "cycles" and pixel_count >= MIN_FINE_BUDGET_PIXELS else FAST_BUDGET
