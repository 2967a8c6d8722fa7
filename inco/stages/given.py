"""Candidates that a dataset already has, put into the policy's tokens."""

from collections.abc import Sequence
from dataclasses import dataclass

from inco.data.table import TableDataset
from inco.errors import UserError
from inco.models.location import Model
from inco.stages.spec import SUMMARY, Spec
from inco.store import Artifact, write_json
from inco.work import Advance, Row, Work, read_rows

MIN_COVERAGE = 0.75  # SimPO's sets have 97% of UltraFeedback's prompts


@dataclass(frozen=True, kw_only=True)
class GivenSpec(Spec):
    """Its table is a sample stage's, with the dataset's `reward` or null."""

    model: Model
    dataset: TableDataset
    prompts: Artifact
    source: str
    count: int
    max_prompt_length: int | None

    imports = ("inco.stages.fitting",)

    def check_prompts(self, prompts: Sequence[Row]) -> None:
        from inco.stages.fitting import Fitter

        Fitter(self.model, self.max_prompt_length).check(prompts)
        if self.dataset.pairs:
            return  # the prompts came from these very rows, so another read would show nothing
        given = self.dataset.candidates()
        covered = sum(row["prompt_id"] in given for row in prompts)
        if covered < MIN_COVERAGE * len(prompts):
            raise UserError(
                f"{self.dataset.source.name} has samples for only {covered} of the {len(prompts)} "
                "prompts. Add 'dataset.published=[]' to sample afresh."
            )

    def run(self, work: Work) -> None:
        from inco.stages.fitting import Fitter

        fitter, given = Fitter(self.model, self.max_prompt_length), self.dataset.candidates()
        prompts = read_rows(self.prompts)
        found = list(fitter.fitting(row for row in prompts if row["prompt_id"] in given))

        def candidate(prompt: Row, sample: int, text: str, reward: float | None) -> Row:
            ids = fitter.chat.response_ids(prompt["messages"], text)
            return {
                "prompt_id": prompt["prompt_id"],
                "sample": sample,
                "source": self.source,
                "prompt_ids": prompt["prompt_ids"],
                "prefix": "",
                "prefix_tokens": 0,
                "reward": reward,
                **fitter.closed(ids[: fitter.context - len(prompt["prompt_ids"])]),
            }

        def encode(shard: Sequence[Row], advance: Advance) -> list[Row]:
            return [
                candidate(prompt, sample, *one)
                for prompt in shard
                for sample, one in enumerate(given[prompt["prompt_id"]][: self.count])
            ]

        work.write_shards(found, encode, rows_per_item=self.count)
        absent = [row["prompt_id"] for row in prompts if row["prompt_id"] not in given]
        write_json(work.out / SUMMARY, {"absent": absent})
