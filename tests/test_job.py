"""Whole jobs through launch.py, on tiny models whose tokenizers differ."""

import math
import os
import shutil
import signal
import statistics
import time

import psutil
import pytest
import tiny
import torch
from conftest import Launch, launch
from datasets import load_dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl.data_utils import is_conversational
from wandb_runs import runs_in

STAGES = ["prompts", "draft", "sample", "score", "pair", "weigh", "train", "prompts"]
STAGES += ["answer", "judge"] * 2


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture(scope="module")
def base(tiny_job, store):
    return [*tiny_job, f"store={store}"]


@pytest.fixture(scope="module")
def job(base, tmp_path_factory):
    return launch(tmp_path_factory.mktemp("job"), *base, "runtime.ranks=2", "runtime.zero=3")


def test_the_result_agrees_with_the_samples_and_pairs(job):
    result, samples, pairs = job.result, job.table("samples.jsonl"), job.table("pairs.jsonl")
    data = result["data"]

    assert (result["status"], job.computed) == ("done", STAGES)
    assert (data["prompts"], len(samples)) == (10, 50)
    assert data["pairs"] == len(pairs) == 10 - sum(data["dropped"].values())
    for key in ("reward", "weight"):
        assert data[key] == pytest.approx(statistics.mean(row[key] for row in samples))
    margins = []
    for pair in pairs:
        rewards = {r["response"]: r["reward"] for r in samples if r["messages"] == pair["prompt"]}
        chosen, rejected = (rewards[pair[side][0]["content"]] for side in ("chosen", "rejected"))
        assert (chosen, rejected) == (max(rewards.values()), min(rewards.values()))
        margins.append(chosen - rejected)
    assert data["margin"] == pytest.approx(statistics.mean(margins))
    assert all(row["response"].startswith(row["prefix"]) for row in samples)
    assert result["train"]["steps"] == 6
    assert result["train"]["first_loss"] == pytest.approx(math.log(2), abs=1e-5)
    heldout, answers = result["eval"]["heldout"], job.table("answers.jsonl")
    assert heldout["n"] == len(answers) == 4
    assert heldout["score"] == pytest.approx(statistics.mean(row["reward"] for row in answers))
    assert not {row["prompt"] for row in answers} & {row["prompt"] for row in samples}


def test_trl_reads_the_pairs(job, tmp_path):
    pairs = load_dataset("json", data_files=str(job.folder / "pairs.jsonl"), cache_dir=tmp_path)

    assert pairs["train"].column_names == ["prompt", "chosen", "rejected"]
    assert is_conversational(pairs["train"][0])


def test_the_sampled_ids_are_the_weighed_ids_with_one_bos_everywhere(job, models):
    tokenizer, plain = (
        AutoTokenizer.from_pretrained(models["model"]),
        tiny.reference(models["model"]),
    )
    prompts = job.stage_rows("prompts") + job.stage_rows("prompts", 1)
    messages = {row["prompt_id"]: row["messages"] for row in prompts}
    samples = job.stage_rows("sample")
    answers = job.stage_rows("answer") + job.stage_rows("answer", 1)

    for row in samples + job.stage_rows("pair") + answers:
        turns = messages[row["prompt_id"]]
        expected = tokenizer.apply_chat_template(turns, add_generation_prompt=True)["input_ids"]
        assert row["prompt_ids"].tolist() == expected
        assert expected.count(tokenizer.bos_token_id) == 1
    sampled = {(row["prompt_id"], row["sample"]): row["response_ids"] for row in samples}
    candidates = job.stage_rows("pair")
    for row in job.stage_rows("weigh"):
        candidate = candidates[row["candidate"]]
        ids = sampled[candidate["prompt_id"], candidate["sample"]].tolist()
        expected = tiny.plain_logp(plain, candidate["prompt_ids"].tolist(), ids).item()
        assert row["logp"] == pytest.approx(expected, abs=1e-4)


def test_each_prefix_is_the_opening_of_its_own_draft(job, models):
    author = AutoTokenizer.from_pretrained(models["external"])
    drafts = {(r["prompt_id"], r["sample"]): r for r in job.stage_rows("draft")}

    for row in job.stage_rows("sample"):
        ids = drafts[row["prompt_id"], row["sample"]]["response_ids"][:4].tolist()
        text = author.decode(ids, skip_special_tokens=True)
        assert row["prefix"] == text.rstrip("\ufffd").lstrip().rstrip(" ")
        assert len(row["response_ids"]) == 24 or row["finish"] == "stop"


