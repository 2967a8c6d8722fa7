"""The six categories of Ivison et al. Their code does not average, so the means are inco's."""

from collections.abc import Mapping
from statistics import fmean

from inco.work import Row

CATEGORIES = {
    "factuality": ("mmlu",),
    "reasoning": ("gsm8k", "bbh"),
    "coding": ("humaneval_plus", "mbpp_plus"),
    "truthfulness": ("truthfulqa",),
    "safety": ("toxigen", "xstest"),
    "instruction_following": ("alpaca_eval", "ifeval"),
}


def category_means(results: Mapping[str, Row], figure: str = "score") -> dict[str, float]:
    """Of the categories that are whole, and `average` if all are. Higher is always better."""
    higher = {
        name: 100 - result[figure] if result["lower_is_better"] else result[figure]
        for name, result in results.items()
    }
    means = {
        category: fmean(higher[name] for name in names)
        for category, names in CATEGORIES.items()
        if higher.keys() >= set(names)
    }
    return means | ({"average": fmean(means.values())} if len(means) == len(CATEGORIES) else {})
