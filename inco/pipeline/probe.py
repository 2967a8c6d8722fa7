"""`prefix=auto`: choosing k from the candidates of a few prompts, with no training."""

from collections.abc import Mapping, Sequence

import pandas as pd

from inco.pipeline.plan import Data
from inco.stats import bootstrap_interval
from inco.work import TABLE, Row


def prompt_means(data: Data) -> pd.DataFrame:
    """The mean `reward` and `weight` of each prompt whose every candidate is weighed."""
    columns = ["candidate", "prompt_id", "reward"]
    candidates = pd.read_parquet(data.candidates.path / TABLE, columns=columns)
    weights = pd.read_parquet(
        data.weights.path / TABLE, columns=["candidate", "surveyed", "weight"]
    )
    surveyed = candidates.merge(weights[weights["surveyed"]]).astype({"reward": float})
    return surveyed.groupby("prompt_id")[["reward", "weight"]].mean()


def frontier(probes: Mapping[int, Data]) -> list[Row]:
    """Each prefix's reward and weight on the prompts that all have, with 95% intervals."""
    means = pd.concat({k: prompt_means(data) for k, data in probes.items()}, axis=1, join="inner")
    points = []
    for k in sorted(probes):
        point: Row = {"prefix": k, "prompts": len(means)}
        for name in ("reward", "weight"):
            low, high = bootstrap_interval(values := means[k][name].to_numpy())
            point |= {name: float(values.mean()), f"{name}_low": low, f"{name}_high": high}
        points.append(point)
    return points


def choose(points: Sequence[Row], budget: float) -> Row:
    """The highest reward that loses at most `budget` of the shortest prefix's weight."""
    floor = (1 - budget) * points[0]["weight"]
    best = max((point for point in points if point["weight"] >= floor), key=lambda p: p["reward"])
    return {"prefix": best["prefix"], "least_weight": floor, "frontier": list(points)}
