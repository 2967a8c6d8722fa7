"""Each judge as it enters a stage's key. Nothing heavy is imported until it is loaded."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from inco.api import Server
from inco.chat import turn
from inco.errors import UserError
from inco.hardware import Machine
from inco.judges.protocol import Judge
from inco.judges.server import ServerJudge
from inco.models.location import Model
from inco.rewards.specs import ChecksReward, FunctionReward, RewardSpec


@dataclass(frozen=True, kw_only=True)
class ByServer:
    kind: Literal["api"] = "api"
    server: Server

    imports = ("openai",)

    @property
    def name(self) -> str:
        return self.server.config.name

    def gpus(self, machine: Machine) -> int:
        return 0

    def check(self) -> None:
        pass

    def load(self, machine: Machine, journal: Path, attempt: int) -> Judge:
        return ServerJudge(self.server, journal, attempt)


@dataclass(frozen=True, kw_only=True)
class ByLanguageModel:
    kind: Literal["local", "tuned"]
    model: Model
    dtype: str

    imports = ("inco.judges.local", "inco.generation.backends")

    @property
    def name(self) -> str:
        return self.model.name

    def gpus(self, machine: Machine) -> int:
        return machine.gpus_per_replica(self.model.weight_bytes(self.dtype), external=False)

    def check(self) -> None:
        from inco.models.loading import load_chat

        chat = load_chat(self.model)
        if self.kind == "local":
            if not chat.tokenizer.chat_template:
                raise UserError(
                    f"judge.name={self.name} has no chat template. Choose a chat model."
                )
            chat.prompt_ids([turn("system", "Judge."), turn("user", "Hi")])

    def load(self, machine: Machine, journal: Path, attempt: int) -> Judge:
        from inco.generation.backends import load_generator
        from inco.judges.local import ChatJudge, TunedJudge

        return (ChatJudge if self.kind == "local" else TunedJudge)(
            self.model,
            lambda length: load_generator(
                self.model, self.dtype, machine, max_length=length, gpus=self.gpus(machine)
            ),
            attempt,
        )


@dataclass(frozen=True, kw_only=True)
class ByReward:
    kind: Literal["reward"] = "reward"
    reward: RewardSpec

    imports = ("inco.judges.local",)

    @property
    def name(self) -> str:
        assert not isinstance(self.reward, ChecksReward)
        return (
            self.reward.function if isinstance(self.reward, FunctionReward) else self.reward.model
        ).name

    def gpus(self, machine: Machine) -> int:
        return 1

    def check(self) -> None:
        self.reward.check()

    def load(self, machine: Machine, journal: Path, attempt: int) -> Judge:
        from inco.judges.local import RewardJudge

        return RewardJudge(self.reward.load(machine.device))


@dataclass(frozen=True, kw_only=True)
class ByClassifier:
    kind: Literal["classifier"] = "classifier"
    model: Model
    label: str | None

    imports = ("inco.judges.local",)

    @property
    def name(self) -> str:
        return self.model.name

    def gpus(self, machine: Machine) -> int:
        return 1

    def check(self) -> None:
        from inco.judges.local import class_index

        class_index(self.model, self.label)

    def load(self, machine: Machine, journal: Path, attempt: int) -> Judge:
        from inco.judges.local import ClassifierJudge

        return ClassifierJudge(self.model, self.label, machine.device)


JudgeSpec = ByServer | ByLanguageModel | ByReward | ByClassifier
