"""Fewer GPUs through LoRA, and more through several nodes."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from bench import (
    RECIPE,
    Bench,
    Killed,
    as_pairs,
    assert_same_update,
    curve,
    kill_after,
    random_rows,
    train_alone,
)
from conftest import Launch, configure, run_here
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from servers import free_port

from inco.errors import UserError
from inco.hardware import detect
from inco.models.location import Model
from inco.pipeline.build import build_plan
from inco.store import Store
from inco.training import lora
from inco.training.steps import Lora

LORA = replace(RECIPE, lora=Lora(rank=4, alpha=12.0), lr=1e-2)


def adapted(folder, weights):
    config = LoraConfig(r=4, lora_alpha=12, target_modules="all-linear")
    network = get_peft_model(tiny.reference(folder), config)
    network.load_state_dict(weights)
    return network


@pytest.mark.parametrize("kind", ["qwen2", "gpt2"])
def test_the_merge_equals_pefts(tmp_path, kind):
    folder = tiny.save_language_model(tmp_path / "model", kind=kind)
    pairs = as_pairs(random_rows(8), tiny.reference(folder))
    history, _, weights = train_alone(folder, pairs, LORA, tmp_path)

    _, merged = lora.merge(adapted(folder, weights), dict(weights))

    assert history[0]["loss"] == pytest.approx(math.log(2), abs=1e-5)
    torch.testing.assert_close(merged, adapted(folder, weights).merge_and_unload().state_dict())
    start = tiny.reference(folder).state_dict()
    changed = {name for name in start if not torch.equal(start[name], merged[name])}
    assert changed == {n for n, w in start.items() if w.dim() == 2 and ("attn" in n or "mlp" in n)}


def test_a_merge_in_bfloat16_keeps_an_update_that_is_below_its_resolution(models):
    network = lora.adapt(tiny.reference(models["model"]).bfloat16(), LORA.lora, seed=0)
    weights, name = network.state_dict(), "model.layers.0.mlp.up_proj"
    a, b, base = (
        weights[f"base_model.model.{name}.{part}.weight"]
        for part in ("lora_A.default", "lora_B.default", "base_layer")
    )
    a.fill_(2**-8), b.fill_(2**-6), base.fill_(0.5)
    update = 3 * 4 * 2**-14  # the next value after 0.5 is 2^-8 away

    moved = lora.merge(network, weights)[1][f"{name}.weight"].float() - 0.5

    assert (base + update).eq(0.5).all()
    assert set(moved.flatten().tolist()) == {0, 2**-8}
    assert moved.mean().item() == pytest.approx(update, rel=0.15)


@pytest.mark.parametrize("runtime", [{"zero": 1}, {"zero": 3, "ranks": 2}], ids=str)
def test_lora_under_deepspeed_resumes_and_saves_a_plain_model(models, tmp_path, runtime):
    folder, rows = models["model"], random_rows(9)
    recipe = replace(LORA, lr=1e-3, epochs=8)
    expected, _, weights = train_alone(
        folder, as_pairs(rows, tiny.reference(folder)), recipe, tmp_path
    )
    bench = Bench(tmp_path, folder, rows, recipe)
    options = {
        "checkpoint_steps": 2,
        "activation_checkpointing": True,
        "micro_tokens": 1,
        **runtime,
    }

    with pytest.raises(Killed):
        bench.train(on_step=kill_after(3), **options)
    history, saved = bench.train(**options)

    assert [note.split(" after")[0] for note in bench.notes] == ["Training resumes"]
    assert curve(history, "loss") == pytest.approx(curve(expected, "loss"), abs=1e-5)
    start = load_file(folder / "model.safetensors")
    assert saved.keys() == start.keys()
    [adapter] = tmp_path.glob("train/*/model/adapter")
    reloaded = PeftModel.from_pretrained(tiny.reference(folder), adapter).merge_and_unload()
    assert_same_update(saved, reloaded.state_dict(), start)
    assert_same_update(saved, adapted(folder, weights).merge_and_unload().state_dict(), start)


@pytest.mark.parametrize(
    ("gpus", "overrides", "fits"),
    [(1, [], False), (1, ["train.lora_rank=16"], True), (8, [], True)],
)
def test_a_9b_model_needs_lora_on_one_gpu(tiny_job, tmp_path, monkeypatch, gpus, overrides, fits):
    config = configure(*tiny_job, "until=train", *overrides)
    spec = build_plan(config, Store(tmp_path), "bfloat16").stages[-1].spec
    machine = replace(detect(config.runtime), ranks=gpus, zero=3, gpu_bytes=80 * 2**30)
    size = {"bfloat16": 2 * 9_240_000_000, "float32": 4 * 9_240_000_000}
    monkeypatch.setattr(Model, "weight_bytes", lambda self, dtype: size[dtype])

    if fits:
        assert spec.check(machine) is None
    else:
        with pytest.raises(UserError, match=r"over 120 GiB on each GPU.*train\.lora_rank=16"):
            spec.check(machine)


@pytest.fixture
def node(tiny_job, tmp_path):
    """Starts the launcher of one of two nodes, as srun would."""
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "SLURM_NNODES": "2"}
    env |= {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    options, started = [*tiny_job, "until=train", "runtime=nodes", "runtime.checkpoint_steps=2"], []

    def start(number, *more):
        own = env | {"SLURM_NODEID": str(number)}
        started.append(Launch.start(tmp_path / "two", *options, *more, env=own))
        return started[-1]

    yield start
    for launcher in started:
        launcher.process.kill()


def test_two_nodes_train_what_one_trains(node, tiny_job, models, tmp_path):
    second, first = node(1), node(0)
    first.wait(), second.wait()

    one = run_here(tmp_path / "one", *tiny_job, "until=train")
    assert first.result["train"] == pytest.approx(one.result["train"], abs=1e-5)
    assert len(list(first.folder.glob("**/offline-run-*"))) == 1
    folders = first.folder / "model", one.folder / "model", models["model"]
    assert_same_update(*(tiny.reference(folder).state_dict() for folder in folders))
    assert "Node 1 joins" in node(1).wait().output  # and leaves, as the model is in the store


def test_nodes_with_different_jobs_refuse_to_train(node):
    launchers = [node(1, "objective=cpo"), node(0)]

    assert all("different jobs" in launcher.wait(1).output for launcher in launchers)


def test_a_waiting_node_leaves_when_the_first_one_fails(node):
    launchers = [node(number, "strategy=on_policy", "temp=1e-6") for number in (1, 0)]

    assert "failed on node 0" in launchers[0].wait(1).output
