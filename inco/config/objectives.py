"""The keys of the `objective` group. All but `name` are keyword arguments of the loss."""

from dataclasses import dataclass, field
from typing import Any

from inco.config.values import POSITIVE, TEXT, at_least, one_of, setting
from inco.objectives import OBJECTIVES


@dataclass(kw_only=True)
class ObjectiveConfig:
    name: str = setting(one_of("none", "function", *OBJECTIVES))


@dataclass(kw_only=True)
class BetaConfig(ObjectiveConfig):
    beta: float = setting(POSITIVE, "${recipe:beta}")
    """It stands for IPO's tau and ORPO's lambda too."""


@dataclass(kw_only=True)
class SimPOConfig(BetaConfig):
    gamma_beta_ratio: float = setting(at_least(0), "${recipe:gamma_beta_ratio}")


@dataclass(kw_only=True)
class IPOConfig(BetaConfig):
    per_token: bool = False
    """Divide each log-ratio by its response's length, as TRL does."""


@dataclass(kw_only=True)
class AlphaConfig(BetaConfig):
    alpha: float = setting(at_least(0), "${recipe:alpha}")
    """The weight of CPO's likelihood term, or R-DPO's penalty per token."""


@dataclass(kw_only=True)
class KTOConfig(BetaConfig):
    desirable_weight: float = setting(POSITIVE, 1.0)
    undesirable_weight: float = setting(POSITIVE, 1.0)


@dataclass(kw_only=True)
class FunctionObjectiveConfig(ObjectiveConfig):
    function: str = setting(TEXT)
    """FILE.py:FUNCTION."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Its keyword arguments."""
