"""What Hydra runs for each job, here or in a Slurm task. It always leaves a result.json."""

import traceback
from collections import Counter
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

from hydra import compose
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from inco.config.loading import load
from inco.errors import UserError, shortage
from inco.report import terminal
from inco.report.folder import JobFolder
from inco.sweep.folder import SweepFolder
from inco.tracking import Naming


def run_job(composed: DictConfig) -> bool:
    """False if it has failed, once the cause has been shown."""
    context = HydraConfig.get()
    node = OmegaConf.select(composed, "runtime.node", throw_on_resolution_failure=False)
    folder = JobFolder(Path(context.runtime.output_dir, f"node{node}" if node else ""))
    sweep = SweepFolder(Path(context.sweep.dir)) if context.mode == RunMode.MULTIRUN else None
    try:
        naming = _enter(sweep, folder, composed.until) if sweep and not node else None
    except UserError as error:  # the folder is another job's
        terminal.complain(str(error))
        return False
    result: dict[str, Any] = {"status": "running", "config": {}, "stages": []}
    folder.write_result(result)  # what a job leaves when it is killed
    try:
        with folder.taking_library_output():
            config = load(composed, context.overrides.task)
            from inco.job import Job

            if config.until == "shared":
                _run_shared(sweep, folder, result)
            else:
                Job(config, folder, result, naming).run()
    except Exception as error:
        report = traceback.format_exc()
        message = str(error if isinstance(error, UserError) else shortage(report) or report)
        result |= {"status": "failed", "error": message}
        terminal.complain(message)
        return False
    except BaseException:
        result |= {"status": "interrupted"}
        raise
    finally:
        with nullcontext() if result["status"] == "done" else suppress(OSError):  # a full disk
            folder.write_result(result)
    return True


def _enter(sweep: SweepFolder, folder: JobFolder, until: str) -> Naming:
    context = HydraConfig.get()
    job = sweep.enter(context.job.num, folder.path, context.overrides.task)
    label = sweep.label(job)
    if until not in ("plan", "shared"):
        terminal.say(terminal.harmless(f"\nJob {job.number}: {label}"), "bold cyan")
    return Naming(label, group=sweep.group(job.sweep))


def _run_shared(sweep: SweepFolder | None, folder: JobFolder, result: dict[str, Any]) -> None:
    """Compute each stage that several of the sweep's jobs need."""
    from inco.job import Job

    if not sweep or len(sweep.overrides) < 2:
        raise UserError("until=shared runs what a sweep's jobs share. Add -m and a sweep.")
    name = HydraConfig.get().job.config_name
    configs = [load(compose(name, overrides), overrides) for overrides in sweep.overrides]
    if configs[0].runtime.nodes > 1:
        raise UserError("until=shared runs on one node. Use slurm=node.")
    for config in (config for config in configs if config.probes):  # the rest depends on them
        Job(config, folder, {"stages": result["stages"]}).run_only(set())
    users = Counter(place for config in configs for place in Job(config, folder, {}).outputs())
    shared = {place for place, count in users.items() if count > 1}
    for config in configs:
        Job(config, folder, {"stages": result["stages"]}).run_only(shared)
    result["status"] = "done"
    terminal.say(f"The store has the {len(shared)} outputs that these jobs share.", "bold")
