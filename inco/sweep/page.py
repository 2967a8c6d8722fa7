"""report.html: one file, with no script, made from the sweep's folder alone."""

import math
from collections.abc import Callable, Sequence
from itertools import groupby, islice
from operator import itemgetter
from os.path import commonprefix
from pathlib import Path
from typing import Any

import jinja2

from inco.sweep import charts
from inco.sweep.comparing import Comparisons
from inco.sweep.folder import REPORT, SweepFolder, SweptJob
from inco.sweep.table import NOT_MEASURED, Table, figure, setting
from inco.work import Row, grouped

PROMPTS = 3
SHOWN_JOBS = 40  # with curves or samples, per sweep
RESPONSE_CHARACTERS = 1500
LABEL_CHARACTERS = 48


def write_page(folder: SweepFolder, compared: Sequence[Comparisons]) -> None:
    source = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, trim_blocks=True, lstrip_blocks=True)
    title = compared[0].table.title if len(compared) == 1 else f"{len(compared)} sweeps"
    page = template.render(title=title, sections=list(map(_section, compared)))
    (folder.path / REPORT).write_text(page, encoding="utf-8")


def _section(compared: Comparisons) -> Row:
    table = compared.table
    done = [job for job in table.jobs if job.status == "done"]
    points = _distinct(table, done, lambda job: _point(table.measured[job.number]))
    trained = [job for job in done if "train" in job.result]
    curves = _distinct(table, trained[:SHOWN_JOBS], lambda job: list(job.lines("curves.jsonl")))
    sampled = [job for job in done if "data" in job.result]
    choices = _distinct(table, done[:SHOWN_JOBS], lambda job: job.result.get("auto"))
    return {
        "table": table,
        "text": table.text(),
        "comparisons": list(map(compared.text, compared.measures)),
        "audit": _distinct(table, sampled, _audit),
        "frontiers": {label: charts.frontier(auto) for label, auto in choices.items()},
        "heat_maps": heat_maps(table),
        "trade_off": points and charts.trade_off(points),
        "curves": curves and charts.training_curves(curves),
        "samples": _samples(table, sampled[:SHOWN_JOBS]),
        "limit": SHOWN_JOBS if len(sampled) > SHOWN_JOBS else None,
        "failed": [job for job in table.jobs if "error" in job.result],
    }


def _point(measured: Row) -> tuple[float, float] | None:
    return (
        (measured["weight"], measured["reward"]) if {"weight", "reward"} <= set(measured) else None
    )


def _audit(job: SweptJob) -> Row:
    data = job.result["data"]
    ties = sum(data["dropped"].get(reason, 0) for reason in ("tie", "identical"))
    shares = [ties / data["prompts"], data["unfinished"], data["cut"], data["chosen_longer"]]
    lengths = [data[f"{role}_characters"] for role in ("chosen", "rejected")]
    return {
        "shares": [
            NOT_MEASURED if s is None else f"{s:.0%}" for s in [*shares, data["shared_prefix"]]
        ],
        "lengths": " / ".join(NOT_MEASURED if n is None else f"{n:.0f}" for n in lengths),
        "prefixes": [
            (text[:LABEL_CHARACTERS], f"{s:.0%}") for text, s in data["commonest_prefixes"]
        ],
    }


def _label(table: Table, job: SweptJob) -> str:
    return f"{job.number}: {table.label(job)}".removesuffix(": ")


def _distinct(table: Table, jobs: Sequence[SweptJob], of: Callable[[SweptJob], Any]) -> Row:
    """Each value that the jobs have, under the label of the first to have it."""
    found: dict[str, tuple[str, Any]] = {}
    for job in jobs:
        if value := of(job):
            label = _label(table, job)
            short = label[:LABEL_CHARACTERS] + "..." * (len(label) > LABEL_CHARACTERS)
            found.setdefault(repr(value), (short, value))
    return dict(found.values())


def heat_maps(table: Table) -> list[Row]:
    """For a whole grid: a map of its last two keys for each value of the others and each score."""
    keys = sorted(table.keys, key=lambda key: key != "seed")
    values = {key: list(dict.fromkeys(setting(job, key) for job in table.jobs)) for key in keys}
    cells = {tuple(setting(job, key) for key in keys): job for job in table.jobs}
    if len(keys) < 2 or len(cells) != math.prod(map(len, values.values())):
        return []
    *others, down, across = keys
    maps = []
    for name in table.scores or [name for name in ("reward", "weight") if name in table.shown]:
        measured = [found[name] for found in table.measured.values() if name in found]
        low, span = min(measured), max(measured) - min(measured)
        for fixed in dict.fromkeys(cell[:-2] for cell in cells):
            rows = {}
            for row in values[down]:
                jobs = [cells[(*fixed, row, column)] for column in values[across]]
                levels = [table.measured[job.number].get(name) for job in jobs]
                shades = [None if x is None else (x - low) / span if span else 0.5 for x in levels]
                rows[row] = list(zip((table.cell(job, name) for job in jobs), shades, strict=True))
            caption = ", ".join([name, *map("{}={}".format, others, fixed)])
            corner = f"{down} \\ {across}"
            maps.append({"caption": caption, "columns": [corner, *values[across]], "rows": rows})
    return maps


def _samples(table: Table, jobs: Sequence[SweptJob]) -> dict[str, list[Row]]:
    """Each job's first prompts, so that jobs can be compared and none is picked for its looks."""
    shown = []
    for job in jobs:
        for _, group in islice(
            groupby(job.lines("samples.jsonl"), itemgetter("messages")), PROMPTS
        ):
            candidates = list(group)
            pair = sorted((row for row in candidates if row["role"]), key=itemgetter("role"))
            responses = list(map(_response, pair or candidates[:1]))
            label = _label(table, job)
            shown.append({"prompt": candidates[0]["prompt"], "job": label, "responses": responses})
    return grouped(shown, "prompt")


def _response(sample: Row) -> Row:
    text = sample["response"][:RESPONSE_CHARACTERS]
    prefix = commonprefix([text, sample["prefix"]])
    return {
        "prefix": prefix,
        "rest": text[len(prefix) :] + "..." * (text != sample["response"]),
        "role": sample["role"] or "no pair",
        "reward": figure(sample["reward"]),
        "weight": figure(sample["weight"]),
    }
