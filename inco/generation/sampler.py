"""The PyTorch back end: transformers' own modules, with inco's cache and token picking."""

import math
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from random import Random
from typing import Any

import torch

from inco.generation.cache import Cache, cache_shape
from inco.generation.picking import logps_of, pick
from inco.generation.protocol import Request, Sampling
from inco.models.batching import batches
from inco.models.onednn import pack_linears
from inco.work import Advance

MAX_ROWS = 256
PREFILL_TOKENS = 512  # new tokens per prefill pass; its attention grows with their square
CACHE_BYTES = 4 * 2**30  # if every row runs to its limit; on a GPU, half of what the weights leave


class Sampler:
    def __init__(self, network: Any) -> None:
        self._network = network
        budget = CACHE_BYTES
        if network.device.type == "cuda":
            total = torch.cuda.get_device_properties(network.device).total_memory
            budget = (total - network.get_memory_footprint()) // 2
        token_bytes = 2 * math.prod(cache_shape(network.config)) * network.dtype.itemsize
        self._cache_tokens = budget // token_bytes
        pack_linears(network)

    @torch.inference_mode()
    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        stop_ids: frozenset[int],
        advance: Advance,
    ) -> list[list[int]]:
        outputs: list[list[int]] = [[] for _ in requests]
        total = left = sum(request.max_tokens for request in requests)
        for batch in self._batches(requests):
            rows = [(requests[index], outputs[index]) for index in batch]
            for settled in self._decode(rows, sampling, stop_ids):
                left -= settled
                advance(1 - left / total)
        return outputs

    @torch.inference_mode()
    def next_logps(
        self, prompts: Sequence[list[int]], tokens: Sequence[int], advance: Advance
    ) -> list[list[float]]:
        requests = [Request(tokens=prompt, max_tokens=1, seed=0) for prompt in prompts]
        logps: dict[int, list[float]] = {}
        for batch in self._batches(requests):
            cache = self._prefill([requests[index] for index in batch])
            last = torch.tensor([prompts[index][-1] for index in batch]).to(self._network.device)
            logits = self._network(**cache.step(last)).logits[:, 0]
            logps.update(zip(batch, logps_of(logits, tokens), strict=True))
            advance(len(logps) / len(prompts))
        return [logps[index] for index in range(len(prompts))]

    def _batches(self, requests: Sequence[Request]) -> Iterator[list[int]]:
        """Prompts of like length, in batches that fit the cache. Equal prompts are neighbours."""
        order = sorted(range(len(requests)), key=lambda i: -len(requests[i].tokens))
        room = max((request.max_tokens for request in requests), default=0)
        while order:
            longest = len(requests[order[0]].tokens)
            rows = min(max(self._cache_tokens // (longest + room), 1), MAX_ROWS)
            # Every row attends over the longest one's columns, so much shorter rows wait.
            batch = [i for i in order[:rows] if longest - len(requests[i].tokens) <= max(room, 96)]
            yield sorted(batch, key=lambda i: requests[i].tokens)
            order = order[len(batch) :]

    def _decode(
        self, rows: list[tuple[Request, list[int]]], sampling: Sampling, stop_ids: frozenset[int]
    ) -> Iterator[int]:
        """Fill each row's output. Yields, per step, the tokens written or saved by a stop."""
        cache = self._prefill([request for request, _ in rows])
        streams = [Random(request.seed) for request, _ in rows]
        tokens = torch.tensor([request.tokens[-1] for request, _ in rows]).to(self._network.device)
        while rows:
            logits = self._network(**cache.step(tokens)).logits[:, 0]
            tokens = pick(logits, sampling, streams)
            finished, settled = set(), len(rows)
            for row, ((request, output), token) in enumerate(
                zip(rows, tokens.tolist(), strict=True)
            ):
                output.append(token)
                if token in stop_ids or len(output) == request.max_tokens:
                    finished.add(row)
                    settled += request.max_tokens - len(output)
            if finished:
                order = cache.drop(finished)
                rows, streams = [rows[i] for i in order], [streams[i] for i in order]
                tokens = tokens[order]
            yield settled

    def _prefill(self, requests: Sequence[Request]) -> Cache:
        """A cache of all but each prompt's last token, which the first step reads."""
        known = [request.tokens[:-1] for request in requests]
        room = max(request.max_tokens for request in requests)
        cache = Cache(self._network, [len(tokens) for tokens in known], room)
        new_tokens = [
            len(tokens) - len(commonprefix([before, tokens]))
            for before, tokens in zip([[], *known], known, strict=False)
        ]
        for rows in batches(range(len(known)), new_tokens.__getitem__, PREFILL_TOKENS):
            if any(sequences := [known[row] for row in rows]):
                self._network.base_model(**cache.prefill(rows[0], sequences))
        return cache
