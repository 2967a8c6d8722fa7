"""MMLU, 0-shot: the likeliest of the four letters."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import PurePath

from inco.evals.matching import QUESTION, RESPONSE, refuse_repeats
from inco.evals.protocol import Checked, Decoding, item
from inco.evals.scores import Score, percent_by
from inco.evals.tables import Line
from inco.work import Advance, Row

LETTERS = ("A", "B", "C", "D")
# The second space before the subject is the reference code's.
HEADER = "The following are multiple choice questions (with answers) about  {}.\n\n"


class MMLU(Checked):
    name, size = "mmlu", 14042
    decoding = Decoding(max_new_tokens=1, choices=tuple(f" {letter}" for letter in LETTERS))
    item_files = ("mmlu/test/*",)
    export_name = "predictions.jsonl"

    def items(self) -> list[Row]:
        items = []
        for path in self.sources.required(self.item_files[0]):
            subject = PurePath(path).name.removesuffix("_test.csv")
            rows = csv.reader(io.StringIO(self.sources.text(path), newline=""))
            for index, (question, *options, answer) in enumerate(filter(None, rows)):
                listed = "".join(f"\n{a}. {b}" for a, b in zip(LETTERS, options, strict=True))
                request = f"{HEADER.format(subject.replace('_', ' '))}{question}{listed}\nAnswer:"
                fields = {"group": subject, "question": question, "target": answer}
                items.append(
                    item(f"{subject}/{index}", request, prefill="The answer is:", **fields)
                )
        return items

    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        return [row | {"correct": _letter(row["response"]) == row["target"]} for row in records]

    def score(self, records: Sequence[Row]) -> Score:
        return Score(
            metric="accuracy",
            values={row["id"]: row["correct"] for row in records},
            beside={
                "subjects": percent_by(records, "group", "correct"),
                "unparsed": sum(_letter(row["response"]) is None for row in records),
            },
        )

    def read(self, lines: Sequence[Line]) -> list[Row]:
        """The reference code's tables of probabilities, or rows with a letter as `prediction`."""
        keyed = lines[0].has("answer", "target", "5")  # the reference code's columns are numbered
        targets = [_target(line) for line in lines] if keyed else self._look_up(lines)
        records = [
            {
                "id": _id(line),
                "group": _subject(line),
                "target": target,
                "response": _prediction(line),
            }
            for line, target in zip(lines, targets, strict=True)
        ]
        refuse_repeats(lines, records)
        return records

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [
            {
                "id": row["id"],
                "subject": row["group"],
                "question": row["question"],
                "answer": row["target"],
                "prediction": row["response"].strip(),
            }
            for row in records
        ]

    def _look_up(self, lines: Sequence[Line]) -> list[str]:
        """By id or text. Some questions recur with other options, and need their id."""
        known: dict[str, set[str]] = {}
        for row in self.items():
            for key in (row["id"], row["question"].strip()):
                known.setdefault(key, set()).add(row["target"])
        targets: list[str] = []
        for line in lines:
            key = line.text("id" if str(line.get("id")) in known else line.name_of(*QUESTION))
            if len(found := known.get(key.strip(), set())) != 1:
                raise line.error(f"{key[:60]!r} is not one question of MMLU. Add its answer")
            targets += found
        return targets


def _subject(line: Line) -> str:
    return str(line.get("subject") or line.file.name.partition(".")[0]).strip()


def _id(line: Line) -> str:
    """MMLU itself repeats some questions, so a row without an id is known by its place."""
    own = line.has("id") and line.text("id").strip()
    return f"{_subject(line)}: {own or f'{line.file.name}, {line.place}'}"


def _letter(response: str) -> str | None:
    found = re.match(r"(?i)\W*(?:(?:the )?answer(?: is)?\W+)?([A-D])(?! ?\w)", response)
    return found[1].upper() if found else None


def _target(line: Line) -> str:
    value = line.text("answer", "target", "5").strip().upper()
    if (letter := _as_letter(value)) not in LETTERS:
        raise line.error(f"the answer is {value[:20]!r}. It must be A to D, or 0 to 3")
    return letter


def _prediction(line: Line) -> str:
    columns = [name for name in line if re.search("choice[a-d]_probs$", name)]
    if len(columns) != len(LETTERS):
        return _as_letter(line.text("prediction", *RESPONSE).strip())
    chances = [line.number(name) or 0 for name in sorted(columns)]
    return LETTERS[chances.index(max(chances))]


def _as_letter(value: str) -> str:
    return dict(zip("0123", LETTERS, strict=True)).get(value, value)
