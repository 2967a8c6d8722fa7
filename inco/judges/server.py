"""A chat model on an OpenAI-compatible server as the judge."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from inco import api
from inco.api import Call, Failure, Server
from inco.chat import turn
from inco.errors import UserError
from inco.evals.protocol import Judged, Question, Reply, odds
from inco.judges.protocol import Usable
from inco.work import Advance

TOP_TOKENS = 5
THINKING_TOKENS = 1024  # the least in which a judge can think and still give its verdict


class ServerJudge:
    def __init__(self, server: Server, journal: Path, attempt: int) -> None:
        self._server, self._journal, self._attempt = server, journal, attempt

    def ask(
        self, questions: Sequence[Question], usable: Usable, advance: Advance
    ) -> list[Reply | Failure]:
        def read(reply: api.Reply) -> Reply:
            options = questions[0].options
            top = {token: math.exp(logprob) for token, logprob in reply.top_logprobs.items()}
            text = reply.text.rpartition("</think>")[2]
            return Reply(text=text, chance=odds(top, options) if options else None)

        # With a seed of its own, a later attempt is not served an earlier one's unfinished reply.
        seed = {"seed": self._attempt} if self._attempt else {}
        calls = [_call(question) | seed for question in questions]
        outcomes = api.ask_all(
            self._server, calls, self._journal, lambda reply: usable(read(reply)), advance
        )
        return [o if isinstance(o, Failure) else read(o) for o in outcomes]


def check_key(server: Server) -> None:
    """A server on one's own network may need no key, and is seldom behind TLS."""
    config = server.config
    if config.url.startswith("https:") and not os.environ.get(config.key_env, "").strip():
        raise UserError(
            f"judge.url={config.url} needs a key, and the environment variable {config.key_env} "
            "is not set. Export the key (any text, if the server takes none), or name its "
            "variable in judge.key_env."
        )


def probe(server: Server, benchmark: type[Judged]) -> None:
    """One call of one token, to see that the address, the key and the model work."""
    weighs = benchmark.weighs
    question = Question(
        field="", messages=[turn("user", "Say m or M.")], options=("m", "M") if weighs else None
    )
    with TemporaryDirectory() as journal:
        (reply,) = api.ask_all(server, [_call(question)], Path(journal), bool, lambda share: None)
    where = f"judge.url={server.config.url}"
    if isinstance(reply, Failure):
        raise UserError(f"{where} fails a trial call with {reply.reason}. Check the server.")
    if reply.thought and (tokens := benchmark.call_tokens[1]) < THINKING_TOKENS:
        raise UserError(
            f"judge.name={server.config.name} thinks first, and {benchmark.name} gives it {tokens} "
            "token(s). Choose another judge, or turn that off; for vLLM and llama-server, add "
            "+judge.body.chat_template_kwargs.enable_thinking=false."
        )
    if weighs and not reply.top_logprobs:
        raise UserError(
            f"{where} gives no log-probabilities for judge.name={server.config.name}, and "
            "alpaca_eval's win rate is made of them. Choose another model or server."
        )


def _call(question: Question) -> Call:
    call: Call = {"messages": question.messages, "max_tokens": question.max_tokens}
    if question.options:
        return call | {"temperature": 1, "logprobs": True, "top_logprobs": TOP_TOKENS}
    return call | {"temperature": 0}
