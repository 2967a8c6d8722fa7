"""What a benchmark is: its items, its requests to a model and a judge, and its scorer.

One record follows an answer through: an item's fields, then `response`, then the verdicts of a
judge or the marks of a rule. A line of an official file becomes such a record too.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from inco.chat import Messages, turn
from inco.evals.scores import Score
from inco.evals.sources import Sources
from inco.evals.tables import Line
from inco.stats import derive_seed
from inco.work import Advance, Row, grouped


@dataclass(frozen=True, kw_only=True)
class Decoding:
    max_new_tokens: int
    temp: float = 0.0
    top_p: float = 1.0
    samples: int = 1
    stops: tuple[str, ...] = ()
    """The response ends before the first of these."""
    choices: tuple[str, ...] = ()
    """The response is the last token of one of these."""


@dataclass(frozen=True, kw_only=True)
class Question:
    """One call to a judge, in the form that each kind of judge needs."""

    field: str
    """Where the verdict goes in the record."""
    messages: Messages = ()
    """For a chat model."""
    max_tokens: int = 1
    options: tuple[str, str] | None = None
    """The chat model writes one token, and the odds of these two are its reply."""
    reminder: str | None = None
    """Said once to a chat model that gave no verdict."""
    contest: tuple[str, str, str] | None = None
    """For a reward model: a prompt and two answers."""
    text: str = ""
    """For a tuned model."""


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str = ""
    chance: float | None = None
    """The probability of the first option or answer, or of a tuned model's yes."""


class Benchmark(ABC):
    name: ClassVar[str]
    size: ClassVar[int]
    """The items of the whole benchmark."""
    decoding: ClassVar[Decoding]
    item_files: ClassVar[tuple[str, ...]]
    scoring_files: ClassVar[tuple[str, ...]] = ()
    """Both are patterns of paths in pins.csv."""
    export_name: ClassVar[str]
    lower_is_better: ClassVar[bool] = False

    def __init__(self, sources: Sources) -> None:
        self.sources = sources

    @abstractmethod
    def items(self) -> list[Row]:
        """Each made by `item`."""

    @abstractmethod
    def score(self, records: Sequence[Row]) -> Score:
        """From records that have their verdicts or marks."""

    @abstractmethod
    def read(self, lines: Sequence[Line]) -> list[Row]:
        """The records of an official file."""

    @abstractmethod
    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        """The rows of an official file."""

    def export_answers(self, records: Sequence[Row], model: str) -> dict[str, list[Row]]:
        """By file name, where answers have an official format apart from the judgments."""
        return {}

    def check(self) -> None:
        """Refuse now what would fail after the answers are written."""
        self.check_files()

    def check_files(self) -> None:
        """Fetch what judging and scoring read, and note the stand-ins among it."""
        for pattern in self.scoring_files:
            for path in self.sources.required(pattern):
                self.sources.file(path)

    def select(self, limit: int | None) -> list[Row]:
        """A fixed draw, in proportion from each group. A larger limit only adds items."""
        items, place = self.items(), {}
        for group in grouped(items, "group").values():
            group.sort(key=lambda row: derive_seed(row["id"]))
            for rank, row in enumerate(group):
                place[row["id"]] = rank / len(group), derive_seed(row["id"])
        chosen = set(sorted(place, key=place.__getitem__)[:limit])
        return [row for row in items if row["id"] in chosen]

    def summary(self, score: Score) -> Row:
        return score.summary() | {
            "lower_is_better": self.lower_is_better,
            "total": self.size,
            "subset": len(score.values) < self.size,
            "stand_ins": sorted(self.sources.stand_ins),
        }


class Checked(Benchmark):
    """A rule marks the answers."""

    @abstractmethod
    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        """The records with their marks."""


class Judged(Benchmark):
    """A model judges the answers. A verdict that could not be had is None."""

    fields: ClassVar[tuple[str, ...]]
    """The verdicts of a record. `eval.FIELD_judge` names a tuned model for one."""
    pairwise: ClassVar[bool] = False
    """Whether two answers are compared, which a reward model can do."""
    weighs: ClassVar[bool] = False
    """Whether the questions have `options`, which need the judge's probabilities."""
    call_tokens: ClassVar[tuple[int, int]]
    """Roughly what a call reads besides the answer, and the most that it writes."""

    @abstractmethod
    def questions(self, record: Row) -> list[Question]: ...

    @abstractmethod
    def verdict(self, question: Question, reply: Reply) -> Any:
        """None if the reply holds none."""

    def unfinished(self, reply: Reply) -> bool:
        """Whether the question's `reminder` may still bring a verdict."""
        return False


def item(key: object, request: str, *, prefill: str = "", group: str = "", **fields: Any) -> Row:
    """`request` is the user's turn, and `prefill` opens the assistant's.

    Among the fields, `question` is the item's own text, without shots or instructions.
    """
    row = {"id": str(key), "messages": [turn("user", request)], "prefill": prefill, "group": group}
    return row | {"question": request} | fields


def odds(top_tokens: Mapping[str, float], options: tuple[str, str]) -> float | None:
    """The first option's share of the two options' probability. A missing token counts as 0."""
    first, second = (top_tokens.get(option, 0.0) for option in options)
    return first / (first + second) if first + second else None


def fill(template: str, **fields: str) -> str:
    """In one pass, so that braces in a field's text stay text."""
    return re.sub(r"\{(\w+)\}", lambda found: fields.get(found[1], found[0]), template)
