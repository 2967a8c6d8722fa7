"""Values that are each possible, but not together."""

from inco.config.datasets import ChecksDatasetConfig, HubDatasetConfig, PairsDatasetConfig
from inco.config.models import ChecksRewardConfig, DatasetExternalConfig
from inco.config.schema import Config, RuntimeConfig, TrainConfig
from inco.errors import UserError


def check_combinations(config: Config) -> None:
    _check_dataset(config)
    _check_prefix(config)
    if not isinstance(config.dataset, PairsDatasetConfig):
        _check_sampling(config)
    elif config.strategy.name != "continuation":
        raise UserError(
            f"strategy={config.strategy.name} has no effect on dataset=pairs. Leave it out, or "
            "sample new responses to the prompts with dataset=file or dataset=hub."
        )
    elif config.partial_tokens:
        raise UserError("partial_tokens scores candidates, and dataset=pairs has none. Remove it.")
    _check_training(config.train)
    _check_nodes(config.runtime)


def _check_dataset(config: Config) -> None:
    dataset = config.dataset
    if isinstance(dataset, ChecksDatasetConfig):
        if isinstance(config.external, DatasetExternalConfig):
            raise UserError(
                "external=dataset needs a dataset with responses, and dataset=checks has none. "
                "Choose another dataset."
            )
        return
    if not getattr(dataset, "path", None) and not getattr(dataset, "name", None):
        hub = " or dataset.name=HUB_ID" if isinstance(dataset, HubDatasetConfig) else ""
        raise UserError(f"The dataset has no source. Add dataset.path=FILE{hub}.")
    scores = not isinstance(dataset, PairsDatasetConfig) or config.eval.name == "heldout"
    if scores and isinstance(config.reward, ChecksRewardConfig):
        raise UserError(
            "reward=checks scores the rules of dataset=checks, and your prompts have none. "
            "Add reward=classifier reward.name=MODEL. Or use reward=armorm, skywork or function."
        )


def _check_prefix(config: Config) -> None:
    if config.prefix is None:
        raise UserError("prefix=null is not possible. For no prefix, use prefix=0.")
    if min(config.auto.prefixes, default=-1) < 0:
        raise UserError("auto.prefixes needs lengths of at least 0, as in 'auto.prefixes=[0,4,8]'.")
    if config.probes and config.runtime.nodes > 1:
        raise UserError(
            "prefix=auto runs on one node. Run it there with until=pairs, and give the prefix that "
            "it chooses to the job on several."
        )
    if config.prefix_from != "own" and config.strategy.name != "continuation":
        raise UserError(f"prefix_from={config.prefix_from} needs strategy=continuation.")


def _check_sampling(config: Config) -> None:
    strategy = config.strategy.name
    if strategy == "continuation" and config.k >= config.max_new_tokens:
        key = "auto.prefixes" if config.probes else "prefix"
        raise UserError(
            f"{key}={config.k} leaves the policy nothing to write within max_new_tokens="
            f"{config.max_new_tokens}. Lower {key}, raise max_new_tokens or use "
            "strategy=off_policy."
        )
    if strategy in ("hybrid", "constrained"):
        pass  # their two writers differ at any temperature
    elif strategy == "on_policy" or (strategy == "continuation" and config.prefix == 0):
        if config.temp == 0:
            raise UserError("temp=0 makes all samples of a prompt equal. Set temp above 0.")
    elif config.external.temp == 0 and (strategy == "off_policy" or config.temp == 0):
        raise UserError(
            "external.temp=0 makes all samples of a prompt equal. Set external.temp above 0."
        )
    if config.train.mask_prefix and strategy in ("off_policy", "hybrid", "constrained"):
        raise UserError(
            f"train.mask_prefix=true would mask whole responses of strategy={strategy}. Remove it."
        )


def _check_training(train: TrainConfig) -> None:
    if train.max_prompt_length >= train.max_length:
        raise UserError(
            f"train.max_prompt_length={train.max_prompt_length} leaves no room for a response "
            f"within train.max_length={train.max_length}. Lower the first or raise the second."
        )
    if train.lora_alpha and not train.lora_rank:
        raise UserError("train.lora_alpha has no effect without LoRA. Add train.lora_rank=16.")


def _check_nodes(runtime: RuntimeConfig) -> None:
    if runtime.nodes > 1 and (runtime.node is None or not runtime.master):
        raise UserError(
            f"runtime.nodes={runtime.nodes} needs each node's number and the first node's address. "
            "Start one task per node with srun and export MASTER_ADDR, or set runtime.node and "
            "runtime.master."
        )
    if (runtime.node or 0) >= runtime.nodes:
        raise UserError(
            f"runtime.node={runtime.node} is not one of runtime.nodes={runtime.nodes}. "
            "Nodes count from 0."
        )
