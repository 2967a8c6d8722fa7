"""What a config names, pinned by commit or content. Only what a stage uses is looked up."""

from dataclasses import asdict
from functools import cached_property
from pathlib import Path

from inco.config import CONF, datasets, models
from inco.config.objectives import FunctionObjectiveConfig
from inco.config.schema import Config, RewritingConfig
from inco.data.checks import ChecksDataset
from inco.data.files import File
from inco.data.hub import Hub, resolve_hub
from inco.data.table import TableDataset
from inco.errors import UserError
from inco.functions import Function, resolve_function
from inco.models.location import Model, resolve
from inco.objectives import INPUTS, inputs_of
from inco.rewards import specs
from inco.stages.openings import QUESTION, REFERENCE
from inco.store import Store, stamps
from inco.training.steps import Lora, Recipe


class Inputs:
    def __init__(self, config: Config, store: Store, dtype: str) -> None:
        self.config, self.dtype, self._store = config, dtype, store
        self.online = config.until != "plan"

    @cached_property
    def policy(self) -> Model:
        return self.model("model", self.config.model)

    def model(self, group: str, config: models.ModelConfig) -> Model:
        return resolve(group, config, self._store, online=self.online)

    @cached_property
    def dataset(self) -> ChecksDataset | TableDataset:
        config = self.config.dataset
        if isinstance(config, datasets.ChecksDatasetConfig):
            return ChecksDataset(test=config.test)
        assert isinstance(config, datasets.FileDatasetConfig)
        return TableDataset(
            source=self._source(config),
            heldout=config.heldout,
            column=config.column,
            turn_markers=config.turn_markers,
            pairs=isinstance(config, datasets.PairsDatasetConfig),
        )

    def published(self, samples: datasets.PublishedSamples) -> TableDataset:
        source = resolve_hub(samples.name, None, "train", None, self._store, online=self.online)
        return TableDataset(source=source)

    @cached_property
    def reward(self) -> specs.RewardSpec:
        config = self.config.reward
        if isinstance(config, models.FunctionRewardConfig):
            function = resolve_function("reward.name", config.name, self._store)
            return specs.FunctionReward(function=function)
        if isinstance(config, models.ClassifierRewardConfig):
            return self.classifier("reward", config)
        model = self.model("reward", config)
        if isinstance(config, models.ArmoRMRewardConfig):
            return specs.ArmoRMReward(model=model, dtype=config.dtype)
        assert isinstance(config, models.ChecksRewardConfig)
        ranker = specs.ClassifierReward(model=model, label=None, dtype=config.dtype)
        return specs.ChecksReward(ranker=ranker, relevance_share=config.relevance)

    def classifier(self, group: str, config: models.ClassifierRewardConfig) -> specs.RewardSpec:
        return specs.ClassifierReward(
            model=self.model(group, config),
            label=config.label,
            dtype=config.dtype,
            system_turn=config.system_turn,
            max_length=config.max_length,
        )

    @cached_property
    def recipe(self) -> Recipe | None:
        """None under `objective=none`."""
        config, train = self.config.objective, self.config.train
        if config.name == "none":
            return None
        settings = asdict(config)
        objective: str | Function = settings.pop("name")
        if isinstance(config, FunctionObjectiveConfig):
            objective, settings = self._own_objective(config), config.settings
        rank = train.lora_rank
        return Recipe(
            objective=objective,
            settings=settings,
            lr=train.lr,
            epochs=train.epochs,
            batch_size=train.batch_size,
            warmup=train.warmup,
            max_grad_norm=train.max_grad_norm,
            seed=self.config.seed,
            lora=Lora(rank=rank, alpha=train.lora_alpha or 2.0 * rank) if rank else None,
        )

    @cached_property
    def rewriting_template(self) -> str:
        config = self.config.strategy
        assert isinstance(config, RewritingConfig)
        path = Path(config.template or CONF / "strategy" / "rewriting.txt").expanduser()
        try:
            template = path.read_text(encoding="utf-8-sig").strip()
        except (OSError, UnicodeDecodeError) as error:
            raise UserError(
                f"strategy.template={path} cannot be read as UTF-8 text: {error}."
            ) from error
        for placeholder in (QUESTION, REFERENCE):
            if placeholder not in template:
                raise UserError(f"strategy.template={path} has no {placeholder}. Add it.")
        return template

    def _source(self, config: datasets.FileDatasetConfig) -> File | Hub:
        if not config.path:
            assert isinstance(config, datasets.HubDatasetConfig)
            assert config.name
            parts = config.name, config.subset, config.split, config.revision
            return resolve_hub(*parts, self._store, online=self.online)
        path = Path(config.path).expanduser().absolute()
        try:
            return File(seen=stamps([path]), key=self._store.content_hash(path), path=path)
        except OSError as error:
            raise UserError(
                f"dataset.path={config.path} cannot be read: {error.strerror}. Set it to a file "
                "of prompts, or use dataset=hub dataset.name=FOLDER for a folder."
            ) from error

    def _own_objective(self, config: FunctionObjectiveConfig) -> Function:
        function = resolve_function("objective.function", config.function, self._store)
        rule = (
            f"An objective may take {', '.join(INPUTS)}. Give it any other argument as "
            "+objective.settings.NAME=VALUE."
        )
        function.check_call(rule, **dict.fromkeys(inputs_of(function.load())) | config.settings)
        return function
