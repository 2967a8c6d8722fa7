"""What every dataset gives: prompts for training, and prompts that are held out."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from inco.chat import Messages
from inco.store import digest
from inco.work import Row


@dataclass(frozen=True, kw_only=True)
class Split:
    train: list[Row]
    heldout: list[Row]
    aside: list[Row]
    """The training rows that the held-out prompts are, when nothing is evaluated on them."""
    skipped: dict[str, int] = field(default_factory=dict)
    """Rows of the source that gave no prompt, by reason."""


def prompt_row(messages: Messages, **extra: Any) -> Row:
    """The id follows from the text, so a prompt keeps its seeds wherever it stands in a file."""
    return {"prompt_id": digest(messages), "messages": messages, **extra}


def without_questions(rows: Sequence[Row], questions: Iterable[str]) -> list[Row]:
    """The prompts in which no user turn is one of the questions, whatever its case and spacing."""
    known = set(map(_plain, questions))
    return [
        row
        for row in rows
        if not any(m["role"] == "user" and _plain(m["content"]) in known for m in row["messages"])
    ]


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())