def test_the_saved_model_is_whole_has_changed_and_gave_the_answers(job, models):
    trained, info = AutoModelForCausalLM.from_pretrained(
        job.folder / "model", output_loading_info=True
    )
    start = tiny.reference(models["model"]).state_dict()

    assert not any(info.values())
    assert trained.config.use_cache
    assert not any(torch.equal(start[name], w) for name, w in trained.state_dict().items())
    for row in job.stage_rows("answer", 1):
        prompt = torch.tensor([row["prompt_ids"].tolist()])
        output = trained.generate(prompt, do_sample=False, max_new_tokens=24, eos_token_id=[1, 4])
        assert output[0, prompt.shape[1] :].tolist() == row["response_ids"].tolist()


def test_two_ranks_leave_one_wandb_run_with_the_curve(job):
    [run] = runs_in(job.folder)

    assert (run.exit_code, run.config["runtime"]["ranks"]) == (0, 2)
    assert [row["_step"] for row in run.history] == [0, 1, 2, 3, 4, 5, 6]  # samples, then losses
    assert run.history[-1]["train/loss"] == job.result["train"]["last_loss"]
    assert run.summary["eval"] == job.result["eval"]


def test_the_terminal_shows_the_plan_first_and_no_library_noise(job):
    headings = [line.split()[0] for line in job.output.splitlines() if line[:1].strip()]

    assert headings == ["Setting", "Plan", "Result", "Held-out", "A", "Files"]


def test_a_rerun_computes_nothing_and_imports_no_torch(job, base, tmp_path):
    again = launch(tmp_path, *base, env={"PYTHONPROFILEIMPORTTIME": "1"})

    assert again.computed == []
    assert "torch" not in {line.rpartition("|")[2].strip() for line in again.output.splitlines()}
    for key in ("data", "train", "eval"):
        assert again.result[key] == job.result[key]
    assert len(runs_in(tmp_path)[0].history) == 7


def test_another_evaluation_temperature_reruns_only_the_evaluation(job, base, tmp_path):
    warm = launch(tmp_path, *base, "eval.temp=0.7")

    scores = warm.result["eval"]["heldout"]
    assert warm.computed == ["answer", "judge"] * 2
    assert scores["decoding"] == {"temp": 0.7, "top_p": 1.0, "max_new_tokens": 24}
    assert scores["judge"]["model"]["name"] == warm.result["config"]["reward"]["name"]
    assert scores["versions"]["torch"] == torch.__version__


def test_objective_none_reports_the_untrained_model_and_clears_a_reused_folder(job, base, tmp_path):
    launch(tmp_path, *base)

    untrained = launch(tmp_path, *base, "objective=none")

    scores = untrained.result["eval"]["heldout"]
    assert [stage["name"] for stage in untrained.result["stages"]] == ["prompts", "answer", "judge"]
    assert scores["score"] == scores["base"] == job.result["eval"]["heldout"]["base"]
    assert not (tmp_path / "model").exists()
    assert not (tmp_path / "pairs.jsonl").exists()


def test_a_folder_with_the_users_own_files_is_left_alone(base, tmp_path):
    (tmp_path / "pairs.jsonl").write_text("mine")

    for _ in range(2):
        assert "Set hydra.run.dir" in launch(tmp_path, *base, status=1).output

    assert (tmp_path / "pairs.jsonl").read_text() == "mine"


def test_a_plan_a_typo_or_a_job_that_reads_them_leaves_earlier_outputs(job, base, tmp_path):
    samples = launch(tmp_path, *base).table("samples.jsonl")

    launch(tmp_path, *base, "until=plan")
    launch(tmp_path, *base, "prefix=-1", status=1)
    for own in ("model.name=model", "dataset.path=samples.jsonl"):
        assert "would replace" in launch(tmp_path, *base, own, status=1).output

    assert Launch(None, tmp_path).table("samples.jsonl") == samples
    assert (tmp_path / "model" / "config.json").is_file()


def test_off_policy_responses_extend_the_drafts_that_gave_the_prefixes(job, base, tmp_path):
    off = launch(tmp_path, *base, "strategy=off_policy", "until=pairs", "weigh_prompts=3")

    assert off.computed == ["draft", "sample", "score", "pair", "weigh"]
    short, long = off.stage_rows("draft"), off.stage_rows("draft", 1)
    for first, second in zip(short, long, strict=True):
        assert second["response_ids"][:16].tolist() == first["response_ids"].tolist()
    assert max(len(row["response_ids"]) for row in long) == 24
    samples = off.table("samples.jsonl")
    for whole, continued in zip(samples, job.table("samples.jsonl"), strict=True):
        assert whole["response"] == whole["prefix"]
        assert whole["response"].startswith(continued["prefix"])
    assert sum(row["weight"] is not None for row in samples) == 3 * 5 + 7 * 2


