"""Five samples per prompt. Loading is not timed, nor is a first pass over the weights."""

import json
import time
from pathlib import Path

import torch
from transformers import ContinuousBatchingConfig, GenerationConfig

from benchmarks.peers import Writer, sampled
from benchmarks.workload import SAMPLES, TEMP, TOP_P, Timing, Workload, hardware, located
from inco.config.schema import RuntimeConfig
from inco.generation.backends import load_generator
from inco.generation.protocol import Request, Sampling
from inco.hardware import detect
from inco.models.loading import load_chat

PAGE = 32  # tokens; the default of 256 is for a GPU's kernels


def inco(work: Workload, folder: Path, seed: int) -> Timing:
    model, machine = located(work.model, work.folder), detect(RuntimeConfig())
    chat = load_chat(model)
    prompts = [chat.prompt_ids(messages) for messages in work.conversations()]
    longest = max(map(len, prompts)) + work.tokens
    generator = load_generator(model, machine.fast_dtype, machine, max_length=longest)
    rows = enumerate((ids for ids in prompts for _ in range(SAMPLES)), seed << 32)
    requests = [Request(tokens=ids, max_tokens=work.tokens, seed=index) for index, ids in rows]
    generator.next_logps(prompts[:1], [0], lambda share: None)
    sampling, start = Sampling(temp=TEMP, top_p=TOP_P), time.perf_counter()
    outputs = generator.generate(requests, sampling, chat.stop_ids, lambda share: None)
    timing = _timing(start, outputs, work)
    if not seed:
        texts = list(map(chat.text, outputs))
        by_prompt = [texts[i : i + SAMPLES] for i in range(0, len(texts), SAMPLES)]
        (work.folder / "responses.json").write_text(json.dumps(by_prompt))
    return timing


def generate(work: Workload, folder: Path, seed: int) -> Timing:
    writer = Writer(work.model, *hardware())
    texts = list(map(writer.chat, work.conversations()))
    writer.write(texts[:1], 1, max_new_tokens=1)
    torch.manual_seed(seed)
    start = time.perf_counter()
    outputs = writer.write(texts, work.peer_batch, SAMPLES, **sampled(TEMP, TOP_P, work.tokens))
    return _timing(start, outputs, work)


def generate_batch(work: Workload, folder: Path, seed: int) -> Timing:
    writer = Writer(work.model, *hardware())
    texts = list(map(writer.chat, work.conversations()))
    writer.write(texts[:1], 1, max_new_tokens=1)
    prompts = writer.tokenizer(texts, add_special_tokens=False)["input_ids"]
    config = GenerationConfig(
        eos_token_id=writer.network.generation_config.eos_token_id,
        num_return_sequences=SAMPLES,
        **sampled(TEMP, TOP_P, work.tokens),
    )
    batching = ContinuousBatchingConfig(seed=seed)
    if not torch.cuda.is_available():  # it would take most of the machine's memory
        pages = SAMPLES * sum((len(ids) + work.tokens) // PAGE + 1 for ids in prompts)
        batching = ContinuousBatchingConfig(
            seed=seed, page_size=PAGE, num_blocks=pages, max_batch_tokens=512
        )
    start = time.perf_counter()
    results = writer.network.generate_batch(prompts, config, batching).values()
    assert len(results) == SAMPLES * len(prompts)
    assert not any(result.error for result in results)
    return _timing(start, [result.generated_tokens for result in results], work)


def _timing(start: float, outputs: list[list[int]], work: Workload) -> Timing:
    seconds, tokens = time.perf_counter() - start, sum(map(len, outputs))
    ended = sum(len(output) < work.tokens for output in outputs) / len(outputs)
    check = f"{tokens / seconds:.0f} tokens/s, {tokens / len(outputs):.0f} each, {ended:.0%} ended"
    return Timing(seconds, tokens, check)
