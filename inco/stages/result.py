"""The result stage of the benchmarks: scores, per-item values and files in official formats."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from inco.errors import UserError
from inco.evals.protocol import Decoding
from inco.evals.scores import Score, gain
from inco.evals.tables import inert, write_table
from inco.stages.items import open_benchmark, read_records
from inco.stages.judge import read_grades
from inco.stages.spec import SUMMARY, Spec, read_record, read_summary
from inco.store import Artifact, digest, write_json
from inco.work import Row, Work

FILES = "eval"


@dataclass(frozen=True, kw_only=True)
class Graded:
    model: str
    answers: Artifact
    grades: tuple[Artifact, ...]


@dataclass(frozen=True, kw_only=True)
class Evaluated:
    benchmark: str
    items: Artifact
    checksums: dict[str, str]
    """Of the files that judging and scoring read."""
    decoding: Decoding
    judge: str | None
    judge_key: str | None
    base: Graded
    trained: Graded | None


@dataclass(frozen=True, kw_only=True)
class ResultSpec(Spec):
    parts: tuple[Evaluated, ...]

    def check_setup(self) -> None:
        for part in self.parts:
            open_benchmark(part.benchmark).check_files()

    def run(self, work: Work) -> None:
        results = {part.benchmark: _result(part, work.out / FILES) for part in self.parts}
        write_json(work.out / SUMMARY, results)


def _result(part: Evaluated, root: Path) -> Row:
    folder = root / part.benchmark
    result, score = _score(part, part.trained or part.base, folder)
    base, base_score = _score(part, part.base, folder / "base") if part.trained else (result, score)
    record = read_record((part.trained or part.base).answers)
    return result | {
        "base": base["score"],
        **(gain(score, base_score) | {"base_result": base} if part.trained else {}),
        "judge": part.judge,
        "decoding": asdict(part.decoding),
        "versions": record["versions"],
        "protocol": digest([part.items, part.checksums, part.decoding, part.judge_key]),
    }


def _score(part: Evaluated, graded: Graded, folder: Path) -> tuple[Row, Score]:
    benchmark, selected = open_benchmark(part.benchmark), read_summary(part.items)
    records = [row | {"judge": part.judge} for row in read_records(part.items, graded.answers)]
    grades = [row for output in graded.grades for row in read_grades(output)]
    for row in grades:
        records[row["record"]] |= json.loads(row["fields"])
    benchmark.check_files()
    benchmark.sources.stand_ins.update(selected["stand_ins"])
    score = benchmark.score(records)
    if not score.values:
        raise UserError(f"No item of {part.benchmark} has all its verdicts. A rerun asks again.")
    tables = {benchmark.export_name: benchmark.export(records, graded.model)}
    tables |= benchmark.export_answers(records, graded.model) | {"items.jsonl": score.items()}
    folder.mkdir(parents=True)
    for name, rows in tables.items():
        write_table(folder / name, list(map(inert, rows)) if name.endswith(".csv") else rows)
    failed = sum(bool(row["failure"]) for row in grades)
    return benchmark.summary(score) | {
        **({"calls": len(grades), "failed": failed} if part.judge else {}),
        "prompt_too_long": selected["prompts"] - len({row["id"] for row in records}),
        "unfinished": sum(row["finish"] == "length" for row in records) / len(records),
    }, score
