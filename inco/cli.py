"""The `inco` command: Hydra composes the config, and each job ends with a result.json."""

import io
import os
import signal
import sys
import traceback
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from inco.config import CONF
from inco.config.loading import explain, load, register_schemas
from inco.errors import UserError
from inco.process import ENVIRONMENT


class JobFailed(Exception):
    """The cause has been shown. Hydra raises this after a sweep's other jobs have run."""


@hydra.main(version_base="1.3", config_path=str(CONF), config_name="config")
def run_job(composed: DictConfig) -> None:
    # Imported here, so that --help needs none of it.
    from inco.report import terminal
    from inco.report.folder import JobFolder

    context = HydraConfig.get()
    in_sweep = context.mode == RunMode.MULTIRUN
    if in_sweep:
        terminal.say(f"\nJob {context.job.num}: {' '.join(context.overrides.task)}", "bold cyan")
    node = OmegaConf.select(composed, "runtime.node", throw_on_resolution_failure=False)
    folder = JobFolder(Path(context.runtime.output_dir, f"node{node}" if node else ""))
    result: dict[str, Any] = {"status": "running", "config": {}, "stages": []}
    folder.write_result(result)  # what a job leaves when it is killed
    try:
        with folder.taking_library_output():
            config = load(composed, context.overrides.task)
            from inco.job import Job

            Job(config, folder, result).run()
    except Exception as error:
        message = str(error) if isinstance(error, UserError) else traceback.format_exc()
        result |= {"status": "failed", "error": message}
        terminal.complain(message)
        raise (JobFailed() if in_sweep else SystemExit(1)) from error
    except BaseException:
        result |= {"status": "interrupted"}
        raise
    finally:
        folder.write_result(result)


def main() -> None:
    for name, value in ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # so that Hydra raises its errors instead of printing
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that jobs clean up
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a model may write what the locale cannot print
    if {"-h", "--help", "job", "--cfg=job"} & set(sys.argv):
        sys.argv.append("--resolve")  # show a recipe's values, not how they are looked up
    register_schemas()
    try:
        run_job()
    except JobFailed:
        sys.exit(1)
    except (HydraException, OmegaConfBaseException) as error:  # a missing config is an OSError too
        sys.exit(f"error: {explain(error)}")
    except OSError as error:
        sys.exit(f"error: {error}. Set hydra.run.dir to a folder that you can write to.")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes.", file=sys.stderr)
        sys.exit(130)
