"""The one generation stage. Draft, sample and answer differ only in their specs."""

from collections.abc import Sequence
from dataclasses import dataclass

from inco.errors import UserError
from inco.generation.protocol import Sampling
from inco.hardware import Machine
from inco.models.location import Model
from inco.stages.spec import Spec
from inco.store import Artifact
from inco.work import Row, Work

EXTERNAL = "external"
"""The `source` of drafts."""


@dataclass(frozen=True, kw_only=True)
class Opening:
    """Responses begin with drafts: sample i with the first `tokens` tokens of draft i."""

    drafts: Artifact
    tokens: int
    author: Model | None
    """The other model that wrote them. None extends a model's own drafts, id for id."""


@dataclass(frozen=True, kw_only=True)
class GenerateSpec(Spec):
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
    max_prompt_length: int | None = None
    """Longer prompts get no response, nor do those that fill the model's context."""

    imports = ("inco.stages.responses",)

    def gpus(self, machine: Machine) -> int:
        if self.sampling is None:
            return 0
        size = self.model.weight_bytes(self.dtype)
        return machine.gpus_per_replica(size, external=self.source == EXTERNAL)

    def check(self, machine: Machine) -> None:
        size, gpus = self.model.weight_bytes(self.dtype), self.gpus(machine)
        if size > gpus * machine.gpu_bytes > 0:
            raise UserError(
                f"{self.model.name} has {size / 2**30:.0f} GiB of weights in {self.dtype}, more "
                f"than {gpus} GPU(s) hold. Choose a smaller model, or spread it over more GPUs, "
                "which needs the vllm extra."
            )

    def run(self, work: Work) -> None:
        from inco.stages.responses import write_responses

        write_responses(self, work)

    def check_prompts(self, prompts: Sequence[Row]) -> None:
        """The model has a chat template that takes these prompts, and room for one at least."""
        from inco.models.loading import context_length, load_chat

        chat = load_chat(self.model)
        if not chat.tokenizer.chat_template:
            raise UserError(
                f"{self.model.name} has no chat template. Choose an instruction-tuned model, or a "
                "folder with a chat_template.jinja."
            )
        by_roles = {tuple(m["role"] for m in row["messages"]): row["messages"] for row in prompts}
        for messages in by_roles.values():
            chat.prompt_ids(messages)
        limit = self.prompt_limit(context_length(self.model))
        if all(len(chat.prompt_ids(row["messages"])) > limit for row in prompts):
            key = (
                "Raise train.max_prompt_length"
                if limit == self.max_prompt_length
                else "Shorten them"
            )
            raise UserError(f"All prompts are over {limit} tokens for {self.model.name}. {key}.")

    def prompt_limit(self, context: int) -> int:
        return min(self.max_prompt_length or context, context - 1)
