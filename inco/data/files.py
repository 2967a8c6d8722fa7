"""The rows of a user's file of prompts."""

import json
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inco.errors import UserError
from inco.files import Cells, Rows, read_file, suffix_of
from inco.store import Input

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".txt")
MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


@dataclass(frozen=True, kw_only=True)
class File(Input):
    kind: Literal["file"] = "file"
    path: Path

    @property
    def name(self) -> str:
        return str(self.path)

    def rows(self, columns: Sequence[str]) -> Rows:
        """A header names one of the `columns`. Bare texts are rows of the first."""
        if suffix_of(self.path) not in SUFFIXES:
            raise UserError(
                f"dataset.path={self.path} is of no kind that inco reads. Save it as one of "
                f"{', '.join(SUFFIXES)}."
            )
        self.refuse_if_edited()
        for place, row in read_file(self.path, columns, numbers=False):
            if isinstance(row, Cells):
                row = {name: _typed(text) for name, text in row.items()}
            yield place, {columns[0]: row} if isinstance(row, str) else row


def _typed(text: str) -> Any:
    """A cell without what the editor or the system added to it, or the messages that it spells."""
    if MESSAGES.match(text.lstrip()):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            return [text]  # such as Python's spelling: refused as a message, if the column is used
    text = unicodedata.normalize("NFC", re.sub(r"\r\n?", "\n", text))
    return text if "\n" in text else text.strip()  # several lines may be indented code
