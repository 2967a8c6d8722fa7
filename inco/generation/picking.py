"""Choosing the next token. R is rows, V is vocabulary."""

from collections.abc import Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from inco.errors import UserError
from inco.generation.protocol import Sampling

CPU_LOGITS = 2**20  # per block, so that a block stays in the processor's cache
SPAN = 256


def pick(logits: Tensor, sampling: Sampling, streams: Sequence[Random]) -> Tensor:
    """One token per row of logits (R, V). A row draws from its own stream, whatever its batch."""
    rows = max(CPU_LOGITS // logits.shape[1], 2) if logits.is_cpu else len(logits)
    return torch.cat(
        [
            _pick_block(
                logits[start : start + rows].float(), sampling, streams[start : start + rows]
            )
            for start in range(0, len(logits), rows)
        ]
    )


def logps_of(logits: Tensor, tokens: Sequence[int]) -> list[list[float]]:
    """The tokens' log-probabilities in each row of logits (R, V)."""
    _check_finite(logits.amax(-1))
    return logits.float().log_softmax(-1)[:, list(tokens)].tolist()


def _check_finite(values: Tensor) -> None:
    if not values.isfinite().all():
        raise UserError(
            "The model's logits are not finite. Check its weights, or try dtype=float32."
        )


def _pick_block(logits: Tensor, sampling: Sampling, streams: Sequence[Random]) -> Tensor:
    if sampling.greedy:
        best, tokens = logits.max(-1)
        _check_finite(best)
        return tokens
    return _from_nucleus((logits / sampling.temp).softmax(-1), sampling.top_p, streams)


def _from_nucleus(weights: Tensor, top_p: float, streams: Sequence[Random]) -> Tensor:
    """Top-p sampling without a sort, from probabilities (R, V), of which some may be zeroed.

    A token is in the nucleus if the likelier tokens together weigh less than top_p. If the drawn
    one is not, the whole nucleus lies among the likelier tokens, so the next draw is from those.
    """
    tokens = _draw(weights, streams)
    drawn = weights.gather(-1, tokens[:, None])
    # Above 1 - top_p, all the other tokens together weigh less than top_p.
    doubtful = (drawn[:, 0] <= 1 - top_p).nonzero()[:, 0]
    if not len(doubtful):
        return tokens
    likelier = weights.index_select(0, doubtful)
    likelier *= (likelier - drawn[doubtful]).sign_().relu_()
    outside = likelier.sum(-1) >= top_p
    if again := doubtful[outside].tolist():
        tokens[again] = _from_nucleus(likelier[outside], top_p, [streams[i] for i in again])
    return tokens


def _draw(weights: Tensor, streams: Sequence[Random]) -> Tensor:
    """An index per row in proportion to its weight: first a span of indices, then one within it."""
    if spare := -weights.shape[1] % SPAN:
        weights = F.pad(weights, (0, spare))
    spans = weights.unflatten(1, (-1, SPAN))
    totals = spans.sum(-1)
    _check_finite(totals)
    uniforms = weights.new_tensor([(1 - s.random(), 1 - s.random()) for s in streams])
    span = _invert(totals, uniforms[:, :1])
    rows = torch.arange(len(spans), device=spans.device)
    return span * SPAN + _invert(spans[rows, span], uniforms[:, 1:])


def _invert(weights: Tensor, uniform: Tensor) -> Tensor:
    """The inverse of the distribution function. `uniform` is in (0, 1], so no zero is chosen."""
    cumulative = weights.cumsum(-1)
    return (cumulative < uniform * cumulative[:, -1:]).sum(-1)
