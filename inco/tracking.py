"""One Weights & Biases run per job."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from hydra.core.utils import env_override

from inco.config.schema import WandbConfig
from inco.errors import UserError
from inco.store import digest

SAMPLE_COLUMNS = ["prompt", "prefix", "response", "source", "role", "reward", "weight"]
SAMPLE_ROWS = 200


@dataclass(frozen=True)
class Naming:
    name: str
    group: str | None = None
    """Its sweep's."""


class Tracker:
    def __init__(self, run: Any) -> None:
        self._run = run
        self._step = 0

    def log_steps(self, history: Iterable[Mapping[str, float]]) -> None:
        """Training steps, live or from the store; those already logged are passed over."""
        for metrics in history:
            if (step := int(metrics["step"])) > self._step:
                curves = {f"train/{key}": metrics[key] for key in metrics if key != "step"}
                self._run.log(curves, step=step, commit=True)
                self._step = step

    def log_samples(self, samples: Iterable[Mapping[str, Any]]) -> None:
        import wandb

        rows: Any = [[row[name] for name in SAMPLE_COLUMNS] for row in islice(samples, SAMPLE_ROWS)]
        table = wandb.Table(columns=[*SAMPLE_COLUMNS], data=rows)
        # Or W&B would keep a copy of every table in the user's home folder.
        with env_override({"WANDB_DATA_DIR": str(Path(self._run.dir).parent)}):
            self._run.log({"samples": table}, step=0, commit=True)  # before training's first step

    def log_result(self, result: Mapping[str, Any]) -> None:
        self._run.summary.update({key: result[key] for key in result if key != "config"})


@contextmanager
def tracking(
    config: WandbConfig, settings: dict[str, Any], folder: Path, naming: Naming
) -> Iterator[Tracker]:
    """A run that is marked as failed if the block raises."""
    import wandb

    try:
        run = wandb.init(
            mode=config.mode,  # type: ignore[arg-type]
            project=config.project,
            entity=config.entity,
            # So that a requeued job continues its run, also on other nodes.
            id=digest([str(folder), settings | {"runtime": None}]),
            resume="allow" if config.mode == "online" else None,
            name=naming.name,
            group=naming.group,
            config=settings,
            dir=folder,
            reinit="create_new",
            settings=wandb.Settings(silent=True, console="off"),
        )
    except wandb.Error as error:
        raise UserError(
            f"wandb.mode={config.mode} could not start a run: {error}. Check wandb.project and "
            "`wandb login`, or use wandb.mode=offline."
        ) from error
    try:
        yield Tracker(run)
    except BaseException:
        with suppress(Exception):  # Slurm ends W&B's service too, and the job's own cause matters
            run.finish(exit_code=1)
        raise
    run.finish()
