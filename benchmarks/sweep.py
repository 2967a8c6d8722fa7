"""Three prefixes by three temperatures, from an empty store to held-out scores, with imports."""

import json
import subprocess
import sys
import time
from itertools import product
from pathlib import Path

from benchmarks.workload import RANKER, ROOT, Timing, Workload, hardware, launch, read_jsonl

PREFIXES, TEMPS = (2, 4, 8), (0.5, 0.6, 0.7)
STEP, LR = 4, 2e-5  # the default job's


def inco(work: Workload, folder: Path, seed: int) -> Timing:
    start = time.perf_counter()
    launch(
        folder,
        "-m",
        f"prefix={','.join(map(str, PREFIXES))}",
        f"temp={','.join(map(str, TEMPS))}",
        f"model.name={work.model}",
        f"external.name={work.external}",
        "dataset=file",
        f"dataset.path={work.file}",
        f"dataset.limit={work.sweep_prompts}",
        f"eval.limit={work.sweep_prompts}",
        "eval.temp=0",
        f"max_new_tokens={work.sweep_tokens}",
        "reward=classifier",
        f"reward.name={RANKER}",
        "weigh_prompts=1",  # the scripts compute no consistency weights
        f"train.batch_size={STEP}",
        f"train.lr={LR}",
        "train.epochs=1",
        f"seed={seed}",
    )
    seconds = time.perf_counter() - start
    samples, answers = (
        read_jsonl(folder / "0" / f"{name}.jsonl") for name in ("samples", "answers")
    )
    prompts = {
        "train": list({row["prompt"]: row["messages"] for row in samples}.values()),
        "heldout": [[{"role": "user", "content": row["prompt"]}] for row in answers],
    }
    (work.folder / "sweep.json").write_text(json.dumps(prompts))
    pairs = sum(len(read_jsonl(path)) for path in folder.glob("*/pairs.jsonl"))
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "inco.sweep", folder], cwd=ROOT, check=True)
    return Timing(
        seconds, check=f"{pairs} pairs; the report alone {time.perf_counter() - start:.1f} s"
    )


def scripts(work: Workload, folder: Path, seed: int) -> Timing:
    """On the prompts that inco's side has used."""
    device, dtype = hardware()
    settings = json.loads((work.folder / "sweep.json").read_text())
    settings |= {"model": work.model, "external": work.external, "device": device, "dtype": dtype}
    settings |= {"tokens": work.sweep_tokens, "batch": work.peer_batch, "step": STEP, "lr": LR}
    settings["tuned"] = work.tuned_peers
    (path := folder / "settings.json").write_text(json.dumps(settings))
    start = time.perf_counter()
    for cell in product(PREFIXES, TEMPS):
        command = [sys.executable, "-m", "benchmarks.cell", str(path), *map(str, cell)]
        subprocess.run(command, cwd=ROOT, check=True)
    pairs = sum(json.loads(file.read_text())["pairs"] for file in folder.glob("*/result.json"))
    return Timing(time.perf_counter() - start, check=f"{pairs} pairs")
