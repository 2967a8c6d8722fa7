"""The PyTorch sampler's key-value cache, and the two attention layouts that fill it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from inco.models.attention import Layer, masked_attention
from inco.models.packing import Packed, Tokens


def cache_shape(config: Any) -> tuple[int, int, int]:
    """Layers, key heads and the size of a head."""
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    return config.num_hidden_layers, config.num_key_value_heads, head


class Cache:
    """Allocated once. Rows are aligned on the right, so each step writes one column for all."""

    def __init__(self, network: Any, lengths: Sequence[int], room: int) -> None:
        layers, heads, size = cache_shape(network.config)
        self.column = max(lengths)
        self.starts = self.column - torch.tensor(lengths, device=network.device)
        shape = (layers, 2, len(lengths), heads, self.column + room, size)
        self.tensor = torch.empty(shape, dtype=network.dtype, device=network.device)
        self.tensor[..., : int(self.starts.max()), :] = 0  # masked, but a stray NaN would spread

    def prefill(self, first_row: int, sequences: Sequence[Tokens]) -> dict[str, Any]:
        """Model inputs that fill consecutive rows, computing what they share once."""
        return _Prefill(self, first_row, sequences).inputs()

    def step(self, tokens: Tensor) -> dict[str, Any]:
        """Model inputs that add one token (R,) to each row."""
        positions = self.column - self.starts
        self.column += 1
        return {
            "input_ids": tokens[:, None],
            "position_ids": positions[:, None],
            "use_cache": False,
            "layout": _Step(self),
        }

    def drop(self, finished: set[int]) -> list[int]:
        """Move the last rows into the places of finished ones. Returns each row's former index."""
        count = len(self.starts) - len(finished)
        order = list(range(count))
        movers = (row for row in range(count, len(self.starts)) if row not in finished)
        for hole, mover in zip(sorted(finished), movers, strict=False):
            self.tensor[:, :, hole, :, : self.column] = self.tensor[:, :, mover, :, : self.column]
            order[hole] = mover
        self.starts = self.starts[order]
        return order


class _Prefill(Packed):
    def __init__(self, cache: Cache, first_row: int, sequences: Sequence[Tokens]) -> None:
        super().__init__([sequences], cache.tensor.device)
        self._cache = cache.tensor
        places = [
            (row, column, source)
            for row, path in enumerate(self.paths, first_row)
            for column, source in enumerate(path, cache.column - len(path))
        ]
        self._rows, self._columns, self._sources = torch.tensor(places, device=self._device).T

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for stored, new in zip(self._cache[layer.index], (key, value), strict=True):
            stored[self._rows, :, self._columns] = new[0].transpose(0, 1)[self._sources]
        return super().attend(layer, query, key, value)


class _Step:
    def __init__(self, cache: Cache) -> None:
        first = int(cache.starts.min())
        self._cache = cache.tensor[:, :, : len(cache.starts), :, first : cache.column]
        columns = torch.arange(first, cache.column, device=cache.starts.device)
        self._sees = (columns >= cache.starts[:, None])[:, None, None]  # (R, 1, 1, K)

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        seen = slice(-layer.window if layer.window else None, None)
        keys, values = self._cache[layer.index, ..., seen, :]
        keys[:, :, -1:], values[:, :, -1:] = key, value
        # The query heads that share a key head become its queries, so no key is repeated.
        grouped = query.reshape(*key.shape[:2], -1, key.shape[-1])
        output = masked_attention(layer, grouped, keys, values, self._sees[..., seen])
        return output.reshape(query.shape)
