"""What reward models share: each distinct input is scored once, and so is a prompt."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor

from inco.chat import Messages
from inco.models.batching import batches
from inco.models.packing import Packed
from inco.work import Advance, Row

BATCH_TOKENS = {"cpu": 2048, "mps": 4096, "cuda": 16384}

Encoding = dict[str, list[int]]
Ids = tuple[int, ...]


class RewardModel(ABC):
    def __init__(self, dtype: str, device: str, *, packed: bool) -> None:
        """A `packed` model's pass has responses to one prompt; another's, those of like length."""
        self._packed = packed
        # In bfloat16, padding moves a score by as much as rewards differ, so none is padded.
        self._budget = BATCH_TOKENS[device] if packed or dtype == "float32" else 0

    @torch.inference_mode()
    def score(self, items: Sequence[tuple[Row, str]], advance: Advance) -> list[dict[str, float]]:
        encoded = [self._encode(prompt["messages"], response) for prompt, response in items]
        # Equal inputs are scored once, so they tie exactly.
        distinct = {tuple(encoding["input_ids"]): encoding for encoding, _ in encoded}
        rewards: dict[Ids, float] = {}
        prompts = {
            tuple(encoding["input_ids"]): str(prompt["messages"])
            for (prompt, _), (encoding, _) in zip(items, encoded, strict=True)
        }
        for batch in self._batches(prompts):
            scores = self._forward([distinct[ids] for ids in batch])
            rewards.update(zip(batch, scores.tolist(), strict=True))
            advance(len(rewards) / len(distinct))
        return [
            {"reward": rewards[tuple(encoding["input_ids"])], "reward_input_cut": float(cut)}
            for encoding, cut in encoded
        ]

    def _batches(self, prompts: dict[Ids, str]) -> Iterable[list[Ids]]:
        if not self._packed:
            return batches(sorted(prompts, key=len), len, self._budget)
        groups: dict[str, list[Ids]] = {}
        for ids, prompt in prompts.items():
            groups.setdefault(prompt, []).append(ids)
        return (batch for group in groups.values() for batch in _sharing(group, self._budget))

    @abstractmethod
    def _encode(self, messages: Messages, response: str) -> tuple[Encoding, bool]:
        """The model's input, and whether it had to be cut to fit."""

    @abstractmethod
    def _forward(self, batch: list[Encoding]) -> Tensor:
        """The rewards, shape (B,)."""


def _sharing(group: list[Ids], budget: int) -> Iterable[list[Ids]]:
    """Batches of at most `budget` tokens beside those that all share."""
    shared = len(commonprefix(group))
    return batches(group, lambda ids: len(ids) - shared, budget)


def states_at(backbone: Any, batch: list[Encoding], places: list[list[int]]) -> Tensor:
    """Last hidden states (B, places, H) in float32, from a backbone on the fast path."""
    packed = Packed([[row["input_ids"]] for row in batch], backbone.device)
    indices = [[path[i] for i in own] for path, own in zip(packed.paths, places, strict=True)]
    states = backbone(**packed.inputs()).last_hidden_state[0]
    return states[torch.tensor(indices, device=states.device)].float()
