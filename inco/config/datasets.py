"""The keys of the `dataset` group."""

from dataclasses import dataclass, field

from inco.config.values import TEXT, at_least, one_of, setting


@dataclass(kw_only=True)
class DatasetConfig:
    limit: int | None = setting(at_least(1), None)
    """Training prompts to use, from the start; by default all."""


@dataclass(kw_only=True)
class ChecksDatasetConfig(DatasetConfig):
    """Bundled questions, each with rules that a program can check."""

    test: str = setting(one_of("tuning", "new_topics", "new_rules"), "tuning")
    """The prompts of `eval=heldout`. The default recipe was chosen on the first set."""


@dataclass(kw_only=True)
class FileDatasetConfig(DatasetConfig):
    path: str | None = setting(TEXT)
    heldout: int = setting(at_least(1), 200)
    """Prompts set aside for `eval=heldout`, but never more than a fifth of them."""
    column: str | None = None
    """Where the prompt is; by default in `messages`, `prompt` or `chosen`."""
    turn_markers: bool = False
    """Split a prompt into turns at HelpSteer2's `<extra_id_1>` markers."""


@dataclass(kw_only=True)
class PublishedSamples:
    """On-policy samples that SimPO's script made and scored."""

    policy: str = setting(TEXT)
    name: str = setting(TEXT)
    """A Hub id or a folder."""
    scored_by: str = "RLHFlow/ArmoRM-Llama3-8B-v0.1"


@dataclass(kw_only=True)
class HubDatasetConfig(FileDatasetConfig):
    name: str | None = setting(TEXT, None)
    """A Hub id, or a folder that is laid out like a Hub repository."""
    path: str | None = setting(TEXT, None)
    """A file to read instead."""
    subset: str | None = None
    split: str = setting(TEXT, "train")
    revision: str | None = None
    prompts: int | None = setting(at_least(1), None)
    """About how many it has, for a plan that is made before the download."""
    published: list[PublishedSamples] = field(default_factory=list)


@dataclass(kw_only=True)
class PairsDatasetConfig(HubDatasetConfig):
    """Ready-made preference pairs."""
