"""What the launcher does around Hydra's sweep."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, ClassVar

from hydra import compose
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.experimental.callback import Callback
from omegaconf import DictConfig

from inco.errors import UserError
from inco.sweep.command import Command, quoted

if TYPE_CHECKING:
    from inco.sweep.folder import SweepFolder
    from inco.sweep.slurm import Queue


class Start(Callback):
    """Hydra makes this from conf/config.yaml, and sends it to each Slurm task, so it is empty."""

    listener: ClassVar[Callable[[DictConfig], None]]

    def on_multirun_start(self, config: DictConfig, **_: Any) -> None:
        try:
            Start.listener(config)
        except (UserError, OSError) as error:  # Hydra would only warn, and go on
            sys.exit(f"error: {error}")


class Launch:
    def __init__(self, command: Command, check: Callable[[DictConfig, list[str]], object]) -> None:
        """`check` refuses a job's config."""
        self._command, self._check = command, check
        self._folder: SweepFolder | None = None
        self._queue: Queue | None = None
        self._reports = True
        Start.listener = self._begin

    @property
    def is_sweep(self) -> bool:
        return self._folder is not None

    def explain(self, error: RuntimeError) -> None:
        """submitit's errors. A task that was killed is reported with the others, by `close`."""
        if not (self._queue and self._folder):
            raise error
        if not self._queue.arrays and not self._folder.started:
            raise UserError(
                f"Slurm has not taken the jobs: {str(error).strip()}\nSet hydra.launcher."
                "partition, account, gpus_per_node, mem_gb or timeout_min to fit your cluster."
            ) from error

    def wait(self) -> None:
        if self._queue:
            self._queue.wait()

    def close(self) -> bool:
        """Report what the jobs have left, if any has started. False if one has no result."""
        from inco.report import terminal
        from inco.sweep.closing import close

        folder = self._folder
        assert folder
        if self._queue and (arrays := " ".join(self._queue.arrays)):
            terminal.say(f"The Slurm jobs go on. To stop them: scancel {arrays}")
            terminal.say(f"For their table and report: python -m inco.sweep {folder.path}")
            return False
        if not self._reports:
            return folder.job(0).status == "done"
        return folder.started and close(folder)

    def _begin(self, config: DictConfig) -> None:
        from inco.sweep.comparing import check_baseline
        from inco.sweep.folder import RESULTS, SweepFolder

        hydra, given = config.hydra, self._command.given
        if hydra.job.chdir:
            raise UserError("hydra.job.chdir=true would give each job its own store. Remove it.")
        jobs = _jobs(hydra) if hydra.sweeper._target_.endswith(".BasicSweeper") else []
        queues = hydra.launcher._target_.endswith(".SlurmLauncher")
        if queues and not shutil.which("sbatch"):
            raise UserError("This machine has no sbatch. Submit from a Slurm cluster's login node.")
        if queues and jobs:
            self._refuse_if_all_would_fail(hydra.job.config_name, jobs)
        if jobs and "baseline" in given:  # on a copy, so that a typo costs no sweep its files
            with TemporaryDirectory() as name:
                trial = SweepFolder.create(Path(name), self._command, jobs)
                check_baseline(trial.jobs(), trial.baseline)
        partial = "row" in given or given.get("until") in ("plan", "shared")
        if partial and Path(hydra.sweep.dir, RESULTS).exists():  # it must not replace the whole
            hydra.sweep.dir = str(Path(hydra.sweep.dir, "part"))
            hydra.overrides.hydra.append(f"hydra.sweep.dir={quoted(hydra.sweep.dir)}")
        self._folder = SweepFolder.create(Path(hydra.sweep.dir), self._command, jobs)
        print(f"A sweep of {len(jobs) or 'some'} job(s), in {self._folder.path}", flush=True)
        if jobs and given.get("until") == "shared":  # one job does that for all
            hydra.overrides.task, hydra.sweeper.params, self._reports = jobs[0], None, False
        if queues:
            from inco.sweep.slurm import Queue

            self._queue = Queue(self._folder)

    def _refuse_if_all_would_fail(self, name: str, jobs: list[list[str]]) -> None:
        """A mistake in the command should not wait in the queue."""
        refusals = []
        for overrides in jobs:
            try:
                self._check(compose(name, overrides), overrides)
            except UserError as error:
                refusals.append(error)
            else:
                return
        raise refusals[0]


def _jobs(hydra: DictConfig) -> list[list[str]]:
    """Each job's overrides, in the order in which Hydra numbers them."""
    params = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
    overrides = OverridesParser.create().parse_overrides([*params, *hydra.overrides.task])
    return BasicSweeper.split_arguments(overrides, None)[0]
