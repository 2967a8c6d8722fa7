"""A sweep's rows with their seeds folded in, each against the baseline row."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from inco.errors import UserError
from inco.stats import Estimate
from inco.sweep.folder import SweptJob
from inco.sweep.table import MISSING, NOT_MEASURED, Table, decimals, is_percent, setting
from inco.work import Row, grouped

FEWEST_PROMPTS = 30  # for a winner; resampling fewer gives intervals that are too narrow

Items = dict[str, tuple[float, float]]
"""A value and its weight, by prompt."""


@dataclass(frozen=True)
class Arm:
    """One measure of the jobs that differ in their seed alone."""

    first: SweptJob
    by_seed: dict[str, Items]
    protocols: frozenset[str | None]
    trained: bool
    interval: Row
    """The span of the jobs' own intervals."""

    def against(self, other: "Arm") -> "Arm":
        """An untrained model that was evaluated once stands beside each of the other's seeds."""
        if self.trained or not other.trained or len(self.by_seed) != 1:
            return self
        return replace(self, by_seed=dict.fromkeys(other.by_seed, *self.by_seed.values()))

    def estimate(self, beside: "Arm | None" = None) -> tuple[Estimate, int] | None:
        """On the seeds and prompts that both have, with the number of those prompts."""
        arms = [self, beside or self]
        seeds = sorted(arms[0].by_seed.keys() & arms[1].by_seed.keys())
        if not seeds or len(arms[0].protocols | arms[1].protocols) > 1:
            return None
        prompts = sorted(set.intersection(*(set(arm.by_seed[s]) for arm in arms for s in seeds)))
        items = np.array([[self.by_seed[seed][prompt] for prompt in prompts] for seed in seeds])
        if len(prompts) < 2 or not items[..., 1].any(axis=1).all():
            return None
        return Estimate.of(items[..., 0], items[..., 1]), len(prompts)

    def minus(self, other: "Arm") -> Estimate | None:
        a, b = self.against(other), other.against(self)
        own, theirs = a.estimate(b), b.estimate(a)
        return own[0] - theirs[0] if own and theirs else None


