"""The jobs' results as one table: the settings that differ, then what was measured."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from inco.store import digest
from inco.sweep.folder import SweepFolder, SweptJob

MISSING, NOT_MEASURED = "missing", "-"
DATA = ("prompts", "pairs", "reward", "weight", "margin", "pair_reward", "pair_weight")
OF_A_SCORE = ("low", "high", "base", "gain", "gain_low", "gain_high", "n")
HEADINGS = {
    "auto_prefix": "chosen prefix",
    "correlation": "partial r",
    "correlation_long": "r, longer responses",
}
SMALL = (
    "scale=small: small models and a task that rules can check stand in for the paper's models, "
    "datasets, reward and benchmarks. These figures cannot be compared with the paper's, and rows "
    "with the same stand-ins are one computation."
)


def measures(job: SweptJob) -> dict[str, Any]:
    """What a job has measured, by column of results.csv. One that is not done has nothing."""
    if job.status != "done":
        return {}
    result = job.result
    found = {name: result["data"][name] for name in DATA} if "data" in result else {}
    if found.get("reward") is not None:
        found["reward_protocol"] = digest(result["config"].get("reward"))
    found["auto_prefix"] = result.get("auto", {}).get("prefix")
    found |= {n: result.get("partial", {}).get(n) for n in ("correlation", "correlation_long")}
    found |= result.get("train", {})
    for name, scores in result.get("eval", {}).items():
        found[name] = scores["score"]
        found |= {f"{name}_{part}": scores.get(part) for part in OF_A_SCORE}
        found[f"{name}_protocol"] = scores.get("protocol")
    found["seconds"] = round(sum(stage["seconds"] for stage in result["stages"]), 2)
    return {name: value for name, value in found.items() if value is not None}


@dataclass(frozen=True)
class Table:
    """One sweep's jobs."""

    name: str
    title: str
    note: str
    small: bool
    jobs: Sequence[SweptJob]

    @cached_property
    def measured(self) -> dict[int, dict[str, Any]]:
        return {job.number: measures(job) for job in self.jobs}

    @cached_property
    def keys(self) -> list[str]:
        """The settings that tell the jobs apart."""
        fullest_first = sorted(self.jobs, key=lambda job: -len(job.settings))
        keys = dict.fromkeys(key for job in fullest_first for key in job.settings)
        return [key for key in keys if len({setting(job, key) for job in self.jobs}) > 1]

    @cached_property
    def scores(self) -> list[str]:
        done = (job for job in self.jobs if job.status == "done")
        return list(dict.fromkeys(name for job in done for name in job.result.get("eval", ())))

    @property
    def shown(self) -> list[str]:
        present = {name for found in self.measured.values() for name in found}
        data = ["pairs", "reward", "weight", "margin", *HEADINGS]
        return [name for name in data if name in present] + self.scores

    def label(self, job: SweptJob, keys: Sequence[str] | None = None) -> str:
        keys = self.keys if keys is None else keys
        return " ".join(f"{key}={setting(job, key)}" for key in keys if key in job.settings)

    @property
    def common(self) -> str:
        first = self.jobs[0]
        return self.label(first, [key for key in first.settings if key not in self.keys])

    def cell(self, job: SweptJob, name: str) -> str:
        if job.status != "done":
            return MISSING
        return figure(self.measured[job.number].get(name), percent=is_percent(name, self.scores))

    def text(self) -> list[list[str]]:
        """The heading and a row per job. Each score has its interval and its gain beside it."""
        heading = ["job", *self.keys]
        for name in self.shown:
            heading += [name, "95% interval", "gain"] if name in self.scores else [name]
        rows = [[HEADINGS.get(name, name) for name in heading] + ["status"]]
        for job in self.jobs:
            row = [str(job.number), *(setting(job, key) for key in self.keys)]
            for name in self.shown:
                row += [self.cell(job, name), *self._beside(job, name)]
            rows.append([*row, job.status])
        return rows

    def notes(self) -> list[str]:
        """What a reader must know before setting one row beside another."""
        notes = list(filter(None, [self.note, SMALL if self.small else ""]))
        for name in ("reward", *self.scores):
            protocols = {found.get(f"{name}_protocol") for found in self.measured.values()} - {None}
            if len(protocols) > 1:
                notes.append(
                    f"{name} was measured in {len(protocols)} ways, with other items, decoding or "
                    f"judges. Compare only rows whose {name}_protocol in results.csv is the same."
                )
        return notes

    def _beside(self, job: SweptJob, name: str) -> list[str]:
        found = self.measured[job.number]
        if name not in self.scores:
            return []
        if name not in found:
            return ["", ""]
        digits = decimals(percent=is_percent(name, self.scores))
        interval = f"{found[f'{name}_low']:.{digits}f} to {found[f'{name}_high']:.{digits}f}"
        trained = "train" in job.result and f"{name}_gain" in found
        return [interval, f"{found[f'{name}_gain']:+.{digits}f}" if trained else NOT_MEASURED]


def tables(folder: SweepFolder) -> list[Table]:
    by_sweep: dict[str, list[SweptJob]] = {}
    for job in folder.jobs():
        by_sweep.setdefault(job.sweep, []).append(job)
    return [
        Table(name, folder.sweeps[name]["title"], folder.sweeps[name]["note"], folder.small, jobs)
        for name, jobs in by_sweep.items()
    ]


def setting(job: SweptJob, key: str) -> str:
    value = job.settings.get(key, NOT_MEASURED)
    return f"{value} (for {job.stands_for[key]})" if key in job.stands_for else value


def is_percent(name: str, scores: Sequence[str]) -> bool:
    return name in scores and name != "heldout"


def decimals(*, percent: bool) -> int:
    return 1 if percent else 3


def figure(value: float | None, *, percent: bool = False) -> str:
    if value is None or math.isnan(value):
        return NOT_MEASURED
    return f"{value:,}" if isinstance(value, int) else f"{value:.{decimals(percent=percent)}f}"
