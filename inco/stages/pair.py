"""The pair stage: the best and the worst response to each prompt, cut to the training length."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from inco.stages.spec import SUMMARY, Spec
from inco.store import Artifact, write_json
from inco.strategies import best_and_worst
from inco.work import Row, Work, by_prompt, read_rows, write_rows

TOKEN_COLUMNS = ["candidate", "prompt_id", "role", "prompt_ids", "response_ids", "prefix_tokens"]
PAIRED = ("role", "!=", "")


@dataclass(frozen=True, kw_only=True)
class Scored:
    responses: Artifact
    scores: Artifact

    def rows(self) -> list[Row]:
        pairs = zip(read_rows(self.responses), read_rows(self.scores), strict=True)
        return [response | score for response, score in pairs]


@dataclass(frozen=True, kw_only=True)
class PairSpec(Spec):
    """Its table has every candidate, with `role` "chosen", "rejected" or ""."""

    prompts: Artifact
    sources: tuple[Scored, ...]
    max_length: int
    max_prompt_length: int
    truncation: str

    def run(self, work: Work) -> None:
        groups = by_prompt([row for source in self.sources for row in source.rows()])
        rows: list[Row] = []
        dropped: Counter[str] = Counter()
        for prompt in read_rows(self.prompts, ["prompt_id"]):
            candidates = groups.get(prompt["prompt_id"], [])
            if reason := self.mark_pair(candidates):
                dropped[reason] += 1
            rows += candidates
        write_rows(work.out, [row | {"candidate": index} for index, row in enumerate(rows)])
        pairs = sum(row["role"] == "chosen" for row in rows)
        write_json(work.out / SUMMARY, {"pairs": pairs, "dropped": dict(dropped)})

    def mark_pair(self, candidates: list[Row]) -> str | None:
        """Cut one prompt's candidates and give them roles, or say why they make no pair."""
        if not candidates:
            return "prompt_too_long"
        best, worst = best_and_worst([row["reward"] for row in candidates])
        chosen, rejected = candidates[best], candidates[worst]
        prompt, room = self._fit(chosen, rejected)
        for row in candidates:
            ids = row["response_ids"]  # a cut response loses its end token, as it has not ended
            row.update(role="", prompt_ids=prompt, response_ids=ids[:room], cut=len(ids) > room)
        if len({row["response"] for row in candidates}) == 1:
            return "identical"
        if chosen["reward"] == rejected["reward"]:
            return "tie"
        if not len(chosen["response_ids"]) or not len(rejected["response_ids"]):
            return "empty"
        if np.array_equal(chosen["response_ids"], rejected["response_ids"]):
            return "identical"
        chosen["role"], rejected["role"] = "chosen", "rejected"
        return None

    def _fit(self, chosen: Row, rejected: Row) -> tuple[np.ndarray, int]:
        """The prompt to train on, and the room that is left for each response."""
        prompt = chosen["prompt_ids"]
        longer = max(len(chosen["response_ids"]), len(rejected["response_ids"]))
        if self.truncation == "simpo" and len(prompt) + longer > self.max_length:
            prompt = prompt[-self.max_prompt_length :]
            if len(prompt) + longer > self.max_length:
                return prompt, self.max_length - self.max_prompt_length
        return prompt, self.max_length - len(prompt)
