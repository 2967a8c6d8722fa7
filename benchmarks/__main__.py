"""Runs each peer and inco in turn on the same work: times, ratios and peak host memory."""

import argparse
import os
import shutil
import tempfile
from dataclasses import fields
from pathlib import Path

from benchmarks import contest
from benchmarks.workload import Workload
from inco.process import set_environment

CONTESTS = {
    "sampling": ["inco", "generate", "generate_batch"],
    "scoring": ["inco", "one_at_a_time", "batched_pipeline"],
    "training": ["inco", "trl_defaults", "trl_fastest"],
    "sweep": ["inco", "scripts"],
}
SURVEYS = ("commands", "paths", "evaluation", "scale")
"""inco alone."""


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add, parts = parser.add_argument, [*CONTESTS, *SURVEYS]
    add("file", type=lambda name: Path(name).resolve(), help="prompts, as for dataset=file")
    add("--only", nargs="+", choices=parts, default=parts, help="the parts to run")
    add("--without", nargs="+", default=[], help="peers to leave out")
    add("--cases", nargs="+", default=[""], help="run a survey's cases that contain one of these")
    add("--tuned-peers", action="store_true", help="give them inco's settings of the allocator")
    add("--rounds", type=int, default=2, help="of each contest")
    add("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="the policy")
    add("--external", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="the sweep's")
    add("--prompts", type=int, default=24, help="to sample and score")
    add("--tokens", type=int, default=256, help="a response's limit")
    add("--pairs", type=int, default=16, help="to train on; at most --prompts")
    add("--peer-batch", type=int, default=12, help="prompts per call of `generate`")
    add("--sweep-prompts", type=int, default=8, help="to train on, and as many held out")
    add("--sweep-tokens", type=int, default=48, help="a response's limit in the sweep")
    add("--scale", type=int, nargs="+", default=[60_000], help="synthetic prompts, with 5 samples")
    add("--scale-tokens", type=int, default=400, help="per synthetic response; a prompt has half")
    return parser.parse_args()


def main() -> None:
    given, folder = options(), Path(tempfile.mkdtemp(prefix="inco-benchmarks-"))
    set_environment()  # for the peers too
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    os.environ["CUDA_VISIBLE_DEVICES"] = first_gpu  # the peers use no more
    vars(given)["folder"] = folder
    work = Workload(**{field.name: getattr(given, field.name) for field in fields(Workload)})
    print(f"The libraries write to {folder / 'log'}, which is kept if something fails.", flush=True)
    for part in (part for part in (*CONTESTS, *SURVEYS) if part in given.only):
        if part in SURVEYS:
            contest.survey(part, work, given.cases)
            continue
        if part in ("scoring", "training") and not (folder / "responses.json").is_file():
            contest.run_side("sampling", "inco", work, 0)
        sides = [side for side in CONTESTS[part] if side == "inco" or side not in given.without]
        contest.compare(part, sides, work, given.rounds)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
