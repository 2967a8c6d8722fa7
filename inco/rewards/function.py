"""A user's Python function as the reward."""

import reprlib
from collections.abc import Sequence
from typing import SupportsFloat

from inco.errors import UserError
from inco.functions import Function
from inco.work import Advance, Row


class OwnReward:
    def __init__(self, function: Function) -> None:
        self._name, self._call = function.name, function.load()

    def score(self, items: Sequence[tuple[Row, str]], advance: Advance) -> list[dict[str, float]]:
        scores = []
        for prompt, response in items:
            # A copy, as a prompt's candidates share its messages.
            reward = self._call([dict(message) for message in prompt["messages"]], response)
            if not isinstance(reward, SupportsFloat):
                raise UserError(
                    f"The reward {self._name} returned {reprlib.repr(reward)}. It must return a "
                    "number."
                )
            scores.append({"reward": float(reward)})
        return scores
