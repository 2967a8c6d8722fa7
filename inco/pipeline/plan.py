"""A job's stages, and the outputs that its result is made from."""

from dataclasses import dataclass, field, fields, is_dataclass, replace
from pathlib import Path

from inco.rewards.specs import RewardSpec
from inco.stages.pair import Scored
from inco.stages.prompts import PromptsSpec
from inco.stages.score import ScoreSpec
from inco.stages.spec import Extent, Spec, read_summary
from inco.store import Artifact, Input, Store, digest
from inco.work import Row

CHARACTERS_PER_TOKEN = 4  # in English


@dataclass(frozen=True)
class Stage:
    name: str
    label: str
    spec: Spec
    output: Artifact
    size: dict[str, int] | None = None
    """For the plan, where it does not follow from the spec's `prompts`."""
    parts: dict[Artifact, int] | None = None
    """Its tokens by output, if it writes several that other jobs can use one by one."""
    probe: bool = False
    """It serves `prefix=auto`, and is no part of the job's data."""


@dataclass(frozen=True)
class Data:
    prompts: Artifact
    candidates: Artifact
    weights: Artifact


@dataclass(frozen=True)
class Partial:
    """One source's candidates, and their beginnings."""

    whole: Scored
    begun: Scored


@dataclass(frozen=True)
class Heldout:
    prompts: Artifact
    base: Scored
    trained: Scored
    protocol: str | None
    """Equal where the prompts, the decoding and the reward are."""


@dataclass
class Plan:
    store: Store
    online: bool
    stages: list[Stage] = field(default_factory=list)
    probes: bool = False
    """The stages only try prefixes. Once they are done, a new plan goes on with the one chosen."""
    auto: Row | None = None
    """That choice, and its evidence."""
    data: Data | None = None
    partials: list[Partial] = field(default_factory=list)
    trained: Artifact | None = None
    heldout: Heldout | None = None
    benchmarks: Artifact | None = None
    extents: dict[Path, Extent] = field(default_factory=dict)
    """Of each prompts stage, where it is known or can be estimated."""
    selected: dict[Path, list[Row]] = field(default_factory=dict)
    """The rows of the prompts stages that are not in the store yet."""

    def add(
        self, name: str, label: str, spec: Spec, size: dict[str, int] | None = None
    ) -> Artifact:
        output = self.locate(name, spec)
        self.stages.append(Stage(name, label, spec, output, size))
        return output

    def locate(self, name: str, spec: Spec) -> Artifact:
        """An output whose key is unknown still gets a place, the same in each plan that has it."""
        output = self.store.locate(name, spec)
        if output.key:
            return output
        return replace(output, path=output.path.with_name(f"unknown-{digest(_outline(spec))}"))

    def add_prompts(self, label: str, spec: PromptsSpec, estimate: int | None) -> Artifact:
        """Later stages know prompts by their content, so equal selections share all their work."""
        output = self.add("prompts", label, spec)
        if output.done:
            summary = read_summary(output)
        elif self.online or not spec.remote:
            self.selected[output.path], summary = spec.select()
        else:
            if count := min(filter(None, [spec.limit, estimate]), default=None):
                self.extents[output.path] = Extent(count)
            return replace(output, key=None)
        tokens = summary["characters"] // CHARACTERS_PER_TOKEN
        self.extents[output.path] = Extent(summary["prompts"], tokens)
        return replace(output, key=summary["content"])

    def add_scores(
        self, name: str, label: str, reward: RewardSpec, prompts: Artifact, responses: Artifact
    ) -> Scored:
        spec = ScoreSpec(reward=reward, prompts=prompts, responses=responses)
        return Scored(responses=responses, scores=self.add(name, label, spec))


def _outline(value: object) -> object:
    """A spec as plain data, in which an input that has no key stands by its name or place."""
    if isinstance(value, Input) and value.key:
        return value.key
    if is_dataclass(value):
        return {field.name: _outline(getattr(value, field.name)) for field in fields(value)}
    if isinstance(value, tuple | list):
        return list(map(_outline, value))
    return str(value) if isinstance(value, Path) else value
