"""Figures 1, 2, 4, 5 and 6. A published value is a star of its own, and never part of a line."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from analysis.comparison import Comparison, heading
from inco.sweep.charts import styled

AXES = {"prefix": "Prefix length, in tokens", "n_samples": "Samples per prompt"}
TITLES = {"weight": "Consistency weight"}


def figure1(figure: Figure, of: Comparison) -> None:
    names = ["reward", *of.results.table.scores[:1]]
    rows = of.measured.reindex(columns=names)
    labels = ["\n".join(row) for row in rows.index.to_frame()[of.results.varied].to_numpy()]
    for axes, name in zip(_panels(figure, len(names)), names, strict=True):
        bars = axes.bar(range(len(rows)), rows[name].fillna(0), color=["C0", "C1"], width=0.6)
        axes.bar_label(bars, ["missing" if pd.isna(v) else f"{v:.3g}" for v in rows[name]])
        axes.set_xticks(range(len(rows)), labels)
        axes.set_ylabel(heading(name))
        axes.grid(False)


def figure2(figure: Figure, of: Comparison) -> None:
    """Of the first job: the correlations of any others are in the table."""
    job = next((job for job in of.results.table.jobs if "partial" in job.result), None)
    points = pd.DataFrame(job.lines("partial.jsonl")) if job else pd.DataFrame()
    if not job or points.empty:
        return
    found = job.result["partial"]
    panels = [
        ("All responses", points, found["correlation"]),
        (f"Those over {found['tokens']} tokens", points[points["cut"]], found["correlation_long"]),
    ]
    for axes, (title, rows, r) in zip(_panels(figure, 2, shared=True), panels, strict=True):
        faintness = min(max(300 / len(points), 0.03), 0.6)
        values = rows["partial_reward"], rows["reward"]
        axes.plot(*values, ".", alpha=faintness, markeredgewidth=0, rasterized=True)
        axes.set_title(f"{title}: n = {len(rows):,}" + ("" if r is None else f", r = {r:.2f}"))
        axes.set(xlabel=f"Reward of the first {found['tokens']} tokens", ylabel="Final reward")


def figure4(figure: Figure, of: Comparison) -> None:
    for axes, name in zip(_panels(figure, 2), ("reward", "weight"), strict=True):
        _lines(axes, of, "prefix", name)


def figure5(figure: Figure, of: Comparison) -> None:
    for name in of.results.table.scores[:1]:
        _lines(figure.subplots(), of, "prefix", name)


def figure6(figure: Figure, of: Comparison) -> None:
    for name in of.results.table.scores[:1]:
        _lines(figure.subplots(), of, "n_samples", name)


FIGURES: dict[str, Callable[[Figure, Comparison], None]] = {
    draw.__name__: draw for draw in (figure1, figure2, figure4, figure5, figure6)
}


def write_figure(stem: Path, of: Comparison) -> bool:
    """False if the sweep has no figure, or nothing to draw."""
    table = of.results.table
    if table.name not in FIGURES:
        return False
    with styled(8, 3.4) as figure:
        FIGURES[table.name](figure, of)
        if not figure.axes:
            return False
        figure.suptitle(table.title + ", on small stand-ins" * table.small)
        figure.savefig(stem.with_suffix(".png"), dpi=150)
        figure.set_layout_engine("none")  # it is laid out now
        figure.savefig(stem.with_suffix(".pdf"), dpi=200, metadata={"CreationDate": None})
    return True


def _panels(figure: Figure, count: int, *, shared: bool = False) -> Any:
    return figure.subplots(1, count, squeeze=False, sharex=shared, sharey=shared)[0]


def _lines(axes: Any, of: Comparison, x: str, name: str) -> None:
    """A line for each value of the other settings. A missing job leaves a gap."""
    others = [key for key in of.results.varied if key != x]
    ends = [f"{name}_low", f"{name}_high"]
    rows = of.measured.reindex(columns=[name, *ends, "seeds"]).reset_index()
    rows = rows.assign(x=pd.to_numeric(rows[x], errors="coerce")).sort_values("x", kind="stable")
    for values, line in rows.groupby(others, sort=False) if others else [((), rows)]:
        label = ", ".join([*map(str, values), of.origin])
        [drawn] = axes.plot(line["x"], line[name], "o-", markersize=4, label=label)
        if rows["seeds"].max() == 1 and line[ends[0]].notna().any():  # one job's own interval
            low, high = line[ends[0]], line[ends[1]]
            axes.fill_between(line["x"], low, high, color=drawn.get_color(), alpha=0.12, lw=0)
    if name in of.published and of.on_published_scale:
        points = (pd.to_numeric(of.published[key]) for key in (x, name))
        axes.plot(*points, "k*", markersize=9, label="published")
    axes.set(xlabel=AXES[x], ylabel=TITLES.get(name, heading(name)))
    if len(axes.lines) > 1 and len(axes.lines) <= 10:
        axes.legend()
