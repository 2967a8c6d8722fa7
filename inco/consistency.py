"""The consistency weight w(x, y) of Section 3.1. T is tokens, V is vocabulary."""

from torch import Tensor


def log_collision(logps: Tensor) -> Tensor:
    """log sum_v pi(v)^2, shape (T,), from log-probabilities (T, V)."""
    return (2 * logps).logsumexp(-1)


def consistency_weight(token_logps: Tensor, log_collisions: Tensor) -> Tensor:
    """w(x, y) from a response's per-token terms (T,). It is near 1 on-policy and may exceed 1."""
    return (token_logps - log_collisions).mean().exp()
