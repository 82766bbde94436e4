"""The base class of the PyTorch datasets, and its in-memory cache."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import Protocol

import numpy as np
import torch
from numpy.typing import ArrayLike
from PIL import Image
from torch.utils.data import Dataset, get_worker_info

from foodscan.dataset.reader import Item
from foodscan.errors import DatasetError
from foodscan.learn.options import TrainingOptions

# Enough for Point2Volume's 4,000 foods with 20 views each, at the paper's point counts.
MAX_CACHE_BYTES = 3 * 10**9


class _HasByteSize(Protocol):
    @property
    def nbytes(self) -> int: ...


class SampleCache:
    """Caches preprocessed points between epochs. A loader's workers divide `MAX_CACHE_BYTES` between them.

    Every sample is read once per epoch, so eviction would not improve the hit rate.
    """

    def __init__(self) -> None:
        self._free_bytes = MAX_CACHE_BYTES
        self._entries: dict[Hashable, _HasByteSize] = {}

    @property
    def is_full(self) -> bool:
        """Whether the cache accepts no more entries."""
        return self._free_bytes <= 0

    def get_or_compute[Entry: _HasByteSize](self, key: Hashable, compute_entry: Callable[[], Entry]) -> Entry:
        """Return the entry for `key`, computing it on a cache miss."""
        if key in self._entries:
            return self._entries[key]  # type: ignore[return-value]
        entry, worker_info = compute_entry(), get_worker_info()
        if not self.is_full:
            self._entries[key] = entry
            self._free_bytes -= entry.nbytes * (worker_info.num_workers if worker_info else 1)
        return entry


class SampleDataset[Options: TrainingOptions](Dataset[dict[str, torch.Tensor]]):
    """One sample of float32 tensors for each view of each item.

    Args:
        items: The items, as returned by `Dataset.usable`.
        options: The network's options. Defaults to the `cpu` preset.
        training: Whether each read draws new random points and augmentations. Otherwise samples are deterministic.
    """

    options: Options

    def __init__(self, items: Sequence[Item], options: Options | None = None, *, training: bool = False) -> None:
        self.options = options or self.options
        self.training = training
        self.views = [(item, view_name) for item in items for view_name in self._list_view_names(item)]
        self._cache = SampleCache()

    def __len__(self) -> int:
        return len(self.views)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        rng = np.random.default_rng(int(torch.randint(2**62, ())) if self.training else index)
        arrays = self._build_sample(*self.views[index], rng)
        return {key: torch.tensor(array, dtype=torch.float32) for key, array in arrays.items()}

    def warm_cache(self, thread_count: int) -> None:
        """Fill the cache now, so that loader workers forked later share it instead of filling their own."""
        # One task per item: its views share points, which concurrent threads would compute twice.
        views_by_item = [list(views) for _, views in groupby(self.views, lambda view: view[0].directory)]
        with ThreadPoolExecutor(thread_count) as executor:
            list(executor.map(self._cache_views, views_by_item))

    def _cache_views(self, views: Sequence[tuple[Item, str]]) -> None:
        for item, view_name in views:
            if not self._cache.is_full:
                self._load_cached_data(item, view_name)

    def _load_cached_data(self, item: Item, view_name: str) -> object:
        """Return the deterministic part of a sample through the cache, if the dataset has such a part."""

    def _list_view_names(self, item: Item) -> list[str]:
        return list(item.cameras)

    def _build_sample(self, item: Item, view_name: str, rng: np.random.Generator) -> Mapping[str, ArrayLike]:
        raise NotImplementedError


def read_view_image(item: Item, view_name: str, layer: str) -> Image.Image:
    """Return only the `rgb` or `mask` layer of a view, which is faster than `Item.view`."""
    path = item.get_image_path(view_name, layer)
    try:
        with Image.open(path) as image:
            return image.copy()
    except OSError as error:
        raise DatasetError(f"{path} is missing or corrupt. Delete the file and run `foodscan render`.") from error
