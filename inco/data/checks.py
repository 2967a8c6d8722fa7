"""The default task: a simple question, with two rules that a program can check."""

from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Literal

from inco.chat import turn
from inco.data.prompts import Split, prompt_row
from inco.rules import COMBINATIONS, NEW_COMBINATIONS, RULES
from inco.work import Row

QUESTIONS = ("What is {}?", "Describe {}.", "Tell me about {}.", "Give one fact about {}.")
HELDOUT_TOPICS = 160


@dataclass(frozen=True, kw_only=True)
class ChecksDataset:
    kind: Literal["checks"] = "checks"
    version: int = 1  # raise when a topic, a question or a rule's instruction changes
    test: str = "tuning"

    remote: ClassVar[bool] = False

    def load(self) -> Split:
        """No topic of a held-out prompt is in a training prompt."""
        topics = _topics("topics.txt")
        train = _prompts(topics[HELDOUT_TOPICS:], COMBINATIONS, rounds=len(COMBINATIONS))
        heldout = tuning = _prompts(topics[:HELDOUT_TOPICS], COMBINATIONS)
        if self.test != "tuning":
            rules = NEW_COMBINATIONS if self.test == "new_rules" else COMBINATIONS
            heldout = _prompts(_topics("test_topics.txt"), rules)
        return Split(train=train, heldout=heldout, aside=tuning)


def _topics(name: str) -> list[str]:
    lines = Path(__file__).with_name(name).read_text(encoding="utf-8").splitlines()
    return [line for line in lines if not line.startswith("#")]


def _prompts(topics: list[str], combinations: list[tuple[str, str]], rounds: int = 1) -> list[Row]:
    """Each round uses every topic once, with rules that it has not had before."""
    rows = []
    for round_ in range(rounds):
        for index, topic in enumerate(topics):
            rules = combinations[(index + round_) % len(combinations)]
            question = QUESTIONS[index % len(QUESTIONS)].format(topic)
            text = " ".join([question, *(RULES[name].instruction for name in rules)])
            rows.append(prompt_row([turn("user", text)], question=question, rules=list(rules)))
    return rows
