"""The config's top level, and the type of each group's choices. conf/ fills in the values."""

from dataclasses import dataclass, field
from typing import Any

from omegaconf import MISSING

from inco.config import datasets, evals, judges, models, objectives
from inco.config.values import (
    COUNT_OR_AUTO,
    POSITIVE,
    SHARE,
    TEXT,
    at_least,
    between,
    one_of,
    setting,
)
from inco.strategies import STRATEGIES


@dataclass(kw_only=True)
class StrategyConfig:
    name: str = setting(one_of(*STRATEGIES))


@dataclass(kw_only=True)
class RewritingConfig(StrategyConfig):
    template: str | None = setting(TEXT, None)
    """A text file; by default conf/strategy/rewriting.txt."""


@dataclass(kw_only=True)
class AutoConfig:
    """`prefix=auto` takes the highest reward among the prefixes that keep enough weight."""

    prefixes: list[int] = field(default_factory=lambda: [0, 2, 4, 8, 16])
    prompts: int = setting(at_least(2), 24)
    """The training prompts on which each is tried."""
    budget: float = setting(between(0, 1), 0.1)
    """The share of the shortest prefix's consistency weight that may be lost."""


@dataclass(kw_only=True)
class TrainConfig:
    """Appendix A's schedule and lengths. `setting=paper` brings its epochs and batch too."""

    lr: float = setting(POSITIVE, "${recipe:lr}")
    epochs: int = setting(at_least(1), 2)
    batch_size: int = setting(at_least(1), 4)
    """Pairs per optimizer step over all ranks."""
    warmup: float = setting(between(0, 1), 0.1)
    """The share of the steps over which the rate rises from 0, before its cosine decay."""
    max_grad_norm: float = setting(at_least(0), 1.0)
    """0 turns clipping off."""
    max_length: int = setting(at_least(2), 2048)
    max_prompt_length: int = setting(at_least(1), 1800)
    truncation: str = setting(one_of("room", "simpo"), "room")
    mask_prefix: bool = False
    """Leave the external model's tokens out of the loss."""
    lora_rank: int = setting(at_least(0), 0)
    """Train adapters of this rank on every linear layer, and merge them; 0 trains all weights."""
    lora_alpha: float | None = setting(POSITIVE, None)
    """By default twice the rank."""


@dataclass(kw_only=True)
class RuntimeConfig:
    """Where and how the work runs. Nothing here is part of a stage's key."""

    device: str = setting(one_of("auto", "cuda", "mps", "cpu"), "auto")
    backend: str = setting(one_of("auto", "vllm", "torch"), "auto")
    ranks: int | None = setting(at_least(1), None)
    """Training processes per node; by default one per GPU."""
    nodes: int = setting(at_least(1), 1)
    node: int | None = setting(at_least(0), None)
    """This node's number. Node 0 runs the job, and the others join its training."""
    master: str | None = None
    """Node 0's address."""
    port: int = setting(between(1, 65535), 29500)
    zero: int | None = setting(one_of(1, 2, 3), None)
    """The ZeRO stage; by default 3 on several GPUs, otherwise 1."""
    tensor_parallel: int | None = setting(at_least(1), None)
    """GPUs per vLLM replica of the external model; by default the fewest that hold it."""
    micro_tokens: int | None = setting(at_least(1), None)
    """Tokens per forward pass in weighing and training; by default 4,096 on GPUs, else 1,024."""
    activation_checkpointing: bool | None = None
    """By default, only where a pass could overfill a GPU."""
    checkpoint_steps: int = setting(at_least(1), 50)
    isolate: bool = False
    """Run each model in a child process on a CPU too, as always on a GPU."""


@dataclass(kw_only=True)
class WandbConfig:
    mode: str = setting(one_of("offline", "online", "disabled"))
    project: str = setting(TEXT)
    entity: str | None = None


