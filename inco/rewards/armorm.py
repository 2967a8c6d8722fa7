"""ArmoRM (Wang et al. 2024) on transformers' Llama: rewards per objective, mixed by a gate.

The checkpoint's own code does not load on transformers 5. B is batch, T is tokens.
"""

from itertools import pairwise
from typing import Any

import torch
from safetensors import safe_open
from torch import Tensor, nn
from transformers import AutoModel

from inco.chat import Messages
from inco.errors import UserError
from inco.models.loading import context_length, load_chat, load_config, load_weights
from inco.models.location import SAFETENSORS, Model
from inco.models.onednn import pack_linears
from inco.rewards.batched import Encoding, RewardModel, states_at


class _Gate(nn.Module):
    def __init__(self, config: Any, objectives: int) -> None:
        super().__init__()
        hidden = [getattr(config, "gating_hidden_dim", 1024)] * getattr(
            config, "gating_n_hidden", 3
        )
        sizes = [config.hidden_size, *hidden, objectives]
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(sizes))
        self.logit_scale = nn.Parameter(torch.ones(1))
        self._temperature = getattr(config, "gating_temperature", 10)

    def forward(self, states: Tensor) -> Tensor:
        *hidden, last = self.layers
        for layer in hidden:
            states = layer(states).relu()
        return (last(states) / self._temperature).softmax(-1) * self.logit_scale


class Head(nn.Module):
    """In float32, as bfloat16 spaces these rewards by a fifteenth of a pair's usual margin."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        objectives = getattr(config, "num_objectives", 19)
        self.regression_layer = nn.Linear(config.hidden_size, objectives, bias=False)
        self.reward_transform_matrix = nn.Parameter(torch.eye(objectives))
        self.gating = _Gate(config, objectives)

    def forward(self, after_prompt: Tensor, after_response: Tensor) -> Tensor:
        rewards = self.regression_layer(after_response) @ self.reward_transform_matrix
        return (self.gating(after_prompt) * rewards).sum(-1)


def load_head(model: Model) -> Head:
    """By name from the checkpoint. An Auto class would give it a random one."""
    head = Head(load_config(model))
    wanted, found = set(head.state_dict()), dict[str, Tensor]()
    for file in model.folder().glob(SAFETENSORS):
        with safe_open(file, "pt") as tensors:
            found |= {name: tensors.get_tensor(name) for name in wanted & set(tensors.keys())}
    if missing := sorted(wanted - set(found)):
        raise UserError(
            f"reward.name={model.name} has no {', '.join(missing[:3])}, so it is no whole ArmoRM. "
            "For a plain sequence classifier, use reward=classifier."
        )
    head.load_state_dict(found)
    return head


class ArmoRM(RewardModel):
    def __init__(self, model: Model, dtype: str, device: str) -> None:
        super().__init__(dtype, device, packed=True)
        self._chat, self._limit = load_chat(model), context_length(model)
        self._head = load_head(model).to(device)
        self._network = load_weights(AutoModel, model, dtype, fast=True).to(device)
        pack_linears(self._network)

    def _encode(self, messages: Messages, response: str) -> tuple[Encoding, bool]:
        ids, prompt = self._chat.dialogue_ids(messages, response), self._chat.prompt_ids(messages)
        gate = len(prompt) - 1 - prompt[::-1].index(self._chat.end_id)  # closes the last user turn
        excess = max(len(ids) - self._limit, 0)
        # The start goes first, then the response's end, but neither token that the head reads.
        start = min(excess, gate)
        kept = ids[start:-1][: self._limit - 1] + ids[-1:]
        return {"input_ids": kept, "gate": [gate - start]}, excess > 0

    def _forward(self, batch: list[Encoding]) -> Tensor:
        places = [[row["gate"][0], len(row["input_ids"]) - 1] for row in batch]
        return self._head(*states_at(self._network, batch, places).unbind(1))
