"""From a forward pass to the inputs that objectives declare, and to the training curves."""

from collections.abc import Callable, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from inco.consistency import consistency_weight
from inco.models.likelihood import Group, token_logps, token_logps_and_collisions
from inco.training.steps import MicroBatch, Pair

Measures = dict[str, Tensor]


def measure(network: Any, micro: MicroBatch, wanted: frozenset[str]) -> Measures:
    """The entries of `objectives.INPUTS` that are wanted, or cost nothing; `step_kl` aside."""
    measured = _forward(network, micro.pairs, wanted)
    tensor = measured["logps"].new_tensor
    if "ref_logps" in wanted:
        measured["ref_logps"] = tensor([pair.ref_logps for pair in micro.pairs])
    return measured | {
        "lengths": tensor([pair.lengths for pair in micro.pairs]),
        "step_length": tensor(fmean(pair.lengths[0] for pair in micro.step)),
        "step_prompt_length": tensor(fmean(len(pair.prompt) - 1 for pair in micro.step)),
    }


def mismatched_ratios(network: Any, pairs: Sequence[Pair]) -> Tensor:
    """The sum of the log-ratios of the pairs' mismatched responses."""
    others = [pair.mismatched for pair in pairs if pair.mismatched]
    if not others:
        return idle_pass(network)
    logps = _forward(network, others, frozenset())["logps"]
    return (logps - logps.new_tensor([pair.ref_logps for pair in others])).sum()


def idle_pass(network: Any) -> Tensor:
    """Zero, from a real pass: a rank with no pairs must still keep step with the others."""
    return 0 * token_logps(network, [Group(prompt=[0], responses=[[0]])])[0].sum()


def curves(wanted: frozenset[str]) -> dict[str, Callable[[Measures], Tensor]]:
    """What is logged beside the loss, each as a value per pair."""
    name = "logratio" if "ref_logps" in wanted else "token_logp"

    def rewards(m: Measures) -> Tensor:
        return m["logps"] - m["ref_logps"] if "ref_logps" in wanted else m["logps"] / m["lengths"]

    logged: dict[str, Callable[[Measures], Tensor]] = {
        f"chosen_{name}": lambda m: rewards(m)[:, 0],
        f"rejected_{name}": lambda m: rewards(m)[:, 1],
        "accuracy": lambda m: rewards(m)[:, 0] > rewards(m)[:, 1],
    }
    if "weights" in wanted:
        logged["pair_weight"] = lambda m: m["weights"].prod(-1)
        logged["capped"] = lambda m: m["weights"].prod(-1) > 1
    if "step_kl" in wanted:
        logged["kl"] = lambda m: m["step_kl"].expand(len(m["logps"]))
    return logged


def _forward(network: Any, pairs: Sequence[Pair], wanted: frozenset[str]) -> Measures:
    score_prompt, weigh = "prompt_logps" in wanted, "weights" in wanted
    groups = [
        Group(pair.prompt.tolist(), [ids.tolist() for ids in pair.responses], score_prompt)
        for pair in pairs
    ]
    # Each of shape (T, 1) or (T, 2), with the tokens' log-probabilities first.
    if weigh:
        terms = list(token_logps_and_collisions(network, groups))
    else:
        terms = [logps[:, None] for logps in token_logps(network, groups)]
    measured = {}
    if score_prompt:
        measured["prompt_logps"] = torch.stack([prompt[:, 0].sum() for prompt in terms[2::3]])
        del terms[2::3]
    masked = [count for pair in pairs for count in pair.masked]
    sums = [response[count:, 0].sum() for response, count in zip(terms, masked, strict=True)]
    measured["logps"] = torch.stack(sums).view(-1, 2)
    if weigh:
        weights = [consistency_weight(*response.detach().T) for response in terms]
        measured["weights"] = torch.stack(weights).view(-1, 2)
    return measured
