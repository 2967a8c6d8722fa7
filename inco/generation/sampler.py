"""The PyTorch back end: transformers' own modules, with inco's cache and token picking."""

import math
from collections.abc import Iterator, Sequence
from os.path import commonprefix
from random import Random
from typing import Any

import torch

from inco.generation.cache import GROWTH, Cache, cache_shape, shared_part
from inco.generation.picking import logps_of, pick
from inco.generation.protocol import Request, Sampling
from inco.models.batching import batches
from inco.models.onednn import pack_linears
from inco.work import Advance

MAX_ROWS = 512
PREFILL_TOKENS = 1024  # new tokens per prefill pass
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
        # A second batch reads the weights again at each step, which costs as much as this padding.
        self._spare_tokens = network.get_memory_footprint() // token_bytes // 2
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
        prompts = [shared_part(request) for request in requests]
        order = sorted(range(len(requests)), key=lambda i: (-len(prompts[i]), prompts[i]))
        room = GROWTH + max((r.opening + r.max_tokens for r in requests), default=0)
        while order:
            longest, distinct, size = len(prompts[order[0]]), set[tuple[int, ...]](), 0
            for index in order[:MAX_ROWS]:
                if size and (len(distinct) + 1) * longest + (size + 1) * room > self._cache_tokens:
                    break
                distinct.add(prompts[index])
                size += 1
            shortest = self._shortest_to_keep(sorted(map(len, distinct), reverse=True))
            batch = [i for i in order[:size] if len(prompts[i]) >= shortest]
            yield sorted(batch, key=lambda i: prompts[i])
            order = order[len(batch) :]

    def _shortest_to_keep(self, lengths: list[int]) -> int:
        """Every prompt is padded to the first. Those that save enough by it get a later batch."""
        saved, cut = max(((lengths[0] - n) * (len(lengths) - i), i) for i, n in enumerate(lengths))
        return self._shortest_to_keep(lengths[:cut]) if saved > self._spare_tokens else lengths[-1]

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
                ended = token in stop_ids or (request.ended and request.ended(output))
                if ended or len(output) == request.max_tokens:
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
        cache = Cache(self._network, requests)
        new_tokens = [
            len(tokens) - len(commonprefix([before, tokens]))
            for before, tokens in zip([[], *known], known, strict=False)
        ]
        # A long prompt leaves room for its other samples, which would else compute it again.
        sizes = [min(count, PREFILL_TOKENS * 3 // 4) for count in new_tokens]
        for rows in batches(range(len(known)), sizes.__getitem__, PREFILL_TOKENS):
            if any(sequences := [known[row] for row in rows]):
                self._network.base_model(**cache.prefill(rows[0], sequences))
        return cache
