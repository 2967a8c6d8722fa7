"""What a user of transformers and TRL would write. Nothing here comes from inco."""

from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import DPOConfig, DPOTrainer


class Writer:
    def __init__(self, name: str, device: str, dtype: str) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token
        self.network = AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device)

    def chat(self, messages: list[dict[str, str]]) -> str:
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True
        )

    def write(
        self, texts: list[str], batch: int, samples: int = 1, **options: Any
    ) -> list[list[int]]:
        """`generate` on length-sorted batches. Each text's samples, with their end token."""
        ids = self.tokenizer(texts, add_special_tokens=False)["input_ids"]
        order = sorted(range(len(ids)), key=lambda index: len(ids[index]))
        ends = torch.tensor(self.network.generation_config.eos_token_id).flatten().tolist()
        written: list[list[list[int]]] = [[] for _ in texts]
        for start in range(0, len(order), batch):
            part = order[start : start + batch]
            inputs = self.tokenizer.pad({"input_ids": [ids[i] for i in part]}, return_tensors="pt")
            output = self.network.generate(
                **inputs.to(self.network.device), num_return_sequences=samples, **options
            )
            for place, row in enumerate(output[:, inputs["input_ids"].shape[1] :].tolist()):
                end = next((i + 1 for i, token in enumerate(row) if token in ends), None)
                written[part[place // samples]].append(row[:end])
        return [row for rows in written for row in rows]

    def texts(self, rows: list[list[int]]) -> list[str]:
        return self.tokenizer.batch_decode(rows, skip_special_tokens=True)


def sampled(temp: float, top_p: float, tokens: int) -> dict[str, Any]:
    """transformers would add a top-k of 50, which is another distribution."""
    options = {"temperature": temp, "top_p": top_p, "top_k": 0, "max_new_tokens": tokens}
    return options | {"do_sample": True}


def preference(prompt: list[dict[str, str]], chosen: str, rejected: str) -> dict[str, Any]:
    return {
        "prompt": prompt,
        "chosen": [{"role": "assistant", "content": chosen}],
        "rejected": [{"role": "assistant", "content": rejected}],
    }


def train_dpo(name: str, pairs: list[dict[str, Any]], out: Path, **settings: Any) -> float:
    """One epoch, from loading to saving. Returns the mean loss."""
    args = DPOConfig(
        output_dir=str(out),
        num_train_epochs=1,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        **settings,
    )
    trainer = DPOTrainer(name, args=args, train_dataset=Dataset.from_list(pairs))
    loss = trainer.train().training_loss
    trainer.save_model()
    return loss
