"""The PyTorch sampler's key-value cache, and the two attention layouts that fill it.

Shapes: R is rows, P is distinct prompts, S is the most rows of one prompt, H is key heads, G is
query heads per key head, D is the size of a head.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from inco.generation.protocol import Request
from inco.models.attention import Layer, as_bias, attention_scores, head_size
from inco.models.packing import Packed, Tokens

GROWTH = 16  # columns added at a time. Products are fast only on a whole, contiguous tensor.
EMPTY = -(2**30)  # the position of a column that holds nothing


def cache_shape(config: Any) -> tuple[int, int, int]:
    """Layers, key heads and the size of a head."""
    return config.num_hidden_layers, config.num_key_value_heads, head_size(config)


def shared_part(request: Request) -> tuple[int, ...]:
    """The prompt without its last token, which a row with no opening reads in its first step."""
    return tuple(request.tokens[: -request.opening - 1])


class Cache:
    """Each prompt's keys and values stand once. Each row has its own for what follows."""

    def __init__(self, network: Any, requests: Sequence[Request]) -> None:
        layers, self.heads, size = cache_shape(network.config)
        numbers: dict[tuple[int, ...], int] = {}
        self.prompts = [numbers.setdefault(shared_part(r), len(numbers)) for r in requests]
        """For each row, the number of its prompt."""
        self.lengths = [len(prompt) for prompt in numbers]
        self.width, self.column = max(*self.lengths, 1), max(r.opening for r in requests)
        """The shared columns, and the own column that the next step writes for all rows."""

        like = {"dtype": network.dtype, "device": network.device}
        shape = (2, len(numbers), self.heads, self.width, size)
        self.shared = list(torch.zeros(layers, *shape, **like))
        # Room for every row's limit. A CPU pays only for the beginning that is used.
        room = self.column + max(request.max_tokens for request in requests) + GROWTH
        shape = (2, len(requests), self.heads, self.column, size)
        self._memory = torch.empty(layers, 2 * len(requests) * self.heads * room * size, **like)
        self.own = [_start_of(memory, shape).zero_() for memory in self._memory]
        sizes = [(self.lengths[p], r.opening) for p, r in zip(self.prompts, requests, strict=True)]
        prompt, opening = torch.tensor(sizes, device=network.device).T[..., None]
        shared, own = (torch.arange(n, device=network.device) for n in (self.width, self.column))
        self.next = prompt + opening
        """(R, 1): the position of each row's next token."""
        self.positions = torch.cat(
            [shared.where(shared < prompt, EMPTY), (prompt + own).where(own < opening, EMPTY)], 1
        )
        """(R, shared and own columns)."""
        self._seat()

    def prefill(self, first_row: int, sequences: Sequence[Tokens]) -> dict[str, Any]:
        """Model inputs that fill consecutive rows, computing what they share once."""
        return _Prefill(self, first_row, sequences).inputs()

    def step(self, tokens: Tensor) -> dict[str, Any]:
        """Model inputs that add one token (R,) to each row."""
        if self.width + self.column == self.positions.shape[1]:
            self._grow()
        position = self.next
        self.positions[:, self.width + self.column] = position[:, 0]
        layout = _Step(self, self.column, position)
        self.column, self.next = self.column + 1, position + 1
        return {
            "input_ids": tokens[:, None],
            "position_ids": position,
            "use_cache": False,
            "layout": layout,
        }

    def drop(self, finished: set[int]) -> list[int]:
        """Move the last rows into the places of finished ones. Returns each row's former index."""
        count = len(self.prompts) - len(finished)
        order = list(range(count))
        movers = (row for row in range(count, len(self.prompts)) if row not in finished)
        for hole, mover in zip(sorted(finished), movers, strict=False):
            order[hole] = mover
        holes = [row for row in finished if row < count]
        if holes:
            places = self.next.new_tensor([holes, [order[hole] for hole in holes]])
            for own in self.own:
                own.index_copy_(1, places[0], own.index_select(1, places[1]))
        self.prompts = [self.prompts[row] for row in order]
        self.positions, self.next = self.positions[order], self.next[order]
        if order:
            self._seat()
        return order

    def _grow(self) -> None:
        """Add columns, and let go of the rows and prompts that have finished."""
        self.positions = F.pad(self.positions, (0, GROWTH), value=EMPTY)
        for layer, memory in enumerate(self._memory):
            kept = self.own[layer][:, : len(self.prompts)].clone()
            own = _start_of(memory, (*kept.shape[:3], self.column + GROWTH, kept.shape[4]))
            own[..., : self.column, :] = kept
            own[..., self.column :, :] = 0  # masked, but a stray NaN would spread
            self.own[layer] = own
        if len(live := sorted(set(self.prompts))) < len(self.lengths):
            self.lengths = [self.lengths[prompt] for prompt in live]
            self.prompts = [live.index(prompt) for prompt in self.prompts]
            own_positions, self.width = self.positions[:, self.width :], max(*self.lengths, 1)
            self.positions = torch.cat([self.positions[:, : self.width], own_positions], 1)
            for layer, shared in enumerate(self.shared):
                kept = shared[..., : self.width, :].index_select(1, self.next.new_tensor(live))
                self.shared[layer] = _start_of(shared.view(-1), kept.shape).copy_(kept)
            self._seat()

    def _seat(self) -> None:
        """Indices between rows, as (R * H), and their seats at the prompts, as (P * H * S)."""
        taken, seats = Counter[int](), []
        for prompt in self.prompts:
            seats.append(taken[prompt])
            taken[prompt] += 1
        size, heads = max(taken.values()), torch.arange(self.heads, device=self.next.device)
        prompt, seat = heads.new_tensor([self.prompts, seats])[..., None]
        self.seats = ((prompt * self.heads + heads) * size + seat).flatten()
        self.seated = heads.new_zeros(len(self.lengths) * self.heads * size)  # a free seat: row 0
        self.seated[self.seats] = torch.arange(len(self.seats), device=heads.device)


