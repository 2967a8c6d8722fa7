"""A stage in a child process: `python -m inco.worker TASK`, as the runner starts it."""

import gc
import importlib
import json
import os
import sys
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from inco.errors import UserError
from inco.hardware import Machine
from inco.process import die_with_driver, keep_freed_memory
from inco.stages.spec import Spec
from inco.work import Event, Work


@dataclass(frozen=True, kw_only=True)
class Task:
    """What the driver hands to its children. They answer in files beside it."""

    module: str
    kind: str
    spec: dict[str, Any]
    out: Path
    scratch: Path
    machine: Machine
    replicas: int


def write_task(path: Path, spec: Spec, work: Work) -> None:
    kind = type(spec)
    task = Task(
        module=kind.__module__,
        kind=kind.__name__,
        spec=as_json(spec),
        out=work.out,
        scratch=work.scratch,
        machine=work.machine,
        replicas=work.replicas,
    )
    path.write_text(json.dumps(as_json(task)))


def as_json(value: object) -> Any:
    return TypeAdapter(type(value)).dump_python(value, mode="json")


def timed_run(spec: Spec, work: Work) -> float:
    """Run a stage in this process. The seconds include loading its model, but no imports."""
    _import(spec.imports)
    keep_freed_memory()
    start = time.perf_counter()
    spec.run(work)
    return time.perf_counter() - start


def _import(modules: tuple[str, ...]) -> None:
    """The libraries' objects are then left out of each stage's garbage collection."""
    known = len(sys.modules)
    for module in modules:
        importlib.import_module(module)
    if len(sys.modules) > known:
        gc.collect()  # so that no garbage is frozen
        gc.freeze()


def _appender(path: Path) -> Callable[[Event], None]:
    def append(event: Event) -> None:
        with path.open("a") as file:
            file.write(json.dumps(asdict(event)) + "\n")

    return append


def main(path: Path) -> None:
    die_with_driver()
    task = TypeAdapter(Task).validate_json(path.read_text())
    kind = getattr(importlib.import_module(task.module), task.kind)
    spec = TypeAdapter(kind).validate_python(task.spec)
    replica = int(os.environ["RANK" if spec.distributed else "INCO_REPLICA"])
    work = Work(
        out=task.out,
        scratch=task.scratch,
        machine=task.machine,
        replica=replica,
        replicas=task.replicas,
        report=_appender(path.with_name(f"{replica}.events")),
    )
    try:
        seconds = timed_run(spec, work)
    except Exception as error:
        text = str(error) if isinstance(error, UserError) else traceback.format_exc()
        suffix = "refusal" if isinstance(error, UserError) else "crash"
        path.with_name(f"{replica}.{suffix}").write_text(text, encoding="utf-8")
        raise
    path.with_name(f"{replica}.seconds").write_text(str(seconds))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
