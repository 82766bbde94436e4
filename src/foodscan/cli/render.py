"""`foodscan render`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from foodscan.cli.options import ClusterOption, OverridesOption, RendererOption, WorkersOption, collect_overrides
from foodscan.cli.tables import print_volume_table
from foodscan.errors import UsageError


def run_render(
    dataset: Annotated[Path, typer.Argument(help="Dataset directory, written by process or simulate.")],
    views: Annotated[int | None, typer.Option(help="Number of views per item.")] = None,
    size: Annotated[str | None, typer.Option(metavar="WxH", help="Image size in pixels, such as 640x480.")] = None,
    renderer: RendererOption = None,
    backgrounds: Annotated[
        str | None, typer.Option(metavar="DIR", help="procedural, white, or a directory of photos of tables.")
    ] = None,
    assignments: OverridesOption = None,
    workers: WorkersOption = None,
    cluster: ClusterOption = None,
) -> None:
    """Regenerate a dataset's views and samples. The geometry is unchanged."""
    from foodscan.pipeline.process import render

    flags: dict[str, object] = {"render.views": views, "render.renderer": renderer, "render.backgrounds": backgrounds}
    if size is not None:
        flags["render.width"], flags["render.height"] = _parse_image_size(size)
    overrides = collect_overrides(assignments, flags)
    print_volume_table(render(dataset, options=overrides, workers=workers, cluster=cluster))


def _parse_image_size(size: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*[xX×]\s*(\d+)\s*", size)
    if match is None:
        raise UsageError(f"--size must be a width and a height in pixels, such as 640x480, but is “{size}”.")
    return int(match[1]), int(match[2])
