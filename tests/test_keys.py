"""Which stages each config field, and each edit of a local file, makes a job compute again."""

import copy
import dataclasses
import os
import shutil
import typing
from functools import reduce

import pytest
from conftest import configure, write_jsonl

from inco.config import CONF
from inco.config.evals import DecodingConfig
from inco.config.schema import SCHEMAS, Config
from inco.errors import UserError
from inco.pipeline.build import build_plan
from inco.store import Store

EVAL = "answer judge"
FROM_TRAIN = f"train {EVAL}"
FROM_PAIR = f"pair weigh {FROM_TRAIN}"
FROM_SAMPLE = f"sample score {FROM_PAIR}"
FROM_DRAFT = f"draft {FROM_SAMPLE}"
POLICY = f"sample score pair weigh train {EVAL} {EVAL}"
REWARD = f"score pair weigh train judge {EVAL}"
DATASET = f"prompts draft sample score pair weigh train prompts {EVAL} {EVAL}"
TRAINING_DATA = "prompts draft sample score pair weigh train"
PROBE = "sample score pair weigh"
BENCHMARK = "answer judge result"
HUB = "model.name=a/policy external.name=a/external reward.name=a/reward"
API = "~external.name external=api external.name=a external.url=http://localhost/v1"
UNTRAINED = "objective=none until=plan"

