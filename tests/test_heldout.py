import numpy as np
import pytest
from scipy.stats import bootstrap

from inco.evals.heldout import compare
from inco.stats import bootstrap_interval


def answers(*rows):
    return [{"response": t, "response_ids": list(t), "reward": r, "rules": r / 2} for t, r in rows]


def test_the_comparison_by_hand():
    trained = answers(("aaa", 1.0), ("b", 0.2), ("c", 0.5), ("ddd", 0.7 + 1e-9))
    base = answers(("e", 0.0), ("f", 0.4), ("g", 0.1), ("ddd", 0.7))

    result = compare(trained, base, ["rules"])

    expected = {"n": 4, "score": 0.6, "base": 0.3, "gain": 0.3, "win_rate": 2.5 / 4}
    expected |= {"length": 2, "base_length": 1.5, "rules": 0.3, "base_rules": 0.15}
    assert {key: result[key] for key in expected} == pytest.approx(expected)
    assert result["low"] < 0.6 < result["high"]
    assert result["gain_low"] < 0.3 < result["gain_high"]


def test_the_interval_agrees_with_scipy():
    values = np.random.default_rng(1).exponential(size=160)

    theirs = bootstrap([values], np.mean, method="percentile", rng=2).confidence_interval

    assert bootstrap_interval(values) == pytest.approx(theirs, abs=0.01)
