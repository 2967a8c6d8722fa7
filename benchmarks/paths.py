"""Every other path on a few prompts, in seconds per stage, with the loading of its model."""

import time
from dataclasses import replace
from pathlib import Path

from benchmarks.server import serving
from benchmarks.workload import RANKER, Workload, describe_stages, launch, write_jsonl
from inco.api import Reply, Server, ask_all
from inco.chat import turn
from inco.config.models import ServerConfig

SMALL = ["dataset.limit=8", "train.epochs=1"]
SWEEPS = {
    "strategy": "continuation,on_policy,off_policy,rewriting,hybrid,constrained",
    "objective": "dpo,simpo,wpo,ipo,cpo,kto,orpo,rdpo",
    "train.lora_rank": "16",
}
LORA = "train.lora_rank=16"
JOBS = {
    "the policy": [],
    "360M": ["model.name=HuggingFaceTB/SmolLM2-360M-Instruct"],
    "1.7B, LoRA": ["model.name=HuggingFaceTB/SmolLM2-1.7B-Instruct", LORA],
    "Gemma-2's shape, LoRA": [LORA],
    "1,024-token responses": ["max_new_tokens=1024"],
    "1,500-token prompts": [],
    "256,000 x 2,048, ZeRO-1": ["runtime.zero=1"],
    "256,000 x 2,048, ZeRO-3": ["runtime.zero=3"],
}
CALLS = 2000


def cases(work: Workload) -> list[str]:
    return [*SWEEPS, *JOBS, "API client"]


def measure(work: Workload, folder: Path, case: str) -> str:
    if case == "API client":
        return _api(folder)
    if case in SWEEPS:
        until = "until=pairs" if case == "strategy" else "until=train"
        launch(folder, "-m", f"{case}={SWEEPS[case]}", until, *SMALL, store=work.folder / "paths")
        values = enumerate(SWEEPS[case].split(","))
        return "".join(f"\n    {value:26}{describe_stages(folder / str(i))}" for i, value in values)
    launch(
        folder,
        *_inputs(work, folder, case),
        "eval=none",
        "train.epochs=1",
        "train.warmup=0",
        *JOBS[case],
    )
    return describe_stages(folder, tokens=True)


def _inputs(work: Workload, folder: Path, case: str) -> list[str]:
    if case.startswith("256,000"):  # so narrow a model that logits would be most of its memory
        chosen, rejected = (word * 2100 for word in ("yes ", "no "))
        path = write_jsonl(
            folder / "in.jsonl", [{"prompt": "Hi", "chosen": chosen, "rejected": rejected}]
        )
        model = _gemma(work, folder, hidden_size=64, intermediate_size=256, head_dim=8)
        return [f"model.name={model}", "dataset=pairs", f"dataset.path={path}"]
    texts = [messages[-1]["content"] for messages in replace(work, prompts=400).conversations()]
    if case == "1,500-token prompts":
        texts = ["\n".join(texts[start::4])[:6000] for start in range(4)]
    path = write_jsonl(folder / "in.jsonl", [{"prompt": text} for text in texts[:4]])
    name = _gemma(work, folder) if case.startswith("Gemma") else work.model
    scored = ["reward=classifier", f"reward.name={RANKER}", "strategy=on_policy"]
    given = [f"model.name={name}", "dataset=file", f"dataset.path={path}", "max_new_tokens=32"]
    own = {setting.split("=")[0] for setting in JOBS[case]}
    return [setting for setting in scored + given if setting.split("=")[0] not in own]


def _gemma(work: Workload, folder: Path, **sizes: int) -> Path:
    """Two of Gemma-2-2B's 26 layers and its 256,000 tokens, with random weights."""
    from transformers import AutoModelForCausalLM, AutoTokenizer, Gemma2Config

    # With larger weights, the tied head would repeat the last token for ever.
    config = Gemma2Config(num_hidden_layers=2, initializer_range=0.001, **sizes)
    AutoModelForCausalLM.from_config(config, dtype="bfloat16").save_pretrained(folder / "gemma")
    AutoTokenizer.from_pretrained(work.model).save_pretrained(folder / "gemma")
    return folder / "gemma"


def _api(folder: Path) -> str:
    with serving() as url:
        config = ServerConfig(url=url, name="instant")
        calls = [{"messages": [turn("user", "Hi")], "seed": seed} for seed in range(CALLS)]
        start = time.perf_counter()
        replies = ask_all(Server.of("external", config), calls, folder, bool, lambda share: None)
        seconds = time.perf_counter() - start
    assert all(isinstance(reply, Reply) for reply in replies)
    return f"{CALLS / seconds:.0f} calls/s"
