"""What is left of a sweep's plans once each stage that jobs share counts once."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from inco.sweep.folder import SweptJob
from inco.sweep.table import Table, setting

ORDER = ("prompts", "draft", "sample", "score", "pair", "weigh", "train", "answer", "judge")


def _outputs(job: SweptJob) -> dict[str, dict[str, Any]]:
    """A job's stage outputs, by place. Of a stage with several, one that needs no token is done."""
    return {
        place: {
            "name": stage["name"],
            "cached": stage["cached"] or (len(stage["outputs"]) > 1 and not tokens),
            "tokens": tokens,
        }
        for stage in (job.result["stages"] if job.status == "planned" else ())
        for place, tokens in stage["outputs"].items()
    }


def row_lines(table: Table, seen: set[str]) -> list[list[str]]:
    """For each job, the stages that no job before it has, nor the store. Adds them to `seen`."""
    lines = [["job", "row", *table.keys, "new stages"]]
    for job in table.jobs:
        own = _outputs(job)
        new = Counter(o["name"] for p, o in own.items() if p not in seen and not o["cached"])
        seen.update(own)
        listed = ", ".join(name + (f" x{n}" if n > 1 else "") for name, n in new.items()) or "none"
        keys = [setting(job, key) for key in table.keys]
        lines.append([str(job.number), job.row or "", *keys, listed if own else job.status])
    return lines


def stage_lines(jobs: Sequence[SweptJob]) -> list[list[str]]:
    planned = [output for job in jobs for output in _outputs(job).values()]
    distinct = list(
        {place: output for job in jobs for place, output in _outputs(job).items()}.values()
    )
    left = [output for output in distinct if not output["cached"]]

    def line(title: str, names: set[str]) -> list[str]:
        sets = [[o for o in some if o["name"] in names] for some in (planned, distinct, left)]
        tokens = [sum(output["tokens"] for output in some) for some in sets]
        return [title, *(str(len(some)) for some in sets), *(f"{n:,}" if n else "" for n in tokens)]

    names = {output["name"] for output in planned}
    ordered = [name for name in ORDER if name in names] + sorted(names - set(ORDER))
    heading = ["in all jobs", "distinct", "to run", "tokens in all jobs", "distinct", "to run"]
    return [["stage", *heading], *(line(name, {name}) for name in ordered), line("total", names)]
