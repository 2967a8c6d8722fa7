"""The PyTorch back end for other architectures: transformers' `generate`, with inco's picking."""

from collections.abc import Sequence
from random import Random
from typing import Any

import torch
from torch import Tensor
from transformers import GenerationConfig

from inco.generation.picking import logps_of, pick
from inco.generation.protocol import Request, Sampling
from inco.work import Advance

MAX_ROWS = 32


class PlainSampler:
    def __init__(self, network: Any) -> None:
        self._network = network
        network.generation_config = GenerationConfig()  # or the model's own penalties would apply

    @torch.inference_mode()
    def generate(
        self,
        requests: Sequence[Request],
        sampling: Sampling,
        stop_ids: frozenset[int],
        advance: Advance,
    ) -> list[list[int]]:
        # Only rows of one shape share a batch: not every architecture ignores padding.
        shapes: dict[tuple[int, int], list[int]] = {}
        for index, request in enumerate(requests):
            shapes.setdefault((len(request.tokens), request.max_tokens), []).append(index)
        outputs: dict[int, list[int]] = {}
        for indices in shapes.values():
            for start in range(0, len(indices), MAX_ROWS):
                batch = indices[start : start + MAX_ROWS]
                rows = self._generate([requests[index] for index in batch], sampling, stop_ids)
                outputs.update(zip(batch, rows, strict=True))
                advance(len(outputs) / len(requests))
        return [outputs[index] for index in range(len(requests))]

    @torch.inference_mode()
    def next_logps(
        self, prompts: Sequence[list[int]], tokens: Sequence[int], advance: Advance
    ) -> list[list[float]]:
        logps: list[list[float]] = []
        for prompt in prompts:
            logits = self._network(torch.tensor([prompt], device=self._network.device)).logits
            logps += logps_of(logits[:, -1], tokens)
            advance(len(logps) / len(prompts))
        return logps

    def _generate(
        self, requests: Sequence[Request], sampling: Sampling, stop_ids: frozenset[int]
    ) -> list[list[int]]:
        streams = [Random(request.seed) for request in requests]

        def only_the_picked(_: Tensor, logits: Tensor) -> Tensor:
            picked = pick(logits, sampling, streams)[:, None]
            return torch.full_like(logits, -torch.inf).scatter_(-1, picked, 0)

        prompts = torch.tensor(
            [request.tokens for request in requests], device=self._network.device
        )
        rows = self._network.generate(
            prompts,
            attention_mask=torch.ones_like(prompts),
            do_sample=False,
            logits_processor=[only_the_picked],
            max_new_tokens=requests[0].max_tokens,
            eos_token_id=sorted(stop_ids) or None,
            pad_token_id=0,
        )[:, prompts.shape[1] :].tolist()
        ends = [next((i + 1 for i, t in enumerate(row) if t in stop_ids), None) for row in rows]
        return [row[:end] for row, end in zip(rows, ends, strict=True)]
