"""Every config key, with its type and meaning. The groups in conf/ fill in the rest."""

from dataclasses import dataclass, field

from omegaconf import MISSING

from inco.config.values import POSITIVE, SHARE, TEXT, at_least, between, one_of, setting
from inco.strategies import STRATEGIES


@dataclass(kw_only=True)
class ModelConfig:
    name: str = setting(TEXT)
    """A Hub id or a folder."""
    revision: str | None = None
    """A Hub branch, tag or commit. By default, the main branch as it was first downloaded."""


@dataclass(kw_only=True)
class ExternalConfig(ModelConfig):
    temp: float = setting(at_least(0), 0.8)
    """Apart from the policy's, so that a sweep of `temp` reuses the drafts."""
    top_p: float = setting(SHARE, 0.95)


@dataclass(kw_only=True)
class DatasetConfig:
    limit: int | None = setting(at_least(1), None)
    """Training prompts to use, from the start; by default all."""


@dataclass(kw_only=True)
class ChecksDatasetConfig(DatasetConfig):
    """Bundled questions, each with rules that a program can check."""


@dataclass(kw_only=True)
class FileDatasetConfig(DatasetConfig):
    path: str = setting(TEXT)
    heldout: int = setting(at_least(1), 200)
    """Prompts set aside for `eval=heldout`, but never more than a fifth of the file."""


@dataclass(kw_only=True)
class RewardConfig(ModelConfig):
    dtype: str = setting(one_of("float32", "bfloat16"), "float32")


@dataclass(kw_only=True)
class ChecksRewardConfig(RewardConfig):
    """The share of a prompt's rules that are met; `name` is the model that rates relevance."""

    relevance: float = setting(between(0, 1), 0.1)
    """The part of the reward that goes to relevance."""


@dataclass(kw_only=True)
class ClassifierRewardConfig(RewardConfig):
    label: str | None = None
    """The class that means "good", for a classifier with several."""


@dataclass(kw_only=True)
class StrategyConfig:
    name: str = setting(one_of(*STRATEGIES))


@dataclass(kw_only=True)
class ObjectiveConfig:
    name: str = setting(one_of("none"), "none")


@dataclass(kw_only=True)
class DPOConfig(ObjectiveConfig):
    name: str = setting(one_of("dpo"), "dpo")
    beta: float = setting(POSITIVE)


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


@dataclass(kw_only=True)
class TrainConfig:
    """Appendix A's schedule and lengths, at a rate that suits a small model and few pairs."""

    lr: float = setting(POSITIVE, 2e-5)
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


@dataclass(kw_only=True)
class RuntimeConfig:
    """Where and how the work runs. Nothing here is part of a stage's key."""

    device: str = setting(one_of("auto", "cuda", "mps", "cpu"), "auto")
    backend: str = setting(one_of("auto", "vllm", "torch"), "auto")
    ranks: int | None = setting(at_least(1), None)
    """Training processes; by default one per GPU."""
    zero: int | None = setting(one_of(1, 2, 3), None)
    """The ZeRO stage; by default 3 on several GPUs, otherwise 1."""
    tensor_parallel: int | None = setting(at_least(1), None)
    """GPUs per vLLM replica of the external model; by default the fewest that hold it."""
    micro_tokens: int | None = setting(at_least(1), None)
    """Tokens per forward pass in weighing and training; by default 4,096 on GPUs, else 1,024."""
    activation_checkpointing: bool | None = None
    """By default on for GPUs."""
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
    model: ModelConfig = MISSING
    external: ExternalConfig = MISSING
    dataset: DatasetConfig = MISSING
    reward: RewardConfig = MISSING
    strategy: StrategyConfig = MISSING
    objective: ObjectiveConfig = MISSING
    eval: EvalConfig = MISSING

    prefix: int = setting(at_least(0))
    """k: the tokens that the external model writes, counted by its tokenizer."""
    temp: float = setting(at_least(0))
    top_p: float = setting(SHARE)
    n_samples: int = setting(at_least(2))
    max_new_tokens: int = setting(at_least(1))
    """The longest response, prefix included."""
    weigh_prompts: int = setting(at_least(1))
    """Prompts whose every candidate is weighed; of the others, only the pair is."""
    seed: int = setting(between(0, 2**32 - 1))
    dtype: str = setting(one_of("auto", "float32", "bfloat16"))
    until: str = setting(one_of("eval", "train", "pairs", "plan"))
    store: str = setting(TEXT)

    train: TrainConfig = field(default_factory=TrainConfig)
    runtime: RuntimeConfig = field(default_factory=RuntimeConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)


# A file in conf/ names its type in its defaults list, as /NAME_GROUP_schema.
SCHEMAS: dict[str, dict[str, type]] = {
    "dataset": {"checks": ChecksDatasetConfig, "file": FileDatasetConfig},
    "reward": {"checks": ChecksRewardConfig, "classifier": ClassifierRewardConfig},
    "objective": {"dpo": DPOConfig},
    "eval": {"heldout": HeldoutConfig},
}
