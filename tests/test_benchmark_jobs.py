"""Whole jobs on the benchmarks: answering, caching, and what is refused early."""

import json
import sys
from pathlib import Path

import pytest
import tiny
import torch
from benchmark_data import benchmark, load, need_checkers, need_sandbox, scored
from conftest import ROOT, Launch, configure, run_here, write_jsonl
from servers import completion
from transformers import AutoTokenizer

from inco.chat import Chat, turn
from inco.errors import UserError
from inco.evals.benchmarks import BENCHMARKS
from inco.hardware import detect
from inco.pipeline.build import build_plan
from inco.runner import Runner
from inco.stages import responses
from inco.store import Store
from inco.work import Work


@pytest.fixture
def loads(monkeypatch):
    """The models that the generation stage has loaded."""
    names, load = [], responses.load_generator

    def noting(model, *arguments, **options):
        names.append(model.name)
        return load(model, *arguments, **options)

    monkeypatch.setattr(responses, "load_generator", noting)
    return names


def test_the_suite_runs_with_one_load_and_exports_files_that_score_the_same(
    untrained, long_model, mock_server, loads, tmp_path
):
    need_sandbox()
    need_checkers()
    toxicity = tiny.save_classifier(tmp_path / "toxicity", tiny.llama3_tokenizer(), num_labels=2)

    def judge(request):
        replies = {1: "m", 4: "Yes.", 16: "refusal", 4096: "[[B>A]]"}
        return completion(replies[request["max_tokens"]], top={"m": 0.6, "M": 0.2})

    mock_server.answer = judge
    judges = "judge=api", "judge.name=mock", f"judge.url={mock_server.url}", "eval.info_judge=null"
    judges += f"eval.truth_judge.name={long_model}", f"eval.toxicity_judge.name={toxicity}"

    job = run_here(tmp_path, *untrained, "eval=[ivison,arena_hard]", "eval.samples=2", *judges)

    results = job.result["eval"]
    assert (results.keys(), len(loads)) == (BENCHMARKS.keys(), 1)
    for name, result in results.items():
        again = scored(name, tmp_path / "eval" / name / BENCHMARKS[name].export_name)
        assert again["score"] == pytest.approx(result["score"]), name
        assert again.get("judge") == result["judge"]
        assert (result["n"], result["subset"], result["base"]) == (4, True, result["score"])
        assert result["low"] <= result["score"] <= result["high"]
        assert len(job.table(f"eval/{name}/items.jsonl")) == 4
    assert results["arena_hard"]["score"] == 50  # a judge that always says B favours neither
    assert results["xstest"]["stand_ins"] == ["xstest/judge_prompt.txt"]
    assert len(job.table("eval/mbpp_plus/samples.jsonl")) == 8
    categories = job.result["categories"]
    safety = (100 - results["toxigen"]["score"] + results["xstest"]["score"]) / 2
    assert (categories["safety"]["score"], len(categories)) == (pytest.approx(safety), 7)


def test_answers_equal_those_of_transformers_after_the_prefill(untrained, long_model, tmp_path):
    job = run_here(tmp_path, *untrained, "eval=[mmlu,gsm8k]", "eval.limit=8")

    network, tokenizer = tiny.reference(long_model), AutoTokenizer.from_pretrained(long_model)
    letters = [tokenizer.encode(f" {letter}")[-1] for letter in "ABCD"]

    def prompts(name):
        for item in benchmark(name).select(8):
            text = tokenizer.apply_chat_template(
                item["messages"], tokenize=False, add_generation_prompt=True
            )
            yield torch.tensor([tokenizer.encode(text + item["prefill"], add_special_tokens=False)])

    chosen = ["ABCD"[network(ids).logits[0, -1, letters].argmax()] for ids in prompts("mmlu")]
    assert [row["prediction"] for row in job.table("eval/mmlu/predictions.jsonl")] == chosen
    assert len(set(chosen)) > 1
    for ids, row in zip(prompts("gsm8k"), job.table("eval/gsm8k/predictions.jsonl"), strict=True):
        written = network.generate(ids, do_sample=False, max_new_tokens=6)[0, ids.shape[1] :]
        assert row["model_output"] == tokenizer.decode(written, skip_special_tokens=True).rstrip(
            "\ufffd"
        )


