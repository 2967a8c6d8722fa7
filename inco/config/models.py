"""The keys of the groups that name a model: `model`, `external` and `reward`."""

from dataclasses import dataclass, field
from typing import Any

from inco.config.values import POSITIVE, SHARE, TEXT, URL, at_least, between, one_of, setting


@dataclass(kw_only=True)
class ModelConfig:
    name: str = setting(TEXT)
    """A Hub id or a folder."""
    revision: str | None = None
    """A Hub branch, tag or commit. By default, the main branch as it was first downloaded."""
    remote_code: bool = False
    """Run the Python files that come with the model."""


@dataclass(kw_only=True)
class ChatModelConfig(ModelConfig):
    stop_tokens: list[str] = field(default_factory=list)
    """Tokens that end a response, beside those that the model's own files name."""
    bos: bool = False
    """Begin with BOS although the template writes none."""
    empty_system: bool = False
    """Give a conversation that has no system turn an empty one."""


@dataclass(kw_only=True)
class PolicyConfig(ChatModelConfig):
    recipe: str | None = None
    """The name of its rows in conf/recipes.yaml."""
    alpaca_eval_temp: float = setting(at_least(0), 0.0)
    alpaca_eval_tokens: int = setting(at_least(1), 4096)
    """How it answers AlpacaEval, which leaves that to each model."""


@dataclass(kw_only=True)
class ExternalConfig(ChatModelConfig):
    temp: float = setting(at_least(0), 0.8)
    """Apart from the policy's, so that a sweep of `temp` reuses the drafts."""
    top_p: float = setting(SHARE, 0.95)


@dataclass(kw_only=True)
class ServerConfig:
    """An OpenAI-compatible server."""

    name: str = setting(TEXT)
    """What the server calls the model."""
    url: str = setting(URL)
    key_env: str = setting(TEXT, "OPENAI_API_KEY")
    """The environment variable that holds the key."""
    body: dict[str, Any] = field(default_factory=dict)
    """More fields for each request. A null removes one of inco's."""
    concurrency: int = setting(between(1, 1000), 16)
    timeout: float = setting(POSITIVE, 600.0)
    """Seconds per attempt."""
    retries: int = setting(at_least(0), 6)


@dataclass(kw_only=True)
class ApiExternalConfig(ServerConfig, ExternalConfig):
    """The drafts come from a server."""

    drop_failed: bool = False
    """Leave out the prompts whose calls fail, instead of failing the job."""


@dataclass(kw_only=True)
class DatasetExternalConfig(ExternalConfig):
    """The drafts are responses that the dataset already has."""

    name: str = setting(one_of("dataset"), "dataset")
    column: str | None = None
    """By default `response`, `chosen`, or the assistant turn that ends `messages`."""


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
    system_turn: bool = True
    """If false, a system prompt opens the first user turn."""
    max_length: int | None = setting(at_least(2), None)
    """Tokens that it reads; by default as many as it can."""


@dataclass(kw_only=True)
class ArmoRMRewardConfig(RewardConfig):
    """A checkpoint with ArmoRM's tensors."""


@dataclass(kw_only=True)
class FunctionRewardConfig(RewardConfig):
    """`name` is FILE.py:FUNCTION."""
