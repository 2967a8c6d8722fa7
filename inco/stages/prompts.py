"""The prompts stage: one split of a dataset, as a table."""

from dataclasses import dataclass
from typing import Literal

from inco.data.checks import ChecksDataset
from inco.data.files import FileDataset
from inco.errors import UserError
from inco.stages.spec import SUMMARY, Spec
from inco.store import write_json
from inco.work import Row, Work, write_rows


@dataclass(frozen=True, kw_only=True)
class PromptsSpec(Spec):
    dataset: ChecksDataset | FileDataset
    split: Literal["train", "heldout", "all"]
    limit: int | None

    def select(self) -> tuple[list[Row], dict[str, int]]:
        """The prompts, and the count of the dataset's rows that gave none, by reason."""
        data = self.dataset.load()
        rows = {"train": data.train, "heldout": data.heldout, "all": data.train + data.heldout}
        if not rows[self.split]:
            raise UserError(
                "eval=heldout needs a dataset of at least 5 prompts, to hold one out. "
                "Add prompts, or use eval=none."
            )
        return rows[self.split][: self.limit], data.skipped

    def run(self, work: Work) -> None:
        rows, skipped = self.select()
        write_rows(work.out, rows)
        write_json(work.out / SUMMARY, {"prompts": len(rows), "skipped": skipped})
