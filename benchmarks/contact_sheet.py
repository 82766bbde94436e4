"""Render simulated meals with both renderers, for docs/rendering.md.

python benchmarks/contact_sheet.py [--out docs/images/renderers.jpg]
"""

import argparse
from pathlib import Path

from PIL import Image, ImageDraw

from foodscan.rendering.options import RenderOptions
from foodscan.rendering.views import render_views
from foodscan.simulate.meals import generate_meal
from foodscan.simulate.options import POINT2VOLUME_CATEGORIES, MealOptions

CATEGORIES = (*POINT2VOLUME_CATEGORIES, "soup", "mixed")
RENDERERS = ("cycles", "raycast")
COLUMN_COUNT = 6
TILE_SIZE_PX = RenderOptions().width


def render_contact_sheet():
    """Return a grid in which every row of Cycles images is followed by the same views from the ray caster."""
    row_count = len(CATEGORIES) // COLUMN_COUNT * len(RENDERERS)
    sheet = Image.new("RGB", (COLUMN_COUNT * TILE_SIZE_PX, row_count * TILE_SIZE_PX))
    for index, category in enumerate(CATEGORIES):
        meal = generate_meal(MealOptions(categories=(category,)), index).meal
        row, column = divmod(index, COLUMN_COUNT)
        for renderer_index, renderer in enumerate(RENDERERS):
            options = RenderOptions(renderer=renderer, elevation_deg=(25, 38), fill=(0.95, 1))
            tile = Image.fromarray(next(render_views(meal, options, (category,), 1)).rgb)
            ImageDraw.Draw(tile).text((4, 2), renderer, "white", stroke_width=1, stroke_fill="black", font_size=12)
            sheet.paste(tile, (column * TILE_SIZE_PX, (len(RENDERERS) * row + renderer_index) * TILE_SIZE_PX))
    return sheet


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, default=Path(__file__).parents[1] / "docs" / "images" / "renderers.jpg")
    output_path = parser.parse_args().out
    output_path.parent.mkdir(parents=True, exist_ok=True)
    render_contact_sheet().save(output_path, quality=85, optimize=True)
