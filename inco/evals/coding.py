"""What HumanEval+ and MBPP+ share: evalplus's tests in the sandbox, and pass@k."""

import json
import math
import os
import pickle
import subprocess
from abc import abstractmethod
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from inco.errors import UserError
from inco.evals.protocol import Checked
from inco.evals.sandbox import HOW_TO_GET, Limits, run_python
from inco.evals.scores import Score, percent
from inco.evals.tables import Line
from inco.work import Advance, Row, grouped

K = 10
SOLUTION_SECONDS = 130  # evalplus gives a solution a minute on each of its two sets of tests
MAX_SANDBOXES = 8  # each may take 4 GiB
PROBE = {
    "task_id": "probe",
    "prompt": "",
    "entry_point": "one",
    "canonical_solution": "def one(): return 1",
    "base_input": [[]],
    "plus_input": [[]],
    "atol": 0,
}


def pass_at(k: int, passed: Sequence[bool]) -> float:
    """The chance that k of these samples hold one that passes (Chen et al., 2021)."""
    return 1 - math.comb(len(passed) - sum(passed), k) / math.comb(len(passed), k)


class _HarnessFailed(Exception):
    pass


def run_tests(problem: Row, solutions: Sequence[str]) -> dict[str, Row]:
    """For each solution, whether it passes the original tests, and those of evalplus too."""
    distinct = list(dict.fromkeys(solutions))
    try:
        return _run_harness(problem, distinct)
    except _HarnessFailed:
        if len(distinct) > 1:  # a solution that brings the harness down takes no other with it
            return {code: run_tests(problem, [code])[code] for code in distinct}
        _run_harness(problem, [problem["prompt"] + problem["canonical_solution"]])  # or our fault
        return {distinct[0]: {"passed_base": False, "passed": False}}


def _run_harness(problem: Row, solutions: list[str]) -> dict[str, Row]:
    harness = Path(__file__).with_name("harness.py").read_text(encoding="utf-8")
    limits = Limits(seconds=SOLUTION_SECONDS * (len(solutions) + 1))
    try:
        output = run_python(harness, pickle.dumps((dict(problem), solutions)), limits)
        last_line = output.rpartition("\n")[2]
        return dict(zip(solutions, json.loads(last_line), strict=True))
    except subprocess.TimeoutExpired as error:
        raise _HarnessFailed("out of time") from error
    except json.JSONDecodeError as error:
        raise _HarnessFailed(last_line or "it was killed") from error


class Coding(Checked):
    """The first of `item_files` holds evalplus's problems."""

    @cached_property
    def problems(self) -> dict[str, Row]:
        return {line.text("task_id"): line for line in self.sources.table(self.item_files[0])}

    @abstractmethod
    def program(self, record: Row) -> str:
        """The code that a response amounts to."""

    def with_inputs(self, problem: Row) -> Row:
        """The problem with its inputs as Python values."""
        return problem

    def check(self) -> None:
        if find_spec("evalplus") is None:
            raise UserError(f"{self.name} needs evalplus. Run `pip install -e '.[code]'`.")
        right = str(PROBE["canonical_solution"])
        try:
            marks = _run_harness(PROBE, [right])[right]
        except _HarnessFailed as error:
            raise UserError(f"The sandbox does not start ({error}). {HOW_TO_GET}") from error
        if not marks["passed"]:
            raise UserError(
                "A correct program fails in the sandbox. evalplus needs a hard stack limit of "
                "4 GiB or more (`ulimit -Hs`)."
            )

    def mark(self, records: Sequence[Row], advance: Advance) -> list[Row]:
        self.check()
        records = [r if "solution" in r else r | {"solution": self.program(r)} for r in records]
        tasks, problems, marks = grouped(records, "id"), self.problems, {}

        def test(task: str) -> dict[str, Row]:
            return run_tests(self.with_inputs(problems[task]), [r["solution"] for r in tasks[task]])

        pool = ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), MAX_SANDBOXES))
        try:
            for task, results in zip(tasks, pool.map(test, tasks), strict=True):
                marks[task] = results
                advance(len(marks) / len(tasks))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [row | marks[row["id"]][row["solution"]] for row in records]

    def score(self, records: Sequence[Row]) -> Score:
        """pass@10, or pass@1 if a problem has fewer than 10 samples."""
        tasks = grouped(records, "id")
        k = K if min(map(len, tasks.values())) >= K else 1

        def chances(k: int, mark: str) -> dict[str, float]:
            return {task: pass_at(k, [row[mark] for row in rows]) for task, rows in tasks.items()}

        beside = {
            "pass@1": percent(chances(1, "passed").values()),
            "original_tests": percent(chances(k, "passed_base").values()),
        }
        return Score(metric=f"pass@{k}", values=chances(k, "passed"), beside=beside)

    def read(self, lines: Sequence[Line]) -> list[Row]:
        """evalplus's samples: a whole `solution`, or a `completion` of the problem's prompt."""
        records = []
        for line in lines:
            if (task := line.text("task_id").strip()) not in self.problems:
                raise line.error(f"task_id {task!r} is not one such as {next(iter(self.problems))}")
            start = "" if line.has("solution") else self.problems[task]["prompt"]
            records.append({"id": task, "solution": start + line.text("solution", "completion")})
        return records

    def export(self, records: Sequence[Row], model: str) -> list[Row]:
        return [{"task_id": row["id"], "solution": row["solution"]} for row in records]
