"""Reading a user's prompts from JSON Lines, gzipped or not."""

import gzip
import json
import re
import reprlib
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inco.chat import turn
from inco.data.prompts import Split, prompt_row
from inco.errors import UserError
from inco.store import Artifact

MAX_LINE = 2**22  # characters: about a million tokens
LAYOUT = 'Each line must be an object with "prompt" (text or messages) or "messages"'

Conversation = list[dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class FileDataset:
    kind: Literal["file"] = "file"
    file: Artifact
    heldout: int

    def load(self) -> Split:
        """The held-out prompts are those with the lowest ids: a draw that the text alone fixes."""
        conversations = read_conversations(self.file.path)
        rows = [prompt_row(messages) for messages in conversations if messages]
        distinct = {row["prompt_id"]: row for row in rows}
        if not distinct:
            raise UserError(f"dataset.path={self.file.path} holds no prompt. {LAYOUT}.")
        skipped = {"blank": len(conversations) - len(rows), "repeated": len(rows) - len(distinct)}
        aside = sorted(distinct)[: min(self.heldout, len(distinct) // 5)]
        heldout = [distinct.pop(prompt_id) for prompt_id in aside]
        return Split(list(distinct.values()), heldout, {k: n for k, n in skipped.items() if n})


def read_conversations(path: Path) -> list[Conversation]:
    """One per row, ending with a user turn. A row with a blank prompt gives an empty one."""
    suffix = Path(path.name.lower().removesuffix(".gz")).suffix
    if suffix not in (".jsonl", ".ndjson", ".json"):
        raise UserError(f"dataset.path={path} is not JSON Lines. Save it as .jsonl. {LAYOUT}.")
    conversations: list[Conversation] = []
    for number, line in _lines(path):
        if not conversations and line.lstrip().startswith("["):
            raise UserError(
                f"dataset.path={path} is a JSON array. Write one object per line, as "
                "`jq -c '.[]'` does."
            )
        try:
            conversations.append(_conversation(json.loads(line, parse_int=str, parse_float=str)))
        except json.JSONDecodeError as error:
            raise UserError(
                f"{path}, line {number}: not JSON ({error.msg}, column {error.colno}). {LAYOUT}."
            ) from error
        except RecursionError as error:
            raise UserError(f"{path}, line {number}: nested too deeply. {LAYOUT}.") from error
        except ValueError as error:
            raise UserError(f"{path}, line {number}: {error}.") from error
    return conversations


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                if len(line) > MAX_LINE:
                    raise UserError(
                        f"{path}, line {number}: longer than {MAX_LINE:,} characters. {LAYOUT}."
                    )
                if line.strip():
                    yield number, line
    except UnicodeDecodeError as error:
        raise UserError(f"dataset.path={path} is not UTF-8 text. Save it as UTF-8.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"dataset.path={path} cannot be read: {error}.") from error


def _fields(row: Any) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise ValueError(f"found something other than an object. {LAYOUT}")
    return {key.strip().lower(): value for key, value in row.items()}


def _conversation(row: Any) -> Conversation:
    fields = _fields(row)
    if not fields.keys() & {"messages", "prompt"}:
        raise ValueError(f"found only the keys {sorted(fields)[:8]}. {LAYOUT}")
    prompt = fields.get("messages") or fields.get("prompt") or ""
    if isinstance(prompt, str):
        if isinstance(fields.get("messages"), str) and fields["messages"]:
            raise ValueError('"messages" must be a list. Put plain text under "prompt"')
        prompt = [turn("user", prompt)]
    if not isinstance(prompt, list):
        raise ValueError(f"the prompt is neither text nor a list. {LAYOUT}")
    system = [turn("system", fields["system"])] if fields.get("system") else []
    turns = [_turn(message) for message in system + prompt]
    if turns[-1]["role"] == "assistant":
        turns.pop()  # the row's own response; inco samples new ones
    roles = [message["role"] for message in turns]
    if roles[-1:] != ["user"] or "system" in roles[1:] or roles[:2] == ["system", "assistant"]:
        raise ValueError(
            f"the roles are {roles[:8]}. A prompt ends with a user turn, and a system turn may "
            "only stand first, before a user turn"
        )
    return turns if turns[-1]["content"].strip() else []


def _turn(message: Any) -> dict[str, str]:
    fields = _fields(message)
    role, content = str(fields.get("role")).strip().lower(), fields.get("content")
    if role not in ("system", "user", "assistant") or not isinstance(content, str):
        raise ValueError(
            'a message needs a "role" (system, user or assistant) and text "content", but one is '
            f"{reprlib.repr(message)}"
        )
    if re.search("[\\ud800-\\udfff]", content):
        raise ValueError("the text has half of a character, a lone surrogate. Remove it")
    return turn(role, content)
