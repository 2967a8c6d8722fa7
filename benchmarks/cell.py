"""One cell of the sweep as a user's script: python -m benchmarks.cell SETTINGS.json PREFIX TEMP.

It drafts only the prefix, and evaluates the untrained model in the first cell alone.
"""

import json
import sys
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from benchmarks.peers import Writer, preference, sampled, train_dpo
from benchmarks.workload import RANKER, SAMPLES, TEMP, TOP_P
from inco.process import keep_freed_memory


def responses(job: SimpleNamespace, prefix: int, temp: float) -> list[str]:
    external = Writer(job.external, job.device, job.dtype)
    asked = [external.chat(messages) for messages in job.train]
    drafts = external.texts(
        external.write(asked, job.batch, SAMPLES, **sampled(TEMP, TOP_P, prefix))
    )
    del external
    policy = Writer(job.model, job.device, job.dtype)
    begun = [policy.chat(job.train[i // SAMPLES]) + draft for i, draft in enumerate(drafts)]
    rests = policy.write(begun, job.batch * SAMPLES, **sampled(temp, TOP_P, job.tokens - prefix))
    return [draft + rest for draft, rest in zip(drafts, policy.texts(rests), strict=True)]


def answers(job: SimpleNamespace, name: str) -> list[str]:
    writer = Writer(name, job.device, job.dtype)
    asked = [writer.chat(messages) for messages in job.heldout]
    options = {"do_sample": False, "max_new_tokens": job.tokens}
    return writer.texts(writer.write(asked, job.batch * SAMPLES, **options))


def main(settings: Path, prefix: int, temp: float) -> None:
    job = SimpleNamespace(**json.loads(settings.read_text()))
    if job.tuned:
        keep_freed_memory()  # as inco's jobs do
    tokenizer = AutoTokenizer.from_pretrained(RANKER)
    ranker = AutoModelForSequenceClassification.from_pretrained(RANKER).to(job.device)

    @torch.inference_mode()
    def rewards(messages: list[dict[str, str]], texts: list[str]) -> list[float]:
        asked = [messages[-1]["content"]] * len(texts)
        inputs = tokenizer(asked, texts, padding=True, truncation=True, return_tensors="pt")
        return ranker(**inputs.to(job.device)).logits[:, 0].tolist()

    def evaluate(name: str) -> float:
        written = zip(job.heldout, answers(job, name), strict=True)
        return fmean(rewards(messages, [text])[0] for messages, text in written)

    texts, pairs = responses(job, prefix, temp), []
    for index, messages in enumerate(job.train):
        own = texts[index * SAMPLES : (index + 1) * SAMPLES]
        ranked = sorted(zip(rewards(messages, own), own, strict=True))
        if ranked[-1][0] > ranked[0][0]:
            pairs.append(preference(messages, ranked[-1][1], ranked[0][1]))
    out = settings.with_name(f"{prefix}-{temp}")
    train_dpo(job.model, pairs, out, per_device_train_batch_size=job.step, learning_rate=job.lr)
    if not (base := settings.with_name("base.json")).is_file():
        base.write_text(json.dumps(evaluate(job.model)))
    (out / "result.json").write_text(json.dumps({"score": evaluate(str(out)), "pairs": len(pairs)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
