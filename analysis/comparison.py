"""A table of the paper, with measured and published values in columns of their own."""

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
FROM_TABLES = "The paper draws this without numbers; the published ones are from its tables."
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

    def notes(self) -> list[str]:
        table, given = self.results.table, self.results.given
        drawn = table.name in ("figure4", "figure5", "figure6", "appendix_f")
        return [
            *table.notes(),
            *[FROM_TABLES] * drawn,
            *[JUDGES] * bool({"alpaca_eval", "arena_hard"} & set(table.scores)),
            *[f"Set on the command line: {given}."] * bool(given),
        ]

    def text(self) -> pd.DataFrame:
        keys = [name for name in self.published if name not in MEASURES]
        names = [name for name in MEASURES if name in self.published]
        names += ["response"] * ("response_reward" in names) + self.results.table.scores
        names = list(dict.fromkeys(names))
        own = [name for name in names if name in self.measured]
        measured = self._formatted(own or names[:1]).reset_index()
        published = self.published.set_index(keys).replace("", NOT_MEASURED)
        published = published.rename(columns=lambda name: f"{heading(name)}, published")
        rows = measured.merge(published, "left", left_on=keys, right_index=True)
        not_run = published.index.difference(measured.set_index(keys).index, sort=False)
        rows = pd.concat([rows, published.loc[not_run].reset_index()], ignore_index=True)
        rows[list(published)] = rows[list(published)].fillna(NOT_MEASURED)
        paired = [f"{heading(n)}, {origin}" for n in names for origin in (self.origin, "published")]
        columns = [*self.measured.index.names, *paired, "Seeds", "Cells searched"]
        return rows[[name for name in columns if name in rows]].fillna(MISSING)

    def _formatted(self, names: list[str]) -> pd.DataFrame:
        done, text = self.measured["seeds"] > 0, pd.DataFrame(index=self.measured.index)
        for name in names:
            style = MEASURES.get(name, (name, ".1f"))[1]
            values = self.measured.reindex(columns=[name])[name]
            cells = [NOT_MEASURED if pd.isna(value) else format(value, style) for value in values]
            text[f"{heading(name)}, {self.origin}"] = pd.Series(cells, text.index).where(done)
        if self.results.settings["seed"].nunique() > 1:
            text["Seeds"] = self.measured["seeds"].astype(str)
        if "searched" in self.measured:
            text["Cells searched"] = self.measured["searched"]
        return text


def heading(measure: str) -> str:
    return MEASURES.get(measure, (measure,))[0]


def compare(results: Results) -> Comparison | None:
    """None for a sweep that is not the paper's."""
    if not (file := PUBLISHED / f"{results.table.name}.csv").is_file():
        return None
    published = pd.read_csv(file, dtype=str, keep_default_na=False)
    keys = list(
        dict.fromkeys([*(key for key in published if key not in MEASURES), *results.varied])
    )
    measured = results.by(keys)
    if "best_lr" in published:
        measured = _best(
            measured, [key for key in keys if key not in SEARCHED], results.table.scores
        )
    return Comparison(results, measured, published)


def _best(cells: pd.DataFrame, keys: list[str], scores: list[str]) -> pd.DataFrame:
    """Table 7: of each search, the cell with the highest score; the first among equals."""
    score = cells[scores[0]] if scores else pd.Series(float("nan"), cells.index)
    searches = score.groupby(keys, sort=False)
    best = cells.loc[score.fillna(-float("inf")).groupby(keys, sort=False).idxmax()]
    best = best.set_axis(searches.size().index)
    searched = searches.count().astype(str) + " of " + searches.size().astype(str)
    return best.assign(searched=searched, seeds=best["seeds"].where(searches.count() > 0, 0))
