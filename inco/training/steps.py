"""Which pairs each optimizer step sees, and how they are dealt to ranks and forward passes."""

import heapq
import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import numpy as np

from inco.errors import UserError
from inco.functions import Function
from inco.objectives import OBJECTIVES, Objective, inputs_of
from inco.stats import derive_seed


@dataclass(frozen=True, kw_only=True)
class Lora:
    rank: int
    alpha: float


@dataclass(frozen=True, kw_only=True)
class Recipe:
    objective: str | Function
    settings: dict[str, Any]
    """The objective's keyword arguments."""
    lr: float
    epochs: int
    batch_size: int
    warmup: float
    max_grad_norm: float
    seed: int
    lora: Lora | None = None

    @property
    def loss(self) -> Objective:
        objective = self.objective
        return OBJECTIVES[objective] if isinstance(objective, str) else objective.load()

    @property
    def inputs(self) -> frozenset[str]:
        return inputs_of(self.loss)

    def steps(self, pairs: int) -> int:
        return self.epochs * math.ceil(pairs / self.batch_size)

    def warmup_steps(self, pairs: int) -> int:
        return math.ceil(self.steps(pairs) * self.warmup)

    def refuse_too_few(self, pairs: int) -> None:
        if pairs == 1 and "step_kl" in self.inputs:
            raise UserError("KTO puts responses under other prompts, so it needs at least 2 pairs.")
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
    masked: list[int]
    """Tokens at the start of the response that the loss leaves out."""
    ref_logps: list[float] | None = None
    mismatched: "Pair | None" = None
    """The same prompt with another pair's responses."""

    @property
    def lengths(self) -> list[int]:
        """The tokens in the loss; at least 1, to divide by."""
        return [max(len(r) - n, 1) for r, n in zip(self.responses, self.masked, strict=True)]

    def __len__(self) -> int:
        return len(self.prompt) + sum(map(len, self.responses))


@dataclass(frozen=True)
class MicroBatch:
    pairs: list[Pair]
    """May be empty: every rank makes the same number of passes, or ZeRO would hang."""
    step: list[Pair]
    """The pairs of the whole step, over all ranks."""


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
            MicroBatch(hand, step)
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
