"""From what Hydra composed to a checked `Config`, or to one message about what is wrong."""

import dataclasses
import difflib
import re
from collections.abc import Sequence
from functools import cache
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException, ValidationError

from inco.config import CONF, schema
from inco.config.combinations import check_combinations
from inco.config.recipes import register_resolver
from inco.config.schema import Config
from inco.config.values import check_values
from inco.errors import UserError, suggestion

OTHER_NAMES = {  # what other tools call our keys
    "learning_rate": "lr",
    "max_tokens": "max_new_tokens",
    "num_train_epochs": "epochs",
    "temperature": "temp",
    "warmup_ratio": "warmup",
}
LIST = "'eval=[gsm8k,mmlu]'"
OWN_KEYS = r"objective\.settings\.|\w+\.body\."
TYPE_NAMES = {"Integer": "a whole number", "Float": "a number", "bool": "true or false"}


def register_schemas() -> None:
    register_resolver()
    # Hydra copies all schemas whenever it composes or lists, though `load` copies the one it gives.
    ConfigStore.__deepcopy__ = lambda self, _: self  # type: ignore[attr-defined]
    store = ConfigStore.instance()
    store.store(name="job_schema", node=Config, package="_global_")
    for group, choices in schema.SCHEMAS.items():
        for name, node in choices.items():
            store.store(name=f"{name}_{group}_schema", node=node, package=f"_global_.{group}")


def refuse_other_spellings(overrides: Sequence[str]) -> None:
    """They would skip the settings that a choice brings."""
    for override in overrides:
        if named := re.match(r"\+*(strategy|objective|eval)\.name=(.*)", override):
            raise UserError(f"Write {named[1]}={named[2]}, not {override}.")
        if added := re.match(r"\++(eval\.benchmarks\b.*)", override):
            raise UserError(f"Write {added[1]} with no plus. To choose benchmarks, use {LIST}.")


def refuse_unknown_key(key: str) -> None:
    """One that no choice of any group has."""
    if key not in _all_keys() and not re.match(rf"{OWN_KEYS}|eval\.benchmarks\.", key):
        raise UserError(_unknown_key(key))


def load(composed: DictConfig, overrides: Sequence[str]) -> Config:
    refuse_other_spellings(overrides)
    try:
        _refuse_unknown_keys(composed)
        config = OmegaConf.to_object(composed)
    except OmegaConfBaseException as error:
        raise UserError(_explain_value(error)) from error
    assert isinstance(config, Config)
    check_values(config)
    check_combinations(config)
    return config


def explain(error: HydraException | OmegaConfBaseException) -> str:
    """Why Hydra could not compose the config, in terms of what was typed."""
    if isinstance(error, MissingConfigException) and error.missing_cfg_file:
        group, _, name = error.missing_cfg_file.partition("/")
        if "/" not in name:  # Hydra gives no options for a member of a list
            options = error.options or [file.stem for file in (CONF / group).glob("*.yaml")]
            return f"{group}={name} does not exist. {suggestion(name, options)}"
        if group == "dataset":
            return (
                f"dataset={name} does not exist. Use dataset=file dataset.path={name} for a file, "
                f"or dataset=hub dataset.name={name} for a Hub id."
            )
        return f"{group}={name} does not exist. For a Hub id or a path, use {group}.name={name}."
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read the argument {error.override!r}. Write KEY=VALUE, and quote a value that "
            "has ~, accents, spaces, commas or brackets twice: \"dataset.path='~/a (2).jsonl'\"."
        )
    if sweep := re.match(r"Ambiguous value for argument '(.*)'", str(error)):
        together = f" For one job, write a list: {LIST}." if sweep[1].startswith("eval=") else ""
        return f"{sweep[1]} has several values. Add -m to run one job for each.{together}"
    if "eval_schema" in str(error) and "is not a subclass" in str(error):
        return f"eval=heldout cannot stand in a list. List benchmarks only: {LIST}."
    cause = error.__cause__ or error
    return _explain_value(cause) if isinstance(cause, OmegaConfBaseException) else str(error)


def _explain_value(error: OmegaConfBaseException) -> str:
    key, reason = str(error.full_key), str(error).splitlines()[0]
    if isinstance(error, MissingMandatoryValue):
        return f"{key} is not set. Add {key}=VALUE to the command."
    if isinstance(error, KeyError | AttributeError):
        if re.match(OWN_KEYS, key):
            return f"{key} is a key of your own, so write it with a plus: +{key}=VALUE."
        return _unknown_key(key)
    wanted = re.search(r"converted to (\w+)|valid (bool)", reason)
    if isinstance(error, ValidationError) and wanted:
        kind = TYPE_NAMES.get(wanted[1] or wanted[2], "a single value")
        return f"{key}={error.value} is not possible. Set {key} to {kind}."
    return f"{key}: {reason}. See --help for the keys and their defaults."


def _unknown_key(key: str) -> str:
    group, _, name = key.rpartition(".")
    if group == "eval.benchmarks":
        return f"{key} is not among the job's benchmarks. Choose them as in {LIST}."
    for choice, kind in schema.SCHEMAS.get(group, {}).items():
        if name in _keys(kind, ""):
            choice = "paper, or other benchmarks" if choice == "benchmarks" else choice
            return f"{key} needs {group}={choice}. Add that, or leave {key} out."
    keys, name = _all_keys(), OTHER_NAMES.get(name, name)
    meant = f"{group}.{name}".lstrip(".")
    near = [meant] if meant in keys else sorted(k for k in keys if k.split(".")[-1] == name)
    near = near or difflib.get_close_matches(key, keys, n=1, cutoff=0.75)
    hint = f"Did you mean {' or '.join(near)}?" if near else "See --help for the keys."
    return f"{key} is not a config key. {hint}"


@cache
def _all_keys() -> set[str]:
    keys = set(_keys(Config, ""))
    for parent, choices in schema.SCHEMAS.items():
        keys.update(*(_keys(kind, f"{parent}.") for kind in choices.values()))
    return keys


def _keys(owner: Any, path: str) -> list[str]:
    keys = []
    for field in dataclasses.fields(owner):
        keys.append(path + field.name)
        if dataclasses.is_dataclass(field.type):
            keys += _keys(field.type, f"{path}{field.name}.")
    return keys


def _refuse_unknown_keys(node: DictConfig, path: str = "") -> None:
    """Hydra lets `+prefx=3` add a key that the schema lacks."""
    owner: Any = OmegaConf.get_type(node)
    known = {field.name for field in dataclasses.fields(owner)}
    if removed := known - set(node):
        raise UserError(f"{path}{min(removed)} cannot be removed. Give it a value instead.")
    for name, value in node.items_ex(resolve=False):
        if name not in known:
            raise UserError(_unknown_key(f"{path}{name!s}"))
        if isinstance(value, DictConfig) and dataclasses.is_dataclass(OmegaConf.get_type(value)):
            _refuse_unknown_keys(value, f"{path}{name!s}.")
