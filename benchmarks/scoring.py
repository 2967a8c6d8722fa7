"""A reward per sample, from the policy's backbone under a random head.

Loading is not timed, nor is a first pass, which reads the weights from the disk.
"""

import time
from pathlib import Path
from statistics import fmean

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer, pipeline

from benchmarks.workload import Timing, Workload, hardware, located
from inco.chat import turn
from inco.rewards.classifier import Classifier

PIPELINE_BATCH = 8


def inco(work: Workload, folder: Path, seed: int) -> Timing:
    device, dtype = hardware()
    reward = Classifier(located(_reward_model(work), work.folder), None, dtype, device)
    items = [({"messages": turns[:-1]}, turns[-1]["content"]) for turns in _dialogues(work)]
    reward.score(items[:1], lambda share: None)
    start = time.perf_counter()
    return _timing(start, [row["reward"] for row in reward.score(items, lambda share: None)])


@torch.inference_mode()
def one_at_a_time(work: Workload, folder: Path, seed: int) -> Timing:
    (device, dtype), name = hardware(), _reward_model(work)
    network = AutoModelForSequenceClassification.from_pretrained(name, dtype=dtype).to(device)
    tokenizer, dialogues = AutoTokenizer.from_pretrained(name), _dialogues(work)
    network(**tokenizer("Hi", return_tensors="pt").to(device))
    start = time.perf_counter()
    inputs = (tokenizer.apply_chat_template(turns, return_tensors="pt") for turns in dialogues)
    return _timing(start, [network(**one.to(device)).logits.item() for one in inputs])


def batched_pipeline(work: Workload, folder: Path, seed: int) -> Timing:
    device, dtype = hardware()
    score = pipeline("text-classification", _reward_model(work), dtype=dtype, device=device)
    score("Hi")
    dialogues, start = _dialogues(work), time.perf_counter()
    texts = score.tokenizer.apply_chat_template(dialogues, tokenize=False)
    ordered = sorted(texts, key=lambda text: len(score.tokenizer.encode(text)))
    options = {"function_to_apply": "none", "add_special_tokens": False}
    results = score(ordered, batch_size=PIPELINE_BATCH, **options)
    return _timing(start, [result["score"] for result in results])


def _reward_model(work: Workload) -> str:
    if not (folder := work.folder / "reward").is_dir():
        torch.manual_seed(0)
        tokenizer = AutoTokenizer.from_pretrained(work.model)
        tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
        options = {"num_labels": 1, "pad_token_id": tokenizer.pad_token_id}
        network = AutoModelForSequenceClassification.from_pretrained(work.model, **options)
        network.save_pretrained(folder)
        tokenizer.save_pretrained(folder)
    return str(folder)


def _dialogues(work: Workload) -> list[list[dict[str, str]]]:
    rows = zip(work.conversations(), work.responses(), strict=True)
    return [[*prompt, turn("assistant", text)] for prompt, texts in rows for text in texts]


def _timing(start: float, rewards: list[float]) -> Timing:
    return Timing(time.perf_counter() - start, len(rewards), f"mean reward {fmean(rewards):.3f}")