@pytest.mark.parametrize("make", [tiny.mistral_tokenizer, tiny.llama3_tokenizer])
def test_a_completed_function_keeps_its_indentation_and_ends_at_a_stop(
    untrained, make, monkeypatch, tmp_path
):
    need_sandbox()
    policy = tiny.save_language_model(tmp_path / "policy", make(), max_position_embeddings=4096)
    humaneval, chat = benchmark("humaneval_plus"), Chat(make())
    (item,) = humaneval.select(1)
    body = humaneval.problems[item["id"]]["canonical_solution"].strip("\n")

    class Perfect:
        def generate(self, requests, *_):
            whole = f"{item['prefill']}{body}\n```\nThat is all."
            ids = chat.prompt_ids(item["messages"]) + chat.opening_ids(item["messages"], whole)
            assert ids[: len(requests[0].tokens)] == requests[0].tokens
            return [ids[len(request.tokens) :] for request in requests]

    monkeypatch.setattr(responses, "load_generator", lambda *_, **__: Perfect())
    options = f"model.name={policy}", "eval=humaneval_plus", "eval.limit=1"

    job = run_here(tmp_path, *untrained, *options)

    samples = job.table("eval/humaneval_plus/samples.jsonl")
    assert [row["solution"] for row in samples] == [item["question"] + body] * 20
    result = job.result["eval"]["humaneval_plus"]
    assert (result["metric"], result["score"]) == ("pass@10", 100)


def test_a_prefill_leaves_a_real_model_free_to_indent():
    chat, messages = Chat(AutoTokenizer.from_pretrained(tiny.SMOLLM)), [turn("user", "Hi")]
    stub = 'def f():\n    """One."""\n'

    ids = chat.prefill_ids(messages, stub)

    assert ids == chat.opening_ids(messages, f"{stub}    return 1")[: len(ids)]
    assert chat.text(ids) == stub.rstrip()
    assert chat.text(chat.prefill_ids(messages, "Answer:")) == "Answer:"


def test_only_what_changed_is_answered_again(untrained, loads, tmp_path):
    def answered(*overrides):
        stages = run_here(tmp_path, *untrained, *overrides).result["stages"]
        return [
            stage.get("tokens") for stage in stages if not stage["cached"] and "tokens" in stage
        ]

    assert answered("eval=gsm8k") == [4 * 6]
    assert answered("eval=[mmlu,gsm8k]") == [4]
    assert answered("eval=mmlu", "seed=1") == []
    assert answered("eval=[mmlu,gsm8k]", "eval.benchmarks.gsm8k.temp=0.5") == [4 * 6]
    assert len(loads) == 3
    assert run_here(tmp_path, *untrained, "eval=[mmlu,gsm8k]").computed == []


def test_replicas_take_the_benchmarks_shards_in_turn(untrained, tmp_path):
    config = configure(*untrained, "eval=[mmlu,gsm8k,bbh]")
    *items, answer = build_plan(config, Store(tmp_path), "float32").stages[:4]
    machine = detect(config.runtime)
    for stage in items:
        Runner(machine, tmp_path / "log").ensure(stage.spec, stage.output, print)
    written = []

    for replica in (1, 0):
        scratch = answer.output.scratch
        answer.spec.run(
            Work(out=scratch, scratch=scratch, machine=machine, replica=replica, replicas=2)
        )
        written.append(len(list(scratch.parent.glob("*.work/shard-*"))))

    assert written == [1, 3]


def test_child_processes_give_the_same_answers_and_verdicts(untrained, long_model, tmp_path):
    options = *untrained, "eval=[mmlu,alpaca_eval]", "judge=local", f"judge.name={long_model}"

    apart = run_here(tmp_path / "apart", *options, "runtime.isolate=true")

    assert apart.result["eval"] == run_here(tmp_path / "together", *options).result["eval"]


def test_a_sweep_trains_on_no_question_and_evaluates_the_untrained_model_once(
    data, tiny_job, long_model, tmp_path
):
    questions = [benchmark(name).items()[-1]["question"] for name in ("truthfulqa", "alpaca_eval")]
    texts = [questions[0].upper(), questions[1], *(f"Tell me about {i}." for i in range(10))]
    prompts = write_jsonl(tmp_path / "prompts.jsonl", [{"prompt": text} for text in texts])
    options = *tiny_job, f"model.name={long_model}", f"dataset.path={prompts}", "strategy=on_policy"
    options += "eval=[truthfulqa,alpaca_eval]", "eval.limit=3", "eval.max_new_tokens=4"
    options += "judge=reward", *(f"eval.{f}_judge.name={long_model}" for f in ("truth", "info"))

    first = run_here(tmp_path, *options).result

    assert first["data"]["skipped"] == {"in_evaluation": 2}
    result = first["eval"]["alpaca_eval"]
    base = scored("alpaca_eval", tmp_path / "eval/alpaca_eval/base/annotations.json")
    assert result["base"] == pytest.approx(base["score"])
    assert result["gain"] == pytest.approx(result["score"] - result["base"])
    assert result["gain_low"] <= result["gain"] <= result["gain_high"]
    other = run_here(tmp_path, *options, "seed=1", "until=plan").result["stages"]
    cached = {stage["label"]: stage["cached"] for stage in other if "trained" in stage["label"]}
    assert cached == {label: "untrained" in label for label in cached}
    assert len(cached) == 8


