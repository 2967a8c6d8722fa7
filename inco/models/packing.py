"""Token sequences as one row with no padding, in which a shared beginning stands once.

A group of sequences is laid out as a prefix tree, depth first:

    a b c d      a b c d e f      token k is seen by the tokens from k up to the end of its subtree,
    a b e f                       so "a b" is seen by all, and "c d" is hidden from "e f".
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from os.path import commonprefix
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from inco.models import flex
from inco.models.attention import Layer, as_bias, masked_attention

Tokens = Sequence[int]

BLOCK = 128  # queries that attend at once; a GPU takes 8 times as many
KEPT_SCORES = 2**23  # per layer; above it, the backward pass computes them again


class Packed:
    """Groups of sequences, one after the other. They share only the opening that all have.

    A group attends in the blocks that it would have alone, so on a CPU it rounds alike in any row.
    """

    def __init__(self, groups: Sequence[Sequence[Tokens]], device: torch.device | str) -> None:
        trees = [[list(tokens) for tokens in group] for group in groups]
        self._tokens = list(commonprefix([tokens for tree in trees for tokens in tree]))
        opening = len(self._tokens)
        self._positions = list(range(opening))
        self._subtree_ends = [0] * opening
        self._device = torch.device(device)
        self._blocks: dict[int | None, list[tuple[Tensor, Tensor]]] = {}
        self._flex_masks: dict[int | None, Any] = {}
        self.paths: list[list[int]] = []
        """For each sequence, in the order given, where its tokens stand in the row."""
        size = BLOCK * (1 if self._device.type == "cpu" else 8)
        cuts = set(range(0, opening, size))
        for tree in trees:
            start = len(self._tokens)
            members = [(tokens, list(range(opening))) for tokens in tree]
            self._grow(members, depth=opening)
            self.paths += [path for _, path in members]
            cuts |= {*range(start + -opening % size, len(self._tokens), size), len(self._tokens)}
        self._subtree_ends[:opening] = [len(self._tokens)] * opening
        self._cuts = sorted(cuts)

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
        if flex.suits(query):
            if layer.window not in self._flex_masks:
                self._flex_masks[layer.window] = flex.block_mask(self._sees(layer.window), query)
            return flex.attend(layer, query, key, value, self._flex_masks[layer.window])
        if layer.window not in self._blocks:
            self._blocks[layer.window] = self._build_blocks(layer.window, query.dtype)
        scores = query.shape[1] * sum(bias.numel() for _, bias in self._blocks[layer.window])
        if scores > KEPT_SCORES and torch.is_grad_enabled():
            return checkpoint(self._attend, layer, query, key, value, use_reentrant=False)
        return self._attend(layer, query, key, value)

    def _attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        blocks = self._blocks[layer.window]
        queries = query.split([len(bias) for _, bias in blocks], dim=2)
        both = torch.stack([key[0].transpose(0, 1), value[0].transpose(0, 1)], 1)  # (K, 2, H, D)
        outputs = []
        for part, (seen, bias) in zip(queries, blocks, strict=True):
            keys, values = both.index_select(0, seen).permute(1, 2, 0, 3).contiguous().split(1)
            outputs.append(masked_attention(layer, part, keys, values, bias).transpose(1, 2))
        return torch.cat(outputs, dim=1).transpose(1, 2)

    def _build_blocks(self, window: int | None, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
        """For each block of queries, the keys that any of them sees, and the bias (Q, K)."""
        sees, index = self._sees(window), torch.arange(len(self._tokens), device=self._device)
        blocks = []
        for start, end in pairwise(self._cuts):
            mask = sees(index[start:end, None], index[:end])
            seen = mask.any(0).nonzero()[:, 0]
            blocks.append((seen, as_bias(mask[:, seen], dtype)))
        return blocks

    def _sees(self, window: int | None) -> Callable[[Tensor, Tensor], Tensor]:
        """Whether a query sees a key, from their places in the row."""
        ends = torch.tensor(self._subtree_ends, device=self._device)
        positions = torch.tensor(self._positions, device=self._device)

        def sees(query: Tensor, key: Tensor) -> Tensor:
            ancestor = (key <= query) & (query < ends[key])
            return ancestor & (positions[key] > positions[query] - window) if window else ancestor

        return sees
