"""Preference objectives. Each returns one loss per pair, shape (B,), and a step takes their mean.

An objective declares what it needs by naming it, and nothing else is computed. Its keyword-only
parameters are its config keys. This module imports torch late, so that a plan can read it quickly.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor

Objective = Callable[..., "Tensor"]

INPUTS = (
    # (B, 2): chosen, then rejected
    "logps",  # the response's summed log-probability under the policy
    "ref_logps",  # the same under the untrained model
    "lengths",  # its tokens
    "weights",  # its consistency weight under the policy, with no gradient
    # (B,)
    "prompt_logps",  # the prompt's summed log-probability, after its first token
    # One number for the whole step, over all ranks and passes
    "step_length",  # the mean tokens of a chosen response
    "step_prompt_length",  # the mean tokens that `prompt_logps` covers
    "step_kl",  # the mean log-ratio of responses put under another prompt, with no gradient
)


def dpo(logps: Tensor, ref_logps: Tensor, *, beta: float) -> Tensor:
    """The DPO loss of Section 3.1."""
    return -_log_sigmoid(beta * _margin(logps - ref_logps))


def simpo(logps: Tensor, lengths: Tensor, *, beta: float, gamma_beta_ratio: float) -> Tensor:
    """Meng et al. 2024: the reward is the mean log-probability, and must win by a margin."""
    return -_log_sigmoid(beta * (_margin(logps / lengths) - gamma_beta_ratio))


def wpo(logps: Tensor, ref_logps: Tensor, weights: Tensor, *, beta: float) -> Tensor:
    """Zhou et al. 2024: DPO, weighted by how likely the policy is to write the pair."""
    return weights.prod(-1).clamp(max=1) * dpo(logps, ref_logps, beta=beta)


def ipo(
    logps: Tensor, ref_logps: Tensor, lengths: Tensor, *, beta: float, per_token: bool
) -> Tensor:
    """Azar et al. 2024, where beta is called tau."""
    ratios = (logps - ref_logps) / (lengths if per_token else 1)
    return (_margin(ratios) - 1 / (2 * beta)) ** 2


def cpo(logps: Tensor, step_length: Tensor, *, beta: float, alpha: float) -> Tensor:
    """Xu et al. 2024: DPO with no reference, plus the NLL per token of the chosen responses."""
    return -_log_sigmoid(beta * _margin(logps)) - alpha * logps[:, 0] / step_length


def kto(
    logps: Tensor,
    ref_logps: Tensor,
    step_kl: Tensor,
    *,
    beta: float,
    desirable_weight: float,
    undesirable_weight: float,
) -> Tensor:
    """Ethayarajh et al. 2024: each response is a gain or a loss against a reference point."""
    chosen, rejected = (beta * (logps - ref_logps - step_kl.clamp(min=0))).unbind(-1)
    return (desirable_weight * (-chosen).sigmoid() + undesirable_weight * rejected.sigmoid()) / 2


def orpo(
    logps: Tensor,
    lengths: Tensor,
    prompt_logps: Tensor,
    step_length: Tensor,
    step_prompt_length: Tensor,
    *,
    beta: float,
) -> Tensor:
    """Hong et al. 2024: the NLL per token of prompt and chosen, plus an odds ratio times lambda."""
    nll = -(prompt_logps + logps[:, 0]) / (step_prompt_length + step_length)
    mean_logps = (logps / lengths).clamp(max=-1e-7)  # a certain response has infinite odds
    log_odds = mean_logps - (-mean_logps.expm1()).log()
    return nll - beta * _log_sigmoid(_margin(log_odds))


def rdpo(logps: Tensor, ref_logps: Tensor, lengths: Tensor, *, beta: float, alpha: float) -> Tensor:
    """Park et al. 2024: DPO, for a reward that loses alpha per token."""
    return -_log_sigmoid(_margin(beta * (logps - ref_logps) + alpha * lengths))


OBJECTIVES: dict[str, Objective] = {
    loss.__name__: loss for loss in (dpo, simpo, wpo, ipo, cpo, kto, orpo, rdpo)
}


def inputs_of(objective: Objective) -> frozenset[str]:
    return frozenset(INPUTS) & frozenset(inspect.signature(objective).parameters)


def _margin(values: Tensor) -> Tensor:
    return values[:, 0] - values[:, 1]


def _log_sigmoid(x: Tensor) -> Tensor:
    from torch.nn.functional import logsigmoid

    return logsigmoid(x)
