"""The train stage: the pairs' token ids and reference scores in, a model out."""

from dataclasses import dataclass

from inco.models.location import Model
from inco.stages.pair import PAIRED, TOKEN_COLUMNS
from inco.stages.spec import SUMMARY, Spec
from inco.store import Artifact, write_json
from inco.training.steps import Pair, Recipe
from inco.work import Work, by_prompt, read_rows

MODEL = "model"


@dataclass(frozen=True, kw_only=True)
class TrainSpec(Spec):
    model: Model
    dtype: str
    candidates: Artifact
    weights: Artifact
    recipe: Recipe
    mask_prefix: bool

    imports = ("inco.training.run",)
    distributed = True

    def run(self, work: Work) -> None:
        from inco.training.run import train

        history = train(self.model, self.dtype, self.pairs(), self.recipe, work, work.out / MODEL)
        if work.replica == 0:
            write_json(work.out / SUMMARY, {"history": history})

    def pairs(self) -> list[Pair]:
        weighed = {row["candidate"]: row for row in read_rows(self.weights)}
        logp = "suffix_logp" if self.mask_prefix else "logp"
        pairs = []
        for two in by_prompt(read_rows(self.candidates, TOKEN_COLUMNS, [[PAIRED]])).values():
            two.sort(key=lambda row: row["role"] != "chosen")
            pair = Pair(
                prompt=two[0]["prompt_ids"],
                responses=[row["response_ids"] for row in two],
                ref_logps=[weighed[row["candidate"]][logp] for row in two],
                masked=[row["prefix_tokens"] if self.mask_prefix else 0 for row in two],
            )
            pairs.append(pair)
        return pairs
