"""The files of a training run. Weights are safetensors with embedded metadata, so loading them executes no code."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from foodscan.dataset.reader import Item
from foodscan.errors import DatasetError, UsageError
from foodscan.io.files import check_directory_is_empty, write_atomically, write_model
from foodscan.learn.items import get_data_fingerprint
from foodscan.learn.options import NetworkName, TrainingOptions
from foodscan.learn.registry import NetworkSpec, get_network_spec
from foodscan.paths import AnyPath
from foodscan.version import __version__

FORMAT_VERSION = 1
WEIGHTS_FILE = "weights.safetensors"
CHECKPOINT_FILE = "checkpoint.safetensors"
METADATA_FILE = "run.json"
CURVES_FILE = "curves.png"
PREDICTIONS_FILE = "predictions.png"
METADATA_KEY = "foodscan"
OPTIMISER_PREFIX = "adam."
# The fields of a fine-tuning run's initial metadata that `items_fingerprint` hashes. Changing this list or its order
# prevents existing checkpoints from resuming.
FINGERPRINT_FIELDS = (
    "format_version",
    "foodscan_version",
    "network",
    "options",
    "datasets",
    "items_fingerprint",
    "mean_volumes_cm3",
    "learnt",
    "on_plates",
    "steps",
    "seconds",
    "history",
)


class RunMetadata(BaseModel):
    """The configuration, training data and progress of a run. run.json is a human-readable copy."""

    format_version: int = FORMAT_VERSION
    foodscan_version: str = __version__
    network: NetworkName
    options: dict[str, Any]
    datasets: list[str]
    """Paths relative to the run directory."""
    items_fingerprint: str
    """The result of `compute_items_fingerprint`."""
    mean_volumes_cm3: dict[str, float]
    """Mean training volume by category, and overall under "". Other categories are inherited from the initial run."""
    learnt: list[str] = []
    """The content id of every item that influenced the weights, including through fine-tuning and augmentation."""
    on_plates: bool = False
    """Whether more than half of the training items were dishes."""
    steps: int = 0
    seconds: float = 0.0
    history: list[dict[str, float]] = []

    @property
    def spec(self) -> NetworkSpec:
        """The specification of `network`."""
        return get_network_spec(self.network)

    def parse_options(self) -> TrainingOptions:
        """Return `options` as an instance of the network's options class."""
        return self.spec.resolve_options(self.options)


@dataclass(frozen=True)
class Checkpoint:
    """The contents of a weights file, with the optimiser state if the run is unfinished."""

    metadata: RunMetadata
    tensors: dict[str, Tensor]

    def restore_model(self, model: nn.Module) -> None:
        """Load the weights into `model`."""
        state_dict = {name: tensor for name, tensor in self.tensors.items() if not name.startswith(OPTIMISER_PREFIX)}
        try:
            model.load_state_dict(state_dict)
        except RuntimeError as error:
            raise UsageError(
                "The run's weights do not match the network's architecture. Omit options that change the architecture."
            ) from error

    def restore_optimiser(self, optimiser: torch.optim.Optimizer) -> None:
        """Load the step counts and moment estimates into `optimiser`."""
        state: dict[int, dict[str, Tensor]] = {}
        for name, tensor in self.tensors.items():
            if name.startswith(OPTIMISER_PREFIX):
                _, parameter_index, key = name.split(".")
                # Fused Adam assumes that the moments have the memory layout of their parameter.
                parameter = optimiser.param_groups[0]["params"][int(parameter_index)]
                state.setdefault(int(parameter_index), {})[key] = (
                    tensor if key == "step" else torch.empty_like(parameter).copy_(tensor)
                )
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})

    def build_network(self) -> nn.Module:
        """Return the trained network, on the CPU and in evaluation mode."""
        model = self.metadata.spec.build_model(self.metadata.parse_options())
        self.restore_model(model)
        return model.eval()


