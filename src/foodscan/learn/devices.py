"""Device selection, mixed precision and `torch.distributed` set-up."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import loky
import torch
from torch import Tensor, distributed

from foodscan.errors import SetupError, UsageError

MAX_LOADER_WORKERS = 8
CPU_BFLOAT16_CAPABILITIES = ("avx512_bf16", "amx_bf16")


@dataclass(frozen=True)
class DeviceContext:
    """The device of this process, and its rank among the `world_size` processes that train together."""

    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_main_process(self) -> bool:
        """Whether this process validates, prints and writes the files."""
        return self.rank == 0

    @property
    def loader_worker_count(self) -> int:
        """The number of `DataLoader` workers. On a CPU they would only compete with the network for cores."""
        return min(MAX_LOADER_WORKERS, loky.cpu_count() // self.world_size) if self.device.type == "cuda" else 0

    def create_autocast(self, *, enabled: bool) -> torch.autocast:
        """Return a bfloat16 autocast context. It is disabled without native instructions, where it would be slower."""
        if self.device.type == "cuda":
            is_native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            is_native = self.device.type == "cpu" and any(
                map(torch.cpu.get_capabilities().get, CPU_BFLOAT16_CAPABILITIES)
            )
        return torch.autocast(self.device.type, torch.bfloat16, enabled=enabled and is_native)

    def move_to_device(self, batch: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return `batch` on the device."""
        return {key: tensor.to(self.device, non_blocking=True) for key, tensor in batch.items()}

    def broadcast_scalar(self, value: float) -> float:
        """Return the `value` of rank 0, so that all processes take the same branch."""
        if self.world_size == 1:
            return value
        tensor = torch.tensor(value, device=self.device)
        distributed.broadcast(tensor, 0)
        return tensor.item()


def select_device(device_name: str | None) -> torch.device:
    """Return the device called `device_name`. The default is a GPU if one is available."""
    try:
        device = torch.device(device_name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError as error:
        raise UsageError(f"Invalid `device=` “{device_name}”. Use a name such as cpu, cuda or cuda:1.") from error
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    try:
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise SetupError(f'Device {device} is not available to PyTorch. Use `device="cpu"`.') from error
    return device


@contextmanager
def open_device_context(device_name: str | None) -> Iterator[DeviceContext]:
    """Select the device, and join the process group if torchrun launched this process."""
    device = select_device(device_name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    context = DeviceContext(device)
    if is_distributed := distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
        context = DeviceContext(device, distributed.get_rank(), distributed.get_world_size())
    try:
        yield context
    except torch.OutOfMemoryError as error:
        raise SetupError(
            f"Device {device} is out of memory. If another job is using it, retry later or choose another `device=`. "
            "Otherwise reduce the option `batch_size`, and train into a new `out=` directory."
        ) from error
    finally:
        if is_distributed:
            distributed.destroy_process_group()
