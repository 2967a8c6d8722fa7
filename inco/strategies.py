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


def continuation(n_samples: int, prefix: int) -> list[Source]:
    """InCo-DPO (Section 3.4). With no prefix it is on-policy sampling, and shares its stages."""
    return [Source("continuation" if prefix else "on_policy", n_samples, prefix)]


def on_policy(n_samples: int, prefix: int) -> list[Source]:
    return [Source("on_policy", n_samples, prefix=0)]


def off_policy(n_samples: int, prefix: int) -> list[Source]:
    return [Source("off_policy", n_samples, prefix=None)]


STRATEGIES: dict[str, Callable[[int, int], list[Source]]] = {
    "continuation": continuation,
    "on_policy": on_policy,
    "off_policy": off_policy,
}


def best_and_worst(rewards: Sequence[float]) -> tuple[int, int]:
    """The pairing rule of Section 4.1. Among equal rewards the lowest index wins, as in SimPO."""
    indices = range(len(rewards))
    return max(indices, key=rewards.__getitem__), min(indices, key=rewards.__getitem__)
