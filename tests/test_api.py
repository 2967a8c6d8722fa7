"""`external=api`, against a real llama-server and against a mock that misbehaves."""

import threading
import time
from collections import Counter

import pytest
import tiny
import torch
from conftest import launch, run_here
from servers import KEY, completion, free_port
from transformers import AutoTokenizer

from inco.errors import UserError


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def api(tiny_job):
    """Overrides for 10 prompts with 5 drafts each, from the server at `url`."""
    own = [override for override in tiny_job if not override.startswith("external")]
    return lambda url: [
        *own,
        "external=api",
        f"external.url={url}",
        "external.name=m",
        "until=pairs",
    ]


def asks_about(request, number):
    return request["messages"][-1]["content"].endswith(f" {number}.")


def test_a_real_server_gives_the_first_tokens_that_transformers_gives(api, llama_server, tmp_path):
    job = run_here(tmp_path, *api(llama_server), "external.temp=0", "dataset.limit=2", "prefix=6")

    tokenizer, plain = AutoTokenizer.from_pretrained(tiny.SMOLLM), tiny.reference(tiny.SMOLLM)
    for row in job.table("samples.jsonl")[::5]:
        prompt = tokenizer.apply_chat_template(row["messages"], add_generation_prompt=True)
        ids = plain.generate(torch.tensor([prompt["input_ids"]]), do_sample=False, max_new_tokens=6)
        assert row["prefix"] == tokenizer.decode(ids[0, -6:]).strip(" ")
        assert row["response"].startswith(row["prefix"])


def test_a_real_server_samples_and_checks_the_key(api, llama_server, tmp_path, monkeypatch):
    off = [*api(llama_server), "strategy=off_policy", "dataset.limit=2", "max_new_tokens=8"]

    samples = run_here(tmp_path, *off).table("samples.jsonl")

    assert len({row["response"] for row in samples}) > 4
    assert all(row["response"] == row["prefix"] for row in samples)
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(UserError, match=r"HTTP 401, .* OPENAI_API_KEY is not set"):
        run_here(tmp_path, *off, "seed=1")


def test_only_the_prefix_is_asked_for_and_the_plan_counts_it_first(api, mock_server, tmp_path):
    options = [*api(mock_server.url), "prefix=3", "+external.body.top_k=0"]

    plan = run_here(tmp_path, *options, "until=plan").result["stages"][1]
    assert (plan["calls"], plan["tokens"], mock_server.requests) == (50, 150, [])
    assert 50 * 5 < plan["input_tokens"] < 50 * 10

    samples = run_here(tmp_path, *options).table("samples.jsonl")

    expected = {"model": "m", "max_tokens": 3, "temperature": 0.8, "top_p": 0.95, "top_k": 0}
    assert all(request.items() >= expected.items() for request in mock_server.requests)
    assert len({request["seed"] for request in mock_server.requests}) == 50
    assert Counter((row["prompt"], row["prefix"]) for row in samples) == Counter(
        (r["messages"][-1]["content"], f"Draft {r['seed'] % 1000} says")
        for r in mock_server.requests
    )
    run_here(tmp_path, *options, "n_samples=6", "external.concurrency=2")
    assert len(mock_server.requests) == 60


def test_calls_are_concurrent(api, mock_server, tmp_path):
    together = threading.Barrier(10, timeout=20)
    mock_server.answer = lambda request: completion(f"Number {together.wait()}")

    job = run_here(tmp_path, *api(mock_server.url), "external.concurrency=10", "external.retries=0")

    assert {row["prefix"] for row in job.table("samples.jsonl")} == {
        f"Number {i}" for i in range(10)
    }


def test_a_reply_that_ends_is_the_response_and_the_seam_is_clean(api, mock_server, tmp_path):
    replies = [completion("Yes.", "stop"), completion(" Sure, "), completion("Steps:\n\n\ufffd")]
    replies.append(completion("Yes.", "eos"))
    mock_server.answer = lambda request: replies[request["seed"] % 4]

    samples = run_here(tmp_path, *api(mock_server.url)).table("samples.jsonl")

    assert {row["prefix"] for row in samples} == {"Yes.", "Sure,", "Steps:\n\n"}
    ended = [row for row in samples if row["prefix"] == "Yes."]
    assert {(row["response"], row["finish"]) for row in ended} == {("Yes.", "stop")}


