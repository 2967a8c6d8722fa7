"""Each side in a fresh process, so that none inherits another's memory or warm caches."""

import os
import resource
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.workload import Timing, Workload
from inco.process import keep_freed_memory


def compare(part: str, sides: list[str], work: Workload, rounds: int) -> None:
    """The first side is inco. A ratio is taken within a round, as a machine's speed drifts."""
    runs = [[run_side(part, side, work, seed) for side in sides] for seed in range(rounds)]
    print(f"\n{part}" + f": median (least to most) of {rounds} rounds" * (rounds > 1))
    for index, side in enumerate(sides):
        timings, peaks = zip(*(run[index] for run in runs), strict=True)
        ratios = [_rate(run[0][0]) / _rate(run[index][0]) for run in runs]
        ratio = f"inco is {spread(ratios, 2)} times as fast" if index else ""
        seconds = spread([timing.seconds for timing in timings], 1)
        print(f"  {side:17}{seconds + ' s':27}{max(peaks):4.1f} GB  {ratio:48}", end="")
        print("; ".join(dict.fromkeys(timing.check for timing in timings)), flush=True)


def survey(part: str, work: Workload, wanted: list[str]) -> None:
    """The module's `cases` names them, and its `measure` gives a line of text for each."""
    print(f"\n{part}")
    for case in import_module(f"benchmarks.{part}").cases(work):
        if any(text in case for text in wanted):
            line, peak = run_side(part, "measure", work, case)
            print(f"  {case:28}{peak:4.1f} GB  {line}", flush=True)


def run_side(part: str, side: str, work: Workload, argument: int | str) -> tuple[Any, float]:
    """What the side returns, and the peak resident GB of its largest process."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_in_child, part, side, work, argument).result()


def spread(values: list[float], digits: int) -> str:
    middle, least, most = (f"{pick(values):.{digits}f}" for pick in (median, min, max))
    return f"{middle} ({least} to {most})" if len(values) > 1 else middle


def _rate(timing: Timing) -> float:
    return timing.work / timing.seconds


def _in_child(part: str, side: str, work: Workload, argument: int | str) -> tuple[Any, float]:
    with (work.folder / "log").open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    if work.tuned_peers or side in ("inco", "measure"):
        keep_freed_memory()  # as inco's jobs do
    else:
        del os.environ["THP_MEM_ALLOC_ENABLE"]
    run: Callable[..., Any] = getattr(import_module(f"benchmarks.{part}"), side)
    with tempfile.TemporaryDirectory(dir=work.folder) as folder:
        result = run(work, Path(folder), argument)
    own, children = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return result, max(own.ru_maxrss, children.ru_maxrss) / (
        1e9 if sys.platform == "darwin" else 1e9 / 1024
    )
