"""One Weights & Biases run per job."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from inco.config.schema import WandbConfig
from inco.errors import UserError
from inco.store import digest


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

    def log_result(self, result: Mapping[str, Any]) -> None:
        self._run.summary.update({key: result[key] for key in result if key != "config"})


@contextmanager
def tracking(config: WandbConfig, settings: dict[str, Any], folder: Path) -> Iterator[Tracker]:
    """A run that is marked as failed if the block raises."""
    import wandb

    try:
        run = wandb.init(
            mode=config.mode,  # type: ignore[arg-type]
            project=config.project,
            entity=config.entity,
            id=digest([str(folder), settings]),  # so a requeued job continues its run
            resume="allow" if config.mode == "online" else None,
            name="/".join(folder.parts[-2:]),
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
    status = 1
    try:
        yield Tracker(run)
        status = 0
    finally:
        run.finish(exit_code=status)
