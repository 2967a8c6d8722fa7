"""Every row of sweeps/, resolved, against values typed here from the paper and SimPO's README."""

import csv
from itertools import product

import pytest
from conftest import ROOT, configure, launch

from inco.sweep.command import prepare

GEMMA, LLAMA = "google/gemma-2-9b-it", "meta-llama/Meta-Llama-3-8B-Instruct"
QWEN, FEEDBACK = "Qwen/Qwen2.5-72B-Instruct", "HuggingFaceH4/ultrafeedback_binarized"
BOTH, ALPACA = ["alpaca_eval", "arena_hard"], ["alpaca_eval"]
THREE = ["off_policy", "on_policy", "continuation"]
FOUR = ["on_policy", "off_policy", "continuation", "rewriting"]
PREFIXES = [0, 2, 4, 8, 10, 20, 30, 50, 75, 100]

MAIN_RUN = {  # Section 4.1 and Appendix A
    "model": GEMMA,
    "external": QWEN,
    "dataset": FEEDBACK,
    "reward": "RLHFlow/ArmoRM-Llama3-8B-v0.1",
    "strategy": "continuation",
    "objective": "dpo",
    "n_samples": 5,
    "schedule": (128, 1, 0.1, 2048, 1800),
    "benchmarks": ALPACA,
    "kept_out": BOTH,
    "partial_tokens": None,
}
RECIPES = {
    (LLAMA, "continuation", "dpo"): {"lr": 5e-7, "beta": 0.01, "prefix": 8},
    (LLAMA, "continuation", "simpo"): {"lr": 8e-7, "beta": 13, "ratio": 0.2, "prefix": 2},
    (LLAMA, "continuation", "wpo"): {"lr": 3e-7, "beta": 0.02, "prefix": 2},
    (GEMMA, "continuation", "dpo"): {"lr": 1e-6, "beta": 0.01, "prefix": 4},
    (GEMMA, "continuation", "simpo"): {"lr": 1e-6, "beta": 10, "ratio": 0.7, "prefix": 4},
    (GEMMA, "continuation", "wpo"): {"lr": 1e-6, "beta": 0.01, "prefix": 2},
    (LLAMA, "on_policy", "dpo"): {"lr": 3e-7, "beta": 0.01},
    (LLAMA, "on_policy", "simpo"): {"lr": 1e-6, "beta": 10, "ratio": 0.3},
    (GEMMA, "on_policy", "dpo"): {"lr": 5e-7, "beta": 0.01},
    (GEMMA, "on_policy", "simpo"): {"lr": 8e-7, "beta": 10, "ratio": 0.5},
}


def grid(fixed=(), **axes):
    return [dict(fixed) | dict(zip(axes, cell, strict=True)) for cell in product(*axes.values())]


def case_study(number):
    fixed = {"dataset": str(ROOT / f"sweeps/table{number}.jsonl"), "benchmarks": [], "kept_out": []}
    return grid(fixed, strategy=FOUR)


METHODS = [
    {"objective": "none"},
    {"strategy": "off_policy"},
    *grid(strategy=["on_policy"], objective=["dpo", "ipo", "cpo", "kto", "orpo", "rdpo", "simpo"]),
    {"strategy": "hybrid", "objective": "wpo"},
    *grid(objective=["dpo", "simpo", "wpo"]),
]
DATA_ONLY = {"benchmarks": []}
PAPER = {
    "table1": [row | {"model": m, "benchmarks": BOTH} for m in (LLAMA, GEMMA) for row in METHODS],
    "table2": grid(
        dataset=[FEEDBACK, "BAAI/Infinity-Preference", "nvidia/HelpSteer2"], strategy=THREE
    ),
    "table3": grid(
        external=[QWEN, "Nexusflow/Athene-70B", "meta-llama/Llama-3.3-70B-Instruct"], strategy=THREE
    ),
    "table4": grid(temp=[0.5, 0.6, 0.7, 0.8]),
    "table5": grid(
        {"benchmarks": BOTH}, strategy=["continuation", "rewriting"], objective=["dpo", "wpo"]
    ),
    "table6": grid(DATA_ONLY, strategy=FOUR),
    "table7": grid(
        model=[LLAMA, GEMMA],
        objective=["dpo", "simpo", "wpo"],
        lr=[3e-7, 5e-7, 8e-7, 1e-6],
        prefix=[2, 4, 8],
    ),
    "table9": case_study(9),
    "table10": case_study(10),
    "table11": grid(
        model=["HuggingFaceTB/SmolLM2-135M-Instruct", "google/gemma-2-2b-it"], strategy=THREE
    ),
    "figure1": grid(model=["HuggingFaceH4/mistral-7b-sft-beta"], strategy=FOUR[:2]),
    "figure2": [DATA_ONLY | {"model": LLAMA, "strategy": "on_policy", "partial_tokens": 100}],
    "figure4": grid(DATA_ONLY, prefix=PREFIXES),
    "figure5": grid(prefix=PREFIXES),
    "figure6": grid(strategy=["on_policy", "continuation"], n_samples=[2, 3, 4, 5, 6, 8]),
    "appendix_f": grid(strategy=["on_policy", "hybrid", "constrained"]),
}


