"""Held-out prompts: the trained model against the untrained one, by the training reward."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from inco.stats import bootstrap_interval
from inco.work import Row


def compare(trained: Sequence[Row], base: Sequence[Row], measures: Sequence[str]) -> dict[str, Any]:
    """From both models' judged answers, in the same order. Intervals resample prompts."""
    rewards, base_rewards = (np.array([r["reward"] for r in rows]) for rows in (trained, base))
    same = [a["response"] == b["response"] for a, b in zip(trained, base, strict=True)]
    gains = np.where(same, 0, rewards - base_rewards)  # rounding must not decide between equals
    wins = (np.sign(gains) + 1) / 2  # a tie is half a win
    result: dict[str, Any] = {"n": len(rewards), "base": float(base_rewards.mean())}
    for name, prefix, values in (
        ("score", "", rewards),
        ("gain", "gain_", gains),
        ("win_rate", "win_rate_", wins),
    ):
        low, high = bootstrap_interval(values)
        result |= {name: float(values.mean()), f"{prefix}low": low, f"{prefix}high": high}
    for prefix, rows in (("", trained), ("base_", base)):
        result[f"{prefix}length"] = float(np.mean([len(row["response_ids"]) for row in rows]))
        result |= {prefix + name: float(np.mean([row[name] for row in rows])) for name in measures}
    return result


def typical(trained: Sequence[Row], base: Sequence[Row]) -> int:
    """Of the answers that changed, the one with the median gain: an example, not a showpiece."""
    changed = [i for i, row in enumerate(trained) if row["response"] != base[i]["response"]] or [0]
    changed.sort(key=lambda i: trained[i]["reward"] - base[i]["reward"])
    return changed[len(changed) // 2]
