"""The `inco` command: Hydra composes each job's config, and a sweep ends with its report."""

import io
import os
import sys
from contextlib import suppress

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import env_override
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from inco.config import CONF
from inco.config.loading import explain, load, register_schemas
from inco.errors import UserError
from inco.process import exit_on_signals, set_environment
from inco.sweep.command import prepare
from inco.sweep.launching import Launch


class JobFailed(Exception):
    """The cause has been shown. Hydra raises this after a sweep's other jobs have run."""


def main() -> None:
    set_environment()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing
    exit_on_signals()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the locale cannot print
    if {"-h", "--help", "job", "--cfg=job"} & set(sys.argv):
        sys.argv.append("--resolve")  # show a recipe's values, not how they are looked up
    register_schemas()
    try:
        succeeded = _launch()
    except UserError as error:
        sys.exit(f"error: {error}")
    except (HydraException, OmegaConfBaseException) as error:  # a missing config is an OSError too
        sys.exit(f"error: {explain(error)}")
    except OSError as error:
        sys.exit(f"error: {error}. Set hydra.run.dir to a folder that you can write to.")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
    if not succeeded:
        sys.exit(1)


def _launch() -> bool:
    command = prepare(sys.argv[1:])
    sys.argv[1:] = command.arguments
    launch = Launch(command, _check)
    try:
        try:
            with suppress(JobFailed):  # `close` finds out which have
                hydra.main(str(CONF), "config", version_base="1.3")(_run_job)()
        except RuntimeError as error:
            launch.explain(error)
        launch.wait()
    finally:
        succeeded = not launch.is_sweep or launch.close()
    return succeeded


def _run_job(composed: DictConfig) -> None:
    from inco.task import run_job  # here, so that --help needs none of it

    if not run_job(composed):
        raise JobFailed if HydraConfig.get().mode == RunMode.MULTIRUN else SystemExit(1)


def _check(composed: DictConfig, overrides: list[str]) -> None:
    from inco.pipeline.judges import check_judge

    with env_override({"SLURM_NODEID": "0", "MASTER_ADDR": "unknown"}):  # as a task will have
        check_judge(load(composed, overrides))