# For each job, a field, another value for it, and the stages whose keys that changes.
FIELDS = {
    HUB: [
        ("prefix", 16, FROM_SAMPLE),
        ("prefix", 17, FROM_DRAFT),
        ("temp", 0.7, FROM_SAMPLE),
        ("top_p", 0.5, FROM_SAMPLE),
        ("n_samples", 6, FROM_DRAFT),
        ("max_new_tokens", 30, POLICY),
        ("weigh_prompts", 3, f"weigh {FROM_TRAIN}"),
        ("seed", 1, FROM_DRAFT),
        ("dtype", "bfloat16", f"draft {POLICY}"),
        ("until", "pairs", ""),
        ("partial_tokens", 6, "sample score"),
        ("sweep", "table1", ""),  # these two have chosen the other fields' values already
        ("scale", "small", ""),
        ("baseline", "3", ""),
        ("prefix_from", "other_prompt", FROM_DRAFT),
        ("store", "elsewhere", ""),
        ("setting", "paper", ""),  # it has chosen the other fields' values already
        ("model.name", "b/policy", POLICY),
        ("model.revision", "old", POLICY),
        ("model.remote_code", True, POLICY),
        ("model.stop_tokens", ["<eos>"], POLICY),
        ("model.bos", True, POLICY),
        ("model.empty_system", True, POLICY),
        ("model.recipe", "other", ""),  # these three only give other fields their defaults
        ("model.alpaca_eval_temp", 0.3, ""),
        ("model.alpaca_eval_tokens", 9, ""),
        ("external.name", "b/external", FROM_DRAFT),
        ("external.revision", "old", FROM_DRAFT),
        ("external.bos", True, FROM_DRAFT),
        ("external.temp", 0.7, FROM_DRAFT),
        ("external.top_p", 0.5, FROM_DRAFT),
        ("dataset.limit", 9, f"prompts {FROM_DRAFT}"),
        ("dataset.path", "{other_prompts}", DATASET),
        ("dataset.heldout", 1, DATASET),
        ("dataset.column", "question", DATASET),
        ("dataset.turn_markers", True, "prompts prompts"),  # these prompts have none
        ("reward.name", "b/reward", REWARD),
        ("reward.revision", "old", REWARD),
        ("reward.dtype", "bfloat16", REWARD),
        ("reward.label", "good", REWARD),
        ("reward.system_turn", False, REWARD),
        ("reward.max_length", 9, REWARD),
        ("strategy.name", "on_policy", FROM_SAMPLE),
        ("objective.name", "wpo", FROM_TRAIN),
        ("objective.name", "none", ""),
        ("objective.beta", 0.2, FROM_TRAIN),
        ("eval.name", "none", ""),
        ("eval.limit", 2, f"prompts {EVAL} {EVAL}"),
        ("eval.temp", 0.5, f"{EVAL} {EVAL}"),
        ("eval.top_p", 0.5, f"{EVAL} {EVAL}"),
        ("eval.max_new_tokens", 5, f"{EVAL} {EVAL}"),
        ("train.lr", 1e-4, FROM_TRAIN),
        ("train.epochs", 3, FROM_TRAIN),
        ("train.batch_size", 2, FROM_TRAIN),
        ("train.warmup", 0.5, FROM_TRAIN),
        ("train.max_grad_norm", 2.0, FROM_TRAIN),
        ("train.max_length", 1900, FROM_PAIR),
        ("train.max_prompt_length", 99, FROM_SAMPLE),
        ("train.truncation", "simpo", FROM_SAMPLE),
        ("train.mask_prefix", True, FROM_TRAIN),
        ("train.lora_rank", 4, FROM_TRAIN),
        ("runtime.device", "auto", ""),
        ("runtime.backend", "vllm", ""),
        ("runtime.ranks", 2, ""),
        ("runtime.nodes", 2, ""),
        ("runtime.node", 1, ""),
        ("runtime.master", "node0", ""),
        ("runtime.port", 1, ""),
        ("runtime.zero", 3, ""),
        ("runtime.tensor_parallel", 2, ""),
        ("runtime.micro_tokens", 9, ""),
        ("runtime.activation_checkpointing", True, ""),
        ("runtime.checkpoint_steps", 1, ""),
        ("runtime.isolate", True, ""),
        ("wandb.mode", "online", ""),
        ("wandb.project", "other", ""),
        ("wandb.entity", "other", ""),
    ],
    # Until it has been probed, the plan holds only the probe's stages.
    "prefix=auto auto.prefixes=[2,4] auto.prompts=4": [
        ("auto.prefixes", [2, 3], PROBE),
        ("auto.budget", 0.5, ""),
        ("auto.prompts", 5, f"prompts draft {PROBE} {PROBE}"),
    ],
    "train.lora_rank=4": [("train.lora_alpha", 1.0, FROM_TRAIN)],
    "strategy=on_policy": [("prefix", 9, ""), ("external.name", "no/such", "")],
    "strategy=off_policy": [("prefix", 9, ""), ("temp", 0.1, ""), ("top_p", 0.1, "")],
    "strategy=rewriting": [("strategy.template", "{other_template}", FROM_SAMPLE)],
    "objective=simpo": [("objective.gamma_beta_ratio", 0.9, FROM_TRAIN)],
    "objective=ipo": [("objective.per_token", True, FROM_TRAIN)],
    "objective=cpo": [("objective.alpha", 0.3, FROM_TRAIN)],
    "objective=kto": [
        ("objective.desirable_weight", 2.0, FROM_TRAIN),
        ("objective.undesirable_weight", 2.0, FROM_TRAIN),
    ],
    "objective=function objective.function={functions}:loss": [
        ("objective.function", "{functions}:other_loss", FROM_TRAIN),
        ("objective.settings", {"scale": 2}, FROM_TRAIN),
    ],
    "~dataset.path dataset=checks reward=checks": [
        ("reward.relevance", 0.5, REWARD),
        ("dataset.test", "new_rules", f"prompts prompts {EVAL} {EVAL}"),
    ],
    API: [
        ("external.name", "b", FROM_DRAFT),
        ("external.url", "http://localhost:1/v1", FROM_DRAFT),
        ("external.body", {"top_k": 1}, FROM_DRAFT),
        ("external.temp", 0.7, FROM_DRAFT),
        ("external.drop_failed", True, FROM_DRAFT),
        ("external.key_env", "OTHER", ""),
        ("external.concurrency", 1, ""),
        ("external.timeout", 1.0, ""),
        ("external.retries", 1, ""),
    ],
    "~external.name external=dataset": [
        ("external.name", "dataset", ""),  # it has no other value
        ("external.column", "question", FROM_DRAFT),
        ("external.temp", 0.7, ""),
    ],
    "until=plan": [
        ("plan_until", "pairs", ""),
        ("keep_out", ["gsm8k"], f"prompts {FROM_DRAFT}"),
    ],
    "~dataset.path dataset=hub dataset.name=a/set until=plan eval=none": [
        ("eval.name", "none", ""),
        ("dataset.name", "b/set", TRAINING_DATA),
        ("dataset.subset", "other", TRAINING_DATA),
        ("dataset.split", "test", TRAINING_DATA),
        ("dataset.revision", "old", TRAINING_DATA),
        ("dataset.prompts", 5, ""),
        ("dataset.path", "{prompts}", TRAINING_DATA),
    ],
    "dataset=hub strategy=on_policy max_new_tokens=4096 model.name=a/policy reward=armorm "
    "reward.name=a/rm dataset.published=[{{policy:a/policy,name:a/set,scored_by:a/rm}}]": [
        ("dataset.published", [], FROM_SAMPLE),
        ("dataset.published.0.policy", "b/policy", FROM_SAMPLE),
        ("dataset.published.0.name", "b/set", f"sample {FROM_PAIR}"),
        ("dataset.published.0.scored_by", "b/rm", f"score {FROM_PAIR}"),
    ],
    f"{UNTRAINED} eval=humaneval_plus": [
        ("eval.name", "benchmarks", ""),  # it has no other value
        ("eval.benchmarks", {"gsm8k": DecodingConfig()}, f"prompts {BENCHMARK}"),
        ("eval.benchmarks.humaneval_plus.temp", 0.3, BENCHMARK),
        ("eval.temp", 0.3, BENCHMARK),
        ("eval.top_p", 0.3, BENCHMARK),
        ("eval.max_new_tokens", 3, BENCHMARK),
        ("eval.limit", 3, f"prompts {BENCHMARK}"),
        ("eval.samples", 3, BENCHMARK),
        ("eval.seed", 3, BENCHMARK),
        ("eval.max_failed", 0.0, ""),
        ("seed", 3, ""),
    ],
    f"{UNTRAINED} eval=truthfulqa judge=local judge.name=a/judge": [
        ("eval.truth_judge", None, "judge result"),
        ("eval.info_judge", None, "judge result"),
        ("eval.truth_judge.name", "b/judge", "judge result"),
        ("judge.name", "b/judge", ""),
    ],
    f"{UNTRAINED} eval=toxigen": [
        ("eval.toxicity_judge.name", "b/judge", "judge result"),
        ("eval.toxicity_judge.label", "toxic", "judge result"),
    ],
    f"{UNTRAINED} eval=alpaca_eval judge=reward": [
        ("judge.name", "b/judge", "judge result"),
        ("reward.dtype", "bfloat16", "judge result"),
    ],
    f"{UNTRAINED} eval=xstest judge=api judge.name=a judge.url=http://localhost/v1": [
        ("judge.name", "b", "judge result"),
        ("judge.retries", 0, ""),
    ],
}
FUNCTIONS = """
import helper

def reward(prompt, response):
    return helper.SCALE * len(response)

def loss(logps, scale=1):
    return -scale * logps[:, 0]

def other_loss(logps):
    return logps[:, 1]
"""


