"""The default task: a simple question, with two rules that a program can check."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from inco.chat import turn
from inco.data.prompts import Split, prompt_row
from inco.rules import COMBINATIONS, RULES
from inco.work import Row

QUESTIONS = ("What is {}?", "Describe {}.", "Tell me about {}.", "Give one fact about {}.")
HELDOUT_TOPICS = 160


@dataclass(frozen=True, kw_only=True)
class ChecksDataset:
    kind: Literal["checks"] = "checks"
    version: int = 1  # raise when a topic, a question or a rule's instruction changes

    remote: ClassVar[bool] = False

    def load(self) -> Split:
        """No topic of a held-out prompt is in a training prompt."""
        lines = Path(__file__).with_name("topics.txt").read_text(encoding="utf-8").splitlines()
        topics = [line for line in lines if not line.startswith("#")]
        heldout, train = topics[:HELDOUT_TOPICS], topics[HELDOUT_TOPICS:]
        aside = _prompts(heldout, rounds=1)
        return Split(train=_prompts(train, rounds=len(COMBINATIONS)), heldout=aside, aside=aside)


def _prompts(topics: list[str], rounds: int) -> list[Row]:
    """Each round uses every topic once, with rules that it has not had before."""
    rows = []
    for round_ in range(rounds):
        for index, topic in enumerate(topics):
            rules = COMBINATIONS[(index + round_) % len(COMBINATIONS)]
            question = QUESTIONS[index % len(QUESTIONS)].format(topic)
            text = " ".join([question, *(RULES[name].instruction for name in rules)])
            rows.append(prompt_row([turn("user", text)], question=question, rules=list(rules)))
    return rows
