"""The plan, progress and the result, as a person reads them. No text is parsed as markup."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from rich import progress
from rich.console import Console
from rich.table import Table

from inco.hardware import Machine
from inco.report import benchmarks
from inco.work import Event, Row

LOG_SECONDS = 30  # between progress lines when the output is a file, as under Slurm
EXAMPLE_CHARACTERS = 300
SIZES = {
    "calls": "{:,} calls",
    "input_tokens": "about {:,} tokens read",
    "tokens": "up to {:,} tokens",
}


def _console(*, stderr: bool = False) -> Console:
    return Console(markup=False, emoji=False, highlight=False, stderr=stderr)


def say(text: str, style: str = "") -> None:
    _console().print(text, style=style, soft_wrap=True)


def harmless(text: str) -> str:
    """With nothing that a terminal would act on."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", " ", text)


def complain(text: str) -> None:
    _console(stderr=True).print(f"error: {text}", style="red", soft_wrap=True)


def show_table(title: str, rows: Sequence[Sequence[str]], *, wrap: bool = True) -> None:
    table = Table.grid(padding=(0, 0, 0, 2), pad_edge=True)
    for row in rows:
        table.add_row(*map(harmless, row))
    for column in table.columns:
        column.overflow = "fold"
    say(f"\n{harmless(title)}", "bold")
    console = _console()
    options = console.options if wrap else console.options.update_width(10_000)
    for line in console.render_lines(table, options, pad=False):
        say("".join(segment.text for segment in line).rstrip())


def show_plan(stages: Sequence[Row], machine: Machine, dtype: str) -> None:
    def state(stage: Row) -> str:
        parts = ["cached" if stage["cached"] else "to run" if stage["key"] else "unknown"]
        if "prompts" in stage:
            parts.append(f"{stage['prompts']:,} prompts")
        if not stage["cached"]:
            parts += [text.format(stage[key]) for key, text in SIZES.items() if key in stage]
        return ", ".join(parts)

    where = f"{len(machine.gpus)} GPU(s)" if machine.gpus else machine.device
    rows = [(stage["name"], stage["label"], state(stage)) for stage in stages]
    show_table(f"Plan ({where}, {dtype}, {machine.backend} back end)", rows)
    if not all(stage["key"] for stage in stages):
        say(
            "  unknown: it uses a model or dataset that has not been fetched. Sizes are estimates.",
            "dim",
        )
    say("")


@contextmanager
def progress_of(title: str) -> Iterator[Callable[[Event], None]]:
    """A bar on a terminal, or a line now and then in a log."""
    console = _console()
    bar = progress.Progress(
        progress.TextColumn("  {task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[left]}", style="cyan"),
        console=console,
        transient=True,
        refresh_per_second=2,
        disable=not console.is_terminal,
    )
    task = bar.add_task(title, total=None, left="")
    first: tuple[float, float] | None = None  # a resumed stage does not begin at 0
    logged = time.monotonic()

    def report(event: Event) -> None:
        nonlocal first, logged
        if event.note:
            console.print(f"  {title}: {event.note}", soft_wrap=True)
        if event.done is None:
            return
        now = time.monotonic()
        first = first or (now, event.done)
        left = ""
        if event.done > first[1]:
            seconds = (now - first[0]) * (1 - event.done) / (event.done - first[1])
            left = f"{timedelta(seconds=round(seconds))} left"
        bar.update(task, total=1, completed=event.done, left=left)
        if not console.is_terminal and left and now - logged > LOG_SECONDS:
            console.print(f"  {title}: {event.done:.0%}, {left}", soft_wrap=True)
            logged = now

    with bar:
        yield report


def show_choice(auto: Row) -> None:
    rows = [["prefix", "reward", "95% interval", "weight", "95% interval", ""]]
    for point in auto["frontier"]:
        row = [str(point["prefix"])]
        for name in ("reward", "weight"):
            row += [
                _figure(point[name]),
                f"{point[name + '_low']:.3f} to {point[name + '_high']:.3f}",
            ]
        verdict = "too little weight" if point["weight"] < auto["least_weight"] else ""
        rows.append([*row, "chosen" if point["prefix"] == auto["prefix"] else verdict])
    show_table(f"Probe ({auto['frontier'][0]['prompts']} prompts)", rows)
    say("")


