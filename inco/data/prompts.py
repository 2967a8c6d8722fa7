"""What every dataset gives: prompts for training, and prompts that are held out."""

from dataclasses import dataclass, field
from typing import Any

from inco.chat import Messages
from inco.store import digest
from inco.work import Row


@dataclass(frozen=True)
class Split:
    train: list[Row]
    heldout: list[Row]
    skipped: dict[str, int] = field(default_factory=dict)
    """Rows of the source that gave no prompt, by reason."""


def prompt_row(messages: Messages, **extra: Any) -> Row:
    """The id follows from the text, so a prompt keeps its seeds wherever it stands in a file."""
    return {"prompt_id": digest(messages), "messages": messages, **extra}
