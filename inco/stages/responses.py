"""How the generation stage writes a response: an opening, if any, then the model's own tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from inco.chat import Chat, Messages
from inco.generation.backends import load_generator
from inco.generation.protocol import Generator, Request
from inco.models.loading import context_length, load_chat
from inco.stats import derive_seed
from inco.work import Advance, Row, Work, by_prompt, read_rows

if TYPE_CHECKING:
    from inco.stages.generate import GenerateSpec


def cross(
    draft: Sequence[int], author: Chat, policy: Chat, messages: Messages
) -> tuple[str, list[int]]:
    """A draft as text, and as the policy's ids. A draft that has ended is the whole response."""
    prefix = author.prefix_text(draft)
    ended = len(draft) > 0 and draft[-1] in author.stop_ids
    return prefix, policy.opening_ids(messages, prefix) + [policy.end_id] * ended


def write_responses(spec: "GenerateSpec", work: Work) -> None:
    writer = _Writer(spec, work)
    work.write_shards(writer.prompts, writer.write, rows_per_item=spec.count)


class _Writer:
    def __init__(self, spec: "GenerateSpec", work: Work) -> None:
        self._spec, self._machine = spec, work.machine
        self._chat, self._context = load_chat(spec.model), context_length(spec.model)
        self._generator: Generator | None = None
        opening = spec.opening
        self._author = load_chat(opening.author) if opening and opening.author else None
        self._drafts = (
            by_prompt(read_rows(opening.drafts, ["prompt_id", "response_ids"])) if opening else {}
        )
        self.prompts = []
        for row in read_rows(spec.prompts):
            ids = np.array(self._chat.prompt_ids(row["messages"]), np.int32)
            drafted = opening is None or row["prompt_id"] in self._drafts
            if drafted and len(ids) <= spec.prompt_limit(self._context):
                self.prompts.append(row | {"prompt_ids": ids})
        # Shortest first, so that a shard's prompts are of like length.
        self.prompts.sort(key=lambda row: len(row["prompt_ids"]))

    def write(self, prompts: Sequence[Row], advance: Advance) -> list[Row]:
        rows = [self._open(prompt, i) for prompt in prompts for i in range(self._spec.count)]
        unfinished = [row for row in rows if self._room(row) > 0 and not self._stopped(row)]
        if unfinished and (sampling := self._spec.sampling):
            requests = [self._request(row) for row in unfinished]
            outputs = self._load().generate(requests, sampling, self._chat.stop_ids, advance)
            for row, output in zip(unfinished, outputs, strict=True):
                row["response_ids"] += output
        for row in rows:
            stopped, ids = self._stopped(row), row["response_ids"]
            row["finish"] = "stop" if stopped else "length"
            row["response"] = self._chat.text(ids[:-1] if stopped else ids)
            row["response_ids"] = np.array(ids, np.int32)
        return rows

    def _open(self, prompt: Row, sample: int) -> Row:
        prefix, ids = "", []
        if opening := self._spec.opening:
            draft = self._drafts[prompt["prompt_id"]][sample]
            ids = draft["response_ids"][: opening.tokens].tolist()
            if self._author:
                prefix, ids = cross(ids, self._author, self._chat, prompt["messages"])
        return {
            "prompt_id": prompt["prompt_id"],
            "sample": sample,
            "source": self._spec.source,
            "prompt_ids": prompt["prompt_ids"],
            "response_ids": ids,
            "prefix": prefix,
            "prefix_tokens": len(ids) if self._author else 0,
        }

    def _stopped(self, row: Row) -> bool:
        return len(row["response_ids"]) > 0 and row["response_ids"][-1] in self._chat.stop_ids

    def _room(self, row: Row) -> int:
        limit = min(self._spec.max_new_tokens, self._context - len(row["prompt_ids"]))
        return limit - len(row["response_ids"])

    def _request(self, row: Row) -> Request:
        # A draft, its extension and its continuation must not draw the same random numbers.
        stream = (self._spec.source, len(row["response_ids"]))
        return Request(
            tokens=row["prompt_ids"].tolist() + row["response_ids"],
            max_tokens=self._room(row),
            seed=derive_seed(self._spec.seed, row["prompt_id"], row["sample"], *stream),
        )

    def _load(self) -> Generator:
        """On first use: a stage whose shards are all there, or all openings, loads no weights."""
        if self._generator is None:
            spec = self._spec
            longest = min(len(self.prompts[-1]["prompt_ids"]) + spec.max_new_tokens, self._context)
            self._generator = load_generator(
                spec.model,
                spec.dtype,
                self._machine,
                max_length=longest,
                gpus=spec.gpus(self._machine),
            )
        return self._generator
