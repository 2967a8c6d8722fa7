"""The train stage: the pairs' token ids and reference scores in, a model out."""

from dataclasses import dataclass, replace

from inco.errors import UserError
from inco.hardware import Machine
from inco.models.location import Model
from inco.stages.pair import mismatched, read_pairs
from inco.stages.spec import SUMMARY, Spec
from inco.store import Artifact, write_json
from inco.training.memory import state_bytes
from inco.training.steps import Pair, Recipe
from inco.work import Row, Work, read_rows

MODEL = "model"


@dataclass(frozen=True, kw_only=True)
class TrainSpec(Spec):
    version: int = 2
    model: Model
    dtype: str
    candidates: Artifact
    reference: Artifact | None
    """The weigh stage, for an objective that has a reference."""
    mismatched: Artifact | None = None
    """The weigh stage of the mismatched pairs, for KTO."""
    recipe: Recipe
    mask_prefix: bool

    imports = ("inco.training.run",)
    distributed = True

    def check(self, machine: Machine) -> None:
        """Refuse a run whose weights and optimizer alone overfill a GPU."""
        needed = state_bytes(self.model, self.dtype, self.recipe, machine)
        if needed > machine.gpu_bytes > 0:
            raise UserError(
                f"Training {self.model.name} takes over {needed / 2**30:.0f} GiB on each GPU, "
                f"which has {machine.gpu_bytes / 2**30:.0f}. Use more GPUs with runtime.zero=3"
                + ("." if self.recipe.lora else ", or add train.lora_rank=16.")
            )

    def run(self, work: Work) -> None:
        from inco.training.run import train

        history = train(self.model, self.dtype, self.pairs(), self.recipe, work, work.out / MODEL)
        if work.replica == 0:
            write_json(work.out / SUMMARY, {"history": history})

    def pairs(self) -> list[Pair]:
        rows = read_pairs(self.candidates)
        pairs = self._pairs(rows, self.reference)
        if not self.mismatched:
            return pairs
        others = self._pairs(mismatched(rows), self.mismatched)
        return [replace(pair, mismatched=other) for pair, other in zip(pairs, others, strict=True)]

    def _pairs(self, rows: list[list[Row]], weighed: Artifact | None) -> list[Pair]:
        column = "suffix_logp" if self.mask_prefix else "logp"
        logps = {row["candidate"]: row[column] for row in read_rows(weighed)} if weighed else None
        return [
            Pair(
                prompt=two[0]["prompt_ids"],
                responses=[row["response_ids"] for row in two],
                masked=[row["prefix_tokens"] if self.mask_prefix else 0 for row in two],
                ref_logps=[logps[row["candidate"]] for row in two] if logps else None,
            )
            for two in rows
        ]
