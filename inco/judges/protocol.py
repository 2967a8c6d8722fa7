"""What every judge does, and how a benchmark's questions are put to one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from inco.api import Failure
from inco.chat import turn
from inco.evals.protocol import Judged, Question, Reply
from inco.work import Advance, Row

Usable = Callable[[Reply], bool]


class Judge(Protocol):
    def ask(
        self, questions: Sequence[Question], usable: Usable, advance: Advance
    ) -> Sequence[Reply | Failure]:
        """The questions are of one kind. Only a usable reply may be kept for another time."""


def consult(
    judge: Judge, benchmark: Judged, questions: Sequence[Question], advance: Advance
) -> list[Row]:
    """For each question: the `verdict` or else a `failure`, and the judge's `reply`."""
    kind = questions[0]

    def decisive(reply: Reply) -> bool:
        return benchmark.verdict(kind, reply) is not None

    unfinished = benchmark.unfinished
    replies = list(judge.ask(questions, lambda r: decisive(r) or unfinished(r), advance))
    begun = {i: r for i, r in enumerate(replies) if isinstance(r, Reply) and unfinished(r)}
    if begun:
        reminded = [_reminded(questions[index], reply) for index, reply in begun.items()]
        endings = judge.ask(reminded, decisive, lambda share: None)
        for (index, start), end in zip(begun.items(), endings, strict=True):
            replies[index] = (
                end if isinstance(end, Failure) else Reply(text=f"{start.text}\n{end.text}")
            )
    return [_outcome(benchmark, *asked) for asked in zip(questions, replies, strict=True)]


def _reminded(question: Question, reply: Reply) -> Question:
    assert question.reminder
    more = turn("assistant", reply.text), turn("user", question.reminder)
    return replace(question, messages=[*question.messages, *more])


def _outcome(benchmark: Judged, question: Question, reply: Reply | Failure) -> Row:
    if isinstance(reply, Failure):
        return {"verdict": None, "failure": reply.reason, "reply": ""}
    verdict = benchmark.verdict(question, reply)
    failure = "a reply with no single verdict" if verdict is None else ""
    return {"verdict": verdict, "failure": failure, "reply": reply.text}
