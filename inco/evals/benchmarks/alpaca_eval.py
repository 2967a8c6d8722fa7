"""AlpacaEval 2: a judge's odds that the model's answer beats GPT-4 Turbo's."""

import re
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from inco.chat import turn
from inco.evals.length_control import Comparisons, controlled_wins, standardize
from inco.evals.matching import match_items, refuse_repeats
from inco.evals.protocol import Decoding, Judged, Question, Reply, fill, item
from inco.evals.scores import Score, percent
from inco.evals.tables import Line
from inco.stats import derive_seed
from inco.work import Row

BASELINE = "alpaca_eval/baseline_gpt4_1106_preview.json"
PROMPT, GAMED = "alpaca_eval/judge_prompt.txt", "alpaca_eval/df_gamed.csv"
FITTED_FOR = "weighted_alpaca_eval_gpt4_turbo", "gpt4_1106_preview"  # the judge and the baseline
TIE = 1.5


class AlpacaEval(Judged):
    """`preference` is 1 plus the probability that the model wins."""

    name, size = "alpaca_eval", 805
    decoding = Decoding(max_new_tokens=4096)
    item_files, scoring_files = (BASELINE,), (PROMPT, GAMED)
    export_name = "annotations.json"
    fields, call_tokens = ("preference",), (800, 1)
    pairwise = weighs = True

    def items(self) -> list[Row]:
        return [
            item(
                index,
                line["instruction"],
                group=line["dataset"],
                baseline=line["output"],
                baseline_name=line["generator"],
            )
            for index, line in enumerate(self.sources.table(BASELINE))
        ]

    def questions(self, record: Row) -> list[Question]:
        question, first, second = record["question"], record["baseline"], record["response"]
        if first == second:
            return []
        if _model_first(question):
            first, second = second, first
        messages = [
            turn(role, fill(text.strip(), instruction=question, output_1=first, output_2=second))
            for role, text in self._turns
        ]
        contest = question, first, second
        return [
            Question(field="preference", messages=messages, options=("m", "M"), contest=contest)
        ]

    def verdict(self, question: Question, reply: Reply) -> float | None:
        if reply.chance is None or question.contest is None:
            return None
        return 1 + (reply.chance if _model_first(question.contest[0]) else 1 - reply.chance)

    def score(self, records: Sequence[Row]) -> Score:
        preferences = [row.get("preference", TIE) for row in records]  # equal answers need no call
        places = [place for place, value in enumerate(preferences) if value is not None]
        wins = np.array([preferences[place] - 1 for place in places])
        gaps = np.array([len(row["baseline"]) - len(row["response"]) for row in records])
        ids = [int(records[place]["id"]) for place in places]
        gamed, difficulty = self._gamed

        def controlled(indices: list[int]) -> np.ndarray:
            difficulties = np.array([difficulty[index] for index in indices])
            own = Comparisons(wins, standardize(gaps)[places], difficulties)
            return controlled_wins(own, gamed)

        values = dict(zip(map(str, ids), controlled(ids), strict=True))
        plain = Score(metric="win rate", values=dict(zip(values, wins, strict=True))).summary()
        beside = {
            "win_rate": plain["score"],
            "win_rate_low": plain["low"],
            "win_rate_high": plain["high"],
            "lc_by_position": percent(controlled(places)),  # alpaca-eval's way to find difficulty
            "length": float(np.mean([len(row["response"]) for row in records])),
            "baseline": records[0]["baseline_name"],
        }
        if (records[0].get("judge"), records[0]["baseline_name"]) != FITTED_FOR:
            beside["note"] = "Length control was fitted for the official judge and baseline."
        return Score(metric="length-controlled win rate", values=values, beside=beside)

    def read(self, lines: Sequence[Line]) -> list[Row]:
        if not lines[0].has("preference"):
            raise lines[0].error("has no preference. Give a judge's annotations, not answers alone")
        records = [
            row
            | {
                "baseline": line.text("output_1"),
                "baseline_name": line.get("generator_1", row["baseline_name"]),
                "response": line.text("output_2"),
                "preference": _preference(line),
                "judge": line.get("annotator"),
            }
            for line, row in zip(lines, match_items(lines, self.items()), strict=True)
        ]
        refuse_repeats(lines, records)
        return records

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [
            {
                "dataset": row["group"],
                "instruction": row["question"],
                "output_1": row["baseline"],
                "generator_1": row["baseline_name"],
                "output_2": row["response"],
                "generator_2": model,
                "annotator": row["judge"],
                "preference": row.get("preference", TIE),
            }
            for row in records
        ]

    def export_answers(self, records: Sequence[Row], model: str) -> dict[str, list[Row]]:
        outputs = [
            {
                "dataset": row["group"],
                "instruction": row["question"],
                "output": row["response"],
                "generator": model,
            }
            for row in records
        ]
        return {"model_outputs.json": outputs}

    @cached_property
    def _turns(self) -> list[tuple[str, str]]:
        return re.findall(r"(?s)<\|im_start\|>(\w+)(.*?)<\|im_end\|>", self.sources.text(PROMPT))

    @cached_property
    def _gamed(self) -> tuple[Comparisons, dict[int, float]]:
        """The baseline's concise and verbose answers, and each instruction's difficulty."""
        columns = "preference", "std_delta_len", "instruction_difficulty", "index"
        lines = self.sources.table(self.sources.required(GAMED)[0])
        table = np.array([[line.number(name) for name in columns] for line in lines], float)
        difficulty = {int(index): value for value, index in table[:, 2:]}
        return Comparisons(*table[~np.isnan(table[:, 0]), :3].T), difficulty


def _model_first(instruction: str) -> bool:
    return derive_seed("order", instruction) % 2 == 1


def _preference(line: Line) -> float | None:
    value = line.number("preference")
    if value and not 1 <= round(value, 6) <= 2:
        raise line.error(f"preference is {value}. It must be from 1 (output_1) to 2 (output_2)")
    return TIE if value == 0 else value  # older files write a tie as 0
