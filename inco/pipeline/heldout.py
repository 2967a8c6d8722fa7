"""The stages of `eval=heldout`."""

from dataclasses import replace

from inco.config.evals import HeldoutConfig
from inco.generation.protocol import Sampling
from inco.models.location import Model
from inco.pipeline.inputs import Inputs
from inco.pipeline.plan import Heldout, Plan
from inco.stages.generate import GenerateSpec
from inco.stages.pair import Scored
from inco.stages.prompts import PromptsSpec


def add_heldout(
    plan: Plan, inputs: Inputs, config: HeldoutConfig, trained: Model | None
) -> Heldout:
    spec = PromptsSpec(dataset=inputs.dataset, split="heldout", limit=config.limit)
    prompts = plan.add_prompts("held out", spec, getattr(inputs.dataset, "heldout", None))
    sampling = Sampling(temp=config.temp, top_p=config.top_p)
    answer = GenerateSpec(
        model=inputs.policy,
        dtype=inputs.dtype,
        prompts=prompts,
        source="answer",
        count=1,
        max_new_tokens=config.max_new_tokens or inputs.config.max_new_tokens,
        sampling=sampling,
        seed=None if sampling.greedy else inputs.config.seed,
    )

    def judged(label: str, model: Model) -> Scored:
        answers = plan.add("answer", label, replace(answer, model=model))
        return plan.add_scores("judge", label, inputs.reward, prompts, answers)

    base = judged("untrained", inputs.policy)
    protocol = plan.store.locate("judge", [prompts, sampling, answer.max_new_tokens, inputs.reward])
    return Heldout(prompts, base, judged("trained", trained) if trained else base, protocol.key)
