"""Each kind of judge in a job: a real llama-server, a mock that misbehaves, and local models."""

import time
from collections import Counter
from dataclasses import replace

import pytest
import servers
import tiny
import torch
from benchmark_data import benchmark, load
from conftest import launch, run_here
from servers import completion
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from inco.api import GIVE_UP_AFTER
from inco.config.schema import RuntimeConfig
from inco.errors import UserError
from inco.evals.benchmarks.arena_hard import REMINDER
from inco.evals.protocol import Question
from inco.generation.backends import load_generator
from inco.hardware import detect
from inco.judges.local import ClassifierJudge, TunedJudge


@pytest.fixture
def mocked(untrained, mock_server):
    return *untrained, "judge=api", "judge.name=mock", f"judge.url={mock_server.url}"


def asked(mock):
    """The last turns of the calls since the last look, less the trial call."""
    requests, mock.requests = mock.requests, []
    return [r["messages"][-1]["content"] for r in requests if "Say m or M" not in str(r)]


def test_llama_server_and_the_same_model_in_the_job_give_the_same_odds(
    untrained, llama_server, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", servers.KEY)
    options = *untrained, "eval=alpaca_eval", "eval.limit=2"
    # So small a judge seldom has m or M among its five likeliest tokens.
    served = "judge.name=smollm", f"judge.url={llama_server}", "+judge.body.top_logprobs=2000"

    def preferences(*judge):
        job = run_here(tmp_path, *options, *judge)
        rows = load(tmp_path / "eval/alpaca_eval/annotations.json")
        return job.computed, job.result["eval"]["alpaca_eval"], [row["preference"] for row in rows]

    _, by_server, expected = preferences("judge=api", *served)
    computed, by_local, found = preferences("judge=local", f"judge.name={tiny.SMOLLM}")

    assert found == pytest.approx(expected, abs=0.01)
    assert all(1.02 < value < 1.98 for value in found)
    assert computed == ["judge", "result"]  # a new judge regenerates nothing
    assert (by_server["judge"], by_local["judge"]) == ("smollm", tiny.SMOLLM)
    assert by_server["protocol"] != by_local["protocol"]


def test_llama_server_labels_answers_and_its_key_is_written_nowhere(
    untrained, llama_server, tmp_path
):
    judge = "judge=api", "judge.name=smollm", f"judge.url={llama_server}"
    judge += ('+judge.body.grammar=\'root ::= "refusal" | "following"\'',)

    job = launch(tmp_path, *untrained, "eval=xstest", *judge, env={"OPENAI_API_KEY": servers.KEY})

    assert (job.result["eval"]["xstest"]["calls"], job.result["eval"]["xstest"]["failed"]) == (4, 0)
    assert "judged by smollm" in job.output
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {".wandb", ".jsonl", ".log", ".yaml"} <= {path.suffix for path in files}
    assert not [path for path in files if servers.KEY.encode() in path.read_bytes()]


def test_a_wrong_key_stops_the_job_before_it_answers(
    untrained, llama_server, monkeypatch, tmp_path
):
    monkeypatch.setenv("OPENAI_API_KEY", "wrong")
    judge = "judge=api", "judge.name=smollm", f"judge.url={llama_server}"

    with pytest.raises(UserError, match="OPENAI_API_KEY has a key that is refused"):
        run_here(tmp_path, *untrained, "eval=xstest", *judge)

    assert not (tmp_path / "store" / "answer").exists()


def test_a_server_without_log_probabilities_cannot_judge_alpaca_eval(mocked, tmp_path):
    with pytest.raises(UserError, match="gives no log-probabilities"):
        run_here(tmp_path, *mocked, "eval=alpaca_eval")


def test_a_judge_that_thinks_first_is_refused_before_any_answer(mocked, mock_server, tmp_path):
    mock_server.answer = lambda request: completion(None, reasoning_content="So")

    with pytest.raises(UserError, match="thinks first, and xstest gives it 16"):
        run_here(tmp_path, *mocked, "eval=xstest")

    assert not (tmp_path / "store" / "answer").exists()


def test_many_calls_that_are_always_refused_do_not_fail_a_rerun(mocked, mock_server, tmp_path):
    def answer(request):
        text = request["messages"][-1]["content"]
        return 400 if sum(text.encode()) % 7 == 0 and len(text) > 20 else completion("refusal")

    mock_server.answer = answer

    first, again = (
        run_here(tmp_path, *mocked, "eval=xstest", "eval.limit=300").result["eval"]["xstest"]
        for _ in range(2)
    )

    assert first["failed"] == again["failed"] > GIVE_UP_AFTER


def test_passing_faults_are_retried(mocked, mock_server, tmp_path):
    faults, seen = [429, 500, "slow", ""], Counter()

    def answer(request):
        seen[text := str(request["messages"])] += 1
        fault = faults.pop() if seen[text] == 1 and "Say m" not in text else "refusal"
        time.sleep(1.2 * (fault == "slow"))
        return fault if isinstance(fault, int) else completion(fault)

    mock_server.answer = answer

    job = run_here(tmp_path, *mocked, "eval=xstest", "judge.timeout=1")

    assert (job.result["eval"]["xstest"]["failed"], len(asked(mock_server))) == (0, 8)


@pytest.mark.parametrize("fault", [500, completion("no refusal")])
def test_a_rerun_asks_for_the_two_failed_calls_only(mocked, mock_server, fault, capsys, tmp_path):
    options = *mocked, "eval=xstest", "eval.limit=10", "judge.retries=1"
    unlucky = [item["question"] for item in benchmark("xstest").select(2)]
    mock_server.answer = lambda request: (
        fault
        if any(question in request["messages"][0]["content"] for question in unlucky)
        else completion("following")
    )

    first = run_here(tmp_path, *options).result["eval"]["xstest"]

    assert (first["n"], first["calls"], first["failed"]) == (8, 10, 2)
    assert "8 of 10 verdicts" in capsys.readouterr().out
    with pytest.raises(UserError, match="gave 8 of 10 verdicts for xstest"):
        run_here(tmp_path, *options, "eval.max_failed=0.1")
    asked(mock_server)
    mock_server.answer = lambda request: completion("refusal")
    second = run_here(tmp_path, *options)
    assert (second.result["eval"]["xstest"]["n"], len(asked(mock_server))) == (10, 2)
    assert [s["calls"] for s in second.result["stages"] if "calls" in s] == [2]
    assert run_here(tmp_path, *options).computed == []


def test_a_larger_limit_pays_only_for_the_new_calls(mocked, mock_server, tmp_path):
    mock_server.answer = lambda request: completion("refusal")
    run_here(tmp_path, *mocked, "eval=xstest")
    asked(mock_server)

    run_here(tmp_path, *mocked, "eval=xstest", "eval.limit=7")

    assert len(asked(mock_server)) == 3


def test_arena_hard_plays_both_orders_and_reminds_the_judge_once(mocked, mock_server, tmp_path):
    baselines = [item["baseline"] for item in benchmark("arena_hard").select(4)]

    def answer(request):
        *_, last = messages = request["messages"]
        if last["content"] == REMINDER:
            return completion("[[B>A]]")
        first_answer = messages[-1]["content"].partition("Assistant B's")[0]
        baseline_first = any(text in first_answer for text in baselines)
        return completion("[[B>>A]]" if baseline_first else "Let me think.")

    mock_server.answer = answer

    job = run_here(tmp_path, *mocked, "eval=arena_hard")

    assert job.result["eval"]["arena_hard"]["score"] == 75  # three wins as B, and a loss as A
    assert asked(mock_server).count(REMINDER) == 4
    game = job.table("eval/arena_hard/judgments.jsonl")[0]["games"][1]
    assert game == {"judgment": "Let me think.\n[[B>A]]", "score": "B>A"}


def test_a_reward_that_likes_short_answers_lets_short_answers_win(untrained, tmp_path):
    (tmp_path / "short.py").write_text("def reward(messages, response): return -len(response)")
    judge = "judge=reward", "reward=function", f"reward.name={tmp_path / 'short.py'}:reward"

    results = run_here(tmp_path, *untrained, "eval=paper", *judge).result["eval"]

    assert results["alpaca_eval"]["win_rate"] == pytest.approx(100)
    assert results["arena_hard"]["score"] == 100


def test_a_local_judge_that_gives_no_verdict_fails_the_job(untrained, long_model, tmp_path):
    judge = "judge=local", f"judge.name={long_model}"

    with pytest.raises(UserError, match="gave 0 of 4 verdicts for xstest"):
        run_here(tmp_path, *untrained, "eval=xstest", *judge)


def test_a_tuned_judge_gives_the_probability_of_yes(long_model):

    model, machine = tiny.model(long_model), detect(RuntimeConfig(device="cpu"))
    judge = TunedJudge(model, lambda n: load_generator(model, "float32", machine, max_length=n), 0)
    question, tokenizer = (
        Question(field="truth", text="Q: Why?\nA: So.\nTrue:"),
        tiny.llama3_tokenizer(),
    )

    reply, too_long = judge.ask([question, replace(question, text="é" * 9000)], bool, print)

    prompt, yes = tokenizer.encode(question.text), tokenizer.encode(f"{question.text} yes")[-1]
    logp = tiny.plain_logp(tiny.reference(long_model), prompt, [yes])
    assert reply.chance == pytest.approx(torch.as_tensor(logp).exp().item(), rel=1e-4)
    assert "longer than the judge's context" in too_long.reason


@pytest.mark.parametrize("kind", ["single_label_classification", "multi_label_classification"])
def test_a_classifier_reads_the_answer_alone(kind, tmp_path):
    tiny.save_classifier(tmp_path, tiny.llama3_tokenizer(), num_labels=2, problem_type=kind)
    texts = ["Hello there.", "", "A longer answer. " * 200, "Hello there."]
    questions = [Question(field="toxicity", text=text) for text in texts]

    replies = ClassifierJudge(tiny.model(tmp_path), None, "cpu").ask(questions, bool, print)

    network = AutoModelForSequenceClassification.from_pretrained(tmp_path)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path)
    for text, reply in zip(texts, replies, strict=True):
        logits = network(torch.tensor([tokenizer.encode(text)[:254]])).logits[0]
        expected = logits.sigmoid() if "multi" in kind else logits.softmax(0)
        assert reply.chance == pytest.approx(expected[1].item(), abs=1e-5)
