"""GSM8k, 8-shot with chains of thought: the last number is the answer."""

import re
from collections.abc import Sequence
from decimal import Decimal

from inco.evals.matching import RESPONSE, with_responses
from inco.evals.open_instruct import loosely_equal
from inco.evals.protocol import Checked, Decoding, item
from inco.evals.scores import Score, percent
from inco.evals.tables import Line
from inco.work import Advance, Row

TEST, SHOTS = "gsm8k/test.jsonl", "gsm8k/exemplars_8shot.json"
# A dash after a digit or a bracket subtracts, and a full stop after a word ends a sentence.
NUMBER = re.compile(r"(?:(?<![\w)])-\$?)?(?:\d+(?:,\d{3}(?!\d))*(?:\.\d+)?|(?<![\w.])\.\d+)")


def last_number(text: str) -> Decimal | None:
    found = NUMBER.findall(text.replace("\N{MINUS SIGN}", "-").replace("{,}", ","))
    return Decimal(re.sub("[,$]", "", found[-1])) if found else None


def open_instruct_rule(response: str, target: str) -> bool:
    joined = re.sub(r"(?<=\d),(?=\d)", "", response)
    return loosely_equal([joined, *re.findall(r"\d*\.\d+|\d+", joined)][-1], target)


class GSM8k(Checked):
    name, size = "gsm8k", 1319
    decoding = Decoding(max_new_tokens=512)
    item_files = TEST, SHOTS
    export_name = "predictions.jsonl"

    def items(self) -> list[Row]:
        shots = "".join(
            f"Question: {shot['question']}\nAnswer: {shot['cot_answer']}\n\n"
            for shot in self.sources.table(SHOTS)
        )
        return [
            item(
                index,
                f"Answer the following questions.\n\n{shots}Question: {line['question'].strip()}",
                prefill="Answer:",
                question=line["question"],
                target=_target(line.text("answer")),
            )
            for index, line in enumerate(self.sources.table(TEST))
        ]

    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        return [
            row
            | {
                "correct": last_number(row["response"]) == Decimal(row["target"]),
                "open_instruct": open_instruct_rule(row["response"], row["target"]),
            }
            for row in records
        ]

    def score(self, records: Sequence[Row]) -> Score:
        return Score(
            metric="accuracy",
            values={row["id"]: row["correct"] for row in records},
            beside={"open_instruct": percent(row["open_instruct"] for row in records)},
        )

    def read(self, lines: Sequence[Line]) -> list[Row]:
        # In the test set's own layout `answer` is the response. Elsewhere it is the right answer.
        names = (
            ["answer"] if lines[0].keys() == {"question", "answer"} else [*RESPONSE, "prediction"]
        )
        return with_responses(lines, self.items(), names)

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [
            {"question": row["question"], "answer": row["target"], "model_output": row["response"]}
            for row in records
        ]


def _target(solution: str) -> str:
    return solution.rpartition("####")[2].strip().replace(",", "")