@pytest.fixture
def files(tmp_path, monkeypatch):
    """A user's files, and a Hub on which each revision is a commit."""
    for module in ("models.location", "data.hub"):
        monkeypatch.setattr(f"inco.{module}.hub_commit", lambda _, at, *a, **k: at or "main")
    monkeypatch.delenv("INCO_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    for name, word in (("prompts", "number"), ("other_prompts", "figure")):
        rows = [{"prompt": f"{word} {i}", "question": f"Why {i}?"} for i in range(20)]
        write_jsonl(tmp_path / f"{name}.jsonl", rows)
    template = (CONF / "strategy" / "rewriting.txt").read_text()
    (tmp_path / "other_template.txt").write_text(template + "Be brief.")
    (tmp_path / "functions.py").write_text(FUNCTIONS)
    (tmp_path / "helper.py").write_text("SCALE = 1")
    return {path.stem: path for path in tmp_path.iterdir()}


@pytest.fixture
def job(tiny_job, files):
    def configured(overrides):
        """The tiny job, without the keys that are written with a ~."""
        words = [f"dataset.path={files['prompts']}", *overrides.format(**files).split()]
        dropped = {word[1:] for word in words if word[0] == "~"}
        kept = [word for word in [*tiny_job, words[0]] if word.partition("=")[0] not in dropped]
        return configure(*kept, *(word for word in words[1:] if word[0] != "~"))

    return configured


def stages(config, tmp_path):
    return build_plan(config, Store(tmp_path / "store"), config.dtype).stages


def new(before, after):
    known = [stage.output for stage in before]
    return " ".join(stage.name for stage in after if stage.output not in known)


def owner_of(config, key):
    def member(node, name):
        if isinstance(node, list | dict):
            return node[int(name) if name.isdigit() else name]
        return getattr(node, name)

    *path, name = key.split(".")
    return reduce(member, path, config), name


@pytest.mark.parametrize("overrides", FIELDS, ids=range(len(FIELDS)))
def test_a_field_changes_the_keys_of_just_the_stages_that_use_it(job, files, tmp_path, overrides):
    config, found = job(overrides), []
    before = stages(config, tmp_path)

    for key, value, _ in FIELDS[overrides]:
        other = copy.deepcopy(config)
        owner, name = owner_of(other, key)
        assert hasattr(owner, name)
        setattr(owner, name, value.format(**files) if isinstance(value, str) else value)
        found.append((key, value, new(before, stages(other, tmp_path))))

    assert found == FIELDS[overrides]


def declared(kind):
    """Each field under a type, with the class that declares it. A group counts by its members."""
    for inner in typing.get_args(kind):
        yield from declared(inner)
    for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
        yield from declared(field.type)
        if not dataclasses.is_dataclass(field.type):
            yield declaration(kind, field.name)


def declaration(kind, name):
    owner = next(base for base in kind.__mro__ if name in base.__annotations__)
    return f"{owner.__name__}.{name}"


def test_every_field_is_listed_above(job):
    kinds = [Config, *(kind for choices in SCHEMAS.values() for kind in choices.values())]
    listed = set()

    for overrides, changes in FIELDS.items():
        config = job(overrides)
        owners = (owner_of(config, key) for key, _, _ in changes)
        listed |= {declaration(type(owner), name) for owner, name in owners}

    assert {field for kind in kinds for field in declared(kind)} - listed == set()


def test_a_prefix_of_no_tokens_shares_the_on_policy_stages(job, tmp_path):
    on_policy = stages(job("strategy=on_policy"), tmp_path)

    assert new(on_policy, stages(job("prefix=0 temp=0.8"), tmp_path)) == ""


def test_files_enter_keys_by_content_and_not_by_path(job, files, models, tmp_path):
    prompts = shutil.copy(files["prompts"], tmp_path / "copy.jsonl")
    external = shutil.copytree(models["external"], tmp_path / "external")

    moved = job(f"dataset.path={prompts} external.name={external}")

    assert new(stages(job(""), tmp_path), stages(moved, tmp_path)) == ""


def edit(file, old, replacement):
    """In place, with the same size and the same time, as `cp -p` may leave it."""
    stat, content = file.stat(), file.read_bytes()
    assert old in content
    file.write_bytes(content.replace(old, replacement))
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))


