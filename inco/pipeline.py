"""From a config to the job's stages, in order. Nothing runs here."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Literal

from inco.config import schema
from inco.config.schema import Config
from inco.data.checks import ChecksDataset
from inco.data.files import FileDataset
from inco.errors import UserError
from inco.generation.protocol import Sampling
from inco.models.location import Model, resolve
from inco.rewards.specs import ChecksReward, ClassifierReward, RewardSpec
from inco.stages.generate import EXTERNAL, GenerateSpec, Opening
from inco.stages.pair import PairSpec, Scored
from inco.stages.prompts import PromptsSpec
from inco.stages.score import ScoreSpec
from inco.stages.spec import Spec
from inco.stages.train import MODEL, TrainSpec
from inco.stages.weigh import WeighSpec
from inco.store import Artifact, Store
from inco.strategies import STRATEGIES, Source
from inco.training.steps import Recipe

DRAFT_STEPS = (16, 128)
"""Drafts grow to these lengths and then to `max_new_tokens`, each step extending the last."""


@dataclass(frozen=True)
class Stage:
    name: str
    label: str
    spec: Spec
    output: Artifact


@dataclass(frozen=True)
class Data:
    prompts: Artifact
    candidates: Artifact
    weights: Artifact


@dataclass(frozen=True)
class Heldout:
    prompts: Artifact
    base: Scored
    trained: Scored


@dataclass
class Plan:
    """The stages, and the outputs that the result is made from."""

    stages: list[Stage] = field(default_factory=list)
    data: Data | None = None
    trained: Artifact | None = None
    heldout: Heldout | None = None


def build_plan(config: Config, store: Store, dtype: str) -> Plan:
    return _Planner(config, store, dtype).build()


class _Planner:
    def __init__(self, config: Config, store: Store, dtype: str) -> None:
        self.config, self.store, self.dtype = config, store, dtype
        self.plan = Plan()
        self.dataset = self._dataset()
        self.policy = self._model("model")
        self.reward = self._reward()

    def build(self) -> Plan:
        config, plan = self.config, self.plan
        evaluates = config.eval.name != "none" and config.until in ("eval", "plan")
        trains = config.objective.name != "none" and config.until != "pairs"
        if trains or not evaluates:
            plan.data = self._data()
            plan.trained = self._train(plan.data) if trains else None
        if evaluates:
            assert isinstance(config.eval, schema.HeldoutConfig)
            plan.heldout = self._heldout(config.eval)
        return plan

    def _add(self, name: str, label: str, spec: Spec) -> Artifact:
        output = self.store.locate(name, spec)
        self.plan.stages.append(Stage(name, label, spec, output))
        return output

    def _data(self) -> Data:
        config = self.config
        prompts = self._prompts(
            "all" if config.eval.name == "none" else "train", config.dataset.limit
        )
        sources = STRATEGIES[config.strategy.name](config.n_samples, config.prefix)
        pair = PairSpec(
            prompts=prompts,
            sources=tuple(self._candidates(prompts, source) for source in sources),
            max_length=config.train.max_length,
            max_prompt_length=config.train.max_prompt_length,
            truncation=config.train.truncation,
        )
        candidates = self._add("pair", "best against worst", pair)
        weigh = WeighSpec(
            model=self.policy,
            dtype=self.dtype,
            prompts=prompts,
            candidates=candidates,
            surveyed_prompts=config.weigh_prompts,
        )
        return Data(prompts, candidates, self._add("weigh", _short(self.policy), weigh))

    def _prompts(self, split: Literal["train", "heldout", "all"], limit: int | None) -> Artifact:
        spec = PromptsSpec(dataset=self.dataset, split=split, limit=limit)
        return self._add("prompts", "held out" if split == "heldout" else "for training", spec)

    def _candidates(self, prompts: Artifact, source: Source) -> Scored:
        config = self.config
        writes = source.prefix is not None
        drops_long_prompts = config.train.truncation == "room"
        spec = GenerateSpec(
            model=self.policy,
            dtype=self.dtype,
            prompts=prompts,
            source=source.name,
            count=source.count,
            max_new_tokens=config.max_new_tokens,
            sampling=Sampling(temp=config.temp, top_p=config.top_p) if writes else None,
            seed=config.seed if writes else None,
            opening=self._opening(prompts, source),
            max_prompt_length=config.train.max_prompt_length if drops_long_prompts else None,
        )
        samples = self._add("sample", f"{_short(self.policy)}, {source.name}", spec)
        return self._score("score", self.reward.kind, prompts, samples)

    def _opening(self, prompts: Artifact, source: Source) -> Opening | None:
        if source.prefix == 0:
            return None
        config, external = self.config, self._model("external")
        needed = source.prefix or config.max_new_tokens
        first, *later = (*DRAFT_STEPS, config.max_new_tokens)
        opening = None
        for length in [first, *(min(step, config.max_new_tokens) for step in later)]:
            spec = GenerateSpec(
                model=external,
                dtype=self.dtype,
                prompts=prompts,
                source=EXTERNAL,
                count=source.count,
                max_new_tokens=length,
                sampling=Sampling(temp=config.external.temp, top_p=config.external.top_p),
                seed=config.seed,
                opening=opening,
            )
            drafts = self._add("draft", f"{_short(external)}, to {length} tokens", spec)
            opening = Opening(drafts=drafts, tokens=length, author=None)
            if length >= needed:
                break
        return Opening(drafts=drafts, tokens=needed, author=external)

    def _score(self, name: str, label: str, prompts: Artifact, responses: Artifact) -> Scored:
        spec = ScoreSpec(reward=self.reward, prompts=prompts, responses=responses)
        return Scored(responses=responses, scores=self._add(name, label, spec))

    def _train(self, data: Data) -> Artifact:
        train, settings = self.config.train, asdict(self.config.objective)
        recipe = Recipe(
            objective=settings.pop("name"),
            settings=settings,
            lr=train.lr,
            epochs=train.epochs,
            batch_size=train.batch_size,
            warmup=train.warmup,
            max_grad_norm=train.max_grad_norm,
            seed=self.config.seed,
        )
        spec = TrainSpec(
            model=self.policy,
            dtype=self.dtype,
            candidates=data.candidates,
            weights=data.weights,
            recipe=recipe,
            mask_prefix=train.mask_prefix,
        )
        return self._add("train", recipe.objective, spec)

    def _heldout(self, config: schema.HeldoutConfig) -> Heldout:
        prompts = self._prompts("heldout", config.limit)
        sampling = Sampling(temp=config.temp, top_p=config.top_p)
        answer = GenerateSpec(
            model=self.policy,
            dtype=self.dtype,
            prompts=prompts,
            source="answer",
            count=1,
            max_new_tokens=config.max_new_tokens or self.config.max_new_tokens,
            sampling=sampling,
            seed=None if sampling.greedy else self.config.seed,
        )

        def judged(label: str, model: Model) -> Scored:
            answers = self._add("answer", label, replace(answer, model=model))
            return self._score("judge", label, prompts, answers)

        base = trained = judged("untrained", self.policy)
        if output := self.plan.trained:
            trained = judged("trained", Model(key=output.key, name=str(output.path / MODEL)))
        return Heldout(prompts, base, trained)

    def _model(self, key: str) -> Model:
        online = self.config.until != "plan"
        return resolve(key, getattr(self.config, key), self.store, online=online)

    def _dataset(self) -> ChecksDataset | FileDataset:
        config = self.config.dataset
        if not isinstance(config, schema.FileDatasetConfig):
            return ChecksDataset()
        path = Path(config.path).expanduser().absolute()
        try:
            file = Artifact(key=self.store.content_hash(path), path=path)
        except OSError as error:
            raise UserError(
                f"dataset.path={config.path} cannot be read: {error.strerror}. Set it to a JSON "
                "Lines file of prompts."
            ) from error
        return FileDataset(file=file, heldout=config.heldout)

    def _reward(self) -> RewardSpec:
        config = self.config.reward
        label = config.label if isinstance(config, schema.ClassifierRewardConfig) else None
        classifier = ClassifierReward(model=self._model("reward"), label=label, dtype=config.dtype)
        if isinstance(config, schema.ChecksRewardConfig):
            return ChecksReward(ranker=classifier, relevance_share=config.relevance)
        return classifier


def _short(model: Model) -> str:
    return Path(model.name).name
