"""Fewer GPUs through LoRA, and more through several nodes."""

import math
from dataclasses import replace

import pytest
import tiny
import torch
from bench import RECIPE, Bench, as_pairs, assert_same_update, curve, random_rows, train_alone
from conftest import Launch, configure, run_here
from peft import LoraConfig, get_peft_model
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


class Killed(BaseException):
    pass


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

    def kill(step):
        if step >= 3:
            raise Killed

    with pytest.raises(Killed):
        bench.train(on_step=kill, **options)
    history, saved = bench.train(**options)

    assert [note.split(" after")[0] for note in bench.notes] == ["Training resumes"]
    assert curve(history, "loss") == pytest.approx(curve(expected, "loss"), abs=1e-5)
    start = load_file(folder / "model.safetensors")
    assert saved.keys() == start.keys()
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


def test_two_nodes_train_what_one_trains(tiny_job, tmp_path):
    options = [*tiny_job, "until=train", "runtime.checkpoint_steps=2"]
    env = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "GLOO_SOCKET_IFNAME": "lo"}

    def start(node):
        slurm = {"SLURM_NNODES": "2", "SLURM_NODEID": str(node), "OMP_NUM_THREADS": "1"}
        return Launch.start(tmp_path / "two", *options, "runtime=nodes", env=env | slurm)

    second, first = start(1), start(0)
    try:
        first.wait(), second.wait()
    finally:
        second.process.kill()

    one = run_here(tmp_path / "one", *options)
    assert first.result["train"] == pytest.approx(one.result["train"], abs=1e-5)
    assert len(list(first.folder.glob("**/offline-run-*"))) == 1
    folders = first.folder / "model", one.folder / "model", configure(*options).model.name
    assert_same_update(*(tiny.reference(folder).state_dict() for folder in folders))
    assert "Node 1 joins" in start(1).wait().output  # and leaves, as the model is in the store
