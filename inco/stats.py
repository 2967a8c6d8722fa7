"""Seeds and intervals."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

BOOTSTRAP_ROUNDS = 10_000


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on every part, the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def bootstrap_interval(values: ArrayLike) -> tuple[float, float]:
    """The 95% percentile interval of the mean, resampling the values."""
    sample = np.asarray(values, dtype=float)
    rng = np.random.default_rng(0)
    means = [
        rng.choice(sample, (100, len(sample))).mean(axis=1)  # in blocks, to bound memory
        for _ in range(BOOTSTRAP_ROUNDS // 100)
    ]
    low, high = np.quantile(means, [0.025, 0.975])
    return float(low), float(high)
