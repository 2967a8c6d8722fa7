"""Draft stages that load no model. A table holds text, and a summary lists `absent` prompts."""

from dataclasses import dataclass

from inco.api import Call, Failure, Reply, Server, ask_all, too_many_failures
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.generation.protocol import Sampling
from inco.stages.spec import SUMMARY, Extent, Spec
from inco.stats import derive_seed
from inco.store import Artifact, write_json
from inco.work import Event, Row, Work, read_rows, write_rows

ENDED = ("stop", "eos", "eos_token", "stop_sequence")  # OpenAI's word, and other servers'
REFUSED_SHARE = 0.02


@dataclass(frozen=True, kw_only=True)
class ApiDraftSpec(Spec):
    server: Server
    journal: Artifact
    """The server's replies so far, which all jobs on the store share."""
    drop_failed: bool
    prompts: Artifact
    count: int
    tokens: int
    sampling: Sampling
    seed: int

    imports = ("openai",)

    def size(self, prompts: Extent) -> dict[str, int]:
        calls = prompts.count * self.count
        read = {"input_tokens": prompts.tokens * self.count} if prompts.tokens else {}
        return {"calls": calls, "tokens": calls * self.tokens, **read}

    def run(self, work: Work) -> None:
        wanted = [(row, i) for row in read_rows(self.prompts) for i in range(self.count)]
        calls = [self._call(row, sample) for row, sample in wanted]
        outcomes = ask_all(
            self.server,
            calls,
            self.journal.path,
            _is_draft,
            lambda share: work.report(Event(done=share)),
        )
        rows, failures = [], {}
        for (row, sample), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, Failure):
                failures[row["prompt_id"], sample] = row["messages"][-1]["content"], outcome
            else:
                finish = "stop" if outcome.finish in ENDED else "length"
                rows.append(_draft(row, sample, outcome.text, finish))
        failed = {prompt_id for prompt_id, _ in failures}
        rows = [row for row in rows if row["prompt_id"] not in failed]
        # A few refused prompts are left out. An outage, or no credit left, must not thin the data.
        few = len(failed) <= max(REFUSED_SHARE * len(calls) / self.count, 1)
        refused = all(failure.lasting for _, failure in failures.values())
        if not rows or not (self.drop_failed or (few and refused)):
            prompt, failure = min(failures.values(), key=lambda entry: entry[1].lasting)
            error = too_many_failures(self.server, len(failures), len(calls), failure)
            raise UserError(
                f"{error} That call was for the prompt {prompt[:60]!r}. To go on without the "
                f"{len(failed)} prompt(s), add external.drop_failed=true."
            )
        _write(work, self.prompts, rows)

    def _call(self, prompt: Row, sample: int) -> Call:
        # One call per draft, as many servers ignore or refuse `n`.
        return {
            "messages": prompt["messages"],
            "max_tokens": self.tokens,
            "temperature": self.sampling.temp,
            "top_p": self.sampling.top_p,
            "seed": derive_seed(self.seed, prompt["prompt_id"], sample) % 2**31,
        }


def _is_draft(reply: Reply) -> bool:
    if reply.thought:
        raise UserError(
            "The external model spends its tokens on thinking. Turn that off in the server's own "
            "way; for vLLM and llama-server, add "
            "+external.body.chat_template_kwargs.enable_thinking=false."
        )
    return bool(reply.text) and reply.finish != "content_filter"


@dataclass(frozen=True, kw_only=True)
class DatasetDraftSpec(Spec):
    """A prompt's responses are its drafts, taken in turn."""

    dataset: TableDataset
    column: str | None
    prompts: Artifact
    count: int

    def run(self, work: Work) -> None:
        responses = self.dataset.responses(self.column)
        rows = [
            _draft(row, sample, texts[sample % len(texts)], "stop")
            for row in read_rows(self.prompts, ["prompt_id"])
            if (texts := responses.get(row["prompt_id"]))
            for sample in range(self.count)
        ]
        if not rows:
            raise UserError(
                f"external=dataset finds no response to the prompts in {self.dataset.source.name}. "
                "Name the key that holds them in external.column."
            )
        _write(work, self.prompts, rows)


def _write(work: Work, prompts: Artifact, drafts: list[Row]) -> None:
    asked = {row["prompt_id"] for row in read_rows(prompts, ["prompt_id"])}
    write_rows(work.out, drafts)
    write_json(work.out / SUMMARY, {"absent": sorted(asked - {r["prompt_id"] for r in drafts})})


def _draft(prompt: Row, sample: int, text: str, finish: str) -> Row:
    return {"prompt_id": prompt["prompt_id"], "sample": sample, "response": text, "finish": finish}
