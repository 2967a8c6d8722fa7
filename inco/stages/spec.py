"""What all stages have in common."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from inco.hardware import Machine
from inco.seals import RECORD as RECORD
from inco.store import Artifact
from inco.work import Row, Work, merge_shards

SUMMARY = "summary.json"
"""A stage's own figures, beside its table."""


@dataclass(frozen=True)
class Extent:
    """How large a table of prompts is."""

    count: int
    tokens: int | None = None
    """A rough figure, from the characters."""


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """Everything that a stage's output depends on. Every field is hashed into its key."""

    version: int = 1  # raise it in a stage when the same inputs would give another output

    distributed: ClassVar[bool] = False
    """Whether the stage runs as cooperating ranks under torchrun."""

    @property
    def imports(self) -> tuple[str, ...]:
        """The heavy modules that `run` needs: imported late, before the stage's clock starts."""
        return ()

    @abstractmethod
    def run(self, work: Work) -> None:
        """Fill `work.out`, or write shards."""

    def finish(self, work: Work) -> None:
        """In the driver, once all replicas are done."""
        merge_shards(work.scratch, work.out)

    def check_setup(self) -> None:  # noqa: B027
        """Refuse a missing program, file or server, before any model is downloaded."""

    def check(self, machine: Machine) -> None:  # noqa: B027
        """Fetch the stage's models and refuse what cannot work, before any stage has run."""

    def check_prompts(self, prompts: Sequence[Row]) -> None:  # noqa: B027
        """The same for what a stage with a `prompts` field will find there."""

    def size(self, prompts: Extent) -> dict[str, int]:
        """For the plan: the most tokens that the stage writes for its `prompts`, and its calls."""
        return {}

    def gpus(self, machine: Machine) -> int:
        """GPUs per replica; 0 for a stage that loads no weights and runs in the driver."""
        return 0


def read_record(output: Artifact) -> dict[str, Any]:
    """How and where the output was computed."""
    return json.loads((output.path / RECORD).read_text())


def read_summary(output: Artifact) -> dict[str, Any]:
    return json.loads((output.path / SUMMARY).read_text())
