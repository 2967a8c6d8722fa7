"""How the generation stage writes a response: an opening, if any, then the model's own tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from inco.errors import UserError
from inco.generation.backends import load_generator
from inco.generation.protocol import Generator, Request
from inco.stages.fitting import Fitter
from inco.stages.openings import OwnDrafts
from inco.stats import derive_seed
from inco.work import Advance, Row, Work, by_prompt, read_rows

if TYPE_CHECKING:
    from inco.stages.generate import GenerateSpec


def write_responses(spec: "GenerateSpec", work: Work) -> None:
    writer = _Writer(spec, work)
    work.write_shards(writer.prompts, writer.write, rows_per_item=spec.count)


@dataclass(frozen=True)
class _Prompt:
    row: Row
    drafts: list[Row]
    contexts: list[np.ndarray]
    """What the model reads before each sample: the prompt's ids, unless it rewrites."""

    def __len__(self) -> int:
        return max(map(len, self.contexts))


class _Writer:
    def __init__(self, spec: "GenerateSpec", work: Work) -> None:
        self._spec, self._machine = spec, work.machine
        self._fitter = Fitter(spec.model, spec.max_prompt_length)
        self._chat = self._fitter.chat
        self._opener = spec.opening.opener(self._chat) if spec.opening else None
        given = spec.opening or spec.rewriting
        drafts = by_prompt(read_rows(given.drafts, without="prompt_ids")) if given else {}
        prompts = [
            self._prompt(row, drafts.get(row["prompt_id"], []))
            for row in self._fitter.fitting(read_rows(spec.prompts))
            if not given or row["prompt_id"] in drafts
        ]
        # Shortest first, so that a shard's prompts are of like length.
        self.prompts = sorted((p for p in prompts if len(p) < self._fitter.context), key=len)
        if not self.prompts:
            raise UserError(
                f"With its draft, no prompt fits the {self._fitter.context} tokens of "
                f"{spec.model.name}. Lower max_new_tokens, or shorten the prompts."
            )

    def write(self, prompts: Sequence[_Prompt], advance: Advance) -> list[Row]:
        rows = [self._open(prompt, i) for prompt in prompts for i in range(self._spec.count)]
        contexts = [context for prompt in prompts for context in prompt.contexts]
        unfinished = [
            (row, request)
            for row, request in zip(rows, map(self._request, rows, contexts), strict=True)
            if request.max_tokens > 0 and not self._chat.stopped(row["response_ids"])
        ]
        if unfinished and (sampling := self._spec.sampling):
            requests = [request for _, request in unfinished]
            outputs = self._generator.generate(requests, sampling, self._chat.stop_ids, advance)
            for (row, _), output in zip(unfinished, outputs, strict=True):
                row["response_ids"] += output
        return [row | self._fitter.closed(row["response_ids"]) for row in rows]

    def _prompt(self, row: Row, drafts: list[Row]) -> _Prompt:
        if not (rewriting := self._spec.rewriting):
            return _Prompt(row, drafts, [row["prompt_ids"]] * self._spec.count)
        requests = (rewriting.request(row["messages"], draft["response"]) for draft in drafts)
        return _Prompt(
            row, drafts, [np.array(self._chat.prompt_ids(r), np.int32) for r in requests]
        )

    def _open(self, prompt: _Prompt, sample: int) -> Row:
        row, opener = prompt.row, self._opener
        prefix, ids = opener(prompt.drafts[sample], row["messages"]) if opener else ("", [])
        ids = ids[: self._fitter.context - len(row["prompt_ids"])]
        return {
            "prompt_id": row["prompt_id"],
            "sample": sample,
            "source": self._spec.source,
            "prompt_ids": row["prompt_ids"],
            "response_ids": ids,
            "prefix": prefix,
            "prefix_tokens": 0 if isinstance(self._spec.opening, OwnDrafts) else len(ids),
        }

    def _request(self, row: Row, context: np.ndarray) -> Request:
        written = len(row["response_ids"])
        # A draft, its extension and its continuation must not draw the same random numbers.
        stream = (self._spec.source, written)
        return Request(
            tokens=context.tolist() + row["response_ids"],
            max_tokens=min(self._spec.max_new_tokens, self._fitter.context - len(context))
            - written,
            seed=derive_seed(self._spec.seed, row["prompt_id"], row["sample"], *stream),
        )

    @cached_property
    def _generator(self) -> Generator:
        """On first use: a stage whose shards are all there, or all openings, loads no weights."""
        spec, machine = self._spec, self._machine
        longest = min(len(self.prompts[-1]) + spec.max_new_tokens, self._fitter.context)
        return load_generator(
            spec.model, spec.dtype, machine, max_length=longest, gpus=spec.gpus(machine)
        )