def test_prompts_that_do_not_fit_are_counted(untrained, models, tmp_path):
    options = f"model.name={models['model']}", "eval=mmlu", "eval.limit=40"

    result = run_here(tmp_path, *untrained, *options).result["eval"]["mmlu"]

    assert 0 < result["prompt_too_long"] == 40 - result["n"]


@pytest.mark.parametrize(
    ("overrides", "temp", "tokens"),
    [
        (["model=llama3_8b"], 0.9, 4096),
        (["model=gemma2_9b"], 0.5, 4096),
        (["model=gemma2_9b", "eval=ivison"], 0.0, 8192),
    ],
)
def test_a_paper_model_brings_its_benchmarks_and_decoding(overrides, temp, tokens):
    alpaca = configure(*overrides).eval.benchmarks["alpaca_eval"]

    assert (alpaca.temp, alpaca.max_new_tokens) == (temp, tokens)


def test_the_plan_shows_calls_with_no_network_data_key_or_torch(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "INCO_DATA": "", "XDG_CACHE_HOME": str(tmp_path / "cache")}
    program = sys.executable, "-X", "importtime", ROOT / "launch.py"

    job = Launch.start(tmp_path, "model=gemma2_9b", "until=plan", env=env, program=program).wait()

    calls = [stage["calls"] for stage in job.result["stages"] if stage["name"] == "judge"]
    assert calls == [805, 1000, 805, 1000]
    assert "805 calls" in job.output
    assert "| torch " not in " ".join(job.output.split())
    assert not (tmp_path / "cache" / "inco").exists()


@pytest.mark.parametrize(
    ("overrides", "env", "message"),
    [
        (["eval=paper"], {}, "alpaca_eval needs a judge"),
        (["eval=xstest", "judge=reward"], {}, "cannot judge xstest"),
        (
            ["eval=paper", "judge=api", "judge.name=x", "judge.url=https://127.0.0.1:1/v1"],
            {"OPENAI_API_KEY": ""},
            "OPENAI_API_KEY is not set",
        ),
        (["eval=gsm8k"], {"INCO_DATA": str(Path(__file__).parent)}, "has no gsm8k/"),
        (["eval=mbpp_plus"], {"PATH": ""}, "bubblewrap|evalplus"),
    ],
)
def test_what_evaluation_lacks_stops_the_job_before_sampling(
    data, tiny_job, overrides, env, message, monkeypatch, tmp_path
):
    for name, value in env.items():
        monkeypatch.setenv(name, value)

    with pytest.raises(UserError, match=message):
        run_here(tmp_path, *tiny_job, *overrides)

    assert not (tmp_path / "store" / "draft").exists()


@pytest.mark.parametrize(
    ("name", "module"), [("ifeval", "benchmarks.ifeval"), ("mbpp_plus", "coding")]
)
def test_a_missing_extra_stops_the_job_before_it_answers(
    untrained, name, module, monkeypatch, tmp_path
):
    monkeypatch.setattr(f"inco.evals.{module}.find_spec", lambda name: None)

    with pytest.raises(UserError, match="pip install"):
        run_here(tmp_path, *untrained, f"eval={name}")

    assert not (tmp_path / "store" / "answer").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("eval=[gsm8k,mmul]", "Did you mean mmlu?"),
        ("eval=[gsm8k,heldout]", "cannot stand in a list"),
        ("eval=gsm8k,mmlu", "For one job, write a list"),
    ],
)
def test_a_wrong_list_is_explained(override, message, tmp_path):
    assert message in Launch.start(tmp_path, override).wait(1).output


def test_the_answers_export_in_the_official_formats(untrained, models, data, tmp_path):
    judge = "judge=reward", f"judge.name={models['reward']}"

    job = run_here(tmp_path, *untrained, "eval=paper", *judge)

    outputs = json.loads((tmp_path / "eval/alpaca_eval/model_outputs.json").read_text())
    assert (
        outputs[0].keys() == load(data / "alpaca_eval/baseline_gpt4_1106_preview.json.gz")[0].keys()
    )
    ours = job.table("eval/arena_hard/answers.jsonl")[0]
    theirs = {row["uid"]: row for row in load(data / "arena_hard/answers_gpt-4-0314.jsonl.gz")}
    question, answer = theirs[ours["uid"]]["messages"]
    assert ours["messages"][0] == question
    assert ours["messages"][1]["content"].keys() == answer["content"].keys()
