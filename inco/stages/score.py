"""The score stage, which is also the judge stage: a reward for each response."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from inco.errors import UserError
from inco.hardware import Machine
from inco.rewards.specs import RewardSpec
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import Advance, Row, Work, by_prompt, read_rows


@dataclass(frozen=True, kw_only=True)
class ScoreSpec(Spec):
    """Its table has one row per row of `responses`, in the same order."""

    version: int = 2
    reward: RewardSpec
    prompts: Artifact
    responses: Artifact

    @property
    def imports(self) -> tuple[str, ...]:
        return self.reward.imports

    def gpus(self, machine: Machine) -> int:
        return 1

    def check(self, machine: Machine) -> None:
        self.reward.check()

    def run(self, work: Work) -> None:
        prompts = {row["prompt_id"]: row for row in read_rows(self.prompts)}
        groups = list(by_prompt(read_rows(self.responses, ["prompt_id", "response"])).values())
        reward = cache(lambda: self.reward.load(work.machine.device))

        def score(shard: Sequence[list[Row]], advance: Advance) -> list[Row]:
            items = [(prompts[r["prompt_id"]], r["response"]) for group in shard for r in group]
            scores = reward().score(items, advance)
            if not all(math.isfinite(score["reward"]) for score in scores):
                raise UserError("A reward is not a finite number. Check reward.name.")
            return scores

        work.write_shards(groups, score, rows_per_item=len(groups[0]))