def show_result(result: Row, example: Row | None) -> None:
    rows = []
    if data := result.get("data"):
        rows += _data_rows(data)
    if partial := result.get("partial"):
        longer = (
            f"{_figure(partial['correlation_long'])} over the {partial['n_long']} that are longer"
        )
        begun = f"{_figure(partial['correlation'])} with the reward of {partial['tokens']} tokens"
        rows.append(("correlation", f"{begun}; {longer}"))
    if train := result.get("train"):
        losses = f"loss {train['first_loss']:.3f} to {train['last_loss']:.3f}"
        if "capped" in train:
            losses += f"; {train['capped']:.0%} of the pairs' weights capped"
        rows.append(("training", f"{train['steps']} steps, {losses}"))
    if rows:
        show_table("Result", rows)
    if heldout := result.get("eval", {}).get("heldout"):
        too_long = heldout["prompt_too_long"]
        count = f"{heldout['n']}" + (f"; {too_long} more were too long" if too_long else "")
        show_table(f"Held-out prompts ({count})", _heldout_rows(heldout, trained=bool(train)))
    if (categories := result.get("categories")) is not None:
        show_table("Benchmarks, in percent", benchmarks.score_rows(result["eval"], categories))
        for note in benchmarks.notes(result["eval"]):
            say(f"  {note}", "dim")
    if example and example["response"] != example["base_response"]:
        before = f"before ({example['base_reward']:.2f})", _excerpt(example["base_response"])
        after = f"after ({example['reward']:.2f})", _excerpt(example["response"])
        show_table("A typical change", [("prompt", _excerpt(example["prompt"])), before, after])


def show_files(folder: Path, names: Sequence[str]) -> None:
    say(f"\nFiles in {folder}", "bold")
    say(f"  {', '.join(['result.json', *names])}")


def _data_rows(data: Row) -> list[tuple[str, str]]:
    def counts(title: str, reasons: dict[str, int]) -> str:
        listed = ", ".join(f"{n} {reason.replace('_', ' ')}" for reason, n in reasons.items())
        return f"; {title}: {listed}" if reasons else ""

    def means(*names: str) -> str:
        return ", ".join(f"{n.removeprefix('pair_')} {_figure(data[n])}" for n in names)

    rows = [
        ("prompts", f"{data['prompts']}{counts('rows skipped', data['skipped'])}"),
        ("pairs", f"{data['pairs']}{counts('prompts dropped', data['dropped'])}"),
        (
            "candidates",
            f"{means('reward', 'weight')}; {data['unfinished']:.0%} hit the length limit",
        ),
        ("in pairs", means("pair_reward", "pair_weight", "margin")),
    ]
    for key, what in (
        ("cut", "paired responses to train.max_length"),
        ("reward_input_cut", "candidates to fit the reward model"),
    ):
        if data.get(key):
            rows.append(("cut", f"{data[key]:.1%} of the {what}"))
    return rows


def _heldout_rows(scores: Row, *, trained: bool) -> list[tuple[str, ...]]:
    def interval(prefix: str) -> str:
        return f"{scores[prefix + 'low']:.3f} to {scores[prefix + 'high']:.3f}"

    rows: list[tuple[str, ...]] = [
        ("", "untrained", "trained", "95% interval"),
        ("reward", _figure(scores["base"]), _figure(scores["score"]), interval("")),
    ]
    if trained:
        rows.append(("gain", "", f"{scores['gain']:+.3f}", interval("gain_")))
        rows.append(("win rate", "", _figure(scores["win_rate"]), interval("win_rate_")))
    for name in (key.removeprefix("base_") for key in scores if key.startswith("base_")):
        values = scores[f"base_{name}"], scores[name]
        if name == "length":
            rows.append(("length, tokens", *(f"{value:.1f}" for value in values), ""))
        elif any(values) or name != "reward_input_cut":
            rows.append((name.replace("_", " "), *map(_figure, values), ""))
    return [row if trained else (*row[:2], row[3]) for row in rows]


def _figure(value: Any) -> str:
    return "none" if value is None else f"{value:.3f}"


def _excerpt(text: str) -> str:
    text = re.sub(r"\n\s*\n", "\n", text.strip())
    return text[:EXAMPLE_CHARACTERS] + ("..." if len(text) > EXAMPLE_CHARACTERS else "")
