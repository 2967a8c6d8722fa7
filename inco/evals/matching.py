"""Finding the item that a line of a user's file answers."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence

from inco.evals.tables import Line
from inco.work import Row

QUESTION = ("question", "prompt", "instruction", "input")
RESPONSE = ("response", "model_output", "raw_output", "output", "completion", "solution")


def match_items(lines: Sequence[Line], items: Sequence[Row]) -> list[Row]:
    """By the question's text, or else by `id` or `key`.

    In a whole file that is otherwise in order, a reworded question is known by its place.
    """
    by_text = {_plain(row["question"]): row for row in items}
    by_id = {row["id"]: row for row in items}
    found = [
        by_text.get(_plain(line.text(*QUESTION)))
        if line.has(*QUESTION)
        else by_id.get(line.text("id", "key", *QUESTION).strip())
        for line in lines
    ]
    in_place = sum(row is expected for row, expected in zip(found, items, strict=False))
    if len(lines) == len(items) and in_place == len(items) - found.count(None) >= 0.98 * len(items):
        return list(items)
    for line, row in zip(lines, found, strict=True):
        if row is None:
            shown = line.text(*QUESTION, "id", "key")[:60]
            raise line.error(f"{shown!r} is not in this benchmark. Check the benchmark's name")
    return [row for row in found if row]


def with_responses(lines: Sequence[Line], items: Sequence[Row], names: Sequence[str]) -> list[Row]:
    """Each line's item, once at most, with the response that the line has under one of `names`."""
    records = [
        row | {"response": line.text(*names)}
        for line, row in zip(lines, match_items(lines, items), strict=True)
    ]
    refuse_repeats(lines, records)
    return records


def refuse_repeats(lines: Sequence[Line], records: Sequence[Row]) -> None:
    first: dict[str, Line] = {}
    for line, record in zip(lines, records, strict=True):
        if (earlier := first.setdefault(record["id"], line)) is not line:
            raise line.error(f"repeats the item of {earlier.place}. Keep one of the two")


def refuse_added_repeats(
    lines: Sequence[Line], records: Sequence[Row], official: Callable[[], Sequence[Row]]
) -> None:
    """For items that have no id, and of which the benchmark itself repeats a few in a group.

    The `official` items are read only if a line repeats another.
    """
    first: dict[tuple[str, str], Line] = {}
    spare: Counter[str] | None = None
    for line, record in zip(lines, records, strict=True):
        if not line.has(*QUESTION, "text"):
            continue
        group = record["group"]
        if (earlier := first.setdefault((group, line.text(*QUESTION, "text")), line)) is line:
            continue
        if spare is None:
            asked = Counter((row["group"], row["question"]) for row in official())
            spare = Counter(name for (name, _), count in asked.items() for _ in range(count - 1))
        spare[group] -= 1
        if spare[group] < 0:
            raise line.error(f"repeats the item of {earlier.place}. Keep one of the two")


def _plain(text: str) -> str:
    """Without what an editor changes: spacing, quotes and the form of accents."""
    return re.sub(r"[\s'\"\u2018-\u201f]", "", unicodedata.normalize("NFKC", text))
