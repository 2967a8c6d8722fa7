"""The paper's setting, against the values in the paper and in the baselines' repositories."""

import itertools

import pytest
from conftest import configure, launch

from inco.config import CONF
from inco.config.recipes import sources
from inco.objectives import OBJECTIVES
from inco.strategies import STRATEGIES


@pytest.mark.parametrize(
    ("job", "lr", "beta", "ratio", "prefix", "source"),
    [
        ("llama3_8b dpo continuation", 5e-7, 0.01, None, 8, "Table 7"),
        ("llama3_8b simpo continuation", 8e-7, 13, 0.2, 2, "Table 7"),
        ("llama3_8b wpo continuation", 3e-7, 0.02, None, 2, "Table 7"),
        ("gemma2_9b dpo continuation", 1e-6, 0.01, None, 4, "Table 7"),
        ("gemma2_9b simpo continuation", 1e-6, 10, 0.7, 4, "Table 7"),
        ("gemma2_9b wpo continuation", 1e-6, 0.01, None, 2, "Table 7"),
        ("llama3_8b dpo on_policy", 3e-7, 0.01, None, 4, "SimPO repository"),
        ("llama3_8b simpo on_policy", 1e-6, 10, 0.3, 4, "SimPO repository"),
        ("gemma2_9b dpo on_policy", 5e-7, 0.01, None, 4, "SimPO repository"),
        ("gemma2_9b simpo on_policy", 8e-7, 10, 0.5, 4, "SimPO repository"),
        ("mistral_7b dpo on_policy", 5e-7, 0.01, None, 4, "SimPO repository"),
        ("llama3_8b wpo off_policy", 1e-6, 0.01, None, 4, "WPO repository"),
        ("llama3_8b dpo off_policy", 3e-7, 0.01, None, 4, "ours"),
        ("gemma2_9b dpo rewriting", 5e-7, 0.01, None, 4, "ours"),
        ("llama3_8b wpo hybrid", 1e-6, 0.01, None, 4, "ours"),
        ("gemma2_2b dpo continuation", 5e-7, 0.01, None, 4, "ours"),
    ],
)
def test_a_recipe_follows_model_objective_and_strategy(job, lr, beta, ratio, prefix, source):
    config = configure(*map("{}={}".format, ("model", "objective", "strategy"), job.split()))

    assert (config.train.lr, config.objective.beta, config.prefix) == (lr, beta, prefix)
    assert getattr(config.objective, "gamma_beta_ratio", None) == ratio
    assert sources(config)["train.lr"] == sources(config)["objective.beta"] == source


def test_every_objective_has_a_recipe_in_both_settings():
    pairs = itertools.product(("demo", "paper"), OBJECTIVES)
    for (setting, objective), strategy in zip(pairs, itertools.cycle(STRATEGIES)):
        config = configure(f"setting={setting}", f"objective={objective}", f"strategy={strategy}")

        assert (config.train.lr <= 1e-6) == (setting == "paper")
        assert sources(config)["objective.beta"] == "ours"


@pytest.mark.parametrize("model", ["gemma2_9b", "gemma2_2b", "llama3_8b", "mistral_7b"])
def test_a_model_of_the_paper_brings_the_papers_setting(model):
    config = configure(f"model={model}")

    assert config.external.name == "Qwen/Qwen2.5-72B-Instruct"
    assert config.dataset.name == "HuggingFaceH4/ultrafeedback_binarized"
    assert config.reward.name == "RLHFlow/ArmoRM-Llama3-8B-v0.1"
    assert (config.temp, config.n_samples, config.max_new_tokens) == (0.6, 5, 4096)
    train = config.train
    assert (train.batch_size, train.epochs, train.warmup) == (128, 1, 0.1)
    assert (train.max_length, train.max_prompt_length, config.dtype) == (2048, 1800, "bfloat16")


def test_the_command_line_wins_over_a_setting_and_a_recipe():
    mine = [
        "train.lr=2e-7",
        "prefix=3",
        "dataset=helpsteer2",
        "reward=skywork",
        "external=athene_70b",
    ]

    config = configure(*mine, "model=gemma2_9b", "train.batch_size=64")

    assert (config.train.lr, config.prefix, config.train.batch_size) == (2e-7, 3, 64)
    names = config.dataset.name, config.reward.name, config.external.name
    assert [name.split("/")[0] for name in names] == ["nvidia", "Skywork", "Nexusflow"]
    assert sources(config) == {"train.lr": "yours", "prefix": "yours", "objective.beta": "Table 7"}


def test_lora_takes_a_higher_rate_which_is_ours():
    config = configure("model=gemma2_9b", "train.lora_rank=16")

    assert (config.train.lr, sources(config)["train.lr"]) == (1e-5, "ours")


@pytest.mark.parametrize("preset", sorted(file.stem for file in CONF.glob("runtime/*.yaml")))
def test_a_runtime_preset_changes_nothing_but_the_runtime(preset, monkeypatch):
    monkeypatch.setenv("SLURM_NODEID", "1")
    monkeypatch.setenv("MASTER_ADDR", "first")

    config, plain = configure("model=gemma2_9b", f"runtime={preset}"), configure("model=gemma2_9b")

    plain.runtime = config.runtime
    assert config == plain


def test_the_plan_prints_the_papers_setting_with_no_network(tmp_path):
    env = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}

    output = launch(tmp_path, "model=llama3_8b", "until=plan", env=env).output

    for part in ("prefix 8 (Table 7)", "lr 5e-07 (Table 7)", "batch 128", "61,135 prompts"):
        assert part in output
    assert "up to 4,890,800 tokens" in output  # 61,135 prompts x 5 drafts x 16 tokens
    assert "lr: 5.0e-07" in launch(tmp_path, "--cfg=job", "model=llama3_8b").output
