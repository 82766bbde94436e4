"""Hungry Networks, Point2Volume and its Mask R-CNN, in PyTorch. Training imports no 3D library."""

from importlib.util import find_spec

from foodscan.errors import SetupError

REQUIRED_PACKAGES = ("torch", "torchvision", "timm", "safetensors", "matplotlib")

if missing_packages := [name for name in REQUIRED_PACKAGES if find_spec(name) is None]:
    raise SetupError(
        f"The networks require packages that are not installed: {', '.join(missing_packages)}.",
        "In the foodscan source directory, run: pip install '.[train]'",
    )
