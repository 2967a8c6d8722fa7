"""The keys of the `eval` group."""

from dataclasses import dataclass

from inco.config.values import SHARE, at_least, one_of, setting


@dataclass(kw_only=True)
class EvalConfig:
    name: str = setting(one_of("none"), "none")


@dataclass(kw_only=True)
class HeldoutConfig(EvalConfig):
    name: str = setting(one_of("heldout"), "heldout")
    limit: int | None = setting(at_least(1), None)
    """Held-out prompts to answer, from the start; by default all."""
    temp: float = setting(at_least(0), 0.0)
    """0 is greedy."""
    top_p: float = setting(SHARE, 1.0)
    max_new_tokens: int | None = setting(at_least(1), None)
    """By default the top-level `max_new_tokens`."""
