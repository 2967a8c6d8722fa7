"""The pair stage: a chosen and a rejected response to each prompt, cut to the training length."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from inco.stages.spec import SUMMARY, Spec, read_summary
from inco.store import Artifact, write_json
from inco.strategies import PAIRINGS
from inco.work import Row, Work, by_prompt, read_rows, stream_rows, write_rows

TOKEN_COLUMNS = ["candidate", "prompt_id", "role", "prompt_ids", "response_ids", "prefix_tokens"]
PAIRED = ("role", "!=", "")


@dataclass(frozen=True, kw_only=True)
class Scored:
    responses: Artifact
    scores: Artifact

    def rows(self) -> list[Row]:
        pairs = zip(stream_rows(self.responses), stream_rows(self.scores), strict=True)
        return [response | score for response, score in pairs]


@dataclass(frozen=True, kw_only=True)
class PairSpec(Spec):
    """Its table has every candidate, with `role` "chosen", "rejected" or ""."""

    prompts: Artifact
    sources: tuple[Scored, ...]
    pairing: str
    texts: tuple[Artifact, ...] = ()
    """The stages that took responses from a dataset or a server, and may lack a prompt's."""
    max_length: int
    max_prompt_length: int
    truncation: str

    def run(self, work: Work) -> None:
        sources = [by_prompt(source.rows()) for source in self.sources]
        absent = {prompt_id for stage in self.texts for prompt_id in read_summary(stage)["absent"]}
        rows: list[Row] = []
        dropped: Counter[str] = Counter()
        for prompt in read_rows(self.prompts, ["prompt_id"]):
            groups = [source.get(prompt["prompt_id"], []) for source in sources]
            candidates = [row for group in groups for row in group] if all(groups) else []
            if reason := self.mark_pair(candidates):
                dropped["no_response" if prompt["prompt_id"] in absent else reason] += 1
            rows += candidates
        # Ids are hashes, so a pair's neighbour in their order is one at random.
        paired = sorted(row["prompt_id"] for row in rows if row["role"] == "chosen")
        partners = dict(zip(paired, paired[1:] + paired[:1], strict=True))
        for index, row in enumerate(rows):
            row.update(candidate=index, partner=partners.get(row["prompt_id"], ""))
        write_rows(work.out, rows)
        write_json(work.out / SUMMARY, {"pairs": len(paired), "dropped": dict(dropped)})

    def mark_pair(self, candidates: list[Row]) -> str | None:
        """Cut one prompt's candidates and give them roles, or say why they make no pair."""
        if not candidates:
            return "prompt_too_long"
        best, worst = PAIRINGS[self.pairing]([row["reward"] for row in candidates])
        chosen, rejected = candidates[best], candidates[worst]
        prompt, room = self._fit(chosen, rejected)
        for row in candidates:
            ids = row["response_ids"]  # a cut response loses its end token, as it has not ended
            row.update(response_ids=ids[:room], cut=len(ids) > room)
            row.update(role="", prompt_ids=prompt, room=room)
        if len({row["response"] for row in candidates}) == 1:
            return "identical"
        if chosen["reward"] is not None and chosen["reward"] <= rejected["reward"]:
            return "tie" if chosen["reward"] == rejected["reward"] else "external_lower"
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


def read_pairs(candidates: Artifact) -> list[list[Row]]:
    """Each pair's two rows, chosen first."""
    rows = read_rows(candidates, [*TOKEN_COLUMNS, "partner", "room"], [[PAIRED]])
    return [
        sorted(two, key=lambda row: row["role"] != "chosen") for two in by_prompt(rows).values()
    ]


def mismatched(pairs: list[list[Row]]) -> list[list[Row]]:
    """For KTO's reference point: each pair's prompt with the responses of its partner."""
    by_id = {two[0]["prompt_id"]: two for two in pairs}
    return [
        [
            own
            | {
                "response_ids": other["response_ids"][: own["room"]],
                "prefix_tokens": other["prefix_tokens"],
            }
            for own, other in zip(two, by_id[two[0]["partner"]], strict=True)
        ]
        for two in pairs
    ]
