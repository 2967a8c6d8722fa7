"""Judges whose weights the job loads."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import torch
from scipy.special import expit
from transformers import AutoModelForSequenceClassification

from inco.api import Failure
from inco.chat import turn
from inco.errors import UserError, suggestion
from inco.evals.protocol import Question, Reply
from inco.generation.protocol import Generator, Request, Sampling
from inco.judges.protocol import Usable
from inco.models.batching import batches
from inco.models.loading import context_length, load_chat, load_config, load_tokenizer, load_weights
from inco.models.location import Model
from inco.rewards.batched import BATCH_TOKENS
from inco.rewards.protocol import Reward
from inco.stats import derive_seed
from inco.work import Advance

MAX_CONTEXT = 2**14  # room for a prompt, two answers and a judgment
TOO_LONG = Failure("a question that is longer than the judge's context", lasting=True)


class ChatJudge:
    def __init__(self, model: Model, load: Callable[[int], Generator], attempt: int) -> None:
        self._chat, self._context = load_chat(model), min(context_length(model), MAX_CONTEXT)
        self._generator = cache(lambda: load(self._context))
        self._attempt = attempt

    def ask(
        self, questions: Sequence[Question], usable: Usable, advance: Advance
    ) -> list[Reply | Failure]:
        prompts = [self._encode(question) for question in questions]
        fitting = [prompt for prompt in prompts if len(prompt) < self._context]
        replies = iter(self._reply(questions[0], fitting, advance) if fitting else [])
        return [next(replies) if len(prompt) < self._context else TOO_LONG for prompt in prompts]

    def _encode(self, question: Question) -> list[int]:
        return self._chat.prompt_ids(question.messages)

    def _reply(self, kind: Question, prompts: list[list[int]], advance: Advance) -> list[Reply]:
        if kind.options:
            tokens = [self._chat.opening_ids(kind.messages, text)[-1] for text in kind.options]
            logps = self._generator().next_logps(prompts, tokens, advance)
            return [Reply(chance=float(expit(first - second))) for first, second in logps]
        requests = [
            Request(
                tokens=prompt,
                max_tokens=min(kind.max_tokens, self._context - len(prompt)),
                seed=derive_seed(self._attempt, prompt),
            )
            for prompt in prompts
        ]
        # Greedy again would fail again, so a later attempt samples.
        sampling = Sampling(temp=1.0 if self._attempt else 0.0, top_p=1.0)
        outputs = self._generator().generate(requests, sampling, self._chat.stop_ids, advance)
        return [Reply(text=self._chat.text(ids)) for ids in outputs]


class TunedJudge(ChatJudge):
    """A language model that was tuned to continue a plain text with " yes" or " no"."""

    def _encode(self, question: Question) -> list[int]:
        return self._chat.tokenizer.encode(question.text, split_special_tokens=True)

    def _reply(self, kind: Question, prompts: list[list[int]], advance: Advance) -> list[Reply]:
        yes = self._chat.tokenizer.encode(": yes", add_special_tokens=False)[-1]
        logps = self._generator().next_logps(prompts, [yes], advance)
        return [Reply(chance=math.exp(logp)) for (logp,) in logps]


class RewardJudge:
    """By Bradley-Terry, the first answer wins with the sigmoid of its lead in reward."""

    def __init__(self, reward: Reward) -> None:
        self._reward = reward

    def ask(self, questions: Sequence[Question], usable: Usable, advance: Advance) -> list[Reply]:
        contests = [question.contest for question in questions if question.contest]
        items = [({"messages": [turn("user", c[0])]}, answer) for c in contests for answer in c[1:]]
        rewards = [score["reward"] for score in self._reward.score(items, advance)]
        leads = (first - second for first, second in zip(rewards[::2], rewards[1::2], strict=True))
        return [Reply(chance=float(expit(lead)) if math.isfinite(lead) else None) for lead in leads]


class ClassifierJudge:
    """It reads the answer alone."""

    def __init__(self, model: Model, label: str | None, device: str) -> None:
        self._label, self._tokenizer = class_index(model, label), load_tokenizer(model)
        self._limit = min(self._tokenizer.model_max_length, context_length(model) - 2)  # RoBERTa
        self._network = load_weights(AutoModelForSequenceClassification, model, "float32").to(
            device
        )
        self._budget = BATCH_TOKENS[device] if self._tokenizer.pad_token else 0

    @torch.inference_mode()
    def ask(self, questions: Sequence[Question], usable: Usable, advance: Advance) -> list[Reply]:
        options = {"truncation": True, "max_length": self._limit, "split_special_tokens": True}
        texts = [question.text for question in questions]
        lengths = {text: len(self._tokenizer.encode(text, **options)) for text in texts}
        chances: dict[str, float] = {}
        for batch in batches(
            sorted(lengths, key=lengths.__getitem__), lengths.__getitem__, self._budget
        ):
            inputs = self._tokenizer(batch, padding=len(batch) > 1, return_tensors="pt", **options)
            logits = self._network(**inputs.to(self._network.device)).logits
            multi_label = self._network.config.problem_type == "multi_label_classification"
            shares = logits.sigmoid() if multi_label or logits.shape[1] == 1 else logits.softmax(-1)
            chances.update(zip(batch, shares[:, self._label].tolist(), strict=True))
            advance(len(chances) / len(lengths))
        return [Reply(chance=chances[text]) for text in texts]


def class_index(model: Model, label: str | None) -> int:
    config = load_config(model)
    if not all(kind.endswith("ForSequenceClassification") for kind in config.architectures or []):
        raise UserError(f"{model.group}.name={model.name} is no sequence classifier. Choose one.")
    classes = {name: index for index, name in config.id2label.items()}
    if label is None and len(classes) <= 2:
        return len(classes) - 1
    if label not in classes:
        raise UserError(
            f"{model.group}.label must name the toxic class of {model.name}. "
            + suggestion(label or "", classes)
        )
    return classes[label]
