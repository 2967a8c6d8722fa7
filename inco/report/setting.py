"""A job's setting in a few lines, with the source of each hyperparameter."""

from collections.abc import Mapping
from dataclasses import asdict

from inco.config.datasets import PairsDatasetConfig
from inco.config.schema import Config
from inco.strategies import STRATEGIES


def describe(config: Config, sources: Mapping[str, str]) -> list[tuple[str, str]]:
    def sourced(key: str, value: object) -> str:
        source = f" ({sources[key]})" if key in sources else ""
        return f"{key.rpartition('.')[2]} {value}{source}"

    dataset, train = config.dataset, config.train
    name = getattr(dataset, "path", None) or getattr(dataset, "name", "checks")
    rows = [("model", config.model.name), ("dataset", name)]
    if not isinstance(dataset, PairsDatasetConfig):
        strategy = STRATEGIES[config.strategy.name](config.n_samples, config.k)
        if any(source.prefix != 0 for source in strategy.sources):
            rows.append(("external", config.external.name))
        sampling = [config.strategy.name, f"{config.n_samples} samples", f"temp {config.temp}"]
        if config.strategy.name == "continuation":
            lent = "" if config.prefix_from == "own" else f" from {config.prefix_from}"
            sampling.insert(1, sourced("prefix", config.prefix) + lent)
        rows += [("reward", config.reward.name), ("strategy", ", ".join(sampling))]
    settings = asdict(config.objective)
    objective = [settings.pop("name"), *(sourced(f"objective.{k}", v) for k, v in settings.items())]
    rows.append(("objective", ", ".join(objective)))
    if config.objective.name != "none":
        schedule = [
            sourced("train.lr", train.lr),
            f"{train.epochs} epoch(s), batch {train.batch_size}",
            f"length {train.max_length}, prompt {train.max_prompt_length}",
            *([f"LoRA rank {train.lora_rank}"] if train.lora_rank else []),
        ]
        rows.append(("training", ", ".join(schedule)))
    return [*rows, ("eval", ", ".join(getattr(config.eval, "benchmarks", [config.eval.name])))]
