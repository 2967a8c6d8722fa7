"""The stages from prompts to pairs."""

from dataclasses import replace

from inco.config.datasets import HubDatasetConfig, PublishedSamples
from inco.config.models import ArmoRMRewardConfig
from inco.config.schema import Config
from inco.data.table import TableDataset
from inco.generation.protocol import Sampling
from inco.pipeline.drafts import add_drafts
from inco.pipeline.inputs import Inputs
from inco.pipeline.plan import Partial, Plan
from inco.stages.generate import GenerateSpec
from inco.stages.given import GivenSpec
from inco.stages.lending import LentDraftsSpec
from inco.stages.openings import Opening, Rewriting, TextDrafts
from inco.stages.pair import PairSpec, Scored
from inco.stages.partial import PartialSpec
from inco.store import Artifact
from inco.strategies import STRATEGIES, Source

PUBLISHED_SETTINGS = {"temp": 0.8, "top_p": 0.95, "max_new_tokens": 4096, "n_samples": 5, "seed": 0}
"""How SimPO's script sampled. Its samples are one draw, so they stand for one seed only."""


def published_samples(config: Config) -> PublishedSamples | None:
    """The samples that may stand in for this job's on-policy ones."""
    alike = all(getattr(config, key) == value for key, value in PUBLISHED_SETTINGS.items())
    controls = config.strategy.name == "continuation"  # prefix=0 must differ in nothing else
    if (
        controls
        or not alike
        or config.model.revision
        or not isinstance(config.dataset, HubDatasetConfig)
    ):
        return None
    return next((s for s in config.dataset.published if s.policy == config.model.name), None)


def add_pairs(plan: Plan, inputs: Inputs, prompts: Artifact) -> Artifact:
    return _Pairs(plan, inputs, prompts).add()


class _Pairs:
    def __init__(self, plan: Plan, inputs: Inputs, prompts: Artifact) -> None:
        self._plan, self._inputs, self._prompts = plan, inputs, prompts
        self._config = inputs.config
        train = self._config.train
        self._max_prompt_length = train.max_prompt_length if train.truncation == "room" else None
        self._texts: list[Artifact] = []

    def add(self) -> Artifact:
        config, dataset = self._config, self._inputs.dataset
        if isinstance(dataset, TableDataset) and dataset.pairs:
            label = f"in the tokens of {self._inputs.policy.short_name}"
            given = self._given("pair", label, dataset, Source("given", 2, prefix=0))
            return self._pair([Scored(responses=given, scores=given)], "as_given")
        strategy = STRATEGIES[config.strategy.name](config.n_samples, config.k)
        # Drafts come first, so that a source which fails does so before the policy has sampled.
        drafted = [(source, self._drafts(source)) for source in strategy.sources]
        alone = len(drafted) == 1
        sources = [self._candidates(source, drafts, alone=alone) for source, drafts in drafted]
        if config.partial_tokens:
            self._plan.partials = [self._partial(s, config.partial_tokens) for s in sources]
        return self._pair(sources, strategy.pairing)

    def _partial(self, whole: Scored, tokens: int) -> Partial:
        plan, label = self._plan, f"the first {tokens} tokens"
        spec = PartialSpec(model=self._inputs.policy, responses=whole.responses, tokens=tokens)
        begun = plan.add("sample", label, spec)
        return Partial(
            whole, plan.add_scores("score", label, self._inputs.reward, self._prompts, begun)
        )

    def _drafts(self, source: Source) -> Opening | None:
        if source.prefix == 0:
            return None
        tokens = source.prefix or self._config.max_new_tokens
        drafts = add_drafts(self._plan, self._inputs, self._prompts, source.count, tokens)
        if isinstance(drafts, TextDrafts):
            self._texts.append(drafts.drafts)
        if (lender := self._config.prefix_from) != "own":
            lent = LentDraftsSpec(drafts=drafts.drafts, lender=lender)
            return replace(drafts, drafts=self._plan.add("draft", f"from {lender}", lent))
        return drafts

    def _candidates(self, source: Source, drafts: Opening | None, *, alone: bool) -> Scored:
        published = None if drafts else published_samples(self._config)
        if published:
            dataset = self._inputs.published(published)
            samples = self._given("sample", "as published", dataset, source)
            # Their scores came from a bfloat16 head, so they are never ranked against fresh ones.
            reward = self._config.reward
            same = isinstance(reward, ArmoRMRewardConfig) and reward.name == published.scored_by
            if alone and same and not reward.revision:
                return Scored(responses=samples, scores=samples)
        else:
            samples = self._sample(source, drafts)
        scorer = self._inputs.reward
        return self._plan.add_scores("score", scorer.kind, scorer, self._prompts, samples)

    def _sample(self, source: Source, drafts: Opening | None) -> Artifact:
        config, inputs = self._config, self._inputs
        writes = source.prefix is not None or source.rewrites
        rewriting = None
        if drafts and source.rewrites:
            rewriting = Rewriting(drafts=drafts.drafts, template=inputs.rewriting_template)
        spec = GenerateSpec(
            model=inputs.policy,
            dtype=inputs.dtype,
            prompts=self._prompts,
            source=source.name,
            count=source.count,
            max_new_tokens=config.max_new_tokens,
            sampling=Sampling(temp=config.temp, top_p=config.top_p) if writes else None,
            seed=config.seed if writes else None,
            opening=None if rewriting else drafts,
            rewriting=rewriting,
            max_prompt_length=self._max_prompt_length,
        )
        return self._plan.add("sample", f"{inputs.policy.short_name}, {source.name}", spec)

    def _given(self, name: str, label: str, dataset: TableDataset, source: Source) -> Artifact:
        spec = GivenSpec(
            model=self._inputs.policy,
            dataset=dataset,
            prompts=self._prompts,
            source=source.name,
            count=source.count,
            max_prompt_length=self._max_prompt_length,
        )
        self._texts.append(self._plan.add(name, label, spec))
        return self._texts[-1]

    def _pair(self, sources: list[Scored], pairing: str) -> Artifact:
        train = self._config.train
        spec = PairSpec(
            prompts=self._prompts,
            sources=tuple(sources),
            pairing=pairing,
            texts=tuple(self._texts),
            max_length=train.max_length,
            max_prompt_length=train.max_prompt_length,
            truncation=train.truncation,
        )
        return self._plan.add("pair", pairing.replace("_", " "), spec)
