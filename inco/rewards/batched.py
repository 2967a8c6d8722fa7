"""What reward models share: each distinct input is scored once, in batches of like length."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import torch
from torch import Tensor

from inco.chat import Messages
from inco.models.batching import batches
from inco.work import Advance, Row

BATCH_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 16384}

Encoding = dict[str, list[int]]


class RewardModel(ABC):
    def __init__(self, dtype: str, device: str) -> None:
        # In bfloat16 a score moves with its batch by as much as rewards differ, so none is batched.
        self._budget = BATCH_TOKENS[device] if dtype == "float32" else 0

    @torch.inference_mode()
    def score(self, items: Sequence[tuple[Row, str]], advance: Advance) -> list[dict[str, float]]:
        encoded = [self._encode(prompt["messages"], response) for prompt, response in items]
        # Equal inputs are scored once, so they tie exactly.
        distinct = {tuple(encoding["input_ids"]): encoding for encoding, _ in encoded}
        rewards: dict[tuple[int, ...], float] = {}
        for batch in batches(sorted(distinct, key=len), len, self._budget):
            scores = self._forward([distinct[ids] for ids in batch])
            rewards.update(zip(batch, scores.tolist(), strict=True))
            advance(len(rewards) / len(distinct))
        return [
            {"reward": rewards[tuple(encoding["input_ids"])], "reward_input_cut": float(cut)}
            for encoding, cut in encoded
        ]

    @abstractmethod
    def _encode(self, messages: Messages, response: str) -> tuple[Encoding, bool]:
        """The model's input, and whether it had to be cut to fit."""

    @abstractmethod
    def _forward(self, batch: list[Encoding]) -> Tensor:
        """The rewards, shape (B,)."""
