"""When training checkpoints its activations."""

from dataclasses import replace

import pytest
import tiny
import torch
from bench import RECIPE
from transformers import AutoModelForCausalLM

from inco.config.schema import RuntimeConfig
from inco.hardware import detect
from inco.models.attention import NAME, SERVED
from inco.models.likelihood import Group, token_logps
from inco.training.memory import activation_bytes, needs_checkpointing


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", sorted(SERVED))
def test_the_estimate_covers_what_a_pass_keeps(kind, dtype):
    sizes = {"hidden_size": 256, "intermediate_size": 896, "head_dim": 64, "num_hidden_layers": 4}
    config = tiny.config(kind, **sizes)
    network = AutoModelForCausalLM.from_config(config, attn_implementation=NAME, dtype=dtype)
    kept = {}

    def keep(tensor):
        kept[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        token_logps(network, [Group([0], [[5] * 16])])

    weights = {weight.data_ptr() for weight in network.parameters()}
    measured = sum(storage.nbytes() for place, storage in kept.items() if place not in weights)
    assert measured < activation_bytes(config, dtype, 16) < 2 * measured


def test_checkpointing_is_on_only_where_a_pass_could_overfill_the_gpu(models, tmp_path):
    cpu = replace(detect(RuntimeConfig(device="cpu")), activation_checkpointing=None)
    gpu = replace(cpu, device="cuda", gpu_bytes=2**22)
    other = tiny.save_language_model(tmp_path, kind="gpt2")

    def needs(machine, tokens, folder=models["model"]):
        return needs_checkpointing(tiny.model(folder), "float32", RECIPE, machine, tokens)

    assert [needs(gpu, 100), needs(gpu, 1000), needs(cpu, 1000)] == [False, True, False]
    assert needs(gpu, 100, other)  # off the fast path, nothing is known
    assert needs(replace(gpu, activation_checkpointing=True), 100)
    assert not needs(replace(gpu, activation_checkpointing=False), 1000)