def _start_of(memory: Tensor, shape: Sequence[int]) -> Tensor:
    return memory[: math.prod(shape)].view(*shape)


class _Prefill(Packed):
    def __init__(self, cache: Cache, first_row: int, sequences: Sequence[Tokens]) -> None:
        super().__init__([sequences], cache.next.device)
        shared, own = {}, {}
        for row, path in enumerate(self.paths, first_row):
            prompt = cache.prompts[row]
            shared[prompt], own[row] = path[: cache.lengths[prompt]], path[cache.lengths[prompt] :]
        self._targets = [(cache.shared, self._places(shared)), (cache.own, self._places(own))]

    def _places(self, paths: dict[int, list[int]]) -> Tensor:
        """Rows and columns of the cache, and where in the packed row their tokens stand."""
        places = [(row, *place) for row, path in paths.items() for place in enumerate(path)]
        return torch.tensor(places, dtype=torch.long, device=self._device).view(-1, 3).T

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        for layers, (rows, columns, sources) in self._targets:
            for stored, new in zip(layers[layer.index], (key, value), strict=True):
                stored[rows, :, columns] = new[0].transpose(0, 1).index_select(0, sources)
        return super().attend(layer, query, key, value)


class _Step:
    def __init__(self, cache: Cache, column: int, position: Tensor) -> None:
        self._cache, self._column, self._position = cache, column, position
        self._biases: dict[int | None, Tensor] = {}

    def attend(self, layer: Layer, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        cache = self._cache
        shared_keys, shared_values = cache.shared[layer.index]
        keys, values = cache.own[layer.index][:, : len(query)]
        keys[:, :, self._column, None], values[:, :, self._column, None] = key, value
        # The query heads that share a key head become its queries, so no key is repeated.
        grouped = query.reshape(*key.shape[:2], -1, key.shape[-1])  # (R, H, G, D)
        on_prompt = attention_scores(layer, self._to_seats(grouped), shared_keys)
        on_own = attention_scores(layer, grouped, keys)
        scores = torch.cat([self._to_rows(on_prompt), on_own], -1)
        weights = scores.add_(self._bias(layer.window, scores.dtype)).softmax(-1).to(value.dtype)
        from_prompt = self._to_seats(weights[..., : cache.width]) @ shared_values
        from_own = weights[..., cache.width :].contiguous() @ values
        return from_own.add_(self._to_rows(from_prompt)).view(query.shape)

    def _to_seats(self, of_rows: Tensor) -> Tensor:
        """(R, H, G, X) to (P, H, S * G, X)."""
        seated = of_rows.flatten(0, 1).contiguous().index_select(0, self._cache.seated)
        return seated.view(len(self._cache.lengths), self._cache.heads, -1, of_rows.shape[-1])

    def _to_rows(self, of_seats: Tensor) -> Tensor:
        """And back."""
        cache, size = self._cache, of_seats.shape[-1]
        rows = of_seats.view(len(cache.seated), -1).index_select(0, cache.seats)
        return rows.view(len(cache.prompts), cache.heads, -1, size)

    def _bias(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._biases:
            sees = self._cache.positions > (self._position - window if window else EMPTY)
            self._biases[window] = as_bias(sees, dtype)[:, None, None]
        return self._biases[window]
