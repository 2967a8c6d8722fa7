"""The output head as log-probabilities, a slice of the vocabulary at a time.

T is tokens, H is the hidden size, V is vocabulary, S is a slice of it. Logits (T, V) never exist:
the backward pass computes each slice again.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

SLICE = 1024  # so that its logits stay in a processor's cache; a GPU takes 16 times as many


@contextmanager
def scoring(network: Any, targets: Tensor, *, collisions: bool) -> Iterator[None]:
    """Within, the network's "logits" are (1, T, 2): log pi(target), and log sum_v pi(v)^2 or 0.

    The head is still called as a module, because that is when ZeRO-3 gathers its weights.
    """
    network = getattr(network, "module", network)  # out of a DeepSpeed engine
    head, config = network.get_output_embeddings(), network.config
    softcap = getattr(config, "final_logit_softcapping", None)

    def forward(hidden: Tensor) -> Tensor:
        return _Terms.apply(hidden[0], head.weight, targets, softcap, collisions)[None]

    head.forward = forward
    if softcap:
        config.final_logit_softcapping = None  # or it would be applied to the result
    try:
        yield
    finally:
        del head.forward
        if softcap:
            config.final_logit_softcapping = softcap


class _Terms(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        targets: Tensor,
        softcap: float | None,
        collisions: bool,
    ) -> Tensor:
        chosen, totals, squares = hidden.new_zeros(len(hidden), dtype=torch.float32), [], []
        for _, logits, column, inside in _slices(hidden, weight, targets, softcap):
            chosen = torch.where(inside, logits.gather(1, column)[:, 0], chosen)
            best = logits.amax(1)
            odds = logits.sub_(best[:, None]).exp_()
            totals.append(best + odds.sum(1).log())
            if collisions:
                squares.append(2 * (best + torch.linalg.vector_norm(odds, dim=1).log()))
        total = torch.stack(totals, 1).logsumexp(1)
        collision = torch.stack(squares, 1).logsumexp(1) - 2 * total if squares else 0 * total
        ctx.save_for_backward(hidden, weight, targets, total)
        ctx.softcap = softcap
        return torch.stack([chosen - total, collision], 1)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        """d log pi(y) / d logit_v = [v = y] - pi(v). The collision term is a constant."""
        hidden, weight, targets, total = ctx.saved_tensors
        of_hidden = torch.zeros_like(hidden, dtype=torch.float32)
        of_weight = torch.empty_like(weight) if ctx.needs_input_grad[1] else None
        for rows, logits, column, inside in _slices(hidden, weight, targets, ctx.softcap):
            slope = 1 - (logits / ctx.softcap).square_() if ctx.softcap else None
            errors = logits.sub_(total[:, None]).exp_()
            errors.scatter_add_(1, column, -inside[:, None].float()).mul_(-upstream[:, :1])
            of_logits = (errors if slope is None else errors.mul_(slope)).to(weight.dtype)
            of_hidden += of_logits @ weight[rows]
            if of_weight is not None:
                torch.mm(of_logits.T, hidden, out=of_weight[rows])
        return of_hidden.to(hidden.dtype), of_weight, None, None, None


def _slices(
    hidden: Tensor, weight: Tensor, targets: Tensor, softcap: float | None
) -> Iterator[tuple[slice, Tensor, Tensor, Tensor]]:
    """Each slice's rows of the head, logits (T, S), targets' columns (T, 1) and which are in it."""
    size = SLICE * (1 if hidden.is_cpu else 16)
    for start in range(0, len(weight), size):
        rows = slice(start, start + size)
        logits = (hidden @ weight[rows].T).float()  # bf16 is too coarse to sum over V
        if softcap:
            logits.div_(softcap).tanh_().mul_(softcap)
        column = (targets - start).clamp_(0, logits.shape[1] - 1)
        yield rows, logits, column[:, None], column == targets - start
