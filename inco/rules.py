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


def _sentences(text: str) -> int:
    """How many there are, or 0 if the last is unfinished."""
    *finished, rest = re.split(r'[.!?]"?(?:\s+|\Z)', text)
    return 0 if rest else len(finished)


def _is_one_sentence(text: str) -> bool:
    return "\n" not in text and _sentences(text) == 1


def _is_two_sentences(text: str) -> bool:
    return _sentences(re.sub(r"(?m)^\d+\. ", "", text)) == 2  # a list's number is no sentence


def _under(words: int) -> Rule:
    return Rule(f"Use fewer than {words} words.", lambda text: len(text.split()) < words)


# A prompt has one rule about the length of the answer and one about its style.
LENGTH = {
    "under_15": _under(15),
    "under_20": _under(20),
    "one_sentence": Rule("Write exactly one sentence.", _is_one_sentence),
}
STYLE = {
    "lowercase": Rule("Use only lowercase letters.", str.islower),
    "no_commas": Rule("Do not use any commas.", lambda text: "," not in text),
    "no_and": Rule('Do not use the word "and".', lambda text: not re.search(r"(?i)\band\b", text)),
    "quotes": Rule("Put your reply in double quotes.", re.compile(r'(?s)".+"').fullmatch),
    "answer": Rule('Begin with "answer:".', re.compile(r"(?i)answer:").match),
    "json": Rule("Reply with a JSON object.", _is_json_object),
}
# Kinds of rule that no training prompt has. Two need an answer that ends within its limit.
NEW_SHAPE = {
    "two_sentences": Rule("Write exactly two sentences.", _is_two_sentences),
    "over_20": Rule("Use more than 20 words.", lambda text: len(text.split()) > 20),
    "bullets": Rule("Reply with bullet points.", re.compile(r"(?m)^[-*\u2022] +\S").search),
}
NEW_CONTENT = {
    "number": Rule("Include a number in digits.", re.compile(r"\d").search),
    "keyword": Rule('Include the word "often".', re.compile(r"(?i)\boften\b").search),
    "question": Rule("Include a question.", lambda text: "?" in text),
    "brackets": Rule("Put something in parentheses.", re.compile(r"\([^()]+\)").search),
    "ending": Rule('End with "Thank you."', re.compile(r'(?i)thank you[.!]?"?\Z').search),
}
RULES = LENGTH | STYLE | NEW_SHAPE | NEW_CONTENT
COMBINATIONS = [
    (length, style)
    for length in LENGTH
    for style in STYLE
    if (length, style) != ("one_sentence", "json")
]
NEW_COMBINATIONS = [(shape, content) for shape in NEW_SHAPE for content in NEW_CONTENT]


def share_met(rules: Iterable[str], response: str) -> float:
    met = [bool(RULES[name].check(response.strip())) for name in rules]
    return sum(met) / len(met)


def says_something(prompt: str, response: str) -> bool:
    """Whether a response has a word of its own. "A comet is a comet." would meet most rules."""
    own, given = (set(re.findall(r"[a-z]{3,}", text.lower())) for text in (response, prompt))
    return bool(own - given)
