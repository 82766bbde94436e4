"""Random number generators keyed by purpose, so that results do not depend on execution order."""

import hashlib

import numpy as np


def create_rng(*key: int | str) -> np.random.Generator:
    """Return a generator seeded by a hash of `key`, as in `create_rng(seed, group, "cameras")`.

    The strings in `key` determine stored splits and samples: changing one changes existing datasets.
    """
    return np.random.default_rng(int.from_bytes(hashlib.sha256(repr(key).encode()).digest()))