def compute_items_fingerprint(items: Sequence[Item], initial_metadata: RunMetadata | None) -> str:
    """Return a hash of the training `items` and of the run being fine-tuned. A run resumes only if it is unchanged."""
    item_fingerprints = [(item.record.id, get_data_fingerprint(item)) for item in items]
    initial_run = "None"
    if initial_metadata:
        # Spelled out instead of `repr`, so that the stored hash does not depend on class names or on new fields.
        values = initial_metadata.model_dump(mode="json")
        initial_run = f"Run({', '.join(f'{name}={values[name]!r}' for name in FINGERPRINT_FIELDS)})"
    return hashlib.sha256(f"({item_fingerprints!r}, {initial_run})".encode()).hexdigest()[:16]


def save_checkpoint(
    path: Path, metadata: RunMetadata, model: nn.Module, optimiser: torch.optim.Optimizer | None = None
) -> None:
    """Write the weights and run.json. With `optimiser`, the file also holds the state needed to resume."""
    optimiser_state: Mapping[int, Mapping[str, Tensor]] = optimiser.state_dict()["state"] if optimiser else {}
    tensors = model.state_dict() | {
        f"{OPTIMISER_PREFIX}{parameter_index}.{key}": tensor
        for parameter_index, parameter_state in optimiser_state.items()
        for key, tensor in parameter_state.items()
    }
    cpu_tensors = {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(safetensors.torch.save(cpu_tensors, {METADATA_KEY: metadata.model_dump_json()}))
    write_model(path.with_name(METADATA_FILE), metadata)


def load_checkpoint(path: Path) -> Checkpoint:
    """Read a file written by `save_checkpoint`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = RunMetadata.model_validate_json((file.metadata() or {}).get(METADATA_KEY, ""))
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - not a mapping
    except (SafetensorError, ValidationError) as error:
        raise DatasetError(
            f"{path} is corrupt or was not written by foodscan. Copy the file again, or retrain the network."
        ) from error
    if metadata.format_version > FORMAT_VERSION:
        raise UsageError(
            f"{path} was written by foodscan {metadata.foodscan_version} in format {metadata.format_version}, but "
            f"this version reads up to format {FORMAT_VERSION}. Upgrade foodscan."
        )
    return Checkpoint(metadata, tensors)


def load_finished_run(path: Path) -> Checkpoint:
    """Read a finished run. `path` is its directory or its weights file."""
    weights_path = path if path.is_file() else path / WEIGHTS_FILE
    if weights_path.exists():
        return load_checkpoint(weights_path)
    if (path / CHECKPOINT_FILE).exists():
        raise UsageError(f"The run in {path} is not finished. Repeat its `foodscan train` command to resume it.")
    raise UsageError(f"{path} is not a training run: {WEIGHTS_FILE} is missing. Create a run with `foodscan train`.")


def load_existing_run(directory: Path, metadata: RunMetadata) -> Checkpoint | None:
    """Return the saved state of the run that `metadata` describes, or None if `directory` is new or empty.

    Raises:
        UsageError: `directory` contains a different run or unrelated files.
    """
    path = next((directory / name for name in (WEIGHTS_FILE, CHECKPOINT_FILE) if (directory / name).exists()), None)
    if path is None:
        check_directory_is_empty(directory, expected_content="a training run")
        return None
    checkpoint = load_checkpoint(path)
    saved_options = checkpoint.metadata.options
    changed_keys = [key for key, value in metadata.options.items() if saved_options.get(key) != value]
    if changed_keys:
        key = changed_keys[0]
        difference = f"a different `{key}` ({saved_options.get(key)}, not {metadata.options[key]})"
    elif checkpoint.metadata.items_fingerprint != metadata.items_fingerprint:
        difference = "different training items or initial weights"
    else:
        return checkpoint
    raise UsageError(f"{directory} contains a run with {difference}. Choose another `out=`, or delete that run.")


def load_network(run: AnyPath) -> nn.Module:
    """Return the network of a finished run, on the CPU and in evaluation mode.

    Args:
        run: The run's directory or its weights file.
    """
    return load_finished_run(Path(run)).build_network()
