"""Token sequences as one row with no padding, in which a shared beginning stands once.

A group of sequences is laid out as a prefix tree, depth first:

    a b c d      a b c d e f      token k is seen by the tokens from k up to the end of its subtree,
    a b e f                       so "a b" is seen by all, and "c d" is hidden from "e f".
"""

from collections.abc import Sequence
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor

from inco.models.attention import Layer, masked_attention

Tokens = Sequence[int]


class Packed:
    """Groups of sequences, one after the other. Groups share nothing and do not see each other."""

    def __init__(self, groups: Sequence[Sequence[Tokens]], device: torch.device | str) -> None:
        self._tokens: list[int] = []
        self._positions: list[int] = []
        self._subtree_ends: list[int] = []
        self._sizes: list[int] = []
        self._device = device
        self._masks: dict[int | None, list[Tensor]] = {}
        self.paths: list[list[int]] = []
        """For each sequence, in the order given, where its tokens stand in the row."""
        for group in groups:
            start = len(self._tokens)
            members: list[tuple[list[int], list[int]]] = [(list(tokens), []) for tokens in group]
            self._grow(members, depth=0)
            self.paths += [path for _, path in members]
            self._sizes.append(len(self._tokens) - start)

    def _grow(self, members: list[tuple[list[int], list[int]]], depth: int) -> None:
        """Lay out the subtree of (tokens, path) pairs whose first `depth` tokens stand already."""
        shared = commonprefix([tokens[depth:] for tokens, _ in members])
        span = range(len(self._tokens), len(self._tokens) + len(shared))
        self._tokens += shared
        self._positions += range(depth, depth + len(shared))
        self._subtree_ends += span
        depth += len(shared)
        branches: dict[int, list[tuple[list[int], list[int]]]] = {}
        for tokens, path in members:
            path += span
            if len(tokens) > depth:
                branches.setdefault(tokens[depth], []).append((tokens, path))
        for branch in branches.values():
            self._grow(branch, depth)
        self._subtree_ends[span.start : span.stop] = [len(self._tokens)] * len(span)

    def inputs(self) -> dict[str, Any]:
        """The model's keyword arguments."""
        return {
            "input_ids": torch.tensor([self._tokens], device=self._device),
            "position_ids": torch.tensor([self._positions], device=self._device),
            "use_cache": False,
            "layout": self,
        }

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        if layer.window not in self._masks:
            self._masks[layer.window] = self._build_masks(layer.window)
        parts = (tensor.split(self._sizes, dim=2) for tensor in (query, key, value))
        groups = zip(*parts, self._masks[layer.window], strict=True)
        return torch.cat([masked_attention(layer, *group) for group in groups], dim=2)

    def _build_masks(self, window: int | None) -> list[Tensor]:
        facts = [list(range(len(self._tokens))), self._subtree_ends, self._positions]
        masks = []
        for index, end, position in torch.tensor(facts, device=self._device).split(self._sizes, 1):
            sees = (index <= index[:, None]) & (index[:, None] < end)  # (Q, K)
            masks.append(sees & (position > position[:, None] - window) if window else sees)
        return masks
