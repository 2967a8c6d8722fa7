"""Bringing one stage's output into the store: here, in child processes, or not at all."""

import gc
import json
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from importlib.metadata import distributions
from pathlib import Path

from inco.errors import UserError, memory_advice, shortage
from inco.hardware import Machine
from inco.process import LOOPBACK, Child, as_only_rank, return_freed_memory, run_children
from inco.seals import RECORD, Superseded, intact, publishing
from inco.stages.spec import Spec
from inco.store import Artifact, digest, lease, set_aside, write_json
from inco.work import Event, Work
from inco.worker import as_json, timed_run, write_task

LIBRARIES = ("torch", "transformers", "trl", "peft", "deepspeed", "vllm", "lm_eval", "evalplus")
STARTED = time.time()
DAMAGED = "Its stored output is damaged, or its input has changed, so it is computed again."


class _Done(Exception):
    pass


@dataclass(frozen=True)
class Runner:
    machine: Machine
    log: Path
    """Takes the children's output."""

    def ensure(self, spec: Spec, output: Artifact, report: Callable[[Event], None]) -> float | None:
        """The seconds that the stage took, or None if the store had its output."""
        waiting = Event(note=f"Waiting for another job's work on this ({output.path}.lease).")
        while not output.done:
            with _explained(output), suppress(Superseded), lease(output, lambda: report(waiting)):
                if output.done:
                    break
                if any(o.path.is_dir() and not intact(o.path) for o in (output, *output.parts)):
                    kept = set_aside(output)
                    report(Event(note=DAMAGED + (f" The old one is now {kept}." if kept else "")))
                return self._compute(spec, output, report)
        return None

    def join(self, spec: Spec, output: Artifact) -> None:
        """Lend this node's ranks to a distributed stage that node 0 runs and publishes."""

        def leave_if_done() -> None:
            if output.done:  # by another job, so node 0 will not come
                raise _Done
            with suppress(FileNotFoundError):
                failed = self._notice(output).stat().st_mtime
                if "SLURM_STEP_ID" in os.environ or failed > STARTED:  # and not in an earlier run
                    raise UserError("The job has failed on node 0. Its output gives the cause.")

        with suppress(_Done):
            leave_if_done()
            work = Work(out=output.scratch, scratch=output.scratch, machine=self.machine)
            self._in_children(spec, work, leave_if_done)

    def dismiss(self, output: Artifact) -> None:
        """Tell the nodes that wait to `join` a stage that node 0 will not come."""
        with suppress(OSError):  # the job's own error matters more
            output.scratch.mkdir(parents=True, exist_ok=True)
            self._notice(output).touch()

    def _notice(self, output: Artifact) -> Path:
        """Under Slurm its name tells this run from earlier ones, so no clocks need agree."""
        run = [os.environ.get(f"SLURM_{name}") for name in ("JOB_ID", "STEP_ID", "RESTART_COUNT")]
        return output.scratch / f"failed-{digest([self.machine.master, self.machine.port, run])}"

    def _compute(self, spec: Spec, output: Artifact, report: Callable[[Event], None]) -> float:
        with publishing(output.path, output.scratch, output.inputs) as out:
            work = Work(out=out, scratch=output.scratch, machine=self.machine, report=report)
            run = self._in_children if self._needs_children(spec) else _in_driver
            seconds = run(spec, work)
            record = {
                "spec": as_json(spec),
                "seconds": seconds,
                "machine": as_json(self.machine),
                "versions": {d.name: d.version for n in LIBRARIES for d in distributions(name=n)},
            }
            write_json(out / RECORD, record)
            spec.finish(work)
        return seconds

    def _needs_children(self, spec: Spec) -> bool:
        machine = self.machine
        if spec.distributed:  # ZeRO-3 patches PyTorch itself
            return machine.isolate or machine.world > 1 or machine.zero == 3
        return machine.isolate and spec.gpus(machine) > 0

    def _in_children(
        self, spec: Spec, work: Work, watch: Callable[[], None] | None = None
    ) -> float:
        with tempfile.TemporaryDirectory(prefix="inco-") as name, ExitStack() as stack:
            folder = Path(name)
            module = ["inco.worker", str(folder / "task.json")]
            children = self._ranks(module) if spec.distributed else self._replicas(spec, module)
            count = self.machine.world if spec.distributed else len(children)
            write_task(folder / "task.json", spec, replace(work, replicas=count))
            # Ranks move in step, so the first speaks for all.
            speakers = range(1 if spec.distributed else count)
            feeds = [stack.enter_context((folder / f"{i}.events").open("a+")) for i in speakers]
            relay = _Relay([feed.read for feed in feeds], work.report)
            logged = self.log.stat().st_size if self.log.exists() else 0
            if status := run_children(children, self.log, watch or relay.poll):
                raise self._failure(folder, status, work.scratch.parent.name, logged)
            return max(float(file.read_text()) for file in folder.glob("*.seconds"))

    def _ranks(self, module: list[str]) -> list[Child]:
        """This node's, under torchrun."""
        machine = self.machine
        env = {"DS_ACCELERATOR": machine.training_device}
        if machine.nodes == 1:  # on a free port, so that jobs can share a host
            place, env = ["--standalone", "--local-addr=127.0.0.1"], env | LOOPBACK
        else:  # the others wait for node 0, which may sample for days
            place = [f"--nnodes={machine.nodes}", f"--node-rank={machine.node}"]
            place += [f"--master-addr={machine.master}", f"--master-port={machine.port}"]
            place += [f"--rdzv-conf=timeout={20 * 86400 if machine.node else 900}"]
        if machine.ranks > 1 and "OMP_NUM_THREADS" not in os.environ:  # torchrun would set 1
            cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
            env["OMP_NUM_THREADS"] = str(max(cores // machine.ranks, 1))
        torchrun = ["-m", "torch.distributed.run", *place, f"--nproc-per-node={machine.ranks}"]
        return [Child([*torchrun, "-m", *module], env)]

    def _replicas(self, spec: Spec, module: list[str]) -> list[Child]:
        """As many copies of the model as the GPUs hold, each with its own shards."""
        gpus, each = self.machine.gpus, spec.gpus(self.machine)
        shares = [gpus[start : start + each] for start in range(0, len(gpus) - each + 1, each)]
        return [
            Child(
                ["-m", *module], {"INCO_REPLICA": str(i), "CUDA_VISIBLE_DEVICES": ",".join(share)}
            )
            for i, share in enumerate(shares or [()])
        ]

    def _failure(self, folder: Path, status: int, stage: str, logged: int) -> Exception:
        if refusal := next(folder.glob("*.refusal"), None):
            return UserError(refusal.read_text(encoding="utf-8"))
        with self.log.open("rb") as log:  # vLLM's engine gives its cause only here
            log.seek(max(logged, self.log.stat().st_size - 2**16))
            if lack := shortage(log.read().decode(errors="replace"), stage):
                return lack
        if crashes := sorted(folder.glob("*.crash"), key=lambda file: file.stat().st_mtime_ns):
            return RuntimeError(f"A worker failed:\n{crashes[0].read_text(encoding='utf-8')}")
        return UserError(
            f"A worker ended with status {status} and no error of its own; see {self.log}. The "
            f"system may have killed it for its memory. {memory_advice(stage)}"
        )


@contextmanager
def _explained(output: Artifact) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        store = output.path.parent.parent
        if isinstance(error, PermissionError) and str(store) in str(error.filename):
            raise UserError(
                f"store={store} cannot be written: {error}. Set store to a folder that you can "
                "write to. A shared one needs a common group and `umask 002`."
            ) from error
        if lack := shortage(traceback.format_exc(), output.path.parent.name):
            raise lack from error
        raise


class _Relay:
    """Passes the children's events on, with their progress averaged."""

    def __init__(self, feeds: list[Callable[[], str]], report: Callable[[Event], None]) -> None:
        self._feeds, self._report = feeds, report
        self._partial = [""] * len(feeds)
        self._done = [0.0] * len(feeds)

    def poll(self) -> None:
        for index, read in enumerate(self._feeds):
            *lines, self._partial[index] = (self._partial[index] + read()).split("\n")
            for event in (Event(**json.loads(line)) for line in lines):
                if event.done is not None:
                    self._done[index] = event.done
                    event = replace(event, done=sum(self._done) / len(self._done))
                self._report(event)


def _in_driver(spec: Spec, work: Work) -> float:
    with as_only_rank() if spec.distributed else nullcontext():
        seconds = timed_run(spec, work)
    if spec.imports:  # collecting is slow once torch is imported, and only models leave cycles
        gc.collect()
    return_freed_memory()
    return seconds