@dataclass(kw_only=True)
class Config:
    model: models.PolicyConfig = MISSING
    external: models.ExternalConfig = MISSING
    dataset: datasets.DatasetConfig = MISSING
    reward: models.RewardConfig = MISSING
    strategy: StrategyConfig = MISSING
    objective: objectives.ObjectiveConfig = MISSING
    eval: evals.EvalConfig = MISSING
    judge: judges.JudgeConfig = MISSING

    prefix: Any = setting(COUNT_OR_AUTO)  # noqa: RUF009
    """k: the tokens that the external model writes, counted by its tokenizer; or `auto`."""
    prefix_from: str = setting(one_of("own", "first_sample", "other_prompt"), "own")
    """Whose draft a sample continues. The other two are controls."""
    temp: float = setting(at_least(0))
    top_p: float = setting(SHARE)
    n_samples: int = setting(at_least(2))
    max_new_tokens: int = setting(at_least(1))
    """The longest response, prefix included."""
    weigh_prompts: int = setting(at_least(1))
    """Prompts whose every candidate is weighed; of the others, only the pair is."""
    seed: int = setting(between(0, 2**32 - 1))
    dtype: str = setting(one_of("auto", "float32", "bfloat16"))
    partial_tokens: int | None = setting(at_least(1), None)
    """Also score each candidate's first tokens, this many of the policy's (Section 3.3)."""
    keep_out: list[str] = field(default_factory=list)
    """Benchmarks whose questions stay out of training, beside those that the job evaluates on."""
    until: str = setting(one_of("eval", "train", "pairs", "shared", "plan"))
    plan_until: str = setting(one_of("eval", "train", "pairs"), "eval")
    """Where the job that `until=plan` or `until=shared` looks at would stop."""
    sweep: str | None = None
    scale: str = "paper"
    baseline: str | None = None
    """The job that a sweep's others are compared with; by default the first."""
    store: str = setting(TEXT)
    setting: str = MISSING
    """The file of conf/setting/ that was chosen, and the name of its rows in conf/recipes.yaml."""

    auto: AutoConfig = field(default_factory=AutoConfig)
    train: TrainConfig = field(default_factory=TrainConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)

    @property
    def probes(self) -> bool:
        continues = self.strategy.name == "continuation"
        ready_made = isinstance(self.dataset, datasets.PairsDatasetConfig)
        return self.prefix == "auto" and continues and not ready_made

    @property
    def k(self) -> int:
        """The prefix, or the longest that `auto` may choose."""
        return max(self.auto.prefixes) if self.prefix == "auto" else self.prefix

    @property
    def reach(self) -> str:
        """The last step that is planned."""
        return self.plan_until if self.until in ("plan", "shared") else self.until

    @property
    def evaluates(self) -> bool:
        return self.eval.name != "none" and self.reach == "eval"


# A file in conf/ names its type in its defaults list, as /NAME_GROUP_schema.
SCHEMAS: dict[str, dict[str, type]] = {
    "external": {"api": models.ApiExternalConfig, "dataset": models.DatasetExternalConfig},
    "dataset": {
        "checks": datasets.ChecksDatasetConfig,
        "file": datasets.FileDatasetConfig,
        "hub": datasets.HubDatasetConfig,
        "pairs": datasets.PairsDatasetConfig,
    },
    "reward": {
        "checks": models.ChecksRewardConfig,
        "classifier": models.ClassifierRewardConfig,
        "armorm": models.ArmoRMRewardConfig,
        "function": models.FunctionRewardConfig,
    },
    "strategy": {"rewriting": RewritingConfig},
    "objective": {
        "dpo": objectives.BetaConfig,
        "simpo": objectives.SimPOConfig,
        "ipo": objectives.IPOConfig,
        "cpo": objectives.AlphaConfig,
        "kto": objectives.KTOConfig,
        "function": objectives.FunctionObjectiveConfig,
    },
    "eval": {"heldout": evals.HeldoutConfig, "benchmarks": evals.BenchmarksConfig},
    "judge": {
        "api": judges.ApiJudgeConfig,
        "local": judges.LocalJudgeConfig,
        "reward": judges.RewardJudgeConfig,
    },
}
