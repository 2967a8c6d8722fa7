import math
import random

import pytest
import tiny
import torch
from torch.nn.attention import flex_attention
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoModelForCausalLM

from inco.consistency import consistency_weight, log_collision
from inco.models import flex, head, packing
from inco.models.attention import NAME, SERVED, Layer, is_fast
from inco.models.likelihood import Group, token_logps, token_logps_and_collisions
from inco.models.loading import load_language_model
from inco.models.packing import Packed


@pytest.mark.parametrize(("token", "expected"), [(0, 0.6 / 0.52), (1, 0.4 / 0.52)])
def test_consistency_weight_of_one_token(token, expected):
    logps = torch.tensor([[0.6, 0.4]]).log()

    assert consistency_weight(logps[:, token], log_collision(logps)) == pytest.approx(expected)


def test_consistency_weight_is_a_geometric_mean():
    logps = torch.tensor([[0.6, 0.4], [0.75, 0.25]]).log()

    weight = consistency_weight(logps[[0, 1], [0, 1]], log_collision(logps))

    assert weight == pytest.approx(math.sqrt(0.6 / 0.52 * 0.25 / 0.625))


def test_a_shared_beginning_stands_once():
    packed = Packed([[[1, 2, 3, 4], [1, 2, 5], [1, 2]], [[1, 6], [1, 6, 3]]], "cpu")

    assert packed.inputs()["input_ids"].tolist() == [[1, 2, 3, 4, 5, 6, 3]]
    assert packed.inputs()["position_ids"].tolist() == [[0, 1, 2, 3, 2, 1, 2]]
    assert packed.paths == [[0, 1, 2, 3], [0, 1, 4], [0, 1], [0, 5], [0, 5, 6]]


def test_every_architecture_on_the_fast_path_is_tested():
    assert set(tiny.ARCHITECTURES) > SERVED


@pytest.mark.parametrize("kind", tiny.ARCHITECTURES)
@pytest.mark.parametrize(("opening", "block", "kept"), [(0, 128, 2**22), (7, 5, 2**22), (2, 4, 0)])
def test_sums_weights_and_gradients_equal_a_plain_unbatched_calculation(
    tmp_path, monkeypatch, kind, opening, block, kept
):
    monkeypatch.setattr(packing, "BLOCK", block)
    monkeypatch.setattr(packing, "KEPT_SCORES", kept)
    monkeypatch.setattr(head, "SLICE", 7 * block)
    folder = tiny.save_language_model(tmp_path, kind=kind)
    network, plain = load_language_model(tiny.model(folder), "float32"), tiny.reference(folder)
    rng = random.Random(0)

    def tokens(length):  # from few ids, so that responses often begin alike; 0 also pads
        return rng.choices([0, 35, 399], k=length)

    groups = [
        Group(
            [9] * opening + tokens(length),
            [tokens(rng.randint(1, 14)) for _ in range(rng.randint(2, 4))],
        )
        for length in (5, 9, 1, 20, 2, 7)
    ]
    rows = [(group.prompt, response) for group in groups for response in group.responses]
    signs = torch.tensor([(-1.0) ** index for index in range(len(rows))])

    sums = torch.stack([logps.sum() for logps in token_logps(network, groups)])
    weights = [consistency_weight(*t.T) for t in token_logps_and_collisions(network, groups)]

    assert is_fast(network) == (kind in SERVED)
    expected = torch.stack([tiny.plain_logp(plain, *row) for row in rows])
    torch.testing.assert_close(sums, expected, rtol=1e-5, atol=1e-5)
    for weight, (prompt, response) in zip(weights, rows, strict=True):
        p = tiny.plain_logps(plain, prompt, response).exp()
        ratios = p[range(len(response)), response] / p.square().sum(-1)
        torch.testing.assert_close(weight, ratios.log().mean().exp(), rtol=1e-4, atol=0)
    (sums @ signs).backward()
    (expected @ signs).backward()
    for ours, theirs in zip(network.parameters(), plain.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-4 * theirs.grad.norm()


def terms_and_gradients(network, groups):
    network.zero_grad()
    terms = torch.cat(token_logps_and_collisions(network, groups))
    terms[:, 0].sum().backward()
    return terms.detach(), [weight.grad.clone() for weight in network.parameters()]


@pytest.mark.filterwarnings("ignore:flex_attention called without")
@pytest.mark.parametrize("kind", ["llama", "gemma2"])
def test_flex_attention_equals_attention_in_blocks(tmp_path, monkeypatch, kind):
    folder = tiny.save_language_model(tmp_path, kind=kind)
    network, rng = load_language_model(tiny.model(folder), "float32"), random.Random(0)
    rows = [[rng.choices(range(400), k=n) for n in sizes] for sizes in ((9, 70, 3), (40, 5, 60))]
    groups = [Group([0, 5, *prompt], responses) for prompt, *responses in rows]
    expected = terms_and_gradients(network, groups)
    # PyTorch has no CPU kernel for the backward pass, but its uncompiled reference has one.
    monkeypatch.setattr(flex_attention, "_validate_device", lambda *tensors: None)
    monkeypatch.setattr(flex, "_kernel", lambda: flex_attention.flex_attention)
    monkeypatch.setattr(flex, "suits", lambda query: True)
    monkeypatch.delattr(Packed, "_attend")

    torch.testing.assert_close(terms_and_gradients(network, groups), expected, rtol=1e-3, atol=1e-4)


class Largest(TorchDispatchMode):
    elements = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = operator(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


def test_no_tensor_outgrows_the_head_with_256_000_tokens_at_length_2048():
    sizes = {"hidden_size": 16, "max_position_embeddings": 2048}
    config = tiny.config("gemma2", 256_000, **sizes)
    network = AutoModelForCausalLM.from_config(config, attn_implementation=NAME)
    group = Group([0] * 48, [[255_999] * 2000, [7] * 40])

    with Largest() as largest:
        torch.cat(token_logps(network, [group])).sum().backward()

    assert largest.elements == 256_000 * 16  # all logits would be 128 times as many


def test_in_bfloat16_a_pair_has_the_same_sums_in_any_pass(models):
    network, rng = load_language_model(tiny.model(models["model"]), "bfloat16"), random.Random(0)
    rows = [[rng.choices(range(400), k=rng.randint(20, 90)) for _ in range(3)] for _ in range(4)]
    groups = [Group([0] * 30 + prompt, responses) for prompt, *responses in rows]

    together = [logps.sum().item() for logps in token_logps(network, groups)]

    alone = [logps.sum().item() for group in groups for logps in token_logps(network, [group])]
    assert together == pytest.approx(alone, abs=1e-3)


def test_flex_attention_with_a_cap_and_a_window_compiles_as_far_as_its_kernel(monkeypatch):
    def stop(graph):
        raise RuntimeError("all is lowered")

    monkeypatch.setattr("torch._inductor.graph.GraphLowering.compile_to_module", stop)
    monkeypatch.setattr(flex, "suits", lambda query: True)
    monkeypatch.setattr("torch._inductor.config.fx_graph_cache", False)
    query, key, value = (torch.randn(1, heads, 300, 16) for heads in (4, 2, 2))
    layer = Layer(0, scale=0.25, window=64, softcap=50.0, biased=False)

    with torch.no_grad(), pytest.raises(Exception, match="all is lowered"):
        Packed([[list(range(300))]], "cpu").attend(layer, query, key, value)
