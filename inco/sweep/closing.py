"""How a sweep ends: its tables in the terminal, the CSV files, report.html, and its failures."""

import csv
from collections import ChainMap
from collections.abc import Sequence
from pathlib import Path

from inco.evals.tables import inert
from inco.report import terminal
from inco.sweep import sharing
from inco.sweep.comparing import Comparisons
from inco.sweep.folder import COMPARISONS, RESULTS, WRITTEN, SweepFolder
from inco.sweep.table import Table, tables
from inco.work import Row

COMPARED = ["measure", "seeds", "n", "mean", "low", "high", "baseline", "difference"]
COMPARED += ["difference_low", "difference_high", "paired_seeds", "winner"]


def close(folder: SweepFolder) -> bool:
    """Whether every job has succeeded."""
    found = tables(folder)
    jobs = [job for table in found for job in table.jobs]
    statuses = {job.status for job in jobs}
    if "planned" in statuses and "done" not in statuses:
        _show_plans(found)
    else:
        from inco.sweep.page import write_page

        compared = [Comparisons(table, folder.baseline) for table in found]
        _write_csv(folder.path / RESULTS, _results(folder, found))
        _write_csv(folder.path / COMPARISONS, _differences(compared))
        write_page(folder, compared)
        for one in compared:
            terminal.show_table(one.table.title, one.table.text(), wrap=False)
            _show_notes(one.table)
            for measure in one.measures:
                terminal.show_table(
                    f"{measure}, against the baseline", one.text(measure), wrap=False
                )
        terminal.say(f"\nFiles in {folder.path}", "bold")
        terminal.say(f"  {', '.join(WRITTEN)}, and a folder for each job")
    return not _show_failures(found)


def _show_plans(found: Sequence[Table]) -> None:
    seen: set[str] = set()
    for table in found:
        terminal.show_table(table.title, sharing.row_lines(table, seen), wrap=False)
        _show_notes(table)
    jobs = [job for table in found for job in table.jobs]
    terminal.show_table(f"Stages of {len(jobs)} jobs", sharing.stage_lines(jobs), wrap=False)
    terminal.say("  Tokens are the most that a stage can generate.", "dim")
    if any(not stage["key"] for job in jobs for stage in job.result.get("stages", ())):
        terminal.say("  Some models or datasets have not been fetched: sizes are estimates.", "dim")


def _show_notes(table: Table) -> None:
    for note in filter(None, [table.common and f"Every row: {table.common}", *table.notes()]):
        terminal.say(f"  {terminal.harmless(note)}", "dim")


def _show_failures(found: Sequence[Table]) -> int:
    jobs = [(table, job) for table in found for job in table.jobs]
    unfinished = [(table, job) for table, job in jobs if job.status not in ("done", "planned")]
    if unfinished:
        terminal.say(f"\n{len(unfinished)} of {len(jobs)} jobs have no result", "bold red")
    by_cause: dict[str, list[str]] = {}
    for table, job in unfinished:
        cause = job.result.get("error", job.status).strip().splitlines()[-1]
        named = f"{job.number} ({table.label(job)})" if "error" in job.result else str(job.number)
        by_cause.setdefault(cause, []).append(named.removesuffix(" ()"))
    for cause, names in by_cause.items():
        terminal.say(terminal.harmless(f"  Job {', '.join(names)}: {cause}"))
    if unfinished:
        terminal.say("  The same command computes only what is left.")
    return len(unfinished)


def _results(folder: SweepFolder, found: Sequence[Table]) -> list[list[Row]]:
    return [
        [
            {"job": job.number, "sweep": table.name, "status": job.status},
            job.settings | {f"{key}_stands_for": value for key, value in job.stands_for.items()},
            {_column(name): value for name, value in table.measured[job.number].items()},
            {
                "folder": job.folder and job.folder.relative_to(folder.path).as_posix(),
                "error": job.result.get("error"),
            },
        ]
        for table in found
        for job in table.jobs
    ]


def _differences(compared: Sequence[Comparisons]) -> list[list[Row]]:
    return [
        [
            {name: row.get(name) for name in names}
            for names in (("sweep", "job"), one.keys, COMPARED)
        ]
        for one in compared
        for row in one.rows
    ]


def _write_csv(path: Path, rows: Sequence[Sequence[Row]]) -> None:
    """Each row comes in parts, so that a part's columns stay together."""
    columns = [name for parts in zip(*rows, strict=True) for part in parts for name in part]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(columns or COMPARED)))
        writer.writeheader()
        writer.writerows(inert(dict(ChainMap(*parts))) for parts in rows)


def _column(measure: str) -> str:
    """`reward` is also the name of a setting."""
    return "mean_reward" if measure == "reward" else measure
