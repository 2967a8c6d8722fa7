"""The default task's reward: the rules met, and a little for staying on the question."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from inco.chat import turn
from inco.rewards.protocol import Reward
from inco.rules import says_something, share_met
from inco.work import Advance, Row


@dataclass(frozen=True)
class Checks:
    ranker: Reward
    """Gives the logit of a response being relevant to a question."""
    relevance_share: float

    def score(self, items: Sequence[tuple[Row, str]], advance: Advance) -> list[dict[str, float]]:
        # The ranker sees the bare question, so repeating the rules earns nothing.
        bare = [({"messages": [turn("user", row["question"])]}, text) for row, text in items]
        scores = []
        for (row, text), ranked in zip(items, self.ranker.score(bare, advance), strict=True):
            answered = says_something(row["messages"][-1]["content"], text)
            rules = share_met(row["rules"], text) if answered else 0.0
            relevance = (1 + math.tanh(ranked["reward"] / 2)) / 2  # the sigmoid, without overflow
            reward = (1 - self.relevance_share) * rules + self.relevance_share * relevance
            scores.append({"reward": reward, "rules": rules, "relevance": relevance})
        return scores
