"""Sweeps' rows as the choices of the config group `row`, which Hydra's own sweeper can run."""

import re
from collections.abc import Mapping
from typing import Any

from hydra.core.config_store import ConfigNode, ConfigStore
from omegaconf import OmegaConf

from inco.config import CONF
from inco.sweep.files import SWEEPS, Row, Settings, Sweep


class _Choices(dict[str, Any]):
    """Hydra copies all of its store for each job, so a row is made on demand and not copied."""

    def __deepcopy__(self, memo: object) -> "_Choices":
        return self

    def __getitem__(self, file: str) -> ConfigNode:
        settings: Settings = super().__getitem__(file)
        groups = {key: value for key, value in settings.items() if (CONF / key).is_dir()}
        defaults = ["_self_", *({f"override /{name}": choice} for name, choice in groups.items())]
        node = OmegaConf.create({"defaults": defaults, "plan_until": settings.get("until", "eval")})
        for key in (key for key in settings if key not in groups):
            OmegaConf.update(node, key, settings[key])
        return ConfigNode(file, node, "row", package="_global_", provider="sweep")


def row_name(sweep: Sweep, number: int) -> str:
    return re.sub(r"\W", "_", sweep.name, flags=re.ASCII) + f"-{number}"


def register_rows(rows: Mapping[str, Row]) -> None:
    OmegaConf.register_new_resolver("sweeps", lambda name: str(SWEEPS / name), replace=True)
    choices = {f"{name}.yaml": row.settings for name, row in rows.items()}
    ConfigStore.instance().repo["row"] = _Choices(choices)