def test_a_sweep_drafts_once_and_gives_each_job_its_own_run(tiny_job, tmp_path):
    grid = ["prefix=2,4,8", "temp=0.5,0.6,0.7", "until=pairs", f"store={tmp_path / 'store'}"]

    launch(tmp_path, "-m", *tiny_job, *grid)

    jobs = [Launch(None, tmp_path / str(index)) for index in range(9)]
    assert [job.computed.count("draft") for job in jobs] == [1] + [0] * 8
    runs = [run for job in jobs for run in runs_in(job.folder)]
    cells = [(prefix, temp) for prefix in (2, 4, 8) for temp in (0.5, 0.6, 0.7)]
    assert [(run.config["prefix"], run.config["temp"]) for run in runs] == cells


def test_a_failing_job_is_marked_and_does_not_stop_the_others(job, base, tmp_path):
    # With almost no randomness, all of a prompt's samples are equal.
    grid = ["strategy=on_policy", "temp=0.8,1e-6,0.9,1.0"]

    sweep = launch(tmp_path, "-m", *base, *grid, "until=train", "train.epochs=1", status=1)

    jobs = [Launch(None, tmp_path / str(index)) for index in range(4)]
    assert [job.result["status"] for job in jobs] == ["done", "failed", "done", "done"]
    assert "No prompt gave a pair (10 identical)" in jobs[1].result["error"]
    runs = [run for job in jobs for run in runs_in(job.folder)]
    assert [(run.config["temp"], run.exit_code) for run in runs] == [
        (0.8, 0),
        (1e-6, 1),
        (0.9, 0),
        (1.0, 0),
    ]
    assert "Traceback" not in sweep.output


def test_prompts_that_are_too_long_are_counted_and_shown(base, tmp_path):
    limited = launch(tmp_path, *base, "train.max_prompt_length=33", "until=pairs")

    data = limited.result["data"]
    too_long = data["dropped"]["prompt_too_long"]
    assert 0 < too_long == 10 - len(limited.table("samples.jsonl")) // 5
    assert f"{too_long} prompt too long" in limited.output


def test_a_model_that_cannot_serve_is_refused_before_any_stage(tiny_job, models, tmp_path):
    bare = shutil.copytree(models["model"], tmp_path / "bare")
    (bare / "chat_template.jinja").unlink()
    damaged = shutil.copytree(models["model"], tmp_path / "damaged")
    os.truncate(damaged / "model.safetensors", 9999)
    untokenized = shutil.copytree(bare, tmp_path / "weights", ignore=shutil.ignore_patterns("tok*"))

    for override, cause in (
        (f"model.name={damaged}", "damaged model.safetensors"),
        (f"external.name={untokenized}", "has no tokenizer"),
        (f"model.name={bare}", "has no chat template"),
        (f"reward.name={bare}", "random head"),
        ("train.max_prompt_length=3", "Raise train.max_prompt_length"),
    ):
        refused = launch(tmp_path, *tiny_job, override, status=1)

        assert cause in refused.result["error"]
        assert refused.result["stages"] == []
        assert "Traceback" not in refused.output


@pytest.mark.parametrize(
    "kill", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT], ids=lambda kill: kill.name
)
def test_no_rank_outlives_the_driver_and_a_rerun_resumes(job, base, store, tmp_path, kill):
    long = [*base, f"train.epochs={30 + kill}", "runtime.ranks=2", "runtime.checkpoint_steps=5"]
    running = Launch.start(tmp_path, *long, "until=train")
    while not list(store.glob("train/*.work/checkpoints/*/*")):
        assert running.process.poll() is None
        time.sleep(0.05)
    children = psutil.Process(running.process.pid).children(recursive=True)
    workers = [child for child in children if "inco.worker" in child.cmdline()]
    assert len(workers) == 3  # torchrun and two ranks

    running.process.send_signal(kill)

    running.wait(-kill if kill == signal.SIGKILL else 128 + kill)
    assert running.result["status"] == ("running" if kill == signal.SIGKILL else "interrupted")
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert [process for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
    again = launch(tmp_path, *long, "until=train")
    assert again.computed == ["train"]
    assert "Training resumes after step" in again.output
    assert len({file.name for file in tmp_path.glob("wandb/offline-*/run-*.wandb")}) == 1


def test_the_default_job_runs_on_real_models(tmp_path):
    small = [
        "dataset.limit=4",
        "n_samples=3",
        "eval.limit=4",
        "train.batch_size=2",
        "train.epochs=1",
    ]

    result = launch(tmp_path, *small, "max_new_tokens=24").result

    assert result["train"]["first_loss"] == pytest.approx(math.log(2), abs=1e-3)
    assert 0.8 < result["data"]["weight"] < 1.6
    scores = result["eval"]["heldout"]
    assert scores["base"] == pytest.approx(
        0.9 * scores["base_rules"] + 0.1 * scores["base_relevance"]
    )
