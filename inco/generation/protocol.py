"""What both generation back ends take and give."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from inco.work import Advance


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """All that shapes the distribution: no top-k, no penalty, and no default of the model's."""

    temp: float
    top_p: float

    @property
    def greedy(self) -> bool:
        return self.temp == 0


@dataclass(frozen=True, kw_only=True)
class Request:
    tokens: list[int]
    max_tokens: int
    seed: int
    opening: int = 0
    """How many of the tokens belong to the response. Samples of one prompt share the rest."""
    ended: Callable[[list[int]], bool] | None = None
    """Whether the new tokens so far are all that will be used. A back end may go on regardless."""


class Generator(Protocol):
    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        stop_ids: frozenset[int],
        advance: Advance,
    ) -> list[list[int]]:
        """The new tokens of each request, in order, with the stop token if one came."""

    def next_logps(
        self, prompts: Sequence[list[int]], tokens: Sequence[int], advance: Advance
    ) -> list[list[float]]:
        """For each prompt, the log-probability that each of the tokens comes next."""
