"""items.jsonl: each measure's value per prompt, from which a sweep compares its jobs."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from inco.pipeline.plan import Plan
from inco.pipeline.probe import prompt_means
from inco.stages.result import FILES
from inco.work import Row


def items(plan: Plan) -> Iterator[Row]:
    if plan.data:
        for name, values in prompt_means(plan.data).items():
            yield from _unweighted(str(name), values.dropna().items())
    if plan.heldout:
        rows = plan.heldout.trained.rows()
        yield from _unweighted("heldout", ((row["prompt_id"], row["reward"]) for row in rows))
    if plan.benchmarks:
        for file in sorted((plan.benchmarks.path / FILES).glob("*/items.jsonl")):
            yield from _in_percent(file)


def _unweighted(measure: str, values: Iterable[tuple[object, float]]) -> Iterator[Row]:
    return ({"measure": measure, "id": id_, "value": value, "weight": 1} for id_, value in values)


def _in_percent(file: Path) -> Iterator[Row]:
    for row in map(json.loads, file.read_bytes().splitlines()):
        yield {"measure": file.parent.name, **row, "value": 100 * row["value"]}
