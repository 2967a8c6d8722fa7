"""Arena-Hard v0.1: two games a prompt against GPT-4-0314, one in each order."""

import re
from collections.abc import Sequence
from functools import cached_property
from typing import Any

from inco.chat import turn
from inco.evals.matching import refuse_repeats
from inco.evals.protocol import Decoding, Judged, Question, Reply, fill, item
from inco.evals.scores import Score
from inco.evals.tables import Line
from inco.work import Row, grouped

BASELINE = "gpt-4-0314"
QUESTIONS, ANSWERS = "arena_hard/question.jsonl", f"arena_hard/answers_{BASELINE}.jsonl"
PROMPT = "arena_hard/judge_prompt.json"
REMINDER = "continue your judgment and finish by outputting a final verdict label"  # official
LABEL = re.compile(r"\[\[([AB<>=]+)\]\]")
GAMES = "game_1", "game_2"  # the baseline is A in the first, and B in the second
BATTLES: dict[str, list[float]] = {
    "A>>B": [0, 0, 0],
    "A>B": [0],
    "A=B": [0.5],
    "B>A": [1],
    "B>>A": [1, 1, 1],
}
"""B's wins: a strong verdict counts three times."""
WINNERS = {"model_a": 0, "tie": 0.5, "tie (bothbad)": 0.5, "model_b": 1}


def parse(judgment: str) -> str | None:
    """The verdict, unless there is none or there are several."""
    found = set(LABEL.findall(judgment))
    return found.pop() if len(found) == 1 and found <= BATTLES.keys() else None


class ArenaHard(Judged):
    name, size = "arena_hard", 500
    decoding = Decoding(max_new_tokens=4096)
    item_files, scoring_files = (QUESTIONS, ANSWERS), (PROMPT,)
    export_name = "judgments.jsonl"
    fields, pairwise, call_tokens = GAMES, True, (950, 4096)

    def items(self) -> list[Row]:
        answers = {
            line["uid"]: line["messages"][-1]["content"]["answer"]
            for line in self.sources.table(ANSWERS)
        }
        return [
            item(line["uid"], line["prompt"], baseline=answers[line["uid"]])
            for line in self.sources.table(QUESTIONS)
        ]

    def questions(self, record: Row) -> list[Question]:
        question, answers = record["question"], (record["baseline"], record["response"])
        system, template = self._prompt["system_prompt"], self._prompt["prompt_template"]
        return [
            Question(
                field=game,
                messages=[
                    turn("system", system),
                    turn("user", fill(template, question_1=question, answer_1=a, answer_2=b)),
                ],
                max_tokens=4096,
                reminder=REMINDER,
                contest=(question, a, b),
            )
            for game, (a, b) in zip(GAMES, (answers, answers[::-1]), strict=True)
        ]

    def verdict(self, question: Question, reply: Reply) -> str | None:
        if reply.chance is None:
            return parse(reply.text)
        return "A=B" if reply.chance == 0.5 else "A>B" if reply.chance > 0.5 else "B>A"

    def unfinished(self, reply: Reply) -> bool:
        return bool(reply.text.strip()) and not LABEL.search(reply.text)

    def score(self, records: Sequence[Row]) -> Score:
        """Against one baseline, the Bradley-Terry win probability is the mean over battles."""
        battles = {
            key: wins
            for key, rows in grouped(records, "id").items()
            if (wins := [win for row in rows for win in _wins(row)])
        }
        return Score(
            metric="win rate",
            values={key: sum(wins) / len(wins) for key, wins in battles.items()},
            weights={key: len(wins) for key, wins in battles.items()},
            beside={"battles": sum(map(len, battles.values()))},
        )

    def read(self, lines: Sequence[Line]) -> list[Row]:
        if not lines[0].has("games", "winner"):
            raise lines[0].error("has no games or winner. Give judgments or battles, not answers")
        for line in lines:
            if (baseline := line.get("baseline") or BASELINE) != BASELINE:
                raise line.error(f"the baseline is {baseline}, and Arena-Hard v0.1's is {BASELINE}")
        if lines[0].has("winner"):
            return [_battle(line) for line in lines]
        records = [_judgment(line) for line in lines]
        refuse_repeats(lines, records)
        return records

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [
            {
                "question_id": row["id"],
                "model": model,
                "judge": row["judge"],
                "games": [{"judgment": row.get(f"{g}_reply", ""), "score": row[g]} for g in GAMES],
            }
            for row in records
        ]

    def export_answers(self, records: Sequence[Row], model: str) -> dict[str, list[Row]]:
        """With the keys of the v0.1 code and of the later one."""
        answers = [
            {
                "question_id": row["id"],
                "model_id": model,
                "choices": [{"index": 0, "turns": [{"content": row["response"]}]}],
                "uid": row["id"],
                "model": model,
                "messages": [
                    *row["messages"],
                    {"role": "assistant", "content": {"answer": row["response"]}},
                ],
            }
            for row in records
        ]
        return {"answers.jsonl": answers}

    @cached_property
    def _prompt(self) -> Line:
        return self.sources.table(PROMPT)[0]


def _wins(record: Row) -> list[float]:
    if "win" in record:
        return [record["win"]]
    first, second = (BATTLES.get(record[game], []) for game in GAMES)
    return [*first, *(1 - win for win in second)]


def _battle(line: Line) -> Row:
    if (winner := line.label("winner")) not in WINNERS:
        raise line.error(f"winner is {winner!r}. It must be model_a, model_b or tie")
    swapped = line.get("model_b") == BASELINE != line.get("model_a")
    win = 1 - WINNERS[winner] if swapped else WINNERS[winner]
    return {"id": line.text("question_id", "uid").strip(), "win": win, "judge": line.get("judge")}


def _judgment(line: Line) -> Row:
    games = line[line.name_of("games")]
    if not isinstance(games, list) or len(games) != len(GAMES):
        raise line.error("games must be a list of two: the baseline as A, then as B")
    verdicts = {name: _stored_verdict(game, line) for name, game in zip(GAMES, games, strict=True)}
    return {"id": line.text("question_id", "uid").strip(), "judge": line.get("judge"), **verdicts}


def _stored_verdict(stored: Any, line: Line) -> str | None:
    game = Line(stored or {"score": None}, line.file, line.place)  # a failed call leaves null
    if game.has("score"):
        return parse(f"[[{game.text('score').strip().upper()}]]")
    return parse(str(game[game.name_of("judgment", "score")]))
