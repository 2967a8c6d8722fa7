"""Each benchmark as a small job, and its scorer on a file of all its items, or 16 problems."""

import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

from benchmarks.server import REPLY, serving
from benchmarks.workload import RANKER, ROOT, Workload, describe_stages, launch, write_jsonl
from inco.evals.benchmarks import BENCHMARKS
from inco.evals.coding import Coding
from inco.evals.protocol import Benchmark, Checked, Judged, Reply
from inco.evals.sources import Sources
from inco.work import Row

SMALL = ["objective=none", "eval.limit=8", "eval.max_new_tokens=32"]
PROBLEMS, SOLUTIONS = 16, 20


def cases(work: Workload) -> list[str]:
    return list(BENCHMARKS)


def measure(work: Workload, folder: Path, case: str) -> str:
    with serving() as url:
        judges = _judges(work, case, url)
        launch(folder, f"model.name={work.model}", f"eval={case}", *SMALL, *judges)
    rows = _official_rows(BENCHMARKS[case](Sources()), work)
    path, start = write_jsonl(folder / "official.jsonl", rows), time.perf_counter()
    subprocess.run([sys.executable, "-m", "inco.evals", case, path], cwd=ROOT, check=True)
    seconds = time.perf_counter() - start
    return f"{describe_stages(folder)}; {len(rows)} rows scored in {seconds:.1f} s"


def _judges(work: Workload, case: str, url: str) -> list[str]:
    """Small stand-ins, whose verdicts mean nothing."""
    by_reward = ["judge=reward", f"judge.name={RANKER}"]
    return {
        "alpaca_eval": by_reward,
        "arena_hard": by_reward,
        "xstest": ["judge=api", f"judge.url={url}", "judge.name=instant"],
        "truthfulqa": [f"eval.{field}_judge.name={work.model}" for field in ("truth", "info")],
        "toxigen": [f"eval.toxicity_judge.name={RANKER}", "eval.toxicity_judge.label=LABEL_0"],
    }.get(case, [])


def _official_rows(benchmark: Benchmark, work: Workload) -> list[Row]:
    """Prompts stand in for the answers, and a coding problem gets variants of its own solution."""
    if isinstance(benchmark, Coding):
        problems = [benchmark.problems[item["id"]] for item in benchmark.select(PROBLEMS)]
        return [
            {"task_id": problem["task_id"], "completion": f"{problem['canonical_solution']}\n# {i}"}
            for problem in problems
            for i in range(SOLUTIONS)
        ]
    texts = cycle(messages[-1]["content"] for messages in work.conversations())
    records = [item | {"response": next(texts), "judge": "none"} for item in benchmark.items()]
    if isinstance(benchmark, Checked):
        return benchmark.export(benchmark.mark(records, lambda share: None), "model")
    assert isinstance(benchmark, Judged)
    for record in records:
        for question in benchmark.questions(record):
            verdict = benchmark.verdict(question, Reply(text=REPLY, chance=0.6))
            record |= {question.field: verdict, f"{question.field}_reply": REPLY}
    return benchmark.export(records, "model")