def resolved(config):
    train, benchmarks = config.train, list(getattr(config.eval, "benchmarks", []))
    lengths = train.max_length, train.max_prompt_length
    return {
        **{key: getattr(config, key).name for key in ("model", "external", "reward", "strategy")},
        **{key: getattr(config, key) for key in ("n_samples", "temp", "prefix", "partial_tokens")},
        "dataset": config.dataset.path or config.dataset.name,
        "objective": config.objective.name,
        "schedule": (train.batch_size, train.epochs, train.warmup, *lengths),
        "benchmarks": benchmarks * config.evaluates,
        "kept_out": sorted({*benchmarks, *config.keep_out}),
        "lr": train.lr,
        "beta": getattr(config.objective, "beta", None),
        "ratio": getattr(config.objective, "gamma_beta_ratio", None),
    }


@pytest.mark.parametrize("name", PAPER)
def test_each_row_is_the_papers(name):
    rows = prepare(["-m", f"sweep={name}"]).rows

    for row, changes in zip(rows, PAPER[name], strict=True):
        expected = MAIN_RUN | changes
        recipe = RECIPES.get((expected["model"], expected["strategy"], expected["objective"]), {})
        temp = 0.6 if expected["strategy"] == "continuation" else 0.8
        expected = {"temp": temp} | recipe | expected
        config = configure(f"row={row}")
        assert {key: resolved(config)[key] for key in expected} == expected, row
        assert config.reach == ("eval" if expected["benchmarks"] else "pairs")


def test_all_has_every_file_of_the_paper():
    ours = {"all", "controls", *(file.stem for file in ROOT.glob("sweeps/study*.yaml"))}
    files = {file.stem for file in ROOT.glob("sweeps/*.yaml")} - ours

    assert {sweep.name for sweep in prepare(["-m", "sweep=all"]).sweeps} == files == set(PAPER)


@pytest.mark.parametrize("name", PAPER)
def test_at_small_scale_a_row_has_small_models_and_the_small_recipe(name):
    rows = list(prepare(["-m", f"sweep={name}", "scale=small"]).rows)

    config = configure(f"row={rows[-1]}")

    assert len(rows) == len(PAPER[name])
    assert all("SmolLM2" in part.name for part in (config.model, config.external))
    assert "MiniLM" in config.reward.name
    assert (config.eval.name in ("heldout", "none"), config.keep_out) == (True, [])
    assert (config.train.batch_size, config.train.lr) == (4, 2e-5)


def test_the_full_scale_plan_needs_no_network_and_counts_shared_rows_once(tmp_path):
    env = {"HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "hub"), "INCO_DATA": ""}
    env |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPROFILEIMPORTTIME": "1"}
    options = "sweep=table4,table5,table6", "until=plan", "slurm=node"

    lines = launch(tmp_path, "-m", *options, env=env).output.splitlines()

    stages = {words[0]: words[1:] for words in map(str.split, lines) if words}
    # Table 5's first row is Table 4's second, and Table 6 trains nothing.
    assert stages["train"] == ["8", "7", "7"]
    # Five whole drafts of each of 61,135 prompts, once, serve every prefix and the rewriting.
    assert stages["draft"][1] == "3"
    assert stages["draft"][4] == f"{61_135 * 5 * 4096:,}"
    # AlpacaEval for the untrained and 7 trained models; Arena-Hard for it and Table 5's four.
    assert stages["answer"][1] == str(8 + 5)
    assert "torch" not in {line.rpartition("|")[2].strip() for line in lines}


def printed_numbers(text, table):
    """The numbers between a table's caption and the text or caption before it."""
    before = text[: text.index(f"\nTable {table}: ")].rstrip()
    return [cell for line in before.split("\n\n")[-1].splitlines() for cell in line.split("\t")]


@pytest.mark.parametrize("table", [1, 2, 3, 4, 5, 6, 7, 9, 10, 11])
def test_each_published_value_is_printed_in_its_table(shared, table):
    text = (shared.parent / "papers" / "inco-dpo.txt").read_text()
    rows = list(csv.reader((ROOT / f"analysis/published/table{table}.csv").open()))[1:]

    values = [cell for row in rows for cell in row if cell[:1].isdigit()]

    assert set(values) == {cell for cell in printed_numbers(text, table) if cell[:1].isdigit()}
