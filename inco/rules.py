"""The instructions of the default task, each with a program that checks it."""

import json
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Rule:
    instruction: str
    check: Callable[[str], object]


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text.removeprefix("```json").strip("`")), dict)
    except (ValueError, RecursionError):
        return False


def _is_list(text: str, marker: str) -> bool:
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    # The length limit may cut the last item down to its marker.
    return len(lines) >= 2 and all(
        re.match(rf"{marker}\s+\S", line) for line in lines[:-1] + lines[1:2]
    )


def _is_one_sentence(text: str) -> bool:
    return bool(re.fullmatch(r"[^\n]*[.!?]\"?", text)) and not re.search(r"[.!?]\"?\s", text)


# A prompt has one rule about the form of the answer and one about its wording.
FORM = {
    "json": Rule("Reply with a JSON object.", _is_json_object),
    "bullets": Rule("Reply with a bulleted list.", lambda text: _is_list(text, "[-*•]")),
    "numbered": Rule("Reply with a numbered list.", lambda text: _is_list(text, r"\d+[.)]")),
    "quotes": Rule("Put your reply in double quotes.", re.compile(r'(?s)".+"').fullmatch),
    "sure": Rule('Begin with the word "sure".', re.compile(r"(?i)sure\b").match),
    "answer": Rule('Begin with "answer:".', re.compile(r"(?i)answer:").match),
}
WORDING = {
    "lowercase": Rule("Use only lowercase letters.", str.islower),
    "no_commas": Rule("Do not use any commas.", lambda text: "," not in text),
    "short": Rule("Use fewer than 15 words.", lambda text: len(text.split()) < 15),
    "one_sentence": Rule("Write exactly one sentence.", _is_one_sentence),
}
RULES = FORM | WORDING

CONFLICTS = {(form, "one_sentence") for form in ("json", "bullets", "numbered")}
COMBINATIONS = [
    (form, words) for form in FORM for words in WORDING if (form, words) not in CONFLICTS
]


def share_met(rules: Iterable[str], response: str) -> float:
    """A response with no word in it meets no rule, not even "no commas"."""
    text = response.strip()
    has_word = re.search(r"[^\W\d_]{2}", text)
    met = [bool(has_word and RULES[name].check(text)) for name in rules]
    return sum(met) / len(met)
