"""The held-out answers of both models: their comparison, an example and answers.jsonl."""

from typing import Any

from inco.evals.heldout import compare, typical
from inco.pipeline.plan import Heldout
from inco.stages.spec import read_record
from inco.work import Row, columns_of, read_rows


class Answers:
    def __init__(self, heldout: Heldout) -> None:
        self._heldout = heldout
        self._prompts = {row["prompt_id"]: row["messages"] for row in read_rows(heldout.prompts)}
        self._trained, self._base = heldout.trained.rows(), heldout.base.rows()

    def scores(self) -> dict[str, Any]:
        judged = self._heldout.trained
        measures = [name for name in columns_of(judged.scores) if name != "reward"]
        answer, judge = read_record(judged.responses), read_record(judged.scores)
        return compare(self._trained, self._base, measures) | {
            "prompt_too_long": len(self._prompts) - len(self._trained),
            "decoding": answer["spec"]["sampling"]
            | {"max_new_tokens": answer["spec"]["max_new_tokens"]},
            "judge": judge["spec"]["reward"],
            "versions": answer["versions"],
            "protocol": self._heldout.protocol,
        }

    def rows(self) -> list[Row]:
        return [
            {
                "prompt": self._prompts[trained["prompt_id"]][-1]["content"],
                "base_response": base["response"],
                "base_reward": base["reward"],
                "response": trained["response"],
                "reward": trained["reward"],
            }
            for trained, base in zip(self._trained, self._base, strict=True)
        ]

    def example(self) -> Row:
        return self.rows()[typical(self._trained, self._base)]
