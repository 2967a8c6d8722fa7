"""The default job from an empty store, and how long a user then waits for the quick commands."""

import json
import time
from pathlib import Path

from benchmarks.contest import spread
from benchmarks.workload import Workload, describe_stages, launch

REPEATS = 5
QUICK = {
    "--help": ["--help"],
    "until=plan": ["until=plan"],
    "the default job, cached": [],
    "the plan of Table 1": ["-m", "sweep=table1", "until=plan"],
}


def cases(work: Workload) -> list[str]:
    return ["the default job", *QUICK]


def measure(work: Workload, folder: Path, case: str) -> str:
    def seconds(run: int) -> float:
        start = time.perf_counter()
        launch(folder / str(run), *QUICK.get(case, []), store=work.folder / "default")
        return time.perf_counter() - start

    if case in QUICK:
        seconds(REPEATS)  # fills the store, if no earlier case has
        return f"{spread([seconds(run) for run in range(REPEATS)], 2)} s"
    total = seconds(0)
    heldout = json.loads((folder / "0" / "result.json").read_text())["eval"]["heldout"]
    scores = f"score {heldout['base']:.3f} to {heldout['score']:.3f}"
    return f"{total:.0f} s: {describe_stages(folder / '0')}; {scores}"