@dataclass(frozen=True)
class Comparisons:
    table: Table
    baseline: str | None

    @property
    def keys(self) -> list[str]:
        return [key for key in self.table.keys if key != "seed"]

    @cached_property
    def rows(self) -> list[Row]:
        """For comparisons.csv. A sweep that evaluates nothing compares its data."""
        table = self.table
        by_label: dict[str, list[SweptJob]] = {}
        for job in table.jobs:
            by_label.setdefault(table.label(job, self.keys), []).append(job)
        groups = list(by_label.values())
        named = (n for n, jobs in enumerate(groups) for job in jobs if is_named(job, self.baseline))
        base = next(named, 0)
        items = {job.number: grouped(job.lines("items.jsonl"), "measure") for job in table.jobs}
        measures = table.scores or ["reward", "weight"]
        return [
            row
            for name in measures
            if len(table.jobs) > 1 and any(name in found for found in items.values())
            for row in self._compare(name, [self._arm(name, g, items) for g in groups], base)
        ]

    def text(self, measure: str) -> list[list[str]]:
        digits = decimals(percent=is_percent(measure, self.table.scores))

        def span(row: Row, name: str, sign: str, low: str, high: str) -> list[str]:
            if name not in row:
                return [NOT_MEASURED if row["seeds"] else MISSING, ""]
            value, *ends = (f"{row[key]:{sign}.{digits}f}" for key in (name, low, high))
            return [value, " to ".join(ends)]

        lines = [[*self.keys, "seeds", measure, "95% interval", "difference", "95% interval", ""]]
        for row in (row for row in self.rows if row["measure"] == measure):
            difference = span(row, "difference", "+", "difference_low", "difference_high")
            if (paired := row.get("paired_seeds", row["seeds"])) < row["seeds"]:
                difference[1] += f", on {paired} seed(s)"
            own = [*(row[key] for key in self.keys), str(row["seeds"])]
            own += span(row, "mean", "", "low", "high")
            own += ["baseline", ""] if row["job"] == row["baseline"] else difference
            lines.append([*own, "winner" if row["winner"] else ""])
        return lines

    @property
    def measures(self) -> list[str]:
        return list(dict.fromkeys(row["measure"] for row in self.rows))

    def _arm(self, name: str, jobs: list[SweptJob], items: dict[int, dict[str, list[Row]]]) -> Arm:
        done = [job for job in jobs if name in items[job.number]]
        by_seed = {
            job.settings.get("seed", "0"): {
                row["id"]: (row["value"], row["weight"]) for row in items[job.number][name]
            }
            for job in done
        }
        protocols = (self.table.measured[job.number].get(f"{name}_protocol") for job in done)
        trained = name in self.table.scores and any("train" in job.result for job in done)
        own = [self.table.measured[job.number] for job in done if name in self.table.scores]
        ends = {"low": min, "high": max} if own else {}
        interval = {end: outer(one[f"{name}_{end}"] for one in own) for end, outer in ends.items()}
        return Arm(jobs[0], by_seed, frozenset(protocols), trained, interval)

    def _compare(self, name: str, arms: list[Arm], base: int) -> list[Row]:
        rows = []
        for arm in arms:
            row: Row = {"sweep": self.table.name, "job": arm.first.number}
            row |= {key: setting(arm.first, key) for key in self.keys}
            row |= {"measure": name, "seeds": len(arm.by_seed), "baseline": arms[base].first.number}
            if own := arm.estimate():
                row |= {"n": own[1]} | _figures(own[0], "mean", "")
                if row["seeds"] == 1 or row["low"] == row["high"]:  # as if every item has failed
                    row |= arm.interval
            if arm is not arms[base] and (difference := arm.minus(arms[base])):
                row |= _figures(difference, "difference", "difference_")
                row["paired_seeds"] = len(difference.by_seed)
            rows.append(row)
        means = [row["mean"] if row.get("n", 0) >= FEWEST_PROMPTS else math.nan for row in rows]
        winner = _winner(arms, means, self._sign(name))
        return [row | {"winner": arm is winner} for row, arm in zip(rows, arms, strict=True)]

    def _sign(self, name: str) -> int:
        scores = (job.result.get("eval", {}).get(name, {}) for job in self.table.jobs)
        return -1 if any(found.get("lower_is_better") for found in scores) else 1


def is_named(job: SweptJob, baseline: str | None) -> bool:
    """By a job's number, by its row's name, or by values, each bare or as KEY=VALUE."""
    if baseline is None:
        return False
    if baseline in (str(job.number), f"job={job.number}"):
        return True
    names = {job.row, *job.settings.values(), *map("=".join, job.settings.items())}
    return not baseline.isdecimal() and set(baseline.split()) <= names


def check_baseline(jobs: Sequence[SweptJob], baseline: str | None) -> None:
    if baseline is not None and not any(is_named(job, baseline) for job in jobs):
        raise UserError(
            f"baseline={baseline} names no job of this sweep. Give a job's number, as until=plan "
            "lists them, or its setting: baseline=on_policy, \"baseline='prefix=8'\"."
        )
    numbered = next((job.settings for job in jobs if str(job.number) == baseline), {})
    for key in (key for key, value in numbered.items() if key != "seed" and value != baseline):
        if any(job.settings.get(key) == baseline for job in jobs):
            raise UserError(
                f"baseline={baseline} could be job {baseline} or {key}={baseline}. Write "
                f"\"baseline='job={baseline}'\" or \"baseline='{key}={baseline}'\"."
            )


def _figures(estimate: Estimate, name: str, prefix: str) -> Row:
    low, high = estimate.interval()
    return {name: estimate.mean, f"{prefix}low": low, f"{prefix}high": high}


def _winner(arms: list[Arm], means: list[float], sign: int) -> Arm | None:
    """The row that beats every other. One seed says nothing of how much training varies."""
    if len(arms) < 2 or any(map(math.isnan, means)):
        return None
    best = arms[int(np.argmax(sign * np.array(means)))]
    for other in (arm for arm in arms if arm is not best):
        lead = best.minus(other) if sign > 0 else other.minus(best)
        unreplicated = lead and len(lead.by_seed) < 2 and (best.trained or other.trained)
        if not lead or unreplicated or lead.interval()[0] <= 0:
            return None
    return best
