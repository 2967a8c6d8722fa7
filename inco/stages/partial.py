"""The beginning of each response, for the partial rewards of Section 3.3."""

from dataclasses import dataclass

from inco.models.location import Model
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import Work, read_rows, write_rows


@dataclass(frozen=True, kw_only=True)
class PartialSpec(Spec):
    """Its table has one row per row of `responses`; `cut` says whether it has lost anything."""

    model: Model
    responses: Artifact
    tokens: int

    imports = ("inco.models.loading",)

    def run(self, work: Work) -> None:
        from inco.models.loading import load_chat

        chat, rows = load_chat(self.model), []
        for row in read_rows(self.responses, ["prompt_id", "response", "response_ids"]):
            ids = row.pop("response_ids")
            cut = len(ids) - chat.stopped(ids[-1:].tolist()) > self.tokens
            if cut:
                row["response"] = chat.text(ids[: self.tokens].tolist())
            rows.append(row | {"cut": cut})
        write_rows(work.out, rows)
