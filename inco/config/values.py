"""What a config field may hold."""

import dataclasses
import math
import re
from collections.abc import Callable
from typing import Any

from omegaconf import MISSING

from inco.errors import UserError


@dataclasses.dataclass(frozen=True)
class Allowed:
    holds: Callable[[Any], bool]
    description: str


def at_least(low: float) -> Allowed:
    return Allowed(lambda value: low <= value < math.inf, f"a number of at least {low}")


def between(low: float, high: float) -> Allowed:
    return Allowed(lambda value: low <= value <= high, f"a number from {low} to {high}")


def one_of(*choices: object) -> Allowed:
    return Allowed(choices.__contains__, f"one of {', '.join(map(str, choices))}")


POSITIVE = Allowed(lambda value: 0 < value < math.inf, "a number above 0")
SHARE = Allowed(lambda value: 0 < value <= 1, "a number above 0 and at most 1")
COUNT_OR_AUTO = Allowed(
    lambda value: value == "auto" or (type(value) is int and value >= 0),
    "a whole number of at least 0, or auto",
)
TEXT = Allowed(lambda value: bool(value.strip()), "a name that is not empty")
URL = Allowed(
    lambda value: bool(re.fullmatch(r"https?://[^\s@?#/]+(/[^\s?#]*)?", value)),
    "an address like http://localhost:8000/v1, with no password or query",
)


def setting(allowed: Allowed, default: Any = MISSING) -> Any:
    """A dataclass field that `check_values` holds to `allowed`."""
    return dataclasses.field(default=default, metadata={"allowed": allowed})


def check_values(config: Any, path: str = "") -> None:
    for field in dataclasses.fields(config):
        key, value = path + field.name, getattr(config, field.name)
        allowed = field.metadata.get("allowed")
        if dataclasses.is_dataclass(value):
            check_values(value, f"{key}.")
        elif isinstance(value, dict):
            for name, entry in value.items():
                if dataclasses.is_dataclass(entry):
                    check_values(entry, f"{key}.{name}.")
        elif allowed and value is not None and not allowed.holds(value):
            raise UserError(f"{key}={value} is not possible. Set {key} to {allowed.description}.")
