"""Each reward as it enters a stage's key. Nothing heavy is imported until it is loaded."""

from dataclasses import dataclass
from typing import Literal

from inco.models.location import Model
from inco.rewards.checks import Checks
from inco.rewards.protocol import Reward


@dataclass(frozen=True, kw_only=True)
class ClassifierReward:
    kind: Literal["classifier"] = "classifier"
    model: Model
    label: str | None
    dtype: str

    def check(self) -> None:
        from inco.rewards.classifier import label_index

        label_index(self.model, self.label)

    def load(self, device: str) -> Reward:
        from inco.rewards.classifier import Classifier

        return Classifier(self.model, self.label, self.dtype, device)


@dataclass(frozen=True, kw_only=True)
class ChecksReward:
    kind: Literal["checks"] = "checks"
    ranker: ClassifierReward
    relevance_share: float
    version: int = 1  # raise when a rule's check changes

    def check(self) -> None:
        self.ranker.check()

    def load(self, device: str) -> Reward:
        return Checks(self.ranker.load(device), self.relevance_share)


RewardSpec = ClassifierReward | ChecksReward
