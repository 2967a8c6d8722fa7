"""From a command line to what Hydra's own sweeper takes: each row becomes a choice of `row`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from omegaconf import OmegaConf

from inco.config import CONF
from inco.config.loading import refuse_other_spellings
from inco.errors import UserError, suggestion
from inco.sweep.files import SWEEPS, Row, Settings, Sweep, read_sweeps

SCALES = ("paper", "small")
OF_THE_COMMAND = ("sweep", "scale", "row", "slurm", "hydra", "defaults")
LAUNCHER = re.compile(r"\+*(slurm=|hydra[./]launcher\b)")


@dataclass
class Command:
    arguments: list[str]
    """For Hydra."""
    sweeps: list[Sweep] = field(default_factory=list)
    rows: dict[str, tuple[Sweep, Row]] = field(default_factory=dict)
    """By the name that Hydra knows them by."""


class _Choices(dict[str, Any]):
    """The group `row`. Hydra copies all of its store for each job, so a row is made on demand."""

    def __deepcopy__(self, memo: object) -> "_Choices":
        return self

    def __getitem__(self, file: str) -> ConfigNode:
        settings: Settings = super().__getitem__(file)
        groups = {key: value for key, value in settings.items() if (CONF / key).is_dir()}
        defaults = ["_self_", *({f"override /{name}": choice} for name, choice in groups.items())]
        node = OmegaConf.create({"defaults": defaults, "plan_until": settings.get("until", "eval")})
        for key in (key for key in settings if key not in groups):
            OmegaConf.update(node, key, settings[key])
        return ConfigNode(file, node, "row", package="_global_", provider="sweep")


def prepare(arguments: Sequence[str]) -> Command:
    """Register the rows that `sweep=` names. A key on the command line wins over a row's."""
    given = {key_of(argument): argument for argument in arguments if "=" in argument}
    if given.get("until") == "until=plan":  # a plan is made here, not in the queue
        arguments = [argument for argument in arguments if not LAUNCHER.match(argument)]
    if "sweep" not in given:
        if stray := given.get("scale") or given.get("row"):
            raise UserError(f"{stray} has no effect without a sweep. Add -m sweep=NAME.")
        return Command(list(arguments))
    if not {"-m", "--multirun"} & set(arguments) and not given.keys() & {"row", "slurm"}:
        raise UserError(f"{given['sweep']} has a job for each row. Add -m.")
    scale = given.get("scale", "scale=paper").partition("=")[2]
    if scale not in SCALES:
        raise UserError(f"scale={scale} does not exist. {suggestion(scale, SCALES)}")
    names = _values(given["sweep"])
    command = Command(
        [], _distinct([s for n in names for s in read_sweeps(n, small=scale == "small")])
    )
    chosen = _register(command, set(given))
    if "row" in given:
        chosen = _values(given["row"])
        if unknown := next((name for name in chosen if name not in command.rows), None):
            raise UserError(f"row={unknown} does not exist. {suggestion(unknown, command.rows)}")
    # As one text, or Hydra would run every row once for each name.
    named = f"sweep={QuotedString(','.join(names), Quote.single).with_quotes()}"
    rest = [a for a in arguments if key_of(a) not in ("sweep", "row")]
    first = arguments.index(next(a for a in arguments if "=" in a and not a.startswith("-")))
    command.arguments = [*rest[:first], f"row={','.join(chosen)}", named, *rest[first:]]
    return command


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+")


def _values(argument: str) -> list[str]:
    override = OverridesParser.create().parse_override(argument)
    values = override.sweep_iterator() if override.is_sweep_override() else [override.value()]
    texts = [value.text if isinstance(value, QuotedString) else str(value) for value in values]
    return [name for text in texts for name in text.split(",")]


def _distinct(sweeps: list[Sweep]) -> list[Sweep]:
    by_name: dict[str, Sweep] = {}
    for sweep in sweeps:
        if by_name.setdefault(sweep.name, sweep) != sweep:
            raise UserError(f"Two of the sweeps are called {sweep.name}. Rename one file.")
    return list(by_name.values())


def _register(command: Command, given: set[str]) -> list[str]:
    """Returns the rows that are still distinct once the given keys have replaced their own."""
    OmegaConf.register_new_resolver("sweeps", lambda name: str(SWEEPS / name), replace=True)
    choices = ConfigStore.instance().repo["row"] = _Choices()
    distinct: dict[str, str] = {}
    for sweep in command.sweeps:
        for number, row in enumerate(sweep.rows):
            name = re.sub(r"\W", "_", sweep.name, flags=re.ASCII) + f"-{number}"
            if name in command.rows or (taken := row.settings.keys() & set(OF_THE_COMMAND)):
                problem = "is named like another" if name in command.rows else f"sets {min(taken)}"
                raise UserError(f"The sweep {sweep.name} {problem}, which is not possible.")
            refuse_other_spellings([f"{key}={value}" for key, value in row.settings.items()])
            choices[f"{name}.yaml"] = row.settings
            left = Row(
                *(
                    {key: value for key, value in part.items() if key not in given}
                    for part in (row.settings, row.stands_for)
                )
            )
            command.rows[name] = sweep, left
            distinct.setdefault(repr([sweep.name, left]), name)
    return list(distinct.values())
