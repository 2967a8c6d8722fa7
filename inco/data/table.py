"""A dataset that is rows in a file or on the Hub: its prompts, and the responses that it has."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeVar

from inco.data import layouts
from inco.data.files import File
from inco.data.hub import Hub
from inco.data.layouts import Conversation, Fields
from inco.data.prompts import Split, prompt_row
from inco.errors import UserError
from inco.files import column_name
from inco.store import digest
from inco.work import Row

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class TableDataset:
    kind: Literal["table"] = "table"
    source: File | Hub
    heldout: int = 0
    column: str | None = None
    turn_markers: bool = False
    pairs: bool = False
    """Each row is a preference pair, with an id of its own, as a prompt may have several."""

    @property
    def remote(self) -> bool:
        return isinstance(self.source, Hub) and self.source.remote

    def load(self) -> Split:
        return self._split

    @cached_property
    def _split(self) -> Split:
        """The held-out prompts are those with the lowest ids: a draw that the text alone fixes."""
        records, skipped = self._read(layouts.pair_of if self.pairs else lambda fields: [])
        if not records:
            raise UserError(f"{self.source.name} holds no prompt. {layouts.LAYOUT}.")
        rows = [prompt_row(messages) for messages, _ in records]
        prompts = {row["prompt_id"]: row for row in rows}
        heldout = {
            id_: prompts[id_] for id_ in sorted(prompts)[: self.heldout][: len(prompts) // 5]
        }
        train: dict[str, Row] = {}
        aside: dict[str, Row] = {}
        for row, (messages, pair) in zip(rows, records, strict=True):
            id_ = digest([messages, pair]) if self.pairs else row["prompt_id"]
            (aside if row["prompt_id"] in heldout else train)[id_] = row | {"prompt_id": id_}
        skipped["repeated"] = len(rows) - len(train) - len(aside)
        return Split(
            train=list(train.values()),
            heldout=list(heldout.values()),
            aside=[aside[id_] for id_ in sorted(aside)],
            skipped=dict(+skipped),
        )

    def responses(self, column: str | None) -> dict[str, list[str]]:
        """The responses to each prompt, from all of its rows."""
        found: dict[str, list[str]] = {}
        for messages, texts in self._read(lambda fields: layouts.responses_of(fields, column))[0]:
            found.setdefault(digest(messages), []).extend(texts)
        return found

    def candidates(self) -> dict[str, list[tuple[str, float | None]]]:
        """Each row's pair, chosen first, or else its published samples and their rewards."""
        if self.pairs:
            pairs = self._read(layouts.pair_of)[0]
            return {digest([m, pair]): [(text, None) for text in pair] for m, pair in pairs}
        return {digest(m): list(samples) for m, samples in self._read(layouts.samples_of)[0]}

    def _read(
        self, part: Callable[[Fields], T]
    ) -> tuple[list[tuple[Conversation, T]], Counter[str]]:
        """Each row's prompt with another part of it, and the skipped rows by reason."""
        records, skipped = [], Counter[str]()
        columns = [column_name(self.column)] if self.column else layouts.COLUMNS
        for place, row in self.source.rows(columns):
            try:
                fields = layouts.fields_of(row)
                prompt = layouts.prompt_of(fields, self.column, turn_markers=self.turn_markers)
                records.append((prompt, part(fields)))
            except layouts.Skip as skip:
                skipped[skip.args[0]] += 1
            except ValueError as error:
                raise UserError(f"{self.source.name}, {place}: {error}.") from error
        return records, skipped
