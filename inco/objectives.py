"""Preference objectives. Each returns one loss per pair, shape (B,).

An objective declares its inputs by naming them. Each has shape (B, 2): chosen, then rejected.

    logps      the summed log-probability of the response under the policy
    ref_logps  the same under the untrained model

Its keyword-only parameters are the keys of its file in conf/objective/.
"""

import inspect
from collections.abc import Callable, Mapping

import torch.nn.functional as F
from torch import Tensor


def dpo(logps: Tensor, ref_logps: Tensor, *, beta: float) -> Tensor:
    """The DPO loss of Section 3.1."""
    chosen, rejected = (logps - ref_logps).unbind(-1)
    return -F.logsigmoid(beta * (chosen - rejected))


OBJECTIVES: dict[str, Callable[..., Tensor]] = {"dpo": dpo}


def pair_losses(name: str, inputs: Mapping[str, Tensor], settings: Mapping[str, float]) -> Tensor:
    """Call an objective with those of the inputs that it declares."""
    objective = OBJECTIVES[name]
    declared = inspect.signature(objective).parameters
    return objective(**{key: inputs[key] for key in inputs if key in declared}, **settings)
