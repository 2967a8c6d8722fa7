"""Data construction strategies: who writes the candidates, and which two become the pair."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """`count` candidates per prompt, all written the same way."""

    name: str
    count: int
    prefix: int | None
    """Tokens that the external model writes before the policy takes over; None is all of them."""
    rewrites: bool = False
    """The policy does not continue the external model's tokens, but reads them in its prompt."""


@dataclass(frozen=True)
class Strategy:
    sources: list[Source]
    pairing: str = "best_and_worst"
    """A key of PAIRINGS."""


def continuation(n_samples: int, prefix: int) -> Strategy:
    """InCo-DPO (Section 3.4). With no prefix it is on-policy sampling, and shares its stages."""
    return Strategy([Source("continuation" if prefix else "on_policy", n_samples, prefix)])


def on_policy(n_samples: int, prefix: int) -> Strategy:
    return Strategy([Source("on_policy", n_samples, prefix=0)])


def off_policy(n_samples: int, prefix: int) -> Strategy:
    return Strategy([Source("off_policy", n_samples, prefix=None)])


def rewriting(n_samples: int, prefix: int) -> Strategy:
    """The policy writes a whole external response again (Section 3.4)."""
    return Strategy([Source("rewriting", n_samples, prefix=None, rewrites=True)])


def hybrid(n_samples: int, prefix: int) -> Strategy:
    """WPO's data (Section 4.1): one of the candidates is the external model's."""
    return Strategy([Source("on_policy", n_samples - 1, 0), Source("off_policy", 1, None)])


def constrained(n_samples: int, prefix: int) -> Strategy:
    """Hybrid's candidates, of which the external one must be chosen (Appendix F)."""
    return Strategy(hybrid(n_samples, prefix).sources, pairing="external_and_worst")


STRATEGIES: dict[str, Callable[[int, int], Strategy]] = {
    strategy.__name__: strategy
    for strategy in (continuation, on_policy, off_policy, rewriting, hybrid, constrained)
}


def best_and_worst(rewards: Sequence[float]) -> tuple[int, int]:
    """The pairing rule of Section 4.1. Among equal rewards the lowest index wins, as in SimPO."""
    indices = range(len(rewards))
    return max(indices, key=rewards.__getitem__), min(indices, key=rewards.__getitem__)


def external_and_worst(rewards: Sequence[float]) -> tuple[int, int]:
    """The last candidate against the worst of the others."""
    return len(rewards) - 1, best_and_worst(rewards[:-1])[1]


def as_given(rewards: Sequence[float]) -> tuple[int, int]:
    """A ready-made pair, which has no rewards."""
    return 0, 1


PAIRINGS: dict[str, Callable[[Sequence[float]], tuple[int, int]]] = {
    rule.__name__: rule for rule in (best_and_worst, external_and_worst, as_given)
}
