"""Reference scores and one epoch of DPO, from loading the model to saving it. Imports aside."""

import json
import time
from pathlib import Path
from statistics import fmean
from typing import Any

import deepspeed  # noqa: F401 - TRL's trainer would import it on the clock

from benchmarks.peers import preference, train_dpo
from benchmarks.workload import (
    Timing,
    Workload,
    hardware,
    launch,
    read_jsonl,
    stage_seconds,
    write_jsonl,
)

BATCH, LR, MAX_LENGTH = 8, 1e-6, 1024  # TRL's defaults


def inco(work: Workload, folder: Path, seed: int) -> Timing:
    path = write_jsonl(folder / "given.jsonl", _pairs(work))
    recipe = {"epochs": 1, "batch_size": BATCH, "lr": LR, "warmup": 0, "max_length": MAX_LENGTH}
    launch(
        folder,
        f"model.name={work.model}",
        "dataset=pairs",
        f"dataset.path={path}",
        f"seed={seed}",
        f"train.max_prompt_length={MAX_LENGTH - 1}",
        *(f"train.{key}={value}" for key, value in recipe.items()),
    )
    pairs = json.loads((folder / "result.json").read_text())["data"]["pairs"]
    loss = fmean(step["loss"] for step in read_jsonl(folder / "curves.jsonl"))
    return Timing(sum(stage_seconds(folder).values()), pairs, f"{pairs} pairs, loss {loss:.2f}")


def trl_defaults(work: Workload, folder: Path, seed: int) -> Timing:
    return _trl(work, folder, seed=seed)


def trl_fastest(work: Workload, folder: Path, seed: int) -> Timing:
    """The least padding, no checkpointing, and bfloat16 weights with no float32 copy."""
    device, dtype = hardware()
    micro, attention = (1, "eager") if device == "cpu" else (BATCH, "sdpa")
    return _trl(
        work,
        folder,
        seed=seed,
        model_init_kwargs={"dtype": dtype, "attn_implementation": attention},
        bf16=False,  # the weights are so already, and autocast only costs time
        gradient_checkpointing=False,
        pad_to_multiple_of=None,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=BATCH // micro,
    )


def _trl(work: Workload, folder: Path, **settings: Any) -> Timing:
    pairs, start = _pairs(work), time.perf_counter()
    loss = train_dpo(work.model, pairs, folder, **settings)
    return Timing(time.perf_counter() - start, len(pairs), f"{len(pairs)} pairs, loss {loss:.2f}")


def _pairs(work: Workload) -> list[dict[str, Any]]:
    """A prompt's first two different responses."""
    distinct = (list(dict.fromkeys(filter(None, texts))) for texts in work.responses())
    rows = zip(work.conversations(), distinct, strict=True)
    return [preference(prompt, *two[:2]) for prompt, two in rows if len(two) > 1][: work.pairs]
