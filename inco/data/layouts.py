"""What one row of a dataset says, in the layouts that datasets use.

A row that cannot be understood raises ValueError, with the cause.
"""

import re
import reprlib
from itertools import groupby
from operator import itemgetter
from typing import Any

from inco.chat import turn
from inco.files import MAX_ROW, column_name

Conversation = list[dict[str, str]]
Fields = dict[str, Any]

CONVERSATIONS = ("messages", "conversations", "conversation")
COLUMNS = ("prompt", "instruction", *CONVERSATIONS, "chosen")
ROLES = {role: role for role in ("system", "user", "assistant")}
ROLES |= {"human": "user"} | dict.fromkeys(("gpt", "chatgpt", "bing", "bard"), "assistant")
LAYOUT = (
    'A row needs "prompt", "instruction", "messages" or "conversations"; dataset.column names '
    "another key"
)
HELPSTEER_MARKER = re.compile(r"\n?<extra_id_1>(User|Assistant)\n")
HH_MARKER = re.compile(r"\n\n(Human|Assistant): ?")  # Anthropic's hh-rlhf


class Skip(Exception):
    """The row is understood, and of no use. The argument is the reason that it is counted under."""


def fields_of(row: Any) -> Fields:
    if not isinstance(row, dict):
        raise ValueError(f"found something other than an object. {LAYOUT}")
    return {column_name(key): value for key, value in row.items()}


def prompt_of(fields: Fields, column: str | None, *, turn_markers: bool) -> Conversation:
    """The conversation up to its last user turn."""
    prompt = _column(fields, column) if column else _usual_prompt(fields)
    if isinstance(prompt, str):
        prompt = _split(prompt, HELPSTEER_MARKER) if turn_markers else [turn("user", prompt)]
    if not isinstance(prompt, list):
        raise ValueError(f"the prompt is neither text nor a list. {LAYOUT}")
    turns = [_turn(message) for message in [*_history(fields), *prompt]]
    system = fields.get("system") or fields.get("system_prompt")
    if system and (first := _turn(turn("system", system))) != turns[0]:
        turns = [first, *turns]
    if turns[-1]["role"] == "assistant":
        turns.pop()  # the row's own response
    roles = [message["role"] for message in turns]
    if roles[-1:] != ["user"] or "system" in roles[1:] or roles[:2] == ["system", "assistant"]:
        raise ValueError(
            f"the roles are {roles[:8]}. A prompt ends with a user turn, and a system turn may "
            "only stand first, before a user turn"
        )
    if not turns[-1]["content"].strip():
        raise Skip("blank")
    return turns


def responses_of(fields: Fields, column: str | None) -> list[str]:
    """The responses that the row has for its prompt, if any."""
    usual = _first(fields, "response", "output", "chosen", *CONVERSATIONS)
    value = _column(fields, column) if column else usual
    several = isinstance(value, list) and all(isinstance(text, str) for text in value)
    texts = [_response(_dialogue(one)) for one in (value if several else [value])]
    return [text for text in texts if text and text.strip()]


def pair_of(fields: Fields) -> list[str]:
    """The chosen response and the rejected one."""
    sides = [_dialogue(_column(fields, name)) for name in ("chosen", "rejected")]
    pair = [_response(side) for side in sides]
    if None in pair:
        raise ValueError('"chosen" and "rejected" must be text, or end with an assistant turn')
    first, second = (list(map(_turn, s[:-1])) if isinstance(s, list) else [] for s in sides)
    if first and second and first != second:
        raise Skip("two_prompts")
    if first and first[0]["role"] == "assistant":
        raise Skip("several_responses")
    if not all(text and text.strip() for text in pair):
        raise Skip("blank")
    return list(filter(None, pair))


def samples_of(fields: Fields) -> list[tuple[str, float]]:
    """Each sample with its reward, in the layout of SimPO's published sets."""
    texts, rewards = (_column(fields, k) for k in ("all_generated_responses", "all_rm_scores"))
    return list(zip(map(_text, texts), map(float, rewards), strict=True))


