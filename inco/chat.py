"""Between text and token ids: chat templates, stop tokens and the seam after a prefix."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import Any

from jinja2 import TemplateError

from inco.errors import UserError

Messages = Sequence[dict[str, str]]

_MARK = "\ufdd0inco\ufdd1"  # Unicode reserves these two characters for a program's own use
_BROKEN = "\ufffd"
_PROBE = "inco-probe"


def turn(role: str, content: str) -> dict[str, str]:
    return {"role": role, "content": content}


class Chat:
    """One model's view of a conversation. Every stage gets its prompt ids here, so they agree."""

    def __init__(
        self, tokenizer: Any, stop_ids: Iterable[int] = (), *, system_turn: bool = True
    ) -> None:
        self.tokenizer, self._system_turn = tokenizer, system_turn
        self._declared_stops = {*stop_ids, tokenizer.eos_token_id} - {None}
        self._specials = {
            index: token.content
            for index, token in tokenizer.added_tokens_decoder.items()
            if token.special
        }

    @cached_property
    def end_id(self) -> int:
        """The token that closes an assistant turn in the template."""
        closing = self._encode(self._example[1])
        return next((i for i in closing if i in self._specials), self.tokenizer.eos_token_id)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        return frozenset({*self._declared_stops, self.end_id})

    def stopped(self, ids: Sequence[int]) -> bool:
        return len(ids) > 0 and ids[-1] in self.stop_ids

    def prompt_ids(self, messages: Messages) -> list[int]:
        """The conversation, up to where the assistant's next response begins."""
        return self._encode(self._render(messages, open_turn=True))

    def dialogue_ids(self, messages: Messages, response: str) -> list[int]:
        """The conversation and the response, closed as the template closes it."""
        return self._encode(self._render([*messages, turn("assistant", response)], open_turn=False))

    def opening_ids(self, messages: Messages, text: str) -> list[int]:
        """The ids of `text` at the start of the response, to follow `prompt_ids` unchanged."""
        opening = self._lead + self._escape(text) if text else ""
        ids = _after(self._render(messages, open_turn=True), opening, self._encode)
        return self._encode_pieces(opening.split(_MARK)) if ids is None else ids

    def prefill_ids(self, messages: Messages, text: str) -> list[int]:
        """As `opening_ids`, less a last token that would rule out an indented line.

        Where a newline and its indentation are one token, a bare newline ends a function's body.
        """
        alone, continued = (self.opening_ids(messages, text + more) for more in ("", "    x"))
        return alone if continued[: len(alone)] == alone else alone[:-1]

    def response_ids(self, messages: Messages, text: str) -> list[int]:
        """A whole response that someone else wrote, trimmed if the template would trim it."""
        return [*self.opening_ids(messages, text.strip() if self._trims else text), self.end_id]

    def text(self, ids: Sequence[int]) -> str:
        """What the ids say, without special tokens or a final, unfinished character."""
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        whole = text = self.tokenizer.decode(list(ids), **options)
        # With byte fallback, one loose byte spoils the whole run of byte tokens before it.
        for loose in range(1, min(len(ids), 4)):
            if text.endswith(_BROKEN):
                text = self.tokenizer.decode(list(ids[:-loose]), **options)
        return max(whole.rstrip(_BROKEN), text.rstrip(_BROKEN), key=len).removeprefix(self._lead)

    def prefix_text(self, ids: Sequence[int]) -> str:
        """A draft as the prefix y_p. A trailing space goes: the next token brings its own."""
        return self.text(ids).lstrip().rstrip(" ")

    @cached_property
    def _markers(self) -> dict[int, str]:
        """The special tokens, and those that part turns without being declared special."""
        turns = [turn("user", "Hi"), turn("assistant", "Hi"), turn("user", "Hi")]
        written = ""
        if self.tokenizer.chat_template:
            with suppress(TemplateError):
                system = [turn("system", "Hi")] * self.takes_system_turn
                written = self._apply(system + turns, False)
        added = self.tokenizer.added_tokens_decoder.items()
        return self._specials | {
            index: token.content
            for index, token in added
            if len(token.content.strip()) > 2 and token.content in written
        }

    @cached_property
    def _marker_text(self) -> re.Pattern[str]:
        longest_first = sorted(self._markers.values(), key=len, reverse=True)
        return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    @cached_property
    def _example(self) -> tuple[str, str]:
        """What the template writes before and after a response."""
        text = self._render([turn("user", "Hi"), turn("assistant", _PROBE)], open_turn=False)
        before, _, after = text.rpartition(_PROBE)
        return before, after

    @cached_property
    def _lead(self) -> str:
        """The space that Mistral's and Llama 2's templates put between prompt and response."""
        gap = self._example[0].removeprefix(self._render([turn("user", "Hi")], open_turn=True))
        return gap if gap.isspace() else ""

    @cached_property
    def _trims(self) -> bool:
        padded = f"{_PROBE}\t"
        return padded not in self._apply([turn("user", "Hi"), turn("assistant", padded)], False)

    @cached_property
    def takes_system_turn(self) -> bool:
        probe = [turn("system", _PROBE), turn("user", "Hi")]
        try:
            return self._system_turn and _PROBE in self._apply(probe, True)
        except TemplateError:
            return False

    def _render(self, messages: Messages, *, open_turn: bool) -> str:
        turns = [turn(message["role"], self._escape(message["content"])) for message in messages]
        if turns[0]["role"] == "system" and not self.takes_system_turn:
            system, user, *rest = turns
            turns = [turn("user", f"{system['content']}\n\n{user['content']}"), *rest]
        try:
            return self._apply(turns, open_turn)
        except TemplateError as error:
            raise UserError(
                f"The chat template of {self.tokenizer.name_or_path} refuses the prompt "
                f"{messages[-1]['content'][:60]!r}: {error}. Change or remove that prompt."
            ) from error

    def _apply(self, turns: Messages, open_turn: bool) -> str:
        return self.tokenizer.apply_chat_template(
            turns,
            tokenize=False,
            add_generation_prompt=open_turn,
            enable_thinking=False,  # or a thinking model's first tokens open its reasoning
            date_string="26 Jul 2024",  # or a template that prints today's date changes daily
        )

    def _escape(self, text: str) -> str:
        """Mark the special tokens that someone wrote as text, so that they stay text."""
        return self._marker_text.sub(rf"{_MARK}\g<0>{_MARK}", text.replace(_MARK[0], ""))

    def _encode(self, text: str) -> list[int]:
        first, *pieces = text.split(_MARK)
        return self._tokenize(first) + self._encode_pieces(["", *pieces])

    def _encode_pieces(self, pieces: Sequence[str]) -> list[int]:
        """Text that does not begin a sequence, split at its marks: odd pieces are marked."""
        return [
            token
            for index, piece in enumerate(pieces)
            if piece
            for token in self._encode_piece(piece, marked=index % 2 == 1)
        ]

    def _encode_piece(self, piece: str, *, marked: bool) -> list[int]:
        tokenize = partial(self._tokenize, split_special_tokens=marked)
        # After a newline, because SentencePiece starts a text with a space.
        ids = _after("\n", piece, tokenize) or tokenize(piece)
        if marked and len(piece) > 1 and self._markers.keys() & ids:  # it splits only special ones
            return [
                i for part in (piece[0], piece[1:]) for i in self._encode_piece(part, marked=True)
            ]
        return ids

    def _tokenize(self, text: str, **options: bool) -> list[int]:
        # The template has written BOS where one belongs, so the tokenizer adds none.
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False, **options)


def _after(context: str, text: str, encode: Callable[[str], list[int]]) -> list[int] | None:
    """The ids that `text` has after `context`, or None if a token would span the two."""
    before, joint = encode(context), encode(context + text)
    return joint[len(before) :] if joint[: len(before)] == before else None
