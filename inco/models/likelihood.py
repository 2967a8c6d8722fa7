"""The forward pass that weighing and training share."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from inco.consistency import log_collision
from inco.models.attention import is_fast
from inco.models.head import scoring
from inco.models.packing import Packed, Tokens

BLOCK_LOGITS = 2**21  # float32 logits held at once; a GPU takes 64 times as many


@dataclass(frozen=True)
class Group:
    """Responses to one prompt."""

    prompt: Tokens
    responses: Sequence[Tokens]
    score_prompt: bool = False
    """Whether the prompt is scored too, after the responses, as a response to its first token."""

    def rows(self) -> list[tuple[Tokens, Tokens]]:
        """What is given and what is scored."""
        own = [(self.prompt[:1], self.prompt[1:])] if self.score_prompt else []
        return [*((self.prompt, response) for response in self.responses), *own]


def token_logps(network: Any, groups: Sequence[Group]) -> Sequence[Tensor]:
    """For each response in order, log pi(y_t | x, y_<t), shape (T,)."""
    return [terms[:, 0] for terms in _per_token(network, groups, collisions=False)]


def token_logps_and_collisions(network: Any, groups: Sequence[Group]) -> Sequence[Tensor]:
    """For each response, (T, 2): `token_logps`, and log sum_v pi(v | x, y_<t)^2."""
    return _per_token(network, groups, collisions=True)


def _per_token(network: Any, groups: Sequence[Group], *, collisions: bool) -> Sequence[Tensor]:
    responses = [scored for group in groups for _, scored in group.rows()]
    targets = torch.tensor([token for ids in responses for token in ids], device=network.device)
    if is_fast(network):
        with scoring(network, targets, collisions=collisions):
            terms = _packed_logits(network, groups)
    else:
        terms = _from_logits(_padded_logits(network, groups), targets)
    return terms.split([len(response) for response in responses])


def _from_logits(logits: Tensor, targets: Tensor) -> Tensor:
    """Off the fast path, a model may do anything after its head, so its own logits are used."""

    def block(logits: Tensor, targets: Tensor) -> Tensor:
        logps = logits.float().log_softmax(-1)  # bf16 is too coarse to sum over V
        chosen = logps.gather(-1, targets[:, None]).squeeze(-1)
        return torch.stack([chosen, log_collision(logps.detach())], dim=-1)

    # Backward recomputes each block, so float32 logits never exist for the whole pair.
    rows = max(BLOCK_LOGITS * (1 if logits.is_cpu else 64) // logits.shape[-1], 1)
    blocks = zip(logits.split(rows), targets.split(rows), strict=True)
    return torch.cat([checkpoint(block, *pair, use_reentrant=False) for pair in blocks])


def _sequences(group: Group) -> list[list[int]]:
    """What the model reads. A response's last token predicts nothing, so it is left out."""
    return [[*given, *scored[:-1]] for given, scored in group.rows()]


def _starts(groups: Sequence[Group]) -> list[int]:
    """Where in each sequence the first scored token is predicted."""
    return [len(given) - 1 for group in groups for given, _ in group.rows()]


def _packed_logits(network: Any, groups: Sequence[Group]) -> Tensor:
    """The head's output at the response tokens, with each prompt computed once."""
    packed = Packed([_sequences(group) for group in groups], network.device)
    keep = [
        i for path, start in zip(packed.paths, _starts(groups), strict=True) for i in path[start:]
    ]
    indices = torch.tensor(keep, device=network.device)
    return network(**packed.inputs(), logits_to_keep=indices).logits.squeeze(0)


def _padded_logits(network: Any, groups: Sequence[Group]) -> Tensor:
    """Logits (T, V) from any causal model: one row per response, padded on the right."""
    rows = [torch.tensor(tokens) for group in groups for tokens in _sequences(group)]
    input_ids = pad_sequence(rows, batch_first=True)
    columns = torch.arange(input_ids.shape[1])
    real = columns < torch.tensor([len(row) for row in rows])[:, None]
    starts = torch.tensor(_starts(groups))
    logits = network(
        input_ids=input_ids.to(network.device),
        attention_mask=real.long().to(network.device),
        use_cache=False,
    ).logits
    return logits[(real & (columns >= starts[:, None])).to(network.device)]
