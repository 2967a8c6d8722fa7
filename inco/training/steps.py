"""Which pairs each optimizer step sees, and how they are dealt to ranks and forward passes."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import numpy as np

from inco.errors import UserError
from inco.stats import derive_seed


@dataclass(frozen=True, kw_only=True)
class Recipe:
    objective: str
    settings: dict[str, float]
    """The objective's keyword arguments."""
    lr: float
    epochs: int
    batch_size: int
    warmup: float
    max_grad_norm: float
    seed: int

    def steps(self, pairs: int) -> int:
        return self.epochs * math.ceil(pairs / self.batch_size)

    def warmup_steps(self, pairs: int) -> int:
        return math.ceil(self.steps(pairs) * self.warmup)

    def refuse_idle_run(self, pairs: int) -> None:
        if self.steps(pairs) == self.warmup_steps(pairs) == 1:
            raise UserError(
                f"At most {pairs} pairs with train.batch_size={self.batch_size} and train.epochs=1 "
                "make one step, which the warm-up takes at a rate of 0, so no weight would change. "
                "Lower train.batch_size, raise train.epochs or set train.warmup=0."
            )


@dataclass(frozen=True, kw_only=True)
class Pair:
    """Each list holds the chosen response's value, then the rejected one's."""

    prompt: np.ndarray
    responses: list[np.ndarray]
    ref_logps: list[float]
    masked: list[int]
    """Tokens at the start of the response that the loss leaves out."""

    def __len__(self) -> int:
        return len(self.prompt) + sum(map(len, self.responses))


@dataclass(frozen=True)
class MicroBatch:
    pairs: list[Pair]
    """May be empty: every rank makes the same number of passes, or ZeRO would hang."""
    step_pairs: int
    """The pairs in the whole step, over all ranks."""


class Schedule:
    """A run's steps are the same on any machine. Only their split into passes differs."""

    def __init__(
        self, pairs: Sequence[Pair], recipe: Recipe, *, ranks: int, micro_tokens: int
    ) -> None:
        self.recipe, self.ranks = recipe, ranks
        self.steps = _order_steps(pairs, recipe)
        self.warmup_steps = recipe.warmup_steps(len(pairs))
        self.passes = _passes_per_step(self.steps, ranks, micro_tokens)

    def of_rank(self, rank: int) -> list[MicroBatch]:
        return [
            MicroBatch(hand, len(step))
            for step in self.steps
            for hand in _deal(step, self.ranks * self.passes)[rank :: self.ranks]
        ]


def _order_steps(pairs: Sequence[Pair], recipe: Recipe) -> list[list[Pair]]:
    """Every pair once per epoch, in an order that only the seed decides."""
    steps = []
    for epoch in range(recipe.epochs):
        order = Random(derive_seed(recipe.seed, "epoch", epoch)).sample(pairs, len(pairs))
        steps += [order[i : i + recipe.batch_size] for i in range(0, len(order), recipe.batch_size)]
    return steps


def _deal(step: Sequence[Pair], hands: int) -> list[list[Pair]]:
    """Split a step into hands of like token counts: the longest pair to the lightest hand."""
    dealt: list[list[Pair]] = [[] for _ in range(hands)]
    loads = [(0, hand) for hand in range(hands)]
    for pair in sorted(step, key=len, reverse=True):
        load, hand = loads[0]
        dealt[hand].append(pair)
        heapq.heapreplace(loads, (load + len(pair), hand))
    return dealt


def _passes_per_step(steps: Sequence[Sequence[Pair]], ranks: int, micro_tokens: int) -> int:
    """The forward passes per rank that keep every pass within `micro_tokens`, or to one pair."""
    passes = 1
    for step in steps:
        while any(
            len(hand) > 1 and sum(map(len, hand)) > micro_tokens
            for hand in _deal(step, ranks * passes)
        ):
            passes += 1
    return passes
