from pathlib import Path

import pytest
from conftest import configure, launch
from hydra.errors import HydraException

from inco.config import CONF
from inco.config.loading import explain
from inco.errors import UserError

OWN = ["dataset=file", "dataset.path=p.jsonl", "reward=classifier", "reward.name=a/b"]
NEEDS = {
    "judge=api": ["judge.name=model", "judge.url=http://localhost:8000/v1"],
    "judge=local": ["judge.name=model"],
    "reward=classifier": OWN,
    "reward=function": ["reward.name=a.py:b"],
    "objective=function": ["objective.function=a.py:b"],
    "external=api": ["external.name=a", "external.url=http://127.0.0.1/v1"],
    "external=dataset": OWN,
    "runtime=nodes": ["runtime.node=0", "runtime.master=127.0.0.1"],
}


def complaint(*overrides):
    with pytest.raises((UserError, HydraException)) as caught:
        configure(*overrides)
    return str(caught.value) if caught.type is UserError else explain(caught.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("prefx=3", "prefx is not a config key. Did you mean prefix?"),
        ("+prefx=3", "prefx is not a config key. Did you mean prefix?"),
        ("++train.lrr=3", "train.lrr is not a config key. Did you mean train.lr?"),
        ("objective.bta=1", "Did you mean objective.beta?"),
        ("lr=1e-5", "Did you mean train.lr?"),
        ("train.learning_rate=1e-5", "Did you mean train.lr?"),
        ("temperature=1", "Did you mean temp?"),
        ("beta=1", "Did you mean objective.beta?"),
        ("strategy.name=on_policy", "Write strategy=on_policy"),
        ("stratgy=on_policy", "Did you mean strategy?"),
        ("strategy=onpolicy", "strategy=onpolicy does not exist. Did you mean on_policy?"),
        ("temp=warm", "temp=warm is not possible. Set temp to a number."),
        ("prefix=2.5", "Set prefix to a whole number of at least 0, or auto."),
        ("prefix=-1", "prefix=-1 is not possible. Set prefix to a whole number of at least 0"),
        ("prefix=2,4", "Add -m"),
        ("prefix=48", "Lower prefix, raise max_new_tokens"),
        ("prefix=null", "prefix"),
        ("prefix", "Write KEY=VALUE"),
        ("~prefix", "prefix cannot be removed"),
        ("temp=nan", "Set temp to a number of at least 0."),
        ("top_p=0", "Set top_p to a number above 0 and at most 1."),
        ("n_samples=1", "Set n_samples to a number of at least 2."),
        ("train.lr=0", "Set train.lr to a number above 0."),
        ("train.max_length=512", "train.max_prompt_length=1800 leaves no room"),
        ("until=trian", "Set until to one of eval, train, pairs, shared, plan."),
        ("runtime.zero=4", "Set runtime.zero to one of 1, 2, 3."),
        ("strategy=on_policy temp=0", "Set temp above 0."),
        ("strategy=off_policy external.temp=0", "Set external.temp above 0."),
        ("reward=classifier", "reward.name is not set. Add reward.name=VALUE"),
        ("dataset=file", "dataset.path is not set"),
        ("dataset.path=p.jsonl", "dataset.path needs dataset=file"),
        ("dataset=file dataset.path=p.jsonl", "Add reward=classifier reward.name=MODEL."),
        ("model=org/model", "model.name=org/model"),
        ("dataset=org/data", "dataset=hub dataset.name=org/data"),
        ("dataset=pairs", "Add dataset.path=FILE or dataset.name=HUB_ID."),
        ("dataset=helpsteer2", "Or use reward=armorm"),
        ("dataset=pairs dataset.path=p.jsonl eval=heldout", "Add reward=classifier"),
        ("external=dataset", "dataset=checks has none"),
        ("external=api external.name=a", "external.url is not set"),
        ("external=api external.name=a external.url=localhost", "an address like http://"),
        ("external=api external.body.top_k=0", "+external.body.top_k=VALUE"),
        ("objective.gamma_beta_ratio=1", "needs objective=simpo"),
        ("strategy.template=a.txt", "needs strategy=rewriting"),
        ("strategy=hybrid train.mask_prefix=true", "would mask whole responses"),
        ("train.lora_alpha=8", "Add train.lora_rank=16"),
        ("runtime.nodes=2", "set runtime.node and runtime.master"),
        ("runtime.node=1", "Nodes count from 0"),
    ],
)
def test_a_mistake_gets_one_message_with_the_key_and_the_fix(overrides, message):
    text = complaint(*overrides.split())

    assert message in text
    assert "\n" not in text


# The presets of slurm= set Hydra's keys only, and test_slurm.py submits with them.
CHOICES = sorted(file for file in CONF.glob("*/*.yaml") if file.parent.name != "slurm")


@pytest.mark.parametrize("file", CHOICES, ids=lambda file: file.stem)
def test_every_choice_composes(file: Path):
    choice = f"{file.parent.name}={file.stem}"
    own = file.parent.name == "dataset" and file.stem != "checks"
    needs = OWN[1:] if own else NEEDS.get(choice, [])

    assert getattr(configure(*needs, choice), file.parent.name) is not None


def test_groups_bring_their_settings_and_the_command_line_wins():
    assert [configure(f"strategy={s}").temp for s in ("continuation", "on_policy")] == [0.6, 0.8]
    assert configure("temp=0.5", "strategy=on_policy").temp == 0.5
    assert (configure().max_new_tokens, configure(*OWN).max_new_tokens) == (48, 1024)
    assert configure("max_new_tokens=128", *OWN).max_new_tokens == 128
    assert configure(*OWN).dataset.limit is None


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("prefx=3", "Did you mean prefix?"),
        ("train.lr=-1", "Set train.lr"),
        ("train.batch_size=128 train.epochs=1 until=plan", "no weight would change"),
        ("model.name=./nowhere", "model.name=./nowhere is not a folder"),
        (" ".join(OWN), "dataset.path=p.jsonl cannot be read"),
    ],
)
def test_the_command_fails_with_one_line_and_no_traceback(tmp_path, overrides, message):
    job = launch(tmp_path, *overrides.split(), status=1)

    assert message in job.output
    assert len(job.output.splitlines()) == 1


def test_a_plan_needs_no_weights_network_or_torch(tmp_path):
    env = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1", "PYTHONPROFILEIMPORTTIME": "1"}

    job = launch(tmp_path, "until=plan", "runtime.device=cpu", env=env)

    imported = {line.rpartition("|")[2].strip() for line in job.output.splitlines()}
    assert "hydra" in imported
    assert not imported & {"torch", "transformers", "wandb"}
    assert job.result["status"] == "planned"
    assert "unknown, up to 7,680 tokens" in job.output  # 96 prompts x 5 drafts x 16 tokens
    assert not (tmp_path / "outputs").exists()
