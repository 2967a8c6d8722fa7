"""A table of the paper, with measured and published values in columns of their own."""

import math
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from analysis.results import Results
from inco.sweep.table import MISSING, NOT_MEASURED

PUBLISHED = Path(__file__).with_name("published")
MEASURES = {  # heading and format
    "reward": ("Reward", ".4f"),
    "weight": ("Weight", ".2f"),
    "margin": ("Reward margin", ".4f"),
    "correlation": ("Correlation", ".2f"),
    "correlation_long": ("Correlation without short responses", ".2f"),
    "response_reward": ("Reward", ".4f"),
    "response": ("Response", "s"),
    "best_lr": ("Learning rate", "g"),
    "beta": ("beta", "g"),
    "gamma_beta_ratio": ("gamma/beta", "g"),
    "best_prefix": ("Prefix length", "g"),
    "alpaca_eval": ("AE LC (%)", ".1f"),
    "arena_hard": ("AH WR (%)", ".1f"),
    "average": ("Average", ".1f"),
    "heldout": ("Held-out reward", ".3f"),
}
SEARCHED = ["train.lr", "prefix"]
DRAWN = ("figure4", "figure5", "figure6", "appendix_f")
FROM_TABLES = "The paper prints no numbers for this; the published ones are from its tables."
JUDGES = "The paper's judge is retired, so measured and published win rates are not on one scale."


@dataclass(frozen=True)
class Comparison:
    results: Results
    measured: pd.DataFrame
    """Numbers, indexed by the settings."""
    published: pd.DataFrame
    """The paper's settings and its values as printed."""

    @property
    def name(self) -> str:
        return self.results.table.name + "_small" * self.results.table.small

    @property
    def origin(self) -> str:
        return "stand-in" if self.results.table.small else "measured"

    @property
    def keys(self) -> list[str]:
        """The settings that name a row of the paper."""
        return [name for name in self.published.columns if name not in MEASURES]

    @property
    def on_published_scale(self) -> bool:
        models = set(self.results.settings["model"]) & set(self.published["model"])
        return bool(models) and not self.results.table.small

    def notes(self) -> list[str]:
        results, table = self.results, self.results.table
        notes = [
            results.stand_ins and f"Stand-ins: {results.stand_ins}.",
            results.given and f"Set on the command line, unlike in the paper: {results.given}.",
            FROM_TABLES if table.name in DRAWN else "",
            JUDGES if {"alpaca_eval", "arena_hard"} & set(table.scores) else "",
        ]
        return [*table.notes(), *filter(None, notes)]

    def text(self) -> pd.DataFrame:
        names = [name for name in MEASURES if name in self.published]
        if "response_reward" in names:
            names.append("response")
        names = list(dict.fromkeys([*names, *self.results.table.scores]))
        rows = self._beside_published(self._formatted([n for n in names if n in self.measured]))
        paired = [f"{heading(n)}, {origin}" for n in names for origin in (self.origin, "published")]
        columns = [*self.measured.index.names, *paired, "Seeds", "Cells searched"]
        return rows[[name for name in columns if name in rows]].fillna(MISSING)

    def _formatted(self, names: list[str]) -> pd.DataFrame:
        done, text = self.measured["seeds"] > 0, pd.DataFrame(index=self.measured.index)
        for name in names:
            style = self._style(name)
            cells = [NOT_MEASURED if pd.isna(v) else format(v, style) for v in self.measured[name]]
            text[f"{heading(name)}, {self.origin}"] = pd.Series(cells, text.index).where(done)
        if self.results.settings["seed"].nunique() > 1:
            text["Seeds"] = self.measured["seeds"].astype(str)
        if "searched" in self.measured:
            text["Cells searched"] = self.measured["searched"]
        return text.reset_index()

    def _style(self, name: str) -> str:
        """No coarser than the paper prints it."""
        style = MEASURES.get(name, (name, ".1f"))[1]
        if not style.endswith("f") or name not in self.published:
            return style
        printed = max(len(cell.partition(".")[2]) for cell in self.published[name])
        return f".{max(printed, int(style[1]))}f"

    def _beside_published(self, measured: pd.DataFrame) -> pd.DataFrame:
        """A row that sets a key which the paper's table does not is not the paper's row."""
        values = {
            name: f"{heading(name)}, published" for name in self.published if name in MEASURES
        }
        further = {str(k): NOT_MEASURED for k in self.measured.index.names if k not in self.keys}
        published = self.published.rename(columns=values).assign(**further)
        on = [*self.keys, *further]
        not_run = published.merge(measured[on], "left", on, indicator=True)["_merge"] == "left_only"
        rows = pd.concat([measured.merge(published, "left", on), published[not_run]])
        columns = list(values.values())
        rows[columns] = rows[columns].fillna("").replace("", NOT_MEASURED)
        return rows


def heading(measure: str) -> str:
    return MEASURES.get(measure, (measure,))[0]


def compare(results: Results) -> Comparison | None:
    """None for a sweep that is not the paper's."""
    if not (file := PUBLISHED / f"{results.table.name}.csv").is_file():
        return None
    published = pd.read_csv(file, dtype=str, keep_default_na=False)
    named = [key for key in published.columns if key not in MEASURES]
    keys = list(dict.fromkeys([*named, *results.varied]))
    measured = results.by(keys)
    if "best_lr" in published:
        searches = [key for key in keys if key not in SEARCHED]
        measured = _best(measured, searches, results.table.scores)
    return Comparison(results, measured, published)


def _best(cells: pd.DataFrame, searches: list[str], scores: list[str]) -> pd.DataFrame:
    """Table 7: of each search, the cell with the highest score; the first among equals."""
    score = cells[scores[0]] if scores else pd.Series(math.nan, cells.index)
    counts = score.groupby(searches, sort=False).agg(["count", "size"])
    winners = score.fillna(-math.inf).groupby(searches, sort=False).idxmax()
    best = cells.loc[winners].set_axis(counts.index)
    best["searched"] = [f"{done} of {size}" for done, size in counts.to_numpy()]
    best["seeds"] = best["seeds"].where(counts["count"] > 0, 0)
    return best
