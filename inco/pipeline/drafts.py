"""The draft stages of each kind of external source."""

from inco.api import Server
from inco.config.models import ApiExternalConfig, DatasetExternalConfig
from inco.data.table import TableDataset
from inco.generation.protocol import Sampling
from inco.pipeline.inputs import Inputs
from inco.pipeline.plan import Plan
from inco.stages.drafts import ApiDraftSpec, DatasetDraftSpec
from inco.stages.generate import GenerateSpec
from inco.stages.openings import ModelDrafts, OwnDrafts, TextDrafts
from inco.store import Artifact

DRAFT_STEPS = (16, 128)
"""A model's drafts grow to these lengths and then to `max_new_tokens`, each extending the last."""


def add_drafts(
    plan: Plan, inputs: Inputs, prompts: Artifact, count: int, tokens: int
) -> ModelDrafts | TextDrafts:
    """`count` drafts per prompt, of which the first `tokens` tokens are needed."""
    config, external = inputs.config, inputs.config.external
    sampling = Sampling(temp=external.temp, top_p=external.top_p)
    if isinstance(external, DatasetExternalConfig):
        assert isinstance(inputs.dataset, TableDataset)
        given = DatasetDraftSpec(
            dataset=inputs.dataset, column=external.column, prompts=prompts, count=count
        )
        drafts = plan.add("draft", "the dataset's responses", given)
        return TextDrafts(drafts=drafts, tokens=tokens, cut=True)
    if isinstance(external, ApiExternalConfig):
        server = Server.of("external", external)
        asked = ApiDraftSpec(
            server=server,
            journal=plan.store.locate("replies", server),
            drop_failed=external.drop_failed,
            prompts=prompts,
            count=count,
            tokens=tokens,
            sampling=sampling,
            seed=config.seed,
        )
        drafts = plan.add("draft", f"{external.name} by API, {tokens} tokens", asked)
        return TextDrafts(drafts=drafts, tokens=tokens, cut=False)
    author, shorter = inputs.model("external", external), None
    first, *later = (*DRAFT_STEPS, config.max_new_tokens)
    for length in [first, *(min(step, config.max_new_tokens) for step in later)]:
        spec = GenerateSpec(
            model=author,
            dtype=inputs.dtype,
            prompts=prompts,
            source="external",
            count=count,
            max_new_tokens=length,
            sampling=sampling,
            seed=config.seed,
            opening=shorter,
        )
        drafts = plan.add("draft", f"{author.short_name}, to {length} tokens", spec)
        shorter = OwnDrafts(drafts=drafts, tokens=length)
        if length >= tokens:
            break
    return ModelDrafts(drafts=drafts, tokens=tokens, author=author)
