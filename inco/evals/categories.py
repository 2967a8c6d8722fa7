"""The six categories of Ivison et al. Their code does not average, so the means are inco's."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean

from inco.store import digest
from inco.work import Row

CATEGORIES = {
    "factuality": ("mmlu",),
    "reasoning": ("gsm8k", "bbh"),
    "coding": ("humaneval_plus", "mbpp_plus"),
    "truthfulness": ("truthfulqa",),
    "safety": ("toxigen", "xstest"),
    "instruction_following": ("alpaca_eval", "ifeval"),
}


def category_means(results: Mapping[str, Row]) -> dict[str, Row]:
    """Of the categories that are whole, and `average` if all are. Higher is always better."""
    means = {
        category: _mean([_higher_is_better(results[name]) for name in names])
        for category, names in CATEGORIES.items()
        if results.keys() >= set(names)
    }
    if len(means) == len(CATEGORIES):
        means["average"] = _mean(list(means.values()))
    return means


def _higher_is_better(result: Row) -> Row:
    if not result["lower_is_better"]:
        return result
    sources = {"score": "score", "base": "base", "low": "high", "high": "low"}
    return result | {name: 100 - result[source] for name, source in sources.items()}


def _mean(parts: Sequence[Row]) -> Row:
    """The benchmarks have different prompts, so their errors add in squares."""
    score = fmean(part["score"] for part in parts)
    below, above = (
        math.hypot(*(part[end] - part["score"] for part in parts)) / len(parts)
        for end in ("low", "high")
    )
    return {
        "score": score,
        "base": fmean(part["base"] for part in parts),
        "low": score - below,
        "high": score + above,
        "n": sum(part["n"] for part in parts),
        "subset": any(part["subset"] for part in parts),
        "stand_ins": sorted({path for part in parts for path in part["stand_ins"]}),
        "protocol": digest([part["protocol"] for part in parts]),
    }
