"""Seeds and intervals."""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

BOOTSTRAP_ROUNDS = 10_000


def derive_seed(*parts: object) -> int:
    """A 63-bit seed that depends on every part, the same in every process."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1


def bootstrap_interval(values: ArrayLike, weights: ArrayLike = 1.0) -> tuple[float, float]:
    """The 95% percentile interval of the weighted mean, resampling the values."""
    return central_interval(bootstrap_means(values, weights))


def bootstrap_means(values: ArrayLike, weights: ArrayLike) -> np.ndarray:
    """NaN where a resample has no weight. Samples of one length get the same draws."""
    sample, weight = np.broadcast_arrays(np.asarray(values, float), np.asarray(weights, float))
    weighted, rng, means = sample * weight, np.random.default_rng(0), []
    for _ in range(BOOTSTRAP_ROUNDS // 100):  # in blocks, to bound memory
        picks = rng.choice(len(sample), (100, len(sample)))
        with np.errstate(invalid="ignore"):
            means.append(weighted[picks].sum(axis=1) / weight[picks].sum(axis=1))
    return np.concatenate(means)


def central_interval(draws: np.ndarray) -> tuple[float, float]:
    low, high = np.nanquantile(draws, [0.025, 0.975])
    return float(low), float(high)
