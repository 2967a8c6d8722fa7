"""Hyperparameters by model, objective and strategy: `${recipe:NAME}` reads conf/recipes.yaml."""

from functools import cache
from typing import Any, NamedTuple

from omegaconf import OmegaConf

from inco.config import CONF

OURS = "ours"
LORA_RATE_FACTOR = 10
KEYS = {
    "prefix": "prefix",
    "lr": "train.lr",
    "beta": "objective.beta",
    "gamma_beta_ratio": "objective.gamma_beta_ratio",
    "alpha": "objective.alpha",
}


class Value(NamedTuple):
    number: float
    source: str


def recipe(config: Any) -> dict[str, Value]:
    """Each value from the most specific row that has it."""
    setting, objective = config.setting, config.objective.name
    model = f"{config.model.recipe}/{objective}"
    table = _table()
    borrowed = table.get(f"{model}/on_policy", {})  # no source gives them for this strategy
    values = {
        **table[setting],
        **table.get(f"{setting}/{objective}", {}),
        **{name: Value(value.number, OURS) for name, value in borrowed.items()},
        **table.get(f"{model}/{config.strategy.name}", {}),
    }
    if config.train.lora_rank:
        values["lr"] = Value(round(values["lr"].number * LORA_RATE_FACTOR, 12), OURS)
    return values


def sources(config: Any) -> dict[str, str]:
    """Where each of a job's hyperparameters comes from, by config key."""
    found = {}
    for name, value in recipe(config).items():
        group = KEYS[name].rpartition(".")[0]
        actual = getattr(getattr(config, group) if group else config, name)
        found[KEYS[name]] = value.source if actual == value.number else "yours"
    return found


def register_resolver() -> None:
    OmegaConf.register_new_resolver(
        "recipe", lambda name, *, _root_: recipe(_root_)[name].number, replace=True
    )


@cache
def _table() -> dict[str, dict[str, Value]]:
    by_source: Any = OmegaConf.to_container(OmegaConf.load(CONF / "recipes.yaml"))
    table: dict[str, dict[str, Value]] = {}
    for source, rows in by_source.items():
        for row, values in rows.items():
            table.setdefault(row, {}).update({k: Value(v, source) for k, v in values.items()})
    return table
