"""The prompts stage of a benchmark: its items, and a table of the distinct requests."""

import json
from dataclasses import dataclass
from typing import Any

from inco.data.prompts import prompt_row
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.protocol import Benchmark
from inco.evals.sources import Sources
from inco.stages.spec import SUMMARY, Spec
from inco.store import Artifact, write_json
from inco.work import Row, Work, by_prompt, read_rows, write_rows

ITEMS = "items.json"


@dataclass(frozen=True, kw_only=True)
class ItemsSpec(Spec):
    name: str
    checksums: dict[str, str]
    limit: int | None

    @classmethod
    def of(cls, name: str, limit: int | None) -> "ItemsSpec":
        checksums = Sources().checksums(BENCHMARKS[name].item_files)
        return cls(name=name, checksums=checksums, limit=limit)

    @property
    def remote(self) -> bool:
        """Whether the items need a download."""
        return not Sources().at_hand(BENCHMARKS[self.name].item_files)

    def questions(self) -> list[str]:
        return [item["question"] for item in open_benchmark(self.name).select(self.limit)]

    def select(self) -> tuple[list[Row], dict[str, Any]]:
        """The items and their summary."""
        benchmark = open_benchmark(self.name)
        items = [prompt_row(**item) for item in benchmark.select(self.limit)]
        return items, {"prompts": len(items), "stand_ins": sorted(benchmark.sources.stand_ins)}

    def run(self, work: Work) -> None:
        items, summary = self.select()
        requests = [rows[0] for rows in by_prompt(items).values()]
        columns = "prompt_id", "messages", "prefill"
        write_rows(work.out, [{name: row[name] for name in columns} for row in requests])
        write_json(work.out / ITEMS, items)
        write_json(work.out / SUMMARY, summary)


def open_benchmark(name: str) -> Benchmark:
    return BENCHMARKS[name](Sources())


def read_records(items: Artifact, answers: Artifact) -> list[Row]:
    """Each item with each of its answers. One that did not fit the model's context has none."""
    columns = ["prompt_id", "response", "finish"]
    responses = by_prompt(read_rows(answers, columns))
    return [
        item | answer
        for item in json.loads((items.path / ITEMS).read_bytes())
        for answer in responses.get(item["prompt_id"], [])
    ]