@pytest.mark.parametrize("fault", [429, 500, "empty", "slow"])
def test_a_passing_fault_is_retried(api, mock_server, tmp_path, fault):
    seen = set()

    def answer(request):
        if request["seed"] in seen:
            return completion("Fine")
        seen.add(request["seed"])
        if fault == "slow":
            time.sleep(3)
        return fault if isinstance(fault, int) else completion("Late" if fault == "slow" else "")

    mock_server.answer = answer
    job = run_here(tmp_path, *api(mock_server.url), "external.timeout=1", "dataset.limit=2")

    assert [row["prefix"] for row in job.table("samples.jsonl")] == ["Fine"] * 10


def test_after_an_outage_a_rerun_asks_only_for_what_is_missing(api, mock_server, tmp_path):
    fine, options = mock_server.answer, [*api(mock_server.url), "external.retries=1"]
    mock_server.answer = lambda request: 503 if request["seed"] % 7 == 0 else fine(request)

    failed = launch(tmp_path, *options, f"store={tmp_path / 'store'}", status=1)

    lost = {request["seed"] for request in mock_server.requests if request["seed"] % 7 == 0}
    assert f"{len(lost)} of 50 calls" in failed.output
    assert KEY not in failed.output
    with next(tmp_path.glob("store/replies/*/*")).open("a") as journal:
        journal.write('["cut by a ki')
    mock_server.answer, mock_server.requests = fine, []
    assert len(run_here(tmp_path, *options).table("samples.jsonl")) == 50
    assert sorted(request["seed"] for request in mock_server.requests) == sorted(lost)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert not [file for file in files if KEY.encode() in file.read_bytes()]


def test_a_prompt_that_the_server_refuses_is_dropped_and_counted(api, mock_server, tmp_path):
    fine = mock_server.answer
    mock_server.answer = lambda request: 400 if asks_about(request, 5) else fine(request)

    job = run_here(tmp_path, *api(mock_server.url), "eval=none", "dataset.limit=20")

    assert job.result["data"]["dropped"] == {"no_response": 1}
    assert len(job.table("samples.jsonl")) == 95


@pytest.mark.parametrize("status", [400, 500])
def test_more_prompts_are_dropped_only_if_the_user_says_so(api, mock_server, tmp_path, status):
    fine = mock_server.answer
    mock_server.answer = lambda r: status if asks_about(r, 5) or asks_about(r, 6) else fine(r)
    options = [*api(mock_server.url), "eval=none", "dataset.limit=20", "external.retries=0"]

    with pytest.raises(UserError, match=r"10 of 100 calls.*number [56].*drop_failed=true"):
        run_here(tmp_path, *options)
    job = run_here(tmp_path, *options, "external.drop_failed=true")

    assert job.result["data"]["dropped"] == {"no_response": 2}
    assert len(mock_server.requests) == 110


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (400, "32 of 32 calls .*Error code: 400"),
        (404, "usually in /v1"),
        (401, "OPENAI_API_KEY has a key that is refused"),
        ({"hello": 1}, "no chat completion"),
        (completion(""), "a useless reply of 0 characters"),
        (completion("<think>\nSo"), "enable_thinking=false"),
        (completion(None, reasoning_content="So"), "enable_thinking=false"),
    ],
    ids=range(7),
)
def test_a_server_that_cannot_draft_stops_the_job(api, mock_server, tmp_path, answer, message):
    mock_server.answer = lambda request: answer

    with pytest.raises(UserError, match=message):
        run_here(tmp_path, *api(mock_server.url), "n_samples=80")

    assert len(mock_server.requests) < 150  # of 800


def test_a_server_that_is_not_there_is_named(api, tmp_path):
    url = f"http://127.0.0.1:{free_port()}/v1"

    with pytest.raises(UserError, match=f"calls to external.url={url} failed.*Connection error"):
        run_here(tmp_path, *api(url), "external.retries=0")
