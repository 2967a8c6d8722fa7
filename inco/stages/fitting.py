"""Prompts in a model's tokens, and whether they fit."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from inco.errors import UserError
from inco.models.loading import context_length, load_chat
from inco.models.location import Model
from inco.work import Row


class Fitter:
    def __init__(self, model: Model, max_prompt_length: int | None) -> None:
        self.chat, self.context = load_chat(model), context_length(model)
        self._name, self._max_prompt_length = model.name, max_prompt_length
        self._limit = min(max_prompt_length or self.context, self.context - 1)

    def fitting(self, prompts: Iterable[Row]) -> Iterator[Row]:
        """The prompts that are not too long, with their `prompt_ids`."""
        for row in prompts:
            ids = np.array(self.chat.prompt_ids(row["messages"]), np.int32)
            if len(ids) <= self._limit:
                yield row | {"prompt_ids": ids}

    def closed(self, ids: Sequence[int]) -> dict[str, Any]:
        """The columns of a response that will grow no further."""
        stopped = self.chat.stopped(ids)
        return {
            "response_ids": np.array(ids, np.int32),
            "finish": "stop" if stopped else "length",
            "response": self.chat.text(ids[:-1] if stopped else ids),
        }

    def check(self, prompts: Sequence[Row]) -> None:
        """The model has a chat template that takes these prompts, and room for one at least."""
        if not self.chat.tokenizer.chat_template:
            raise UserError(
                f"{self._name} has no chat template. Choose an instruction-tuned model, or a "
                "folder with a chat_template.jinja."
            )
        by_roles = {tuple(m["role"] for m in row["messages"]): row["messages"] for row in prompts}
        for messages in by_roles.values():
            self.chat.prompt_ids(messages)
        if not any(self.fitting(prompts)):
            ours = self._limit == self._max_prompt_length
            fix = "Raise train.max_prompt_length" if ours else "Shorten them"
            raise UserError(f"All prompts are over {self._limit} tokens for {self._name}. {fix}.")
