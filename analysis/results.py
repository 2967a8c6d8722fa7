"""The jobs of each of the paper's sweeps, one row per combination of settings."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from inco.stats import Estimate
from inco.sweep.folder import SweepFolder, SweptJob
from inco.sweep.table import NOT_MEASURED, Table, measures, setting, tables
from inco.work import grouped

RESPONSE_CHARACTERS = 300


@dataclass(frozen=True)
class Results:
    """One sweep at one scale. Its rows keep the paper's names, also where stand-ins ran."""

    table: Table

    @cached_property
    def settings(self) -> pd.DataFrame:
        rows = [{"seed": "0"} | job.settings | job.stands_for for job in self.table.jobs]
        return pd.DataFrame(rows).fillna(NOT_MEASURED)

    @property
    def varied(self) -> list[str]:
        return [
            key for key in self.settings.columns.drop("seed") if self.settings[key].nunique() > 1
        ]

    @property
    def given(self) -> str:
        """What the command line has changed for every row."""
        job = self.table.jobs[0]
        return self.table.label(job, [key for key in job.given if key not in self.table.keys])

    @property
    def stand_ins(self) -> str:
        jobs = self.table.jobs
        return ", ".join(dict.fromkeys(setting(job, key) for job in jobs for key in job.stands_for))

    def by(self, keys: list[str]) -> pd.DataFrame:
        """A row for each value of the keys: means over the `seeds` that are done."""
        found = pd.DataFrame(list(map(_measures, self.table.jobs)))
        settings = self.settings.reindex(columns=keys, fill_value=NOT_MEASURED)
        groups = found.groupby([settings[key] for key in keys], sort=False)
        numeric = found.select_dtypes("number").columns
        ways = {name: "mean" if name in numeric else "first" for name in found}
        return groups.agg(ways | {"seeds": "sum"})


def read_results(folders: Iterable[Path]) -> list[Results]:
    """Where folders hold the same job, the last one that is done counts."""
    sweeps: dict[tuple[str, bool], tuple[Table, dict[frozenset[Any], SweptJob]]] = {}
    for table in (table for folder in folders for table in tables(SweepFolder(folder))):
        _, jobs = sweeps.setdefault((table.name, table.small), (table, {}))
        for job in table.jobs:
            same = frozenset(({"seed": "0"} | job.settings | job.stands_for).items())
            if job.status == "done" or same not in jobs:
                jobs[same] = job
    return [
        Results(replace(table, jobs=[replace(j, number=n) for n, j in enumerate(jobs.values())]))
        for table, jobs in sweeps.values()
    ]


def _measures(job: SweptJob) -> dict[str, Any]:
    if not (found := measures(job)):
        return {"seeds": 0}
    if {"alpaca_eval", "arena_hard"} <= found.keys():
        found["average"] = (found["alpaca_eval"] + found["arena_hard"]) / 2
    config = job.result["config"]
    prefix = found.get("auto_prefix") if config["prefix"] == "auto" else config["prefix"]
    found |= {"best_lr": config["train"]["lr"], "best_prefix": prefix}
    found |= {key: config["objective"].get(key) for key in ("beta", "gamma_beta_ratio")}
    if job.sweep == "figure4":
        found |= _data_intervals(job)
    if found.get("prompts") == 1:  # a case study shows its first sample, not its best
        sample = next(job.lines("samples.jsonl"))
        text = sample["response"]
        cut = text[:RESPONSE_CHARACTERS] + "..." * (len(text) > RESPONSE_CHARACTERS)
        found |= {"response": cut, "response_reward": sample["reward"]}
    return {name: value for name, value in found.items() if value is not None} | {"seeds": 1}


def _data_intervals(job: SweptJob) -> dict[str, float]:
    """From the surveyed prompts, so the reward has one only if those are all."""
    ends: dict[str, float] = {}
    for name, rows in grouped(job.lines("items.jsonl"), "measure").items():
        if name == "weight" or (name == "reward" and len(rows) == job.result["data"]["prompts"]):
            values = np.array([[row["value"] for row in rows]])
            low, high = Estimate.of(values, np.ones_like(values)).interval()
            ends |= {f"{name}_low": low, f"{name}_high": high}
    return ends
