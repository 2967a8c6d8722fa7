"""From the command line to Hydra's arguments: `sweep=NAME` becomes a sweep over its rows."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString

from inco.errors import UserError, suggestion
from inco.sweep.choices import register_rows, row_name
from inco.sweep.files import Row, Sweep, read_sweeps

SCALES = ("paper", "small")
MULTIRUN = ("-m", "--multirun")
LAUNCHER = re.compile(r"\+*(slurm=|hydra[./]launcher\b)")
SHOWS = re.compile(r"-[cih]$|--(cfg|info|help)\b")  # Hydra's flags that print, and run nothing


@dataclass
class Command:
    arguments: list[str]
    """For Hydra."""
    given: dict[str, str]
    """The keys and values as they were typed."""
    sweeps: list[Sweep] = field(default_factory=list)
    rows: dict[str, tuple[Sweep, Row]] = field(default_factory=dict)
    """By name, and without the keys that are given, which win."""


def prepare(arguments: Sequence[str]) -> Command:
    overrides = [text for text in arguments if "=" in text and not text.startswith("-")]
    given = {key_of(text): text.partition("=")[2] for text in overrides}
    shows = any(map(SHOWS.match, arguments))
    several = bool(set(arguments) & set(MULTIRUN)) or "slurm" in given
    left = [text for text in arguments if text not in MULTIRUN]
    if given.get("until") == "plan":  # a plan is made here, not in the queue
        left = [text for text in left if not LAUNCHER.match(text)]
    flags = ["-m"] if several and not shows else []
    if "sweep" not in given:
        if stray := next((key for key in ("scale", "row") if key in given), None):
            raise UserError(f"{stray}={given[stray]} has no effect without a sweep. Add one.")
        return Command([*flags, *left], given)
    if not (several or shows or "row" in given):
        raise UserError(f"sweep={given['sweep']} has a job for each row. Add -m.")
    names = _names("sweep", given["sweep"])
    command = Command([], given, _read(names, given.get("scale", "paper")))
    chosen = _add_rows(command)[: 1 if shows else None]
    # The names as one text, or Hydra would run every row once for each.
    own = [f"row={','.join(chosen)}", f"sweep={quoted(','.join(names))}"]
    # All overrides together, as argparse wants them, and the rows first, so that they vary last.
    rest = [text for text in left if text in overrides and key_of(text) not in ("sweep", "row")]
    deletions = [text for text in left if text.startswith("~") and text not in overrides]
    others = [text for text in left if text not in overrides + deletions]
    command.arguments = [*flags, *own, *rest, *deletions, *others]
    return command


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def quoted(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


def _names(key: str, value: str) -> list[str]:
    """From `a,b`, `[a,b]` or `'a,b'`."""
    if value.startswith("glob("):
        raise UserError(f"{key}={value} is not possible. List the names, as in {key}=A,B.")
    override = OverridesParser.create().parse_override(f"{key}={value.strip('[]')}")
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    texts = [one.text if isinstance(one, QuotedString) else str(one) for one in values]
    return [name for text in texts for name in text.split(",")]


def _read(names: Iterable[str], scale: str) -> list[Sweep]:
    if scale not in SCALES:
        raise UserError(f"scale={scale} does not exist. {suggestion(scale, SCALES)}")
    by_name: dict[str, Sweep] = {}
    for sweep in (one for name in names for one in read_sweeps(name, small=scale == "small")):
        if by_name.setdefault(row_name(sweep, 0), sweep) != sweep:
            raise UserError(f"Two of the sweeps have a name like {sweep.name}. Rename one file.")
    return list(by_name.values())


def _add_rows(command: Command) -> list[str]:
    """Returns those to run: the ones named, or all that the given keys leave distinct."""
    rows = {row_name(s, n): (s, row) for s in command.sweeps for n, row in enumerate(s.rows)}
    command.rows = {name: (s, row.without(command.given)) for name, (s, row) in rows.items()}
    register_rows({name: row for name, (_, row) in rows.items()})
    if "row" in command.given:
        chosen = _names("row", command.given["row"])
        if unknown := next((name for name in chosen if name not in rows), None):
            raise UserError(f"row={unknown} does not exist. {suggestion(unknown, rows)}")
        return chosen
    distinct: dict[str, str] = {}
    for name, (sweep, row) in command.rows.items():
        distinct.setdefault(repr([sweep.name, row]), name)
    return list(distinct.values())
