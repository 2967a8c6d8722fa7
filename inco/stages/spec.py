"""What all stages have in common."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from inco.hardware import Machine
from inco.store import Artifact
from inco.work import Work

RECORD = "stage.json"
"""The spec, the machine and the library versions that made an output."""
SUMMARY = "summary.json"
"""A stage's own figures, beside its table."""


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """Everything that a stage's output depends on. Every field is hashed into its key."""

    version: int = 1  # raise it in a stage when the same inputs would give another output

    imports: ClassVar[tuple[str, ...]] = ()
    """The heavy modules that `run` needs: imported late, and before the stage's clock starts."""
    distributed: ClassVar[bool] = False
    """Whether the stage runs as cooperating ranks under torchrun."""

    @abstractmethod
    def run(self, work: Work) -> None:
        """Fill `work.out`, or write shards."""

    def check(self, machine: Machine) -> None:  # noqa: B027
        """Fetch the stage's models and refuse what cannot work, before any stage has run."""

    def gpus(self, machine: Machine) -> int:
        """GPUs per replica; 0 for a stage that loads no weights and runs in the driver."""
        return 0


def read_summary(output: Artifact) -> dict[str, Any]:
    return json.loads((output.path / SUMMARY).read_text())
