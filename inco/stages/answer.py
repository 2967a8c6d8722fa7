"""The answer stage of the benchmarks: the generation stage for each, with one model load."""

import shutil
from dataclasses import dataclass

from inco.chat import turn
from inco.hardware import Machine
from inco.models.location import Model
from inco.stages.generate import GenerateSpec
from inco.stages.spec import RECORD, Spec
from inco.store import Artifact, publishing
from inco.work import Work, merge_shards


@dataclass(frozen=True, kw_only=True)
class Part:
    """One benchmark's answers. With a key of their own, any list of benchmarks finds them."""

    spec: GenerateSpec
    output: Artifact


@dataclass(frozen=True, kw_only=True)
class AnswerSpec(Spec):
    model: Model
    parts: tuple[Part, ...]

    imports = GenerateSpec.imports

    def gpus(self, machine: Machine) -> int:
        return self.parts[0].spec.gpus(machine)

    def check(self, machine: Machine) -> None:
        self.parts[0].spec.check(machine)
        self.parts[0].spec.check_prompts([{"messages": [turn("user", "Hi")]}])

    def run(self, work: Work) -> None:
        from inco.stages.responses import write_together

        write_together({part.output.path.name: part.spec for part in self.parts}, work)

    def finish(self, work: Work) -> None:
        for part in self.parts:
            with publishing(part.output.path, work.scratch) as folder:
                merge_shards(work.scratch / part.output.path.name, folder)
                shutil.copy(work.out / RECORD, folder)
