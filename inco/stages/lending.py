"""Controls in which a sample does not get a draft of its own."""

from dataclasses import dataclass

from inco.errors import UserError
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import Work, by_prompt, read_rows, write_rows


@dataclass(frozen=True, kw_only=True)
class LentDraftsSpec(Spec):
    """Its table is that of `drafts`, with each text under another sample or prompt."""

    drafts: Artifact
    lender: str
    """`first_sample` or `other_prompt`."""

    def run(self, work: Work) -> None:
        drafts = by_prompt(read_rows(self.drafts, without="prompt_ids"))
        ids = sorted(drafts)  # hashes, so a prompt's neighbour in their order is one at random
        if self.lender == "first_sample":
            lent = [drafts[own][:1] * len(drafts[own]) for own in ids]
        elif len(ids) > 1:
            lent = [drafts[other] for other in ids[1:] + ids[:1]]
        else:
            raise UserError("prefix_from=other_prompt needs at least 2 prompts. Add prompts.")
        rows = [
            row | {"prompt_id": own, "sample": sample}
            for own, group in zip(ids, lent, strict=True)
            for sample, row in enumerate(group)
        ]
        write_rows(work.out, rows)
