"""The one exception that is shown without a traceback, and the messages that many places share."""

import difflib
import re
from collections.abc import Iterable

# PyTorch, safetensors, Arrow and vLLM each have their own exception, often in another process.
DISK_FULL = re.compile(
    "No space left on device|Disk quota exceeded|PytorchStreamWriter failed writing"
    r"|inline_container.* unexpected pos"
)
OUT_OF_MEMORY = re.compile(
    "out of memory|MemoryError|[Cc]an(no|')t allocate memory|CUBLAS_STATUS_ALLOC_FAILED"
    "|No available memory for the cache|larger than the available KV cache|less than desired GPU"
)
MEMORY_ADVICE = {
    "draft": "Raise runtime.tensor_parallel, lower max_new_tokens, or use external=api",
    "sample": "Lower max_new_tokens or train.max_prompt_length, or set dtype=bfloat16",
    "score": "Set reward.dtype=bfloat16, or lower reward.max_length or max_new_tokens",
    "weigh": "Lower runtime.micro_tokens or train.max_length, or set dtype=bfloat16",
    "train": "Lower runtime.micro_tokens or train.max_length, set runtime.zero=3 on more GPUs or "
    "runtime.activation_checkpointing=true, or add train.lora_rank=16",
    "answer": "Lower eval.max_new_tokens, or set dtype=bfloat16",
    "judge": "Set reward.dtype=bfloat16, or choose a smaller judge.name or judge=api",
}


class UserError(ValueError):
    """Something that the user can put right. The message names the cause and the fix."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The choice nearest to a mistyped word, or all choices if none is near."""
    choices = sorted(choices)
    near = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {near[0]}?" if near else f"Choose from: {', '.join(choices)}."


def shortage(report: str, stage: str = "") -> UserError | None:
    """The message for a full disk or too little memory, if a library's `report` tells of one."""
    if DISK_FULL.search(report):
        return UserError(
            "The disk or your quota is full. Free space, as with `python -m inco.upkeep prune`, or "
            "set store to a larger disk. The same command then resumes."
        )
    if OUT_OF_MEMORY.search(report):
        who = f"The {stage} stage" if stage else "The job"
        return UserError(f"{who} ran out of memory. {memory_advice(stage)}")
    return None


def memory_advice(stage: str) -> str:
    advice = MEMORY_ADVICE.get(stage, "Lower dataset.limit or n_samples")
    return f"{advice}. A rerun keeps what is finished."
