"""Assembles report.html: the sources in web/ and the dataset's records, inlined into one file that works offline."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from string import Template
from typing import Any

from pydantic_core import to_json

from foodscan.dataset.records import Record
from foodscan.report import statistics
from foodscan.report.densities import MAX_DENSITY_G_CM3, DensityCheck, check_densities
from foodscan.report.manifest_copy import ManifestCopy, escape_cell

STYLESHEETS = ("page", "gallery", "plots")
# In load order. The scripts have one global scope in common.
SCRIPTS = (
    *("common", "decisions", "gallery", "previews", "shaders", "viewer", "cross_section"),
    *("mesh_panel", "detail", "plots", "panels", "main"),
)
_DISPLAYED_FIELDS = {
    *("id", "kind", "status", "note", "plate", "category", "group", "split", "decision", "calibration", "scale_factor"),
    *("food_volume_cm3", "uncertainty_cm3", "alpha_volume_cm3", "reference_volume_cm3", "mass_g"),
    *("fit_rms_mm", "rim_radius_mm"),
}
_STATUS_PRIORITY = {"review": 0, "failed": 1, "ok": 2, "accepted": 2, "excluded": 3}


@dataclass(frozen=True)
class ReportEntry:
    """An item or a plate, with the URLs of its files."""

    record: Record
    assets: Mapping[str, Any]
    """`views`, and `preview` or `preview_error`, as the scripts in web/ read them."""
    manifest_index: int = 0
    """The index of the scans.csv that holds the item's decision."""


def build_page(
    items: Sequence[ReportEntry],
    plates: Sequence[ReportEntry],
    failed_calibrations: Mapping[str, str],
    manifests: Sequence[tuple[str, ManifestCopy | None]],
) -> bytes:
    """Return the content of report.html.

    Args:
        items: The dishes and foods.
        plates: The reference plates.
        failed_calibrations: The error message of each rejected calibration, by id.
        manifests: The name of each scan directory, and its scans.csv, or None if the dataset has no copy.
    """
    records = [item.record for item in items]
    density_checks = {check.id: check for check in check_densities(records)}
    serialised_items = [
        _serialise_entry(item)
        | _serialise_decisions(item, manifests[item.manifest_index][1] or ManifestCopy())
        | _serialise_density(density_checks.get(item.record.id))
        for item in items
    ]
    data = {
        "items": sorted(serialised_items, key=_compute_review_priority),
        "plates": sorted(map(_serialise_entry, plates), key=_compute_review_priority),
        "failed_calibrations": sorted(failed_calibrations.items()),
        "manifests": [_serialise_manifest(name if len(manifests) > 1 else "", copy) for name, copy in manifests],
        "histogram": statistics.compute_histogram(records),
        "splits_by_category": statistics.count_splits_by("category", records),
        "splits_by_plate": statistics.count_splits_by("plate", records),
        "agreement": statistics.compute_agreement(records),
        "repeatability": statistics.compute_repeatability(records),
        "max_density_g_cm3": MAX_DENSITY_G_CM3,
    }
    substitutions = {
        "styles": _inline_sources("style", (f"{name}.css" for name in STYLESHEETS)),
        "scripts": _inline_sources("script", (f"{name}.js" for name in SCRIPTS)),
        # Escaping < prevents user text from closing the script element.
        "data": to_json(data, inf_nan_mode="null").decode().replace("<", "\\u003c"),
    }
    return Template(_read_source("page.html")).substitute(substitutions).encode()


def _serialise_entry(entry: ReportEntry) -> dict[str, Any]:
    record = entry.record
    return {
        **record.model_dump(include=_DISPLAYED_FIELDS),
        "source": record.origin.source or " and ".join(record.origin.parents) or record.origin.kind,
        "piece_volumes_cm3": [piece.volume_cm3 for piece in record.pieces],
        "columns": list(record.columns.items()),
        "decisions": [],
        **entry.assets,
    }


def _serialise_manifest(directory_name: str, manifest_copy: ManifestCopy | None) -> dict[str, Any]:
    # A table without the user's rows is downloaded under another name, so that it cannot overwrite scans.csv.
    is_complete = manifest_copy is not None
    return (manifest_copy or ManifestCopy()).model_dump(exclude={"rows_by_id"}) | {
        "is_complete": is_complete,
        "file_name": "scans.csv" if is_complete else "decisions.csv",
        "directory_name": directory_name,
    }


def _serialise_decisions(item: ReportEntry, manifest: ManifestCopy) -> dict[str, Any]:
    """Return the decisions that apply to `item`, where "" means undecided, and its rows in `manifest`."""
    record = item.record
    if record.origin.kind != "scan" or record.scan_gone:
        return {}
    is_acceptable = record.food_volume_cm3 is not None and record.failure is None and bool(record.doubts)
    decisions = ["accepted", "excluded", ""] if is_acceptable or record.decision == "accepted" else ["excluded", ""]
    return {
        "decisions": decisions,
        "manifest_index": item.manifest_index,
        "row_indices": manifest.find_row_indices(record),
        "id_cell": escape_cell(record.id),
    }


def _serialise_density(check: DensityCheck | None) -> dict[str, Any]:
    if check is None:
        return {}
    warning = None if check.diagnostic is None else str(check.diagnostic)
    return {"density_g_cm3": check.density_g_cm3, "density_warning": warning}


def _compute_review_priority(entry: Mapping[str, Any]) -> tuple[int, bool, float]:
    """Return a sort key: by status, then implausible densities first, then by decreasing relative uncertainty."""
    relative_uncertainty = entry["food_volume_cm3"] and (entry["uncertainty_cm3"] or 0) / entry["food_volume_cm3"]
    uncertainty_key = 1 if relative_uncertainty is None else -relative_uncertainty
    return _STATUS_PRIORITY[entry["status"]], not entry.get("density_warning"), uncertainty_key


def _inline_sources(tag: str, file_names: Iterable[str]) -> str:
    return "\n".join(f"<{tag}>\n{_read_source(file_name)}</{tag}>" for file_name in file_names)


def _read_source(file_name: str) -> str:
    return (files("foodscan.report") / "web" / file_name).read_text(encoding="utf-8")
