"""How the generation stage writes a response: an opening, if any, then the model's own tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from math import ceil
from os.path import commonprefix
from typing import TYPE_CHECKING

import numpy as np

from inco.errors import UserError
from inco.generation.backends import load_generator
from inco.generation.protocol import Generator, Request, Sampling
from inco.stages.fitting import Fitter
from inco.stages.openings import OwnDrafts
from inco.stats import derive_seed
from inco.work import Advance, Event, Row, Work, by_prompt, read_rows, shard_size

if TYPE_CHECKING:
    from inco.stages.generate import GenerateSpec


def write_together(specs: Mapping[str, "GenerateSpec"], work: Work) -> None:
    """Specs of one model, each with its shards in the named folder of the scratch."""

    @cache  # on first use: a stage whose shards are all there, or all openings, loads no weights
    def generator() -> Generator:
        spec, machine = writers[0].spec, work.machine
        longest = max(writer.longest for writer in writers)
        return load_generator(
            spec.model, spec.dtype, machine, max_length=longest, gpus=spec.gpus(machine)
        )

    def report(index: int, event: Event) -> None:
        done = sum(sizes[:index]) + (event.done or 0) * sizes[index]
        work.report(replace(event, done=done / sum(sizes)))

    writers = [_Writer(spec, generator) for spec in specs.values()]
    sizes = [len(w.prompts) * w.spec.count * w.spec.max_new_tokens for w in writers]
    replica = work.replica
    for index, (folder, writer) in enumerate(zip(specs, writers, strict=True)):
        prompts, count, scratch = writer.prompts, writer.spec.count, work.scratch / folder
        part = replace(work, scratch=scratch, replica=replica, report=partial(report, index))
        part.write_shards(prompts, writer.write, rows_per_item=count)
        # The next spec's first shard goes to the replica whose turn it is, or most would idle.
        replica = (replica - ceil(len(prompts) / shard_size(len(prompts), count))) % work.replicas


@dataclass(frozen=True)
class _Prompt:
    row: Row
    drafts: list[Row]
    length: int
    """No context of its samples is longer."""

    def __len__(self) -> int:
        return self.length


class _Writer:
    def __init__(self, spec: "GenerateSpec", generator: Callable[[], Generator]) -> None:
        self.spec, self._generator = spec, generator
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
                f"With its opening, no prompt fits the {self._fitter.context} tokens of "
                f"{spec.model.name}. Lower max_new_tokens, or shorten the prompts."
            )
        self.longest = min(len(self.prompts[-1]) + spec.max_new_tokens, self._fitter.context)

    def write(self, prompts: Sequence[_Prompt], advance: Advance) -> list[Row]:
        rows = [self._open(prompt, i) for prompt in prompts for i in range(self.spec.count)]
        contexts = [
            context for prompt in prompts for context in self._contexts(prompt.row, prompt.drafts)
        ]
        prefills = [prompt.row.get("prefill") for prompt in prompts for _ in range(self.spec.count)]
        unfinished = [
            (row, request)
            for row, request in zip(rows, map(self._request, rows, contexts), strict=True)
            if request.max_tokens > 0 and not self._chat.stopped(row["response_ids"])
        ]
        if unfinished and (sampling := self.spec.sampling):
            outputs = self._generate([request for _, request in unfinished], sampling, advance)
            for (row, _), output in zip(unfinished, outputs, strict=True):
                row["response_ids"] += output
        return list(map(self._close, rows, contexts, prefills))

    def _generate(
        self, requests: list[Request], sampling: Sampling, advance: Advance
    ) -> list[list[int]]:
        if not self.spec.choices:
            return self._generator().generate(requests, sampling, self._chat.stop_ids, advance)
        encode = partial(self._chat.tokenizer.encode, add_special_tokens=False)
        tokens = [encode(choice)[-1] for choice in self.spec.choices]
        logps = self._generator().next_logps([r.tokens for r in requests], tokens, advance)
        return [[tokens[np.argmax(row)]] for row in logps]

    def _close(self, row: Row, context: np.ndarray, prefill: str | None) -> Row:
        written = row["response_ids"]
        row = row | self._fitter.closed(written)
        if prefill:  # decoded with it, or SentencePiece would drop a space of the indentation
            given = context[len(row["prompt_ids"]) :].tolist()
            whole = self._fitter.closed(given + written)["response"]
            row["response"] = whole[len(commonprefix([whole, prefill])) :]
        end = self._first_stop(row["response"])
        if end is not None or self.spec.choices:
            row |= {"response": row["response"][:end], "finish": "stop"}
        return row

    def _prompt(self, row: Row, drafts: list[Row]) -> _Prompt:
        if rewriting := self.spec.rewriting:
            # A token has at least a byte. Requests that surely fit are encoded shard by shard.
            turns = (rewriting.request(row["messages"], draft["response"])[-1] for draft in drafts)
            most = len(row["prompt_ids"]) + max(len(turn["content"].encode()) for turn in turns)
            if most < self._fitter.context:
                return _Prompt(row, drafts, most)
        return _Prompt(row, drafts, max(map(len, self._contexts(row, drafts))))

    def _contexts(self, row: Row, drafts: list[Row]) -> list[np.ndarray]:
        """What the model reads before each sample: the prompt and any prefill, or a request."""
        if not (rewriting := self.spec.rewriting):
            context = row["prompt_ids"]
            if prefill := row.get("prefill"):
                context = np.append(context, self._chat.prefill_ids(row["messages"], prefill))
            return [context] * self.spec.count
        requests = (rewriting.request(row["messages"], draft["response"]) for draft in drafts)
        return [np.array(self._chat.prompt_ids(request), np.int32) for request in requests]

    def _open(self, prompt: _Prompt, sample: int) -> Row:
        row, opener = prompt.row, self._opener
        prefix, ids = opener(prompt.drafts[sample], row["messages"]) if opener else ("", [])
        ids = ids[: self._fitter.context - len(row["prompt_ids"])]
        return {
            "prompt_id": row["prompt_id"],
            "sample": sample,
            "source": self.spec.source,
            "prompt_ids": row["prompt_ids"],
            "response_ids": ids,
            "prefix": prefix,
            "prefix_tokens": 0 if isinstance(self.spec.opening, OwnDrafts) else len(ids),
        }

    def _request(self, row: Row, context: np.ndarray) -> Request:
        written = len(row["response_ids"])
        # A draft, its extension and its continuation must not draw the same random numbers.
        stream = (self.spec.source, written)
        return Request(
            tokens=context.tolist() + row["response_ids"],
            max_tokens=min(self.spec.max_new_tokens, self._fitter.context - len(context)) - written,
            seed=derive_seed(self.spec.seed, row["prompt_id"], row["sample"], *stream),
            opening=written,
            ended=partial(self._past_a_stop, row["response_ids"].copy())
            if self.spec.stops
            else None,
        )

    def _past_a_stop(self, opening: list[int], new: list[int]) -> bool:
        """Whether a stop string has come, and no other could still begin before it."""
        longest = max(len(stop.encode()) for stop in self.spec.stops)
        if self._first_stop(self._chat.text(new[-2 * longest - 4 :])) is None:  # a token has a byte
            return False
        text = self._chat.text(opening + new)
        first = self._first_stop(text)
        return first is not None and first + longest <= len(text)

    def _first_stop(self, text: str) -> int | None:
        return min((text.index(stop) for stop in self.spec.stops if stop in text), default=None)
