"""The weigh stage: one pass of the untrained policy, for weights and reference scores."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, Literal

from inco.errors import UserError
from inco.hardware import Machine
from inco.models.batching import batches
from inco.models.location import Model
from inco.stages.pair import PAIRED, TOKEN_COLUMNS, mismatched, read_pairs
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import Advance, Row, Work, by_prompt, read_rows

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True, kw_only=True)
class WeighSpec(Spec):
    """Its table has a row per weighed candidate; `candidate` is its row in the pair stage's."""

    version: int = 2
    model: Model
    dtype: str
    prompts: Artifact
    candidates: Artifact
    surveyed_prompts: int
    """How many prompts have all their candidates weighed: those with the lowest ids."""
    pairs: Literal["surveyed", "all", "mismatched"]
    """Only an objective with a reference needs all pairs, and only KTO the mismatched ones."""

    imports = ("inco.models.likelihood", "inco.models.loading")

    def gpus(self, machine: Machine) -> int:
        return 1

    def run(self, work: Work) -> None:
        from inco.models.loading import load_language_model, tokens_per_pass

        budget = tokens_per_pass(self.model, work.machine.micro_tokens)
        device = work.machine.training_device
        network = cache(lambda: load_language_model(self.model, self.dtype).to(device))

        def weigh(shard: Sequence[list[Row]], advance: Advance) -> list[Row]:
            weighed: list[Row] = []
            for batch in batches(shard, _tokens, budget):
                weighed += _weigh(network(), batch)
                advance(len(weighed) / sum(map(len, shard)))
            return weighed

        if not (groups := self._groups()):
            raise UserError(
                f"None of weigh_prompts={self.surveyed_prompts} prompts has a candidate. Raise it."
            )
        work.write_shards(groups, weigh, rows_per_item=2)

    def _groups(self) -> list[list[Row]]:
        if self.pairs == "mismatched":
            return mismatched(read_pairs(self.candidates))
        prompt_ids = sorted(row["prompt_id"] for row in read_rows(self.prompts, ["prompt_id"]))
        surveyed = set(prompt_ids[: self.surveyed_prompts])
        needed = [[("prompt_id", "in", surveyed)], *([[PAIRED]] if self.pairs == "all" else [])]
        wanted = [
            row | {"surveyed": row["prompt_id"] in surveyed}
            for row in read_rows(self.candidates, TOKEN_COLUMNS, needed)
            if len(row["response_ids"])
        ]
        return [group for rows in by_prompt(wanted).values() for group in _in_twos(rows)]


def _in_twos(rows: list[Row]) -> list[list[Row]]:
    """The pair comes first, laid out as training lays it out, so that bfloat16 rounds alike."""
    ordered = sorted(rows, key=lambda row: ("chosen", "rejected", "").index(row["role"]))
    return [ordered[start : start + 2] for start in range(0, len(ordered), 2)]


def _tokens(rows: list[Row]) -> int:
    return len(rows[0]["prompt_ids"]) + sum(len(row["response_ids"]) for row in rows)


def _weigh(network: Any, batch: list[list[Row]]) -> list[Row]:
    import torch

    from inco.models.likelihood import Group, token_logps_and_collisions

    groups = [
        Group(rows[0]["prompt_ids"].tolist(), [row["response_ids"].tolist() for row in rows])
        for rows in batch
    ]
    with torch.no_grad():
        terms = token_logps_and_collisions(network, groups)
    candidates = [row for rows in batch for row in rows]
    return [_measures(row, values) for row, values in zip(candidates, terms, strict=True)]


def _measures(row: Row, terms: "Tensor") -> Row:
    from inco.consistency import consistency_weight

    suffix = terms[row["prefix_tokens"] :]
    return {
        "candidate": row["candidate"],
        "surveyed": row.get("surveyed", False),
        "logp": terms[:, 0].sum().item(),
        "suffix_logp": suffix[:, 0].sum().item(),
        "weight": consistency_weight(*terms.T).item(),
        "suffix_weight": consistency_weight(*suffix.T).item() if len(suffix) else None,
    }
