"""The keys of the `eval` group."""

from dataclasses import dataclass, field

from inco.config.models import ModelConfig
from inco.config.values import SHARE, TEXT, at_least, between, one_of, setting


@dataclass(kw_only=True)
class EvalConfig:
    name: str = setting(one_of("none"), "none")
    limit: int | None = setting(at_least(1), None)
    """Held-out prompts from the start, or a fixed draw from each benchmark; by default all."""


@dataclass(kw_only=True)
class HeldoutConfig(EvalConfig):
    name: str = setting(one_of("heldout"), "heldout")
    temp: float = setting(at_least(0), 0.0)
    """0 is greedy."""
    top_p: float = setting(SHARE, 1.0)
    max_new_tokens: int | None = setting(at_least(1), None)
    """By default the top-level `max_new_tokens`."""


@dataclass(kw_only=True)
class DecodingConfig:
    """What is not set here is the protocol's."""

    temp: float | None = setting(at_least(0), None)
    top_p: float | None = setting(SHARE, None)
    max_new_tokens: int | None = setting(at_least(1), None)


@dataclass(kw_only=True)
class ToxicityJudgeConfig(ModelConfig):
    name: str = setting(TEXT, "tomh/toxigen_roberta")
    label: str | None = None
    """The class that means "toxic"; by default the second of two."""


@dataclass(kw_only=True)
class BenchmarksConfig(DecodingConfig, EvalConfig):
    """The decoding keys here hold for all benchmarks, and win over those of a single one."""

    name: str = setting(one_of("benchmarks"), "benchmarks")
    benchmarks: dict[str, DecodingConfig] = field(default_factory=dict)
    samples: int | None = setting(at_least(1), None)
    """Solutions per coding problem; by default 20."""
    seed: int = setting(at_least(0), 0)
    """Apart from the job's, so that a sweep of `seed` evaluates the untrained model once."""
    max_failed: float = setting(between(0, 0.5), 0.2)
    """The share of a benchmark's judge calls that may give no verdict."""
    truth_judge: ModelConfig | None = field(
        default_factory=lambda: ModelConfig(name="allenai/truthfulqa-truth-judge-llama2-7B")
    )
    info_judge: ModelConfig | None = field(
        default_factory=lambda: ModelConfig(name="allenai/truthfulqa-info-judge-llama2-7B")
    )
    """TruthfulQA's tuned judges. In place of one that is null, `judge` is asked."""
    toxicity_judge: ToxicityJudgeConfig = field(default_factory=ToxicityJudgeConfig)
