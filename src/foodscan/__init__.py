"""Raw 3D scans of meals to training sets with true food volumes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foodscan.errors import FoodscanError
from foodscan.version import __version__

if TYPE_CHECKING:
    from foodscan.calibration.scale import calibrate
    from foodscan.dataset.reader import Dataset, Item
    from foodscan.exporters.api import export
    from foodscan.learn.evaluation import evaluate
    from foodscan.learn.training import train
    from foodscan.pipeline.augmentation import augment
    from foodscan.pipeline.estimation import estimate_meals
    from foodscan.pipeline.process import process, render
    from foodscan.pipeline.reporting import make_report
    from foodscan.pipeline.simulation import simulate_meals, simulate_scans

__all__ = [
    "Dataset",
    "FoodscanError",
    "Item",
    "__version__",
    "augment",
    "calibrate",
    "estimate_meals",
    "evaluate",
    "export",
    "make_report",
    "process",
    "render",
    "simulate_meals",
    "simulate_scans",
    "train",
]
# Imported on first use, so that `import foodscan` is fast and reading a dataset imports no 3D library.
_MODULE_BY_NAME = {
    "Dataset": "dataset.reader",
    "Item": "dataset.reader",
    "augment": "pipeline.augmentation",
    "calibrate": "calibration.scale",
    "estimate_meals": "pipeline.estimation",
    "evaluate": "learn.evaluation",
    "export": "exporters.api",
    "make_report": "pipeline.reporting",
    "process": "pipeline.process",
    "render": "pipeline.process",
    "simulate_meals": "pipeline.simulation",
    "simulate_scans": "pipeline.simulation",
    "train": "learn.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'foodscan' has no attribute {name!r}")
    return getattr(import_module(f"foodscan.{_MODULE_BY_NAME[name]}"), name)
