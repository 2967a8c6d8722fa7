"""Runs inside the sandbox, where inco cannot be imported: one problem's solutions, by evalplus."""

import json
import os
import pickle
import resource
import sys
from typing import Any

from evalplus.eval import PASS, untrusted_check
from evalplus.eval._special_oracle import MBPP_OUTPUT_NOT_NONE_TASKS
from evalplus.gen.util import trusted_exec

# evalplus 0.3.1 never records a pass for HumanEval/32, so its test is put as a function here.
IS_ROOT = """
def is_root(xs):
    from evalplus.eval._special_oracle import _poly
    return bool(abs(_poly(list(xs), find_zero(xs))) <= {atol})
"""


def passes(problem: dict[str, Any], solutions: list[str], tests: str) -> list[bool]:
    inputs, entry_point, atol = problem[f"{tests}_input"], problem["entry_point"], problem["atol"]
    dataset = problem["task_id"].split("/")[0].lower()
    expected, seconds = trusted_exec(
        problem["prompt"] + problem["canonical_solution"],
        inputs,
        entry_point,
        record_time=True,
        output_not_none=dataset == "mbpp" and entry_point in MBPP_OUTPUT_NOT_NONE_TASKS,
    )
    if entry_point == "find_zero":
        solutions = [solution + IS_ROOT.format(atol=atol) for solution in solutions]
        entry_point, expected, atol = "is_root", [True] * len(inputs), 0
    return [
        untrusted_check(dataset, code, inputs, entry_point, expected, atol, seconds, True)[0]
        == PASS
        for code in solutions
    ]


def main() -> None:
    problem, solutions = pickle.load(sys.stdin.buffer)
    os.environ["EVALPLUS_MAX_MEMORY_BYTES"] = str(resource.getrlimit(resource.RLIMIT_AS)[0])
    with os.fdopen(os.dup(1), "w") as result, open(os.devnull, "w") as nowhere:  # noqa: PTH123
        for stream in (1, 2):  # what a solution prints must not reach the driver
            os.dup2(nowhere.fileno(), stream)
        base = dict(zip(solutions, passes(problem, solutions, "base"), strict=True))
        hopeful = [solution for solution in solutions if base[solution]]
        plus = dict(zip(hopeful, passes(problem, hopeful, "plus") if hopeful else [], strict=True))
        marks = [{"passed_base": base[code], "passed": plus.get(code, False)} for code in solutions]
        json.dump(marks, result)


if __name__ == "__main__":
    main()
