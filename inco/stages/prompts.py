"""The prompts stage: one split of a dataset, as a table."""

from dataclasses import dataclass
from typing import Any, Literal

from inco.data.checks import ChecksDataset
from inco.data.prompts import without_questions
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.stages.items import ItemsSpec
from inco.stages.spec import SUMMARY, Spec
from inco.store import digest, write_json
from inco.work import Row, Work, write_rows


@dataclass(frozen=True, kw_only=True)
class PromptsSpec(Spec):
    dataset: ChecksDataset | TableDataset
    split: Literal["train", "heldout", "all"]
    limit: int | None
    benchmarks: tuple[ItemsSpec, ...] = ()
    """Their questions are kept out."""

    @property
    def remote(self) -> bool:
        """Whether selecting may need a download."""
        return self.dataset.remote or any(benchmark.remote for benchmark in self.benchmarks)

    def select(self) -> tuple[list[Row], dict[str, Any]]:
        """The prompts and their summary."""
        data = self.dataset.load()
        rows = {"train": data.train, "heldout": data.heldout, "all": data.train + data.aside}
        if not rows[self.split]:
            raise UserError(
                "eval=heldout needs a dataset of at least 5 prompts, to hold one out. "
                "Add prompts, or use eval=none."
            )
        unseen = without_questions(rows[self.split], self._questions(data.heldout))
        if not unseen:
            raise UserError("Every prompt is one that the job evaluates on. Use other prompts.")
        leaked, selected = len(rows[self.split]) - len(unseen), unseen[: self.limit]
        return selected, {
            "prompts": len(selected),
            "skipped": data.skipped | ({"in_evaluation": leaked} if leaked else {}),
            "characters": sum(len(m["content"]) for row in selected for m in row["messages"]),
            "content": digest(selected),
        }

    def run(self, work: Work) -> None:
        rows, summary = self.select()
        write_rows(work.out, rows)
        write_json(work.out / SUMMARY, summary)

    def _questions(self, heldout: list[Row]) -> list[str]:
        """What the job evaluates on. A longer conversation's last turn is no question by itself."""
        questions = [question for items in self.benchmarks for question in items.questions()]
        alone = [row["messages"][0]["content"] for row in heldout if len(row["messages"]) == 1]
        return questions + alone if self.split == "train" else questions
