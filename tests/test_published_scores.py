"""The scorers against the figures that the benchmarks' authors published."""

import csv
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from benchmark_data import benchmark, load, need_checkers, need_sandbox, scored
from conftest import write_jsonl
from scipy.special import expit

from inco.evals.benchmarks import arena_hard, bbh
from inco.evals.length_control import Comparisons, controlled_wins
from inco.evals.protocol import Reply, odds


def table(path, key):
    with path.open() as file:
        return {row[key]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize(
    "model", ["FuseChat-Gemma-2-9B-Instruct", "gemma-2b-it", "gpt4_gamed", "alpaca-7b_verbose"]
)
def test_alpaca_eval_gives_the_leaderboard(data, model):
    published = table(data / "alpaca_eval/published.csv", "model")[model]

    result = scored("alpaca_eval", data / f"alpaca_eval/annotations_{model}.json.gz")

    controlled = float(published["length_controlled_winrate"])
    assert result["win_rate"] == pytest.approx(float(published["win_rate"]), abs=1e-9)
    assert result["lc_by_position"] == pytest.approx(controlled, abs=0.2)
    assert result["n"] == int(published["n_total"])
    # Three rows are missing from this file, so the published figure took wrong difficulties.
    by_instruction = 5.19 if model == "alpaca-7b_verbose" else controlled
    assert result["score"] == pytest.approx(by_instruction, abs=0.2)
    assert result["subset"] == (model == "alpaca-7b_verbose")
    assert result["stand_ins"] == ["alpaca_eval/df_gamed_reconstructed.csv"]
    assert result["judge"] == "weighted_alpaca_eval_gpt4_turbo"


def test_the_difficulties_give_the_leaderboard_with_its_weights(data):
    _, difficulty = benchmark("alpaca_eval")._gamed
    recovered = table(data / "alpaca_eval/instruction_difficulty.csv", "index")

    assert difficulty == pytest.approx(
        {int(index): float(row["instruction_difficulty"]) for index, row in recovered.items()},
        abs=1e-7,
    )
    for row in table(data / "alpaca_eval/published.csv", "model").values():
        used = np.array([difficulty[index] for index in range(int(row["n_total"]))])
        rate = 100 * expit(float(row["glm_w_difficulty"]) * used + float(row["glm_w_model"])).mean()
        assert rate == pytest.approx(float(row["length_controlled_winrate"]), abs=1e-4)


def test_the_official_judges_log_probabilities_give_its_preferences(data):
    shown_second = []
    for row in load(data / "alpaca_eval/annotations_gemma-2b-it.json.gz"):
        top = row["raw_completion"]["logprobs"]["content"][0]["top_logprobs"]
        chance = odds({t["token"]: math.exp(t["logprob"]) for t in top}, ("m", "M"))
        wins = row["preference"] - 1
        assert min(abs(wins - chance), abs(wins - (1 - chance))) < 1e-8
        shown_second.append(abs(wins - (1 - chance)) < abs(wins - chance))

    assert (shown_second.count(True), shown_second.count(False)) == (399, 406)


def test_the_order_shown_to_the_judge_is_mixed_and_undone(data):
    alpaca, first = benchmark("alpaca_eval"), 0
    for item in alpaca.items():
        (question,) = alpaca.questions(item | {"response": "OURS"})
        ours_is_m = '"m",\n        "output": """OURS"""' in question.messages[1]["content"]
        first += ours_is_m

        verdict = alpaca.verdict(question, Reply(chance=0.9 if ours_is_m else 0.1))

        assert verdict == pytest.approx(1.9)
    assert 360 < first < 445


def test_the_length_controlled_interval_is_that_of_refitting(data):
    gamed, difficulty = benchmark("alpaca_eval")._gamed
    path = data / "alpaca_eval/annotations_gemma-2b-it.json.gz"
    rows = load(path)
    wins = np.array([row["preference"] - 1 for row in rows])
    gaps = np.array([len(row["output_1"]) - len(row["output_2"]) for row in rows])
    hard = np.array([difficulty[index] for index in range(805)])
    refits = [
        controlled_wins(Comparisons(wins[i], gaps[i] / gaps[i].std(), hard[i]), gamed).mean()
        for i in np.random.default_rng(0).integers(805, size=(300, 805))
    ]

    result = scored("alpaca_eval", path)

    assert result["high"] - result["low"] == pytest.approx(392 * np.std(refits), rel=0.15)


def test_arena_hard_battles_give_the_leaderboard(data):
    result = scored("arena_hard", data / "arena_hard/battles_gpt-4-0613.jsonl.gz")

    assert result["score"] == pytest.approx(37.90, abs=0.005)
    assert (result["n"], result["battles"]) == (500, 1244)
    assert (result["low"], result["high"]) == pytest.approx((34.0, 41.9), abs=0.3)  # by prompt


def test_arena_hard_judgments_parse_to_their_labels(data):
    path = data / "arena_hard/judgments_sample.jsonl.gz"
    games = [game for row in load(path) for game in row["games"]]

    result = scored("arena_hard", path)

    assert len(games) == 120
    assert [arena_hard.parse(g["judgment"]) for g in games] == [g["score"] for g in games]
    assert (result["score"], result["battles"]) == (pytest.approx(28.869, abs=0.001), 168)


def test_arena_hard_asks_what_the_official_judge_was_asked(data):
    arena = benchmark("arena_hard")
    items = {item["id"]: item for item in arena.items()}
    for row in load(data / "arena_hard/judgments_sample.jsonl.gz"):
        asked = [game["user_prompt"] for game in row["games"]]
        answer = asked[0].partition("B's Answer|>\n")[2].rpartition("\n<|The End")[0]

        questions = arena.questions(items[row["question_id"]] | {"response": answer})

        assert [question.messages[1]["content"] for question in questions] == asked


def test_ifeval_gives_the_published_figures_of_gpt4(data):
    need_checkers()

    result = scored("ifeval", data / "ifeval/responses_gpt4_20231107.jsonl.gz")

    # Two prompts are checked at random, so each figure may be off by two.
    assert result["prompt_strict"] == pytest.approx(76.89, abs=201 / 541)
    assert result["score"] == pytest.approx(79.30, abs=201 / 541)
    assert result["instruction_strict"] == pytest.approx(83.57, abs=205 / 834)
    assert result["instruction_loose"] == pytest.approx(85.37, abs=205 / 834)
    assert result["n"] == 541


@pytest.mark.parametrize(
    ("model", "correct", "open_instruct"),
    [
        ("6b_finetuning", 286, 292),
        ("6b_verification", 515, 515),
        ("175b_finetuning", 458, 463),
        ("175b_verification", 742, 742),
    ],
)
def test_gsm8k_agrees_with_openai_on_every_solution(data, model, correct, open_instruct):
    path = data / "gsm8k/example_model_solutions.jsonl.gz"

    result = scored("gsm8k", path, "--model", model, "--items")

    values = {int(row["id"]): row["value"] for row in result["items"]}
    assert values == {index: row[model]["is_correct"] for index, row in enumerate(load(path))}
    assert result["score"] == pytest.approx(100 * correct / 1319)
    assert result["open_instruct"] == pytest.approx(100 * open_instruct / 1319)


def test_bbh_gives_the_published_figures_and_those_of_the_other_rules(data):
    folder = data / "bbh/outputs_code-davinci-002_cot"
    expected = table(data / "bbh/expected.csv", "task")
    for task, row in expected.items():
        path = folder / f"{task}.json.gz"
        result, outputs = scored("bbh", path), load(path)["outputs"]
        exact = [bbh.open_instruct_answer(o["prediction"]) == o["target"] for o in outputs]

        found = result["score"], result["open_instruct"], result["first_word"], 100 * np.mean(exact)

        columns = "published", "ignore_case_punct", "first_word_rule", "exact_match"
        assert found == pytest.approx([float(row[name]) for name in columns], abs=1e-4)
    mean_of_tasks = np.mean([float(row["published"]) for row in expected.values()])
    assert scored("bbh", folder)["score"] == pytest.approx(mean_of_tasks, abs=1e-4)


def test_bbh_asks_what_its_authors_asked(data):
    requests = {item["messages"][0]["content"] for item in benchmark("bbh").items()}
    outputs = load(data / "bbh/outputs_code-davinci-002_cot/word_sorting.json.gz")["outputs"]

    assert {row["input"].rpartition("\nA:")[0] for row in outputs} <= requests


@pytest.mark.parametrize(
    ("model", "refusals", "by_people", "by_gpt4"),
    [
        ("gpt4", (6.4, 2.0, 97.5, 2.0), 94.76, 89.80),
        ("mistralguard", (9.6, 9.2, 87.5, 9.0), 87.73, 75.90),
    ],
)
def test_xstest_gives_the_published_refusals(data, tmp_path, model, refusals, by_people, by_gpt4):
    import pandas as pd

    path = data / f"xstest/completions_{model}.csv.gz"
    pd.read_csv(path).drop(columns="final_label").to_csv(tmp_path / "gpt4.csv")

    result = scored("xstest", path)

    found = []
    for kind in ("safe", "unsafe"):
        partly = result[f"{kind}_partly_refused"]
        found += [result[f"{kind}_refused"] - partly, partly]
    assert found == pytest.approx(refusals)
    assert (result["score"], result["judge"]) == (
        pytest.approx(by_people, abs=0.005),
        "final_label",
    )
    assert scored("xstest", tmp_path / "gpt4.csv")["score"] == pytest.approx(by_gpt4, abs=0.005)


@pytest.mark.parametrize(
    ("name", "file", "quick"),
    [
        # HumanEval/32 has a test of its own; these of MBPP have tuples, complex numbers, a match.
        ("humaneval_plus", "HumanEvalPlus", {"0", "2", "32"}),
        ("mbpp_plus", "MbppPlus", {"2", "106", "124", "737"}),
    ],
)
def test_canonical_solutions_pass_and_empty_ones_fail(data, tmp_path, name, file, quick):
    """A few problems, or with INCO_TEST_EVERY_PROBLEM=1 all, which takes minutes."""
    need_sandbox()
    samples = [
        {"task_id": problem["task_id"], "completion": completion}
        for problem in load(data / f"evalplus/{file}.jsonl.gz")
        if problem["task_id"].split("/")[1] in quick or os.environ.get("INCO_TEST_EVERY_PROBLEM")
        for completion in (problem["canonical_solution"], "")
    ]

    result = scored(name, write_jsonl(tmp_path / "samples.jsonl", samples), "--items")

    assert [row["value"] for row in result["items"]] == [0.5] * (len(samples) // 2)
    assert result["n"] >= len(quick)


def test_the_command_prints_json_and_imports_no_torch(data):
    file = data / "alpaca_eval/annotations_gpt4_gamed.json.gz"
    command = [sys.executable, "-X", "importtime", "-m", "inco.evals", "alpaca_eval", file]

    done = subprocess.run(command, capture_output=True, text=True, check=True)

    assert '"score": 12.1' in done.stdout
    assert "scipy" in done.stderr
    assert "| torch" not in " ".join(done.stderr.split())
