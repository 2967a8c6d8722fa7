"""A benchmark's score: a weighted mean of one value per prompt, in percent."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from inco.stats import bootstrap_interval, bootstrap_means, central_interval
from inco.work import Row, grouped


@dataclass(frozen=True, kw_only=True)
class Score:
    """Every metric has this form, F1 and Bradley-Terry too, so one bootstrap serves them all."""

    metric: str
    values: Mapping[str, float]
    """By item id."""
    weights: Mapping[str, float] = field(default_factory=dict)
    """By item id; 1 where there is none."""
    beside: Mapping[str, Any] = field(default_factory=dict)
    """The benchmark's other figures."""

    def items(self) -> list[Row]:
        return [
            {"id": key, "value": float(value), "weight": float(self.weights.get(key, 1))}
            for key, value in sorted(self.values.items())  # so that a file's order changes nothing
        ]

    def summary(self) -> Row:
        values, weights = np.array([(r["value"], r["weight"]) for r in self.items()]).T
        score = low = high = 0.0
        if weights.any():  # an F1 has none if nothing was refused and nothing should have been
            score, (low, high) = np.average(values, weights=weights), _interval(values, weights)
        figures = {"score": score, "low": max(low, 0), "high": min(high, 1)}
        percents = {name: 100 * float(share) for name, share in figures.items()}
        return percents | {"n": len(values), "metric": self.metric, **self.beside}


def gain(score: Score, base: Score) -> Row:
    """The difference on the items that both have, with the interval of resampling those."""
    both = sorted(score.values.keys() & base.values.keys())
    sides = [
        (np.array([s.values[key] for key in both], float), [s.weights.get(key, 1) for key in both])
        for s in (score, base)
    ]
    if not all(any(weights) for _, weights in sides):
        return {"gain": None, "gain_low": None, "gain_high": None}
    after, before = (float(np.average(values, weights=weights)) for values, weights in sides)
    low, high = central_interval(bootstrap_means(*sides[0]) - bootstrap_means(*sides[1]))
    return {"gain": 100 * (after - before), "gain_low": 100 * low, "gain_high": 100 * high}


def _interval(values: np.ndarray, weights: np.ndarray) -> tuple[float, float]:
    """Where all fail or all pass, resampling sees no doubt, so the exact binomial bound holds."""
    counted = values[weights > 0]
    unseen = 1 - 0.025 ** (1 / len(counted))
    if np.allclose(counted, 0, atol=1e-6):
        return 0, unseen
    if np.allclose(counted, 1, atol=1e-6):
        return 1 - unseen, 1
    return bootstrap_interval(values, weights)


def percent(values: Iterable[float]) -> float | None:
    """The mean, or None of no values."""
    shares = list(values)
    return 100 * float(np.mean(shares)) if shares else None


def percent_by(rows: Iterable[Row], key: str, mark: str) -> dict[str, float | None]:
    groups = sorted(grouped(rows, key).items())
    return {name: percent(row[mark] for row in group) for name, group in groups}
