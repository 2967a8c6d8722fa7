"""What every reward takes and gives."""

from collections.abc import Sequence
from typing import Protocol

from inco.work import Advance, Row


class Reward(Protocol):
    def score(self, items: Sequence[tuple[Row, str]], advance: Advance) -> list[dict[str, float]]:
        """For each (prompt, response): `reward`, and any other measures to report beside it."""