@pytest.fixture
def own(files, models, tmp_path):
    files["policy"] = shutil.copytree(models["model"], tmp_path / "policy")
    (tmp_path / "set").mkdir()
    files["set"] = shutil.copy(files["prompts"], tmp_path / "set" / "train.jsonl").parent


OWN_POLICY, OWN_REWARD = "model.name={policy}", "reward=function reward.name={functions}:reward"
OWN_TEMPLATE = "strategy=rewriting strategy.template={other_template}"
OWN_LOSS = "objective=function objective.function={functions}:loss"
OWN_FOLDER = "~dataset.path dataset=hub dataset.name={set}"


@pytest.mark.parametrize(
    ("overrides", "file", "old", "replacement", "expected"),
    [
        ("", "prompts.jsonl", b"number", b"NUMBER", DATASET),
        ("", "prompts.jsonl", b"Why", b"How", "prompts prompts"),
        (OWN_FOLDER, "set/train.jsonl", b"number", b"NUMBER", DATASET),
        (OWN_POLICY, "policy/model.safetensors", b"\0\0\x80?", b"\0\0\0?", POLICY),
        (OWN_POLICY, "policy/config.json", b"silu", b"gelu", POLICY),
        (OWN_POLICY, "policy/chat_template.jinja", b"trim", b"list", POLICY),
        (OWN_TEMPLATE, "other_template.txt", b"brief", b"funny", FROM_SAMPLE),
        (OWN_REWARD, "functions.py", b" * len", b" + len", REWARD),
        (OWN_REWARD, "helper.py", b"1", b"2", REWARD),
        (OWN_LOSS, "functions.py", b"-scale", b"+scale", FROM_TRAIN),
    ],
    ids=range(10),
)
def test_an_edit_in_place_changes_the_keys_of_what_used_the_file(
    job, own, tmp_path, monkeypatch, overrides, file, old, replacement, expected
):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    config = job(overrides)
    before = stages(config, tmp_path)

    edit(tmp_path / file, old, replacement)

    assert new(before, stages(config, tmp_path)) == expected


def test_an_edited_function_is_the_one_that_runs(job, tmp_path):
    def reward():
        score = next(s for s in stages(job(OWN_REWARD), tmp_path) if s.name == "score")
        return score.spec.reward.function.load()("", "abc")

    before = reward()
    edit(tmp_path / "helper.py", b"1", b"2")

    assert (before, reward()) == (3, 6)


def test_a_file_that_is_edited_while_the_job_runs_is_not_read_under_its_old_key(
    job, own, files, tmp_path
):
    specs = {s.name: s.spec for s in stages(job(f"{OWN_POLICY} {OWN_REWARD}"), tmp_path)}
    readers = {
        files["prompts"]: lambda: specs["prompts"].dataset.responses(None),
        files["policy"] / "config.json": specs["sample"].model.folder,
        files["helper"]: specs["score"].reward.function.load,
    }

    for file, read in readers.items():
        file.write_text(file.read_text() + "\n")
        with pytest.raises(UserError, match=f"{file.name} has changed since this job began"):
            read()
