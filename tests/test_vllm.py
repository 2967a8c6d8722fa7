"""inco's calls against the makers' vLLM package, in the Python that INCO_VLLM_PYTHON names."""

import json
import os
import shutil

import pandas as pd
import pytest
import tiny
from conftest import ROOT, Launch, launch, require, run_here


@pytest.fixture(scope="module")
def overrides(tiny_job, models, tmp_path_factory):
    """The policy stops often, and has sampling defaults of its own, as Qwen's models do."""
    policy = shutil.copytree(models["model"], tmp_path_factory.mktemp("vllm") / "policy")
    defaults = {"top_k": 2, "repetition_penalty": 3.0, "max_new_tokens": 3, "do_sample": True}
    stops = {"eos_token_id": list(range(1, 400, 12))}
    (policy / "generation_config.json").write_text(json.dumps(defaults | stops))
    return [*tiny_job, f"model.name={policy}"]


def launch_with_vllm(folder, *overrides):
    python = os.environ.get("INCO_VLLM_PYTHON")
    require(python, "needs INCO_VLLM_PYTHON, a Python with inco and vLLM; .ci/run makes one")
    program = [python, ROOT / "tests" / "vllm_on_cpu.py"]
    job = Launch.start(folder, *overrides, program=program).wait()
    return job, json.loads((folder / "vllm_calls.json").read_text())


def test_greedy_answers_through_vllm_equal_those_of_the_pytorch_sampler(overrides, tmp_path):
    job, _ = launch_with_vllm(tmp_path / "vllm", *overrides, "objective=none")

    expected = launch(tmp_path / "torch", *overrides, "objective=none")

    assert job.table("answers.jsonl") == expected.table("answers.jsonl")
    length = job.result["eval"]["heldout"]["length"]
    assert 3 < length == expected.result["eval"]["heldout"]["length"] < 24
    keys = [[stage["key"] for stage in run.result["stages"]] for run in (job, expected)]
    assert keys[0] == keys[1]  # the back end is recorded, and is in no key


def test_every_sampling_field_reaches_the_engine(overrides, models, tmp_path):
    parallel = "runtime.tensor_parallel=2"

    _, (draft, sample) = launch_with_vllm(tmp_path, *overrides, parallel, "until=pairs")

    assert draft["model"] == str(models["external"])
    assert (draft["tensor_parallel"], sample["tensor_parallel"]) == (2, 1)
    neutral = {"n": 1, "top_k": 0, "min_p": 0, "repetition_penalty": 1, "min_tokens": 0}
    neutral |= {"presence_penalty": 0, "frequency_penalty": 0, "top_p": 0.95}
    for call, temp, stops in ((draft, 0.8, {1, 3}), (sample, 0.6, {4, *range(1, 400, 12)})):
        assert call["dtype"] == "torch.float32"
        assert (call["prefix_caching"], call["usage_stats"]) == (True, False)
        assert call["model_defaults"] == {}
        assert len({request["seed"] for request in call["requests"]}) == len(call["requests"])
        for request in call["requests"]:
            assert {key: request[key] for key in neutral} == neutral
            assert (request["temperature"], set(request["stop_token_ids"])) == (temp, stops)
    assert [request["max_tokens"] for request in draft["requests"]] == [16] * 50
    [table] = tmp_path.glob("outputs/store/draft/*/rows.parquet")
    continued = [ids for ids in pd.read_parquet(table)["response_ids"] if len(ids) > 4]
    assert len(sample["requests"]) == len(continued) > 0


def test_one_engine_answers_all_benchmarks_as_the_pytorch_sampler_does(data, tmp_path):
    policy = tiny.save_language_model(tmp_path / "policy", max_position_embeddings=4096)
    overrides = f"model.name={policy}", "objective=none", "dtype=float32", "wandb.mode=disabled"
    overrides += "eval=[mmlu,gsm8k]", "eval.limit=6", "eval.max_new_tokens=3"

    job, engines = launch_with_vllm(tmp_path / "vllm", *overrides)

    expected = run_here(tmp_path / "torch", *overrides)
    assert [len(engine["requests"]) for engine in engines] == [12]
    for name in ("mmlu", "gsm8k"):
        file = f"eval/{name}/predictions.jsonl"
        assert job.table(file) == expected.table(file)
