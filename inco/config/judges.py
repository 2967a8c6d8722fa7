"""The keys of the `judge` group."""

from dataclasses import dataclass

from inco.config.models import ChatModelConfig, ClassifierRewardConfig, ServerConfig
from inco.config.values import TEXT, setting


@dataclass(kw_only=True)
class JudgeConfig:
    """By itself, no judge."""


@dataclass(kw_only=True)
class ApiJudgeConfig(ServerConfig, JudgeConfig):
    """A chat model on a server."""


@dataclass(kw_only=True)
class LocalJudgeConfig(ChatModelConfig, JudgeConfig):
    """A chat model that the job loads."""


@dataclass(kw_only=True)
class RewardJudgeConfig(ClassifierRewardConfig, JudgeConfig):
    name: str | None = setting(TEXT, None)  # type: ignore[assignment]
    """A sequence classifier. By default the job's `reward` judges."""
