"""BIG-Bench Hard, 3-shot with chains of thought: the mean of its tasks' accuracies."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from inco.evals.matching import RESPONSE, match_items, refuse_added_repeats
from inco.evals.open_instruct import loosely_equal
from inco.evals.protocol import Checked, Decoding, item
from inco.evals.scores import Score, percent, percent_by
from inco.evals.tables import Line
from inco.work import Advance, Row, grouped

CANARY_LINES = 2


def final_answer(response: str) -> str:
    """The authors' rule: the sentence's rest after the last "the answer is". Emphasis aside."""
    *before, last = re.split(r"[Tt]he answer is:?\s", re.sub(r"[*`]", "", response))
    answer = re.split(r"\n|\.\s", last.strip())[0] if before else last
    return answer.strip().removesuffix(".")


def open_instruct_answer(response: str) -> str:
    paragraph = response.partition("\n\n")[0]  # where its generation stops
    found = re.search(r"[Tt]he answer is (.*?)\.", paragraph)
    return (found[1] if found else paragraph).strip()


def first_word(response: str) -> str:
    """The wording of Ivison et al., taken literally."""
    found = re.search(r"So the answer is\s*(\S*)", response)
    return found[1] if found else response.strip()


class BBH(Checked):
    name, size = "bbh", 6511
    decoding = Decoding(max_new_tokens=512, stops=("\n\nQ:",))
    item_files = "bbh/bbh/*", "bbh/cot-prompts/*"
    export_name = "predictions.jsonl"

    def items(self) -> list[Row]:
        items = []
        for path in self.sources.required(self.item_files[0]):
            task = PurePath(path).stem
            lines = self.sources.text(f"bbh/cot-prompts/{task}.txt").split("\n")
            shots = "\n".join(lines[CANARY_LINES:]).strip()
            for index, line in enumerate(self.sources.table(path)):
                fields = {"group": task, "question": line["input"], "target": line["target"]}
                request = f"{shots}\n\nQ: {line['input']}"
                items.append(item(f"{task}/{index}", request, prefill="A:", **fields))
        return items

    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        return [row | _marks(row["response"], row["target"]) for row in records]

    def score(self, records: Sequence[Row]) -> Score:
        tasks = grouped(records, "group").values()

        def mean_of_tasks(mark: str) -> float | None:
            return percent(sum(row[mark] for row in task) / len(task) for task in tasks)

        return Score(
            metric="accuracy",
            values={row["id"]: row["correct"] for row in records},
            weights={row["id"]: 1 / len(task) for task in tasks for row in task},
            beside={
                "open_instruct": mean_of_tasks("open_instruct"),
                "first_word": mean_of_tasks("first_word"),
                "tasks": percent_by(records, "group", "correct"),
            },
        )

    def read(self, lines: Sequence[Line]) -> list[Row]:
        """The authors' or open-instruct's outputs. Without a `task`, each file is one task."""
        if lines[0].has("target"):
            items = [
                {"group": _task(line), "target": line.text("target").strip()} for line in lines
            ]
        else:
            items = match_items(lines, self.items())
        refuse_added_repeats(lines, items, self.items)
        return [
            row | {"id": str(index), "response": line.text(*RESPONSE, "prediction")}
            for index, (line, row) in enumerate(zip(lines, items, strict=True))
        ]

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [
            {
                "task": row["group"],
                "input": row["question"],
                "target": row["target"],
                "raw_output": row["response"],
                "prediction": final_answer(row["response"]),
            }
            for row in records
        ]


def _task(line: Line) -> str:
    return str(line.get("task") or line.file.name.partition(".")[0])


def _marks(response: str, target: str) -> Row:
    return {
        "correct": final_answer(response).casefold() == target.casefold(),
        "open_instruct": loosely_equal(open_instruct_answer(response), target),
        "first_word": loosely_equal(first_word(response), target),
    }
