"""The data card of a release."""

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.metadata import distributions

from foodscan.dataset.records import Header, Record
from foodscan.version import __version__

# The libraries whose versions affect the meshes and images.
LIBRARIES = (
    "embreex",
    "manifold3d",
    "numpy",
    "open3d",
    "open3d-cpu",
    "pyrealsense2",
    "scikit-image",
    "scipy",
    "trimesh",
)
NO_LICENCE = "No licence is granted. Contact the authors before you use or redistribute these data."

TEMPLATE = """\
# Meals with measured food volumes

{item_count} items, with food volumes of {volume_range} cm³. `items.csv` lists them, and `dataset.json` records every
option. Verify the files with `sha256sum -c SHA256SUMS`, and read them with `foodscan.Dataset`.

## Licence

{licence}

## Credits

{credits}

## Contents

{contents}

Geometry is in metres, with Z up and the table at z = 0. Cameras use OpenCV's convention. Depth is in units of 0.1 mm.
In masks, 0 is the background, 1 is the plate, and values from 2 are the pieces of food.

## Limits

- The images are rendered from the meshes, not photographed.
- A scanned item's volume is measured from its scan, and includes the scanner's error. A simulated item's is exact.
- The dish and plate volumes of scans depend on an extrapolated underside, so they are nominal.
- An `accepted` item was flagged for review, and the dataset's authors accepted it. Its `note` states the reason.

## Exclusions

{exclusions}

## Versions

Created by foodscan {dataset_version}, in dataset format {format_version}. Released by foodscan {release_version}, with
{libraries}.
"""


def format_data_card(header: Header, records: Sequence[Record], licence: str | None, credits: Sequence[str]) -> str:
    """Return the data card as Markdown. `records` are all items of the dataset; only the usable ones are released."""
    released_records = [record for record in records if record.usable]
    volumes_cm3 = [record.food_volume_cm3 for record in released_records if record.food_volume_cm3 is not None]
    values_by_attribute: dict[str, list[str]] = {
        "Split": [record.split for record in released_records],
        "Origin": [record.origin.kind for record in released_records],
        "Status": [record.status for record in released_records],
        "Category": [record.category or "unspecified" for record in released_records],
        "Plate": [record.plate or "none" for record in released_records],
    }
    content_rows = [(attribute, _format_counts(values)) for attribute, values in values_by_attribute.items()]
    exclusion_rows = [(record.id, record.status, record.note) for record in records if not record.usable]
    versions = {package.name.replace("_", "-"): package.version for package in distributions() if package.name}
    return TEMPLATE.format(
        item_count=len(released_records),
        volume_range=f"{min(volumes_cm3):.1f} to {max(volumes_cm3):.1f}" if volumes_cm3 else "unknown",
        licence=licence or NO_LICENCE,
        credits="\n".join(f"- {credit}" for credit in credits) or "None specified.",
        contents=_format_table(("Attribute", "Item counts"), content_rows),
        exclusions=_format_table(("Item", "Status", "Reason"), exclusion_rows) if exclusion_rows else "None.",
        dataset_version=header.foodscan_version,
        format_version=header.format_version,
        release_version=__version__,
        libraries=", ".join(f"{name} {versions[name]}" for name in LIBRARIES if name in versions),
    )


def _format_counts(values: Iterable[str]) -> str:
    return ", ".join(f"{value} ({count})" for value, count in sorted(Counter(values).items()))


def _format_table(column_titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table, with pipes escaped and whitespace collapsed in every cell."""
    lines = []
    for row in [column_titles, ["---"] * len(column_titles), *rows]:
        cells = (" ".join(cell.replace("|", "\\|").split()) for cell in row)
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)