def _column(fields: Fields, name: str) -> Any:
    if (key := column_name(name)) not in fields:
        raise ValueError(f'found no "{name}", only the keys {sorted(fields)[:8]}')
    return fields[key] or ""


def _first(fields: Fields, *names: str) -> Any:
    return next((fields[name] for name in names if fields.get(name)), "")


def _usual_prompt(fields: Fields) -> Any:
    messages, chosen = _first(fields, *CONVERSATIONS), _dialogue(fields.get("chosen"))
    if messages and isinstance(messages, str):
        raise ValueError('a conversation must be a list. Put plain text under "prompt"')
    prompt = messages or _with_input(_first(fields, "prompt", "instruction"), fields)
    if not isinstance(prompt, list) and isinstance(chosen, list) and len(chosen) > 1:
        return chosen  # it has the earlier turns too, which a prompt that is text lacks
    if not fields.keys() & {*COLUMNS} - {"chosen"}:
        raise ValueError(f"found only the keys {sorted(fields)[:8]}. {LAYOUT}")
    return prompt


def _with_input(prompt: Any, fields: Fields) -> Any:
    """A text is followed by what it is about: Alpaca's `input`, or Dolly's `context`."""
    given = _first(fields, "input", "context")
    if not (prompt and isinstance(prompt, str)) or not _text(given).strip():
        return prompt
    whole = fields.get("prompt") and given.strip() in prompt  # filled in from the other columns
    return prompt if whole else f"{prompt}\n\n{given}"


def _history(fields: Fields) -> Conversation:
    """Earlier turns, as LLaMA-Factory writes them beside an instruction."""
    pairs = _first(fields, "history") if "instruction" in fields else ""
    if pairs not in ("", "[]") and not (
        isinstance(pairs, list) and all(isinstance(two, list) and len(two) == 2 for two in pairs)
    ):
        raise ValueError('"history" must be a list of [instruction, response] pairs')
    pairs = pairs if isinstance(pairs, list) else []
    return [turn(*one) for two in pairs for one in zip(("user", "assistant"), two, strict=True)]


def _dialogue(value: Any) -> Any:
    """Messages for a text that is a whole dialogue of hh-rlhf, or for a single message."""
    if isinstance(value, dict):
        return [value]
    whole = isinstance(value, str) and value.startswith("\n\nHuman: ")
    return _split(value.removeprefix("\n\nHuman: "), HH_MARKER) if whole else value


def _split(text: str, marker: re.Pattern[str]) -> Conversation:
    """The user speaks first. Neighbouring turns of one speaker become one."""
    first, *rest = marker.split(text)
    roles = ["user", *("assistant" if name == "Assistant" else "user" for name in rest[::2])]
    runs = groupby(zip(roles, [first, *rest[1::2]], strict=True), key=itemgetter(0))
    return [turn(role, "\n\n".join(content for _, content in run)) for role, run in runs]


def _response(value: Any) -> str | None:
    """The text itself, or that of the assistant turn which ends the messages."""
    if not isinstance(value, list):
        return _text(value)
    last = _turn(value[-1])
    return last["content"] if last["role"] == "assistant" else None


def _turn(message: Any) -> dict[str, str]:
    """In OpenAI's words, or in ShareGPT's."""
    fields = fields_of(message) if isinstance(message, dict) else {}
    role = ROLES.get(str(_first(fields, "role", "from")).strip().lower())
    content = fields.get("content", fields.get("value"))
    if isinstance(content, list) and all(isinstance(p, dict) and p.get("text") for p in content):
        content = "".join(_text(part["text"]) for part in content)
    if not role or not isinstance(content, str):
        raise ValueError(
            'a message is a JSON object with a "role" (system, user or assistant) and text '
            f'"content", or with "from" and "value", but one is {reprlib.repr(message)}'
        )
    return turn(role, _text(content))


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"found {reprlib.repr(value)} where text should be")
    if len(value) > MAX_ROW:
        raise ValueError(f"a text is longer than {MAX_ROW:,} characters")
    if re.search("[\\ud800-\\udfff]", value):
        raise ValueError("the text has half of a character, a lone surrogate. Remove it")
    return value
