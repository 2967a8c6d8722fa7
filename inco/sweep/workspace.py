"""A sweep as a W&B Report, whose panels read the jobs' own runs."""

from collections.abc import Sequence
from typing import Any

import wandb
import wandb_workspaces.reports.v2 as wr

from inco.errors import UserError
from inco.sweep.folder import SweepFolder
from inco.sweep.table import Table, tables

TITLE_CHARACTERS = 128


def save_report(folder: SweepFolder) -> str:
    """Its address."""
    try:
        return build_report(folder).save().url
    except (wandb.Error, ValueError) as error:
        raise UserError(
            f"W&B has not saved the report: {error} It needs `wandb login`, and the runs: upload "
            f"offline ones with `wandb sync {folder.path}/*/wandb/offline-run-*`."
        ) from error


def build_report(folder: SweepFolder) -> Any:
    found = tables(folder)
    done = [job for table in found for job in table.jobs if job.status == "done"]
    if not done:
        raise UserError(f"No job in {folder.path} is done.")
    settings = done[0].result["config"]["wandb"]
    place = {"project": settings["project"], "entity": settings["entity"] or _own_entity()}
    blocks = [block for table in found for block in _blocks(table, folder.group(table.name), place)]
    title = ", ".join(table.name for table in found) if len(found) > 1 else found[0].title
    return wr.Report(**place, title=title[:TITLE_CHARACTERS], blocks=blocks, width="fluid")


def _own_entity() -> str | None:
    return wandb.Api().default_entity


def _blocks(table: Table, group: str, place: dict[str, Any]) -> Sequence[Any]:
    scores = [
        wr.BarPlot(title=name, metrics=[wr.SummaryMetric(f"eval.{name}.score")])
        for name in table.scores
    ]
    weight, reward = wr.SummaryMetric("data.weight"), wr.SummaryMetric("data.reward")
    trade_off = wr.ScatterPlot(title="Reward against consistency weight", x=weight, y=reward)
    curves = [wr.LinePlot(title=name, y=[f"train/{name}"]) for name in ("loss", "accuracy")]
    trained = any("train" in job.result for job in table.jobs)
    panels: list[Any] = [
        *scores,
        trade_off,
        *curves * trained,
        wr.WeavePanelSummaryTable(table_name="samples"),
    ]
    runs = wr.Runset(**place, name=table.name, filters=f"Group == {group!r}")
    grid = wr.PanelGrid(runsets=[runs], panels=panels)
    rows = table.text()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    # A code block, in which no setting can be taken for markup.
    text = "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    return [wr.H1(table.title), wr.CodeBlock(text, "markdown"), *map(wr.P, table.notes()), grid]
