"""What a response is made from. Sample i of a prompt uses its draft i."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from inco.chat import Chat, Messages, turn
from inco.models.location import Model
from inco.store import Artifact
from inco.work import Row

QUESTION, REFERENCE = "<QUESTION_HERE>", "<REFERENCE_ANSWER_HERE>"  # as Table 8 spells them

Opener = Callable[[Row, Messages], tuple[str, list[int]]]
"""From a draft and its prompt to the prefix, and the ids that the response begins with."""


def cross(
    draft: Sequence[int], author: Chat, policy: Chat, messages: Messages
) -> tuple[str, list[int]]:
    """A draft as text, and as the policy's ids. A draft that has ended is the whole response."""
    prefix = author.prefix_text(draft)
    return prefix, policy.opening_ids(messages, prefix) + [policy.end_id] * author.stopped(draft)


@dataclass(frozen=True, kw_only=True)
class OwnDrafts:
    """A model extends its own drafts, id for id."""

    kind: Literal["own"] = "own"
    drafts: Artifact
    tokens: int

    def opener(self, chat: Chat) -> Opener:
        return lambda draft, messages: ("", draft["response_ids"].tolist())


@dataclass(frozen=True, kw_only=True)
class ModelDrafts:
    """The first `tokens` tokens that another model wrote, counted by its tokenizer."""

    kind: Literal["model"] = "model"
    drafts: Artifact
    tokens: int
    author: Model

    def opener(self, chat: Chat) -> Opener:
        from inco.models.loading import load_chat

        author = load_chat(self.author)
        return lambda draft, messages: cross(
            draft["response_ids"][: self.tokens].tolist(), author, chat, messages
        )


@dataclass(frozen=True, kw_only=True)
class TextDrafts:
    """Drafts from a server or a dataset, whose tokenizer is not at hand."""

    kind: Literal["text"] = "text"
    drafts: Artifact
    tokens: int
    cut: bool
    """Whether the policy's tokenizer counts the `tokens`. If not, the server has."""

    def opener(self, chat: Chat) -> Opener:
        def open_(draft: Row, messages: Messages) -> tuple[str, list[int]]:
            ids = chat.opening_ids(messages, draft["response"].lstrip())
            ids += [chat.end_id] * (draft["finish"] == "stop")
            return cross(ids[: self.tokens] if self.cut else ids, chat, chat, messages)

        return open_


Opening = OwnDrafts | ModelDrafts | TextDrafts


@dataclass(frozen=True, kw_only=True)
class Rewriting:
    """The policy is shown a whole draft, and asked for its own response (Appendix C)."""

    drafts: Artifact
    template: str

    def request(self, messages: Messages, reference: str) -> Messages:
        """The conversation with the template in place of its last turn."""
        texts = {QUESTION: messages[-1]["content"], REFERENCE: reference.strip()}
        # In one pass, so that a text which spells a placeholder stays text.
        filled = re.sub("|".join(texts), lambda found: texts[found[0]], self.template)
        return [*messages[:-1], turn("user", filled)]
