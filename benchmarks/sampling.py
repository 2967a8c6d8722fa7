"""inco's PyTorch sampler beside transformers' `generate`, on the same prompts, in one run.

python benchmarks/sampling.py PROMPTS.jsonl --prompts 48 --tokens 128
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from inco.config.models import ModelConfig
from inco.config.schema import RuntimeConfig
from inco.data.files import File
from inco.data.table import TableDataset
from inco.generation.backends import load_generator
from inco.generation.protocol import Request, Sampling
from inco.hardware import detect
from inco.models.loading import load_chat, load_weights
from inco.models.location import resolve
from inco.store import Store

SAMPLES = 5
SAMPLING = Sampling(temp=0.8, top_p=0.95)


def peer_tokens(
    network: Any, prompts: list[list[int]], tokens: int, stops: frozenset[int], batch: int
) -> int:
    """`generate` on length-sorted, left-padded batches. Returns the tokens written."""
    ordered, written = sorted(prompts, key=len), 0
    for start in range(0, len(ordered), batch):
        rows = ordered[start : start + batch]
        width = len(rows[-1])
        ids = [[0] * (width - len(row)) + row for row in rows]
        mask = [[0] * (width - len(row)) + [1] * len(row) for row in rows]
        output = network.generate(
            torch.tensor(ids, device=network.device),
            attention_mask=torch.tensor(mask, device=network.device),
            do_sample=True,
            temperature=SAMPLING.temp,
            top_p=SAMPLING.top_p,
            top_k=0,
            num_return_sequences=SAMPLES,
            max_new_tokens=tokens,
            eos_token_id=sorted(stops),
        )
        for row in output[:, width:].tolist():
            written += next((i + 1 for i, token in enumerate(row) if token in stops), len(row))
    return written


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--prompts", type=int, default=48)
    parser.add_argument("--skip", type=int, default=0, help="prompts to pass over first")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--peer-batch", type=int, default=12, help="prompts per `generate` call")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()

    machine = detect(RuntimeConfig(backend="torch"))
    model = resolve("model", ModelConfig(name=options.model), Store("outputs/store"), online=True)
    chat = load_chat(model)
    table = TableDataset(source=File(key=None, path=options.file)).load().train
    prompts = [chat.prompt_ids(row["messages"]) for row in table[options.skip :][: options.prompts]]
    peer = load_weights(AutoModelForCausalLM, model, machine.fast_dtype).to(machine.device)
    longest = max(map(len, prompts)) + options.tokens
    sampler = load_generator(model, machine.fast_dtype, machine, max_length=longest)

    ratios = []
    for repeat in range(options.repeats):
        torch.manual_seed(repeat)
        rows = enumerate(prompts * SAMPLES, repeat * len(prompts) * SAMPLES)
        requests = [Request(tokens=ids, max_tokens=options.tokens, seed=seed) for seed, ids in rows]
        start = time.perf_counter()
        outputs = sampler.generate(requests, SAMPLING, chat.stop_ids, lambda share: None)
        middle = time.perf_counter()
        written = peer_tokens(peer, prompts, options.tokens, chat.stop_ids, options.peer_batch)
        ours = sum(map(len, outputs)) / (middle - start)
        theirs = written / (time.perf_counter() - middle)
        ratios.append(ours / theirs)
        print(f"inco {ours:.0f} tokens/s, generate {theirs:.0f} tokens/s, {ratios[-1]:.2f}x")
    print(f"median {statistics.median(ratios):.2f}x ({machine.device}, {machine.fast_dtype})")


if __name__ == "__main__":
    main()
