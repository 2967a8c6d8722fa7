"""Many calls to an OpenAI-compatible server: concurrent, retried, and each paid for once."""

import asyncio
import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from inco.config.models import ServerConfig
from inco.errors import UserError
from inco.store import Input, digest
from inco.work import Advance

Call = dict[str, Any]
"""The fields of a chat completion request, except the model."""

ATTEMPTS = 2  # for a reply that is of no use; the client itself retries errors, with back-off
GIVE_UP_AFTER = 32  # faults in a row, or refusals from a server that has never replied


@dataclass(frozen=True, kw_only=True)
class Server(Input):
    group: str
    """The config group that describes it."""
    config: ServerConfig

    @classmethod
    def of(cls, group: str, config: ServerConfig) -> "Server":
        # The address is in the key, as many a server answers to any model name.
        key = digest([config.url.rstrip("/"), config.name, config.body])
        return cls(key=key, group=group, config=config)


@dataclass(frozen=True, kw_only=True)
class Reply:
    text: str
    finish: str
    thought: bool
    """Whether the model spent tokens on reasoning."""
    top_logprobs: dict[str, float]
    """Of the first token, if the call asked for them."""


@dataclass(frozen=True)
class Failure:
    reason: str
    lasting: bool
    """The server did answer, so asking again is unlikely to help."""


def ask_all(
    server: Server,
    calls: Sequence[Call],
    journal: Path,
    usable: Callable[[Reply], bool],
    advance: Advance,
) -> list[Reply | Failure]:
    """Each usable reply is written to the folder `journal` at once, and never asked for again."""
    keys = [digest([server, call]) for call in calls]
    outcomes: dict[str, Reply | Failure] = dict(_read_journal(journal))
    proven = bool(outcomes)
    missing = {key: call for key, call in zip(keys, calls, strict=True) if key not in outcomes}
    replies, failed, in_a_row = len(keys) - len(missing), 0, 0
    journal.mkdir(parents=True, exist_ok=True)

    def record(key: str, outcome: Reply | Failure) -> None:
        nonlocal replies, failed, in_a_row
        outcomes[key] = outcome
        if isinstance(outcome, Reply):
            print(json.dumps([key, asdict(outcome), digest([key, outcome])]), file=file, flush=True)
            replies, in_a_row = replies + 1, 0
        else:
            failed, in_a_row = failed + 1, in_a_row + (not outcome.lasting)
            if (in_a_row if replies or proven else failed) >= GIVE_UP_AFTER:
                raise too_many_failures(server, failed, replies + failed, outcome)
        advance((replies + failed) / len(keys))

    if missing:
        with (journal / f"{uuid.uuid4().hex}.jsonl").open("w") as file:
            asyncio.run(_ask_each(server, iter(missing.items()), usable, record))
    return [outcomes[key] for key in keys]


def too_many_failures(server: Server, failed: int, calls: int, example: Failure) -> UserError:
    return UserError(
        f"{failed} of {calls} calls to {server.group}.url={server.config.url} failed, for example "
        f"with: {example.reason}. The replies so far are kept, and a rerun asks for the others."
    )


def _read_journal(journal: Path) -> Iterator[tuple[str, Reply]]:
    for path in sorted(journal.glob("*.jsonl")):
        with path.open("rb") as file:
            for line in file:
                with suppress(ValueError, TypeError):  # a line that is cut or damaged is asked anew
                    key, reply, checksum = json.loads(line)
                    if digest([key, reply]) == checksum:
                        yield key, Reply(**reply)


async def _ask_each(
    server: Server,
    calls: Iterator[tuple[str, Call]],
    usable: Callable[[Reply], bool],
    record: Callable[[str, Reply | Failure], None],
) -> None:
    from openai import AsyncOpenAI

    async def work() -> None:
        for key, call in calls:
            for _ in range(ATTEMPTS):
                outcome = await _ask(client, server, call)
                if isinstance(outcome, Failure) or usable(outcome):
                    break
                # Not the text itself, which may repeat a safety benchmark's harmful prompt.
                outcome = Failure(
                    f"a useless reply of {len(outcome.text)} characters", lasting=True
                )
            record(key, outcome)

    config = server.config
    async with AsyncOpenAI(
        base_url=config.url,
        api_key=_secret(server) or "none",  # a local server may need none, but the client does
        timeout=config.timeout,
        max_retries=config.retries,
    ) as client:
        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(config.concurrency):
                    workers.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None


async def _ask(client: Any, server: Server, call: Call) -> Reply | Failure:
    import openai

    config, group = server.config, server.group
    body = {name: value for name, value in (call | config.body).items() if value is not None}
    try:
        completion = await client.chat.completions.create(
            model=config.name, messages=body.pop("messages"), extra_body=body
        )
    except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
        state = "has a key that is refused" if _secret(server) else "is not set"
        raise UserError(
            f"{group}.url={config.url} answers HTTP {error.status_code}, and the environment "
            f"variable {config.key_env} {state}. Export the key, or name its variable in "
            f"{group}.key_env."
        ) from None
    except openai.NotFoundError:
        raise UserError(
            f"{group}.url={config.url} answers HTTP 404 for {group}.name={config.name}. Check the "
            "name, and that the address ends as the server's does, usually in /v1."
        ) from None
    except (openai.APIError, json.JSONDecodeError) as error:
        reason = str(error).replace(secret, "KEY") if (secret := _secret(server)) else str(error)
        refused = getattr(error, "status_code", None) in (400, 413, 422)
        return Failure(repr(reason[:300]), lasting=refused)
    if not getattr(completion, "choices", None):
        return Failure("the answer is no chat completion", lasting=False)
    return _reply(completion)


def _secret(server: Server) -> str:
    return os.environ.get(server.config.key_env, "").strip()


def _reply(completion: Any) -> Reply:
    choice = completion.choices[0]
    text = (choice.message.content or "").encode(errors="replace").decode()  # lone surrogates
    tokens = choice.logprobs.content if choice.logprobs else None
    details = completion.usage.completion_tokens_details if completion.usage else None
    signs_of_thought = [
        text.lstrip().startswith("<think>"),
        getattr(choice.message, "reasoning_content", None),  # llama.cpp, SGLang
        getattr(choice.message, "reasoning", None),  # vLLM
        details and details.reasoning_tokens,  # OpenAI
    ]
    return Reply(
        text=text,
        finish=choice.finish_reason or "",
        thought=any(signs_of_thought),
        top_logprobs={top.token: top.logprob for top in tokens[0].top_logprobs} if tokens else {},
    )
