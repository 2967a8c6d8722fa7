"""Sweep files: rows of settings, each crossed with a grid."""

import itertools
import re
from collections.abc import Container, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from inco.config import CONF
from inco.config.loading import refuse_other_spellings, refuse_unknown_key
from inco.errors import UserError, suggestion

SWEEPS = CONF.parent / "sweeps"
SECTIONS = {
    "title": (str, "a line of text"),
    "note": (str, "text"),
    "every_row": (dict, "settings, as in {model: gemma2_9b}"),
    "rows": (list, "a list of settings, as in [{prefix: 2}, {strategy: on_policy}]"),
    "grid": (dict, "lists by key, as in {prefix: [2, 4]}"),
    "small": (dict, "settings, as in {max_new_tokens: 64}"),
    "include": (list, "a list of sweeps"),
}
OF_THE_COMMAND = re.compile(
    r"(sweep|scale|row|baseline|slurm|hydra|plan_until)\b.*|until=(plan|shared)"
)
MAX_ROWS = 10_000

Settings = dict[str, Any]
"""Values by dotted key, as on the command line."""


@dataclass(frozen=True)
class Row:
    settings: Settings
    stands_for: Settings = field(default_factory=dict)
    """The file's own choices, where `scale=small` has put a stand-in."""

    def without(self, keys: Container[str]) -> "Row":
        settings = {key: value for key, value in self.settings.items() if key not in keys}
        return Row(settings, {k: v for k, v in self.stands_for.items() if k not in keys})


@dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    note: str
    rows: list[Row]


def read_sweeps(name: str, *, small: bool, within: tuple[Path, ...] = ()) -> Iterator[Sweep]:
    """The sweep of a name or a path, after those that it includes."""
    path = _find(name, within[-1].parent if within else Path())
    if path in within:
        raise UserError(f"{path} includes itself. Take it out of `include`.")
    sections = _sections(path)
    for included in sections.get("include", []):
        yield from read_sweeps(str(included), small=small, within=(*within, path))
    if sections.get("rows", sections.get("grid")):
        rows = _rows(path, sections, small)
        yield Sweep(path.stem, sections.get("title", path.stem), sections.get("note", ""), rows)
    elif sections.keys() != {"include"} or not sections["include"]:
        raise UserError(f"{path} has no rows. Give it `rows` or a `grid`, or `include` alone.")


def _find(name: str, beside: Path) -> Path:
    if Path(name).suffix.lower() in (".yaml", ".yml"):
        return (beside / Path(name).expanduser()).resolve()
    if name not in (known := [file.stem for file in SWEEPS.glob("*.yaml")]):
        raise UserError(
            f"sweep={name} does not exist. {suggestion(name, known)} For a file of your own, write "
            "sweep=FILE.yaml."
        )
    return SWEEPS / f"{name}.yaml"


def _sections(path: Path) -> dict[str, Any]:
    try:
        sections: Any = OmegaConf.to_container(OmegaConf.load(path))
    except (OSError, UnicodeDecodeError, yaml.YAMLError, OmegaConfBaseException) as error:
        raise UserError(f"The sweep {path} cannot be read as YAML in UTF-8: {error}") from error
    if not isinstance(sections, dict):
        raise UserError(f"{path} is a bare list. Put `rows:` on a line above it.")
    for name, value in sections.items():
        if name not in SECTIONS:
            raise UserError(f"{path} has a section {name}. {suggestion(str(name), SECTIONS)}")
        kind, wanted = SECTIONS[name]
        if not isinstance(value, kind) or (
            name == "rows" and not all(isinstance(row, dict) for row in value)
        ):
            raise UserError(f"In {path}, `{name}` must be {wanted}.")
    return sections


def _rows(path: Path, sections: dict[str, Any], small: bool) -> list[Row]:
    every_row, grid = _dotted(sections.get("every_row", {})), _dotted(sections.get("grid", {}))
    rows = [_dotted(row) for row in sections.get("rows", [{}])]
    changes = _dotted(sections.get("small", {})) if small else {}
    grid |= {key: changes.pop(key) for key in grid.keys() & changes.keys()}
    count = len(rows)
    for key, values in grid.items():
        if not isinstance(values, list) or not values:
            raise UserError(f"In the grid of {path}, {key} needs a list, as in {key}: [A, B].")
        if any(key in row for row in [every_row, *rows]):
            raise UserError(f"{path} sets {key} both in its grid and outside it. Keep one.")
        count *= len(values)
    if count > MAX_ROWS:
        raise UserError(f"{path} has {count:,} rows, and the limit is {MAX_ROWS:,}. Split it.")
    cells = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    settings = [every_row | cell | row | changes for cell in cells for row in rows]
    for override in dict.fromkeys(f"{k}={v}" for row in settings for k, v in row.items()):
        _check(path, override)
    return _with_stand_ins(settings) if small else list(map(Row, settings))


def _check(path: Path, override: str) -> None:
    try:
        if typed := re.fullmatch(r"(.+?)[=:](.*)=None", override):  # which YAML takes for one key
            raise UserError(f"Write {typed[1]}: {typed[2]}, with a colon and a space.")
        if OF_THE_COMMAND.fullmatch(override):
            raise UserError(f"{override} belongs on the command line.")
        refuse_other_spellings([override])
        refuse_unknown_key(override.partition("=")[0])
    except UserError as error:
        raise UserError(f"In {path}: {error}") from error


def _with_stand_ins(rows: list[Settings]) -> list[Row]:
    stand_ins: Any = OmegaConf.to_container(OmegaConf.load(CONF / "stand_ins.yaml"))

    def small(settings: Settings) -> Row:
        large = {k: v for k, v in settings.items() if str(v) in stand_ins.get(k, ())}
        kept = {key: value for key, value in settings.items() if key != "keep_out"}
        return Row(kept | {key: stand_ins[key][value] for key, value in large.items()}, large)

    return list(map(small, rows))


def _dotted(settings: dict[Any, Any], parent: str = "") -> Settings:
    """`train: {lr: 1e-6}` is `train.lr: 1e-6`."""
    flat: Settings = {}
    for name, value in settings.items():
        key = parent + str(name).lstrip("+")
        flat |= _dotted(value, f"{key}.") if isinstance(value, dict) else {key: value}
    return flat
