"""The one generation stage. Draft, sample, rewrite and answer differ only in their specs."""

from collections.abc import Sequence
from dataclasses import dataclass

from inco.errors import UserError
from inco.generation.protocol import Sampling
from inco.hardware import Machine
from inco.models.location import Model
from inco.stages.openings import Opening, Rewriting
from inco.stages.spec import Extent, Spec
from inco.store import Artifact
from inco.work import Row, Work

USABLE_SHARE = 0.88  # of a GPU's memory: vLLM takes 0.92, and needs some of that for its cache


@dataclass(frozen=True, kw_only=True)
class GenerateSpec(Spec):
    version: int = 2
    model: Model
    dtype: str
    prompts: Artifact
    source: str
    count: int
    max_new_tokens: int
    sampling: Sampling | None
    """None if the model writes nothing, and only puts the openings into its own tokens."""
    seed: int | None
    """None if nothing is random."""
    opening: Opening | None = None
    rewriting: Rewriting | None = None
    max_prompt_length: int | None = None
    """Longer prompts get no response, nor do those that fill the model's context."""
    stops: tuple[str, ...] = ()
    """A response's text ends before the first of these."""
    choices: tuple[str, ...] = ()
    """A response is one token: the likeliest among the last tokens of these."""

    imports = ("inco.stages.responses",)

    def size(self, prompts: Extent) -> dict[str, int]:
        if self.sampling is None:
            return {}
        given = self.opening.tokens if self.opening else 0
        return {"tokens": prompts.count * self.count * (self.max_new_tokens - given)}

    def gpus(self, machine: Machine) -> int:
        if self.sampling is None:
            return 0
        size = self.model.weight_bytes(self.dtype)
        return machine.gpus_per_replica(size, external=self.model.group == "external")

    def check(self, machine: Machine) -> None:
        check_room(self.model, self.dtype, self.gpus(machine), machine)

    def check_prompts(self, prompts: Sequence[Row]) -> None:
        from inco.stages.fitting import Fitter

        Fitter(self.model, self.max_prompt_length).check(prompts)

    def run(self, work: Work) -> None:
        from inco.stages.responses import write_together

        write_together({".": self}, work)


def check_room(model: Model, dtype: str, gpus: int, machine: Machine) -> None:
    size = model.weight_bytes(dtype)
    if size > gpus * machine.gpu_bytes * USABLE_SHARE > 0:
        server = f" or {model.group}=api" if model.group in ("judge", "external") else ""
        raise UserError(
            f"{model.name} has {size / 2**30:.0f} GiB of weights in {dtype}, more than {gpus} "
            f"GPU(s) hold. Choose a smaller model{server}, or spread it over more GPUs, which "
            "needs the vllm extra."
        )
