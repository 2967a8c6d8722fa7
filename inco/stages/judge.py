"""The judge stages of a benchmark: verdicts from a model, or marks from a rule."""

import json
from abc import ABC
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from inco.errors import UserError
from inco.evals.protocol import Checked, Judged, Question
from inco.hardware import Machine
from inco.judges.protocol import consult
from inco.judges.server import probe
from inco.judges.specs import ByLanguageModel, ByServer, JudgeSpec
from inco.stages.generate import check_room
from inco.stages.items import open_benchmark, read_records
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import TABLE, Advance, Event, Row, Work, read_rows, write_rows


@dataclass(frozen=True, kw_only=True)
class _GradeSpec(Spec, ABC):
    """A row of its table holds the place of a `record`, and as JSON the `fields` that it gains."""

    benchmark: str
    items: Artifact
    answers: Artifact


@dataclass(frozen=True, kw_only=True)
class MarkSpec(_GradeSpec):
    def check_setup(self) -> None:
        open_benchmark(self.benchmark).check()

    def run(self, work: Work) -> None:
        benchmark = open_benchmark(self.benchmark)
        assert isinstance(benchmark, Checked)

        def mark(shard: Sequence[tuple[int, Row]], advance: Advance) -> list[Row]:
            marked = benchmark.mark([record for _, record in shard], advance)
            return [
                _row(place, {key: row[key] for key in row.keys() - record.keys()})
                for (place, record), row in zip(shard, marked, strict=True)
            ]

        work.write_shards(list(enumerate(read_records(self.items, self.answers))), mark)


@dataclass(frozen=True, kw_only=True)
class VerdictsSpec(_GradeSpec):
    """An output never changes, so asking again for what failed is a stage of its own."""

    version: int = 2
    checksums: dict[str, str]
    """Of the judge's prompt."""
    judge: JudgeSpec
    fields: tuple[str, ...]
    journal: Artifact
    """Where a server's replies are kept, one by one, for all jobs."""
    attempt: int = 0
    previous: Artifact | None = None

    @property
    def imports(self) -> tuple[str, ...]:
        return self.judge.imports

    def gpus(self, machine: Machine) -> int:
        return self.judge.gpus(machine)

    def check_setup(self) -> None:
        benchmark = open_benchmark(self.benchmark)
        assert isinstance(benchmark, Judged)
        benchmark.check()
        if isinstance(self.judge, ByServer) and not self.answers.done:  # else its turn is next
            probe(self.judge.server, type(benchmark))

    def check(self, machine: Machine) -> None:
        self.judge.check()
        if isinstance(self.judge, ByLanguageModel):
            check_room(self.judge.model, self.judge.dtype, self.gpus(machine), machine)

    def run(self, work: Work) -> None:
        benchmark = open_benchmark(self.benchmark)
        assert isinstance(benchmark, Judged)
        asked = [
            (place, question)
            for place, record in enumerate(read_records(self.items, self.answers))
            for question in benchmark.questions(record)
            if question.field in self.fields
        ]
        earlier = read_grades(self.previous) if self.previous and self.previous.done else []
        settled = {index: row for index, row in enumerate(earlier) if not row["failure"]}
        judge = cache(lambda: self.judge.load(work.machine, self.journal.path, self.attempt))

        def ask(shard: Sequence[tuple[int, tuple[int, Question]]], advance: Advance) -> list[Row]:
            questions = [question for index, (_, question) in shard if index not in settled]
            outcomes = iter(consult(judge(), benchmark, questions, advance) if questions else [])
            return [settled.get(i) or _verdict_row(*which, next(outcomes)) for i, which in shard]

        if not isinstance(self.judge, ByServer):
            work.write_shards(list(enumerate(asked)), ask)
        elif asked:  # its journal outlives a kill, and a shard would wait for its slowest call
            write_rows(work.out, ask(list(enumerate(asked)), lambda x: work.report(Event(done=x))))


def read_grades(output: Artifact) -> list[Row]:
    """There is no table if no answer needed a judge."""
    return read_rows(output) if (output.path / TABLE).is_file() else []


def failures(output: Artifact) -> list[str]:
    return [row["failure"] for row in read_grades(output) if row["failure"]]


def refuse_too_many_failures(spec: VerdictsSpec, output: Artifact, max_failed: float) -> None:
    reasons, calls = failures(output), len(read_grades(output))
    if len(reasons) > max_failed * calls:
        raise UserError(
            f"{spec.judge.name} gave {calls - len(reasons)} of {calls} verdicts for "
            f"{spec.benchmark}, and eval.max_failed={max_failed} allows fewer failures. The first "
            f"was {reasons[0]}. A rerun asks for the {len(reasons)} that are missing; if they "
            "fail again, choose another judge."
        )


def _row(record: int, fields: Row, failure: str = "") -> Row:
    return {"record": record, "fields": json.dumps(fields), "failure": failure}


def _verdict_row(record: int, question: Question, outcome: Row) -> Row:
    fields = {question.field: outcome["verdict"], f"{question.field}_reply": outcome["reply"]}
    return _row(record, fields, outcome["failure"])
