"""Seeds and intervals."""

import hashlib
import math
from dataclasses import dataclass
from functools import cache, lru_cache

import numpy as np
from numpy.typing import ArrayLike

BOOTSTRAP_ROUNDS = 10_000
SWEEP_ROUNDS = 2_000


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


@lru_cache(maxsize=2)
def _resamples(prompts: int) -> np.ndarray:
    """(R, P): how often each resample has each prompt. Every row of a sweep gets the same."""
    rng = np.random.default_rng(0)
    draws = (rng.integers(prompts, size=prompts) for _ in range(SWEEP_ROUNDS))
    return np.array([np.bincount(draw, minlength=prompts) for draw in draws], np.float32)


@dataclass(frozen=True)
class Estimate:
    """A mean over S seeds and P prompts, or the paired difference of two."""

    by_seed: np.ndarray
    """(S,)"""
    resampled: np.ndarray
    """(R,): the mean over seeds in each resample of the prompts."""

    @classmethod
    def of(cls, values: np.ndarray, weights: np.ndarray) -> "Estimate":
        """Both of shape (S, P)."""
        counts, weighted = _resamples(values.shape[1]), values * weights
        sums, totals = (counts @ part.T.astype(np.float32) for part in (weighted, weights))
        with np.errstate(invalid="ignore"):
            return cls(weighted.sum(axis=1) / weights.sum(axis=1), (sums / totals).mean(axis=1))

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.by_seed - other.by_seed, self.resampled - other.resampled)

    @property
    def mean(self) -> float:
        return float(self.by_seed.mean())

    def interval(self) -> tuple[float, float]:
        """95%. Resampling a few seeds would understate their spread, so they follow Student's t."""
        seeds = len(self.by_seed)
        error = self.by_seed.std(ddof=1) / math.sqrt(seeds) if seeds > 1 else 0.0
        return central_interval(self.resampled + (error * _student(seeds - 1) if error else 0.0))


@cache
def _student(degrees: int) -> np.ndarray:
    """(R,) evenly spaced quantiles."""
    from scipy.special import stdtrit

    return stdtrit(degrees, (np.arange(SWEEP_ROUNDS) + 0.5) / SWEEP_ROUNDS)
