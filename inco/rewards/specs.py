"""Each reward as it enters a stage's key. Nothing heavy is imported until it is loaded."""

from dataclasses import dataclass
from typing import Literal

from inco.functions import Function
from inco.models.location import Model
from inco.rewards.checks import Checks
from inco.rewards.function import OwnReward
from inco.rewards.protocol import Reward


@dataclass(frozen=True, kw_only=True)
class ClassifierReward:
    kind: Literal["classifier"] = "classifier"
    model: Model
    label: str | None
    dtype: str
    system_turn: bool = True
    max_length: int | None = None

    imports = ("inco.rewards.classifier",)

    def check(self) -> None:
        from inco.rewards.classifier import label_index

        label_index(self.model, self.label)

    def load(self, device: str) -> Reward:
        from inco.rewards.classifier import Classifier

        return Classifier(
            self.model,
            self.label,
            self.dtype,
            device,
            system_turn=self.system_turn,
            max_length=self.max_length,
        )


@dataclass(frozen=True, kw_only=True)
class ArmoRMReward:
    kind: Literal["armorm"] = "armorm"
    model: Model
    dtype: str

    imports = ("inco.rewards.armorm",)

    def check(self) -> None:
        from inco.rewards.armorm import load_head

        load_head(self.model)

    def load(self, device: str) -> Reward:
        from inco.rewards.armorm import ArmoRM

        return ArmoRM(self.model, self.dtype, device)


@dataclass(frozen=True, kw_only=True)
class FunctionReward:
    kind: Literal["function"] = "function"
    function: Function

    imports = ()

    def check(self) -> None:
        rule = "A reward takes the prompt's messages and the response."
        self.function.check_call(rule, "messages", "response")

    def load(self, device: str) -> Reward:
        return OwnReward(self.function)


@dataclass(frozen=True, kw_only=True)
class ChecksReward:
    kind: Literal["checks"] = "checks"
    ranker: ClassifierReward
    relevance_share: float
    version: int = 1  # raise when a rule's check changes

    imports = ClassifierReward.imports

    def check(self) -> None:
        self.ranker.check()

    def load(self, device: str) -> Reward:
        return Checks(self.ranker.load(device), self.relevance_share)


RewardSpec = ClassifierReward | ArmoRMReward | FunctionReward | ChecksReward
