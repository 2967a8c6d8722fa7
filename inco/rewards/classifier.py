"""Any sequence classifier as a reward model."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForSequenceClassification

from inco.chat import Chat, Messages
from inco.errors import UserError, suggestion
from inco.models.loading import context_length, is_served, load_config, load_tokenizer, load_weights
from inco.models.location import Model
from inco.models.onednn import pack_linears
from inco.rewards.batched import Encoding, RewardModel, states_at


class Classifier(RewardModel):
    def __init__(
        self,
        model: Model,
        label: str | None,
        dtype: str,
        device: str,
        *,
        system_turn: bool = True,
        max_length: int | None = None,
    ) -> None:
        super().__init__(dtype, device, packed=is_served(model))
        self._label = label_index(model, label)
        self._tokenizer = load_tokenizer(model)
        templated = self._tokenizer.chat_template
        self._chat = Chat(self._tokenizer, system_turn=system_turn) if templated else None
        context = context_length(model)
        self._limit = min(self._tokenizer.model_max_length, context, max_length or context)
        kind = AutoModelForSequenceClassification
        self._network = load_weights(kind, model, dtype, fast=self._packed).to(device)
        self._pad_id = self._network.config.get_text_config().pad_token_id
        _head_in_float32(self._network)
        if not self._network.config.is_encoder_decoder:  # T5's layers read their own weights
            pack_linears(self._network.base_model)

    def _encode(self, messages: Messages, response: str) -> tuple[Encoding, bool]:
        if self._chat:
            ids = self._chat.dialogue_ids(messages, response)
            return {"input_ids": ids[-self._limit :]}, len(ids) > self._limit  # scored at its end
        # As lists: on its own, an empty response would count as no second text.
        pair = ["\n\n".join(message["content"] for message in messages)], [response]
        options = {"split_special_tokens": True, "return_attention_mask": False, "verbose": False}
        encoding = self._tokenizer(*pair, **options)
        if cut := len(encoding["input_ids"][0]) > self._limit:
            encoding = self._tokenizer(*pair, **options, truncation=True, max_length=self._limit)
        return {name: rows[0] for name, rows in encoding.items()}, cut

    def _forward(self, batch: list[Encoding]) -> Tensor:
        logits = self._packed_logits(batch) if self._packed else self._padded_logits(batch)
        return _logit(logits.float(), self._label)

    def _packed_logits(self, batch: list[Encoding]) -> Tensor:
        """transformers reads a decoder at its last token that is not the padding token."""
        ends = [
            [
                max(
                    (i for i, token in enumerate(row["input_ids"]) if token != self._pad_id),
                    default=0,
                )
            ]
            for row in batch
        ]
        return self._network.score(states_at(self._network.base_model, batch, ends)[:, 0])

    def _padded_logits(self, batch: list[Encoding]) -> Tensor:
        pad_id = self._pad_id
        if pad_id is None:  # a decoder is read at its last token that is not padding
            pad_id = min(set(range(len(batch) + 1)) - {row["input_ids"][-1] for row in batch})
            self._network.config.get_text_config().pad_token_id = pad_id
        batch = [row | {"attention_mask": [1] * len(row["input_ids"])} for row in batch]
        inputs = {
            name: pad_sequence(
                [torch.tensor(row[name]) for row in batch],
                batch_first=True,
                padding_value=pad_id if name == "input_ids" else 0,
            ).to(self._network.device)
            for name in batch[0]
        }
        return self._network(**inputs).logits


def _head_in_float32(network: Any) -> None:
    """bfloat16 has so few values that close rewards would tie."""
    for part in network.children():
        if part is not network.base_model:
            part.float().register_forward_pre_hook(lambda _, inputs: inputs[0].float())


def _logit(logits: Tensor, label: int) -> Tensor:
    """The one output, or with several classes the log-odds of `label`, from logits (B, C)."""
    others = [index for index in range(logits.shape[1]) if index != label]
    return logits[:, label] - (logits[:, others].logsumexp(-1) if others else 0)


def label_index(model: Model, label: str | None) -> int:
    """Which output is the reward. Reads only the config, so it can run before any costly work."""
    config = load_config(model)
    kinds: Any = config.architectures or []
    own_head = model.quirks.remote_code and "AutoModelForSequenceClassification" in getattr(
        config, "auto_map", {}
    )
    if (
        kinds
        and not own_head
        and not any(kind.endswith("ForSequenceClassification") for kind in kinds)
    ):
        armorm = kinds[0].endswith("WithGating") and model.group == "reward"
        raise UserError(
            f"{model.group}.name={model.name} is a {kinds[0]}, "
            "so it would score with a random head. "
            + ("Use reward=armorm." if armorm else "Choose a sequence classifier.")
        )
    labels = {name: index for index, name in config.id2label.items()}
    if label is None and len(labels) > 1:
        raise UserError(
            f"{model.group}.name={model.name} has the classes {', '.join(labels)}. Name the one "
            f"that means a good response with {model.group}.label=CLASS."
        )
    if label is not None and label not in labels:
        raise UserError(f"{model.group}.label={label} is not a class. {suggestion(label, labels)}")
    return 0 if label is None else labels[label]
