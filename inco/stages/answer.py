"""The answer stage of the benchmarks: the generation stage for each, with one model load."""

import shutil
from dataclasses import dataclass

from inco.chat import turn
from inco.hardware import Machine
from inco.models.location import Model
from inco.seals import RECORD, publishing
from inco.stages.generate import GenerateSpec
from inco.stages.spec import Spec
from inco.store import Artifact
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

    @property
    def outputs(self) -> tuple[Artifact, ...]:
        return tuple(part.output for part in self.parts)

    def gpus(self, machine: Machine) -> int:
        return self.parts[0].spec.gpus(machine)

    def check(self, machine: Machine) -> None:
        self.parts[0].spec.check(machine)
        self.parts[0].spec.check_prompts([{"messages": [turn("user", "Hi")]}])

    def run(self, work: Work) -> None:
        from inco.stages.responses import write_together

        # Another job may have answered some since this one was planned.
        missing = {str(p.output.scratch): p.spec for p in self.parts if not p.output.done}
        write_together(missing, work)

    def finish(self, work: Work) -> None:
        for output in self.outputs:
            if not output.done:
                with publishing(output.path, output.scratch, output.inputs) as folder:
                    merge_shards(output.scratch, folder)
                    shutil.copy(work.out / RECORD, folder)
